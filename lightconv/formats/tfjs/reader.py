"""Listing the weights of a layers model, a graph model or a bare manifest."""

from __future__ import annotations

import posixpath
from functools import partial

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.errors import DamagedError
from lightconv.formats.keras import config, named, positional, recording
from lightconv.formats.operators.layers import add_copies, full_name
from lightconv.formats.tfjs import manifest, shards
from lightconv.formats.tfjs.manifest import Manifest
from lightconv.locate.source import Source


def read(source: Source) -> Catalog:
    """List every weight. Shards that are missing or do not fit become the catalog's faults."""
    file, folder = source.main, source.folder
    model = manifest.parse(file)
    present = [path for group in model.groups for path in group.paths if folder.has(path)]
    if not source.listing_only:
        for shard in folder.fetch(present).values():  # An archive is unpacked in one pass.
            with shard.open():
                pass  # From now on, it is an error if the shard changes.

    # Groups may list one shard again and again, and spell its path in many ways.
    sizes = [folder.size(path) for path in present]
    distinct = dict(zip(map(posixpath.normpath, present), sizes, strict=True))
    limits.REPEATS.check_ratio(sum(sizes), sum(distinct.values()), file.label)

    catalog = Catalog("tfjs", source.label)
    for group in model.groups:
        tensors, faults = shards.place(group, folder, file.label)
        catalog.faults += faults
        for tensor in tensors:
            catalog.add(tensor, file)

    match model.topology:
        case {"node": _} as graph:
            _describe_graph(catalog, graph, model, file)
        case {"model_config": keras_model, **others} | ({"class_name": _, **others} as keras_model):
            _describe_layers(catalog, keras_model, str(others.get("keras_version", "")))
    return catalog


def _describe_layers(catalog: Catalog, keras_model: object, version: str) -> None:
    model = config.parse(keras_model)
    weights = [name for name, tensor in catalog.tensors.items() if not tensor.state]
    places = list(map(positional.place_of, weights))
    if places and all(places):  # It was converted from a `.keras`, and keeps that file's paths.
        depth = max(len(keys) for keys, _ in filter(None, places))
        limits.OBJECT_DEPTH.check(depth, catalog.label)
        recording.record_positional(catalog, None, model)
    else:
        roles = named.as_written_by(named.roles(weights, model), version)
        recording.record(catalog, roles.items(), model)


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
    except DamagedError:
        reason = "the graph, which tells the layouts of the weights and is damaged"
        recording.record_unreadable(catalog, "modelTopology", reason)
        return
    catalog.order = graph.order()
    catalog.tensors = {
        name: catalog.tensors[name]._replace(is_operand=name in graph.operands)
        for name in catalog.order
    }
    for name, role in graph.roles().items():
        alias = full_name(role)
        aliases = (alias,) if alias and alias != name else ()
        catalog.tensors[name] = catalog.tensors[name]._replace(role=role, aliases=aliases)
    catalog.trace = partial(add_copies, catalog, file)
