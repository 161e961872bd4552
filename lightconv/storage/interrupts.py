"""When Ctrl-C and the other requests to end may stop a run, and when they must wait."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STOP_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")  # The last is Ctrl-Break on Windows.
_STOPS = [number for number in signal.Signals if number.name in _STOP_NAMES]


def raise_on_signals() -> None:
    """Make each signal raise KeyboardInterrupt. Only the command may do so, not the library."""
    for number in _STOPS:
        # A signal that the caller asked to ignore, as nohup does, stays ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)


def ignore_signals() -> None:
    for number in _STOPS:
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def held(*, completes_run: bool = False) -> Iterator[None]:
    """Keep signals from cutting the block short, and deliver them when it ends.

    If a block that `completes_run` succeeds, the command has nothing left to interrupt. It then
    ignores signals, so that its exit status says that the output is there. The handlers of a
    program that calls the library always get their signals.
    """
    if threading.current_thread() is not threading.main_thread():
        yield  # Handlers run on the main thread, and can be changed only there.
        return

    arrived: list[int] = []
    handlers = {}
    succeeded = False
    try:
        # Masking would not do: the system would hand the signal to another thread.
        for number in _STOPS:
            handler = signal.getsignal(number)
            if handler is not None:  # One that was set from C could not be put back.
                handlers[number] = handler
                signal.signal(number, lambda received, _: arrived.append(received))
        yield
        succeeded = True
    finally:
        for number, handler in handlers.items():
            is_too_late = completes_run and succeeded and handler is _interrupt
            signal.signal(number, signal.SIG_IGN if is_too_late else handler)
        for received in arrived:
            signal.raise_signal(received)


def _interrupt(*_: object) -> None:
    # A second Ctrl-C must not cut the clean-up of the first short.
    if not isinstance(sys.exc_info()[1], KeyboardInterrupt):
        raise KeyboardInterrupt
