"""Models in Hugging Face's sharded layout: a JSON index whose `weight_map` lists the shards."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.spelling import flag
from lightconv.core.text import listing, printable, quote
from lightconv.errors import SourceError
from lightconv.locate.format import Finder, Format, Found, Search, Source

_NUMBER = re.compile(r"(?P<word>[a-zA-Z]{0,9})[-_.]?\d{1,9}[-_]of[-_](?P<total>\d{1,9})")
_STANDARD_NUMBER = r"-\d{5,}-of-\d{5,}"
_COUNTED_RUNS = ("epoch", "step", "iter", "fold", "run", "seed", "trial")
"""`fold_2_of_5.pt` is a whole model."""
OTHER_SHARDS = "other-shards"
"""What the tensors of absent shards are called, where no index gives their names."""


def is_index(head: bytes, suffix: str) -> bool:
    """Whether a file begins as the index of shards whose names end with `suffix`."""
    text = head.decode("utf-8-sig", "replace").lstrip()
    _, _, after_key = text.partition('"weight_map"')
    weight_map, _, _ = after_key.partition("}")
    return text.startswith("{") and f'{suffix}"' in weight_map


def read_shards(source: Source, catalog: Catalog, read: Callable[[Blob], object]) -> None:
    """Have `read` add each shard of the index `source` to `catalog`. What is absent is unread.

    Raises SourceError if no shard is there, or if one is damaged or holds a tensor not listed.
    """
    homes = _weight_map(source.main)
    shards = sorted(set(homes.values()))
    present = list(filter(source.folder.has, shards))
    if elsewhere := [shard for shard in shards if "/" in shard or "\\" in shard]:
        raise SourceError(
            f"{source.main.label} lists a shard, {quote(elsewhere[0])}, that is not in its folder. "
            "Put the shards beside the index, and have it list their bare names."
        )
    for file in source.folder.require(present or shards).values():
        read(file)
    if unlisted := catalog.tensors.keys() - homes.keys():
        raise source.main.damaged(f"it and the shards disagree about {quote(min(unlisted))}")

    reasons = {
        shard: str(source.folder.missing(shard)).removesuffix(".")
        for shard in set(shards) - set(present)
    }
    accounted_for = {*catalog.tensors, *catalog.skipped, *catalog.unread}
    for name, shard in homes.items():
        if name not in accounted_for:
            reason = reasons.get(shard, f"the index lists it, but {quote(shard)} does not hold it")
            catalog.unread[name] = Unread(reason)
    total = max(map(_shard_count, shards), default=0)
    if total > len(shards):
        reason = f"the shards' names count {total:,}, but the index lists {len(shards):,}"
        catalog.unread[OTHER_SHARDS] = Unread(reason, prefix="")


def _shard_count(name: str) -> int:
    """How many shards a file's name says that its model has."""
    totals = [
        int(match["total"])
        for match in _NUMBER.finditer(name)
        if not match["word"].casefold().endswith(_COUNTED_RUNS)
    ]
    return totals[-1] if totals else 1


def _weight_map(index: Blob) -> dict[str, str]:
    """Each tensor's name, with that of its shard. Raises DamagedError if it holds no such map."""
    homes = json_object(index.read_all(), index).get("weight_map")
    if not isinstance(homes, dict) or not all(isinstance(name, str) for name in homes.values()):
        raise index.damaged("its weight_map does not map tensors to files")
    return homes


def json_object(data: bytes, file: Blob) -> dict[str, Any]:
    """Parse JSON from `file`. Raises DamagedError unless it is an object with no repeated key."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            raise file.damaged("a name occurs twice in its header")
        return found

    try:
        content = json.loads(data, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise file.damaged("its JSON is truncated or does not parse")
    return content


class IndexFinder(Finder):
    """For the format of the index. `suffix` is that of its shards, such as `.safetensors`."""

    def __init__(self, suffix: str) -> None:
        self._suffix = suffix

    def whole(self, search: Search, found: Found) -> Found:
        return replace(found, is_sharded=True)

    def parts(self, found: Found, neighbours: Sequence[str]) -> list[str]:
        return [name for name in neighbours if name.casefold().endswith(self._suffix)]


class ShardFinder(Finder):
    """For a format whose files may be shards. It leads from a shard to its index.

    `index` is the format of the index, and `usual_index` a name such as
    `model.safetensors.index.json`.
    """

    def __init__(self, index: Format, *, suffix: str, usual_index: str) -> None:
        self._index = index
        self._suffix = suffix
        self._usual_index = usual_index
        self._shard_name = re.compile(rf"{_STANDARD_NUMBER}(?=(?:\.[^.]+)?{re.escape(suffix)}$)")

    def whole(self, search: Search, found: Found) -> Found:
        if index := self._index_of(search, found.path):
            return Found(self._index, index)
        total = _shard_count(found.path.name)
        if total <= 1:
            return found
        lacks = (
            f"{quote(found.path.name)} is named as one of {total:,} shards, and their index, such "
            f"as {self._usual_index}, is missing"
        )
        return replace(found, lacks=lacks)

    def in_folder(self, search: Search, folder: PurePath, sniffed: list[Found]) -> list[Found]:
        """Shards that no index lists are a model with a fault, unless a later save is there."""
        models = []
        saves: dict[str, Found] = {}
        for found in sniffed:
            unnumbered = self._shard_name.sub("", found.path.name)
            if unnumbered == found.path.name:
                models.append(found)
            else:
                saves.setdefault(unnumbered, found)

        no_index = SourceError(
            f"{printable(folder)} holds shards, but their index, such as {self._usual_index}, "
            "is missing. Restore it, or read one shard alone: pass it with "
            f"{flag('unmatched', 'drop')}."
        )
        for unnumbered, shard in saves.items():
            later_saves = (folder / unnumbered, folder / f"{unnumbered}.index.json")
            if any(map(search.format_of, filter(search.store.is_file, later_saves))):
                continue
            whole = self.whole(search, shard)
            models.append(replace(whole, fault=no_index) if whole.lacks else whole)
        return models

    def _index_of(self, search: Search, shard: PurePath) -> PurePath | None:
        """The index beside `shard` that lists it, whatever the two are called, or None.

        If none does and `shard` is numbered, an index that cannot be read is returned, so that
        its fault is reported. Raises SourceError if several list it.
        """
        is_numbered = _shard_count(shard.name) > 1
        beside = search.store.known_children(shard.parent, [self._usual_index])
        if is_numbered:  # A server's folder may be huge, so it is listed only for a likely shard.
            beside = search.store.children(shard.parent)
        indexes = [path for path in beside if self._may_be_index(search, path)]
        files = {index: _listed_files(search, index) for index in indexes}
        owners = [index for index in indexes if shard.name.casefold() in files[index]]
        if len(owners) > 1:
            raise SourceError(
                f"{printable(shard)} is a shard of several models. Pass one index:{listing(owners)}"
            )
        if not owners and is_numbered:
            owners = [index for index in indexes if not files[index] and self._suffix in index.name]
        return owners[0] if owners else None

    def _may_be_index(self, search: Search, path: PurePath) -> bool:
        if path.name.startswith(".") or path.suffix != ".json" or not search.store.is_file(path):
            return False
        try:
            return "index" in path.name or is_index(search.store.head(path), self._suffix)
        except SourceError:
            return False  # Some other JSON file that cannot be read is of no concern.


def _listed_files(search: Search, index: PurePath) -> set[str]:
    """The names in its weight map, without case; empty if it cannot be read."""
    try:
        return {name.casefold() for name in _weight_map(search.store.blob(index)).values()}
    except SourceError:
        return set()
