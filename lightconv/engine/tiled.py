"""One pass over a large expression.

The result is cut into tiles, and those into chunks, one for each task. Reading, computing and
permuting a chunk stay in a worker's cache. The worker that completes a tile writes it, in long
runs. Where nothing is permuted, a tile is a single chunk.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import prod

import numpy as np

from lightconv.core.blob import SHORT_RUN
from lightconv.core.dtypes import DType
from lightconv.core.expression import Expr
from lightconv.core.layout import Shape
from lightconv.engine.buffers import Array, Buffers, bytes_of, copy_into
from lightconv.engine.checksums import Checksums
from lightconv.engine.job import Budget, Job, Task
from lightconv.engine.lowering import Lowered
from lightconv.engine.regions import accesses, evaluate
from lightconv.engine.tiling import (
    Access,
    Region,
    aligned_tiles,
    best_shape,
    evened,
    row_major_shape,
    runs,
)

_ALIGNMENT = 64
_SECONDS_BETWEEN_STEPS = 0.05

_WRITE_COST = 4
"""Of writing one run of a tile to the sink, in reads of one run."""
_PLACING_COST = 1 / 16
"""Likewise, of copying one run of a chunk into its tile."""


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
    """Hands out places. Their tasks must be begun in the same order, or two could wait forever.

    All workers share it, because one tile of twice the size needs far fewer short reads than two
    tiles do. Tiles take their places one after the other, and start again at the beginning when
    they reach the end. So smaller tiles are filled while earlier ones are still being written.
    """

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


class TiledPass:
    """The tasks of one job, whose expression has been lowered and misses nothing."""

    def __init__(self, job: Job, lowered: Lowered, budget: Budget, memory: TileMemory) -> None:
        self._job, self._lowered, self._memory = job, lowered, memory
        self._expression = lowered.expression
        self._shape, self._dtype = self._expression.shape, self._expression.dtype
        self._reads = accesses(self._expression)
        self._widest = _widest_element(self._expression)

        chunk_size = max(1, budget.chunk // self._widest)
        if lowered.has_streams:
            self._tile = self._chunk = row_major_shape(self._shape, chunk_size)
        elif job.sink is None:
            self._tile = self._chunk = self._best_chunk(self._shape, chunk_size)
        else:
            # With two tiles in memory, one is filled while the other is written. Longer reads
            # are worth more than that.
            self._choose_tiles(chunk_size, memory.nbytes // 2)
            if self._has_short_reads():
                self._choose_tiles(chunk_size, memory.nbytes)

    def tasks(self, checksums: Checksums) -> Iterator[Task]:
        has_short_runs = self._has_short_reads()
        for reader in self._lowered.readers:
            yield from reader.prepare(checksums, has_short_runs=has_short_runs)
        if self._lowered.has_streams:
            yield self._move_in_turn
        elif self._tile == self._chunk:
            for tile in self._tiles():
                yield partial(self._move, tile)
        else:
            for tile in aligned_tiles(self._shape, self._tile, self._dtype.size, self._job.offset):
                chunks = list(tile.split(self._chunk))
                place = self._memory.place(tile.size, self._dtype, len(chunks))
                for chunk in chunks:
                    yield partial(self._fill, tile, place, chunk)

    def _choose_tiles(self, chunk_size: int, most_bytes: int) -> None:
        self._tile = self._best_tile(chunk_size, most_bytes // self._dtype.size)
        self._chunk = self._best_chunk(self._tile, chunk_size)

    def _best_tile(self, chunk_size: int, most: int) -> Shape:
        """It is larger than a chunk only if a chunk would be read or written in short runs."""
        nearly_a_chunk = chunk_size // 2 + 1
        reads = [replace(read, enough=nearly_a_chunk) for read in self._reads]
        write = Access.row_major(self._shape, cost=_WRITE_COST, enough=nearly_a_chunk)
        wishes = (*reads, write)
        tile = best_shape(self._shape, wishes, max(chunk_size, most))
        if prod(tile) <= 2 * chunk_size and tile != self._shape:
            tile = best_shape(self._shape, wishes, chunk_size)
        return evened(tile, self._shape)

    def _best_chunk(self, tile: Shape, most: int) -> Shape:
        if prod(tile) <= most:
            return tile
        placing = Access.row_major(tile, cost=_PLACING_COST)
        return evened(best_shape(tile, (*self._reads, placing), most), tile)

    def _has_short_reads(self) -> bool:
        return any(map(self._has_short_runs, self._reads))

    def _has_short_runs(self, read: Access) -> bool:
        length, axis_to_lengthen = read.run(self._chunk, self._shape)
        is_scattered = axis_to_lengthen is not None and length < prod(self._chunk)
        return is_scattered and length * self._widest < SHORT_RUN

    def _tiles(self) -> Iterator[Region]:
        return Region.whole(self._shape).split(self._tile)

    def _move_in_turn(self, buffers: Buffers) -> Iterator[int]:
        for tile in self._tiles():
            yield from self._move(tile, buffers)

    def _move(self, tile: Region, buffers: Buffers) -> Iterator[int]:
        """Compute and write a tile that is one chunk."""
        values = evaluate(self._expression, tile, buffers)
        if self._job.sink is not None and not values.flags.c_contiguous:
            in_order = buffers.array("output", tile.size, self._dtype.storage)
            copy_into(in_order, values, buffers)
            values = in_order
        self._write(tile, values)
        yield values.nbytes

    def _fill(self, tile: Region, place: Place, chunk: Region, buffers: Buffers) -> Iterator[int]:
        """Compute one chunk of a tile, and write the tile if that completes it."""
        values = evaluate(self._expression, chunk, buffers)
        yield from place.wait()
        copy_into(place.array[chunk.relative_to(tile.start).index], values, buffers)
        if place.count_chunk():
            self._write(tile, place.array)
            place.vacated.set()
        yield values.nbytes

    def _write(self, tile: Region, values: Array) -> None:
        if self._job.sink is not None:
            offsets, _ = runs(tile, self._shape, self._dtype.size, self._job.offset)
            self._job.sink.write(offsets, bytes_of(values))


def _widest_element(node: Expr) -> int:
    return max([node.dtype.size, *map(_widest_element, node.operands)])
