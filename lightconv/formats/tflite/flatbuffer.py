"""The tables and vectors of a FlatBuffer, read by position and checked against the file.

The `flatbuffers` library needs the whole file in memory and trusts every offset in it.
Methods here raise SourceError instead. Types are given as `struct` codes, such as `i` for int32.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from lightconv.core import limits
from lightconv.core.blob import Blob, Readable
from lightconv.core.limits import KiB
from lightconv.core.text import decode_name

_OFFSET_SIZE = 4
_VTABLE_HEADER_SIZE, _VTABLE_ENTRY_SIZE = 4, 2
_PAGE_SIZE, _PAGES_KEPT = 64 * KiB, 32
_MOST_FIELDS = 32
_LAYOUTS = {code: struct.Struct(f"<{code}") for code in "bBHiIqQf"}


class FlatBuffer:
    """A file that begins with a FlatBuffer. Its tables can be read while it is `opened`."""

    _source: Readable

    def __init__(self, file: Blob) -> None:
        self.file = file
        self._page = lru_cache(_PAGES_KEPT)(self._read_page)
        self._current, self._current_start = b"", 0
        self._vtables: dict[bytes, tuple[int, ...]] = {}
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

    def check_rereads(self) -> None:
        """Offsets can make a small file list the same tables without end."""
        limits.TFLITE_REREADS.check(self._bytes_read // self._source.size, self.file.label)

    def read(self, position: int, length: int) -> bytes:
        self._bytes_read += length
        at = position - self._current_start
        if 0 <= at <= len(self._current) - length and length < KiB:
            return self._current[at : at + length]
        self.require_within(position, length)
        self.check_rereads()
        page, at = divmod(position, _PAGE_SIZE)
        if at + length > _PAGE_SIZE:
            return self._source.read(position, length)
        self._current, self._current_start = self._page(page), position - at
        return self._current[at : at + length]

    def integer(self, position: int, code: str) -> int:
        layout = _LAYOUTS[code]
        number: int = layout.unpack(self.read(position, layout.size))[0]
        return number

    def follow(self, position: int) -> int:
        """Where the offset that is stored at `position` points."""
        return position + int.from_bytes(self.read(position, _OFFSET_SIZE), "little")

    def vtable(self, position: int) -> tuple[int, ...]:
        """Where each field of a table lies within it, or 0. Many tables have equal ones."""
        size = self.integer(position, "H")
        if size < _VTABLE_HEADER_SIZE or size % _VTABLE_ENTRY_SIZE:
            raise self.file.damaged(f"there is no table at byte {position:,}")
        fields = min((size - _VTABLE_HEADER_SIZE) // _VTABLE_ENTRY_SIZE, _MOST_FIELDS)
        entries = self.read(position + _VTABLE_HEADER_SIZE, fields * _VTABLE_ENTRY_SIZE)
        if entries not in self._vtables:
            self._vtables[entries] = struct.unpack(f"<{fields}H", entries)
        return self._vtables[entries]

    def _read_page(self, page: int) -> bytes:
        start = page * _PAGE_SIZE
        return self._source.read(start, min(_PAGE_SIZE, self._source.size - start))


class Vector(NamedTuple):
    """Where the elements of a vector lie. They are known to be within the file."""

    start: int
    length: int
    code: str

    @property
    def nbytes(self) -> int:
        return self.length * _LAYOUTS[self.code].size


class Table:
    """One table, whose fields go by their numbers in the schema. An absent vector is empty."""

    __slots__ = ("_buffer", "_offsets", "_position")

    def __init__(self, buffer: FlatBuffer, position: int) -> None:
        self._buffer = buffer
        self._position = position
        self._offsets = buffer.vtable(position - buffer.integer(position, "i"))

    @property
    def file(self) -> Blob:
        return self._buffer.file

    def integer(self, field: int, code: str, default: int = 0) -> int:
        position = self._position_of(field)
        return self._buffer.integer(position, code) if position else default

    def number(self, field: int) -> float:
        """A float32."""
        return float(struct.unpack("<f", struct.pack("<I", self.integer(field, "I")))[0])

    def table(self, field: int) -> Table | None:
        position = self._position_of(field)
        return Table(self._buffer, self._buffer.follow(position)) if position else None

    def vector(self, field: int, code: str) -> Vector:
        """Locate a vector without reading its elements."""
        vector = Vector(*self._elements(field), code)
        self._buffer.require_within(vector.start, vector.nbytes)
        return vector

    def tables(self, field: int) -> Iterator[Table]:
        offsets = self.vector(field, "I")
        limits.TFLITE_LIST.check(offsets.length, self.file.label)
        stored = _LAYOUTS["I"].iter_unpack(self._buffer.read(offsets.start, offsets.nbytes))
        for number, (offset,) in enumerate(stored):
            self._buffer.check_rereads()
            yield Table(self._buffer, offsets.start + number * _OFFSET_SIZE + offset)

    def integers(self, field: int, limit: limits.Limit = limits.TFLITE_LIST) -> tuple[int, ...]:
        """A vector of int32."""
        start, length = self._elements(field)
        return struct.unpack(f"<{length}i", self._read(start, 4 * length, length, limit))

    def content(self, field: int, code: str, limit: limits.Limit = limits.METADATA) -> bytes:
        """The bytes of a vector's elements."""
        start, length = self._elements(field)
        nbytes = length * _LAYOUTS[code].size
        return self._read(start, nbytes, nbytes, limit)

    def text(self, field: int, limit: limits.Limit = limits.NAME) -> str:
        return decode_name(self.content(field, "B", limit))

    def _read(self, start: int, nbytes: int, claimed: int, limit: limits.Limit) -> bytes:
        if claimed > limit.most:
            self._buffer.require_within(start, nbytes)  # Damage is the likelier cause.
            limit.check(claimed, self.file.label)
        return self._buffer.read(start, nbytes) if nbytes else b""

    def _elements(self, field: int) -> tuple[int, int]:
        """Where the elements of a vector start, and how many it claims to have."""
        position = self._position_of(field)
        if not position:
            return 0, 0
        start = self._buffer.follow(position)
        return start + _OFFSET_SIZE, self._buffer.integer(start, "I")

    def _position_of(self, field: int) -> int:
        """It is 0 for a field that is absent."""
        offset = self._offsets[field] if field < len(self._offsets) else 0
        return offset and self._position + offset
