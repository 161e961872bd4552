"""Writing by position, with little left unwritten and every failure turned into a message."""

from __future__ import annotations

import errno
import os
import shutil
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from io import FileIO
from pathlib import Path

from lightconv.core.limits import MiB
from lightconv.core.text import byte_size, printable, quote
from lightconv.errors import OutputError
from lightconv.storage import system

SYNC_EVERY = 256 * MiB
"""Dirty pages count against a container's memory, so at most about twice this is unwritten."""
_WRITE_BACK_EVERY = 16 * MiB
_SKIP_SPACE_CHECK = "LIGHTCONV_SKIP_SPACE_CHECK"


class DiskFile:
    """A new file of a known size, which several threads may fill in any order."""

    def __init__(self, path: Path, size: int, label: object) -> None:
        self._label = label
        self._written = 0
        self._failure: OSError | None = None
        self._background: threading.Thread | None = None
        self._counting, self._starting = threading.Lock(), threading.Lock()
        self._scattering = threading.Lock()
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
            self._finish_background()
            self._raw.close()
        except OSError as error:
            raise unwritable(self._label, error) from error

    def write(self, offsets: Sequence[int], data: memoryview, settled: int | None = None) -> None:
        """Split `data` into equal runs, and put one at each offset.

        All before `settled`, by default the first offset, is written or about to be.
        """
        is_scattered = len(offsets) > 1
        # The system lets only one write in at a time, and threads spin while they wait for that.
        with self._scattering if is_scattered else nullcontext():
            self._write_runs(offsets, data)
        with self._counting:
            before = self._written
            after = self._written = before + len(data)
        if before // _WRITE_BACK_EVERY < after // _WRITE_BACK_EVERY:
            self._write_back(offsets[0] if settled is None else settled, is_scattered=is_scattered)
        if before // SYNC_EVERY < after // SYNC_EVERY:
            # It waits for the sync before it, which is what bounds the backlog.
            self._in_background(self._fsync)

    def sync(self) -> None:
        """Return once all that was written is on the disk."""
        self._finish_background()
        self._fsync()
        self._raise_failure()

    def _write_runs(self, offsets: Sequence[int], data: memoryview) -> None:
        raw, write_at, length, sent = self._raw, system.write_at, len(data) // len(offsets), 0
        try:
            for offset in offsets:
                end = sent + length
                while sent < end:
                    accepted = write_at(raw, data[sent:end], offset)
                    sent += accepted
                    offset += accepted
        except OSError as error:
            raise unwritable(self._label, error) from error

    def _write_back(self, end: int, *, is_scattered: bool) -> None:
        """Short writes leave many small pages, which are slow to hand to the disk."""
        write_back = partial(system.start_write_back, self._raw, end)
        if not is_scattered:
            write_back()
        elif not (self._background and self._background.is_alive()):
            self._in_background(write_back)

    def _in_background(self, step: Callable[[], None]) -> None:
        """Begin a step that waits for the disk, once the step before it has ended."""
        with self._starting:
            self._finish_background()
            self._raise_failure()
            self._background = threading.Thread(target=step)
            try:
                self._background.start()
            except RuntimeError:  # No room for another thread.
                step()

    def _finish_background(self) -> None:
        if self._background and self._background.is_alive():
            self._background.join()

    def _fsync(self) -> None:
        try:
            system.sync(self._raw.fileno())
        except OSError as error:
            self._failure = error  # The system reports it only once.

    def _raise_failure(self) -> None:
        if self._failure:
            raise unwritable(self._label, self._failure) from self._failure


def unwritable(label: object, error: OSError) -> OutputError:
    """The error to raise when the system refuses to write what the user knows as `label`."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = "Make room, or write to another disk."
    elif system.is_in_use(error):
        remedy = "Close any program that has it open, or choose a folder you can write to."
    else:
        remedy = system.remedy(error, otherwise="Choose a folder you can write to.")
    return OutputError(f"cannot write {printable(label)}: {error.strerror or error}. {remedy}")


def require_space(folder: Path, needed: int, purpose: str, *, place: Path | None = None) -> None:
    """Raise OutputError unless the disk of `folder` has `needed` bytes free.

    The message names `place`. By default that is the parent, as suits a hidden working folder.
    """
    if os.environ.get(_SKIP_SPACE_CHECK, "") not in ("", "0"):
        return
    usage = shutil.disk_usage(folder)
    # Some network file systems report no size. On macOS before Python 3.13 the figures wrap
    # around past about 4 TB, which shows only if they then contradict each other.
    is_credible = usage.total > 0 and usage.free <= usage.total
    if is_credible and needed > usage.free:
        raise OutputError(
            f"{purpose} needs {byte_size(needed)} of disk space, and "
            f"{quote(place or folder.parent)} has {byte_size(usage.free)} free. Make room, or "
            f"write to another disk. If that figure is wrong, set {_SKIP_SPACE_CHECK}=1."
        )
