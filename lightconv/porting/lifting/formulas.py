"""Reading the arithmetic around a node as a formula, whatever order the source wrote it in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from math import prod

from lightconv.graph import operations as ops
from lightconv.graph.model import Node, Value
from lightconv.porting.lifting.polynomials import Polynomial, as_polynomial, unknown

Known = Mapping[Value, Polynomial]
"""What some values stand for. A formula does not look behind these."""
Behind = Callable[[Value, Callable[[Value], Polynomial]], Polynomial | None]
"""The formula of a value that is no arithmetic, if there is one, given how to get any other's."""

X = unknown("x")
"""The input of the layer that is looked for."""

SPREAD = ("tile", "expand", "reshape", "unsqueeze")
"""These give a value's elements another shape, or repeat them."""

ARITHMETIC = ("add", "sub", "mul", "div", "neg", "square", "pow", "squared_difference")
_MOST_VISITS, _MOST_NODES = 96, 24
_MOST_NEIGHBOURS = 10


def function_of(value: Value) -> str:
    """What its node does, in a word."""
    return value.node.operation.name if value.node else ""


def operands_of(value: Value, *functions: str) -> list[Value]:
    """The inputs of its node if that is one of these, and else none."""
    return value.node.inputs if value.node and function_of(value) in functions else []


def both_ways(value: Value, function: str) -> list[tuple[Value, Value]]:
    """The operands of this commutative function in either order, if it gives `value`."""
    match operands_of(value, function):
        case [one, other]:
            return [(one, other), (other, one)]
    return []


def readers_of(value: Value) -> list[Node]:
    """Only the first few, so that no step takes longer in a larger graph."""
    return value.readers[:_MOST_NEIGHBOURS]


def is_fixed(value: Value) -> bool:
    """Whether it is no weight that training may have changed."""
    return not value.stored or bool(value.constant and value.constant.is_fixed)


def number_of(value: Value) -> float | None:
    """None unless it is a constant of one element, and no weight that happens to be so small."""
    is_trained = value.shape and not is_fixed(value)
    if value.constant and value.numbers and len(value.numbers) == 1 and not is_trained:
        return value.numbers[0]
    return None


def is_filled(value: Value, number: float) -> bool:
    """Whether each of its elements is known to be this number."""
    functions = (*SPREAD, "sum", "conv") if number == 0 else SPREAD
    for _ in range(_MOST_NEIGHBOURS):
        if not (operands := operands_of(value, *functions)):
            break
        value = operands[0]
    if value.node and value.node.operation == ops.FullLike(value=number):
        return True
    return bool(value.constant) and set(value.numbers or ()) == {number}


def is_weight(value: Value) -> bool:
    """Whether it is a constant of floats that a layer could hold."""
    return bool(value.stored and value.constant and "float" in value.constant.dtype)


def beside_number(value: Value, function: str) -> tuple[Value, float] | None:
    """The two operands of this commutative function, if it gives `value` and one is a number."""
    for one, other in both_ways(value, function):
        if (number := number_of(other)) is not None:
            return one, number
    return None


def formula(value: Value, known: Known, behind: Behind | None = None) -> Polynomial:
    """Its unknowns are those of `known`, and constants and scalars that are no arithmetic.

    If it depends on anything else, or is long, it is a new unknown that equals nothing.
    """
    visits = iter(range(1, _MOST_VISITS))

    def of(value: Value) -> Polynomial:
        if value in known:
            return known[value]
        if (number := number_of(value)) is not None:
            return as_polynomial(number)
        if not next(visits, None):
            raise _NoFormula
        result = None
        if operands := operands_of(value, *ARITHMETIC):
            result = _applied(function_of(value), list(map(of, operands)), operands[-1])
        elif behind:
            result = behind(value, of)
        if result is None and value.shape and not value.constant:
            raise _NoFormula
        return unknown(value) if result is None else result

    try:
        return of(value)
    except _NoFormula:
        return unknown()


class _NoFormula(Exception):
    """To go on would only search the rest of the network."""


def _applied(function: str, given: list[Polynomial], last: Value) -> Polynomial | None:
    match function, given:
        case "add", _:
            return sum(given, as_polynomial(0))
        case "sub", [left, right]:
            return left - right
        case "mul", [left, right]:
            return left * right
        case "div", [left, right]:
            inverse = right.reciprocal() or unknown(last).reciprocal()
            return inverse and left * inverse
        case "neg", [only]:
            return -only
        case "square", [only]:
            return only * only
        case "squared_difference", [left, right]:
            return (left - right) * (left - right)
        case "pow", [base, power] if power.number in (2, 3):
            return prod([base] * int(power.number or 0), start=as_polynomial(1))
    return None


def after(value: Value) -> list[Node]:
    """The nearest nodes that do arithmetic with it, or with each other's results, in order."""
    nodes: dict[Node, None] = {}
    values = [value]
    for result in values:  # It grows meanwhile.
        for reader in readers_of(result):
            if reader.operation.name in ARITHMETIC and len(values) <= _MOST_NEIGHBOURS:
                nodes.pop(reader, None)  # It comes after all of them that it reads.
                nodes[reader] = None
                values.append(reader.output)
    return list(nodes)


def before(value: Value) -> Iterator[Value]:
    """It, and the nearest values from which arithmetic leads to it. Constants are left out."""
    values = [value]
    for result in values:  # It grows meanwhile.
        if not result.constant:
            yield result
            operands = operands_of(result, *ARITHMETIC)[:_MOST_NEIGHBOURS]
            values += [one for one in operands if one not in values and len(values) < _MOST_NODES]


def become(node: Node, operation: ops.Operation, *inputs: Value) -> None:
    """Let a node compute its result in another way. What it read before stays for other readers."""
    node.operation, node.inputs, node.weights = operation, list(inputs), {}
    for value in inputs:
        value.readers.append(node)


def is_as_large(x: Value, result: Value) -> bool:
    """Whether no operand on the way from `x` to `result` is known to have broadcast it."""
    if x.shape is None or result.shape is None:
        return True
    pairs = zip(x.shape, result.shape, strict=False)
    return x.rank == result.rank and all(size != 1 or new in (1, None) for size, new in pairs)
