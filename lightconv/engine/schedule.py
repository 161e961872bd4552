"""Choosing how each job is done: in a batch, in tiles, or after scratch files are written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import FLOAT32
from lightconv.core.expression import Expr, cast, sources
from lightconv.core.limits import MiB
from lightconv.core.tensor import Span, Stream, Tensor
from lightconv.core.text import quote
from lightconv.engine.batch import Batch, is_small
from lightconv.engine.buffers import Array, Buffers, bytes_of
from lightconv.engine.checksums import Checksums
from lightconv.engine.downloads import Downloads, downloaded_bytes, is_remote
from lightconv.engine.elements import Overflow, is_held_as_bits
from lightconv.engine.job import Budget, Job, Progress, Task, Workers
from lightconv.engine.lowering import Lowered, Spools, spooled_bytes
from lightconv.engine.readers import TensorReader
from lightconv.engine.tile_memory import TileMemory
from lightconv.engine.tiled import TiledPass
from lightconv.errors import CastError
from lightconv.storage.store import Scratch


class Engine:
    """Evaluates expressions over the tensors of some catalogs, in bounded memory."""

    def __init__(
        self,
        catalogs: Sequence[Catalog],
        budget: Budget,
        scratch: Scratch,
        *,
        total: int = 0,
        progress: Progress | None = None,
        passed: set[Span] | None = None,
    ) -> None:
        """`total` is the size of all that will be run or checked, for the sake of `progress`.

        Engines that are given the same set as `passed` do not repeat each other's checksums.
        """
        self._budget = budget
        self._checksums = Checksums(catalogs, budget, set() if passed is None else passed)
        self._tile_memory = TileMemory(budget)
        self._spools = Spools(scratch)
        self._downloads = Downloads(scratch, self._checksums.covering, budget.request)
        buffers = [Buffers(self._downloads.local_copy) for _ in range(budget.threads)]
        self._workers = Workers(buffers, total, progress)

    def run(self, jobs: Iterable[Job]) -> None:
        """Do the jobs, in any order. Nothing that they gave can be trusted before `finish`."""
        remote: list[Job] = []
        try:
            self._run_local(_local_jobs(jobs, remote))
            for group in self._downloads.rounds(remote, self._workers):
                self._run_local(group)
                self._finish_checksums()
        except Overflow as overflow:
            raise self._overflow_error(overflow) from None

    def check(self, tensors: Iterable[Tensor]) -> None:
        """Verify and decode these without writing anything. This too ends with `finish`."""
        self._workers.run(self._check_tasks(tensors))

    def finish(self) -> None:
        """Complete the checksums that tensors share, and those of the catalogs' metadata.

        Only the bytes that no job has read are read for that.
        """
        self._checksums.begin_unchecked()
        self._finish_checksums()

    def _finish_checksums(self) -> None:
        self._workers.run(self._checksums.finish())
        self._checksums.require_finished()

    def _run_local(self, jobs: Iterable[Job]) -> None:
        postponed: list[Job] = []
        self._workers.run(self._tasks(jobs, postponed))

        # Jobs on the same data come together, so that they can share scratch files.
        by_sources: dict[tuple[int, ...], list[Job]] = defaultdict(list)
        for job in postponed:
            by_sources[tuple(id(tensor.boxes) for tensor in sources(job.expression))].append(job)
        for group in by_sources.values():
            for job in group:
                self._run_with_spools(job)
                self._spools.remove_unused()
            self._spools.remove_unused()

    def _tasks(self, jobs: Iterable[Job], postponed: list[Job]) -> Iterator[Task]:
        """The tasks that do `jobs`. A job that needs scratch files goes to `postponed` instead."""
        chunk_size = self._budget.chunk
        batch = Batch(self._checksums, chunk_size)
        for job in jobs:
            is_for_a_batch = is_small(job.expression, chunk_size)
            if is_for_a_batch and batch.accept(job):
                continue
            if batch:
                yield batch
                batch = Batch(self._checksums, chunk_size)
            if is_for_a_batch:
                batch.accept(job)
            elif (lowered := Lowered(job.expression)).missing:
                postponed.append(job)
            else:
                yield from self._tiled_tasks(job, lowered)
        if batch:
            yield batch

    def _tiled_tasks(self, job: Job, lowered: Lowered) -> Iterator[Task]:
        for tensor in lowered.unread:
            yield from self._checksums.check_apart(tensor)
        if job.expression.size:
            tiled = TiledPass(job, lowered, self._budget, self._tile_memory)
            yield from tiled.tasks(self._checksums)

    def _run_with_spools(self, job: Job) -> None:
        while (lowered := Lowered(job.expression, self._spools.find)).missing:
            self._workers.add_to_total(lowered.missing[0].nbytes)
            self._spools.write(lowered.missing[0], self._run_spooling_jobs)
        self._workers.run(self._tiled_tasks(job, lowered))

    def _run_spooling_jobs(self, jobs: Sequence[Job]) -> None:
        postponed: list[Job] = []
        self._workers.run(self._tasks(jobs, postponed))
        for job in postponed:
            self._run_with_spools(job)

    def _check_tasks(self, tensors: Iterable[Tensor]) -> Iterator[Task]:
        for tensor in tensors:
            yield from self._checksums.check_apart(tensor)
            streams = [box.payload for box in tensor.boxes if not isinstance(box.payload, Span)]
            yield partial(_decode, streams, tensor.nbytes)

    def _overflow_error(self, overflow: Overflow) -> CastError:
        """Raises DamagedError instead if damage may be what made the value so large."""
        tensors = list(_tensors_under(overflow.node))
        self._checksums.require_sound(tensors)
        names = " with ".join(dict.fromkeys(quote(tensor.name) for tensor in tensors))
        return CastError(f"{names or 'a constant'} {overflow.problem}")


def scratch_needed(expressions: Iterable[Expr]) -> int:
    """About the most bytes of scratch files that evaluating these holds at any one time."""
    most = 0
    for expression in expressions:
        if not is_small(expression, MiB):
            most = max(most, spooled_bytes(expression) + downloaded_bytes(expression))
    return most


def _local_jobs(jobs: Iterable[Job], remote: list[Job]) -> Iterator[Job]:
    """Those that read nothing from a server. The others go to `remote`."""
    for job in jobs:
        if is_remote(job.expression):
            remote.append(job)
        else:
            yield job


def _decode(streams: list[Stream], nbytes: int, buffers: Buffers) -> Iterator[int]:
    for stream in streams:
        for _ in stream():
            yield 0
    yield nbytes


def _tensors_under(node: Expr) -> Iterator[Tensor]:
    """As `sources`, for an expression that may have been lowered."""
    if isinstance(node, TensorReader):
        yield node.tensor
    elif not node.operands:
        yield from sources(node)
    for operand in node.operands:
        yield from _tensors_under(operand)


def read_arrays(
    engine: Engine, expressions: Sequence[Expr], *, keep_bits: bool = False
) -> list[Array]:
    """A new array for each expression, once every checksum has passed.

    Floats that NumPy lacks, such as bfloat16, come as float32, which holds them exactly. With
    `keep_bits` they come as unsigned integers of their own width instead.
    """
    arrays, jobs = [], []
    for expression in expressions:
        if is_held_as_bits(expression.dtype) and not keep_bits:
            expression = cast(expression, FLOAT32)
        arrays.append(np.empty(expression.shape, expression.dtype.storage))
        jobs.append(Job(expression, _ArraySink(arrays[-1])))
    engine.run(jobs)
    engine.finish()
    return arrays


class _ArraySink:
    def __init__(self, array: Array) -> None:
        self._array = array

    def write(self, offsets: Sequence[int], data: memoryview, settled: int | None = None) -> None:
        memory, length = bytes_of(self._array), len(data) // len(offsets)
        for number, offset in enumerate(offsets):
            memory[offset : offset + length] = data[number * length : (number + 1) * length]
