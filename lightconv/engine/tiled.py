"""One pass over a large tensor whose boxes can be read by position.

The output is cut into tiles, one per task. A worker fills its tile block by block, so that
reading, casting and permuting stay in its cache, and then writes the tile in long runs.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import prod

import numpy as np

from lightconv.core.layout import View
from lightconv.core.tensor import Box, Span, whole
from lightconv.engine.buffers import Array, Buffers, bytes_of
from lightconv.engine.checksums import Checksums, Tally
from lightconv.engine.elements import cast, normalise
from lightconv.engine.job import Budget, Job
from lightconv.engine.tiling import Region, best_shape, is_one_run, runs
from lightconv.engine.workers import Task

_WRITE_BIAS = 4
"""A write costs several reads, so its runs are made longer."""
_SHORT_ROW = 1024
"""A row of this many bytes costs less to read whole than to read part of."""


class TiledPass:
    def __init__(self, job: Job, budget: Budget) -> None:
        tensor = job.tensor
        self._job, self._boxes = job, tensor.boxes
        is_split = len(tensor.boxes) > 1
        (view,) = job.layout.views or [
            View.whole(tensor.stored_shape if is_split else (prod(tensor.shape),))
        ]
        if not is_split:
            self._boxes = whole(view.base, tensor.boxes[0].payload, tensor.boxes[0].block)
        self._view = view
        self._starts = np.array([box.start for box in self._boxes])
        self._ends = self._starts + np.array([box.shape for box in self._boxes])

        block = self._block_elements = budget.block_elements(job)
        tile = max(block, budget.tile // job.dtype.size) if view.reorders else block
        self._tile = best_shape(view.size, view.axes, tile, enough=block, write_bias=_WRITE_BIAS)
        self._block = best_shape(
            self._tile, view.axes, block, enough=block, write_bias=1 / _WRITE_BIAS
        )
        self._tally: Tally | None = None

    def tasks(self, checksums: Checksums) -> Iterator[Task]:
        view, name = self._view, self._job.tensor.name
        if len(self._boxes) == 1 and view.size == view.base and is_one_run(self._block, view.base):
            # Blocks are runs of the file and cover the box, so they can be checked as they pass.
            payload = _span(self._boxes[0])
            if tally := checksums.begin(self._boxes[0].checksum, name):
                self._tally, around = tally, tally.span
                yield from checksums.read_for(tally, around.offset, payload.offset)
                yield from checksums.read_for(
                    tally, payload.offset + payload.length, around.offset + around.length
                )
        else:
            # Going first, this also fills a cold page cache with long reads.
            for box in self._boxes_in(Region(view.start, view.size)):
                yield from checksums.tasks(box.checksum, name)
        for tile in Region(view.start, view.size).split(self._tile, view.axes):
            yield partial(self._move, tile)

    def _move(self, tile: Region, buffers: Buffers) -> Iterator[int]:
        job, view = self._job, self._view
        place = tile.relative_to(view.start).permuted(view.axes)
        if view.reorders:
            output = buffers.array("tile", place.size, job.dtype.storage)
            for block in tile.split(self._block, tuple(sorted(view.axes))):
                values = self._values(block, buffers)
                padded = buffers.padded_like(values)
                padded[...] = values
                within = block.relative_to(tile.start).permuted(view.axes)
                output[within.slices] = padded.transpose(view.axes)
                yield 0
        else:
            output = self._values(tile, buffers)
        offsets, _ = runs(place, view.result, job.dtype.size, job.offset)
        job.sink.write(offsets, bytes_of(output))
        yield output.nbytes

    def _values(self, block: Region, buffers: Buffers) -> Array:
        tensor = self._job.tensor
        array = buffers.array("block", block.size, tensor.dtype.storage)
        for box in self._boxes_in(block):
            shared = block.overlap(Region(box.start, box.shape))
            target = array[shared.relative_to(block.start).slices]
            self._gather(box, shared.relative_to(box.start), target, buffers)
        normalise(array, tensor)
        return cast(array, tensor, self._job.dtype, buffers)

    def _boxes_in(self, region: Region) -> list[Box]:
        if len(self._boxes) == 1:
            return list(self._boxes)
        end = np.add(region.start, region.size)
        meets = (np.maximum(self._starts, region.start) < np.minimum(self._ends, end)).all(axis=1)
        return [self._boxes[number] for number in np.flatnonzero(meets)]

    def _gather(self, box: Box, wanted: Region, target: Array, buffers: Buffers) -> None:
        """Fill `target` from `wanted`, a region of the box."""
        rank = len(box.shape)
        # A tally must see each byte once, so its blocks are read exactly.
        short = 1 if self._tally else min(_SHORT_ROW // target.itemsize, self._block_elements)
        outer = next(axis for axis in range(1, rank + 1) if prod(box.shape[axis:]) <= short)
        rows = Region(
            wanted.start[:outer] + (0,) * (rank - outer), wanted.size[:outer] + box.shape[outer:]
        )
        if rows == wanted and target.flags.c_contiguous:
            self._read(box, wanted, target, buffers)
            return
        in_order, most = tuple(range(rank)), self._block_elements
        step = best_shape(rows.size, in_order, most, enough=most, write_bias=1)
        for part in rows.split(step, in_order):
            spare = buffers.array("spare", part.size, target.dtype.str)
            self._read(box, part, spare, buffers)
            kept = part.overlap(wanted)
            target[kept.relative_to(wanted.start).slices] = spare[
                kept.relative_to(part.start).slices
            ]

    def _read(self, box: Box, region: Region, into: Array, buffers: Buffers) -> None:
        payload, data = _span(box), bytes_of(into)
        offsets, length = runs(region, box.shape, into.itemsize, payload.offset)
        buffers.read(payload.file, offsets, length, data)
        if self._tally:
            self._tally.add(offsets[0], length, self._tally.span.algorithm.update(data, 0))


def _span(box: Box) -> Span:
    assert isinstance(box.payload, Span), "streams are spooled before they are tiled"
    return box.payload
