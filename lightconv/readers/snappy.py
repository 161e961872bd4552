"""Raw snappy, which Google's internal TensorFlow builds use for the blocks of a table."""

from __future__ import annotations

from lightconv.files import File
from lightconv.limits import Limit
from lightconv.readers.wire import varint

_LITERAL, _COPY_1, _COPY_2 = 0, 1, 2
MAX_EXPANSION = 22
"""No element does better than three bytes that copy 64."""


def decompress(data: bytes, file: File, limit: Limit) -> bytearray:
    try:
        size, at = varint(data, 0)
        limit.check(size, file.label)
        if size <= MAX_EXPANSION * len(data) and (output := _expand(data, at, size)) is not None:
            return output
    except IndexError:
        pass
    raise file.damaged("a snappy block does not decompress")


def _expand(data: bytes, at: int, size: int) -> bytearray | None:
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
            return None
        if distance >= length:
            output += output[start : start + length]
        else:  # The copy overlaps what it writes, which repeats a pattern.
            output += (output[start:] * (length // distance + 1))[:length]
    return output if at == end and len(output) == size else None
