"""A hidden folder for all that is temporary, and a lock that outlives no process.

It lies beside the output, where a rename is atomic and there is room for a model, and not in the
system's temporary folder, which may be RAM. A killed run leaves it behind with its lock free,
which is how the next run knows that it can be removed.
"""

from __future__ import annotations

import os
import re
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

from lightconv.core.text import quote
from lightconv.errors import OutputError
from lightconv.storage import interrupts, system
from lightconv.storage.disk import unwritable
from lightconv.writer import replacement

OWN_NAME = re.compile(r"(?P<stem>\.lightconv-[0-9a-f]{8})(?:\.lock|-[0-9a-f]{12})")
_LOCK_ATTEMPTS = 5


class Workspace:
    """A temporary folder in `parent`, or in the user's cache if there is no `parent`.

    Nothing is created until `folder()` is called. Only one workspace at a time can exist for an
    `output`. With `or_cache`, the cache is used if `parent` turns out not to be writable.
    Raises OutputError if no file can have the name of `output`.
    """

    def __init__(
        self, parent: Path | None = None, output: Path | None = None, *, or_cache: bool = False
    ) -> None:
        if output and not os.path.isdir(output) and not system.allows_name(output.name):
            raise OutputError(f"Windows allows no file named {quote(output.name)}. Choose another.")
        self._label = output or parent
        self._parent = system.at_any_length(parent) if parent else None
        self._or_cache = or_cache
        key = _name_key(output) if output else os.urandom(8)
        self._stem = f".lightconv-{zlib.crc32(key):08x}"
        self._lock: _Lock | None = None
        self._folder: Path | None = None

    def __enter__(self) -> Workspace:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def folder(self) -> Path:
        """The folder's absolute path. Raises OutputError if it cannot be created."""
        if self._folder:
            return self._folder
        if self._parent:
            try:
                return self._create_in(self._parent)
            except OSError as error:
                if not self._or_cache:
                    raise unwritable(self._label, error) from error
                self.close()
        cache = system.at_any_length(system.cache_folder())
        try:
            cache.mkdir(parents=True, exist_ok=True)
            return self._create_in(cache)
        except OSError as error:
            raise unwritable(cache, error) from error

    def close(self) -> None:
        """Remove the folder, unless it holds files of a model that could not be put back."""
        with interrupts.held():
            # The lock goes first, since the removal may need the descriptor that it frees.
            if self._lock:
                self._lock.release()
            if self._folder:
                _discard(self._folder)
            self._folder = self._lock = None

    def _create_in(self, parent: Path) -> Path:
        clear_abandoned(parent)
        folder = parent / f"{self._stem}-{os.urandom(6).hex()}"
        with interrupts.held():  # Whatever is created must be known to `close`.
            self._lock = self._lock or self._wait_for_lock(parent)
            folder.mkdir()
            self._folder = folder
        return folder

    def _wait_for_lock(self, parent: Path) -> _Lock:
        # Another run may hold the lock for a moment, to see whether it was abandoned.
        for _ in range(_LOCK_ATTEMPTS):
            if lock := _Lock.take(parent, self._stem):
                return lock
            time.sleep(0.05)
        raise OutputError(
            f"another lightconv is writing {quote(self._label)}. Wait for it to finish, or "
            "choose another output."
        )


def _name_key(output: Path) -> bytes:
    """What all ways to write an output's name share."""
    name = Path(os.path.realpath(output)).name
    return os.fsencode(os.path.normcase(name))


def clear_abandoned(parent: Path) -> None:
    """Remove the workspaces of dead runs, after putting back any model that they moved aside."""
    parent = system.at_any_length(parent)
    try:
        own_names = [match for name in os.listdir(parent) if (match := OWN_NAME.fullmatch(name))]
    except OSError:
        return
    for match in own_names:
        with suppress(OSError):
            _clear_if_abandoned(parent / match.string, match["stem"])


def _clear_if_abandoned(path: Path, stem: str) -> None:
    lock = _Lock.take(path.parent, stem)
    if lock is None:
        return
    try:
        if lock.is_enforced and path.is_dir() and not path.is_symlink():
            replacement.recover(path)
            _discard(path)
    finally:
        lock.release()


def _discard(folder: Path) -> None:
    if not replacement.is_unfinished(folder):
        system.remove_tree(folder)


@dataclass(frozen=True)
class _Lock:
    file: FileIO
    path: Path
    is_enforced: bool
    """False on a file system without locks, where a live run cannot be told from a dead one."""

    @staticmethod
    def take(parent: Path, stem: str) -> _Lock | None:
        """The lock of the workspaces named after `stem`, or None if someone else holds it."""
        path = parent / f"{stem}.lock"
        file = FileIO(path, "a")
        locked = system.try_lock(file)
        # Its last holder may have unlinked it between our opening and our locking.
        with suppress(FileNotFoundError):
            if locked is not False and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return _Lock(file=file, path=path, is_enforced=bool(locked))
        file.close()
        return None

    def release(self) -> None:
        system.remove_lock(self.file, self.path)
