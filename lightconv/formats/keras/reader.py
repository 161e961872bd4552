"""The files of one model: an HDF5 file, the shards that an index lists, or a `.keras` archive."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.role import Role
from lightconv.core.text import examples, quote
from lightconv.errors import SourceError
from lightconv.formats.keras import (
    CONFIG,
    KERAS_SHARD,
    METADATA,
    WEIGHTS,
    config,
    hdf5,
    legacy,
    positional,
    recording,
    state,
)
from lightconv.formats.keras.config import Config
from lightconv.formats.keras.hdf5 import Groups
from lightconv.formats.keras.hdf5_library import Library
from lightconv.locate.folder import Folder
from lightconv.locate.format import Source
from lightconv.locate.shard_index import OTHER_SHARDS
from lightconv.storage.signatures import is_zip

_MOST_CONFIGS = 64


class _Archived(NamedTuple):
    """What a `.keras` holds beside its weights."""

    config: bytes
    version: str


def read_hdf5(source: Source) -> Catalog:
    catalog = Catalog("hdf5", source.label)
    groups = _read_files(catalog, source, [source.main])
    if _is_keras_shard(source.path.name, groups) or legacy.is_shard(catalog, groups):
        reason = f"{quote(source.path.name)} is one shard, and no index beside it lists it"
        catalog.unread[OTHER_SHARDS] = Unread(reason, prefix="")
    return catalog


def read_sharded(source: Source) -> Catalog:
    catalog = Catalog("hdf5", source.label)
    _read_shards(catalog, source, source.main, source.folder)
    return catalog


def read_keras(source: Source) -> Catalog:
    """`source.main` is the zip, or the weights in a folder."""
    is_zipped = is_zip(source.folder.head(source.path.name))
    folder = source.unzipped() if is_zipped else source.folder
    name = next(filter(folder.has, WEIGHTS)) if is_zipped else source.path.name
    catalog = Catalog("keras", source.label, has_checksums=is_zipped)
    files = folder.fetch([CONFIG, METADATA, name])
    archived = _Archived(files[CONFIG].read_all(), _version_in(files[METADATA]))
    if name.endswith(".json"):
        _read_shards(catalog, source, files[name], folder, archived)
    else:
        _read_files(catalog, source, [files[name]], archived)
    return catalog


def _version_in(metadata: Blob) -> str:
    found = re.search(rb'"keras_version":\s*"([\w.-]{1,40})"', metadata.read_all())
    return found[1].decode() if found else ""


def _is_keras_shard(name: str, groups: Groups) -> bool:
    """Later shards lack the model's own group. A file that has it is numbered by its epoch."""
    numbered = KERAS_SHARD.fullmatch(name)
    if numbered is None or not any(path.endswith("/vars") for path in groups):
        return False
    return numbered["number"] == "00000" or "vars" not in groups


def _read_files(
    catalog: Catalog, source: Source, files: Sequence[Blob], archived: _Archived | None = None
) -> Groups:
    """Fill `catalog`, and return all groups."""
    with closing(Library()) as library:  # It starts again if a chunked dataset is read.
        shards = {blob: hdf5.read_into(catalog, blob, library) for blob in files}
        catalog.annotator = _Hdf5Model(catalog, source, library, shards, archived)

    # These stayed until now, so that their neighbours were given the right roles.
    for name in catalog.unread:
        catalog.tensors.pop(name, None)
    return {path: group for groups in shards.values() for path, group in groups.items()}


