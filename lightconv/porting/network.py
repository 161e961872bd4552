"""The part of a graph between the ends that the user chose, as a copy that may be changed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from lightconv.core.spelling import flag, graph_listing, no_such_signature
from lightconv.core.text import did_you_mean, examples, quote
from lightconv.errors import PlanError
from lightconv.graph import operations as ops
from lightconv.graph.excerpt import End, Excerpt
from lightconv.graph.listing import unique_names
from lightconv.graph.model import Graph, Node, Signature, Value

_SLIDE = (ops.Window, ops.Interpolate, ops.AdaptivePool, ops.CenterCrop)
_MIX_AXES = (
    *(ops.Permute, ops.Matmul, ops.Einsum, ops.Dot),
    *(ops.Recurrent, ops.Attention, ops.MultiheadAttention),
)


@dataclass
class Network:
    """No node gives an input. `dtypes` has the type of each."""

    nodes: list[Node]
    inputs: list[End]
    outputs: list[End]
    dtypes: Mapping[Value, str]
    names: Mapping[Value, str]
    """What a user would call some of its values."""
    flags: Mapping[Value, bool]
    """The inputs that tell whether it is training, with their values at inference."""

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
    by_name = dict([*own.inputs, *own.outputs, *_named_values(graph)]) if inputs or outputs else {}
    last = _chosen(outputs, by_name, "outputs") or [End(*end) for end in own.outputs]
    first = _chosen(inputs, by_name, "inputs") or [End(*end) for end in own.inputs]
    if not last:
        raise PlanError(f"the model names no outputs. Choose some with {flag('outputs')}.")
    names = {node.output: name for node, name in unique_names(graph.needed()).items()}
    return _between(graph.nodes, first, last, names, {}, keeps_inputs=bool(inputs or not outputs))


def of_excerpt(excerpt: Excerpt) -> Network:
    """Raises PlanError if its outputs depend on more than its inputs."""
    return _between(
        excerpt.nodes,
        excerpt.inputs,
        excerpt.outputs,
        excerpt.names,
        excerpt.flags,
        keeps_inputs=excerpt.are_inputs_stated,
    )


def _between(
    every_node: Sequence[Node],
    first: list[End],
    last: list[End],
    names: Mapping[Value, str],
    flags: Mapping[Value, bool],
    *,
    keeps_inputs: bool,
) -> Network:
    given = {end.value for end in first}
    if len(given) < len(first):
        raise PlanError(f"{flag('inputs')} names one value twice.")

    reached = {end.value for end in last}
    nodes = []
    for node in reversed(every_node):
        if any(value in reached and value not in given for value in node.outputs):
            reached.update(node.inputs)
            nodes.append(node)
    if lacking := [node.name for node in nodes if isinstance(node.operation, ops.Input)]:
        every = ",".join([*(end.name for end in first), *reversed(lacking)])
        raise PlanError(
            f"the outputs also depend on {examples(lacking)}. Pass {flag('inputs', every)}, or cut "
            "the network elsewhere."
        )
    if not keeps_inputs:
        first = [end for end in first if end.value in reached or end.value in flags]
    copied, copies = _copied(nodes[::-1], first)
    return Network(
        nodes=copied,
        inputs=[End(name, copies[value]) for name, value in first],
        outputs=[End(name, copies.get(value, value)) for name, value in last],
        dtypes={copies[value]: _dtype(value) for value in given if value in copies},
        names={copy: names[value] for value, copy in copies.items() if value in names},
        flags={copies[value]: truth for value, truth in flags.items() if value in copies},
    )


def feature_maps(network: Network) -> dict[Value, int]:
    """The values whose last axis is a window's channels, each with its first spatial axis."""
    leads: dict[Value, int] = {}
    neighbours = defaultdict(list)
    for node in network.nodes:
        leads |= _maps_of(node)
        for value, output in product(node.inputs, node.outputs):
            if _keeps_map(node, value, output):
                neighbours[value].append(output)
                neighbours[output].append(value)
    pending = list(leads)
    while pending:
        value = pending.pop()
        found = [other for other in neighbours[value] if other not in leads]
        leads |= dict.fromkeys(found, leads[value])
        pending += found
    return leads


def _maps_of(node: Node) -> dict[Value, int]:
    """Those of a node that slides over a map with its channels last."""
    window = getattr(node.operation, "conv", node.operation)
    if not isinstance(window, _SLIDE) or window.channels_first or not node.inputs:
        return {}
    ends = node.inputs[0], node.output
    if isinstance(window, ops.Window):
        return {value: (value.rank or 0) - len(window.stride) - 1 for value in ends}
    return dict.fromkeys(ends, 1 + node.time_dims)


def _keeps_map(node: Node, value: Value, output: Value) -> bool:
    """Whether the one is a feature map if the other is."""
    if isinstance(node.operation, ops.Reshape | ops.Squeeze | ops.Unsqueeze):
        # TFLite runs a Conv1D as a Conv2D of height 1.
        sizes = [[size for size in one.shape or () if size != 1] for one in (value, output)]
        have_space = min(value.rank or 0, output.rank or 0) > 2
        return have_space and sizes[0] == sizes[1] and value.size(-1) == output.size(-1)
    is_sequence = value.rank == 3 and isinstance(node.operation, ops.Linear)
    return value.rank == output.rank and not (is_sequence or isinstance(node.operation, _MIX_AXES))


def _ends_of(graph: Graph, key: str) -> Signature:
    if key and key not in graph.signatures:
        raise PlanError(no_such_signature(key, list(graph.signatures)))
    if key:
        return graph.signatures[key]
    # A signature's keys are what the author called the ends.
    keys: dict[Value, str] = {}
    for signature in graph.signatures.values():
        keys |= {value: name for name, value in signature.inputs}
        keys |= {_behind_identity(value): name for name, value in signature.outputs}

    def named(value: Value) -> End:
        own = value.node.name if value.node else ""
        return End(keys.get(_behind_identity(value)) or own, value)

    return Signature(list(map(named, graph.inputs)), list(map(named, graph.outputs)))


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


def _copied(nodes: list[Node], inputs: list[End]) -> tuple[list[Node], dict[Value, Value]]:
    """Copies of the nodes, and the copy of each input and each of their results."""
    copies = {end.value: Value(end.value.shape, bounds=end.value.bounds) for end in inputs}
    given = set(copies.values())
    copied = []
    for node in nodes:
        copy = replace(node, inputs=[copies.get(value, value) for value in node.inputs])
        copy.outputs = [replace(value, node=copy, readers=[]) for value in node.outputs]
        for value, made in zip(node.outputs, copy.outputs, strict=True):
            if value.node:  # A folded constant has none.
                copies.setdefault(value, made)
        if copy.inputs and copy.inputs[0] in given and copy.inputs[0].shape is None:
            copy.inputs[0].shape = _shape_taken_by(copy)
        copied.append(copy)
    return copied, copies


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
