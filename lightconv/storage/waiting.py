"""Waiting for a server in a way that Ctrl-C, or another thread's failure, can cut short.

Nothing wakes a worker thread that is blocked on a socket, nor any thread on Windows. So such a
call runs on a thread of its own, which is left behind if its result is no longer wanted.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

Result = TypeVar("Result")

_SECONDS_BETWEEN_CHECKS = 0.1
_has_stopped: ContextVar[Callable[[], bool]] = ContextVar("has_stopped", default=lambda: False)


class _Cancelled(BaseException):
    """Like KeyboardInterrupt, it passes every handler of errors on its way."""


@contextmanager
def cancelled_when(has_stopped: Callable[[], bool]) -> Iterator[None]:
    """End the block quietly if it is waiting in `interruptibly` when `has_stopped()` is true."""
    token = _has_stopped.set(has_stopped)
    try:
        with suppress(_Cancelled):
            yield
    finally:
        _has_stopped.reset(token)


def interruptibly(call: Callable[[], Result]) -> Result:
    """Return or raise what `call` does. It may outlive the run, so it must touch no file."""
    results: list[Result] = []
    failures: list[BaseException] = []
    finished = threading.Event()

    def run() -> None:
        try:
            results.append(call())
        except BaseException as failure:
            failures.append(failure)
        finished.set()

    in_background(run)
    has_stopped = _has_stopped.get()
    while not has_stopped():
        if finished.wait(_SECONDS_BETWEEN_CHECKS):
            if failures:
                raise failures.pop()
            return results.pop()
    raise _Cancelled


def in_background(call: Callable[[], object]) -> None:
    """Start `call` on a thread that does not keep the program from ending."""
    threading.Thread(target=call, daemon=True).start()
