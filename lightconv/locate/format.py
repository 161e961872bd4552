"""What a format tells the search: how its files begin, which belong together, how to read them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from importlib import import_module
from pathlib import PurePath
from typing import TYPE_CHECKING

from lightconv.errors import SourceError
from lightconv.locate.sample import Sample as Sample

if TYPE_CHECKING:
    from lightconv.core.catalog import Catalog
    from lightconv.locate.search import Search
    from lightconv.locate.source import Source


class Rank(IntEnum):
    """Which model a folder means if it holds several. The lowest wins, and a tie is an error."""

    CHECKPOINT = 0
    """It has checksums, and may hold more than a graph that was frozen from it."""
    SHARD_INDEX = 1
    SINGLE_FILE = 2
    KERAS = 3
    OTHER_MODEL = 4
    ARRAYS = 5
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
class Table:
    """All that the search is told of formats. A file is the first row that it fits."""

    formats: Sequence[Format]
    lookalikes: Sequence[Lookalike] = ()
