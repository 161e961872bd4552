"""The tables and vectors of a FlatBuffer, read by position and checked against the file.

The `flatbuffers` library needs the whole file in memory and trusts every offset in it.
Methods here raise SourceError instead. Types are given as `struct` codes, such as `i` for int32.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from lightconv.core import limits
from lightconv.core.blob import Blob, Readable
from lightconv.core.limits import KiB
from lightconv.core.text import decode_name

_OFFSET_SIZE = 4
_VTABLE_HEADER_SIZE, _VTABLE_ENTRY_SIZE = 4, 2
_PAGE_SIZE, _PAGES_KEPT = 64 * KiB, 32


class FlatBuffer:
    """A file that begins with a FlatBuffer. Its tables can be read while it is `opened`."""

    _source: Readable

    def __init__(self, file: Blob) -> None:
        self.file = file
        self._page = lru_cache(_PAGES_KEPT)(self._read_page)
        self._bytes_read = 0

    @contextmanager
    def opened(self) -> Iterator[None]:
        with self.file.open() as self._source:
            self._bytes_read = 0
            yield

    def root(self) -> Table:
        return Table(self, self.follow(0))

    def require_within(self, position: int, length: int) -> None:
        if position < 0:
            raise self.file.damaged("an offset in it points before its start")
        if position + length > self._source.size:
            raise self.file.truncated(self._source.size, position + length)

    def read(self, position: int, length: int) -> bytes:
        self.require_within(position, length)
        # Offsets can make a small file list the same tables without end.
        self._bytes_read += length
        limits.TFLITE_REREADS.check(self._bytes_read // self._source.size, self.file.label)
        page, start = divmod(position, _PAGE_SIZE)
        if start + length > _PAGE_SIZE:
            return self._source.read(position, length)
        return self._page(page)[start : start + length]

    def integer(self, position: int, code: str) -> int:
        layout = _layout(code)
        return int(layout.unpack(self.read(position, layout.size))[0])

    def follow(self, position: int) -> int:
        """Where the offset that is stored at `position` points."""
        return position + self.integer(position, "I")

    def _read_page(self, page: int) -> bytes:
        start = page * _PAGE_SIZE
        return self._source.read(start, min(_PAGE_SIZE, self._source.size - start))


@dataclass(frozen=True, slots=True)
class Vector:
    """Where the elements of a vector lie. They are known to be within the file."""

    start: int
    count: int
    code: str

    @property
    def nbytes(self) -> int:
        return self.count * _layout(self.code).size


class Table:
    """One table, whose fields go by their numbers in the schema. An absent vector is empty."""

    def __init__(self, buffer: FlatBuffer, position: int) -> None:
        self.file = buffer.file
        self._buffer = buffer
        self._position = position
        self._vtable = position - buffer.integer(position, "i")
        self._vtable_size = buffer.integer(self._vtable, "H")
        if self._vtable_size < _VTABLE_HEADER_SIZE or self._vtable_size % _VTABLE_ENTRY_SIZE:
            raise self.file.damaged(f"there is no table at byte {position:,}")

    def integer(self, field: int, code: str, default: int = 0) -> int:
        position = self._position_of(field)
        return default if position is None else self._buffer.integer(position, code)

    def number(self, field: int) -> float:
        """A float32."""
        return float(struct.unpack("<f", struct.pack("<I", self.integer(field, "I")))[0])

    def table(self, field: int) -> Table | None:
        position = self._position_of(field)
        return None if position is None else Table(self._buffer, self._buffer.follow(position))

    def vector(self, field: int, code: str) -> Vector:
        """Locate a vector without reading its elements."""
        position = self._position_of(field)
        if position is None:
            return Vector(0, 0, code)
        start = self._buffer.follow(position)
        vector = Vector(start + _OFFSET_SIZE, self._buffer.integer(start, "I"), code)
        self._buffer.require_within(vector.start, vector.nbytes)
        return vector

    def tables(self, field: int) -> Iterator[Table]:
        offsets = self.vector(field, "I")
        limits.TFLITE_LIST.check(offsets.count, self.file.label)
        for position in range(offsets.start, offsets.start + offsets.nbytes, _OFFSET_SIZE):
            yield Table(self._buffer, self._buffer.follow(position))

    def integers(self, field: int, limit: limits.Limit = limits.TFLITE_LIST) -> tuple[int, ...]:
        """A vector of int32."""
        vector = self.vector(field, "i")
        limit.check(vector.count, self.file.label)
        return struct.unpack(f"<{vector.count}i", self._buffer.read(vector.start, vector.nbytes))

    def content(self, field: int, code: str, limit: limits.Limit = limits.METADATA) -> bytes:
        """The bytes of a vector's elements."""
        vector = self.vector(field, code)
        limit.check(vector.nbytes, self.file.label)
        return self._buffer.read(vector.start, vector.nbytes)

    def text(self, field: int, limit: limits.Limit = limits.NAME) -> str:
        return decode_name(self.content(field, "B", limit))

    def _position_of(self, field: int) -> int | None:
        entry = _VTABLE_HEADER_SIZE + field * _VTABLE_ENTRY_SIZE
        if entry >= self._vtable_size:
            return None
        offset = self._buffer.integer(self._vtable + entry, "H")
        return self._position + offset if offset else None


@lru_cache
def _layout(code: str) -> struct.Struct:
    return struct.Struct(f"<{code}")
