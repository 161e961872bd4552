"""A graph as plain data: what `inspect --graph` prints, and what `Checkpoint.graph` returns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from lightconv.graph import operations as ops
from lightconv.graph.model import MOST_NUMBERS, Graph, Node, Value

_NOT_SETTINGS = ("function", "is_opaque")
_OPERANDS = ("input", "other")
"""What PyTorch calls the first two arguments of a function."""


@dataclass(frozen=True, slots=True)
class ListedNode:
    """One call of a layer."""

    name: str
    """It is unique: a shared layer's second call is `NAME@2`."""
    operation: str
    inputs: tuple[str, ...]
    """The nodes that it reads. A node's second output is `NAME:1`."""
    shape: tuple[int | None, ...] | None
    """Of its first output, with None for a size that is free or unknown."""
    weights: tuple[str, ...]
    """Their stored names."""
    settings: Mapping[str, object]


@dataclass(frozen=True)
class ListedGraph:
    """A model's layers in the order in which they run. Each input is a node too."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[ListedNode, ...]


def listed(graph: Graph) -> ListedGraph:
    """The nodes that lead to the graph's outputs."""
    nodes = graph.needed()
    names = unique_names(nodes)
    further_outputs = {
        value: f"{name}:{index}"
        for node, name in names.items()
        for index, value in enumerate(node.outputs[1:], start=1)
    }

    def names_of(values: list[Value]) -> tuple[str, ...]:
        return tuple(further_outputs.get(one) or names[one.node] for one in values if one.node)

    described: dict[int, tuple[str, Mapping[str, object]]] = {}
    listed_nodes = []
    for node in nodes:
        # The nodes of a large graph share few operations.
        if id(node.operation) not in described:
            described[id(node.operation)] = node.operation.name, dict(_settings(node.operation))
        operation, settings = described[id(node.operation)]
        own_settings = dict(_settings_of_node(node))
        listed_nodes.append(
            ListedNode(
                name=names[node],
                operation=operation,
                inputs=names_of(node.inputs),
                shape=node.output.shape,
                weights=_weights(node),
                settings={**settings, **own_settings} if own_settings else settings,
            )
        )
    return ListedGraph(
        inputs=tuple(names[node] for node in nodes if isinstance(node.operation, ops.Input)),
        outputs=names_of(graph.outputs),
        nodes=tuple(listed_nodes),
    )


def unique_names(nodes: list[Node]) -> dict[Node, str]:
    """What a listing of these nodes calls each."""
    calls = dict.fromkeys((node.name for node in nodes), 0)
    names = {}
    for node in nodes:
        calls[node.name] += 1
        name = node.name
        while calls[node.name] > 1 and (name := f"{node.name}@{calls[node.name]}") in calls:
            calls[node.name] += 1
        names[node] = name
    return names


def _weights(node: Node) -> tuple[str, ...]:
    """Its own, and those that it takes as an input."""
    as_inputs = [value.stored.name for value in node.inputs if value.stored and not value.node]
    return tuple(dict.fromkeys([*(weight.name for weight in node.weights.values()), *as_inputs]))


def _settings_of_node(node: Node) -> Iterator[tuple[str, object]]:
    """Those that are not its operation's."""
    for position, value in enumerate(node.inputs):
        name = _OPERANDS[position] if position < len(_OPERANDS) else f"argument_{position}"
        if value.node is None and value.stored:
            yield name, value.stored.name
        elif value.node is None and value.numbers and len(value.numbers) <= MOST_NUMBERS:
            yield name, _plain(value.numbers if value.shape else value.numbers[0])
    if node.activation:
        yield "activation", node.activation.function
        yield from _settings(node.activation)
    if node.keywords:
        yield "keywords", node.keywords
    if node.time_dims:
        yield "time_dims", node.time_dims
    if len(node.outputs) > 1:
        yield "output_shapes", tuple(value.shape for value in node.outputs)
    if node.unread:
        yield "unread", _plain(node.unread)


def settings_of(operation: ops.Operation) -> dict[str, object]:
    """Those that the file tells, as plain data."""
    return dict(_settings(operation))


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
            return tuple(map(_plain, value))
        case Mapping():
            return {key: _plain(item) for key, item in value.items()}
        case ops.Operation():
            settings = dict(_settings(value))
            return {"operation": value.name, **settings} if settings else value.name
    return value


def _index_text(index: ops.Index) -> str:
    def text(entry: object) -> str:
        if isinstance(entry, ops.Computed):
            return "?"
        if not isinstance(entry, slice):
            return "..." if entry is ... else str(entry)
        parts = [entry.start, entry.stop, *filter(None, [entry.step])]
        return ":".join("" if part is None else text(part) for part in parts)

    return f"[{', '.join(map(text, index))}]"
