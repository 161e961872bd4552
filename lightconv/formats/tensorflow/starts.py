"""Recognising TensorFlow's files, and ONNX's, which begin with a message and no magic number.

Each function takes the first bytes of a file, and never raises.
"""

from __future__ import annotations

import re

from lightconv.formats.decoding import snappy
from lightconv.formats.decoding.protobuf import LeadingField as Field
from lightconv.formats.decoding.protobuf import leading_fields, varint

TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
"""What a table ends with."""
_TABLE_START_SIZE = 64
"""Enough of a table's first block to tell which kind of checkpoint it holds."""

_EMPTY_KEY = b"\0\0"  # No bytes shared with an earlier key, and none of its own.
_OPERATION = re.compile(rb"[A-Za-z_]")
_TAG_OR_VERSION = re.compile(rb"[\w.][ -~]{0,31}")
_TEXT_START = rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*\n)*"  # A byte order mark, blanks and comments.
_STATE_FILE = re.compile(_TEXT_START + rb"(?:all_)?model_checkpoint_")
_TEXT_GRAPH = re.compile(
    _TEXT_START + rb"(?:node|library|versions|meta_\w+|saved_model_\w+)\s*[{:]"
)


def is_state_file(head: bytes) -> bool:
    return _STATE_FILE.match(head) is not None


def is_text_graph(head: bytes) -> bool:
    return _TEXT_GRAPH.match(head) is not None


def is_table(head: bytes) -> bool:
    return is_bundle(head) or _is_v1(head)


def is_bundle(head: bytes) -> bool:
    """A BundleHeaderProto begins with the number of shards."""
    match leading_fields(_table_header(head), most=1):
        case [Field(1, int())]:
            return True
    return False


def _is_v1(head: bytes) -> bool:
    """A V1 header is a listing, which begins with a tensor or, if it has none, the version."""
    match leading_fields(_table_header(head), most=1):
        case [Field(1, bytes(listing))]:
            return _first_number(listing) in (1, 2)
    return False


def _table_header(head: bytes) -> bytes:
    """The start of the value that a checkpoint's table keeps first, under the empty key."""
    is_plain = head.startswith(_EMPTY_KEY)
    block = head if is_plain else snappy.decompress_start(head, _TABLE_START_SIZE)
    if not block.startswith(_EMPTY_KEY):
        return b""
    try:
        length, at = varint(block, len(_EMPTY_KEY))
    except IndexError:
        return b""
    return block[at : at + length]


def is_saved_model(head: bytes) -> bool:
    """Schema version 1, then a MetaGraphDef."""
    match leading_fields(head):
        case [Field(1, 1), Field(2, bytes())]:
            return True
    return False


def is_meta_graph(head: bytes) -> bool:
    """A MetaInfoDef that lists operations, or has a tag or the version of TensorFlow."""
    if _first_number(head) != 1:
        return False
    fields = leading_fields(_first_bytes(head))
    if fields and fields[0].number == 1:
        del fields[0]  # The user's own version string.
    match fields:
        case [Field(2, bytes(operations)), *_]:
            return _begins_with_named_record(operations)
        case [Field(4 | 5, bytes(text)), *_]:
            return bool(_TAG_OR_VERSION.fullmatch(text))
    return False


def is_graph(head: bytes) -> bool:
    """A GraphDef begins with a node, or the library or versions that some writers put first."""
    match leading_fields(head):
        case [Field(1, bytes(node)), *_]:
            return _is_node(node)
        case [Field(2, b""), Field(1 | 4, bytes())] | [Field(4, b""), Field(1, bytes())]:
            return True
        case [Field(2, bytes(library)), *_]:
            return _begins_with_named_record(library)
        case [Field(4, bytes(versions)), *_]:
            return len(versions) <= 16 and _first_number(versions) == 1
    return False


def _is_node(node: bytes) -> bool:
    """A name comes first, and the operation soon after."""
    if _first_number(node) != 1:
        return False
    return any(
        field.number == 2 and isinstance(field.value, bytes) and _OPERATION.match(field.value)
        for field in leading_fields(node, most=32)
    )


def is_onnx(head: bytes) -> bool:
    """The IR version, then another of a ModelProto's first fields."""
    match leading_fields(head):
        case [Field(1, int(version)), Field(number, _)]:
            return 2 <= version <= 32 and 2 <= number <= 8
    return False


def _begins_with_named_record(message: bytes) -> bool:
    """Whether field 1 comes first, and itself begins with field 1."""
    return _first_number(message) == 1 and _first_number(_first_bytes(message)) == 1


def _first_number(message: bytes) -> int | None:
    fields = leading_fields(message, most=1)
    return fields[0].number if fields else None


def _first_bytes(message: bytes) -> bytes:
    match leading_fields(message, most=1):
        case [Field(_, bytes(value))]:
            return value
    return b""
