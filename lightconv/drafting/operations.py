"""Spelling an expression as the `ops` of a rule, so that `torch`'s layouts need no second copy."""

from __future__ import annotations

from collections.abc import Callable
from math import ceil, prod
from typing import Any

from lightconv.core import expression
from lightconv.core.dtypes import number_in
from lightconv.core.expression import Concat, Expr, combine, cut, repeat
from lightconv.core.layout import Shape, View
from lightconv.drafting.modules import keys_of, without_ones

Body = dict[str, Any]
"""A TOML table: an operation, or the keys of a rule other than `match`."""
Namer = Callable[[str], str]
"""Gives a target's name, or a key's, as a rule has it. In a layer that is relative to the scope."""


def operations_of(value: Expr, name: Namer) -> list[Body]:
    """The operations that give a value from the first of its sources."""
    if not value.operands:
        return []
    first, *others = _without_constants(value) if isinstance(value, Concat) else value.operands
    earlier = operations_of(first, name)
    operands = [_operand(other, name) for other in others]
    match value:
        case expression.Reshaped():
            return earlier + _reshaping(first.shape, value.shape)
        case expression.Viewed(view=view):
            return _permuting(earlier + _cuts(view), list(view.axes))
        case expression.Flipped(axis=axis):
            return [*earlier, {"flip": axis}]
        case expression.Repeated(axis=axis, times=times):
            return [*earlier, {"repeat": {"axis": axis, "times": times}}]
        case expression.Reordered(axis=axis, parts=parts):
            return [*earlier, {"reorder": {"axis": axis, "parts": list(parts)}}]
        case expression.Concat(axis=axis):
            return [*earlier, {"concat": {"axis": axis, "with": operands}}]
        case expression.Combine(arithmetic=arithmetic):
            return [*earlier, {arithmetic: operands[0]}]
    return earlier  # A cast is part of the arithmetic that needs it.


def number_of(constant: Expr) -> float:
    """What a value that has no source holds."""
    if isinstance(constant, expression.Fill):
        return number_in(constant.data, constant.dtype)
    return number_of(constant.operands[0])


def _operand(value: Expr, name: Namer) -> Body | str | float:
    if not (keys := keys_of(value)):
        return number_of(value)
    operations = operations_of(value, name)
    return {"from": name(keys[0]), "ops": operations} if operations else name(keys[0])


def _without_constants(joined: Concat) -> list[Expr]:
    """Its parts. A recipe joins only sources, so a constant part is made from another."""
    other, axis = next(filter(keys_of, joined.parts)), joined.axis

    def made(constant: Expr) -> Expr:
        length = constant.shape[axis]
        enough = cut(repeat(other, axis, ceil(length / other.shape[axis])), axis, 0, length)
        return combine("add", combine("multiply", enough, 0), number_of(constant))

    return [part if keys_of(part) else made(part) for part in joined.parts]


def _cuts(view: View) -> list[Body]:
    cuts = []
    for axis, (start, size, whole) in enumerate(zip(view.start, view.size, view.base, strict=True)):
        ends = {"start": start} if start else {}
        ends |= {"stop": start + size} if start + size < whole else {}
        cuts += [{"cut": {"axis": axis, **ends}}] if ends else []
    return cuts


def _permuting(earlier: list[Body], axes: list[int]) -> list[Body]:
    """Two permutations in a row are spelt as one."""
    if earlier and "permute" in earlier[-1]:
        *earlier, last = earlier
        axes = [last["permute"][axis] for axis in axes]
    return earlier if axes == sorted(axes) else [*earlier, {"permute": axes}]


def _reshaping(shape: Shape, wanted: Shape) -> list[Body]:
    """Spelt without sizes where possible, so that layers of all widths can share it."""
    fewer = len(shape) - len(wanted)
    if not fewer and without_ones(shape) == without_ones(wanted):
        ones = (axis for axis, size in enumerate(shape) if size == 1)
        others = (axis for axis, size in enumerate(shape) if size != 1)
        return [{"permute": [next(ones if size == 1 else others) for size in wanted]}]
    if shape == (1, *wanted):
        return [{"squeeze": 0}]
    if wanted == (*shape, *[1] * -fewer):
        return [{"unsqueeze": -1}] * -fewer
    for first in range(len(wanted) if fewer > 0 else 0):
        stop = first + fewer + 1
        if wanted == (*shape[:first], prod(shape[first:stop]), *shape[stop:]):
            return [{"flatten": [first, stop - 1]}]
    return [{"reshape": [*wanted[:-1], -1] if wanted and all(wanted) else list(wanted)}]
