"""One pass over a large expression.

The result is cut into tiles, one for each task. A worker fills its tile chunk by chunk, so that
reading, computing and permuting stay in its cache, and then writes the tile in long runs. Where
nothing is permuted, a tile is a single chunk.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import prod

from lightconv.core.layout import Shape
from lightconv.core.limits import KiB
from lightconv.core.nodes import Expr
from lightconv.engine.buffers import Buffers, bytes_of
from lightconv.engine.checksums import Checksums
from lightconv.engine.job import Budget, Job
from lightconv.engine.lowering import Lowered
from lightconv.engine.regions import accesses, evaluate
from lightconv.engine.tiling import Access, Region, best_shape, evened, row_major_shape, runs
from lightconv.engine.transposing import copy_into
from lightconv.engine.workers import Task

_WRITE_COST = 8
"""Of writing one run of a tile to the sink, in reads of one run."""
_PLACING_COST = 1 / 16
"""Likewise, of copying one run of a chunk into its tile."""
_SHORT_READ = 16 * KiB
"""Runs below this length are not worth checksumming one by one."""


class TiledPass:
    """The tasks of one job, whose expression has been lowered and misses nothing."""

    def __init__(self, job: Job, lowered: Lowered, budget: Budget) -> None:
        self._job, self._lowered = job, lowered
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
            self._tile = self._best_tile(chunk_size, budget.tile // self._dtype.size)
            self._chunk = self._best_chunk(self._tile, chunk_size)

    def tasks(self, checksums: Checksums) -> Iterator[Task]:
        has_short_runs = any(map(self._has_short_runs, self._reads))
        for reader in self._lowered.readers:
            yield from reader.prepare(checksums, has_short_runs=has_short_runs)
        if self._lowered.has_streams:
            yield self._move_in_turn
        else:
            for tile in self._tiles():
                yield partial(self._move, tile)

    def _best_tile(self, chunk_size: int, most: int) -> Shape:
        """It is larger than a chunk only if a chunk would be read or written in short runs."""
        nearly_a_chunk = chunk_size // 2 + 1
        wishes = [replace(read, enough=nearly_a_chunk) for read in self._reads]
        wishes.append(Access.row_major(self._shape, cost=_WRITE_COST, enough=nearly_a_chunk))
        tile = best_shape(self._shape, wishes, max(chunk_size, most))
        if prod(tile) <= 2 * chunk_size:
            tile = best_shape(self._shape, wishes, chunk_size)
        return evened(tile, self._shape)

    def _best_chunk(self, tile: Shape, most: int) -> Shape:
        if prod(tile) <= most:
            return tile
        placing = Access.row_major(tile, cost=_PLACING_COST)
        return evened(best_shape(tile, [*self._reads, placing], most), tile)

    def _has_short_runs(self, read: Access) -> bool:
        length, axis_to_lengthen = read.run(self._chunk, self._shape)
        is_scattered = axis_to_lengthen is not None and length < prod(self._chunk)
        return is_scattered and length * self._widest < _SHORT_READ

    def _tiles(self) -> Iterator[Region]:
        return Region.whole(self._shape).split(self._tile)

    def _move_in_turn(self, buffers: Buffers) -> Iterator[int]:
        for tile in self._tiles():
            yield from self._move(tile, buffers)

    def _move(self, tile: Region, buffers: Buffers) -> Iterator[int]:
        sink = self._job.sink
        for chunk in tile.split(self._chunk):
            values = evaluate(self._expression, chunk, buffers)
            if chunk == tile and (sink is None or values.flags.c_contiguous):
                result = values
            else:
                result = buffers.array("tile", tile.size, self._dtype.storage)
                copy_into(result[chunk.relative_to(tile.start).index], values, buffers)
                yield 0
        if sink is not None:
            offsets, _ = runs(tile, self._shape, self._dtype.size, self._job.offset)
            sink.write(offsets, bytes_of(result))
        yield result.nbytes


def _widest_element(node: Expr) -> int:
    return max([node.dtype.size, *map(_widest_element, node.operands)])
