"""The leaves of a lowered expression, which read regions of one stored tensor for one job."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from math import prod

import numpy as np

from lightconv.core.dtypes import DType
from lightconv.core.expression import Expr
from lightconv.core.layout import Shape
from lightconv.core.tensor import Box, Span, Tensor, whole
from lightconv.engine.buffers import Array, Buffers, bytes_of
from lightconv.engine.checksums import Checksums, Tally
from lightconv.engine.elements import normalise
from lightconv.engine.job import Task
from lightconv.engine.tiling import Access, Region, row_major_shape, runs

_SHORT_ROW = 1024
"""A row of this many bytes costs less to read whole than to read part of."""
_SLICE_COST = 32
"""Of finding and placing the part of one slice, in reads of one run."""


class TensorReader(Expr):
    """A stored tensor, seen in `shape`. That is its stored shape, unless it has only one box."""

    def __init__(self, tensor: Tensor, shape: Shape) -> None:
        self.tensor, self._shape = tensor, shape

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype.widened

    @property
    def access(self) -> Access:
        return Access.row_major(self._shape)

    def prepare(self, checksums: Checksums, *, has_short_runs: bool) -> Iterator[Task]:
        """See to it that the tensor is checked, and yield any tasks that this takes."""
        return checksums.check_apart(self.tensor)

    def read(self, region: Region, buffers: Buffers) -> Array:
        """The values of a region, in the "chunk" memory."""
        values = buffers.array("chunk", region.size, self.tensor.dtype.storage)
        self.read_into(values, region, buffers)
        return values

    def read_into(self, values: Array, region: Region, buffers: Buffers) -> None:
        """Fill a row-major array with the values of a region."""
        self._fill(values, region, buffers)
        normalise(values, self.tensor)

    def _fill(self, values: Array, region: Region, buffers: Buffers) -> None:
        raise NotImplementedError


class StreamReader(TensorReader):
    """Reads one box that can only be decoded from front to back, so regions must come in turn."""

    def __init__(self, tensor: Tensor, shape: Shape) -> None:
        super().__init__(tensor, shape)
        self._unused = memoryview(b"")
        self._elements_left = prod(shape)

    @cached_property
    def _pieces(self) -> Iterator[bytes]:
        stream = self.tensor.boxes[0].payload
        assert not isinstance(stream, Span)
        return stream()

    def _fill(self, values: Array, region: Region, buffers: Buffers) -> None:
        room = bytes_of(values)
        while room:
            if not self._unused:
                self._unused = memoryview(next(self._pieces))
            taken = min(len(room), len(self._unused))
            room[:taken] = self._unused[:taken]
            room, self._unused = room[taken:], self._unused[taken:]

        self._elements_left -= values.size
        if not self._elements_left:
            for _ in self._pieces:  # A stream may check itself at its very end.
                pass


class SpanReader(TensorReader):
    """Reads boxes that lie in files as they are, in any order and from any thread."""

    def __init__(self, tensor: Tensor, shape: Shape, *, is_read_once: bool) -> None:
        """`is_read_once` promises that the job asks for every element exactly once."""
        super().__init__(tensor, shape)
        self._boxes = tensor.boxes
        if len(self._boxes) == 1:
            self._boxes = whole(shape, tensor.boxes[0].payload, tensor.boxes[0].block)
        self._is_read_once = is_read_once
        self._tallies: list[Tally | None] = [None] * len(self._boxes)

    @property
    def access(self) -> Access:
        if len(self._boxes) == 1:
            return Access.row_major(self.shape)
        largest = max((box.shape for box in self._boxes), key=prod)
        return Access.row_major(largest, cost=_SLICE_COST)

    def prepare(self, checksums: Checksums, *, has_short_runs: bool) -> Iterator[Task]:
        if has_short_runs:
            for box in self._boxes:
                yield from checksums.read_ahead(box, self.tensor.name)
        elif self._is_read_once:
            self._tallies = [checksums.claim(box, self.tensor.name) for box in self._boxes]
        else:
            yield from checksums.check_apart(self.tensor)

    def _fill(self, values: Array, region: Region, buffers: Buffers) -> None:
        if len(self._boxes) == 1:
            self._gather(0, region, values, buffers)
            return
        starts, ends = self._corners
        meets = (np.maximum(starts, region.start) < np.minimum(ends, region.end)).all(axis=1)
        for number in np.flatnonzero(meets).tolist():
            box = self._boxes[number]
            shared = region.overlap(Region(box.start, box.shape))
            target = values[shared.relative_to(region.start).index]
            self._gather(number, shared.relative_to(box.start), target, buffers)

    @cached_property
    def _corners(self) -> tuple[Array, Array]:
        starts = np.array([box.start for box in self._boxes])
        return starts, starts + np.array([box.shape for box in self._boxes])

    def _gather(self, number: int, wanted: Region, target: Array, buffers: Buffers) -> None:
        """Fill `target` from `wanted`, a region of the box with that number."""
        box, tally = self._boxes[number], self._tallies[number]
        rows = _widened_to_short_rows(wanted, box.shape, _SHORT_ROW // target.itemsize)
        if rows == wanted and target.flags.c_contiguous:
            _read_region(box, wanted, target, tally, buffers)
            return
        if rows == wanted:
            spare = buffers.array("spare", wanted.size, target.dtype.str)
            _read_region(box, wanted, spare, tally, buffers)
            target[...] = spare
            return

        # Several regions may read the same rows. The one that holds their beginning adds them.
        if rows.start != wanted.start:
            tally = None
        most = max(target.size, _SHORT_ROW)
        for part in rows.split(row_major_shape(rows.size, most)):
            spare = buffers.array("spare", part.size, target.dtype.str)
            _read_region(box, part, spare, tally, buffers)
            kept = part.overlap(wanted)
            in_spare = kept.relative_to(part.start)
            target[kept.relative_to(wanted.start).index] = spare[in_spare.index]


def _widened_to_short_rows(region: Region, shape: Shape, short: int) -> Region:
    """`region`, made whole on as many of the last axes as hold at most `short` elements."""
    outer = len(shape)
    while outer > 1 and prod(shape[outer - 1 :]) <= short:
        outer -= 1
    start = region.start[:outer] + (0,) * (len(shape) - outer)
    return Region(start, region.size[:outer] + shape[outer:])


def _read_region(
    box: Box, region: Region, into: Array, tally: Tally | None, buffers: Buffers
) -> None:
    span, data = box.payload, bytes_of(into)
    assert isinstance(span, Span), "a stream is read in turn, or copied to a scratch file first"
    offsets, length = runs(region, box.shape, into.itemsize, span.offset)
    buffers.read(span.file, offsets, length, data)
    if tally:
        tally.add_runs(offsets, data)
