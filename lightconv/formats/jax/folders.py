"""The folders of Orbax and T5X: which file opens one, and which step of a run is meant.

RUN/STEP/_CHECKPOINT_METADATA   the items of one save, and when it was committed
RUN/STEP/ITEM/_METADATA         the leaves of one tree; a lone tree may lie in STEP itself
RUN/STEP/ITEM/checkpoint        in T5X and early Orbax, the tree as msgpack, with its small arrays
"""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import PurePath

from lightconv.core.text import printable, quote
from lightconv.errors import SourceError
from lightconv.locate.format import Finder, Found, Rank, Search

TREE_METADATA = "_METADATA"
AGGREGATE = "checkpoint"
STEP_METADATA = "_CHECKPOINT_METADATA"
MANIFEST = "manifest.ocdbt"
_OPENING_FILES = (TREE_METADATA, AGGREGATE, STEP_METADATA)
"""A folder is opened by the first of these that it has."""

TEMPORARY = re.compile(r"\.orbax-checkpoint-tmp|^checkpoint_\d+\.tmp-\d+$")
"""What Orbax and T5X call a folder until they have written all of it."""
# With any other word before it, a number may count seeds or folds.
_STEP = re.compile(r"(?:(?:checkpoint|ckpt|step)_)?([0-9]{1,18})")
_LATEST_TRIED = 8
"""If none of this many steps is JAX's, the numbered folders are something else."""


class OrbaxFinder(Finder):
    """Finds a checkpoint's folder, and the latest step in that of a run."""

    def whole(self, search: Search, found: Found) -> Found:
        return _opening(search, found.path.parent) or found

    def in_folder(self, search: Search, folder: PurePath, sniffed: list[Found]) -> list[Found]:
        if sniffed:
            return [self.whole(search, sniffed[0])]
        steps = _steps(search, folder)
        for step in steps[:_LATEST_TRIED]:
            if newest := _save(search, step):
                break
        else:
            return []
        if _has_other_model(search, folder):
            return []
        if step == steps[0]:
            return [newest]
        fault = SourceError(
            f"{printable(steps[0])} is the latest step, and is not one whole checkpoint. "
            f"Pass a folder in it, or an earlier step such as {quote(step)}."
        )
        return [replace(newest, fault=fault)]

    def choose(self, search: Search, folder: PurePath, candidates: list[Found]) -> Found | None:
        """The latest of Flax's numbered files, or a folder and not its dataset's state in it."""
        chosen = _latest_file(candidates) or _lone_folder(candidates)
        step = _step_below(folder, chosen.path) if chosen else None
        if step and len(_steps(search, step.parent)) > 1:
            search.notices.append(f"Took {quote(step.name)}, the latest finished step.")
        return chosen


def _latest_file(candidates: list[Found]) -> Found | None:
    """If all are files of Flax's in one folder, and are named after steps."""
    are_steps = all(
        found.format.name == "flax" and _number(found.path) >= 0 for found in candidates
    )
    if not (are_steps and _share_a_folder(candidates)):
        return None
    return max(candidates, key=lambda found: _number(found.path))


def _lone_folder(candidates: list[Found]) -> Found | None:
    """Orbax's or T5X's checkpoint, if all the others lie in it."""
    own = (found for found in candidates if found.format.name == "orbax" and not found.fault)
    return next(own, None) if _share_a_folder(candidates) else None


def _share_a_folder(candidates: list[Found]) -> bool:
    return len({found.path.parent for found in candidates}) == 1


def _opening(search: Search, folder: PurePath) -> Found | None:
    """The checkpoint whose files lie directly in `folder`."""
    for name in _OPENING_FILES:
        path = folder / name
        format = search.format_of(path) if search.store.is_file(path) else None
        if format and format.name == "orbax":
            return Found(format, path)
    return None


def _number(path: PurePath) -> int:
    """The step that a file or folder is named after, or -1."""
    step = _STEP.fullmatch(path.name)
    return int(step[1]) if step else -1


def _step_below(folder: PurePath, path: PurePath) -> PurePath | None:
    """The innermost file or folder on the way to `path` that is named after a step."""
    way = (place for place in (path, *path.parents) if folder in place.parents)
    return next((place for place in way if _number(place) >= 0), None)


def _steps(search: Search, folder: PurePath) -> list[PurePath]:
    """What `folder` holds that is named after a finished step, the latest first."""
    numbered = [path for path in search.store.children(folder) if _number(path) >= 0]
    return sorted(numbered, key=_number, reverse=True)


def _save(search: Search, step: PurePath) -> Found | None:
    """The checkpoint of one step, unless that has none. Early Orbax did not list its items."""
    if not search.store.is_folder(step):
        return None
    if found := _opening(search, step):
        return found
    items = filter(search.store.is_folder, search.store.children(step))
    trees = list(filter(None, (_opening(search, item) for item in items)))
    return trees[0] if len(trees) == 1 else None


def _has_other_model(search: Search, folder: PurePath) -> bool:
    """Whether a file in it is a model, and so is nearer than any step."""
    files = filter(search.store.is_file, search.store.children(folder))
    formats = (search.format_of(file) for file in files if _number(file) < 0)
    return any(format and format.rank < Rank.ARRAYS for format in formats)
