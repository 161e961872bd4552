"""Listing the models that a folder may mean, in it and in its subfolders."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PurePath
from typing import TYPE_CHECKING

from lightconv.core.limits import MiB
from lightconv.errors import DamagedError, SourceError
from lightconv.locate.format import Found, Rank
from lightconv.locate.source import Source
from lightconv.storage.signatures import is_zip
from lightconv.storage.store import Store

if TYPE_CHECKING:
    from lightconv.locate.search import Search

_DEEPEST_SUBFOLDER = 4
_MOST_SUBFOLDERS = 200
_LARGEST_WITHOUT_WEIGHTS = 32 * MiB
"""A larger file is taken to hold weights, without reading it."""


def visible(store: Store, folder: PurePath) -> list[PurePath]:
    """What `folder` holds, without hidden files and the copies that macOS adds to a zip."""
    return [path for path in store.children(folder) if not path.name.startswith((".", "__MACOSX"))]


class Candidates:
    """The models that one search comes upon."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._store = search.store
        self._verdicts: dict[PurePath, bool] = {}

    def directly_in(self, folder: PurePath) -> list[Found]:
        """The models in `folder`, each once, in the order of its listing."""
        files = self._files_in(folder)
        # Telling what a zip is may cost a download, or a pass over the archive around it.
        plain = [file for file in files if not is_zip(self._store.head(file))]
        models = self._models(folder, plain)
        outranks_any_zip = any(found.format.rank < Rank.KERAS for found in models)
        return models if outranks_any_zip or plain == files else self._models(folder, files)

    def nearest(self, top: PurePath) -> list[Found]:
        """The shallowest models in or below `top`. Downloads wrap a model in a folder or two.

        A file that holds no weights, such as pickled labels, counts only if nothing else does.
        """
        weightless: list[Found] = []
        for level in self._levels(top):
            here = [found for folder in level for found in self.directly_in(folder)]
            if models := self._without_weightless(here):
                return models
            weightless = weightless or here
        return weightless

    def _levels(self, top: PurePath) -> Iterator[list[PurePath]]:
        """`top`, then its subfolders, then theirs, within the limits."""
        level = [top]
        yield level
        for _ in range(_DEEPEST_SUBFOLDER):
            below = (path for folder in level for path in visible(self._store, folder))
            level = list(filter(self._store.is_folder, below))
            if len(level) > _MOST_SUBFOLDERS:
                return
            yield level

    def _files_in(self, folder: PurePath) -> list[PurePath]:
        formats = self._search.table.formats
        self._store.look_for(folder, [name for format in formats for name in format.usual_names])
        files = filter(self._store.is_file, visible(self._store, folder))
        return [file for file in files if not self._search.is_raw_part(file)]

    def _models(self, folder: PurePath, files: list[PurePath]) -> list[Found]:
        sniffed = {file: self._search.format_of(file) for file in files}
        models: dict[PurePath, Found] = {}
        for format in sorted(self._search.table.formats, key=lambda format: format.rank):
            own = [Found(format, file) for file in files if sniffed[file] is format]
            for found in format.find.in_folder(self._search, folder, own):
                models.setdefault(found.path, found)
        return sorted(
            models.values(), key=lambda found: (found.path.parent != folder, found.path.name)
        )

    def _without_weightless(self, models: list[Found]) -> list[Found]:
        """The best rank's files that hold weights, and those of worse ranks, which are not read."""
        for rank in Rank:
            of_rank = [found for found in models if found.format.rank is rank]
            if best := list(filter(self._holds_weights, of_rank)):
                return best + [found for found in models if found.format.rank > rank]
        return []

    def _holds_weights(self, found: Found) -> bool:
        if found.fault or not found.format.may_hold_no_weights:
            return True
        if self._store.size(found.path) > _LARGEST_WITHOUT_WEIGHTS:
            return True
        if found.path not in self._verdicts:
            self._verdicts[found.path] = self._lists_numbers(found)
        return self._verdicts[found.path]

    def _lists_numbers(self, found: Found) -> bool:
        assert found.format.read
        try:
            catalog = found.format.read(Source(found, self._store, self._search.scratch))
        except DamagedError:
            return True  # It may have been the model, and no other file is a substitute for it.
        except SourceError:
            return False
        # A history of training holds lone numbers.
        arrays = (tensor for tensor in catalog.tensors.values() if tensor.shape)
        return bool(catalog.unread) or any(tensor.dtype.is_numeric for tensor in arrays)
