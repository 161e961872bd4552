"""What passes between a format and the search: how to find its models, and one that was found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from importlib import import_module
from pathlib import Path, PurePath
from typing import Protocol

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.core.checksum import CRC32
from lightconv.core.limits import MiB
from lightconv.core.tensor import Span
from lightconv.core.text import printable
from lightconv.errors import SourceError
from lightconv.locate.folder import Folder
from lightconv.locate.sample import Sample as Sample
from lightconv.storage.opening import open_archive
from lightconv.storage.store import Scratch, Store

_CHECKED_AT_ONCE = 16 * MiB
"""A larger member waits until tensors are read, so that listing stays quick."""


class Rank(IntEnum):
    """Which model a folder means if it holds several. The lowest wins, and a tie is an error."""

    CHECKPOINT = 0
    """It has checksums, and may hold more than a graph that was frozen from it."""
    SHARD_INDEX = 1
    SINGLE_FILE = 2
    KERAS = 3
    OTHER_MODEL = 4
    TREE = 5
    """Flax's file often lies beside the same weights for another framework."""
    ARRAYS = 6
    """Such files hold data and statistics more often than the model that lies beside them."""


@dataclass(frozen=True)
class Found:
    """A model that the search has come upon."""

    format: Format
    path: PurePath
    """The file to open first."""
    suffix: str = ""
    """The end of that file's name that is no part of the model's, such as `.index`."""
    is_sharded: bool = False
    """Whether `path` is one file of many, so that a link to it may stand for another model."""
    described_by: tuple[PurePath, ...] = ()
    """Files that belong to the model though they are not read. No output may replace them."""
    lacks: str = ""
    """A clause on why `path` is only a part of its model, if it is. The rest is then unread."""
    fault: SourceError | None = None
    """What to raise if a search of its folder would take it."""

    @property
    def stem(self) -> str:
        """What the names of its files begin with. This can be empty."""
        return self.path.name.removesuffix(self.suffix)

    @property
    def prefix(self) -> PurePath:
        """What the model is called: `path` without its `suffix`."""
        return self.path.with_name(self.stem) if self.stem.strip(".") else self.path


class Search(Protocol):
    """What a finder may ask of the search that it serves. `Searcher` documents each."""

    store: Store
    table: FormatTable
    notices: list[str]

    def in_folder(self, folder: PurePath, finders: Sequence[Finder] = ()) -> Found: ...
    def has_model_in(self, folder: PurePath) -> bool: ...
    def format_of(self, file: PurePath) -> Format | None: ...
    def diagnosis(self, file: PurePath) -> str | None: ...
    def describe(self, file: PurePath) -> str: ...
    def models_beside(self, path: PurePath) -> str: ...


class Finder:
    """How the files of a format make up models. As it stands, each file is a model by itself.

    A format with companion files overrides what it needs, which is most often `whole` alone.
    """

    def whole(self, search: Search, found: Found) -> Found:
        """The model that a file of this format is part of, such as the index of a shard."""
        return found

    def resolve(self, search: Search, path: PurePath) -> Found | None:
        """The model that a typed `path` leads to without being its main file, if there is one.

        Every format is asked, whatever `path` is, and whether or not it exists.
        """
        return None

    def in_folder(self, search: Search, folder: PurePath, sniffed: list[Found]) -> list[Found]:
        """The models in `folder`, given those of its files that this format's `sniff` took."""
        return [self.whole(search, found) for found in sniffed]

    def choose(self, search: Search, folder: PurePath, candidates: list[Found]) -> Found | None:
        """The model that a file in `folder` says is the one to take, if any says so."""
        return None

    def parts(self, found: Found, neighbours: Sequence[str]) -> list[str]:
        """The `neighbours` that reading will need, so that one pass over an archive gets all."""
        return []

    def is_raw_part(self, name: str) -> bool:
        """Whether a file of this name holds bare data, which can look like any format."""
        return False

    def explain(self, search: Search, path: PurePath) -> SourceError | None:
        """A better error than the usual one for a file or folder in which no model was found."""
        return None


@dataclass(frozen=True, kw_only=True, eq=False)
class Format:
    """One row of the table in `lightconv.formats`."""

    name: str
    description: str
    """What one of its files is, as in "model.pb is a TensorFlow graph"."""
    rank: Rank
    sniff: Callable[[Sample], bool]
    """Whether a file is of this format. It must not raise, whatever the file holds."""
    read: Callable[[Source], Catalog] | None
    """Lists the tensors. It is None for a zip of models, which is searched like any archive."""
    find: Finder = field(default_factory=Finder)
    may_hold_no_weights: bool = False
    """Whether it also serves for labels or settings. Such a file is then no rival to a model."""
    usual_names: tuple[str, ...] = ()
    """What to ask for in a folder on a server that does not list it."""


