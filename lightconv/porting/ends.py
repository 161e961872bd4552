"""The ends of a graph that names none, and those that would cut off what has no twin."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from lightconv.core.spelling import flag, graph_listing, together
from lightconv.core.text import printable
from lightconv.errors import PlanError
from lightconv.graph import operations as ops
from lightconv.graph.excerpt import Excerpt
from lightconv.graph.model import Node, Value
from lightconv.porting.network import Network

_OF_LOSSES = ("size", "reshape", "cast", "log", "hardtanh", "neg", "sub", "abs", "square")
"""What a loss does with a network's result."""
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
    """The results of the last layers, and the inputs that they need, dropout's rates aside."""
    layers = [node for node in excerpt.nodes if node.weights]
    feeding = _before(excerpt.nodes, (value for node in layers for value in node.inputs))
    fed = [end.value for end in excerpt.inputs]
    from_data = _after(excerpt.nodes, (value for value in fed if value in feeding))
    from_labels = _after(excerpt.nodes, (value for value in fed if value not in feeding))
    first_calls: dict[object, Value] = {}
    for layer in layers:
        is_last = feeding.isdisjoint(layer.outputs)
        if is_last and layer.output in from_data and layer.output not in from_labels:
            first_calls.setdefault(tuple(layer.weights.values()), layer.output)
    results = dict.fromkeys(_result_of(value, from_labels) for value in first_calls.values())

    needed = _before(excerpt.nodes, results)
    for node in excerpt.nodes:
        if isinstance(node.operation, ops.Dropout):
            needed.difference_update(node.inputs[1:])
    inputs = [end.name for end in excerpt.inputs if end.value in needed]
    return inputs, [excerpt.names[value] for value in results if value in excerpt.names]


def _result_of(value: Value, from_labels: Collection[Value]) -> Value:
    """The last value after a layer's that is not yet part of a loss."""
    while value.node and value.node.operation.name not in _KINDS_OF_RESULT:
        readers = [node for node in value.readers if node.operation.name not in _OF_LOSSES]
        if not readers or any(node.output in from_labels for node in readers):
            break
        if isinstance(readers[0].operation, ops.Unknown) or readers[0].output.shape == ():
            break
        value = readers[0].output
    return value


def _as_flags(inputs: Sequence[str], outputs: Sequence[str]) -> str:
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
    """These, and all that they depend on, as far as the values at which to `stop`."""
    reached = set(values)
    for node in reversed(nodes):
        if any(value in reached and not stop(value) for value in node.outputs):
            reached.update(node.inputs)
    return reached
