"""Listing the constants of every subgraph, in the order in which operators read them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from lightconv.core import limits
from lightconv.core.blob import Readable
from lightconv.core.catalog import Catalog
from lightconv.formats.tflite import roles
from lightconv.formats.tflite.constants import Constants
from lightconv.formats.tflite.flatbuffer import FlatBuffer
from lightconv.formats.tflite.graph import Graph, operator_kind
from lightconv.formats.tflite.roles import Subgraph
from lightconv.formats.tflite.schema import ModelField
from lightconv.locate.source import Source


def read(source: Source) -> Catalog:
    """List each tensor that has data, with its role. None of that data is read."""
    file = source.main
    with file.open() as handle:
        subgraphs = list(_subgraphs(handle))
        roles_by_place = roles.roles(subgraphs)

    catalog = Catalog("tflite", source.label)
    namesakes = Counter(
        tensor.name for subgraph in subgraphs for tensor in subgraph.constants.values()
    )
    for subgraph in subgraphs:
        operands = set(roles.operands(subgraph))
        for index in _reading_order(subgraph):
            tensor = subgraph.constants[index]
            if not tensor.name or namesakes[tensor.name] > 1:
                tensor = tensor._replace(name=f"{tensor.name}#{subgraph.number}.{index}")
            if role := roles_by_place.get((subgraph.number, index)):
                tensor = tensor._replace(role=role, aliases=(roles.full_name(role),))
            elif index in operands:
                tensor = tensor._replace(is_operand=True)
            catalog.add(tensor, file)
    catalog.order = list(catalog.tensors)
    return catalog


def _subgraphs(handle: Readable) -> Iterator[Subgraph]:
    flatbuffer = FlatBuffer(handle)
    model = flatbuffer.root()
    kinds = [operator_kind(code) for code in model.tables(ModelField.OPERATOR_CODES)]
    constants = Constants(flatbuffer, model)
    if not model.vector(ModelField.SUBGRAPHS, "I").count:
        raise handle.file.damaged("it begins like a TFLite model, but has no subgraph")

    tensors = 0
    for number, record in enumerate(model.tables(ModelField.SUBGRAPHS)):
        graph = Graph(record, kinds)
        tensors += len(graph.tensors)
        limits.TENSORS.check(tensors, handle.file.label)
        found = enumerate(map(constants.tensor, graph.tensors))
        by_index = {index: tensor for index, tensor in found if tensor}
        yield Subgraph(number=number, graph=graph, constants=by_index)


def _reading_order(subgraph: Subgraph) -> list[int]:
    """The indexes of its constants. Those that no operator reads come last."""
    read = [index for operator in subgraph.graph.operators for index in operator.inputs]
    ordered = dict.fromkeys([*read, *subgraph.constants])
    return [index for index in ordered if index in subgraph.constants]
