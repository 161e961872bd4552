"""From a rule's `ops` to checked operations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lightconv.core import expression, limits
from lightconv.core.expression import Arithmetic
from lightconv.recipes import operations
from lightconv.recipes.fields import Fields
from lightconv.recipes.operations import Operand, Operation, Rearrangement
from lightconv.recipes.pattern import Pattern
from lightconv.recipes.template import Template

_DEEPEST_OPERAND = 8


def parse_operations(fields: Fields, match: Pattern, depth: int = 0) -> list[Operation]:
    """Those of a table that has `ops` or `permute`. Operands may use the placeholders of `match`.

    `depth` counts the operands that this table lies within.
    """
    if "permute" in fields and "ops" in fields:
        raise fields.error("with `ops`, put `permute` among them, so that the order is clear.")
    if "permute" in fields:
        return [operations.Rearrange(_permute(fields))]
    parsed = [_operation(item, match, depth) for item in fields.tables("ops")]
    limits.RECIPE_OPERATIONS.check(len(parsed), fields.where())
    return parsed


def _operation(fields: Fields, match: Pattern, depth: int) -> Operation:
    keys = list(fields.allow(*_WITHOUT_OPERANDS, *_JOINS, *_ARITHMETIC))
    if len(keys) != 1:
        raise fields.error("each item of `ops` is one operation, such as { squeeze = 0 }.")
    key = keys[0]
    if key in _JOINS:
        return _join(fields.table(key), match, depth, adds_axis=key == "stack")
    if key in _ARITHMETIC:
        other = fields.raw(key)
        if isinstance(other, int | float) and not isinstance(other, bool):
            return operations.Combine(_ARITHMETIC[key], other)
        return operations.Combine(_ARITHMETIC[key], _operand(fields, other, match, depth))
    return operations.Rearrange(_WITHOUT_OPERANDS[key](fields))


def _join(fields: Fields, match: Pattern, depth: int, *, adds_axis: bool) -> Operation:
    fields.allow("axis", "with")
    others = [_operand(fields, item, match, depth) for item in fields.need("with", list)]
    return operations.Join(axis=fields.need("axis", int), others=others, adds_axis=adds_axis)


def _operand(around: Fields, written: object, match: Pattern, depth: int) -> Operand:
    if isinstance(written, str):
        written = {"from": written}
    if not isinstance(written, dict):
        raise around.error(
            "an operand is a source's name in quotes, or { from = NAME, ops = [...] }."
        )
    if depth >= _DEEPEST_OPERAND:
        raise around.error(f"operands nest past the limit of {_DEEPEST_OPERAND}.")
    fields = around.inner(written).allow("from", "ops", "permute")
    if not fields.need("from", str):
        raise fields.error("an operand's name is empty.")
    name = fields.parsed("from", partial(Template, pattern=match, names_source=True))
    return Operand(name, parse_operations(fields, match, depth + 1))


def _permute(fields: Fields) -> Rearrangement:
    axes = tuple(fields.items("permute", int))
    if sorted(axes) != list(range(len(axes))):
        raise fields.error(
            f"`permute` must list each axis from 0 to {len(axes) - 1} once.", "permute"
        )
    return partial(expression.permute, axes=axes)


def _reshape(fields: Fields) -> Rearrangement:
    sizes = fields.sizes("reshape", least=-1)
    if sizes.count(-1) > 1:
        raise fields.error("`reshape` takes at most one -1.")
    return partial(operations.reshape, sizes=sizes)


def _flatten(fields: Fields) -> Rearrangement:
    axes = fields.items("flatten", int)
    if len(axes) != 2:
        raise fields.error("`flatten` takes a first and a last axis.")
    return partial(operations.flatten, first=axes[0], last=axes[1])


def _cut(fields: Fields) -> Rearrangement:
    cut = fields.table("cut").allow("axis", "start", "stop")
    axis = cut.need("axis", int)
    start, stop = cut.get("start", int) or 0, cut.get("stop", int)
    return partial(operations.cut, axis=axis, start=start, stop=stop)


def _chunk(fields: Fields) -> Rearrangement:
    chunk = fields.table("chunk").allow("axis", "part", "of")
    part, of = chunk.need("part", int), chunk.need("of", int)
    if not 0 <= part < of:
        raise fields.error("`chunk` counts its parts from 0, so `part` must be below `of`.")
    return partial(operations.chunk, axis=chunk.need("axis", int), part=part, of=of)


def _repeat(fields: Fields) -> Rearrangement:
    repeat = fields.table("repeat").allow("axis", "times")
    times = repeat.need("times", int)
    if not 1 <= times <= limits.ELEMENTS.most:
        raise fields.error(f"`times` must be from 1 to {limits.ELEMENTS.most:,}.")
    return partial(expression.repeat, axis=repeat.need("axis", int), times=times)


def _reorder(fields: Fields) -> Rearrangement:
    reorder = fields.table("reorder").allow("axis", "parts")
    parts = reorder.items("parts", int)
    if not parts or sorted(parts) != list(range(len(parts))):
        raise fields.error("`parts` must list each part once, counting from 0.")
    return partial(expression.reorder, axis=reorder.need("axis", int), parts=parts)


_WITHOUT_OPERANDS: dict[str, Callable[[Fields], Rearrangement]] = {
    "permute": _permute,
    "reshape": _reshape,
    "flatten": _flatten,
    "squeeze": lambda fields: partial(operations.squeeze, axis=fields.need("squeeze", int)),
    "unsqueeze": lambda fields: partial(operations.unsqueeze, axis=fields.need("unsqueeze", int)),
    "cut": _cut,
    "chunk": _chunk,
    "flip": lambda fields: partial(expression.flip, axis=fields.need("flip", int)),
    "repeat": _repeat,
    "reorder": _reorder,
}
_JOINS = ("concat", "stack")
_ARITHMETIC: dict[str, Arithmetic] = {"add": "add", "subtract": "subtract", "multiply": "multiply"}
