"""What a format may look at to tell whether a file is its own."""

from __future__ import annotations

from functools import cached_property
from pathlib import PurePath
from urllib.parse import unquote

from lightconv.errors import SourceError
from lightconv.storage.signatures import is_zip
from lightconv.storage.store import Scratch, Store


class Sample:
    """One file. Its `head` is read at once, and anything else only if a format asks for it."""

    def __init__(self, store: Store, path: PurePath, scratch: Scratch) -> None:
        self._store = store
        self._path = path
        self._scratch = scratch
        self.name = path.name
        self.head = store.head(path)

    @property
    def size(self) -> int:
        return self._store.size(self._path)

    def ends_with(self, magic: bytes) -> bool:
        """False also where the end is costly to reach, as in an archive."""
        return self._store.tail(self._path, len(magic)) == magic

    @cached_property
    def members(self) -> list[str]:
        """The stored names of the files in it, if it is a sound zip. Otherwise there are none."""
        if not is_zip(self.head):
            return []
        from lightconv.storage.zip_archive import ZipOfKeys  # It takes 5 ms.

        file = self._store.blob(self._path)
        try:
            return list(map(unquote, ZipOfKeys(file, self._path, self._scratch).names))
        except SourceError:
            return []  # The damage is reported if the user names this file.
