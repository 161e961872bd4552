"""Every call that Windows or macOS lacks or answers otherwise, each with a portable path."""

from __future__ import annotations

import errno
import os
import re
import stat
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path, PurePath

from lightconv.core.spelling import flag

_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY)
_READ_AHEAD = 128 << 10
"""Linux cuts a longer request down to its read-ahead window, which by default is this long."""
_RUNS_PER_CALL = 512
"""With their gaps, they stay within the 1,024 buffers that Linux and macOS take in one call."""
_WINDOWS_FILE_IN_USE = (5, 32)
"""ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION: an open file gives either."""
_PAUSES_WHILE_IN_USE = (0.01, 0.05, 0.2, 0.5, 1, 2)
_NOT_IN_WINDOWS_NAMES = re.compile(r'[\0-\x1f"*:<>?\\|]')
_LONGEST_PLAIN_PATH = 120
"""Of the 259 characters that Windows allows, this leaves enough for what we put below a folder."""
_seek_lock = threading.Lock()


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cache_folder() -> Path:
    chosen = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(chosen or os.path.expanduser(usual), "lightconv")


def at_any_length(path: PurePath) -> Path:
    """`path` as an absolute one. On Windows, a long one gets the prefix that lifts MAX_PATH."""
    if sys.platform != "win32":
        return Path(path).absolute()
    full = os.path.abspath(path)
    if len(full) <= _LONGEST_PLAIN_PATH or full.startswith(("\\\\?\\", "\\\\.\\")):
        return Path(full)
    is_on_network = full.startswith("\\\\")
    return Path(f"\\\\?\\UNC{full[1:]}" if is_on_network else f"\\\\?\\{full}")


def allows_name(name: str) -> bool:
    """Whether a file can have this relative name, whose parts are joined by slashes."""
    if sys.platform != "win32":
        return True
    # Windows itself says which names it takes for a device, or strips of a final dot or space.
    paths = [f"C:\\{part}" for part in name.split("/")]
    is_kept = all(os.path.abspath(path) == path for path in paths)
    return is_kept and not _NOT_IN_WINDOWS_NAMES.search(name)


def last_touched(status: os.stat_result) -> int:
    """A file's time of change that no program can set, or 0 where it says nothing of the content.

    macOS and Windows move it unasked, when they tag, index or scan a file. Their own file systems
    never give a new file the number of a removed one, so there it is needed less.
    """
    return 0 if sys.platform in ("darwin", "win32") else status.st_ctime_ns


def read_at(file: FileIO, buffer: memoryview, offset: int) -> int:
    """One read, which may be short. `file` must not be shared between threads."""
    if hasattr(os, "preadv"):
        return os.preadv(file.fileno(), [buffer], offset)
    file.seek(offset)
    return file.readinto(buffer) or 0


def read_through_gaps(file: FileIO, buffer: memoryview, offset: int, length: int, gap: int) -> bool:
    """Fill `buffer` with runs of `length` bytes that lie `gap` bytes apart, many in each call.

    Returns False if the system cannot, or gave too little. The caller must then read them itself.
    """
    if not hasattr(os, "preadv"):
        return False
    unwanted = memoryview(bytearray(gap))
    runs = [buffer[start : start + length] for start in range(0, len(buffer), length)]
    for first in range(0, len(runs), _RUNS_PER_CALL):
        wanted = runs[first : first + _RUNS_PER_CALL]
        targets = [unwanted] * (2 * len(wanted) - 1)
        targets[::2] = wanted
        received = os.preadv(file.fileno(), targets, offset + first * (length + gap))
        if received < len(wanted) * (length + gap) - gap:
            return False
    return True


def write_at(file: FileIO, data: memoryview, offset: int) -> int:
    """One write, which may be short. `file` may be shared between threads."""
    if hasattr(os, "pwrite"):
        return os.pwrite(file.fileno(), data, offset)
    with _seek_lock:
        file.seek(offset)
        return file.write(data) or 0


def reserve(file: FileIO, size: int) -> None:
    """Claim a new file's disk space, where the system can do so without writing it.

    Elsewhere the file grows as it is written. Setting its size would claim nothing on macOS, and
    on Windows it would write the whole file once in zeros.
    """
    if size and hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise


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


def start_reading(file: FileIO, offset: int, length: int) -> bool:
    """Have a range read into the page cache, without waiting. False if the system cannot."""
    if not hasattr(os, "posix_fadvise"):
        return False
    with suppress(OSError):
        for start in range(offset, offset + length, _READ_AHEAD):
            os.posix_fadvise(file.fileno(), start, _READ_AHEAD, os.POSIX_FADV_WILLNEED)
    return True


def sync(descriptor: int) -> None:
    """Return once a file's content would survive a power cut."""
    if sys.platform == "darwin":
        import fcntl

        # There, fsync goes no further than the drive's own cache.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, on the file systems that allow it."""
    if hasattr(os, "O_DIRECTORY"):
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                sync(descriptor)
            finally:
                os.close(descriptor)


def rename(origin: Path, target: Path) -> None:
    """`os.replace`, which waits a few seconds for a file that is in use."""
    _once_free(lambda: os.replace(origin, target), target)


def _once_free(change: Callable[[], None], target: Path) -> None:
    """Windows cannot move or remove an open file, and a virus scanner opens each new one."""
    for pause in _PAUSES_WHILE_IN_USE:
        try:
            return change()
        except OSError as error:
            if not is_in_use(error) or _is_read_only(target):
                raise
        time.sleep(pause)
    return change()


def is_in_use(error: OSError) -> bool:
    """Whether Windows may have raised `error` because a program has the file open."""
    return getattr(error, "winerror", None) in _WINDOWS_FILE_IN_USE


def replace_file(new: Path, old: Path) -> None:
    """Rename `new` over `old`, even if `old` is read-only, which Windows refuses."""
    try:
        rename(new, old)
    except PermissionError:
        if not _is_read_only(old):
            raise
        mode = old.stat().st_mode
        old.chmod(mode | stat.S_IWUSR)
        try:
            rename(new, old)
        except OSError:
            old.chmod(mode)
            raise


def remove_tree(folder: Path) -> None:
    """Remove as much of `folder` as can be removed, and follow no link.

    `shutil.rmtree` needs a descriptor for each level, which a run that failed for lack of them
    does not have. On Windows it also leaves read-only files behind.
    """
    for parent, subfolders, files in os.walk(folder, topdown=False):
        links = [name for name in subfolders if os.path.islink(Path(parent, name))]
        for name in [*files, *links]:
            with suppress(OSError):
                _remove_file(Path(parent, name))
        with suppress(OSError):
            os.rmdir(parent)


def _remove_file(path: Path) -> None:
    try:
        _once_free(lambda: os.unlink(path), path)
    except PermissionError:
        if not _is_read_only(path):
            raise
        path.chmod(stat.S_IRUSR | stat.S_IWUSR)
        os.unlink(path)


def _is_read_only(path: Path) -> bool:
    return os.path.isfile(path) and not path.lstat().st_mode & stat.S_IWUSR


def remedy(error: OSError, otherwise: str) -> str:
    """What to try after `error`: `otherwise`, unless the cause lies with no particular file."""
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return f"Raise the limit on open files (ulimit -n), or try {flag('threads', 1)}."
    return otherwise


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
