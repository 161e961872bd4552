"""Means and variances, of which a graph has many spellings.

A mean is linear, so each spelling comes out as one formula in the mean and the mean square.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from lightconv.graph import operations as ops
from lightconv.graph.model import Value
from lightconv.porting.lifting.formulas import (
    ARITHMETIC,
    X,
    before,
    beside_number,
    formula,
    is_filled,
    operands_of,
)
from lightconv.porting.lifting.polynomials import Polynomial, as_polynomial, unknown

Axes = tuple[int, ...]

MEAN, MEAN_SQUARE = unknown("mean"), unknown("mean square")

_MOST_VALUES = 32


class Moments(NamedTuple):
    """Those of `x` over `dims`."""

    x: Value
    dims: Axes

    def formula(self, value: Value, known: dict[Value, Polynomial]) -> Polynomial:
        return formula(value, {**known, self.x: X}, self._behind)

    def _behind(self, value: Value, formula_of: Callable[[Value], Polynomial]) -> Polynomial | None:
        if value.shape == self.x.shape and is_filled(value, 1):
            return as_polynomial(1)
        if (floored := beside_number(value, "maximum")) and floored[1] == 0:
            variance = formula_of(floored[0])  # Only rounding could make it negative.
            return variance if variance == MEAN_SQUARE - MEAN * MEAN else None
        for whole in operands_of(value, "squeeze"):
            return formula_of(whole) if _drops_first_axes(value) else None
        dims, operand = _mean(value)
        return _expected(formula_of(operand)) if operand and dims == self.dims else None


def candidates(variance: Value) -> Iterator[Moments]:
    """The values of which it may be a moment, nearest first."""
    values = [variance]
    for value in values:  # It grows meanwhile.
        dims, operand = _mean(value)
        for x in before(operand) if operand else ():
            if x.shape == (operand or x).shape:
                yield Moments(x, dims)
        operands = [operand] if operand else operands_of(value, *ARITHMETIC, "maximum", "squeeze")
        values += [one for one in operands if one not in values and len(values) < _MOST_VALUES]


def reduced(value: Value, function: str) -> tuple[Axes, Value | None]:
    """The axes and the input of this reduction, if it gives `value` in a shape that lines up."""
    reduction = value.node.operation if value.node else None
    if not (value.node and isinstance(reduction, ops.Reduce) and reduction.function == function):
        return (), None
    x = value.node.inputs[0]
    dims = tuple(sorted({range(x.rank or 0)[dim] for dim in reduction.dims or ()}))
    lines_up = reduction.keepdim or dims == tuple(range(len(dims)))
    return (dims, x) if dims and lines_up else ((), None)


def _drops_first_axes(squeezed: Value) -> bool:
    """Broadcasting adds those again."""
    squeeze = squeezed.node.operation if squeezed.node else None
    dims = squeeze.dims if isinstance(squeeze, ops.Squeeze) else None
    return dims is not None and sorted(dims) == list(range(len(dims)))


def _mean(value: Value) -> tuple[Axes, Value | None]:
    """As `reduced`. Keras 2 divides a sum by that of a mask, which may be all ones."""
    match operands_of(value, "div_no_nan"):
        case [total, count]:
            (dims, x), (of_count, mask) = reduced(total, "sum"), reduced(count, "sum")
            terms = [one for one in operands_of(mask or count, "add") if not is_filled(one, 0)]
            is_ones = len(terms) == 1 and is_filled(terms[0], 1)
            if x and mask and is_ones and dims == of_count and mask.shape == x.shape:
                return dims, x
    return reduced(value, "mean")


def _expected(polynomial: Polynomial) -> Polynomial | None:
    """Its mean. None unless it is at most quadratic in X, and has only moments besides."""
    of_powers = [as_polynomial(1), MEAN, MEAN_SQUARE]
    if not polynomial.unknowns <= (X + MEAN + MEAN_SQUARE).unknowns:
        return None
    (name,) = X.unknowns
    total = as_polynomial(0)
    for monomial, factor in polynomial.terms.items():
        power = dict(monomial).get(name, 0)
        if power not in range(len(of_powers)):
            return None
        total += Polynomial({monomial - {(name, power)}: factor}) * of_powers[power]
    return total
