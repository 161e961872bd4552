"""Letting one worker at a time do the work that is mostly Python.

Each system call lets go of the interpreter's lock. Two threads that both make short calls hand it
back and forth, and waking a thread costs more than the call: a transpose took twice the CPU time.
A worker that waits for its turn sleeps once, and then overlaps its long steps with the other's
short ones.
"""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager, nullcontext

from lightconv.core.blob import SHORT_RUN

_turn = threading.Lock()


def turn_for(steps: int, nbytes: int) -> AbstractContextManager[object]:
    """What to hold while moving `nbytes` in that many steps. It must not be nested."""
    if steps > 1 and nbytes < steps * SHORT_RUN:
        return _turn
    return nullcontext()
