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
from lightconv.engine.buffers import CACHE_LINE, Array, Buffers, bytes_of
from lightconv.engine.checksums import Checksums
from lightconv.engine.job import Budget, Job, Task
from lightconv.engine.lowering import Lowered
from lightconv.engine.permuting import Staging, copy_into
from lightconv.engine.regions import accesses, evaluate, evaluate_into, source_order
from lightconv.engine.tile_memory import Tile, TileMemory
from lightconv.engine.tiling import (
    Access,
    Region,
    aligned_tiles,
    best_shape,
    evened,
    offset_of,
    power_of_two_below,
    row_major_shape,
    runs,
)

_WRITE_COST = 4
"""Of writing one run of a tile to the sink, in reads of one run."""
_PLACING_COST = 1 / 16
"""Likewise, of copying one run of a chunk into its tile."""
_LONG_RUN = 64 * KiB
"""Longer reads and writes gain little."""
_MOST_BANDS = 4
"""Going through a source that many times costs less than writes that are not long."""


class TiledPass:
    """The tasks of one job, whose expression has been lowered and misses nothing."""

    def __init__(self, job: Job, lowered: Lowered, budget: Budget, memory: TileMemory) -> None:
        self._job, self._lowered, self._memory = job, lowered, memory
        self._expression = lowered.expression
        self._shape, self._dtype = self._expression.shape, self._expression.dtype
        self._reads = accesses(self._expression)
        self._write_access = Access.row_major(self._shape, cost=_WRITE_COST)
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
        """A small one if that has long runs, since one worker then reads while another writes."""
        small = self._best_tile_in(self._memory.slot)
        if all(self._has_long_runs(small, access) for access in (*self._reads, self._write_access)):
            return small
        return self._best_tile_in(self._memory.nbytes)

    def _best_tile_in(self, nbytes: int) -> Shape:
        """The best that fits with its padding."""
        most = nbytes // self._dtype.size
        tile = self._best_tile_of(most)
        while prod(tile) > self._chunk_size and self._staging(tile).nbytes > nbytes:
            most = power_of_two_below(most)
            tile = self._best_tile_of(most)
        return tile

    def _best_tile_of(self, most: int) -> Shape:
        """It is larger than a chunk only if a chunk would be read or written in short runs."""
        nearly_a_chunk = self._chunk_size // 2 + 1
        all_accesses = (*self._reads, self._write_access)
        wishes = tuple(replace(access, enough=nearly_a_chunk) for access in all_accesses)
        tile = best_shape(self._shape, wishes, max(self._chunk_size, most))
        is_a_few_tiles = self._expression.size <= _MOST_BANDS * most
        if prod(tile) <= 2 * self._chunk_size and tile != self._shape:
            tile = best_shape(self._shape, wishes, self._chunk_size)
        elif is_a_few_tiles and not self._has_long_runs(tile, self._write_access):
            tile = row_major_shape(self._shape, most)  # A band of whole rows.
        return evened(tile, self._shape)

    def _has_long_runs(self, tile: Shape, access: Access) -> bool:
        length, _ = access.run(tile, self._shape)
        return length * self._dtype.size >= _LONG_RUN

    def _best_chunk(self, tile: Shape) -> Shape:
        """The part of a tile that one task reads."""
        if prod(tile) <= self._chunk_size:
            return tile
        placing = Access(axes=self._source_order, extent=tile, cost=_PLACING_COST)
        return evened(best_shape(tile, (*self._reads, placing), self._chunk_size), tile)

    def _staging(self, tile: Shape) -> Staging:
        """As the source lies, unless a drain would then use only a part of each cache line.

        Such a tile has long rows. It is held as the output lies, and permuted as it is filled.
        """
        long_axes = [axis for axis in self._source_order if tile[axis] > 1]
        run_axis = long_axes[-1] if long_axes else len(tile) - 1
        drained = row_major_shape(tile, self._chunk_size)
        if drained[run_axis] * self._dtype.size < CACHE_LINE:
            run_axis = len(tile) - 1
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
        drained_chunk = row_major_shape(self._tile, self._chunk_size)
        for region in aligned_tiles(self._shape, self._tile, self._dtype.size, self._job.offset):
            fills = list(region.split(self._chunk, self._source_order))
            drains = list(region.split(drained_chunk))
            tile = self._memory.next_tile(region, staging, fills=len(fills), drains=len(drains))
            steps = [partial(self._fill, tile, chunk) for chunk in fills]
            steps += [partial(self._drain, tile, chunk) for chunk in drains]
            if self._memory.is_small(staging):  # Workers that shared it would mostly wait.
                yield partial(_in_turn, steps)
            else:
                yield from steps

    def _fill(self, tile: Tile, chunk: Region, buffers: Buffers) -> Iterator[int]:
        return tile.fill(chunk, partial(evaluate_into, self._expression, chunk, buffers))

    def _drain(self, tile: Tile, chunk: Region, buffers: Buffers) -> Iterator[int]:
        yield from tile.drain(chunk, partial(self._write, chunk, tile=tile.region), buffers)
        yield prod(chunk.size) * self._dtype.size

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


def _widest_element(node: Expr) -> int:
    return max([node.dtype.size, *map(_widest_element, node.operands)])
