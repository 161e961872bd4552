"""A model's other files by name, as its reader asks for them, and what can be wrong with each."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import PurePath

from lightconv.core.blob import HEAD_SIZE, Blob, Handle
from lightconv.core.folding import abridged
from lightconv.core.text import MOST_LISTED, nearest, printable, quote
from lightconv.errors import SourceError
from lightconv.storage.signatures import Kind, diagnose
from lightconv.storage.store import Store

_SHARD_NUMBER = re.compile(r"\d{5,}-of-\d{5,}")
_TEXT_SAMPLE = 64


class Folder:
    """The files below a folder or in a zip, by names that may come from an untrusted file.

    Names use forward slashes. One that leads out of the folder raises SourceError, and so does
    one that is missing, except in `has`, `deferred` and `faults`.
    """

    def __init__(self, store: Store, path: PurePath) -> None:
        self._store = store
        self.path = path
        self.fetched: dict[PurePath, Blob] = {}
        """Every file that was handed out as a blob."""

    @cached_property
    def neighbours(self) -> list[str]:
        """The names of the files directly in it, as far as they are known."""
        return [path.name for path in self._store.files_in(self.path)]

    def names(self) -> list[str]:
        """The names of its files, as far as it can be listed. For a zip, those at any depth."""
        return self._store.names_below(self.path)

    def has(self, name: str) -> bool:
        return self._store.is_file(self._path_of(name))

    def size(self, name: str) -> int:
        return self._store.size(self._existing(name))

    def head(self, name: str, length: int = HEAD_SIZE) -> bytes:
        return self._store.head(self._existing(name), length)

    def stream(self, name: str) -> Iterator[bytes]:
        """A file's content in chunks. A zip member needs no scratch, and has its CRC checked."""
        return self._store.stream(self._existing(name))

    def is_in_place(self, name: str) -> bool:
        """Whether `blob` can give this file without copying it to scratch."""
        return self._store.is_in_place(self._existing(name))

    def blob(self, name: str) -> Blob:
        return self.fetch([name])[name]

    def fetch(self, names: Iterable[str]) -> dict[str, Blob]:
        """Make these files readable by position. One call may cost a pass over an archive."""
        paths = {name: self._existing(name) for name in names}
        new = [path for path in paths.values() if path not in self.fetched]
        self.fetched |= self._store.fetch(new)
        return {name: self.fetched[path] for name, path in paths.items()}

    def deferred(self, name: str) -> Blob:
        """Like `blob`, but a file that is missing or has to be unpacked waits until it is read."""
        if self.has(name) and (self.is_in_place(name) or self._existing(name) in self.fetched):
            return self.blob(name)
        return _Deferred(self, name)

    def faults(self, sizes: Mapping[str, int | None]) -> list[SourceError]:
        """What is wrong with these shards, each given with the size that it needs, if known.

        Each may cost a request, so the check ends, and says so, once very many have failed.
        """
        found: list[SourceError] = []
        for name, needed in sizes.items():
            if len(found) == MOST_LISTED:
                found.append(SourceError("The shards after these were not checked."))
                break
            if fault := self._fault(name, needed):
                found.append(fault)
        return found

    def require(self, names: Iterable[str]) -> dict[str, Blob]:
        """`fetch`, for a model that cannot even be listed without all its shards."""
        sizes: dict[str, int | None] = dict.fromkeys(names)
        if found := self.faults(sizes):
            raise SourceError("\n".join(abridged(found)))
        return self.fetch(sizes)

    def missing(self, name: str) -> SourceError:
        """The error for a file that is not there."""
        # A browser or a user renames the start or the end of a name; the shard number survives.
        numbers = _SHARD_NUMBER.findall(name)
        mark = numbers[-1] if numbers else name
        near = [other for other in self.neighbours if mark in other]
        remedy = self._store.why_absent(self.path / name) or "Download it into the same folder."
        if near:
            close = nearest(name, near) or near[0]
            remedy = f"If {quote(close)} is that file, rename it; otherwise download it."
        return SourceError(f"{printable(self.path / name)} is missing. {remedy}")

    def _path_of(self, name: str) -> PurePath:
        relative = type(self.path)(name)
        # On Windows, `./C:name` has no anchor, and yet starts anew when it is joined to a path.
        is_anchored = any(type(self.path)(part).anchor for part in relative.parts)
        leaves = is_anchored or ".." in re.split(r"[/\\]", name)
        if leaves or "://" in name or "\0" in name:
            raise SourceError(
                f"the model in {quote(self.path)} names a file, {quote(name.partition('?')[0])}, "
                "that is not in its folder. Only files in that folder are read."
            )
        return self.path / relative

    def _existing(self, name: str) -> PurePath:
        path = self._path_of(name)
        if not self._store.is_file(path):
            raise self.missing(name)
        return path if name in self._listed else self._store.as_listed(path)

    @cached_property
    def _listed(self) -> set[str]:
        return set(self.neighbours)

    def _fault(self, name: str, needed: int | None) -> SourceError | None:
        try:
            size = self.size(name)
            if size == needed:
                return None
            head = self.head(name)
        except SourceError as error:
            return error
        kind = diagnose(head)
        # Tensor data can begin like a tag by chance, but does not go on like one.
        is_page = kind is Kind.WEB_PAGE and head[:_TEXT_SAMPLE].isascii()
        is_short = needed is not None and size < needed
        label = printable(self._existing(name))
        if kind and (kind is Kind.LFS_POINTER or is_page):
            return SourceError(f"{label} {kind.value}")
        if is_short:
            cut = _Deferred(self, name).truncated(size, needed)
            return type(cut)(f"{cut} (The file is empty.)") if kind is Kind.EMPTY else cut
        return SourceError(f"{label} {kind.value}") if kind is Kind.EMPTY else None


class _Deferred(Blob):
    def __init__(self, folder: Folder, name: str) -> None:
        super().__init__(folder.path / name)
        self._folder = folder
        self._name = name
        self._fetching = threading.Lock()

    @property
    def size(self) -> int:
        return self._folder.size(self._name)

    def open(self) -> AbstractContextManager[Handle]:
        with self._fetching:
            return self._folder.blob(self._name).open()
