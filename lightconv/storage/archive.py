"""What zip and tar archives share as stores: the names of members, and unpacking to scratch."""

from __future__ import annotations

import re
import struct
import zlib
from abc import abstractmethod
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.text import quote
from lightconv.errors import LightconvError, SourceError
from lightconv.storage.disk import DiskFile, require_space
from lightconv.storage.local import LocalFile
from lightconv.storage.store import Scratch, Store, new_path_in

_AFTER_SLASH = chr(ord("/") + 1)
_DECODING_ERRORS = (zlib.error, struct.error, ValueError, IndexError, OverflowError, OSError)
_CUT_SHORT = ("end of data", "end-of-stream", "not a zip file", "truncated", "empty")


@dataclass(frozen=True, slots=True)
class Member:
    """A file or a link, as its archive lists it."""

    name: str
    number: int = 0
    """A file's position among the archive's files."""
    size: int = 0
    link_to: str | None = None
    """For a link, the name of the member that it stands for."""


class Archive(Store):
    """Members are known by paths below the archive's own, such as `model.zip/bert/vocab.txt`.

    Folders are not stored. Each is a run of the sorted names, so depth costs nothing.
    """

    def __init__(self, file: Blob, root: PurePath, scratch: Scratch) -> None:
        """List the archive `file`, whose path is `root`. Raises SourceError if it is damaged."""
        self._file = file
        self._root = root
        self._scratch = scratch
        members = self._by_name(self._list_entries())
        self._case_twins = _case_twins(members, type(root))
        self._members = {self._told_apart(name): member for name, member in members.items()}
        self._fetched: dict[int, Blob] = {}
        self.names = sorted(self._members)
        """Every member's name, with forward slashes."""

    @abstractmethod
    def _list_entries(self) -> Iterator[Member]:
        """The files and links, in the order stored."""

    @abstractmethod
    def _window(self, member: Member, label: PurePath) -> Blob:
        """A member for which `is_in_place` is true."""

    @abstractmethod
    def _contents(self, members: list[Member]) -> Iterator[Iterator[bytes]]:
        """The chunks of each of `members` in turn. They are given in the order stored."""

    def is_file(self, path: PurePath) -> bool:
        return path.is_relative_to(self._root) and self._name(path) in self._members

    def is_folder(self, path: PurePath) -> bool:
        return path == self._root or bool(self._run_below(path))

    def children(self, folder: PurePath) -> list[PurePath]:
        run = self._run_below(folder)
        start = 0 if folder == self._root or not run else len(self._name(folder)) + 1
        names = {self.names[number][start:].partition("/")[0] for number in run}
        return [folder / name for name in sorted(names)]

    def names_below(self, folder: PurePath) -> list[str]:
        start = 0 if folder == self._root else len(self._name(folder)) + 1
        return [self.names[number][start:] for number in self._run_below(folder)]

    def size(self, path: PurePath) -> int:
        return self._member(path).size

    def link_target(self, path: PurePath) -> PurePath | None:
        name = self._told_apart("/".join(self._parts(self._member(path).name)))
        return None if name == self._name(path) else self._root / name

    def stream(self, path: PurePath) -> Iterator[bytes]:
        for content in self._contents([self._member(path)]):
            yield from content

    def fetch(self, paths: Iterable[PurePath]) -> dict[PurePath, Blob]:
        members = {path: self._member(path) for path in paths}
        packed: dict[Member, PurePath] = {}
        for path, member in members.items():
            if member.number in self._fetched:
                continue
            if self.is_in_place(path):
                self._fetched[member.number] = self._window(member, path)
            else:
                packed.setdefault(member, path)  # Links give a member several paths.
        if packed:
            self._unpack(packed)
        return {path: self._fetched[member.number] for path, member in members.items()}

    def _unpack(self, labels: dict[Member, PurePath]) -> None:
        members = sorted(labels, key=lambda member: member.number)
        folder = self._scratch()
        needed = sum(member.size for member in members)
        require_space(folder, needed, f"unpacking {self._file.label}")
        for number, content in enumerate(self._contents(members)):
            member = members[number]
            # A member's name never reaches the file system, so it cannot lead anywhere.
            target = new_path_in(folder, "member")
            with DiskFile(target, member.size, "the unpacked archive") as file:
                offset = 0
                for chunk in content:
                    file.write([offset], memoryview(chunk))
                    offset += len(chunk)
            self._fetched[member.number] = LocalFile(target, label=labels[member])

    @contextmanager
    def _reporting_damage(self, *library_errors: type[Exception]) -> Iterator[None]:
        """Turn whatever the libraries for archives and compression raise into a SourceError."""
        file = self._file
        structural: tuple[type[Exception], ...] = (EOFError, *library_errors)
        try:
            yield
        except LightconvError:
            raise
        except structural as error:
            if not str(error) or any(words in str(error) for words in _CUT_SHORT):
                raise file.truncated(file.size) from error
            raise file.damaged(quote(error)) from error
        except _DECODING_ERRORS as error:
            raise file.damaged(quote(error)) from error
        except RecursionError:
            raise file.damaged("its extended headers never end") from None
        except RuntimeError as error:  # An encrypted member, or an unknown compression.
            raise SourceError(
                f"cannot unpack {file.label}: {quote(error)}. Unpack it yourself."
            ) from error

    def _name(self, path: PurePath) -> str:
        return "/".join(path.parts[len(self._root.parts) :])

    def _member(self, path: PurePath) -> Member:
        return self._members[self._name(path)]

    def _run_below(self, folder: PurePath) -> range:
        """The positions in the sorted names of every member below `folder`."""
        if folder == self._root:
            return range(len(self.names))
        if not folder.is_relative_to(self._root):
            return range(0)
        name = self._name(folder)
        first = bisect_left(self.names, f"{name}/")
        return range(first, bisect_left(self.names, name + _AFTER_SLASH, first))

    def _by_name(self, entries: Iterable[Member]) -> dict[str, Member]:
        """The files. A link stands for a member of this archive, and never for a file outside."""
        members: dict[str, Member] = {}
        links_ahead: dict[str, str] = {}
        name_bytes = 0
        for entry in entries:
            name_bytes += len(entry.name) + len(entry.link_to or "")
            limits.ALL_NAMES.check(name_bytes, self._file.label)
            name = self._checked_name(entry)
            if entry.link_to is None:
                members[name] = entry
            elif (target := "/".join(self._parts(entry.link_to))) in members:
                members[name] = members[target]
            else:
                links_ahead[name] = target
        for name, target in links_ahead.items():
            if target in members:
                members.setdefault(name, members[target])
        members.pop("", None)
        return members

    def _checked_name(self, entry: Member) -> str:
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

    def _told_apart(self, name: str) -> str:
        """`name`, with the capitals percent-encoded where only they set it apart from another."""
        parts = name.split("/")
        return "/".join(_without_capitals(it) if it in self._case_twins else it for it in parts)

    def _is_drive(self, part: str) -> bool:
        """On Windows, `C:` starts a path anew."""
        return ":" in part and bool(type(self._root)(part).drive)


def _case_twins(names: Iterable[str], path_type: type[PurePath]) -> set[str]:
    """The components in which names differ that are equal as paths, as `W` and `w` on Windows."""
    if path_type("W") != path_type("w"):
        return set()
    by_lower_case = defaultdict(list)
    for name in names:
        by_lower_case[name.lower()].append(name.split("/"))
    twins: set[str] = set()
    for equal_names in by_lower_case.values():
        for parts in zip(*equal_names, strict=True):
            if len(set(parts)) > 1:
                twins.update(parts)
    return twins


def _without_capitals(part: str) -> str:
    def encoded(match: re.Match[str]) -> str:
        text = match[0]
        if text.startswith("%") or text == text.lower():
            return text
        return "".join(f"%{byte:02x}" for byte in text.encode())

    return re.sub(r"%[0-9A-F]{2}|.", encoded, part)
