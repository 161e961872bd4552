"""Leading from a prefix, a folder or any file of a checkpoint to the table that is read first."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePath

from lightconv.core.text import listing, printable, quote
from lightconv.errors import SourceError
from lightconv.formats.tensorflow import names, starts
from lightconv.formats.tensorflow.names import DATA_SHARD, INDEX, STATE_FILE, V1_SHARD
from lightconv.locate.format import Finder, Format, Found, Rank, Search
from lightconv.locate.search import visible

# A saver that is given "folder/" or "folder/." as its prefix writes files that look hidden.
_NAMELESS_STEMS = ("", ".")
_GRAPH_SUFFIXES = (".pb", ".pbtxt", ".cpb")
_ASSET_FOLDERS = ("assets", "assets.extra")


class CheckpointFinder(Finder):
    """For bundles, V1 checkpoints and SavedModels.

    `state_file`, if given, is the one that the user named, and is used in place of any other.
    """

    def __init__(self, state_file: PurePath | None = None) -> None:
        self._state_file = state_file

    def whole(self, search: Search, found: Found) -> Found:
        return _checkpoint_at(search, found.path)

    def is_raw_part(self, name: str) -> bool:
        return DATA_SHARD.search(name) is not None

    def parts(self, found: Found, neighbours: Sequence[str]) -> list[str]:
        if not found.is_sharded:
            return [name for name in neighbours if name.startswith(f"{found.stem}.data-")]
        numbered = filter(V1_SHARD.search, neighbours)
        return [name for name in numbered if V1_SHARD.sub("", name) == found.stem]

    def resolve(self, search: Search, path: PurePath) -> Found | None:
        store = search.store
        as_prefix = _by_prefix(search, path.parent, path.name) if path.name else None
        if as_prefix:
            if as_prefix.path != path and _is_another_model(search, path):
                raise SourceError(
                    f"{quote(path)} holds a model, and is also the prefix of a checkpoint. Pass "
                    f"{quote(as_prefix.path)} for the latter. For the former, pass a file within "
                    "it, or rename it."
                )
            return as_prefix
        if store.is_folder(path):
            return None
        if store.is_file(path) and not self.is_raw_part(path.name):
            return _from_file(search, path)
        stem = names.stem_of(path.name)
        found = _by_prefix(search, path.parent, stem)
        if found is None and (store.is_file(path) or names.has_data(store, path.parent, stem)):
            raise names.missing_index(store, path.parent, stem)
        return found

    def in_folder(self, search: Search, folder: PurePath, sniffed: list[Found]) -> list[Found]:
        tables = {found.path for found in sniffed} | set(_indexes_with_data(search, folder))
        for stem in _NAMELESS_STEMS:
            index = folder / f"{stem}{INDEX}"
            if index in search.store.children(folder) and _is_table(search, index):
                tables.add(index)
        # The shards of one V1 save count once; saves with other numbers of shards do not.
        saves: dict[str, PurePath] = {}
        for path in sorted(tables, key=lambda path: path.name):
            saves.setdefault(V1_SHARD.sub(r"-of-\2", path.name), path)
        checkpoints = [_checkpoint_at(search, path) for path in saves.values()]
        saved_model = _saved_model(search, folder)
        return [*checkpoints, saved_model] if saved_model else checkpoints

    def choose(self, search: Search, folder: PurePath, candidates: list[Found]) -> Found | None:
        """The checkpoint that a state file names: that of `folder`, or of all its checkpoints."""
        own = _format_in(search)
        homes = {found.path.parent for found in candidates if found.format is own}
        state_files = [self._state_file or folder / STATE_FILE]
        if len(homes) == 1:
            state_files.append(homes.pop() / STATE_FILE)
        state_file = next(filter(search.store.is_file, state_files), None)
        if state_file is None or search.format_of(state_file):
            return None
        from lightconv.formats.tensorflow import state  # protobuf's text parser is slow to load.

        return state.follow(search, state_file, candidates, partial(_by_prefix, search))

    def explain(self, search: Search, path: PurePath) -> SourceError | None:
        if search.store.is_folder(path):
            return _explain_folder(search, path)
        is_text_graph = starts.is_text_graph(search.store.head(path))
        nearby = search.models_beside(path) if is_text_graph else ""
        hint = nearby or _owner_of_assets(search, path.parent)
        return SourceError(f"{printable(path)} {search.describe(path)}{hint}") if hint else None


class SavedModelFinder(Finder):
    """A `saved_model.pb` is a model by itself only if it has no variables."""

    def in_folder(self, search: Search, folder: PurePath, sniffed: list[Found]) -> list[Found]:
        return [] if sniffed and _saved_model(search, folder) else sniffed


def _is_another_model(search: Search, path: PurePath) -> bool:
    if search.store.is_folder(path):
        return search.has_model_in(path)
    return search.store.is_file(path) and search.format_of(path) is not None


def _format_in(search: Search) -> Format:
    """The row of the search's table that this finder serves."""
    return next(row for row in search.table.formats if isinstance(row.find, CheckpointFinder))


