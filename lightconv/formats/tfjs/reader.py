"""Listing the weights of a layers model, a graph model or a bare manifest."""

from __future__ import annotations

from collections.abc import Mapping

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.core.role import Role
from lightconv.errors import DamagedError
from lightconv.formats.keras import config, named
from lightconv.formats.operators.layers import full_name
from lightconv.formats.tfjs import manifest, shards
from lightconv.formats.tfjs.manifest import Manifest
from lightconv.locate.source import Source


def read(source: Source) -> Catalog:
    """List every weight. Shards that are missing or do not fit become the catalog's faults."""
    file, folder = source.main, source.folder
    model = manifest.parse(file)
    present = [path for group in model.groups for path in group.paths if folder.has(path)]
    if not source.listing_only:
        folder.fetch(present)  # An archive is then unpacked in one pass.

    catalog = Catalog("tfjs", source.label)
    for group in model.groups:
        tensors, faults = shards.place(group, folder, file.label)
        catalog.faults += faults
        for tensor in tensors:
            catalog.add(tensor, file)

    match model.topology:
        case {"node": _} as graph:
            _describe_graph(catalog, graph, model, file)
        case {"model_config": keras_model} | ({"class_name": _} as keras_model):
            _describe_layers(catalog, keras_model)
    return catalog


def _describe_layers(catalog: Catalog, keras_model: object) -> None:
    weights = [name for name, tensor in catalog.tensors.items() if not tensor.state]
    _set_roles(catalog, named.roles(weights, config.parse(keras_model)))


def _describe_graph(catalog: Catalog, topology: object, model: Manifest, file: Blob) -> None:
    # These load protobuf.
    from lightconv.formats.tfjs.graph_model import GraphModel
    from lightconv.formats.tfjs.graphdef import graph_of

    constants = {
        entry.tensor.name: entry.tensor._replace(dtype=entry.original_dtype)
        for group in model.groups
        for entry in group.entries
    }
    try:
        graph = GraphModel(graph_of(topology, file), constants, file.label)
    except DamagedError as error:
        catalog.notices.append(f"Layouts go by names alone where the graph cannot be read: {error}")
        return
    catalog.order = graph.order()
    catalog.tensors = {
        name: catalog.tensors[name]._replace(is_operand=name in graph.operands)
        for name in catalog.order
    }
    _set_roles(catalog, graph.roles())


def _set_roles(catalog: Catalog, roles: Mapping[str, Role]) -> None:
    for name, role in roles.items():
        alias = full_name(role)
        aliases = (alias,) if alias and alias != name else ()
        catalog.tensors[name] = catalog.tensors[name]._replace(role=role, aliases=aliases)