def reader_in(module: str, function: str = "read") -> Callable[[Source], Catalog]:
    """A format's reader, which loads its module and the libraries behind that when it is called."""
    return lambda source: getattr(import_module(module), function)(source)


@dataclass(frozen=True)
class Lookalike:
    """A kind of file that users take for weights, but that holds none or is not read."""

    explanation: str
    """Completes a sentence that begins with the file's name."""
    sniff: Callable[[bytes], bool]
    """Whether a file with this head is one."""


@dataclass(frozen=True)
class FormatTable:
    """All that the search is told of formats. A file is the first row that it fits."""

    formats: Sequence[Format]
    lookalikes: Sequence[Lookalike] = ()


class Source:
    """A model's files, and what was learnt while finding them."""

    def __init__(self, found: Found, store: Store, scratch: Scratch) -> None:
        self._found = found
        self.scratch = scratch
        self._unzipped: dict[Blob, Folder] = {}
        self.format = found.format
        self.path = found.path
        """The path of `main`."""
        self.prefix = found.prefix
        self.stem = found.stem
        """What the names of its files begin with."""
        self.lacks = found.lacks
        """A clause on why these files are only a part of their model, if they are."""
        self.label = printable(found.prefix)
        self.store = store
        """Where it was found, for listing and fetching more files."""
        self.folder = Folder(store, found.path.parent)
        """The files beside `main`."""
        self.side_files: dict[str, Blob] = {}
        """Configs and vocabularies that came with it, by name."""
        self.notices: list[str] = []
        self.listing_only = False
        """Whether the caller wants the list of tensors, and probably none of their data."""
        self.archives: dict[PurePath, Blob] = {}
        """The archives that it lies in, from the outermost."""

    @property
    def main(self) -> Blob:
        """The file to open first."""
        if self.path not in self.folder.fetched:
            self.fetch([])
        return self.folder.fetched[self.path]

    @property
    def neighbours(self) -> list[str]:
        """The names of all files in its folder."""
        return self.folder.neighbours

    @property
    def parts(self) -> set[str]:
        """The names of the files in its folder that were fetched for its reader."""
        side_files = self.side_files.values()
        return {path.name for path, blob in self.folder.fetched.items() if blob not in side_files}

    @property
    def blobs(self) -> list[Blob]:
        """All that was fetched for it so far."""
        members = [blob for folder in self._unzipped.values() for blob in folder.fetched.values()]
        return [*self.archives.values(), *self.folder.fetched.values(), *members]

    @property
    def originals(self) -> list[Path]:
        """Every file of the user's that must not be replaced."""
        paths = [*self.archives][:1] or [*self.folder.fetched, *self._found.described_by]
        return [path for path in paths if isinstance(path, Path)]

    def fetch(self, others: Sequence[PurePath]) -> dict[PurePath, Blob]:
        """Fetch `main` and `others`, in one pass over an archive."""
        files = self.store.fetch([self.path, *others])
        self.folder.fetched |= files
        return files

    def unzipped(self, file: Blob | None = None, *, as_keys: bool = False) -> Folder:
        """The members of a zip: `main`, or a `file` that `folder` handed out.

        With `as_keys`, names that are equal only as paths stay apart, and are percent-encoded.
        """
        file = file or self.main
        if file not in self._unzipped:
            path = next(path for path, blob in self.folder.fetched.items() if blob is file)
            file.copy_to_scratch()
            archive = open_archive(file, path, self.scratch, as_keys=as_keys)
            self._unzipped[file] = Folder(archive, path)
        return self._unzipped[file]

    def check_members(self) -> None:
        """Raise DamagedError if a zip member that was fetched fails its CRC-32."""
        for blob in reversed(self.blobs):  # The innermost is the most exact.
            blob.check_crc32()

    def check_small_members(self, catalog: Catalog) -> None:
        """Likewise, but leave the large ones to the engine, as `catalog.unchecked`.

        A member whose CRC-32 is already a tensor's checksum is checked when that tensor is read.
        """
        members = [blob for blob in self.blobs if blob.crc32 is not None]
        if not members:
            return
        checksums = [box.checksum for tensor in catalog.tensors.values() for box in tensor.boxes]
        spans = filter(None, [*checksums, *catalog.unchecked])
        covered = {span.file for span in spans if span.algorithm == CRC32 and span.offset == 0}
        for blob in members:
            if blob in covered:
                continue
            if blob.size <= _CHECKED_AT_ONCE:
                blob.check_crc32()
            else:
                catalog.unchecked.append(Span(blob, 0, blob.size, blob.crc32, CRC32))
