"""Listing the models that a folder may mean, in it and in its subfolders."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

from lightconv.core.limits import MiB
from lightconv.errors import DamagedError, SourceError
from lightconv.locate.format import Format, Found, Rank
from lightconv.locate.source import Source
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
        formats = search.table.formats
        self._preferred = [format for format in formats if not format.rank.is_fallback]
        self._fallbacks = [format for format in formats if format.rank.is_fallback]
        self._verdicts: dict[PurePath, bool] = {}

    def directly_in(self, folder: PurePath) -> list[Found]:
        return self._in_folder(folder, self._preferred) or self._in_folder(folder, self._fallbacks)

    def nearest(self, top: PurePath) -> list[Found]:
        """The models among which to choose, for the folder `top`.

        A file that holds no weights, such as pickled labels, counts only if nothing else does.
        """
        preferred = self._descend(top, self._preferred)
        if any(found.format.rank < Rank.SINGLE_FILE for found in preferred):
            return preferred
        if preferred and all(map(self._holds_weights, preferred)):
            return preferred
        if preferred and (models := self._descend(top, self._preferred, self._holds_weights)):
            return models
        models = self._descend(top, self._fallbacks, self._holds_weights)
        return models or preferred or self._descend(top, self._fallbacks)

    def _descend(
        self,
        top: PurePath,
        formats: Sequence[Format],
        counts: Callable[[Found], bool] = lambda found: True,
    ) -> list[Found]:
        """The shallowest models of these formats, and a checkpoint that they were exported from.

        Downloads wrap a model in a folder or two, and may keep its frozen graph further up.
        """
        level = [top]
        shallowest: list[Found] = []
        for _ in range(_DEEPEST_SUBFOLDER + 1):
            try:
                here = [found for folder in level for found in self._in_folder(folder, formats)]
            except SourceError:
                if shallowest:
                    break  # A subfolder that cannot be read does not spoil what was found above it.
                raise
            here = list(filter(counts, here))
            if any(found.format.rank is Rank.CHECKPOINT for found in here):
                return shallowest + here
            shallowest = shallowest or here
            if not all(found.format.may_be_export for found in shallowest):
                break
            below = (path for folder in level for path in visible(self._store, folder))
            level = list(filter(self._store.is_folder, below))
            if len(level) > _MOST_SUBFOLDERS:
                break
        return shallowest

    def _in_folder(self, folder: PurePath, formats: Sequence[Format]) -> list[Found]:
        """The models of these formats, each once, in the order of the folder's listing."""
        if not formats:
            return []
        sniffed = self._sniffed(folder, formats)
        models: dict[PurePath, Found] = {}
        for format in sorted(formats, key=lambda format: format.rank):
            own = [found for found in sniffed if found.format is format]
            for found in format.find.in_folder(self._search, folder, own):
                models.setdefault(found.path, found)
        sound = [found for found in models.values() if found.fault is None]
        faults = [found.fault for found in models.values() if found.fault]
        if faults and not sound:
            raise faults[0]
        return sorted(sound, key=lambda found: (found.path.parent != folder, found.path.name))

    def _sniffed(self, folder: PurePath, formats: Sequence[Format]) -> list[Found]:
        # A fallback's sniff may open a zip, so the fallbacks are not asked before their turn.
        among = self._preferred if formats is self._preferred else ()
        self._store.look_for(folder, [name for format in formats for name in format.usual_names])
        sniffed = []
        for path in visible(self._store, folder):
            if self._store.is_file(path) and not self._search.is_raw_part(path):
                format = self._search.format_of(path, among)
                if format and format in formats:
                    sniffed.append(Found(format, path))
        return sniffed

    def _holds_weights(self, found: Found) -> bool:
        if not found.format.may_hold_no_weights:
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
        return any(tensor.dtype.is_numeric for tensor in catalog.tensors.values())
