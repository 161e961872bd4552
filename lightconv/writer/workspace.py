"""A hidden folder for all that is temporary, and a lock that outlives no process.

It lies beside the output, where a rename is atomic and there is room for a model, and not in the
system's temporary folder, which may be RAM. A killed run leaves it behind with its lock free,
which is how the next run knows that it can be removed.
"""

from __future__ import annotations

import os
import re
import shutil
import time
import zlib
from contextlib import suppress
from io import FileIO
from pathlib import Path

from lightconv import system
from lightconv.disk import unwritable
from lightconv.errors import OutputError
from lightconv.text import quote

OWN_NAME = re.compile(r"\.lightconv-[0-9a-f]{8}(?:\.lock|-[0-9a-f]{12})")
_LOCK_ATTEMPTS = 5


class Workspace:
    """Nothing is created until `folder()` is called."""

    def __init__(self, parent: Path | None = None, output: Path | None = None) -> None:
        """With no `parent`, use the user's cache. Only one at a time can exist for an `output`."""
        self._parent = parent or system.cache_folder()
        self._output = output
        key = os.fsencode(Path(os.path.realpath(output)).name) if output else os.urandom(8)
        self._stem = f".lightconv-{zlib.crc32(key):08x}"
        self._lock_path = self._parent / f"{self._stem}.lock"
        self._lock: FileIO | None = None
        self._folder: Path | None = None

    def __enter__(self) -> Workspace:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def folder(self) -> Path:
        if self._folder is None:
            try:
                if self._output is None:
                    self._parent.mkdir(parents=True, exist_ok=True)
                if self._acquire():
                    self._remove_abandoned()
                self._folder = self._parent / f"{self._stem}-{os.urandom(6).hex()}"
                self._folder.mkdir()
            except OSError as error:
                raise unwritable(self._output or self._parent, error) from error
        return self._folder

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        if self._lock:
            system.remove_lock(self._lock, self._lock_path)
        self._folder = self._lock = None

    def _acquire(self) -> bool:
        """False where the file system has no locks."""
        # Another run may hold the lock for a moment, to see whether it was abandoned.
        for _ in range(_LOCK_ATTEMPTS):
            self._lock, locked = _open_locked(self._lock_path)
            if self._lock:
                return locked
            time.sleep(0.05)
        raise OutputError(
            f"another lightconv is writing {quote(self._output)}. Wait for it to finish, or "
            "choose another output."
        )

    def _remove_abandoned(self) -> None:
        names = [name for name in os.listdir(self._parent) if OWN_NAME.fullmatch(name)]
        for lock_name in (name for name in names if name.endswith(".lock")):
            stem, lock = lock_name.removesuffix(".lock"), None
            if stem != self._stem:
                with suppress(OSError):
                    lock, _ = _open_locked(self._parent / lock_name)
                if lock is None:
                    continue
            for name in names:
                if name.startswith(f"{stem}-"):
                    shutil.rmtree(self._parent / name, ignore_errors=True)
            if lock:
                system.remove_lock(lock, self._parent / lock_name)


def _open_locked(path: Path) -> tuple[FileIO | None, bool]:
    """The open file, unless someone else holds it, and whether it is really locked."""
    file = FileIO(path, "a")
    locked = system.try_lock(file)
    # Its last holder may have unlinked it between our opening and our locking.
    with suppress(FileNotFoundError):
        if locked is not False and os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return file, bool(locked)
    file.close()
    return None, False
