"""A bundle's strings and variants. Neither is converted, and neither has a plain checksum."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from lightconv.core.blob import chunks
from lightconv.core.checksum import CRC32C, mask
from lightconv.core.tensor import Span
from lightconv.core.text import quote
from lightconv.errors import DamagedError
from lightconv.formats.tensorflow.wire import Walker

_CRC_SIZE = 4


def joined(span: Span, name: str, count: int, big_endian: bool) -> Iterator[bytes]:
    """All lengths, their checksum, then all strings. The CRC takes the lengths as integers."""
    order: Literal["big", "little"] = "big" if big_endian else "little"
    at, end, crc = span.offset, span.offset + span.length, 0
    with span.file.open() as handle:
        walker = Walker(handle)
        for _ in range(count):
            length, at = walker.varint(at)
            if at > end or length > span.length:
                raise _failure(span, name)
            crc = CRC32C.update(length.to_bytes(4 if length < 1 << 32 else 8, order), crc)
        crc = CRC32C.update(handle.read(at, _CRC_SIZE), crc)
        for chunk in chunks(handle, at + _CRC_SIZE, end - at - _CRC_SIZE):
            crc = CRC32C.update(chunk, crc)
            yield chunk
    if mask(crc) != span.crc:
        raise _failure(span, name)


def variants(span: Span, name: str, count: int, big_endian: bool) -> Iterator[bytes]:
    """For each element a length, a message and a checksum, under one running CRC."""
    at, end, crc = span.offset, span.offset + span.length, 0
    with span.file.open() as handle:
        walker = Walker(handle)
        for _ in range(count):
            length, at = walker.varint(at)
            if at + length + _CRC_SIZE > end:
                raise _failure(span, name)
            crc = CRC32C.update(length.to_bytes(8, "big" if big_endian else "little"), crc)
            for chunk in chunks(handle, at, length + _CRC_SIZE):
                crc = CRC32C.update(chunk, crc)
                yield chunk
            at += length + _CRC_SIZE
    if mask(crc) != span.crc:
        raise _failure(span, name)


def _failure(span: Span, name: str) -> DamagedError:
    return span.file.damaged(
        f"{quote(name)} fails its checksum, unless the index comes from a different save"
    )
