"""Listing a tree of arrays: from msgpack, from Orbax's metadata, or from both."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.tensor import Tensor
from lightconv.core.text import printable, quote, valid_name
from lightconv.errors import SourceError, needs_extra
from lightconv.formats.jax import folders, tree
from lightconv.formats.jax.tree import Keys, Leaf, Plain, Reference
from lightconv.locate import shard_index
from lightconv.locate.folder import Folder
from lightconv.locate.format import Source
from lightconv.storage.store import Store

_COMMITTED = "commit_success.txt"
_WITHOUT_ARRAYS = {
    **dict.fromkeys(("Dict", "List", "Tuple", "NamedTuple"), "an empty container"),
    "None": "None",
    "string": "text",
}
"""Such types of a leaf, with what they are."""
_TREE_HANDLER = re.compile(r"PyTree|Standard")
_HANDLER_WITHOUT_WEIGHTS = re.compile(r"Json|Proto|Random|Grain|Dataset|Iter|Metrics")


@dataclass
class _Tree:
    """The leaves of one tree, and how the arrays that they refer to were written."""

    file: Blob
    """What lists the leaves."""
    start: str = ""
    """The subfolder that it lies in, with its slash."""
    leaves: dict[Keys, Leaf] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)


def read_msgpack(source: Source) -> Catalog:
    """List one of Flax's files."""
    catalog = Catalog("flax", source.label)
    _add_file(source.main, source.folder, catalog)
    return catalog


def read_shards(source: Source) -> Catalog:
    """List the files that an index names."""
    catalog = Catalog("flax", source.label)
    shard_index.read_shards(source, catalog, lambda file: _add_file(file, source.folder, catalog))
    return catalog


def read_folder(source: Source) -> Catalog:
    """List a checkpoint's folder. If it has several trees, their names begin with the items'."""
    folder = source.folder
    catalog = Catalog("orbax", printable(folder.path))
    _require_finished(source)
    is_of_items = source.path.name == folders.STEP_METADATA
    starts = list(_items(_json(source.main), folder, catalog)) if is_of_items else [""]
    for start in starts:
        _add(_tree_in(folder, start), start if len(starts) > 1 else "", folder, catalog)
    catalog.check_repeats(sum(file.size for file in folder.fetched.values()))
    if list(folder.fetched) == [folder.path / folders.AGGREGATE]:
        catalog.format, catalog.label = "flax", source.label  # It only has the name of a part.
    return catalog


def _add_file(file: Blob, folder: Folder, catalog: Catalog) -> None:
    _add(_Tree(file, leaves=dict(tree.leaves(file))), "", folder, catalog)


def _json(file: Blob) -> dict[str, Any]:
    return shard_index.json_object(file.read_all(), file)


def _require_finished(source: Source) -> None:
    """A save ends with a rename, or where folders cannot be renamed, with a time and a file."""
    path = source.folder.path
    whole = Path(os.path.abspath(path)) if isinstance(path, Path) and not source.archives else path
    if any(_is_unfinished(folder, source.store) for folder in (whole, whole.parent)):
        raise SourceError(
            f"{printable(path)} is an unfinished save, so any of its arrays may be "
            "incomplete. Wait for it to end, or pass an earlier step."
        )


def _is_unfinished(folder: PurePath, store: Store) -> bool:
    if folders.TEMPORARY.search(folder.name):
        return True
    if not store.is_file(folder / folders.STEP_METADATA):
        return False
    step = _json(store.blob(folder / folders.STEP_METADATA))
    is_begun = step.get("init_timestamp_nsecs") and not step.get("commit_timestamp_nsecs")
    return bool(is_begun) and not store.is_file(folder / _COMMITTED)


def _items(step: Mapping[str, Any], folder: Folder, catalog: Catalog) -> Iterator[str]:
    """The subfolders of a save that hold trees. The others are noted in `catalog`."""
    handlers = step.get("item_handlers")
    if not isinstance(handlers, dict):
        raise folder.missing(folders.TREE_METADATA)
    for item, handler in handlers.items():
        kind = str(handler).rpartition(".")[2]
        if _TREE_HANDLER.search(kind) or folder.has(f"{item}/{folders.TREE_METADATA}"):
            yield f"{item}/"
        elif _HANDLER_WITHOUT_WEIGHTS.search(kind):
            catalog.skipped[item] = f"an item of {quote(kind)}, which holds no weights"
        else:
            catalog.unread[item] = Unread(
                f"an item of {quote(kind)}, which is not read", f"{item}/"
            )


def _tree_in(folder: Folder, start: str) -> _Tree:
    """Early Orbax wrote both files, and kept some arrays in the msgpack."""
    aggregate, listing = start + folders.AGGREGATE, start + folders.TREE_METADATA
    leaves = dict(tree.leaves(folder.blob(aggregate))) if folder.has(aggregate) else {}
    if leaves and not folder.has(listing):
        return _Tree(folder.blob(aggregate), start, leaves)
    file = folder.blob(listing)
    metadata = _json(file)
    for keys, kind, is_aggregated in _entries(metadata, file):
        if kind in _WITHOUT_ARRAYS:
            leaves[keys] = Plain(_WITHOUT_ARRAYS[kind])
        elif not is_aggregated:
            leaves[keys] = Reference(".".join(keys))
        elif keys not in leaves:
            leaves[keys] = Unread(f"it belongs in {quote(aggregate)}, and is not there")
    return _Tree(file, start, leaves, metadata)


def _entries(metadata: Mapping[str, Any], file: Blob) -> Iterator[tuple[Keys, str, bool]]:
    """Each leaf's keys and type, and whether it lies in the msgpack."""
    try:
        for entry in metadata["tree_metadata"].values():
            keys = tuple(_name(part["key"]) for part in entry["key_metadata"])
            value = entry["value_metadata"]
            yield keys, str(value["value_type"]), bool(value["skip_deserialize"])
    except (KeyError, TypeError, AttributeError):
        raise file.damaged("it does not list the leaves of a tree") from None


def _name(key: object) -> str:
    return valid_name(str(key))


def _add(listed: _Tree, prefix: str, folder: Folder, catalog: Catalog) -> None:
    """Enter each leaf as a tensor, as skipped or as unread."""
    for keys, leaf in (listed.leaves | _referred_to(listed, folder)).items():
        name = prefix + "/".join(keys)
        if isinstance(leaf, Tensor):
            catalog.add_nested(leaf._replace(name=name), listed.file)
        elif isinstance(leaf, Unread):
            catalog.unread[name] = leaf
        elif isinstance(leaf, Plain):
            catalog.skipped[name] = f"{leaf.what}, which holds no weights"


def _referred_to(listed: _Tree, folder: Folder) -> dict[Keys, Leaf]:
    """The arrays that lie in Zarr."""
    places = {
        keys: leaf.folder for keys, leaf in listed.leaves.items() if isinstance(leaf, Reference)
    }
    if not places:
        return {}
    try:
        from lightconv.formats.jax import keyvalue, zarr
    except ImportError:
        raise needs_extra(
            printable(folder.path), "an Orbax checkpoint", "tensorstore", "jax"
        ) from None

    is_ocdbt = listed.metadata.get("use_ocdbt") or folder.has(listed.start + folders.MANIFEST)
    store = (keyvalue.Ocdbt if is_ocdbt else keyvalue.Files)(folder, listed.start)
    omits_fill = not listed.metadata.get("store_array_data_equal_to_fill_value")
    arrays = zarr.read(list(places.values()), store, omits_fill=omits_fill)
    return dict(zip(places, arrays, strict=True))
