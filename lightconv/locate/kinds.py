"""Telling what a file is from its first and last bytes."""

from __future__ import annotations

import re
from collections.abc import Callable
from enum import Enum

from lightconv.locate import tensorflow_starts
from lightconv.locate.pickle_start import is_pickle

HEAD_SIZE = 8192
TABLE_MAGIC = bytes.fromhex("57fb808b247547db")

_READS = "lightconv reads TensorFlow checkpoints, frozen graphs, pickled arrays and safetensors."
_NOT_READ = f", which is not read. {_READS}"
_RESAVE = "Load it in Keras and save it with tf.train.Checkpoint or model.export()."


class Kind(Enum):
    """Each value completes a sentence that begins with the file's name."""

    TABLE = "is a TensorFlow checkpoint."
    GRAPH = "is a TensorFlow graph."
    PICKLE = "is a pickle."
    SAFETENSORS = "is a safetensors file."
    SHARD_INDEX = "is the index of a sharded safetensors model."
    STATE = "is a checkpoint state file."
    ZIP = "is a zip archive. Unpack it first."
    TAR = "is a tar archive. Unpack it first."
    GZIP = "is compressed with gzip. Decompress it first."
    OTHER_ARCHIVE = "is compressed with bzip2, xz, zstd, 7-Zip or RAR. Unpack it first."
    EMPTY = "is empty. Download or copy it again."
    LFS_POINTER = "is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository."
    WEB_PAGE = "is an HTML or XML page, probably a server's error message. Download it again."
    SAVED_MODEL = (
        "is a SavedModel's graph. Its weights belong in variables/variables.index and .data-* "
        "beside it, which are not there. If the model was frozen, pass its frozen graph."
    )
    META_GRAPH = (
        "is a .meta graph, which holds no trained values. The weights are in the checkpoint of "
        "the same name (.index and .data-* files), which is not beside it."
    )
    TEXT_GRAPH = (
        "is a text graph (.pbtxt), which is not read. The weights are in the checkpoint "
        "(.index and .data-* files) or the binary frozen graph (.pb)."
    )
    PYTORCH = f"is a PyTorch file{_NOT_READ}"
    HDF5 = f"is a Keras HDF5 file, which is not read. {_RESAVE}"
    KERAS = f"is a .keras archive, which is not read. {_RESAVE}"
    TFLITE = f"is a TFLite model{_NOT_READ}"
    ONNX = f"is an ONNX model{_NOT_READ}"
    NUMPY = f"is a NumPy .npy or .npz file{_NOT_READ}"
    UNKNOWN = f"is of no known format, or is truncated or damaged near its start. {_READS}"


_TAR_HEADER_SIZE = 512
_TAR_MAGIC = slice(257, 262)
_TAR_CHECKSUM = slice(148, 156)
_TEXT_START = rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*\n)*"


def is_tar(head: bytes) -> bool:
    """Whether `head` begins with a tar header. The oldest kind has a checksum but no magic."""
    if head[_TAR_MAGIC] == b"ustar":
        return True
    field = head[_TAR_CHECKSUM]
    octal = re.fullmatch(rb" *([0-7]+)[\0 ]*", field)
    if octal is None or len(head) < _TAR_HEADER_SIZE:
        return False
    # The checksum counts its own field as spaces.
    expected = sum(head[:_TAR_HEADER_SIZE]) - sum(field) + ord(" ") * len(field)
    return int(octal[1], 8) == expected


def _begins(pattern: bytes) -> Callable[[bytes], bool]:
    return lambda head: re.match(pattern, head, re.DOTALL) is not None


_SIGNATURES: dict[Kind, Callable[[bytes], bool]] = {
    Kind.SAFETENSORS: _begins(rb'.{5}\0\0\0\{\s*["}]'),
    Kind.TAR: is_tar,
    Kind.LFS_POINTER: _begins(rb"version https://git-lfs"),
    Kind.ZIP: _begins(rb"PK(?:\x03\x04|\x05\x06)"),
    Kind.GZIP: _begins(rb"\x1f\x8b\x08"),
    Kind.TABLE: tensorflow_starts.is_table,
    Kind.PYTORCH: _begins(rb"\x80.(?:\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20"),
    Kind.PICKLE: is_pickle,
    Kind.SAVED_MODEL: tensorflow_starts.is_saved_model,
    Kind.META_GRAPH: tensorflow_starts.is_meta_graph,
    Kind.GRAPH: tensorflow_starts.is_graph,
    Kind.STATE: _begins(_TEXT_START + rb"(?:all_)?model_checkpoint_"),
    Kind.SHARD_INDEX: _begins(_TEXT_START + rb'\{.*?"weight_map"[^}]*\.safetensors"'),
    Kind.WEB_PAGE: _begins(rb"(?i)(?:\xef\xbb\xbf)?\s*<[!?a-z]"),
    Kind.TEXT_GRAPH: _begins(
        _TEXT_START + rb"(?:node|library|versions|meta_\w+|saved_model_\w+)\s*[{:]"
    ),
    Kind.OTHER_ARCHIVE: _begins(rb"BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!"),
    Kind.HDF5: _begins(rb"\x89HDF"),
    Kind.TFLITE: _begins(rb".{4}TFL3"),
    Kind.NUMPY: _begins(rb"\x93NUMPY"),
    Kind.ONNX: tensorflow_starts.is_onnx,
}


def identify(head: bytes, tail: bytes = b"") -> Kind:
    """`head` is the first HEAD_SIZE bytes. `tail` finds a table whose start is damaged."""
    if not head:
        return Kind.EMPTY
    found = next((kind for kind, fits in _SIGNATURES.items() if fits(head)), Kind.UNKNOWN)
    if found not in (Kind.SAFETENSORS, Kind.TAR) and tail.endswith(TABLE_MAGIC):
        return Kind.TABLE
    return found
