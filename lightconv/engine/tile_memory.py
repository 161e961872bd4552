"""The memory in which workers put tiles together.

All workers share it, because one tile of twice the size needs far fewer short reads than two
tiles do. Tiles take their places in it one after the other, and start again at its beginning when
they reach its end. So smaller tiles are filled while earlier ones are still being written.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from math import prod

import numpy as np

from lightconv.core.dtypes import DType
from lightconv.core.layout import Shape
from lightconv.engine.buffers import Array

_ALIGNMENT = 64
_SECONDS_BETWEEN_STEPS = 0.05


class Place:
    """The memory of one tile, which is filled in `chunks` parts by any workers."""

    def __init__(self, array: Array, start: int, chunks: int, earlier: Sequence[Place]) -> None:
        """`earlier` are the tiles that have some of this memory first."""
        self.array = array
        self.start, self.end = start, start + array.nbytes
        self.vacated = threading.Event()
        self._awaited = [place.vacated for place in earlier]
        self._chunks_left = chunks
        self._counting = threading.Lock()

    def wait(self) -> Iterator[int]:
        """Steps of a task, which end once `array` may be filled. A failed run stops at one."""
        for vacated in self._awaited:
            while not vacated.wait(_SECONDS_BETWEEN_STEPS):
                yield 0

    def count_chunk(self) -> bool:
        """Note that a chunk is filled. True for the last, whose worker must write and vacate."""
        with self._counting:
            self._chunks_left -= 1
            return not self._chunks_left


class TileMemory:
    """Hands out places. Their tasks must be begun in the same order, or two could wait forever."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self._places: list[Place] = []

    @cached_property
    def _memory(self) -> Array:
        return np.empty(self.nbytes, np.uint8)

    def place(self, shape: Shape, dtype: DType, chunks: int) -> Place:
        """Reserve room for a tile of at most `nbytes`. This never waits."""
        self._places = [place for place in self._places if not place.vacated.is_set()]
        length = prod(shape) * dtype.size
        start = self._places[-1].end if self._places else 0
        start += -start % _ALIGNMENT
        if start + length > self.nbytes:
            start = 0
        end = start + length
        earlier = [place for place in self._places if place.start < end and start < place.end]
        array = np.ndarray(shape, dtype.storage, self._memory, start)
        self._places.append(Place(array, start, chunks, earlier))
        return self._places[-1]
