"""Choosing the one checkpoint that a path means. It never chooses silently among several."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from lightconv.errors import SourceError
from lightconv.locate.kinds import Kind
from lightconv.locate.tree import Tree
from lightconv.text import did_you_mean, examples, listing, printable, quote

V1_SHARD = re.compile(r"-(\d{5}|\?{5})-of-(\d{5})$")
_BUNDLE_PART = re.compile(r"\.(?:index|meta|data-\d{5,}-of-\d{5,}.*)?$")
_DATA_SHARD = re.compile(r"\.data-\d{5,}-of-\d{5,}")
_SAFETENSORS_SHARD = re.compile(r"-\d{5}-of-\d{5}\.safetensors$")

# Where a folder holds several kinds, the first here wins: a checkpoint has checksums, and may
# hold more than the graph that was frozen from it.
_READABLE = [Kind.TABLE, Kind.SHARD_INDEX, Kind.SAFETENSORS, Kind.GRAPH, Kind.PICKLE]
_DEEPEST_SUBFOLDER = 4
_MOST_SUBFOLDERS = 200


class Found(NamedTuple):
    kind: Kind
    path: Path
    """The file to open first."""
    prefix: Path
    """What the checkpoint is called: `path` without `.index` or a shard number."""


class Search:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.notices: list[str] = []

    def resolve(self, path: Path) -> Found:
        tree = self._tree
        as_prefix = self._by_prefix(path.parent, path.name)
        if as_prefix and as_prefix.path != path:
            if tree.is_folder(path) or (tree.is_file(path) and tree.kind(path) in _READABLE):
                self.notices.append(
                    f"{quote(path)} exists too; took it as the prefix of {quote(as_prefix.path)}."
                )
            return self._checked(as_prefix)
        if tree.is_folder(path):
            return self._checked(self._in_folder(path))
        if tree.is_file(path) and not _DATA_SHARD.search(path.name):
            return self._checked(self._from_file(path))
        found = self._by_prefix(path.parent, _BUNDLE_PART.sub("", path.name))
        if found is None:
            raise self._not_found(path)
        return self._checked(found)

    def _checked(self, found: Found) -> Found:
        """A file that was chosen by its name must also have the right content."""
        kind = self._tree.kind(found.path)
        if kind is Kind.UNKNOWN:
            return found  # The reader can say better what is wrong with it.
        if kind not in _READABLE:
            raise SourceError(f"{printable(found.path)} {kind.value}")
        return found._replace(kind=kind)

    def _by_prefix(self, folder: Path, name: str) -> Found | None:
        """The bundle or V1 checkpoint that a saver would have written, given this name."""
        tree, name = self._tree, V1_SHARD.sub("", name) if "?" in name else name
        if not name:
            return None
        prefix = folder / name
        if tree.is_file(index := folder / f"{name}.index"):
            return Found(Kind.TABLE, index, prefix)
        if tree.is_file(prefix):
            return _named(Kind.TABLE, prefix) if tree.kind(prefix) is Kind.TABLE else None
        if tree.is_folder(prefix):
            return None
        shards = [
            path
            for path in tree.children(folder)
            if V1_SHARD.sub("", path.name) == name and tree.is_file(path)
        ]
        if len({path.name[-5:] for path in shards}) > 1:
            raise SourceError(f"several saves share that name. Pass one shard:{listing(shards)}")
        return Found(Kind.TABLE, shards[0], prefix) if shards else None

    def _from_file(self, path: Path) -> Found:
        kind, folder = self._tree.kind(path), path.parent
        if kind is Kind.STATE:
            return self._in_folder(folder, state=path)
        if path.suffix == ".index":
            return _named(Kind.TABLE, path)
        if path.suffix == ".meta" or kind is Kind.META_GRAPH:
            if found := self._by_prefix(folder, path.stem):
                return found
        elif _SAFETENSORS_SHARD.search(path.name):
            index = folder / _SAFETENSORS_SHARD.sub(".safetensors.index.json", path.name)
            if self._tree.is_file(index):
                return _named(Kind.SHARD_INDEX, index)
            self.notices.append(f"{quote(index)} is missing, so only this one shard is read.")
            return _named(Kind.SAFETENSORS, path)
        elif kind in _READABLE:
            return _named(kind, path)
        describes_model = kind is Kind.SAVED_MODEL or path.suffix in (".pb", ".pbtxt", ".cpb")
        if describes_model and (found := self._saved_model(folder)):
            return found
        if kind is Kind.UNKNOWN and path.suffix == ".safetensors":
            return _named(Kind.SAFETENSORS, path)
        nearby = self._checkpoints_beside(path) if kind is Kind.TEXT_GRAPH else ""
        raise SourceError(f"{printable(path)} {kind.value}{nearby}")

    def _saved_model(self, folder: Path) -> Found | None:
        return self._by_prefix(folder / "variables", "variables")

    def _in_folder(self, top: Path, state: Path | None = None) -> Found:
        candidates = self._nearest_candidates(top)
        homes = {found.path.parent for found in candidates if found.kind is Kind.TABLE}
        states = [state] if state else [top / "checkpoint"]
        if len(homes) == 1:
            states += [home / "checkpoint" for home in homes]
        state = next(filter(self._tree.is_file, states), None)
        chosen = self._from_state(state, candidates) if state else None
        if chosen is None and not candidates:
            raise self._nothing_in(top)
        chosen = chosen or _only_best(top, candidates)
        others = [found.path.name for found in candidates if found.kind is not chosen.kind]
        if others:
            self.notices.append(
                f"Took {quote(chosen.prefix.name)} and not {examples(others)} beside it."
            )
        return chosen

    def _nearest_candidates(self, top: Path) -> list[Found]:
        """Downloads wrap a model in a folder or two, and may keep its frozen graph further up."""
        level, nearest = [top], list[Found]()
        for _ in range(_DEEPEST_SUBFOLDER + 1):
            try:
                here = [found for folder in level for found in self._candidates(folder)]
            except SourceError:
                if nearest:
                    break  # A subfolder that cannot be read does not spoil what was found above it.
                raise
            if any(found.kind is Kind.TABLE for found in here):
                return nearest + here
            nearest = nearest or here
            if any(found.kind not in (Kind.GRAPH, Kind.PICKLE) for found in nearest):
                break
            below = (path for folder in level for path in self._visible(folder))
            level = list(filter(self._tree.is_folder, below))
            if len(level) > _MOST_SUBFOLDERS:
                break
        return nearest

    def _from_state(self, state: Path, candidates: list[Found]) -> Found | None:
        # Imported here because protobuf's text parser is slow to load.
        from lightconv.locate.state import newest_checkpoint

        folder, kind = state.parent, self._tree.kind(state)
        if kind in _READABLE:
            return None
        parts = newest_checkpoint(self._tree.state_text(state)) if kind is Kind.STATE else None
        if parts is None:
            self.notices.append(f"Ignored the state file {quote(state)}, which does not parse.")
            return None
        named = quote("/".join(parts))
        # A path inside a file must not lead out of that file's folder.
        stays_inside = all(part not in ("", "..") and ":" not in part for part in parts)
        if stays_inside and (found := self._by_prefix(folder.joinpath(*parts[:-1]), parts[-1])):
            return found
        last = V1_SHARD.sub("", parts[-1])
        found = next((one for one in candidates if one.prefix == folder / last), None)
        if found:
            self.notices.append(f"The state file names {named}; took {quote(last)} beside it.")
        elif any(path.name.startswith(f"{last}.data-") for path in self._visible(folder)):
            raise self._not_found(folder / last)  # An older checkpoint is no substitute for it.
        else:
            self.notices.append(
                f"The state file names {named}, which is not here; took the only one that is."
            )
        return found

    def _visible(self, folder: Path) -> list[Path]:
        return [
            path
            for path in self._tree.children(folder)
            if not path.name.startswith((".", "__MACOSX"))
        ]

    def _candidates(self, folder: Path) -> list[Found]:
        found: dict[Path, Found] = {}
        for path in self._visible(folder):
            if not self._tree.is_file(path) or _DATA_SHARD.search(path.name):
                continue
            kind = Kind.TABLE if path.suffix == ".index" else self._tree.kind(path)
            if kind in _READABLE:
                candidate = _named(kind, path)
                # Shards of one save count once; saves with other shard counts do not.
                found.setdefault(path.with_name(V1_SHARD.sub(r"-of-\2", path.name)), candidate)
        if saved_model := self._saved_model(folder):
            found[saved_model.path] = saved_model
        whole = [one for one in found.values() if not _SAFETENSORS_SHARD.search(one.path.name)]
        if found and not whole:
            raise SourceError(
                f"{printable(folder)} holds shards, but model.safetensors.index.json is "
                "missing. Restore it, or pass one shard to read that alone."
            )
        return whole

    def _checkpoints_beside(self, path: Path) -> str:
        """A sentence that lists them, or nothing."""
        try:
            prefixes = [found.prefix for found in self._candidates(path.parent)]
        except SourceError:
            return ""  # Trouble with some other file is not what went wrong.
        return f" These are there:{listing(prefixes, 50)}" if prefixes else ""

    def _not_found(self, path: Path) -> SourceError:
        names = [child.name for child in self._tree.children(path.parent)]
        stem = _BUNDLE_PART.sub("", path.name)
        if any(name.startswith(f"{stem}.data-") for name in names):
            hint = did_you_mean(f"{stem}.index", [name for name in names if ".index" in name])
            return SourceError(
                f"{printable(path.parent / stem)}.index is missing, and the data shards cannot "
                f"be read without it. Download it too.{hint}"
            )
        hint = (
            self._checkpoints_beside(path) or did_you_mean(path.name, names) or " Check the path."
        )
        return SourceError(f"found no file, folder or checkpoint named {quote(path)}.{hint}")

    def _nothing_in(self, folder: Path) -> SourceError:
        entries = self._visible(folder)
        if len(entries) == 1:  # A wrapper.
            entries = self._visible(entries[0]) or entries
        files = list(filter(self._tree.is_file, entries))
        if shards := [path for path in files if _DATA_SHARD.search(path.name)]:
            return self._not_found(shards[0])
        kinds = {path.name: self._tree.kind(path) for path in files}
        clues = [f"{name} {kind.value}" for name, kind in kinds.items() if kind is not Kind.UNKNOWN]
        return SourceError(
            f"found no checkpoint in {quote(folder)}. Pass the folder or file that holds the "
            f"weights.{listing(clues, 5)}"
        )


def _named(kind: Kind, path: Path) -> Found:
    name = V1_SHARD.sub("", path.name.removesuffix(".index")) if kind is Kind.TABLE else ""
    return Found(kind, path, path.parent / (name or path.name))


def _only_best(folder: Path, candidates: list[Found]) -> Found:
    best = min((found.kind for found in candidates), key=_READABLE.index)
    # A graph is no better than a pickle; only checkpoints and shard indexes outrank others.
    rivals = [found for found in candidates if found.kind is best or best in _READABLE[2:]]
    if len(rivals) > 1:
        prefixes = [found.prefix for found in rivals]
        raise SourceError(
            f"{printable(folder)} holds several checkpoints. Pass one:{listing(prefixes, 50)}"
        )
    return rivals[0]
