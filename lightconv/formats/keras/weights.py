"""An HDF5 file or its shards as a catalog, with what Keras's layouts say of each tensor."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import closing

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.formats.keras import config, hdf5, legacy, positional, recording, state
from lightconv.formats.keras.config import Node
from lightconv.formats.keras.hdf5_library import Library


def read_into(
    catalog: Catalog, files: Sequence[Blob], config_text: bytes | None = None
) -> hdf5.Groups:
    """Fill `catalog`, and return all groups. `config_text` is a `.keras` file's."""
    with closing(Library()) as library:  # It starts again if a chunked dataset is read.
        catalog.close = library.close
        shards = {blob: hdf5.read_into(catalog, blob, library) for blob in files}
        _describe(catalog, shards, config_text)

    # These stayed until now, so that their neighbours were given the right roles.
    for name in catalog.unread:
        catalog.tensors.pop(name, None)
    return {path: group for groups in shards.values() for path, group in groups.items()}


def _describe(catalog: Catalog, shards: dict[Blob, hdf5.Groups], config_text: bytes | None) -> None:
    object_names: dict[str, str] = {}
    for blob, groups in shards.items():
        root = legacy.layers_group(groups)
        if root is None:
            for path, name in positional.object_names(groups).items():
                object_names[path] = name or object_names.get(path, "")
            continue
        model = _model(catalog, "model_config", str(groups[""].get("model_config", "")) or None)
        recording.record(catalog, legacy.findings(catalog, groups, root, model, blob), model)
        variables = legacy.variables(groups, root)
        recording.record_averages(catalog, state.averages_by_name(catalog.tensors, variables))

    if object_names or config_text is not None:
        model = _model(catalog, "config.json", config_text)
        recording.record_positional(catalog, object_names, model)


def _model(catalog: Catalog, name: str, config_text: str | bytes | None) -> Node | None:
    if config_text is None:
        return None
    try:
        return config.parse(json.loads(config_text))
    except (ValueError, RecursionError):
        reason = "the classes and settings of the layers, whose JSON is damaged"
        recording.record_unreadable(catalog, name, reason)
        return None
