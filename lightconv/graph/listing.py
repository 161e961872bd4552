"""A graph as plain data: what `inspect --graph` prints, and what `Checkpoint.graph` returns."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import EllipsisType

from lightconv.graph import operations as ops
from lightconv.graph.model import Graph, Node, Value

_NOT_SETTINGS = ("function", "is_opaque")
_OPERANDS = ("input", "other")
"""What PyTorch calls the first two arguments of a function."""


@dataclass(frozen=True, slots=True)
class ListedNode:
    """One call of a layer."""

    name: str
    """It is unique: a shared layer's second call is `NAME@2`."""
    operation: str
    inputs: list[str]
    """The nodes that it reads. A node's second output is `NAME:1`."""
    shape: list[int | None] | None
    """Of its first output, with None for a size that is free or unknown."""
    weights: list[str]
    """Their stored names."""
    settings: dict[str, object]


@dataclass(frozen=True)
class ListedGraph:
    """A model's layers in the order in which they run. Each input is a node too."""

    inputs: list[str]
    outputs: list[str]
    nodes: list[ListedNode]


def listed(graph: Graph) -> ListedGraph:
    """The nodes that lead to the graph's outputs."""
    nodes = graph.needed()
    names = dict(zip(nodes, _unique_names(nodes), strict=True))
    further_outputs = {
        value: f"{name}:{index}"
        for node, name in names.items()
        for index, value in enumerate(node.outputs[1:], start=1)
    }

    def names_of(values: list[Value]) -> list[str]:
        return [further_outputs.get(value) or names[value.node] for value in values if value.node]

    return ListedGraph(
        inputs=[names[node] for node in nodes if isinstance(node.operation, ops.Input)],
        outputs=names_of(graph.outputs),
        nodes=[
            ListedNode(
                name=names[node],
                operation=node.operation.name,
                inputs=names_of(node.inputs),
                shape=None if node.output.shape is None else list(node.output.shape),
                weights=_weights(node),
                settings=dict(_settings_of_node(node)),
            )
            for node in nodes
        ],
    )


def _unique_names(nodes: list[Node]) -> Iterator[str]:
    taken = {node.name for node in nodes}
    calls: Counter[str] = Counter()
    for node in nodes:
        calls[node.name] += 1
        name = node.name
        while calls[node.name] > 1 and (name := f"{node.name}@{calls[node.name]}") in taken:
            calls[node.name] += 1
        yield name


def _weights(node: Node) -> list[str]:
    """Its own, and those that it takes as an input."""
    as_inputs = [value.stored.name for value in node.inputs if value.stored and not value.node]
    return list(dict.fromkeys([*(weight.name for weight in node.weights.values()), *as_inputs]))


def _settings_of_node(node: Node) -> Iterator[tuple[str, object]]:
    yield from _settings(node.operation)
    for position, value in enumerate(node.inputs):
        if value.node is None and value.numbers is not None:
            name = _OPERANDS[position] if position < len(_OPERANDS) else f"argument_{position}"
            yield name, _plain(value.numbers if value.shape else value.numbers[0])
    if node.activation:
        yield "activation", node.activation.function
        yield from _settings(node.activation)
    if node.time_dims:
        yield "time_dims", node.time_dims
    if len(node.outputs) > 1:
        yield "output_shapes", [_plain(value.shape) for value in node.outputs]
    if node.unread:
        yield "unread", _plain(node.unread)


def _settings(operation: ops.Operation) -> Iterator[tuple[str, object]]:
    """Those that the file tells. A switch that is off is left out, unless PyTorch's is on."""
    for name, value in vars(operation).items():
        is_off = value is False and name not in ("count_include_pad", "reset_after")
        if value is not None and not is_off and name not in _NOT_SETTINGS:
            yield name, _index_text(value) if name == "index" else _plain(value)


def _plain(value: object) -> object:
    """The value as JSON can hold it."""
    match value:
        case float():
            # A float32 is shown as its author wrote it.
            return float(f"{value:.7g}") if math.isfinite(value) else str(value)
        case tuple() | list():
            return [_plain(item) for item in value]
        case Mapping():
            return {key: _plain(item) for key, item in value.items()}
        case ops.Operation():
            settings = dict(_settings(value))
            return {"operation": value.name, **settings} if settings else value.name
    return value


def _index_text(index: ops.Index) -> str:
    def text(entry: int | slice | EllipsisType | None) -> str:
        if not isinstance(entry, slice):
            return "..." if entry is ... else str(entry)
        parts = [entry.start, entry.stop, *filter(None, [entry.step])]
        return ":".join("" if part is None else str(part) for part in parts)

    return f"[{', '.join(map(text, index))}]"
