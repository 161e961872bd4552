"""Telling what a file is from its first and last bytes."""

from __future__ import annotations

import re
from enum import Enum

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


_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_TEXT_START = rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*\n)*"
# A table begins with the empty key and a header. Snappy puts a length and a tag before them.
_EMPTY_KEY = rb"(?:%b(?:[\0-\xec]|\xf0.|\xf4..|\xf8...))??\0\0" % _VARINT
BUNDLE_START = _EMPTY_KEY + rb"[\x02-\x7f]\x08"
_V1_START = _EMPTY_KEY + rb"%b\x0a%b[\x0a\x12]" % (_VARINT, _VARINT)
# A first record that lists operations, or names the TensorFlow that wrote it.
_META_INFO = rb"\x0a%b(?:\x0a[\0-\x20][ -~]{0,32}?)?(?:\x12%b\x0a%b\x0a|[\x22\x2a][\x01-\x20][\w.])"
# A first record with a node's name, or the library or versions that some writers put first.
_NODE = rb"\x0a%b\x0a%b.{0,%d}?\x12[\x01-\x7f][A-Z_a-z]" % (_VARINT, _VARINT, HEAD_SIZE)
_LIBRARY = rb"\x12(?:\0[\x0a\x22]|%b\x0a%b\x0a)|\x22[\0-\x10][\x08\x0a]" % (_VARINT, _VARINT)

_SIGNATURES = [
    (Kind.SAFETENSORS, rb'.{5}\0\0\0\{\s*["}]'),
    (Kind.TAR, rb".{257}ustar"),
    (Kind.LFS_POINTER, rb"version https://git-lfs"),
    (Kind.ZIP, rb"PK(?:\x03\x04|\x05\x06)"),
    (Kind.GZIP, rb"\x1f\x8b\x08"),
    (Kind.TABLE, BUNDLE_START + b"|" + _V1_START),
    (Kind.PYTORCH, rb"\x80.(?:\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20"),
    (Kind.PICKLE, rb"\x80[\x02-\x05]|\([dl]|[}\]][q(.]|c[\w.]+\r?\n[\w.]+\r?\n"),
    (Kind.SAVED_MODEL, rb"\x08\x01\x12"),
    (Kind.META_GRAPH, _META_INFO % (_VARINT, _VARINT, _VARINT)),
    (Kind.GRAPH, _NODE + b"|" + _LIBRARY),
    (Kind.STATE, _TEXT_START + rb"(?:all_)?model_checkpoint_"),
    (Kind.SHARD_INDEX, _TEXT_START + rb'\{.*?"weight_map"[^}]*\.safetensors"'),
    (Kind.WEB_PAGE, rb"(?i)(?:\xef\xbb\xbf)?\s*<[!?a-z]"),
    (Kind.TEXT_GRAPH, _TEXT_START + rb"(?:node|library|versions|meta_\w+|saved_model_\w+)\s*[{:]"),
    (Kind.OTHER_ARCHIVE, rb"BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!"),
    (Kind.HDF5, rb"\x89HDF"),
    (Kind.TFLITE, rb".{4}TFL3"),
    (Kind.NUMPY, rb"\x93NUMPY"),
    (Kind.ONNX, rb"\x08[\x02-\x20][\x12\x1a\x22\x28\x32\x3a\x42]"),
]


def identify(head: bytes, tail: bytes = b"") -> Kind:
    """`head` is the first HEAD_SIZE bytes. `tail` finds a table whose start is damaged."""
    if not head:
        return Kind.EMPTY
    found = next((kind for kind, mark in _SIGNATURES if re.match(mark, head, re.DOTALL)), None)
    if found not in (Kind.SAFETENSORS, Kind.TAR) and tail.endswith(TABLE_MAGIC):
        return Kind.TABLE
    return found or Kind.UNKNOWN
