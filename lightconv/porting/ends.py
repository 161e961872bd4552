"""The ends of a graph that names none, and those that would cut off what has no twin."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from lightconv.core.spelling import flag, graph_listing, together
from lightconv.core.text import examples, printable
from lightconv.errors import PlanError
from lightconv.graph import operations as ops
from lightconv.graph.excerpt import Excerpt
from lightconv.graph.model import Node, Value
from lightconv.porting.network import Network

_MOST_ENDS = 16
_OF_LOSSES = ("reshape", "size", "cast", "slice", "log", "clamp", "hardtanh", "neg", "identity")
"""What a loss does to a network's result before it looks at the labels."""
_KINDS_OF_RESULT = ("softmax", "sigmoid", "argmax")


def settle(excerpt: Excerpt, label: str) -> None:
    """Keep only the results of a graph that are outputs. Raises PlanError unless that is clear."""
    fed = [end.value for end in excerpt.inputs]
    live = _after(excerpt.nodes, [value for value in fed if value not in excerpt.flags])
    results = [end for end in excerpt.outputs if end.value in live and not _is_plumbing(end.value)]
    has_loss = any(end.value.shape == () for end in results) and len(results) > 1
    if results and not (excerpt.is_for_training or has_loss):
        excerpt.outputs = list({end.value: end for end in reversed(results)}.values())[::-1]
        return

    first, last = _likely(excerpt)
    why = "is a graph for training" if excerpt.is_for_training else "has no signature"
    advice = f"These are likely:\n  {_as_flags(first, last)}" if first and last else "Name them."
    raise PlanError(
        f"{label} {why}, and does not tell which values are its inputs and outputs. {advice}\n"
        f"{graph_listing()} lists its nodes.",
        {"inputs": first, "outputs": last},
    )


def cutting_off(network: Network, unported: Collection[Node]) -> str | None:
    """The settings that leave the layers between those nodes, or None if that is none of them.

    A node that follows a layer is cut off with the outputs, and any other with the inputs.
    """
    nodes, inputs, outputs = network.nodes, network.inputs, network.outputs
    layers = [node for node in nodes if _has_weights(node) and node not in unported]
    computing = [node for node in nodes if not isinstance(node.operation, ops.Size | ops.SizeOf)]
    learned = _after(computing, (value for node in layers for value in node.outputs))
    early = [node for node in unported if learned.isdisjoint(node.inputs)]
    before = _before(nodes, (value for node in early for value in node.outputs))
    late = _after(nodes, (one for node in unported if node not in early for one in node.outputs))
    lost = [node for node in nodes if node.output in late]
    cut = [value for node in lost if not _is_plumbing(node.output) for value in node.inputs]
    last = [value for value in (*(end.value for end in outputs), *cut) if value not in late]
    last = [value for value in dict.fromkeys(last) if value in learned]

    needed = _before(nodes, last, stop=before.__contains__)
    made = [value for node in nodes for value in node.outputs if value in before]
    first = [value for value in (*(end.value for end in inputs), *made) if value in needed]
    called = {**network.names, **{end.value: end.name for end in (*outputs, *inputs)}}
    if not (first and last) or any(value not in called for value in (*first, *last)):
        return None
    return _as_flags([called[value] for value in first], [called[value] for value in last])


def _likely(excerpt: Excerpt) -> tuple[list[str], list[str]]:
    """The inputs that lead to layers, and the last results that need no others, such as labels."""
    layers = [node for node in excerpt.nodes if node.weights]
    feeding = _before(excerpt.nodes, (value for node in layers for value in node.inputs))
    others = [end.value for end in excerpt.inputs if end.value not in feeding]
    labelled = _after(excerpt.nodes, others)
    data = _after(excerpt.nodes, (end.value for end in excerpt.inputs if end.value in feeding))

    def is_result(value: Value) -> bool:
        node = value.node
        is_ported = node is not None and not isinstance(node.operation, ops.Unknown)
        return is_ported and value not in labelled and value.shape != () and value in excerpt.names

    lasts = [
        node.output
        for node in layers
        if node.output in data and node.output not in feeding and node.output not in labelled
    ]
    results = []
    for value in lasts:
        while readers := [one for one in value.readers if one.operation.name not in _OF_LOSSES]:
            following = [one.output for one in readers if is_result(one.output)]
            is_final = value.node is not None and value.node.operation.name in _KINDS_OF_RESULT
            if is_final or not following or any(one.output in labelled for one in readers):
                break
            value = following[0]
        results.append(value)
    results = list(dict.fromkeys(results))
    needed = _before(excerpt.nodes, results)
    rates = {
        one
        for node in excerpt.nodes
        if isinstance(node.operation, ops.Dropout)
        for one in node.inputs[1:]
    }
    first = [end.name for end in excerpt.inputs if end.value in needed and end.value not in rates]
    return first, [excerpt.names[value] for value in results if value in excerpt.names]


def _as_flags(inputs: Sequence[str], outputs: Sequence[str]) -> str:
    if max(len(inputs), len(outputs)) > _MOST_ENDS:
        return f"{flag('inputs')} among {examples(inputs)}, and {flag('outputs')} among {examples(outputs)}"
    ends = {"inputs": inputs, "outputs": outputs}
    return printable(together(*(flag(key, ",".join(names)) for key, names in ends.items())))


def _has_weights(node: Node) -> bool:
    trained = (value for value in node.inputs if value.stored and value.constant)
    return bool(node.weights) or any(len(value.shape or ()) > 1 for value in trained)


def _is_plumbing(value: Value) -> bool:
    return value.node is None or isinstance(value.node.operation, ops.Input | ops.Size)


def _after(nodes: Sequence[Node], values: Iterable[Value]) -> set[Value]:
    """These, and all that depends on them."""
    reached = set(values)
    for node in nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached


def _before(
    nodes: Sequence[Node], values: Iterable[Value], stop: Callable[[Value], bool] = lambda _: False
) -> set[Value]:
    """These, and all that they depend on. Nothing is looked for behind a value at which to `stop`."""
    reached = set(values)
    for node in reversed(nodes):
        if any(value in reached and not stop(value) for value in node.outputs):
            reached.update(node.inputs)
    return reached
