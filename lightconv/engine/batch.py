"""Expressions that fit in one chunk are evaluated whole, and neighbours share one write."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lightconv.core.expression import (
    Cast,
    Combine,
    Concat,
    Dequantize,
    Expr,
    Fill,
    Flipped,
    Reordered,
    Repeated,
    Reshaped,
    Stored,
    Viewed,
)
from lightconv.core.tensor import Box, Span, Tensor
from lightconv.engine import elements
from lightconv.engine.buffers import Array, Buffers, bytes_of, lock_for_short_steps
from lightconv.engine.checksums import Checksums
from lightconv.engine.job import Job, Watched
from lightconv.engine.permuting import copy_into
from lightconv.engine.tiling import Region

_MOST_JOBS = 512


def is_small(node: Expr, chunk_size: int) -> bool:
    """Whether an expression, and every step towards it, fits in a chunk."""
    if node.nbytes > chunk_size and node.size > 1:
        return False
    return isinstance(node, Stored) or all(is_small(part, chunk_size) for part in node.operands)


class Batch:
    """A task of small jobs that lie back to back in one sink."""

    def __init__(self, checksums: Checksums, chunk_size: int) -> None:
        self._checksums, self._chunk_size = checksums, chunk_size
        self._jobs: list[Job] = []
        self._ends: list[int] = []
        """Where each result ends, counted from the start of the first."""
        self._nbytes = 0

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def accept(self, job: Job) -> bool:
        """Add a job, and return True, if the batch is empty or the job continues it and fits."""
        end = self._nbytes + job.expression.nbytes
        if self._jobs:
            first = self._jobs[0]
            is_next = job.sink is None or job.offset == first.offset + self._nbytes
            has_room = end <= self._chunk_size and len(self._jobs) < _MOST_JOBS
            if not (job.sink is first.sink and is_next and has_room):
                return False
        self._jobs.append(job)
        self._ends.append(end)
        self._nbytes = end
        return True

    def __call__(self, buffers: Buffers) -> Iterator[int]:
        output = bytes_of(buffers.array("output", (self._nbytes,), "u1"))
        with lock_for_short_steps(len(self._jobs), self._nbytes):
            self._fill(output, buffers)
        first = self._jobs[0]
        if first.sink is not None:
            first.sink.write([first.offset], output)
        yield len(output)

    def _fill(self, output: memoryview, buffers: Buffers) -> None:
        """Tensors that are copied as they are, and are neighbours in their file, share a read."""
        neighbours: list[tuple[Tensor, Span]] = []
        start = neighbours_start = 0
        for job, end in zip(self._jobs, self._ends, strict=True):
            unchanged = _unchanged(job.expression)
            if neighbours and not (unchanged and _follows(unchanged[1], neighbours[-1][1])):
                self._copy(neighbours, output[neighbours_start:start], buffers)
                neighbours = []
            if not neighbours:
                neighbours_start = start
            if unchanged:
                neighbours.append(unchanged)
            else:
                self._compute(job.expression, output[start:end], buffers)
            start = end
        if neighbours:
            self._copy(neighbours, output[neighbours_start:], buffers)

    def _copy(self, tensors: list[tuple[Tensor, Span]], into: memoryview, buffers: Buffers) -> None:
        _, first = tensors[0]
        buffers.read(first.file, [first.offset], len(into), into)
        for tensor, span in tensors:
            start = span.offset - first.offset
            self._checksums.add_box(tensor.boxes[0], tensor.name, into[start : start + span.length])

    def _compute(self, node: Expr, target: memoryview, buffers: Buffers) -> None:
        values = self._evaluate(node, buffers)
        if target:
            copy_into(np.ndarray(values.shape, values.dtype, target), values, buffers)

    def _evaluate(self, node: Expr, buffers: Buffers) -> Array:
        """All values of an expression. They are valid until these buffers are used again."""
        match node:
            case Stored():
                return self._read(node.tensor, buffers)
            case Viewed(source=source, view=view):
                values = self._evaluate(source, buffers)
                if view.size != view.base:
                    values = values[Region(view.start, view.size).index]
                return values.transpose(view.axes)
            case Reshaped(source=source):
                return self._evaluate(source, buffers).reshape(node.shape)
            case Cast(source=source):
                return elements.cast(node, self._evaluate(source, buffers), buffers)
            case Dequantize(source=source):
                values = self._evaluate(source, buffers)
                return elements.dequantize(node, values, (0,) * values.ndim, buffers)
            case Fill():
                return elements.filled(node)
            case Flipped(source=source):
                return np.flip(self._evaluate(source, buffers), node.axis)
            case Repeated(source=source):
                return np.repeat(self._evaluate(source, buffers), node.times, node.axis)
            case Reordered(source=source):
                parts = np.split(self._evaluate(source, buffers), len(node.parts), node.axis)
                return np.concatenate([parts[number] for number in node.parts], node.axis)
            case Concat():
                parts = [self._evaluate(part, buffers).copy() for part in node.parts]
                return np.concatenate(parts, node.axis)
            case Combine():
                left = self._evaluate(node.left, buffers)
                right = self._evaluate(node.right, buffers.nested)
                return elements.combine(node, left, right, buffers)
            case Watched():
                return node.show(self._evaluate, buffers)
        raise AssertionError(f"cannot evaluate {type(node).__name__}")

    def _read(self, tensor: Tensor, buffers: Buffers) -> Array:
        values = buffers.array("chunk", tensor.stored_shape, tensor.dtype.storage)
        if len(tensor.boxes) == 1:
            self._read_box(tensor, tensor.boxes[0], bytes_of(values), buffers)
        else:
            for box in tensor.boxes:
                part = buffers.array("spare", box.shape, tensor.dtype.storage)
                self._read_box(tensor, box, bytes_of(part), buffers)
                values[Region(box.start, box.shape).index] = part
        elements.normalise(values, tensor)
        return values

    def _read_box(self, tensor: Tensor, box: Box, into: memoryview, buffers: Buffers) -> None:
        payload = box.payload
        if not isinstance(payload, Span):
            into[:] = b"".join(payload())
        elif into:
            buffers.read(payload.file, [payload.offset], payload.length, into)
        self._checksums.add_box(box, tensor.name, into)


def _unchanged(node: Expr) -> tuple[Tensor, Span] | None:
    """The tensor and its range, if an expression is just the bytes of a range of a local file."""
    if isinstance(node, Reshaped):
        node = node.source
    if not isinstance(node, Stored):
        return None
    tensor = node.tensor
    if len(tensor.boxes) != 1 or tensor.big_endian or tensor.dtype.bits:
        return None
    span = tensor.boxes[0].payload
    # Neighbours in a remote file may have been fetched into different scratch files.
    if isinstance(span, Span) and span.length and span.file.seeks_cheaply:
        return tensor, span
    return None


def _follows(span: Span, earlier: Span) -> bool:
    return span.file is earlier.file and span.offset == earlier.offset + earlier.length
