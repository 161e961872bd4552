"""A tar or zip archive as a tree, from which only the chosen files are unpacked."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from lightconv.core import limits
from lightconv.core.blob import CHUNK, Blob
from lightconv.core.text import quote
from lightconv.errors import SourceError
from lightconv.locate.kinds import HEAD_SIZE, Kind, identify
from lightconv.storage.archive_entries import Entry, entries
from lightconv.storage.disk import DiskFile, require_space

_ZIPPED_FORMATS = {"data.pkl": Kind.PYTORCH, "model.weights.h5": Kind.KERAS}
_AFTER_SLASH = chr(ord("/") + 1)


@dataclass(frozen=True, slots=True)
class _Member:
    name: str
    number: int
    size: int
    kind: Kind
    head: bytes
    """Kept for state files only."""


class Archive:
    """Members are known by paths below the archive's own, such as `model.zip/bert/vocab.txt`.

    Folders are not stored. Each is a run of the sorted names, so depth costs nothing.
    """

    def __init__(self, path: Path, kind: Kind, scratch: Callable[[], Path]) -> None:
        self._root, self._kind, self._scratch = path, kind, scratch
        self._file = Blob(path)
        self._members = self._list_members()
        self._names = sorted(self._members)
        if kind is Kind.ZIP:
            self._refuse_zipped_formats()

    def is_file(self, path: Path) -> bool:
        return path.is_relative_to(self._root) and self._name(path) in self._members

    def is_folder(self, path: Path) -> bool:
        return path == self._root or bool(self._run_below(path))

    def children(self, folder: Path) -> list[Path]:
        run = self._run_below(folder)
        start = 0 if folder == self._root or not run else len(self._name(folder)) + 1
        names = {self._names[number][start:].partition("/")[0] for number in run}
        return [folder / name for name in sorted(names)]

    def kind(self, path: Path) -> Kind:
        return self._member(path).kind

    def size(self, path: Path) -> int:
        return self._member(path).size

    def link_target(self, path: Path) -> Path | None:
        name = self._member(path).name
        return None if name == self._name(path) else self._root / name

    def state_text(self, path: Path) -> bytes:
        # The newest checkpoint is on the first line, so the head's whole lines are enough.
        member = self._member(path)
        return member.head if member.size <= HEAD_SIZE else member.head.rpartition(b"\n")[0]

    def fetch(self, paths: Iterable[Path]) -> dict[Path, Blob]:
        wanted: dict[int, list[Path]] = defaultdict(list)  # Links give a member several paths.
        for path in paths:
            wanted[self._member(path).number].append(path)
        folder = self._scratch()
        stem = f"member-{os.urandom(4).hex()}"
        needed = sum(self._member(path).size for path, *_ in wanted.values())
        require_space(folder, needed, f"unpacking {self._file.label}")
        files: dict[Path, Blob] = {}
        with entries(self._file, self._kind) as stored:
            for number, entry in enumerate(stored):
                if number in wanted:
                    # A member's name never reaches the file system, so it cannot lead anywhere.
                    unpacked = folder / f"{stem}-{number}"
                    _unpack(entry, unpacked)
                    files |= {path: Blob(unpacked, label=path) for path in wanted.pop(number)}
                if not wanted:
                    break
        return files

    def _name(self, path: Path) -> str:
        return "/".join(path.parts[len(self._root.parts) :])

    def _member(self, path: Path) -> _Member:
        return self._members[self._name(path)]

    def _run_below(self, folder: Path) -> range:
        """The positions in the sorted names of every member below `folder`."""
        if folder == self._root:
            return range(len(self._names))
        if not folder.is_relative_to(self._root):
            return range(0)
        name = self._name(folder)
        first = bisect_left(self._names, f"{name}/")
        return range(first, bisect_left(self._names, name + _AFTER_SLASH, first))

    def _list_members(self) -> dict[str, _Member]:
        """By name. A link stands for a member of this archive, and never for a file outside."""
        members: dict[str, _Member] = {}
        links_ahead: dict[str, str] = {}
        name_bytes = 0
        with entries(self._file, self._kind) as stored:
            for number, entry in enumerate(stored):
                name_bytes += len(entry.name) + len(entry.link_to or "")
                limits.ALL_NAMES.check(name_bytes, self._file.label)
                name = self._checked_name(entry)
                if entry.link_to is None:
                    members[name] = _read_member(name, number, entry)
                elif (target := "/".join(self._parts(entry.link_to))) in members:
                    members[name] = members[target]
                else:
                    links_ahead[name] = target
        for name, target in links_ahead.items():
            if target in members:
                members.setdefault(name, members[target])
        members.pop("", None)
        return members

    def _checked_name(self, entry: Entry) -> str:
        limits.NAME.check(len(entry.name), self._file.label)
        parts = self._parts(entry.name)
        limits.ARCHIVE_DEPTH.check(len(parts), self._file.label)
        if ".." in parts:
            raise SourceError(
                f"{self._file.label} has a member, {quote(entry.name)}, whose name leads outside "
                "the archive. If you trust it, unpack it yourself and pass the folder."
            )
        return "/".join(parts)

    def _parts(self, name: str) -> list[str]:
        """The components of a stored name, each of which stays below a path that it is put on."""
        parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
        return [part.replace(":", "%3A") if self._is_drive(part) else part for part in parts]

    def _is_drive(self, part: str) -> bool:
        """On Windows, `C:` starts a path anew."""
        return ":" in part and bool(type(self._root)(part).drive)

    def _refuse_zipped_formats(self) -> None:
        names = [name.rpartition("/")[2] for name in self._members]
        kinds = [_ZIPPED_FORMATS[name] for name in names if name in _ZIPPED_FORMATS]
        if names and all(member.kind is Kind.NUMPY for member in self._members.values()):
            kinds.append(Kind.NUMPY)
        # These formats always have such a companion; a zipped download has none.
        marked = "version" in names or "metadata.json" in names
        if kinds and (marked or kinds[0] is Kind.NUMPY):
            raise SourceError(f"{self._file.label} {kinds[0].value}")


def _read_member(name: str, number: int, entry: Entry) -> _Member:
    with entry.open() as content:
        head = content.read(HEAD_SIZE)
    kind = identify(head)
    kept = head if kind is Kind.STATE else b""
    return _Member(name=name, number=number, size=entry.size, kind=kind, head=kept)


def _unpack(entry: Entry, target: Path) -> None:
    with entry.open() as content, DiskFile(target, entry.size, "the unpacked archive") as file:
        offset = 0
        while data := content.read(CHUNK):
            file.write([offset], memoryview(data))
            offset += len(data)
        if offset != entry.size:
            raise EOFError
