"""Listing the constants of every subgraph, in the order in which operators read them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from lightconv.core import limits
from lightconv.core.blob import Readable
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.role import Role
from lightconv.core.tensor import Tensor
from lightconv.formats.operators import layers
from lightconv.formats.operators.feature_maps import FeatureMaps
from lightconv.formats.tflite.absent import absent_weights
from lightconv.formats.tflite.constants import Constants, as_interpreted
from lightconv.formats.tflite.flatbuffer import FlatBuffer
from lightconv.formats.tflite.graph import Graph, Place, operator_kind
from lightconv.formats.tflite.operands import is_initial_state, is_operand
from lightconv.formats.tflite.operators import reading
from lightconv.formats.tflite.schema import ModelField
from lightconv.formats.tflite.steps import step
from lightconv.locate.source import Source

_UNEXPLAINED = Role(outputs_first=True)
"""The converter moves a kernel's axes and keeps its name, so the name must not decide a layout."""


def read(source: Source) -> Catalog:
    """List each tensor that has data, with its role. None of that data is read."""
    catalog = Catalog("tflite", source.label)
    tensors: dict[Place, Tensor] = {}
    readings: list[layers.Reading[Place]] = []
    with source.main.open() as handle:
        subgraphs = list(_subgraphs(handle))
        graphs = [graph for graph, _ in subgraphs]
        for graph, constants in subgraphs:
            tensors.update(_in_reading_order(graph, constants))
            maps = FeatureMaps(partial(step, graphs, graph, constants))
            found = (reading(graph, operator, constants, maps) for operator in graph.operators)
            readings += filter(None, found)
            for index, reason in absent_weights(graph, constants):
                name = graph.name(index) or f"#{graph.number}.{index}"
                catalog.unread[name] = Unread(reason)
    stored_names = {place: tensor.name for place, tensor in tensors.items()}
    roles = layers.roles(readings, stored_names, has_batch_norms=False)

    namesakes = Counter(stored_names.values())
    for (number, index), tensor in tensors.items():
        if not tensor.name or namesakes[tensor.name] > 1:
            tensor = tensor._replace(name=f"{tensor.name}#{number}.{index}")
        if role := roles.get((number, index)):
            tensor = tensor._replace(role=role, aliases=(layers.full_name(role),), is_operand=False)
        elif len(tensor.shape) > 1 and not tensor.is_operand:
            tensor = tensor._replace(role=_UNEXPLAINED)
        catalog.add(tensor, source.main)
    catalog.check_repeats(source.main.size)
    catalog.order = list(catalog.tensors)
    catalog.trace = partial(layers.add_copies, catalog, source.main)
    return catalog


def _subgraphs(handle: Readable) -> Iterator[tuple[Graph, dict[int, Tensor]]]:
    """Each subgraph, with its constants by index and under their stored names."""
    flatbuffer = FlatBuffer(handle)
    model = flatbuffer.root()
    kinds = [operator_kind(code) for code in model.tables(ModelField.OPERATOR_CODES)]
    constants = Constants(flatbuffer, model)
    if not model.vector(ModelField.SUBGRAPHS, "I").count:
        raise handle.file.damaged("it begins like a TFLite model, but has no subgraph")

    tensors = 0
    for number, record in enumerate(model.tables(ModelField.SUBGRAPHS)):
        graph = Graph(number, record, kinds)
        tensors += len(graph.tensors)
        limits.TENSORS.check(tensors, handle.file.label)
        found = enumerate(constants.tensor(record, graph) for record in graph.tensors)
        yield (
            graph,
            {index: as_interpreted(tensor, index, graph) for index, tensor in found if tensor},
        )


def _in_reading_order(graph: Graph, constants: Mapping[int, Tensor]) -> dict[Place, Tensor]:
    """The constants, with the operands marked. Those that no operator reads come last."""
    inputs = [index for operator in graph.operators for index in operator.inputs]
    ordered = {}
    for index in dict.fromkeys([*inputs, *constants]):
        if tensor := constants.get(index):
            ordered[graph.number, index] = tensor._replace(
                is_operand=is_operand(tensor, index, graph),
                state="state of a stateful layer" if is_initial_state(index, graph) else "",
            )
    return ordered
