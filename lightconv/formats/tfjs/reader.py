"""Listing the weights of a layers model, a graph model or a bare manifest."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.catalog import Annotator, Catalog
from lightconv.errors import DamagedError
from lightconv.formats.keras import config, named, positional, recording
from lightconv.formats.tensorflow.operands import Uses
from lightconv.formats.tfjs import manifest, shards
from lightconv.formats.tfjs.manifest import Manifest
from lightconv.graph.model import Graph
from lightconv.locate.format import Source

if TYPE_CHECKING:
    from lightconv.formats.tfjs.graphdef import JsonGraph
    from lightconv.graph.excerpt import Excerpt, Request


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
        case {"node": _}:
            may_read = not catalog.faults and (file.seeks_cheaply or not source.listing_only)
            catalog.annotator = _GraphModel(catalog, model, file, may_read=may_read)
        case {"model_config": keras_model, **others} | ({"class_name": _, **others} as keras_model):
            _describe_layers(catalog, keras_model, others)
    return catalog


def _describe_layers(
    catalog: Catalog, keras_model: object, saved_by: Mapping[object, object]
) -> None:
    version = str(saved_by.get("keras_version", ""))
    # TensorFlow.js computes as that backend did, whichever one saved the model.
    backend = "tensorflow" if saved_by.get("backend") else ""
    model = config.parse(keras_model, keras_version=version, backend=backend)
    catalog.annotator = recording.KerasAnnotator(catalog, model)
    weights = [name for name, tensor in catalog.tensors.items() if not tensor.state]
    places = list(map(positional.place_of, weights))
    if places and all(places):  # It was converted from a `.keras`, and keeps that file's paths.
        depth = max(len(keys) for keys, _ in filter(None, places))
        limits.OBJECT_DEPTH.check(depth, catalog.label)
        recording.record_positional(catalog, None, model)
    else:
        roles = named.as_written_by(named.roles(weights, model), version)
        recording.record(catalog, roles.items(), model)


class _GraphModel(Annotator):
    """It marks the operands at once. Its methods import what they need."""

    def __init__(self, catalog: Catalog, model: Manifest, file: Blob, *, may_read: bool) -> None:
        from lightconv.formats.tfjs.graphdef import JsonGraph  # It loads protobuf.

        self._catalog, self._file, self._signature = catalog, file, model.signature
        unquantized = {
            listed.tensor.name: listed.tensor._replace(dtype=listed.original_dtype)
            for group in model.groups
            for listed in group.weights
        }
        integers = {name for name, tensor in unquantized.items() if tensor.dtype.name == "int32"}
        self._topology = JsonGraph(model.topology, file, integers, may_read=may_read)
        with suppress(DamagedError):  # Whatever needs the graph reports its damage.
            for name in _uses(self._topology).operands(unquantized):
                catalog.tensors[name] = catalog.tensors[name]._replace(is_operand=True)

    def graph(self) -> Graph:
        return self._graph

    def networks(self, request: Request) -> Iterator[Excerpt]:
        from lightconv.formats.tensorflow.excerpt import excerpt
        from lightconv.formats.tensorflow.leaves import Leaves

        leaves = Leaves(self._topology, {}, lambda key, node: self._catalog.tensors.get(key))
        yield excerpt(self._topology, leaves, request, self._topology.signature(self._signature))

    def name_layers(self) -> None:
        from lightconv.formats.operator_layers import name_layers
        from lightconv.formats.roles import add_evidence

        with self._catalog.reading_graph("modelTopology"):
            add_evidence(self._catalog, self._graph)
            name_layers(self._catalog, self._graph, {}, has_batch_norms=True)

    def describe(self) -> None:
        from lightconv.formats.operator_layers import add_copies

        add_copies(self._catalog, self._file)

    @cached_property
    def _graph(self) -> Graph:
        from lightconv.formats.tensorflow.graph import Translator

        graph = Translator(self._topology, self._catalog.tensors).translate()
        del self._topology  # It takes more memory than the graph.
        return graph


def _uses(graph: JsonGraph) -> Uses:
    """The converter puts a function's name before those of its nodes, so they are all distinct."""
    uses = Uses()
    for function in [None, *graph.functions()]:
        for node in graph.nodes(function):
            uses.add(node.name, node.op, node.sources)
    return uses
