"""Choosing how each job is done: in a batch, streamed, tiled, or by way of a scratch file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import prod
from pathlib import Path

from lightconv.core.dtypes import DType
from lightconv.core.layout import Layout, Shape
from lightconv.core.tensor import Box, Span, Tensor, whole
from lightconv.engine.buffers import Buffers
from lightconv.engine.checksums import Checksums
from lightconv.engine.job import Budget, Job
from lightconv.engine.small import move_batch
from lightconv.engine.streamed import move_stream
from lightconv.engine.tiled import TiledPass
from lightconv.engine.workers import Progress, Task, Workers
from lightconv.storage.disk import DiskFile
from lightconv.storage.local import LocalFile

_MOST_PER_BATCH = 512


class Engine:
    def __init__(
        self,
        tensors: Iterable[Tensor],
        budget: Budget,
        scratch: Callable[[], Path],
        total: int = 0,
        progress: Progress | None = None,
    ) -> None:
        """`tensors` are all of the source's; they help to explain a failed checksum."""
        self._budget, self._scratch = budget, scratch
        self._workers = Workers(budget.threads, total, progress)
        self._checksums = Checksums(tensors, budget.block)

    def run(self, jobs: Iterable[Job]) -> None:
        """When this returns, every range that gave a byte has passed its checksum."""
        indirect: list[Job] = []
        self._workers.run(self._tasks(jobs, indirect))
        for job in indirect:
            self._run_through_scratch(job)
        self._checksums.require_complete()

    def check(self, tensors: Iterable[Tensor] = (), spans: Iterable[Span] = ()) -> None:
        """Verify and decode these without writing anything."""

        def tasks() -> Iterator[Task]:
            for span in spans:
                yield from self._checksums.tasks(span, None)
            for tensor in tensors:
                for box in tensor.boxes:
                    yield from self._checksums.tasks(box.checksum, tensor.name)
                    yield partial(_drain, box, tensor.dtype)

        self._workers.run(tasks())
        self._checksums.require_complete()

    def _tasks(self, jobs: Iterable[Job], indirect: list[Job]) -> Iterator[Task]:
        """The tasks that do `jobs`. A job that needs a scratch file goes to `indirect` instead."""
        batch: list[Job] = []
        for job in jobs:
            tensor = job.tensor
            block_elements = self._budget.block_elements(job)
            is_small = prod(tensor.shape) <= block_elements
            if batch and not (is_small and self._extends(batch, job)):
                yield partial(move_batch, batch, self._checksums)
                batch = []

            if is_small:
                yield from self._check_blocks(tensor)
                batch.append(job)
            elif job.nbytes == 0:
                # An empty cut has no tiles, but callers count on its source being checked.
                for box in tensor.boxes:
                    yield from self._checksums.tasks(box.checksum, tensor.name)
            elif _needs_scratch(tensor, job.layout):
                indirect.append(job)
            elif _has_streams(tensor):
                yield from self._check_blocks(tensor)
                yield partial(move_stream, job, block_elements)
            else:
                yield from TiledPass(job, self._budget).tasks(self._checksums)
        if batch:
            yield partial(move_batch, batch, self._checksums)

    def _check_blocks(self, tensor: Tensor) -> Iterator[Task]:
        """Check the table blocks that hold `tensor`, if its checksums cover more than itself."""
        for box in tensor.boxes:
            if box.block:
                yield from self._checksums.tasks(box.block, tensor.name)

    def _extends(self, batch: list[Job], job: Job) -> bool:
        return (
            job.sink is batch[0].sink
            and job.offset == batch[-1].offset + batch[-1].nbytes
            and job.offset + job.nbytes - batch[0].offset <= self._budget.block
            and len(batch) < _MOST_PER_BATCH
        )

    def _run_through_scratch(self, job: Job) -> None:
        """Take one step into a scratch file, and go on from there as from any other source."""
        tensor, views = job.tensor, job.layout.views
        if _has_streams(tensor):
            pieces = [(_alone(tensor, box), Layout(box.shape), box.start) for box in tensor.boxes]
            shape = tensor.stored_shape
        else:
            first = views[:1] if _fits_boxes(tensor, views[0].base) else ()
            shape, views = first[0].result if first else tensor.stored_shape, views[len(first) :]
            pieces = [(tensor, Layout(shape, first), (0,) * len(shape))]

        file, dtype = (
            LocalFile(self._scratch() / f"pass-{os.urandom(8).hex()}"),
            tensor.dtype.widened,
        )
        with DiskFile(file.path, prod(shape) * dtype.size, "a scratch file") as sink:
            steps, boxes, offset = [], [], 0
            for piece, layout, start in pieces:
                steps.append(Job(piece, layout, dtype, sink, offset))
                boxes.append(Box(start, layout.shape, Span(file, offset, steps[-1].nbytes)))
                offset += steps[-1].nbytes
            self._workers.add_to_total(offset)
            self.run(steps)
        spooled = Tensor(tensor.name, dtype, shape, tuple(boxes))
        self.run([job._replace(tensor=spooled, layout=Layout(job.layout.shape, views))])
        file.path.unlink()


def scratch_needed(tensor: Tensor, layout: Layout) -> int:
    """An upper bound on the bytes of scratch files that a job holds at once."""
    if not _needs_scratch(tensor, layout):
        return 0
    is_split = len(tensor.boxes) > 1
    return tensor.nbytes * (_has_streams(tensor) + is_split + max(0, len(layout.views) - 1))


def _needs_scratch(tensor: Tensor, layout: Layout) -> bool:
    views = layout.views
    if _has_streams(tensor):
        return bool(views) or len(tensor.boxes) > 1
    return len(views) > 1 or (bool(views) and not _fits_boxes(tensor, views[0].base))


def _has_streams(tensor: Tensor) -> bool:
    return not all(isinstance(box.payload, Span) for box in tensor.boxes)


def _fits_boxes(tensor: Tensor, shape: Shape) -> bool:
    """Boxes are no longer boxes after a reshape, unless there is only one."""
    return len(tensor.boxes) == 1 or shape == tensor.stored_shape


def _alone(tensor: Tensor, box: Box) -> Tensor:
    boxes = whole(box.shape, box.payload, box.block)
    return tensor._replace(shape=box.shape, boxes=boxes, order=None)


def _drain(box: Box, dtype: DType, buffers: Buffers) -> Iterator[int]:
    if not isinstance(box.payload, Span):
        for _ in box.payload():
            yield 0
    yield prod(box.shape) * dtype.size
