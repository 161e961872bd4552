"""A place that holds files: this machine's disks, an archive, or a server."""

from __future__ import annotations

import os
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath

from lightconv.core.blob import HEAD_SIZE, Blob, chunks

Scratch = Callable[[], Path]
"""Returns a folder for temporary files, which it creates only when first called."""


def new_path_in(folder: Path, purpose: str) -> Path:
    """A path that no other scratch file has, whose name begins with `purpose`."""
    return folder / f"{purpose}-{os.urandom(8).hex()}"


class Store(ABC):
    """The few questions that finding and reading a model ask of a place.

    A method that takes a file's path needs `is_file(path)` to be true.
    """

    @abstractmethod
    def is_file(self, path: PurePath) -> bool: ...

    @abstractmethod
    def is_folder(self, path: PurePath) -> bool: ...

    @abstractmethod
    def children(self, folder: PurePath) -> list[PurePath]:
        """What `folder` holds, sorted. It is empty if that is no folder, or cannot be listed."""

    @abstractmethod
    def size(self, path: PurePath) -> int: ...

    @abstractmethod
    def head(self, path: PurePath, length: int = HEAD_SIZE) -> bytes:
        """The first `length` bytes of a file, or all if there are fewer."""

    @abstractmethod
    def fetch(self, paths: Iterable[PurePath]) -> dict[PurePath, Blob]:
        """Make these files readable by position. One call may cost a pass over an archive."""

    def blob(self, path: PurePath) -> Blob:
        """`fetch`, for a single file."""
        return self.fetch([path])[path]

    def tail(self, path: PurePath, length: int) -> bytes:
        """The last `length` bytes of a file, or nothing where they are costly to reach."""
        return b""

    def stream(self, path: PurePath) -> Iterator[bytes]:
        """A file's content in chunks. Damage raises SourceError, at the latest after the last."""
        with self.blob(path).open() as handle:
            yield from chunks(handle, 0, handle.size)

    def is_in_place(self, path: PurePath) -> bool:
        """Whether `fetch` can give this file without copying it to scratch."""
        return True

    def link_target(self, path: PurePath) -> PurePath | None:
        """The member of an archive that this one is a link to, if it is one."""
        return None

    def as_listed(self, path: PurePath) -> PurePath:
        """`path`, with a file's name as its folder lists it."""
        return path

    def look_for(self, folder: PurePath, names: Iterable[str]) -> None:  # noqa: B027
        """Have `children` include those of `names` that exist, even if nothing can be listed."""

    def known_children(self, folder: PurePath, names: Iterable[str]) -> list[PurePath]:
        """`children`, without asking a server to list: what is known, and those `names` it has."""
        return self.children(folder)

    def why_absent(self, path: PurePath) -> str:
        """A sentence on why `path` is no file, if the store knows more than that it is not."""
        return ""

    def names_below(self, folder: PurePath) -> list[str]:
        """The names of the files in `folder`. An archive adds those further down, with slashes."""
        return [path.name for path in self.files_in(folder)]

    def files_in(self, folder: PurePath) -> list[PurePath]:
        """The files in `folder`. Of a server's, only those that other calls have come upon."""
        return [path for path in self.children(folder) if self.is_file(path)]


def folded(name: str) -> str:
    """What two names share if a file system that ignores case takes them for the same."""
    return unicodedata.normalize("NFC", name).casefold()
