"""Writing by position, with little left unwritten and every failure turned into a message."""

from __future__ import annotations

import errno
import os
import shutil
import threading
from collections.abc import Sequence
from io import FileIO
from pathlib import Path

from lightconv import system
from lightconv.errors import OutputError
from lightconv.limits import MiB
from lightconv.text import byte_size, printable, quote

MOST_UNWRITTEN = 256 * MiB
"""Dirty pages count against a container's memory, so writers wait for the disk this often."""
_LONG_RUN = MiB // 8


class DiskFile:
    """A new file of a known size, which several threads may fill in any order."""

    def __init__(self, path: Path, size: int, label: object) -> None:
        self._label = label
        self._unwritten = 0
        self._lock = threading.Lock()
        try:
            self._raw = FileIO(path, "x")
        except OSError as error:
            raise unwritable(label, error) from error
        try:
            system.reserve(self._raw, size)
        except OSError as error:
            self._raw.close()
            raise unwritable(label, error) from error

    def __enter__(self) -> DiskFile:
        return self

    def __exit__(self, *failure: object) -> None:
        try:
            self._raw.close()
        except OSError as error:
            raise unwritable(self._label, error) from error

    def write(self, offsets: Sequence[int], data: memoryview) -> None:
        """Split `data` into equal runs, and put one at each offset."""
        raw, write_at, length, sent = self._raw, system.write_at, len(data) // len(offsets), 0
        try:
            for offset in offsets:
                end = sent + length
                while sent < end:
                    accepted = write_at(raw, data[sent:end], offset)
                    sent += accepted
                    offset += accepted
                if length >= _LONG_RUN:
                    system.start_write_back(raw, offset - length, length)
        except OSError as error:
            raise unwritable(self._label, error) from error
        with self._lock:
            self._unwritten += len(data)
            if self._unwritten >= MOST_UNWRITTEN:
                self.sync()

    def sync(self) -> None:
        try:
            os.fsync(self._raw.fileno())
        except OSError as error:
            raise unwritable(self._label, error) from error
        self._unwritten = 0


def unwritable(label: object, error: OSError) -> OutputError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    remedy = "Make room, or write to another disk." if full else "Choose a folder you can write to."
    return OutputError(f"cannot write {printable(label)}: {error.strerror or error}. {remedy}")


def require_space(scratch: Path, needed: int, purpose: str) -> None:
    """`scratch` is a hidden working folder, so the message names the one around it."""
    usage = shutil.disk_usage(scratch)
    # Some network file systems report no size at all.
    if usage.total and needed > usage.free:
        raise OutputError(
            f"{purpose} needs {byte_size(needed)} of disk space, and {quote(scratch.parent)} has "
            f"{byte_size(usage.free)} free. Make room, or write to another disk."
        )
