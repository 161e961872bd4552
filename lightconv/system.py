"""Every call that Windows or macOS lacks, each with a portable path."""

from __future__ import annotations

import errno
import os
import sys
import threading
from contextlib import suppress
from io import FileIO
from pathlib import Path

_seek_lock = threading.Lock()


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cache_folder() -> Path:
    chosen = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(chosen or os.path.expanduser(usual), "lightconv")


def read_at(file: FileIO, buffer: memoryview, offset: int) -> int:
    """One read, which may be short. `file` must not be shared between threads."""
    if hasattr(os, "preadv"):
        return os.preadv(file.fileno(), [buffer], offset)
    file.seek(offset)
    return file.readinto(buffer) or 0


def write_at(file: FileIO, data: memoryview, offset: int) -> int:
    """One write, which may be short. `file` may be shared between threads."""
    if hasattr(os, "pwrite"):
        return os.pwrite(file.fileno(), data, offset)
    with _seek_lock:
        file.seek(offset)
        return file.write(data) or 0


def reserve(file: FileIO, size: int) -> None:
    """Give a new file its size, and where possible its disk space."""
    if size and hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                raise
    file.truncate(size)


def start_write_back(file: FileIO, end: int) -> None:
    """Let the disk work on all before `end` while we go on, and free the pages it has written."""
    if end and hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(file.fileno(), 0, end, os.POSIX_FADV_DONTNEED)


def expect_scattered_reads(file: FileIO) -> None:
    """Turn off read-ahead, which would fetch the bytes between the short reads of a tile."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)


def sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, on the file systems that allow it."""
    if hasattr(os, "O_DIRECTORY"):
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def try_lock(file: FileIO) -> bool | None:
    """Lock until closed or killed. False if someone holds it; None if there are no locks here."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        return None
    return True


def remove_lock(file: FileIO, path: Path) -> None:
    """POSIX must unlink before it unlocks, or two could hold the name. Windows cannot."""
    if sys.platform == "win32":
        file.close()
    with suppress(OSError):
        path.unlink()
    file.close()
