"""Measuring one whole process, and comparing what two of them wrote. Linux only."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

from crc32c import crc32c

MiB = 1 << 20

# A process inherits its parent's peak RSS, so the parent has to be as small as Python gets.
LAUNCH = """
import os, sys, time
began = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, used = os.wait4(child, 0)
seconds = time.perf_counter() - began
print(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
sys.exit(bool(status))
"""


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One run of a command."""

    seconds: float
    cpu_seconds: float
    peak_mib: float


def measure(command):
    os.sync()
    launch = [sys.executable, "-S", "-c", LAUNCH, *map(str, command)]
    done = subprocess.run(launch, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    seconds, cpu_seconds, peak = map(float, done.stdout.split())
    return Measurement(seconds=seconds, cpu_seconds=cpu_seconds, peak_mib=peak / MiB)


def set_cached(paths, cached):
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            if not cached:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while cached and file.read(MiB):
                pass


def contents(path):
    """Each tensor's type, shape and checksum, whatever their order in the file."""
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        found = {}
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            begin, end = entry["data_offsets"]
            digest = 0
            for at in range(begin, end, 4 * MiB):
                digest = crc32c(file.read(min(4 * MiB, end - at)), digest)
            found[name] = entry["dtype"], entry["shape"], digest
    return found
