"""The part of a graph between the ends that the user chose, as a copy that may be changed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lightconv.core.spelling import flag, graph_listing
from lightconv.core.text import did_you_mean, examples, quote
from lightconv.errors import PlanError
from lightconv.graph import operations as ops
from lightconv.graph.listing import unique_names
from lightconv.graph.model import Graph, Node, Signature, Value

_CHANGE_AXES = (ops.Reshape, ops.Permute, ops.Linear, ops.Matmul, ops.Einsum, ops.Size)
"""A feature map may pass through these with its rank, and be none on the other side."""


class End(NamedTuple):
    name: str
    value: Value


@dataclass
class Network:
    """No node gives an input. `dtypes` has the type of each."""

    nodes: list[Node]
    inputs: list[End]
    outputs: list[End]
    dtypes: Mapping[Value, str]

    def readers(self) -> dict[Value, list[Node | None]]:
        """Those of each value. None stands for the caller."""
        readers: dict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                readers[value].append(node)
        for output in self.outputs:
            readers[output.value].append(None)
        return readers


def cut(graph: Graph, inputs: Sequence[str], outputs: Sequence[str], signature: str) -> Network:
    """Ends that are not named are the signature's, or else the graph's own. Raises PlanError."""
    own = _ends_of(graph, signature)
    by_name = {**dict(own.inputs), **dict(own.outputs), **dict(_named_values(graph))}
    last = _chosen(outputs, by_name, "outputs") or [End(*end) for end in own.outputs]
    first = _chosen(inputs, by_name, "inputs") or [End(*end) for end in own.inputs]
    if not last:
        raise PlanError(f"the model names no outputs. Choose some with {flag('outputs')}.")
    given = {end.value for end in first}
    if len(given) < len(first):
        raise PlanError(f"{flag('inputs')} names one value twice.")

    reached = {end.value for end in last}
    nodes = []
    for node in reversed(graph.nodes):
        if any(value in reached and value not in given for value in node.outputs):
            reached.update(node.inputs)
            nodes.append(node)
    if lacking := [node.name for node in nodes if isinstance(node.operation, ops.Input)]:
        every = ",".join([*(end.name for end in first), *reversed(lacking)])
        raise PlanError(
            f"the outputs also depend on {examples(lacking)}. Pass {flag('inputs', every)}, or cut "
            "the network elsewhere."
        )
    if outputs and not inputs:
        first = [end for end in first if end.value in reached]
    return _copied(nodes[::-1], first, last)


def feature_maps(network: Network) -> dict[Value, int]:
    """The values whose last axis is a window's channels, each with its first spatial axis."""
    leads: dict[Value, int] = {}
    neighbours = defaultdict(list)
    for node in network.nodes:
        if not node.inputs:
            continue
        window = (
            node.operation.conv if isinstance(node.operation, ops.Recurrent) else node.operation
        )
        if isinstance(window, ops.Window | ops.Interpolate | ops.AdaptivePool | ops.CenterCrop):
            if not window.channels_first:
                space = len(window.stride) if isinstance(window, ops.Window) else 0
                for value in (node.inputs[0], node.output):
                    rank = value.rank or 0
                    leads[value] = rank - space - 1 if space else 1 + node.time_dims
        elif not isinstance(node.operation, _CHANGE_AXES) or node.output.rank != 3:
            is_reordered = isinstance(node.operation, ops.Reshape | ops.Permute)
            for value in () if is_reordered else node.inputs:
                for output in node.outputs if value.rank == node.output.rank else ():
                    neighbours[value].append(output)
                    neighbours[output].append(value)
    pending = list(leads)
    while pending:
        value = pending.pop()
        found = [other for other in neighbours[value] if other not in leads]
        leads |= dict.fromkeys(found, leads[value])
        pending += found
    return leads


def _ends_of(graph: Graph, key: str) -> Signature:
    if key and key not in graph.signatures:
        known = f"Its keys are {examples(list(graph.signatures), 20)}."
        hint = known if graph.signatures else f"Leave out {flag('signature')}."
        raise PlanError(f"the model has no signature {quote(key)}. {hint}")
    if key:
        return graph.signatures[key]
    # A signature's keys are what the author called the ends.
    keys: dict[Value, str] = {}
    for signature in graph.signatures.values():
        keys |= {value: name for name, value in signature.inputs}
        keys |= {_behind_identity(value): name for name, value in signature.outputs}

    def named(values: Sequence[Value]) -> list[End]:
        names = [keys.get(_behind_identity(value)) for value in values]
        own = [value.node.name if value.node else "" for value in values]
        return [
            End(name or other, value) for name, other, value in zip(names, own, values, strict=True)
        ]

    return Signature(named(graph.inputs), named(graph.outputs))


def _behind_identity(value: Value) -> Value:
    is_copy = value.node is not None and value.node.operation == ops.Identity()
    return value.node.inputs[0] if value.node and is_copy and value.node.inputs else value


def _named_values(graph: Graph) -> Iterator[tuple[str, Value]]:
    """Under the names of a listing, and of nested models. A later pair overrides an earlier one."""
    for node in reversed(graph.nodes):
        model = node.model
        while model and model.outputs:
            yield model.name, model.outputs[0]
            model = model.outer
    for nodes in (graph.nodes, graph.needed()):
        names = unique_names(nodes)
        for node, name in names.items():
            yield from ((f"{name}:{index}", value) for index, value in enumerate(node.outputs))
        yield from ((name, node.output) for node, name in names.items())


def _chosen(names: Sequence[str], by_name: Mapping[str, Value], setting: str) -> list[End]:
    for name in names:
        if name not in by_name:
            raise PlanError(
                f"{flag(setting)} names {quote(name)}, which is no layer of the model."
                f"{did_you_mean(name, by_name)} {graph_listing()} lists them."
            )
    return [End(name, by_name[name]) for name in names]


def _copied(nodes: list[Node], inputs: list[End], outputs: list[End]) -> Network:
    copies = {end.value: Value(end.value.shape, bounds=end.value.bounds) for end in inputs}
    dtypes = {copy: _dtype(value) for value, copy in copies.items()}
    copied = []
    for node in nodes:
        copy = replace(node, inputs=[copies.get(value, value) for value in node.inputs])
        copy.outputs = [replace(value, node=copy, readers=[]) for value in node.outputs]
        for value, made in zip(node.outputs, copy.outputs, strict=True):
            copies.setdefault(value, made)
        if copy.inputs and copy.inputs[0] in dtypes and copy.inputs[0].shape is None:
            copy.inputs[0].shape = _shape_taken_by(copy)
        copied.append(copy)
    first, last = (
        [End(name, copies.get(value, value)) for name, value in ends] for ends in (inputs, outputs)
    )
    return Network(copied, first, last, dtypes)


def _dtype(value: Value) -> str:
    """What a caller passes for it. A quantized input is passed as its real values."""
    operation = value.node.operation if value.node else None
    stated = operation.dtype if isinstance(operation, ops.Input) and not value.bounds else None
    return stated or "float32"


def _shape_taken_by(node: Node) -> tuple[None, ...] | None:
    """For a model whose config does not state the shape of its input."""
    if isinstance(node.operation, ops.Window):
        return (None,) * (len(node.operation.stride) + 2 + node.time_dims)
    is_plain = isinstance(node.operation, ops.Recurrent) and not node.operation.conv
    return (None,) * (3 + node.time_dims) if is_plain else None
