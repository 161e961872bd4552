"""What a recurrent cell computes, from the operations that follow the product with its kernel."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from lightconv.formats.tensorflow.graph_nodes import Attributes, Body, GraphFile, Node

Settings = dict[str, object]

ADDITIONS = ("BiasAdd", "Add", "AddV2")
ACTIVATIONS = {
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
    "Relu": "relu",
    "Relu6": "relu6",
    "LeakyRelu": "leaky_relu",
    "Elu": "elu",
    "Selu": "selu",
    "Softplus": "softplus",
    "Softsign": "softsign",
    "Softmax": "softmax",
}
"""Keras's word for each operation."""

_HARD_SIGMOID_STARTS = (("Mul", 0.2), ("AddV2", 3.0))
"""The first step of `hard_sigmoid`, in Keras 2 and in Keras 3."""
_CLIPS = {"Minimum": 1, "ClipByValue": 2}
"""The operations with which `clip_by_value` begins, and the input that is its upper bound."""
_BOOKKEEPING = ("Shape", "ZerosLike", "TensorListPushBack")
"""These read a value for the sake of a mask or a gradient."""
_MOVES = ("Identity", "ReadVariableOp", "Cast", "Enter", "Split", "SplitV", "StridedSlice")
_LSTM_GATES = 4
_INPUT_GATE, _CANDIDATE, _FORGET_GATE, _OUTPUT_GATE = range(_LSTM_GATES)
_BLOCK_DEFAULTS = {"forget_bias": 1.0, "cell_clip": 3.0}
_MOST_READERS, _MOST_VALUES = 24, 512
_OUTPUT_NUMBER = re.compile(r":(\d+)$")


def block_lstm(attributes: Attributes) -> Settings:
    """The settings of an `LSTMBlockCell` or a `BlockLSTM`."""
    forget_bias, cell_clip = (
        attributes[name].number if name in attributes else default
        for name, default in _BLOCK_DEFAULTS.items()
    )
    settings: Settings = {"forget_bias": forget_bias, "activation": "tanh"}
    if cell_clip > 0:
        settings["cell_clip"] = cell_clip
    return settings


def tf1_lstm(graph: GraphFile, body: Body, product: Node) -> Settings | None:
    """The settings of TF1's LSTM, or None unless `product` is split into its gates i, g, f, o."""
    split = _reader(body, _reader(body, product, ADDITIONS), ["Split"])
    if split is None or graph.attributes(split)["num_split"].integer != _LSTM_GATES:
        return None
    gates = _readers_by_output(body, split.name)
    input_gate = _first(gates[_INPUT_GATE], ["Sigmoid"])
    output_gate = _first(gates[_OUTPUT_GATE], ["Sigmoid"])
    forget = _first(gates[_FORGET_GATE], ADDITIONS)
    if not (input_gate and output_gate and forget):
        return None

    settings: Settings = {"forget_bias": _number_beside(graph, body, forget)}
    if gates[_CANDIDATE]:
        settings["activation"] = _activation(graph, body, gates[_CANDIDATE])
    state = _reader(body, _reader(body, input_gate, ["Mul"]), ADDITIONS)
    projection = _reader(body, _reader(body, output_gate, ["Mul"]), ["MatMul"])
    if projection and not projection.name.startswith(split.name.rpartition("/")[0]):
        projection = None  # It is the next layer's product.
    for name, value in (("cell_clip", state), ("proj_clip", projection)):
        if clip := _reader(body, value, _CLIPS):
            bound = body.nodes.get(clip.source(_CLIPS[clip.op]))
            settings[name] = graph.constant_float(bound) or True
    return settings


def tf1_simple_cell(graph: GraphFile, body: Body, product: Node) -> Settings:
    """The settings that a `BasicRNNCell` would have, if `product` were its own."""
    biased = _reader(body, product, ADDITIONS)
    readers = _readers_by_output(body, biased.name)[0] if biased else []
    return {"activation": _activation(graph, body, readers)} if readers else {}


def keras_cell(graph: GraphFile, body: Body, kernel: str) -> Settings:
    """The activations that a Keras cell would have, if the value `kernel` were its `kernel`.

    Keras cuts the gates apart in many ways, but they always outnumber the one candidate.
    """
    counts = Counter(_activations_after(graph, body, _products(body, kernel)))
    if not counts:
        return {}
    ranked = [word for word, _ in counts.most_common()]
    return {"activation": ranked[-1], "recurrent_activation": ranked[0]}


def _products(body: Body, kernel: str) -> list[str]:
    """The products with a kernel, or with its parts. An unrolled cell gives its first few."""
    products, values = [], [kernel]
    for value in values:  # It grows meanwhile.
        for readers in _readers_by_output(body, value).values():
            if product := _first(readers, ["MatMul"]):
                products.append(product.name)
            if len(values) < _MOST_VALUES:
                values += [node.name for node in readers if node.op in _MOVES]
    return products


def _activations_after(graph: GraphFile, body: Body, products: list[str]) -> Iterator[str]:
    """The activation that each part of these products meets, after the sums that it goes into."""
    values = list(products)
    for value in values:  # It grows meanwhile.
        for readers in _readers_by_output(body, value).values():
            if not all(_is_linear(graph, body, node) for node in readers):
                yield _activation(graph, body, readers)
            elif len(values) < _MOST_VALUES:
                values += [node.name for node in readers]


def _is_linear(graph: GraphFile, body: Body, node: Node) -> bool:
    """Whether it cuts or sums. To add a mere number is the first step of an activation."""
    if node.op in ("Add", "AddV2"):
        return _number_beside(graph, body, node) is None
    return node.op in (*_MOVES, "BiasAdd")


def _activation(graph: GraphFile, body: Body, readers: Sequence[Node]) -> str:
    """Keras's word for what these readers of one value apply to it, or else `custom`."""
    if len(readers) > 1:
        return "custom"
    (node,) = readers
    number = _number_beside(graph, body, node)
    if number is None and node.op in ("Identity", "Mul"):  # A gate multiplies it as it is.
        return "linear"
    if number is not None and (node.op, round(number, 6)) in _HARD_SIGMOID_STARTS:
        return "hard_sigmoid"
    return ACTIVATIONS.get(node.op, "custom")


def _number_beside(graph: GraphFile, body: Body, node: Node) -> float | None:
    """The value of the operand that is a single constant number, if it has one."""
    for position in (1, 0):
        operand = body.nodes.get(node.source(position))
        if operand and operand.op == "Cast":
            operand = body.nodes.get(operand.source(0))
        if operand and (number := graph.constant_float(operand)) is not None:
            return number
    return None


def _readers_by_output(body: Body, name: str) -> dict[int, list[Node]]:
    readers = defaultdict(list)
    for node, position in body.readers.get(name, [])[:_MOST_READERS]:
        if node.op not in _BOOKKEEPING:
            number = _OUTPUT_NUMBER.search(node.inputs[position])
            readers[int(number[1]) if number else 0].append(node)
    return readers


def _reader(body: Body, value: Node | None, ops: Collection[str]) -> Node | None:
    return _first(_readers_by_output(body, value.name)[0], ops) if value else None


def _first(nodes: Sequence[Node], ops: Collection[str]) -> Node | None:
    return next((node for node in nodes if node.op in ops), None)
