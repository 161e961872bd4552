"""Activations that a graph spells out. A new one is a row of `_FORMULAS`."""

from __future__ import annotations

import math
from typing import NamedTuple

from lightconv.core.expression import combine
from lightconv.graph import operations as ops
from lightconv.graph.model import Node, Use, Value
from lightconv.porting.lifting.constants import Constants
from lightconv.porting.lifting.formulas import (
    X,
    after,
    become,
    before,
    beside_number,
    both_ways,
    formula,
    is_as_large,
    is_weight,
    number_of,
    operands_of,
)
from lightconv.porting.lifting.polynomials import Polynomial, as_polynomial, unknown


class _Formula(NamedTuple):
    """An activation as arithmetic around one function. `_Y` stands for that one's result."""

    inner: ops.Operation
    argument: Polynomial
    result: Polynomial
    activation: ops.Activation


_Y = unknown("y")
_RELU6 = ops.Activation("relu6")
_UNIT = ops.Activation("hardtanh", min_val=0, max_val=1)
_GELU, _HARDSIGMOID, _HARDSWISH = map(ops.Activation, ("gelu", "hardsigmoid", "hardswish"))
_SIXTH, _ROOT_OF_HALF = 1 / 6, math.sqrt(0.5)
_FORMULAS = (
    _Formula(ops.Activation("sigmoid"), X, X * _Y, ops.Activation("silu")),
    _Formula(ops.Elementwise("erf"), X * _ROOT_OF_HALF, 0.5 * X * (1 + _Y), _GELU),
    _Formula(ops.Elementwise("erfc"), -X * _ROOT_OF_HALF, 0.5 * X * _Y, _GELU),
    _Formula(
        ops.Activation("tanh"),
        math.sqrt(2 / math.pi) * (X + 0.044715 * X * X * X),
        0.5 * X * (1 + _Y),
        ops.Activation("gelu", approximate="tanh"),
    ),
    _Formula(_RELU6, X + 3, X * _Y * _SIXTH, _HARDSWISH),
    _Formula(_RELU6, X + 3, _Y * _SIXTH, _HARDSIGMOID),
    _Formula(_UNIT, X * _SIXTH + 0.5, X * _Y, _HARDSWISH),
    _Formula(_UNIT, X * _SIXTH + 0.5, _Y, _HARDSIGMOID),
    _Formula(_UNIT, X * 0.2 + 0.5, _Y, ops.Activation("hard_sigmoid")),
)
_KINKS = ("relu", "abs", "maximum", "minimum")


def lift_activation(node: Node, constants: Constants) -> None:
    """Lift the activation that is built around this node, if one is."""
    if node.output.constant:
        return
    _lift_clamp(node)
    _lift_maximum(node)
    if node.operation.name in _KINKS:
        _lift_slope(node, constants)
    for row in _FORMULAS:
        if row.inner == node.operation and node.inputs and _lift_formula(node, row):
            return


def _lift_formula(inner: Node, row: _Formula) -> bool:
    argument = inner.inputs[0]
    for x in before(argument):
        if formula(argument, {x: X}).is_close(row.argument):
            for node in [*reversed(after(inner.output)), inner]:
                result = formula(node.output, {x: X, inner.output: _Y})
                if result.is_close(row.result) and is_as_large(x, node.output):
                    become(node, row.activation, x)
                    return True
    return False


def _lift_clamp(node: Node) -> None:
    for outer, inner in (("maximum", "minimum"), ("minimum", "maximum")):
        second = beside_number(node.output, outer)
        first = second and beside_number(second[0], inner)
        if first and second and isinstance(second[1], float) and is_as_large(first[0], node.output):
            bounds = {inner: first[1], outer: second[1]}
            low, high = bounds["maximum"], bounds["minimum"]
            clamp = ops.Activation("hardtanh", min_val=low, max_val=high)
            if low <= high:
                become(node, _RELU6 if (low, high) == (0, 6) else clamp, first[0])
            return


def _lift_maximum(node: Node) -> None:
    """The greater of a value and a share of it."""
    for x, other in both_ways(node.output, "maximum"):
        share = beside_number(other, "mul")
        if share and share[0] is x and 0 < share[1] < 1 and is_as_large(x, node.output):
            become(node, ops.Activation("leaky_relu", negative_slope=share[1]), x)


def _lift_slope(kink: Node, constants: Constants) -> None:
    """A leaky ReLU or a PReLU gives x above zero, and a multiple of it below."""
    x = _argument(kink.output)
    if x is None:
        return
    for node in reversed(after(kink.output)):
        parts = [part for part in before(node.output) if _argument(part) is x]
        above, below = (
            formula(node.output, {x: X} | {part: _on_side(part, sign) for part in parts})
            for sign in (1, -1)
        )
        slope = below * (X.reciprocal() or X)
        if not (above.is_close(X) and len(slope.terms) == 1 and is_as_large(x, node.output)):
            continue
        if slope.number is not None:
            become(node, ops.Activation("leaky_relu", negative_slope=slope.number), x)
            return
        (factor,) = slope.terms.values()
        weights = [one for one in slope.unknowns if isinstance(one, Value) and is_weight(one)]
        if weights and slope == factor * unknown(weights[0]):
            (weight,) = weights
            tensor = constants.of(weight)
            tensor = tensor if factor == 1 else combine("multiply", tensor, factor)
            become(node, ops.Prelu(), x)
            node.weights = {"alpha": constants.weight(tensor, Use.SLOPE)}
            return


def _argument(part: Value) -> Value | None:
    """The x, if it is a function of x or of -x that is linear on either side of zero."""
    operands = [one for one in operands_of(part, *_KINKS) if number_of(one) != 0]
    if len(operands) != 1:
        return None
    return next(iter(operands_of(operands[0], "neg")), operands[0])


def _on_side(part: Value, sign: int) -> Polynomial:
    """What such a function is, where x has this sign."""
    assert part.node is not None
    is_negated = any(operands_of(one, "neg") for one in part.node.inputs if not one.constant)
    argument = -X if is_negated else X
    is_positive = (sign > 0) != is_negated
    if part.node.operation.name == "abs":
        return argument if is_positive else -argument
    passes = is_positive != (part.node.operation.name == "minimum")
    return argument if passes else as_polynomial(0)
