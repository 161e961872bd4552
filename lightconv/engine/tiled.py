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

from lightconv.core.limits import KiB
from lightconv.core.nodes import Expr
from lightconv.engine.buffers import Buffers, bytes_of
from lightconv.engine.job import Budget, Job
from lightconv.engine.lowering import Lowered
from lightconv.engine.regions import accesses, evaluate
from lightconv.engine.tiling import Access, Region, best_shape, row_major_shape, runs
from lightconv.engine.transposing import copy_into
from lightconv.engine.workers import Task

_WRITE_COST = 4
"""Of writing one run of a tile to the sink, in reads of one run."""
_PLACING_COST = 1 / 4
"""Likewise, of copying one run of a chunk into its tile."""
_LONG_READ = 64 * KiB


class TiledPass:
    """The tasks of one job, whose expression has been lowered and misses nothing."""

    def __init__(self, job: Job, lowered: Lowered, budget: Budget) -> None:
        self._job, self._lowered = job, lowered
        self._expression = lowered.expression
        self._shape = shape = self._expression.shape
        self._dtype = self._expression.dtype
        widest = _widest_element(self._expression)
        chunk_size = max(1, budget.chunk // widest)
        reads = accesses(self._expression)

        if lowered.has_streams:
            self._tile = self._chunk = row_major_shape(shape, chunk_size)
        elif job.sink is None:
            self._tile = self._chunk = _best_chunk(shape, reads, chunk_size)
        else:
            write = Access.row_major(shape, cost=_WRITE_COST, enough=chunk_size // 2 + 1)
            long_read = min(_LONG_READ // widest, chunk_size // 2 + 1)
            wishes = [*(replace(read, enough=long_read) for read in reads), write]
            self._tile = best_shape(shape, wishes, max(chunk_size, budget.tile // self._dtype.size))
            if prod(self._tile) <= 2 * chunk_size:
                self._tile = best_shape(shape, wishes, chunk_size)
            self._chunk = _best_chunk(self._tile, reads, chunk_size)

    def tasks(self) -> Iterator[Task]:
        if self._lowered.has_streams:
            yield self._move_in_turn
        else:
            for tile in self._tiles():
                yield partial(self._move, tile)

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


def _best_chunk(tile: tuple[int, ...], reads: list[Access], most: int) -> tuple[int, ...]:
    return best_shape(tile, [*reads, Access.row_major(tile, cost=_PLACING_COST)], most)


def _widest_element(node: Expr) -> int:
    return max([node.dtype.size, *map(_widest_element, node.operands)])
