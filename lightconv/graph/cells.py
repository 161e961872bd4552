"""What a recurrent cell computes, from the operations that follow the product with its kernel."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from lightconv.graph import operations as ops
from lightconv.graph.lifting import ADD, MUL
from lightconv.graph.model import TF1_LSTM_GATES, Node, Value

_SIGMOID, _CUSTOM = ops.Activation("sigmoid"), ops.Activation("custom")
_HARD_SIGMOIDS = {(MUL, 0.2): "hard_sigmoid", (ADD, 3.0): "hardsigmoid"}
"""By their first step."""
_CLIPS = {ops.Elementwise("minimum"): 1, ops.Elementwise("clamp"): 2}
"""The operations with which `clip_by_value` begins, and the input that is its upper bound."""
_BOOKKEEPING = (ops.Size(), ops.Elementwise("zeros_like"), ops.Unknown("TensorListPushBack"))
"""These read a value for the sake of a mask or a gradient."""
_MOVES = (ops.Identity, ops.Cast, ops.Split, ops.Slice, ops.AddBias)
_MOST_READERS, _MOST_VALUES = 24, 512


def joined_cell(product: Node) -> ops.Recurrent:
    """The cell of TF1 that a product with joined inputs and state would be part of.

    It is an LSTM if the product is split into that cell's gates. Many a dense layer joins its
    inputs too, so any other result holds only if the layer's name shows it to be a cell.
    """
    biased = product if "bias" in product.weights else _addition(product.output) or product
    readers = _readers(biased.output)
    split = next((node for node in readers if isinstance(node.operation, ops.Split)), None)
    if split and (lstm := _lstm(split)):
        return lstm
    return ops.Recurrent("rnn", activation=_activation(readers) if readers else None)


def keras_cell(products: Sequence[Node], *, has_gates: bool) -> ops.Recurrent | None:
    """The activations of a Keras cell, from the products with its `kernel` or with parts of that.

    Keras cuts the gates apart in many ways, but they always outnumber the one candidate.
    """
    counts = Counter(_activations_after(product.output for product in products[:_MOST_READERS]))
    if not counts:
        return None
    ranked = [activation for activation, _ in counts.most_common()]
    of_gates = ranked[0] if has_gates else None
    return ops.Recurrent("rnn", activation=ranked[-1], gate_activation=of_gates)


def _lstm(split: Node) -> ops.Recurrent | None:
    assert isinstance(split.operation, ops.Split)
    if split.operation.chunks != len(TF1_LSTM_GATES):
        return None
    gates = dict(zip(TF1_LSTM_GATES, split.outputs, strict=False))
    input_gate = _reader(gates.get("input"), _SIGMOID)
    output_gate = _reader(gates.get("output"), _SIGMOID)
    forget = _addition(gates.get("forget"))
    if not (input_gate and output_gate and forget):
        return None

    update, result = _reader(input_gate.output, MUL), _reader(output_gate.output, MUL)
    scope = split.name.rpartition("/")[0]  # A product outside it is the next layer's.
    projections = [
        node
        for node in (_readers(result.output) if result else [])
        if isinstance(node.operation, ops.Linear) and node.name.startswith(scope)
    ]
    candidate = _readers(gates["cell"])
    return ops.Recurrent(
        "lstm",
        activation=_activation(candidate) if candidate else None,
        forget_bias=_number_beside(forget),
        gates=TF1_LSTM_GATES,
        cell_clip=_bound_after(update and _addition(update.output)),
        proj_clip=_bound_after(next(iter(projections), None)),
    )


def _bound_after(node: Node | None) -> float | None:
    for clip in _readers(node.output) if node else ():
        if isinstance(clip.operation, ops.Elementwise) and clip.operation in _CLIPS:
            bounds = clip.inputs[_CLIPS[clip.operation] :]
            return next(filter(None, map(_number, bounds)), math.nan)
    return None


def _activations_after(products: Iterable[Value]) -> Iterator[ops.Activation]:
    """The activation that each part of these products meets, after the sums that it goes into."""
    values = list(products)
    for value in values:  # It grows meanwhile.
        readers = _readers(value)
        if not all(map(_is_linear, readers)):
            yield _activation(readers)
        elif len(values) < _MOST_VALUES:
            values += [output for node in readers for output in node.outputs]


def _is_linear(node: Node) -> bool:
    """Whether it cuts or sums. To add a mere number is the first step of an activation."""
    if node.operation == ADD:
        return _number_beside(node) is None
    return isinstance(node.operation, _MOVES)


def _activation(readers: Sequence[Node]) -> ops.Activation:
    """What these readers of one value apply to it."""
    if len(readers) > 1:
        return _CUSTOM
    operation, number = readers[0].operation, _number_beside(readers[0])
    if isinstance(operation, ops.Activation):
        return operation
    if number is None:  # A gate multiplies it as it is, or it is the cell's result.
        is_bare = operation == MUL or isinstance(operation, ops.Identity | ops.Control)
        return ops.Activation("identity") if is_bare else _CUSTOM
    if isinstance(operation, ops.Elementwise):
        return ops.Activation(_HARD_SIGMOIDS.get((operation, round(number, 6)), "custom"))
    return _CUSTOM


def _number(value: Value) -> float | None:
    match value.numbers:
        case [float(number)]:
            return number
    return None


def _number_beside(node: Node) -> float | None:
    """The value of the operand that is a single constant number, if it has one."""
    numbers = [_number(value) for value in reversed(node.inputs[:2])]
    return next((number for number in numbers if number is not None), None)


def _readers(value: Value | None) -> list[Node]:
    readers = value.readers[:_MOST_READERS] if value else []
    return [node for node in readers if node.operation not in _BOOKKEEPING]


def _reader(value: Value | None, operation: ops.Operation) -> Node | None:
    return next((node for node in _readers(value) if node.operation == operation), None)


def _addition(value: Value | None) -> Node | None:
    return _reader(value, ADD) or _reader(value, ops.AddBias())
