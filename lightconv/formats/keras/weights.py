"""One or more HDF5 files as a catalog, with what Keras's layouts say of each tensor."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.core.role import Role
from lightconv.formats.keras import config, hdf5, legacy, positional, state
from lightconv.formats.keras.hdf5_library import Library


def read_into(catalog: Catalog, files: Sequence[Blob], config_text: bytes = b"") -> None:
    """Fill `catalog` from a weights file or its shards. `config_text` is a `.keras` file's."""
    contents = hdf5.Contents()
    library = Library()
    try:
        for blob in files:
            hdf5.read_into(catalog, contents, blob, library)
    finally:
        library.close()  # It starts again if a chunked dataset is read.

    text = config_text or str(contents.groups[""].get("model_config", ""))
    model = config.parse_json(text)
    if text and model is None:
        catalog.notices.append(
            f"The config in {catalog.label} does not parse, so its layers' classes are unknown."
        )
    root = legacy.layers_group(contents)
    if root is not None:
        _record(catalog, legacy.findings(catalog, contents, root, model, files[0]))
    elif names := positional.object_names(contents.groups):
        _record(catalog, positional.findings(catalog.tensors.values(), names, model))


def _record(catalog: Catalog, findings: Iterable[state.Finding]) -> None:
    for name, finding in list(findings):
        tensor = catalog.tensors[name]
        if not isinstance(finding, Role):
            catalog.tensors[name] = tensor._replace(state=finding)
        elif finding.layer and finding.layer.name:
            alias = f"{finding.layer.name}/{finding.part}"
            catalog.tensors[name] = tensor._replace(role=finding, aliases=(alias,))
        else:
            catalog.tensors[name] = tensor._replace(role=finding, aliases=(finding.part,))
