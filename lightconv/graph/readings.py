"""What a graph tells of each weight: its use, what feeds its layer, and what that layer follows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from lightconv.graph import cells
from lightconv.graph import operations as ops
from lightconv.graph.flatten import FeatureMaps
from lightconv.graph.lifting import HAVE_BIASES, data_readers, is_channels_first, keeps_channels
from lightconv.graph.model import Graph, Node, Segment, Use, Value, Weight

_MAIN_PARTS = ("pointwise_kernel", "kernel", "depthwise_kernel", "W")
"""Of these, the first that a layer has gives its result."""
_OF_STATE = ("recurrent_", "projection_")
"""How the parts of a cell begin that take its state, and not its inputs."""
_MOST_STEPS = 16


class Reading(NamedTuple):
    """One node's use of one weight. The fields that `Role` shares are documented there."""

    node: Node
    part: str
    weight: Weight
    operation: ops.Operation
    flattened: tuple[Segment, ...] | None
    producer: str | None


def readings(graph: Graph) -> Iterator[Reading]:
    """Each weight of each node, in the order in which the nodes run."""
    maps = FeatureMaps(graph)
    producers: dict[Node, str] = {}
    for node in graph.nodes:
        if not node.weights:
            continue
        main = next((node.weights[part] for part in _MAIN_PARTS if part in node.weights), None)
        if main and isinstance(node.operation, HAVE_BIASES):
            producers[node] = main.name
            producers |= dict.fromkeys(_norms_after(node), main.name)
        for part, weight in node.weights.items():
            operation, use = _meaning(node, weight)
            has_producer = isinstance(operation, ops.Norm | ops.AddBias) or (
                isinstance(node.operation, HAVE_BIASES) and len(weight.shape) == 1
            )
            yield Reading(
                node=node,
                part=part,
                weight=weight._replace(use=use),
                operation=operation,
                flattened=()
                if part.startswith(_OF_STATE)
                else maps.taken_by(node, _features(weight)),
                producer=producers.get(node, "") if has_producer or use is Use.BIAS else None,
            )


def products(graph: Graph) -> dict[str, list[Node]]:
    """By stored name, the nodes that multiply by a matrix, or by a part of it."""
    found = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.operation, ops.Linear) and "kernel" in node.weights:
            found[node.weights["kernel"].name].append(node)
        elif isinstance(node.operation, ops.Matmul) and node.inputs and node.inputs[-1].stored:
            found[node.inputs[-1].stored.name].append(node)
    return found


def cut_biases(graph: Graph) -> Iterator[str]:
    """The stored tensors whose parts are biases, as the two rows of a GRU's are."""
    for node in graph.nodes:
        for value in node.inputs[1:] if isinstance(node.operation, ops.AddBias) else ():
            if value.stored and value.rank == 1:
                yield value.stored.name


def _meaning(node: Node, weight: Weight) -> tuple[ops.Operation, Use | None]:
    """The layer that a weight is part of, and its use, which what feeds a product can change."""
    is_as_in_tensorflow = weight.use is Use.DENSE and not weight.outputs_first
    if not is_as_in_tensorflow or not isinstance(node.operation, ops.Linear):
        return node.operation, weight.use
    if isinstance(_behind(node, (ops.Cast, ops.Reshape)), ops.OneHot):
        return node.operation, None  # This looks rows up, as a table does and as a dense layer may.
    if isinstance(_behind(node, (ops.Cast,)), ops.Cat):
        cell = cells.joined_cell(node)
        return cell, Use.LSTM if cell.function == "lstm" else Use.DENSE
    return node.operation, weight.use


def _behind(node: Node, through: tuple[type, ...]) -> ops.Operation | None:
    """The first operation before a node that is none of `through`."""
    source: Node | None = node
    for _ in range(_MOST_STEPS):
        source = source.inputs[0].node if source and source.inputs else None
        if source and not isinstance(source.operation, through):
            return source.operation
    return None


def _features(weight: Weight) -> int | None:
    """How many inputs the weight runs over, if it is a matrix or a vector that does."""
    if not weight.shape:
        return None
    return weight.shape[-1 if weight.outputs_first else 0]


def _norms_after(layer: Node) -> list[Node]:
    """The calls of the one norm that takes a layer's result as it is, channel by channel.

    A graph of TF1 calls it in each branch of a condition.
    """
    if layer.activation:
        return []
    channels = layer.output.size(-1)
    followers = []
    values = [layer.output]
    for value in values:  # It grows meanwhile.
        for reader in data_readers(value):
            is_on_the_way = reader.operation == ops.Control("switch") or (
                keeps_channels(reader, channels) and not is_channels_first(layer)
            )
            if is_on_the_way and len(values) < _MOST_STEPS:
                values += reader.outputs
            elif _normalises_channels(reader, value, is_channels_first(layer)):
                followers.append(reader)
            else:
                return []
    layers = {tuple(weight.name for weight in node.weights.values())[:1] for node in followers}
    return followers if len(layers) == 1 else []


def _normalises_channels(node: Node, value: Value, channels_first: bool) -> bool:
    if not isinstance(node.operation, ops.Norm) or node.inputs[0] is not value:
        return False
    last = (value.rank or 0) - 1 - node.time_dims
    return node.operation.dims in ([(1,)] if channels_first else [(-1,), (last,)])
