"""An HDF5 file or its shards as a catalog, with what Keras's layouts say of each tensor."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.core.role import Role
from lightconv.formats.keras import config, hdf5, legacy, positional, state
from lightconv.formats.keras.config import Node
from lightconv.formats.keras.entries import joined
from lightconv.formats.keras.hdf5_library import Library


def read_into(catalog: Catalog, files: Sequence[Blob], config_text: bytes = b"") -> set[str]:
    """Fill `catalog`, and return the paths of all groups. `config_text` is a `.keras` file's."""
    with closing(Library()) as library:  # It starts again if a chunked dataset is read.
        shards = {blob: hdf5.read_into(catalog, blob, library) for blob in files}

    object_names: dict[str, str] = {}
    for blob, groups in shards.items():
        root = legacy.layers_group(groups)
        if root is None:
            for path, name in positional.object_names(groups).items():
                object_names[path] = name or object_names.get(path, "")
            continue
        model = _model(catalog, str(groups[""].get("model_config", "")))
        _record(catalog, legacy.findings(catalog, groups, root, model, blob), model)
        variables = legacy.variables(groups, root)
        _record_averages(catalog, state.averages_by_name(catalog.tensors, variables))

    if object_names:
        model = _model(catalog, config_text)
        _record(catalog, positional.findings(catalog.tensors.values(), object_names, model), model)
        if model and state.uses_averages(config_text):
            _record_averages(catalog, state.averages_by_position(catalog.tensors, model))
    return {path for groups in shards.values() for path in groups}


def _model(catalog: Catalog, config_text: str | bytes) -> Node | None:
    model = config.parse_json(config_text)
    if config_text and model is None:
        catalog.notices.append(
            f"The config in {catalog.label} does not parse, so layers are known by name alone."
        )
    return model


def _record(catalog: Catalog, findings: Iterable[state.Finding], model: Node | None) -> None:
    """Set each role and state, and list the tensors in the order of the model's layers."""
    nodes = model.descendants() if model else ()
    places = {node.layer.name: place for place, node in enumerate(nodes)}

    def place_of(finding: state.Finding) -> int:
        _, role = finding
        name = role.layer.name if isinstance(role, Role) and role.layer else ""
        while name and name not in places:  # A layer within a custom one goes where that is.
            name = name.rpartition("/")[0]
        return places.get(name, len(places))

    for name, finding in sorted(findings, key=place_of):
        tensor = catalog.tensors.pop(name)
        if isinstance(finding, Role):
            alias = joined(finding.layer.name if finding.layer else "", finding.part)
            aliases = () if alias == name else (alias,)
            catalog.tensors[name] = tensor._replace(role=finding, aliases=aliases)
        else:
            catalog.tensors[name] = tensor._replace(state=finding)


def _record_averages(catalog: Catalog, averages: Mapping[str, str]) -> None:
    for name, owner in averages.items():
        catalog.tensors[name] = catalog.tensors[name]._replace(
            state=state.AVERAGE, average_of=owner
        )
