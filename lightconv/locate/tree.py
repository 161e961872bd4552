"""The few questions that finding a checkpoint asks of a folder, on disk or in an archive."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.locate.kinds import HEAD_SIZE, TABLE_MAGIC, Kind, identify


class Tree(Protocol):
    def is_file(self, path: Path) -> bool: ...

    def is_folder(self, path: Path) -> bool: ...

    def children(self, folder: Path) -> list[Path]:
        """Sorted; empty if `folder` is not one."""

    def kind(self, path: Path) -> Kind: ...

    def size(self, path: Path) -> int: ...

    def link_target(self, path: Path) -> Path | None:
        """The member of an archive that this one is a link to, if it is one."""

    def state_text(self, path: Path) -> bytes:
        """The content of a file whose kind is STATE."""

    def fetch(self, paths: Iterable[Path]) -> dict[Path, Blob]:
        """Make these files readable by position."""


class Disk:
    def is_file(self, path: Path) -> bool:
        return os.path.isfile(path)

    def is_folder(self, path: Path) -> bool:
        return os.path.isdir(path)

    def children(self, folder: Path) -> list[Path]:
        if not self.is_folder(folder):
            return []
        try:
            return [folder / name for name in sorted(os.listdir(folder))]
        except OSError as error:
            raise Blob(folder).unreadable(error) from error

    def kind(self, path: Path) -> Kind:
        return kind_of(Blob(path))

    def size(self, path: Path) -> int:
        try:
            return os.path.getsize(path)
        except OSError as error:
            raise Blob(path).unreadable(error) from error

    def link_target(self, path: Path) -> Path | None:
        return None

    def state_text(self, path: Path) -> bytes:
        return read_small(Blob(path))

    def fetch(self, paths: Iterable[Path]) -> dict[Path, Blob]:
        return {path: Blob(path) for path in paths}


def folded(name: str) -> str:
    """What two names share if a file system that ignores case takes them for the same."""
    return unicodedata.normalize("NFC", name).casefold()


def as_listed(tree: Tree, path: Path) -> Path:
    """`path`, with a file's name spelt as its folder lists it. NTFS and APFS accept any case."""
    if not tree.is_file(path):
        return path
    names = [child.name for child in tree.children(path.parent)]
    if path.name in names:
        return path
    wanted = folded(path.name)
    return next((path.with_name(name) for name in names if folded(name) == wanted), path)


def kind_of(file: Blob) -> Kind:
    # Not Blob.open, which objects to a file that grows, as a training run's log does.
    try:
        with open(file.path, "rb") as raw:
            head = raw.read(HEAD_SIZE)
            raw.seek(-min(len(head), len(TABLE_MAGIC)), os.SEEK_END)
            return identify(head, raw.read(len(TABLE_MAGIC)))
    except OSError as error:
        raise file.unreadable(error) from error


def read_small(file: Blob) -> bytes:
    with file.open() as handle:
        limits.SIDE_FILE.check(handle.size, file.label)
        return handle.read(0, handle.size)
