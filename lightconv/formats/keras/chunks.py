"""Datasets that are not one plain range of the file: chunked, compact or narrow.

h5py reads them in tiles of whole chunks, so that each chunk is decoded once. It holds a filtered
chunk in memory, so large deflated ones are inflated here instead, as streams.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from math import prod

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.layout import Shape
from lightconv.core.spelling import flag
from lightconv.core.tensor import Box, whole
from lightconv.core.text import quote
from lightconv.errors import SourceError
from lightconv.formats.keras import deflated
from lightconv.formats.keras.hdf5_library import Entry, Library

TILE_SIZE = 4 * limits.MiB
LARGEST_CHUNK_IN_MEMORY = 256 * limits.MiB

_CHUNKS_PER_TILE = 1024  # The library keeps kilobytes for each chunk that one read touches.
_DEFLATE, _SHUFFLE, _FLETCHER32 = 1, 2, 3


@dataclass(frozen=True)
class Dataset:
    library: Library
    blob: Blob
    path: str
    shape: Shape
    element_size: int
    chunk_shape: Shape
    """Empty unless it is chunked."""
    filters: tuple[int, ...]
    absent_filters: tuple[int, ...]
    needs_conversion: bool
    """Whether its elements are stored otherwise than NumPy has them, as 12-bit integers are."""

    @property
    def chunk_size(self) -> int:
        return prod(self.chunk_shape) * self.element_size

    @property
    def chunk_count(self) -> int:
        return prod(_counts(self.shape, self.chunk_shape))

    def boxes(self) -> tuple[Box, ...]:
        """Its data, none of which is read yet."""
        if self.absent_filters:
            why = f"is compressed with filter {self.absent_filters[0]}, which h5py lacks"
            return whole(self.shape, partial(self._refuse, why))
        if self.filters and self.chunk_size > TILE_SIZE and self._is_deflated():
            return self._boxes_of(self.chunk_shape, self._inflate)
        if self.filters and self.chunk_size > LARGEST_CHUNK_IN_MEMORY:
            why = f"has chunks of {self.chunk_size:,} bytes, which would each be decoded in memory"
            return whole(self.shape, partial(self._refuse, why))
        tile = self._tile_shape()
        if _is_row_major(self.shape, tile):
            return whole(self.shape, partial(self._read_in_order, tile))
        return self._boxes_of(tile, self._read_tile)

    def _is_deflated(self) -> bool:
        # Fletcher's sum need not be checked, since a zlib stream has a checksum of its own.
        filters = self.filters[:-1] if self.filters[-1] == _FLETCHER32 else self.filters
        return filters in [(_DEFLATE,), (_SHUFFLE, _DEFLATE)] and not self.needs_conversion

    def _tile_shape(self) -> Shape:
        """As many chunks as fit in a tile, taken along the last axes first."""
        if self.chunk_shape and (self.filters or self.chunk_size <= TILE_SIZE):
            unit = self.chunk_shape
            room = min(_CHUNKS_PER_TILE, TILE_SIZE // self.chunk_size)
        else:
            unit = (1,) * len(self.shape)
            room = TILE_SIZE // self.element_size
        tile: list[int] = []
        for size, step in zip(reversed(self.shape), reversed(unit), strict=True):
            taken = max(1, min(room, -(-size // step)))
            tile.insert(0, min(size, taken * step))
            room //= taken
        return tuple(tile)

    def _boxes_of(
        self, tile: Shape, read: Callable[[Shape, Shape], Iterator[bytes]]
    ) -> tuple[Box, ...]:
        limits.TENSORS.check(prod(_counts(self.shape, tile)), self.blob.label)
        tiles = _tiles(self.shape, tile)
        return tuple(Box(start, shape, partial(read, start, shape)) for start, shape in tiles)

    def _read_in_order(self, tile: Shape) -> Iterator[bytes]:
        for start, shape in _tiles(self.shape, tile):
            yield from self._read_tile(start, shape)

    def _read_tile(self, start: Shape, shape: Shape) -> Iterator[bytes]:
        yield self.library.read(self.blob, self.path, start, shape)

    @cached_property
    def _chunks(self) -> dict[Shape, Entry]:
        chunks = self.library.list_chunks(self.blob, self.path)
        return {tuple(chunk["start"]): chunk for chunk in chunks}

    def _inflate(self, start: Shape, shape: Shape) -> Iterator[bytes]:
        chunk = self._chunks.get(start)
        if chunk is None:
            raise self.blob.damaged(f"a chunk of {quote(self.path)} is missing")
        if chunk["skipped_filters"]:
            return self._read_tile(start, shape)
        stored = deflated.Chunk(
            blob=self.blob,
            name=self.path,
            offset=chunk["offset"],
            size=chunk["size"],
            shape=self.chunk_shape,
            element_size=self.element_size,
            is_shuffled=_SHUFFLE in self.filters,
        )
        return stored.corner(shape)

    def _refuse(self, why: str) -> Iterator[bytes]:
        raise SourceError(
            f"{self.blob.label}: {quote(self.path)} {why}. Leave it out with {flag('exclude')}, "
            "or store it plainly with: h5repack -f NONE -l CONTI OLD.h5 NEW.h5"
        )


def _counts(shape: Shape, tile: Shape) -> list[int]:
    return [-(-size // step) for size, step in zip(shape, tile, strict=True)]


def _tiles(shape: Shape, tile: Shape) -> Iterator[tuple[Shape, Shape]]:
    """The start and the shape of each tile. Those at the far edges are smaller."""
    axes = list(zip(shape, tile, strict=True))
    for start in product(*(range(0, size, step) for size, step in axes)):
        sizes = (min(step, size - first) for first, (size, step) in zip(start, axes, strict=True))
        yield start, tuple(sizes)


def _is_row_major(shape: Shape, tile: Shape) -> bool:
    """Whether the tiles, one after another, are the elements in order."""
    cut_axes = [axis for axis, size in enumerate(shape) if tile[axis] < size]
    return not cut_axes or prod(tile[: cut_axes[-1]]) == 1