def _is_table(search: Search, path: PurePath) -> bool:
    return search.store.is_file(path) and search.format_of(path) is _format_in(search)


def _checkpoint_at(search: Search, table: PurePath) -> Found:
    """The checkpoint whose index, or whose only or first V1 file, is `table`."""
    shard_number = V1_SHARD.search(table.name)
    suffix = shard_number[0] if shard_number else INDEX
    graph = table.parent / f"{table.name.removesuffix(suffix)}.meta"
    return Found(
        format=_format_in(search),
        path=table,
        suffix=suffix,
        is_sharded=shard_number is not None,
        described_by=(graph, table.parent / STATE_FILE),
    )


def _by_prefix(search: Search, folder: PurePath, stem: str) -> Found | None:
    """The bundle or V1 checkpoint that a saver would have written, given this name."""
    store = search.store
    if "?" in stem:
        stem = V1_SHARD.sub("", stem)
    index, prefix = folder / f"{stem}{INDEX}", folder / stem
    if store.is_file(index):
        return _checkpoint_at(search, index)
    if store.is_file(prefix):
        return _checkpoint_at(search, prefix) if _is_table(search, prefix) else None
    if store.is_folder(prefix):
        return None
    named = [path for path in store.children(folder) if V1_SHARD.sub("", path.name) == stem]
    shards = list(filter(store.is_file, named))
    shard_counts = {path.name.rpartition("-")[2] for path in shards}
    if len(shard_counts) > 1:
        raise SourceError(f"several saves share that name. Pass one shard:{listing(shards)}")
    return _checkpoint_at(search, shards[0]) if shards else None


def _from_file(search: Search, file: PurePath) -> Found | None:
    """The checkpoint that a state file, an index or a graph stands for."""
    head, folder = search.store.head(file), file.parent
    if starts.is_state_file(head):
        return search.in_folder(folder, [CheckpointFinder(state_file=file)])
    if file.name.endswith(INDEX):  # The name ".index" has no `suffix`.
        return _checkpoint_at(search, file)
    if file.name.endswith(".meta") or starts.is_meta_graph(head):
        stem = "" if file.name == ".meta" else file.stem
        if found := _by_prefix(search, folder, stem):
            return found
    if starts.is_saved_model(head) or file.suffix in _GRAPH_SUFFIXES:
        format = search.format_of(file)
        if format is None or format.rank > Rank.SINGLE_FILE:
            return _saved_model(search, folder)
    return None


def _saved_model(search: Search, folder: PurePath) -> Found | None:
    return _by_prefix(search, folder / "variables", "variables")


def _indexes_with_data(search: Search, folder: PurePath) -> list[PurePath]:
    """A damaged index still counts by its name, but other programs use `.index` too."""
    shards = [path.name for path in search.store.children(folder) if ".data-" in path.name]
    stems = {name.rpartition(".data-")[0] for name in shards}
    shown = [stem for stem in stems if stem in _NAMELESS_STEMS or not stem.startswith(".")]
    return list(filter(search.store.is_file, (folder / f"{stem}{INDEX}" for stem in shown)))


def _owner_of_assets(search: Search, folder: PurePath) -> str:
    """A sentence that points from a SavedModel's or Hub module's assets to it, or nothing."""
    if not folder.name and isinstance(folder, Path):
        folder = folder.absolute()
    if folder.name in _ASSET_FOLDERS and _saved_model(search, folder.parent):
        return f" These are a model's assets; pass the model's folder, {quote(folder.parent)}."
    return ""


def _explain_folder(search: Search, folder: PurePath) -> SourceError | None:
    if pointer := _owner_of_assets(search, folder):
        return SourceError(f"found no checkpoint in {quote(folder)}.{pointer}")
    store = search.store
    entries = visible(store, folder)
    wrapped = entries if len(entries) == 1 else []
    for home in (folder, *wrapped):
        for file in store.files_in(home):
            stem = names.stem_of(file.name)
            is_hidden = stem.startswith(".") and stem not in _NAMELESS_STEMS
            if DATA_SHARD.search(file.name) and not is_hidden:
                return names.missing_index(store, home, stem)
    return None
