"""Choosing the one checkpoint that a path means. It never chooses silently among several."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from lightconv.core.text import did_you_mean, examples, listing, printable, quote
from lightconv.errors import SourceError
from lightconv.locate import shard_index
from lightconv.locate.kinds import Kind
from lightconv.locate.tree import Tree, as_listed

V1_SHARD = re.compile(r"-(\d{5}|\?{5})-of-(\d{5})$")
_BUNDLE_PART = re.compile(r"\.(?:index|meta|data-\d{5,}-of-\d{5,}.*)?$")
_DATA_SHARD = re.compile(r"\.data-\d{5,}-of-\d{5,}")
_SAFETENSORS_SHARD = re.compile(r"-\d{5,}-of-\d{5,}(?:\.[^.]+)?\.safetensors$")
# A saver that is given "folder/" or "folder/." as its prefix writes files that look hidden.
_NAMELESS_PART = re.compile(r"\.{1,2}(?:index|data-\d{5,}-of-\d{5,})")

# Where a folder holds several kinds, the first here wins: a checkpoint has checksums, and may
# hold more than the graph that was frozen from it.
_OUTRANKING = [Kind.TABLE, Kind.SHARD_INDEX]
_READABLE = [*_OUTRANKING, Kind.SAFETENSORS, Kind.GRAPH, Kind.PICKLE]
_DEEPEST_SUBFOLDER = 4
_MOST_SUBFOLDERS = 200


@dataclass(frozen=True)
class Found:
    kind: Kind
    path: Path
    """The file to open first."""

    @property
    def is_bundle(self) -> bool:
        return self.kind is Kind.TABLE and _is_index(self.path)

    @property
    def stem(self) -> str:
        """What the names of its files begin with. For a bundle this can be empty."""
        if self.is_bundle:
            return self.path.name.removesuffix(".index")
        return V1_SHARD.sub("", self.path.name) if self.kind is Kind.TABLE else self.path.name

    @property
    def prefix(self) -> Path:
        """What the checkpoint is called: `path` without `.index` or a shard number."""
        return self.path.with_name(self.stem) if self.stem.strip(".") else self.path


class Search:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.notices: list[str] = []

    def resolve(self, path: Path) -> Found:
        """The checkpoint that `path` means. Raises SourceError if there is none, or several."""
        tree = self._tree
        path = as_listed(tree, path)
        as_prefix = self._by_prefix(path.parent, path.name) if path.name else None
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
        path = as_listed(self._tree, found.path)
        kind = self._tree.kind(path)
        if kind is Kind.UNKNOWN:
            kind = found.kind  # The reader can say better what is wrong with it.
        if kind not in _READABLE:
            raise SourceError(f"{printable(path)} {kind.value}")
        return self._whole_model(path) if kind is Kind.SAFETENSORS else Found(kind, path)

    def _whole_model(self, file: Path) -> Found:
        """The index of a safetensors file that is a shard, or else the file itself."""
        if index := shard_index.index_of(self._tree, file):
            return self._checked(Found(Kind.SHARD_INDEX, index))
        if shard_index.NUMBERED.search(file.name):
            self.notices.append(
                f"The index that lists {quote(file)} is missing, so only this one shard is read."
            )
        return Found(Kind.SAFETENSORS, file)

    def _by_prefix(self, folder: Path, name: str) -> Found | None:
        """The bundle or V1 checkpoint that a saver would have written, given this name."""
        tree = self._tree
        if "?" in name:
            name = V1_SHARD.sub("", name)
        prefix = folder / name
        if tree.is_file(index := folder / f"{name}.index"):
            return Found(Kind.TABLE, index)
        if tree.is_file(prefix):
            return Found(Kind.TABLE, prefix) if tree.kind(prefix) is Kind.TABLE else None
        if tree.is_folder(prefix):
            return None
        shards = [
            path
            for path in tree.children(folder)
            if V1_SHARD.sub("", path.name) == name and tree.is_file(path)
        ]
        if len({path.name[-5:] for path in shards}) > 1:
            raise SourceError(f"several saves share that name. Pass one shard:{listing(shards)}")
        return Found(Kind.TABLE, shards[0]) if shards else None

    def _from_file(self, path: Path) -> Found:
        kind, folder = self._tree.kind(path), path.parent
        if kind is Kind.STATE:
            return self._in_folder(folder, state=path)
        if _is_index(path):
            return Found(Kind.TABLE, path)
        if path.name.endswith(".meta") or kind is Kind.META_GRAPH:
            stem = "" if path.name == ".meta" else path.stem
            if found := self._by_prefix(folder, stem):
                return found
        elif kind in _READABLE:
            return Found(kind, path)
        describes_model = kind is Kind.SAVED_MODEL or path.suffix in (".pb", ".pbtxt", ".cpb")
        if describes_model and (found := self._saved_model(folder)):
            return found
        if kind is Kind.UNKNOWN and path.suffix == ".safetensors":
            return Found(Kind.SAFETENSORS, path)
        nearby = self._checkpoints_beside(path) if kind is Kind.TEXT_GRAPH else ""
        hint = nearby or self._owner_of_assets(folder)
        raise SourceError(f"{printable(path)} {kind.value}{hint}")

    def _owner_of_assets(self, folder: Path) -> str:
        """A sentence that points from a SavedModel's or Hub module's assets to it, or nothing."""
        if not folder.name:
            folder = folder.absolute()
        if folder.name in ("assets", "assets.extra") and self._saved_model(folder.parent):
            return f" These are a model's assets; pass the model's folder, {quote(folder.parent)}."
        return ""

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
        chosen = chosen or _only_best(top, self._without_links(candidates))
        others = [found.path.name for found in candidates if found.kind is not chosen.kind]
        if chosen.kind is not Kind.SHARD_INDEX:
            beside = [path.name for path in self._visible(chosen.path.parent)]
            others += filter(_SAFETENSORS_SHARD.search, beside)
        if others:
            self.notices.append(
                f"Took {quote(chosen.prefix.name)} and not {examples(others)} beside it."
            )
        return chosen

    def _without_links(self, candidates: list[Found]) -> list[Found]:
        """A link to another candidate is the same model, unless it is only one file of many."""
        paths = {found.path for found in candidates}
        return [
            found
            for found in candidates
            if found.kind is Kind.SHARD_INDEX
            or V1_SHARD.search(found.path.name)
            or self._tree.link_target(found.path) not in paths
        ]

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
        from lightconv.formats.tensorflow.state import newest_checkpoint

        folder, kind = state.parent, self._tree.kind(state)
        if kind in _READABLE:
            return None
        parts = newest_checkpoint(self._tree.state_text(state)) if kind is Kind.STATE else None
        if parts is None:
            self.notices.append(f"Ignored the state file {quote(state)}, which does not parse.")
            return None
        named = quote("/".join(parts))
        *subfolders, last = parts
        # The prefix "folder/" is recorded as it is, or as "." if the path was made relative.
        stems = ["", "."] if last == "." else [last]
        # A path inside a file must not lead out of that file's folder.
        stays_inside = "" not in subfolders and ".." not in parts and ":" not in "".join(parts)
        if stays_inside and (found := self._first_by_prefix(folder.joinpath(*subfolders), stems)):
            return found
        stems.append(V1_SHARD.sub("", stems[0]))
        beside = [found for found in candidates if found.path.parent == folder]
        found = next((found for stem in stems for found in beside if found.stem == stem), None)
        if found is None and last.startswith(".") and last != ".." and ":" not in last:
            found = self._by_prefix(folder, last)  # Hidden files are not among the candidates.
        if found:
            self.notices.append(
                f"The state file names {named}; took {quote(found.prefix.name)} beside it."
            )
        elif orphans := [stem for stem in stems if self._has_data(folder, stem)]:
            raise self._missing_index(folder, orphans[0])  # An older save is no substitute for it.
        else:
            self.notices.append(
                f"The state file names {named}, which is not here; took the only one that is."
            )
        return found

    def _first_by_prefix(self, folder: Path, stems: list[str]) -> Found | None:
        return next(filter(None, (self._by_prefix(folder, stem) for stem in stems)), None)

    def _has_data(self, folder: Path, stem: str) -> bool:
        return any(path.name.startswith(f"{stem}.data-") for path in self._tree.children(folder))

    def _visible(self, folder: Path) -> list[Path]:
        return [
            path
            for path in self._tree.children(folder)
            if not path.name.startswith((".", "__MACOSX")) or _NAMELESS_PART.fullmatch(path.name)
        ]

    def _candidates(self, folder: Path) -> list[Found]:
        found: dict[Path, Found] = {}
        visible = self._visible(folder)
        with_data = {path.name.rpartition(".data-")[0] for path in visible if ".data-" in path.name}
        for path in visible:
            if not self._tree.is_file(path) or _DATA_SHARD.search(path.name):
                continue
            # A damaged index still counts, but other programs call their files `.index` too.
            is_bundle = _is_index(path) and path.name.removesuffix(".index") in with_data
            kind = Kind.TABLE if is_bundle else self._tree.kind(path)
            if kind in _READABLE:
                candidate = Found(kind, path)
                # Shards of one save count once; saves with other shard counts do not.
                found.setdefault(path.with_name(V1_SHARD.sub(r"-of-\2", path.name)), candidate)
        if saved_model := self._saved_model(folder):
            found[saved_model.path] = saved_model
        whole = [model for path, model in found.items() if not _SAFETENSORS_SHARD.search(path.name)]
        if found and not whole:
            raise SourceError(
                f"{printable(folder)} holds shards, but their index, such as "
                "model.safetensors.index.json, is missing. Restore it, or pass one shard to "
                "read that alone."
            )
        return whole

    def _checkpoints_beside(self, path: Path) -> str:
        """A sentence that lists them, or nothing."""
        try:
            prefixes = [found.prefix for found in self._candidates(path.parent)]
        except SourceError:
            return ""  # Trouble with some other file is not what went wrong.
        return f" These are there:{listing(prefixes, 50)}" if prefixes else ""

    def _missing_index(self, folder: Path, stem: str) -> SourceError:
        index = folder / f"{stem}.index"
        indexes = [path.name for path in self._tree.children(folder) if ".index" in path.name]
        return SourceError(
            f"{printable(index)} is missing, and the data shards cannot be read without it. "
            f"Download it too.{did_you_mean(index.name, indexes)}"
        )

    def _not_found(self, path: Path) -> SourceError:
        stem = _BUNDLE_PART.sub("", path.name)
        if self._has_data(path.parent, stem):
            return self._missing_index(path.parent, stem)
        names = [child.name for child in self._tree.children(path.parent)]
        hint = (
            self._checkpoints_beside(path) or did_you_mean(path.name, names) or " Check the path."
        )
        return SourceError(f"found no file, folder or checkpoint named {quote(path)}.{hint}")

    def _nothing_in(self, folder: Path) -> SourceError:
        if pointer := self._owner_of_assets(folder):
            return SourceError(f"found no checkpoint in {quote(folder)}.{pointer}")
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


def _is_index(path: Path) -> bool:
    return path.name.endswith(".index")  # The name ".index" has no `suffix`.


def _only_best(folder: Path, candidates: list[Found]) -> Found:
    best = min((found.kind for found in candidates), key=_READABLE.index)
    # A graph is no better than a pickle; only checkpoints and shard indexes outrank others.
    rivals = [found for found in candidates if found.kind is best or best not in _OUTRANKING]
    if len(rivals) > 1:
        prefixes = [found.prefix for found in rivals]
        raise SourceError(
            f"{printable(folder)} holds several checkpoints. Pass one:{listing(prefixes, 50)}"
        )
    return rivals[0]
