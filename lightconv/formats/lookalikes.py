"""Files that users take for weights, but that hold none or are not read."""

from __future__ import annotations

from lightconv.formats.tensorflow import starts
from lightconv.locate.format import Lookalike

LOOKALIKES = (
    Lookalike(
        "is a .meta graph, which holds no trained values. The weights are in the checkpoint of "
        "the same name (.index and .data-* files), which is not beside it.",
        starts.is_meta_graph,
    ),
    Lookalike("is a checkpoint state file.", starts.is_state_file),
    Lookalike(
        "is a text graph (.pbtxt), which is not read. The weights are in the checkpoint "
        "(.index and .data-* files) or the binary frozen graph (.pb).",
        starts.is_text_graph,
    ),
    Lookalike(
        "is an ONNX model, which is not read. Pass the model that it was exported from.",
        starts.is_onnx,
    ),
    Lookalike(
        "is a NumPy .npy file, which is not read. Save the arrays by name, with numpy.savez.",
        lambda head: head.startswith(b"\x93NUMPY"),
    ),
)
