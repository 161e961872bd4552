"""These tests need the `frameworks` extra and timm. Without them they fail; nothing is skipped."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