class _Hdf5Model(recording.KerasAnnotator):
    """It gives the tensors their roles at once, and again if a config turns up beside them."""

    def __init__(
        self,
        catalog: Catalog,
        source: Source,
        library: Library,
        shards: dict[Blob, Groups],
        archived: _Archived | None,
    ) -> None:
        super().__init__(catalog, None)
        self._source, self._library = source, library
        self._by_name: dict[Blob, tuple[Groups, str]] = {}
        """The files that list their variables' names, each with the group that does."""
        self._object_names: dict[str, str] = {}
        self._config_name, self._is_damaged = CONFIG, False
        text: str | bytes | None = archived.config if archived else None
        saved_by = {"keras_version": archived.version if archived else "", "backend": ""}
        for blob, groups in shards.items():
            root = legacy.layers_group(groups)
            if root is not None:
                self._by_name[blob] = groups, root
                self._config_name = "model_config"
                text = str(groups[""].pop("model_config", "")) or text
                saved_by = legacy.saved_by(groups, root)
            for path, name in positional.object_names(groups).items() if root is None else ():
                self._object_names[path] = name or self._object_names.get(path, "")
        self._has_own_config = text is not None
        self._is_positional = bool(self._object_names) or archived is not None
        try:
            content = None if text is None else json.loads(text, object_hook=config.interned)
        except (ValueError, RecursionError):
            content, self._is_damaged = None, True
        self._record(config.parse(content, **saved_by))

    def close(self) -> None:
        self._library.close()

    def name_layers(self) -> None:
        if self._is_damaged:
            reason = "the classes and settings of the layers, whose JSON is damaged"
            self.catalog.unread[self._config_name] = Unread(reason)
        if self._has_own_config or not (self._by_name or self._is_positional):
            return
        fitting = {name: one for name, one in _configs_beside(self._source) if self._fits(one)}
        stem = self._source.path.name.partition(".")[0]
        chosen = [name for name in fitting if name.partition(".")[0] == stem] or list(fitting)
        if len(chosen) == 1:
            self._record(fitting[chosen[0]])
            self.catalog.notices.append(f"The layers are those of {quote(chosen[0])}.")
        elif chosen:
            self.catalog.notices.append(
                f"The configs {examples(chosen)} all fit these weights, so none is used. "
                f"To use one, name it {quote(f'{stem}.json')}."
            )

    def _findings(self, model: Config | None) -> Iterator[state.Finding]:
        catalog = self.catalog
        for blob, (groups, root) in self._by_name.items():
            yield from legacy.findings(catalog, groups, root, model, blob)
        if self._is_positional:
            tensors = list(catalog.tensors.values())
            yield from positional.findings(tensors, catalog.unread, self._object_names, model)

    def _record(self, model: Config | None) -> None:
        self.model, catalog = model, self.catalog
        if self._is_positional:
            recording.record_positional(catalog, self._object_names, model)
        for blob, (groups, root) in self._by_name.items():
            recording.record(catalog, legacy.findings(catalog, groups, root, model, blob), model)
            variables = legacy.variables(groups, root)
            recording.record_averages(catalog, state.averages_by_name(catalog.tensors, variables))

    def _fits(self, model: Config) -> bool:
        """Whether each weight is one of the model's layers', each has its own, and sizes agree."""
        from lightconv.graph.shapes import fits_its_weights

        tensors = self.catalog.tensors
        found = self._findings(model)
        roles = [(tensors[name], role) for name, role in found if isinstance(role, Role)]
        layers = {node.layer.name for node in model.descendants() if not node.children}
        owners = [recording.owner_of(role, layers) for _, role in roles]
        if not owners or not all(owners) or recording.missing_layers(model, owners):
            return False
        graph = recording.graph_of(model, roles, self.catalog.label)
        return graph is not None and all(map(fits_its_weights, graph.nodes))


def _configs_beside(source: Source) -> Iterator[tuple[str, Config]]:
    """The Keras configs among the JSON files in its folder, by their names."""
    folder = source.folder
    usual = [f"{source.path.name.partition('.')[0]}.json", "model.json"]
    listed = sorted(name for name in folder.neighbours if name.lower().endswith(".json"))
    for name in list(dict.fromkeys([*usual, *listed]))[:_MOST_CONFIGS]:
        with suppress(SourceError):
            if folder.has(name) and b"class_name" in folder.head(name):
                model = config.parse_json(folder.blob(name).read_all())
                yield from [(name, model)] if model else []


def _read_shards(
    catalog: Catalog, source: Source, index: Blob, folder: Folder, archived: _Archived | None = None
) -> None:
    homes = _weight_map(index)
    shards = folder.require(sorted({name for names in homes.values() for name in names}))
    groups = _read_files(catalog, source, list(shards.values()), archived)
    present = {*groups, *catalog.tensors, *catalog.unread}
    for key in homes:
        # Keras lists `/layers/dense/vars`. transformers has the model's name before the slash.
        if key not in present and key.partition("/")[2] not in present:
            raise index.damaged(f"it lists {quote(key)}, which is in none of the shards")


def _weight_map(index: Blob) -> dict[str, list[str]]:
    """The shards of each variable or, in Keras's index, of each group of variables."""
    text = index.read_all()
    try:
        homes = json.loads(text)["weight_map"]
        lists = {key: [home] if isinstance(home, str) else [*home] for key, home in homes.items()}
    except (ValueError, RecursionError, TypeError, KeyError, AttributeError):
        lists = {}
    if not lists or not all(isinstance(name, str) for names in lists.values() for name in names):
        raise index.damaged("its JSON is truncated, or its weight_map does not list files")
    return lists
