"""One pass over a large expression.

The result is cut into tiles. Workers fill a tile together, in the source's order, and then drain it
together, in the output's. Each task moves one chunk, which stays in its worker's cache. Where
nothing is permuted, a tile is a single chunk, and is written as soon as it is read.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from lightconv.core.blob import SHORT_RUN
from lightconv.core.expression import Expr
from lightconv.core.layout import Shape
from lightconv.core.limits import KiB
from lightconv.engine.buffers import Array, Buffers, bytes_of
from lightconv.engine.checksums import Checksums
from lightconv.engine.job import Budget, Job, Task
from lightconv.engine.lowering import Lowered
from lightconv.engine.permuting import Staging, copy_into
from lightconv.engine.regions import accesses, evaluate, source_order
from lightconv.engine.tile_memory import Tile, TileMemory
from lightconv.engine.tiling import (
    Access,
    Region,
    aligned_tiles,
    best_shape,
    evened,
    offset_of,
    row_major_shape,
    runs,
)

_WRITE_COST = 4
"""Of writing one run of a tile to the sink, in reads of one run."""
_PLACING_COST = 1 / 16
"""Likewise, of copying one run of a chunk into its tile."""
_LONG_WRITE = 64 * KiB
_MOST_BANDS = 4
"""Going through a source that many times costs less than writes that are not long."""


class TiledPass:
    """The tasks of one job, whose expression has been lowered and misses nothing."""

    def __init__(self, job: Job, lowered: Lowered, budget: Budget, memory: TileMemory) -> None:
        self._job, self._lowered, self._memory = job, lowered, memory
        self._expression = lowered.expression
        self._shape, self._dtype = self._expression.shape, self._expression.dtype
        self._reads = accesses(self._expression)
        self._source_order = source_order(self._expression)
        self._widest = _widest_element(self._expression)
        self._chunk_size = max(1, budget.chunk // self._widest)

        if lowered.has_streams:
            self._tile = self._chunk = row_major_shape(self._shape, self._chunk_size)
        elif job.sink is None:
            self._tile = self._chunk = self._best_chunk(self._shape)
        else:
            self._tile = self._best_tile()
            self._chunk = self._best_chunk(self._tile)

    def tasks(self, checksums: Checksums) -> Iterator[Task]:
        has_short_runs = any(map(self._has_short_runs, self._reads))
        for reader in self._lowered.readers:
            yield from reader.prepare(checksums, has_short_runs=has_short_runs)
        if self._lowered.has_streams:
            yield partial(_in_turn, self._moves())
        elif self._tile == self._chunk:
            yield from self._moves()
        else:
            yield from self._fills_and_drains()

    def _best_tile(self) -> Shape:
        """The best that fits in the memory, with its padding."""
        most = self._memory.nbytes // self._dtype.size
        tile = self._best_tile_within(most)
        while most > self._chunk_size and self._staging(tile).nbytes > self._memory.nbytes:
            most = _power_of_two_below(most)  # With that, the writes can be aligned.
            tile = self._best_tile_within(most)
        return tile

    def _best_tile_within(self, most: int) -> Shape:
        """It is larger than a chunk only if a chunk would be read or written in short runs."""
        nearly_a_chunk = self._chunk_size // 2 + 1
        reads = [replace(read, enough=nearly_a_chunk) for read in self._reads]
        write = Access.row_major(self._shape, cost=_WRITE_COST, enough=nearly_a_chunk)
        wishes = (*reads, write)
        tile = best_shape(self._shape, wishes, max(self._chunk_size, most))
        written_run, _ = write.run(tile, self._shape)
        has_long_writes = written_run * self._dtype.size >= _LONG_WRITE
        if prod(tile) <= 2 * self._chunk_size and tile != self._shape:
            tile = best_shape(self._shape, wishes, self._chunk_size)
        elif not has_long_writes and self._expression.size <= _MOST_BANDS * most:
            tile = row_major_shape(self._shape, most)  # A band of whole rows.
        return evened(tile, self._shape)

    def _best_chunk(self, tile: Shape) -> Shape:
        """The part of a tile that one task reads."""
        if prod(tile) <= self._chunk_size:
            return tile
        placing = Access(axes=self._source_order, extent=tile, cost=_PLACING_COST)
        return evened(best_shape(tile, (*self._reads, placing), self._chunk_size), tile)

    def _staging(self, tile: Shape) -> Staging:
        long_axes = [axis for axis in self._source_order if tile[axis] > 1]
        run_axis = long_axes[-1] if long_axes else 0
        return Staging(tile, run_axis, np.dtype(self._dtype.storage))

    def _has_short_runs(self, read: Access) -> bool:
        length, axis_to_lengthen = read.run(self._chunk, self._shape)
        is_scattered = axis_to_lengthen is not None and length < prod(self._chunk)
        return is_scattered and length * self._widest < SHORT_RUN

    def _moves(self) -> Iterator[Task]:
        for region in Region.whole(self._shape).split(self._tile):
            yield partial(self._move, region)

    def _move(self, region: Region, buffers: Buffers) -> Iterator[int]:
        """Compute and write a tile that is one chunk."""
        values = evaluate(self._expression, region, buffers)
        if self._job.sink is not None and not values.flags.c_contiguous:
            in_order = buffers.array("output", region.size, self._dtype.storage)
            copy_into(in_order, values, buffers)
            values = in_order
        self._write(region, values, tile=region)
        yield values.nbytes

    def _fills_and_drains(self) -> Iterator[Task]:
        staging = self._staging(self._tile)
        drained_chunk = staging.best_part(self._chunk_size)
        for region in aligned_tiles(self._shape, self._tile, self._dtype.size, self._job.offset):
            fills = list(region.split(self._chunk, self._source_order))
            drains = list(region.split(drained_chunk))
            tile = self._memory.next_tile(region, staging, fills=len(fills), drains=len(drains))
            steps = [partial(self._fill, tile, chunk) for chunk in fills]
            steps += [partial(self._drain, tile, chunk) for chunk in drains]
            if staging.nbytes <= self._memory.share:  # Then no worker need wait for another.
                yield partial(_in_turn, steps)
            else:
                yield from steps

    def _fill(self, tile: Tile, chunk: Region, buffers: Buffers) -> Iterator[int]:
        values = evaluate(self._expression, chunk, buffers)
        yield from tile.fill(chunk, values, buffers)

    def _drain(self, tile: Tile, chunk: Region, buffers: Buffers) -> Iterator[int]:
        values = buffers.array("chunk", chunk.size, self._dtype.storage)
        yield from tile.drain(chunk, values)
        self._write(chunk, values, tile=tile.region)
        yield values.nbytes

    def _write(self, chunk: Region, values: Array, *, tile: Region) -> None:
        if self._job.sink is not None:
            layout = (self._shape, self._dtype.size, self._job.offset)
            offsets, _ = runs(chunk, *layout)
            # Tiles come in the output's order, but the chunks of one leave gaps for the next.
            settled = offset_of(tile.start, *layout)
            self._job.sink.write(offsets, bytes_of(values), settled)


def _in_turn(tasks: Iterable[Task], buffers: Buffers) -> Iterator[int]:
    """Several tasks as one, which a single worker does."""
    for task in tasks:
        yield from task(buffers)


def _power_of_two_below(number: int) -> int:
    return 1 << ((number - 1).bit_length() - 1)


def _widest_element(node: Expr) -> int:
    return max([node.dtype.size, *map(_widest_element, node.operands)])
