"""One deflated HDF5 chunk of any size, read in constant memory."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod

from lightconv.core.blob import CHUNK, Blob, Readable, chunks
from lightconv.core.layout import Shape
from lightconv.core.text import quote
from lightconv.errors import DamagedError


@dataclass(frozen=True)
class Chunk:
    blob: Blob
    name: str
    offset: int
    size: int
    shape: Shape
    element_size: int
    is_shuffled: bool
    """Whether all first bytes of the elements come first, then all second bytes, and so on."""

    def corner(self, shape: Shape) -> Iterator[bytes]:
        """The first `shape` elements along each axis. A chunk at a dataset's edge holds more."""
        plane_count = self.element_size if self.is_shuffled else 1
        width = self.element_size // plane_count
        plane_size = prod(self.shape) * width
        with self.blob.open() as source:
            planes = [_Inflater(self, source) for _ in range(plane_count)]
            for first, count in _runs(self.shape, shape):
                pieces = [
                    plane.read(index * plane_size + first * width, count * width)
                    for index, plane in enumerate(planes)
                ]
                yield _interleaved(pieces)
            planes[-1].require_end(plane_count * plane_size)

    def damaged(self) -> DamagedError:
        return self.blob.damaged(f"a chunk of {quote(self.name)} does not decompress")


class _Inflater:
    """Reads the inflated bytes at positions that only grow."""

    def __init__(self, chunk: Chunk, source: Readable) -> None:
        self._chunk = chunk
        self._input = chunks(source, chunk.offset, chunk.size)
        self._zlib = zlib.decompressobj()
        self._position = 0

    def read(self, position: int, length: int) -> bytes:
        while self._position < position:
            self.read(self._position, min(CHUNK, position - self._position))
        data = self._next(length)
        if len(data) < length:
            raise self._chunk.damaged()
        self._position += length
        return data

    def require_end(self, position: int) -> None:
        """Reaching the end has zlib compare its checksum."""
        self.read(position, 0)
        if self._next(1) or not self._zlib.eof:
            raise self._chunk.damaged()

    def _next(self, length: int) -> bytes:
        data = b""
        while len(data) < length and not self._zlib.eof:
            compressed = self._zlib.unconsumed_tail or next(self._input, b"")
            try:
                piece = self._zlib.decompress(compressed, length - len(data))
            except zlib.error as error:
                raise self._chunk.damaged() from error
            if not compressed and not piece:
                break
            data += piece
        return data


def _runs(whole: Shape, corner: Shape) -> Iterator[tuple[int, int]]:
    """The first element and the length of each run that the corner has within the whole."""
    last_cut = max((axis for axis, size in enumerate(whole) if corner[axis] < size), default=0)
    length = prod(corner[last_cut:])
    strides = [prod(whole[axis + 1 :]) for axis in range(last_cut)]
    for index in product(*map(range, corner[:last_cut])):
        first = sum(step * stride for step, stride in zip(index, strides, strict=True))
        for done in range(0, length, CHUNK):
            yield first + done, min(CHUNK, length - done)


def _interleaved(planes: list[bytes]) -> bytes:
    elements = bytearray(len(planes) * len(planes[0]))
    for index, plane in enumerate(planes):
        elements[index :: len(planes)] = plane
    return bytes(elements)
