"""Running the command as a process of its own."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

from support.systems import IS_WINDOWS

COMMAND = [sys.executable, "-m", "lightconv"]

# The peak would include pytest's own if pytest were the parent.
_LAUNCH = """
import os, sys
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(used.ru_maxrss >> 10, used.ru_utime + used.ru_stime)
sys.exit(os.waitstatus_to_exitcode(status))
"""

# Wine copies each DLL into memory. So that one bound suits all systems, Python with NumPy counts
# as the 25 MiB that it takes on Linux.
_MEASURE_ITSELF = """
import ctypes, os, sys, time

def peak():
    counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS
    own = ctypes.c_void_p(-1)
    assert ctypes.windll.psapi.GetProcessMemoryInfo(own, counters, ctypes.sizeof(counters))
    return counters[1] >> 20

os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy
surplus = peak() - 25
from lightconv import cli
status = cli.main()
print(peak() - surplus, time.process_time())
sys.exit(status)
"""

# Ctrl-C reaches every process of a console, so the one that presses it joins that console.
_PRESS_CTRL_C = """
import ctypes, signal, sys
signal.signal(signal.SIGINT, lambda *_: None)
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
assert kernel.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)
"""

TERMINAL_SIGNALS = ["SIGINT"] if IS_WINDOWS else ["SIGINT", "SIGTERM", "SIGHUP"]
"""Those that `signal_terminal` can send. Wine delivers no Ctrl-Break."""


def run(*words, **settings):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, **settings)


def measured(*words):
    """The finished process, its peak RSS in MiB, and its processor time. Not for macOS."""
    launch = ["-c", _MEASURE_ITSELF] if IS_WINDOWS else ["-S", "-c", _LAUNCH, *COMMAND]
    command = [sys.executable, *launch, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    peak, seconds = done.stdout.splitlines()[-1].split()
    return done, int(peak), float(seconds)


@contextmanager
def in_own_terminal(command, **settings):
    """Start a process that `signal_terminal` can reach, and kill it at the end of the block."""
    if IS_WINDOWS:
        settings.update(creationflags=subprocess.CREATE_NO_WINDOW)
    else:
        settings.update(start_new_session=True, preexec_fn=_heed_signals)
    with subprocess.Popen(command, **settings) as child:
        try:
            yield child
        finally:
            child.kill()


def _heed_signals():
    for name in TERMINAL_SIGNALS:
        signal.signal(signal.Signals[name], signal.SIG_DFL)


def signal_terminal(child, name):
    """Signal `child` and the processes that share its terminal, as Ctrl-C does."""
    if IS_WINDOWS:
        subprocess.run([sys.executable, "-c", _PRESS_CTRL_C, str(child.pid)], check=True)
    else:
        os.killpg(child.pid, signal.Signals[name])
