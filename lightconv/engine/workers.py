"""Running tasks on a few threads, and stopping them all when one fails."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

from lightconv.engine.buffers import Buffers
from lightconv.storage.waiting import cancelled_when

Task = Callable[[Buffers], Iterator[int]]
"""Yields the bytes of progress after each short step, which is where it can be stopped."""

Progress = Callable[[int, int], object]


class Workers:
    """The calling thread is one of them, so Ctrl-C and the progress callback happen there."""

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
