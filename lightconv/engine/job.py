"""What the engine is asked to do, and the memory and the threads that it does it with."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Protocol

from lightconv.core.expression import Expr
from lightconv.core.limits import MiB
from lightconv.engine.buffers import Array, Buffers
from lightconv.storage import system
from lightconv.storage.waiting import cancelled_when

_DEFAULT_MEMORY = 32 * MiB
_USUAL_SHARE = 12 * MiB
"""Below this share, a worker's own chunks leave too little for the tiles."""
_LEAST_SHARE = MiB // 2
_MOST_THREADS = 64
_LONGEST_REQUEST = 8 * MiB
_CHUNKS_PER_SHARE = 16
_CHUNKS_BESIDE_TILE = 5
"""A worker holds a chunk as read, as cast and as written, and temporaries."""

Task = Callable[[Buffers], Iterator[int]]
"""Yields the bytes of progress after each short step, which is where it can be stopped."""

Progress = Callable[[int, int], object]


class Sink(Protocol):
    """Where the bytes of a result go."""

    def write(self, offsets: Sequence[int], data: memoryview, settled: int | None = None) -> None:
        """Split `data` into equal runs, and put one at each offset. Called from any thread.

        All before `settled`, by default the first offset, is written or about to be.
        """


@dataclass(slots=True)
class Job:
    """Put the value of `expression` into `sink`, in row-major order from `offset` on.

    A job without a sink is done only for what a `Watched` expression sees.
    """

    expression: Expr
    sink: Sink | None = None
    offset: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class Watched(Expr):
    """Expressions of one shape, whose values are shown to `watch` side by side.

    It is called from any thread, with one array for each expression and that worker's buffers,
    and sees every position once. The arrays are valid only during the call.
    """

    watched: tuple[Expr, ...]
    watch: Callable[[Sequence[Array], Buffers], None]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.watched

    def show(self, evaluate: Callable[[Expr, Buffers], Array], buffers: Buffers) -> Array:
        """Evaluate each expression in buffers of its own, call `watch`, and return the first."""
        arrays, free = [], buffers
        for operand in self.watched:
            arrays.append(evaluate(operand, free))
            free = free.nested
        self.watch(arrays, buffers)
        return arrays[0]


@dataclass(frozen=True, kw_only=True)
class Budget:
    """How the memory for buffers is divided."""

    threads: int
    chunk: int
    """Bytes that a worker reads and computes at a time; about what its cache holds."""
    tile: int
    """Bytes that each worker adds to the shared memory for tiles."""

    @property
    def request(self) -> int:
        """Bytes that a worker reads at a time from a blob that does not seek cheaply."""
        return min(_LONGEST_REQUEST, max(MiB, self.tile))

    @staticmethod
    def of(memory: int | None = None, threads: int | None = None) -> Budget:
        """Divide `memory` among `threads`, or among as many as suit it and the machine."""
        memory = memory or _DEFAULT_MEMORY
        threads = threads or min(system.usable_cores(), memory // _USUAL_SHARE)
        threads = max(1, min(threads, memory // _LEAST_SHARE, _MOST_THREADS))
        share = memory // threads
        chunk = max(1, min(MiB, share // _CHUNKS_PER_SHARE))
        return Budget(threads=threads, chunk=chunk, tile=share - _CHUNKS_BESIDE_TILE * chunk)


class Workers:
    """Threads that run tasks, and all stop when one fails.

    The calling thread is one of them, so Ctrl-C and the progress callback happen there.
    """

    def __init__(self, buffers: list[Buffers], total: int, progress: Progress | None) -> None:
        """There is one worker for each of `buffers`."""
        self._buffers = buffers
        self._done = [0] * len(buffers)
        self._total, self._progress = total, progress
        self._next_task = threading.Lock()
        self._failures: list[BaseException] = []

    def add_to_total(self, extra: int) -> None:
        self._total += extra

    def run(self, tasks: Iterator[Task]) -> None:
        helpers: list[threading.Event] = []
        try:
            # Under a tight `ulimit`, go on with as many threads as could be started.
            with suppress(RuntimeError):
                for number in range(1, len(self._buffers)):
                    finished = threading.Event()
                    threading.Thread(target=self._help, args=(number, tasks, finished)).start()
                    helpers.append(finished)
            self._work(0, tasks)
            while not all(finished.wait(0.1) for finished in helpers):
                self._report()
        except BaseException as failure:
            self._failures.append(failure)
            for finished in helpers:
                finished.wait()
            raise
        if self._failures:
            raise self._failures[0]
        self._report()

    def _help(self, number: int, tasks: Iterator[Task], finished: threading.Event) -> None:
        try:
            self._work(number, tasks)
        except BaseException as failure:
            self._failures.append(failure)
        finally:
            finished.set()

    def _work(self, number: int, tasks: Iterator[Task]) -> None:
        with closing(self._buffers[number]) as buffers, cancelled_when(self._has_failed):
            while not self._failures:
                with self._next_task:
                    task = next(tasks, None)
                if task is None:
                    return
                for step in task(buffers):
                    self._done[number] += step
                    if self._failures:
                        return
                    if number == 0:
                        self._report()

    def _has_failed(self) -> bool:
        return bool(self._failures)

    def _report(self) -> None:
        if self._progress:
            self._progress(sum(self._done), self._total)
