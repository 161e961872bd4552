"""Running the command as a process of its own."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "lightconv"]

# The peak would include pytest's own if pytest were the parent.
_LAUNCH = """
import os, sys
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(used.ru_maxrss >> 10, used.ru_utime + used.ru_stime)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def run(*words, **settings):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, **settings)


def measured(*words):
    """The finished process, its peak RSS in MiB, and its processor time. Linux only."""
    command = [sys.executable, "-S", "-c", _LAUNCH, *COMMAND, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    peak, seconds = done.stdout.splitlines()[-1].split()
    return done, int(peak), float(seconds)
