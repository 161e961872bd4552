"""These tests need the `frameworks` extra and timm. Without them they fail; nothing is skipped."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# On some processors TensorFlow swaps in oneDNN's kernels. Their `Dequantize` lacks qint32, and
# departs from the documented formula for a narrow quint8. TensorFlow's own judge alike everywhere.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
