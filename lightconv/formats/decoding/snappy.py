"""Raw snappy, which Google's internal TensorFlow builds use for the blocks of a table."""

from __future__ import annotations

from contextlib import suppress

from lightconv.core.blob import Blob
from lightconv.core.limits import Limit
from lightconv.formats.decoding.protobuf import varint

_LITERAL, _COPY_1, _COPY_2 = 0, 1, 2
MAX_EXPANSION = 22
"""No element does better than three bytes that copy 64."""


def decompress(data: bytes, file: Blob, limit: Limit) -> bytearray:
    """A whole block. Raises DamagedError, or LimitError if it claims more than `limit`."""
    with suppress(IndexError):
        size, at = varint(data, 0)
        limit.check(size, file.label)
        if size <= MAX_EXPANSION * len(data):
            output, end = _expand(data, at, size)
            if end == len(data) and len(output) == size:
                return output
    raise file.damaged("a snappy block does not decompress")


def decompress_start(data: bytes, wanted: int) -> bytes:
    """Up to `wanted` bytes from the start of a block; none if `data` does not begin like one."""
    try:
        size, at = varint(data, 0)
        output, _ = _expand(data, at, min(size, wanted))
    except IndexError:
        return b""
    return bytes(output[:wanted])


def _expand(data: bytes, at: int, size: int) -> tuple[bytearray, int]:
    """Decode until there are `size` bytes or `data` ends; returns them and the position reached.

    Raises IndexError if an element refers to bytes that are not there.
    """
    output, end = bytearray(), len(data)
    while at < end and len(output) < size:
        tag = data[at]
        kind, length = tag & 3, (tag >> 2) + 1
        at += 1
        if kind == _LITERAL:
            if length > 60:
                width = length - 60
                length = int.from_bytes(data[at : at + width], "little") + 1
                at += width
            output += data[at : at + length]
            at += length
            continue
        if kind == _COPY_1:
            length, distance = (tag >> 2 & 7) + 4, tag >> 5 << 8 | data[at]
            at += 1
        else:
            width = 2 if kind == _COPY_2 else 4
            distance = int.from_bytes(data[at : at + width], "little")
            at += width
        start = len(output) - distance
        if distance == 0 or start < 0:
            raise IndexError
        if distance >= length:
            output += output[start : start + length]
        else:  # The copy overlaps what it writes, which repeats a pattern.
            output += (output[start:] * (length // distance + 1))[:length]
    return output, at
