"""The files of one model: an HDF5 file, the shards that an index lists, or a `.keras` archive."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.text import quote
from lightconv.locate.folder import Folder
from lightconv.locate.shard_index import OTHER_SHARDS
from lightconv.locate.source import Source
from lightconv.storage.signatures import is_zip

if TYPE_CHECKING:
    from lightconv.formats.keras.hdf5 import Groups

CONFIG, METADATA = "config.json", "metadata.json"
WEIGHTS = ("model.weights.h5", "model.weights.json")
"""What a `.keras` calls its weights: one file, or the index of several."""
KERAS_SHARD = re.compile(r"(?P<stem>.*)_(?P<number>\d{5})\.weights\.h5")
"""Keras names the shards of `model.weights.json` `model_00000.weights.h5` and so on."""


def read_hdf5(source: Source) -> Catalog:
    from lightconv.formats.keras import legacy

    catalog = Catalog("hdf5", source.label)
    groups = _read_files(catalog, [source.main])
    if _is_keras_shard(source.path.name, groups) or legacy.is_shard(catalog, groups):
        reason = f"{quote(source.path.name)} is one shard, and no index beside it lists it"
        catalog.unread[OTHER_SHARDS] = Unread(reason, prefix="")
    return catalog


def read_sharded(source: Source) -> Catalog:
    catalog = Catalog("hdf5", source.label)
    _read_shards(catalog, source.main, source.folder)
    return catalog


def read_keras(source: Source) -> Catalog:
    """`source.main` is the zip, or the weights in a folder."""
    is_zipped = is_zip(source.folder.head(source.path.name))
    folder = source.unzipped() if is_zipped else source.folder
    name = next(filter(folder.has, WEIGHTS)) if is_zipped else source.path.name
    catalog = Catalog("keras", source.label, has_checksums=is_zipped)
    files = folder.fetch([CONFIG, name])
    config_text = files[CONFIG].read_all()
    if name.endswith(".json"):
        _read_shards(catalog, files[name], folder, config_text)
    else:
        _read_files(catalog, [files[name]], config_text)
    return catalog


def _is_keras_shard(name: str, groups: Groups) -> bool:
    """Later shards lack the model's own group. A file that has it is numbered by its epoch."""
    numbered = KERAS_SHARD.fullmatch(name)
    if numbered is None or not any(path.endswith("/vars") for path in groups):
        return False
    return numbered["number"] == "00000" or "vars" not in groups


def _read_files(
    catalog: Catalog, files: Sequence[Blob], config_text: bytes | None = None
) -> Groups:
    from lightconv.formats.keras import weights  # Every command imports this module, but not that.

    return weights.read_into(catalog, files, config_text)


def _read_shards(
    catalog: Catalog, index: Blob, folder: Folder, config_text: bytes | None = None
) -> None:
    homes = _weight_map(index)
    shards = folder.require(sorted({name for names in homes.values() for name in names}))
    groups = _read_files(catalog, list(shards.values()), config_text)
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
