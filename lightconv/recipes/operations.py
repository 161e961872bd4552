"""A rule's `ops`: how each is written, and what it does. None depends on which sizes fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod

from lightconv.core import expression, limits
from lightconv.core.expression import Arithmetic, Expr, Unfit, resolve_axis
from lightconv.recipes.fields import Fields
from lightconv.recipes.pattern import Pattern
from lightconv.recipes.template import Template

_DEEPEST_OPERAND = 8

_Rearrangement = Callable[[Expr], Expr]
"""Gives a value another shape or order, or a part of it."""


@dataclass(frozen=True, eq=False)
class Operand:
    """Another source that an operation reads, and what is done to it first."""

    name: Template
    operations: Sequence[Operation]


@dataclass(frozen=True)
class Operation:
    """One item of `ops`."""

    apply: Callable[..., Expr]
    """Takes the value so far, and then that of each operand."""
    operands: Sequence[Operand] = ()


def apply_all(
    operations: Sequence[Operation], value: Expr, sources: Mapping[Operand, Expr]
) -> Expr:
    """`sources` has what each operand names. Raises Unfit if shapes or dtypes forbid a step."""
    for operation in operations:
        others = [
            apply_all(operand.operations, sources[operand], sources)
            for operand in operation.operands
        ]
        value = operation.apply(value, *others)
    return value


def all_operands(operations: Sequence[Operation]) -> Iterator[Operand]:
    """Those of the operations, and those of the operands' own operations."""
    for operation in operations:
        for operand in operation.operands:
            yield operand
            yield from all_operands(operand.operations)


def parse_operations(fields: Fields, match: Pattern, depth: int = 0) -> list[Operation]:
    """Those of a table that has `ops` or `permute`. Operands may use the placeholders of `match`.

    `depth` counts the operands that this table lies within.
    """
    if "permute" in fields and "ops" in fields:
        raise fields.error("with `ops`, put `permute` among them, so that the order is clear.")
    if "permute" in fields:
        return [Operation(_permute(fields))]
    parsed = [_operation(item, match, depth) for item in fields.tables("ops")]
    limits.RECIPE_OPERATIONS.check(len(parsed), fields.where())
    return parsed


def _operation(fields: Fields, match: Pattern, depth: int) -> Operation:
    keys = list(fields.allow(*_REARRANGEMENTS, *_JOINS, *_ARITHMETIC))
    if len(keys) != 1:
        raise fields.error("each item of `ops` is one operation, such as { squeeze = 0 }.")
    key = keys[0]
    if key in _JOINS:
        join = fields.table(key).allow("axis", "with")
        others = [_operand(join, item, match, depth) for item in join.need("with", list)]
        axis = join.need("axis", int)
        return Operation(lambda *parts: _JOINS[key](parts, axis), others)
    if key in _ARITHMETIC:
        combine = partial(expression.combine, _ARITHMETIC[key])
        other = fields.raw(key)
        if isinstance(other, int | float) and not isinstance(other, bool):
            return Operation(lambda value: combine(value, other))
        return Operation(combine, [_operand(fields, other, match, depth)])
    return Operation(_REARRANGEMENTS[key](fields))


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


def _permute(fields: Fields) -> _Rearrangement:
    axes = tuple(fields.items("permute", int))
    if sorted(axes) != list(range(len(axes))):
        raise fields.error(
            f"`permute` must list each axis from 0 to {len(axes) - 1} once.", "permute"
        )
    return partial(expression.permute, axes=axes)


def _reshape(fields: Fields) -> _Rearrangement:
    """One of the sizes may be -1, for whatever is left."""
    sizes = fields.sizes("reshape", least=-1)
    if sizes.count(-1) > 1:
        raise fields.error("`reshape` takes at most one -1.")
    known = prod(size for size in sizes if size != -1)

    def reshape(value: Expr) -> Expr:
        shape = [value.size // max(known, 1) if size == -1 else size for size in sizes]
        if prod(shape) != value.size:
            raise Unfit(f"reshape = {list(sizes)} does not hold {value.size:,} elements")
        return expression.reshape(value, shape)

    return reshape


def _flatten(fields: Fields) -> _Rearrangement:
    """Merge the axes from the first to the last, both included."""
    axes = fields.items("flatten", int)
    if len(axes) != 2:
        raise fields.error("`flatten` takes a first and a last axis.")

    def flatten(value: Expr) -> Expr:
        shape = value.shape or (1,)
        rank = len(shape)
        start, stop = resolve_axis(axes[0], rank), resolve_axis(axes[1], rank) + 1
        if start >= stop:
            raise Unfit(f"flatten = {axes} runs backwards at rank {rank}")
        return expression.reshape(value, (*shape[:start], prod(shape[start:stop]), *shape[stop:]))

    return flatten


def _squeeze(value: Expr, axis: int) -> Expr:
    shape = value.shape
    place = resolve_axis(axis, len(shape))
    if shape[place] != 1:
        raise Unfit(f"squeeze = {axis} needs an axis of size 1, not {shape[place]}")
    return expression.reshape(value, shape[:place] + shape[place + 1 :])


def _unsqueeze(value: Expr, axis: int) -> Expr:
    shape = value.shape
    place = resolve_axis(axis, len(shape) + 1)
    return expression.reshape(value, (*shape[:place], 1, *shape[place:]))


def _cut(fields: Fields) -> _Rearrangement:
    """Keep a range of an axis. A negative end counts from the back."""
    table = fields.table("cut").allow("axis", "start", "stop")
    axis = table.need("axis", int)
    first, last = table.get("start", int) or 0, table.get("stop", int)

    def cut(value: Expr) -> Expr:
        size = value.shape[resolve_axis(axis, len(value.shape))]
        ends = (first, size if last is None else last)
        start, stop = (end + size if end < 0 else end for end in ends)
        if not 0 <= start <= stop <= size:
            raise Unfit(f"cut from {ends[0]} to {ends[1]} does not fit an axis of size {size}")
        return expression.cut(value, axis, start, stop)

    return cut


def _chunk(fields: Fields) -> _Rearrangement:
    """Keep one of that many equal parts of an axis."""
    table = fields.table("chunk").allow("axis", "part", "of")
    part, of = table.need("part", int), table.need("of", int)
    if not 0 <= part < of:
        raise fields.error("`chunk` counts its parts from 0, so `part` must be below `of`.")
    axis = table.need("axis", int)

    def chunk(value: Expr) -> Expr:
        size = value.shape[resolve_axis(axis, len(value.shape))]
        length, rest = divmod(size, of)
        if rest:
            raise Unfit(f"an axis of size {size} has no {of} equal parts")
        return expression.cut(value, axis, part * length, (part + 1) * length)

    return chunk


def _repeat(fields: Fields) -> _Rearrangement:
    table = fields.table("repeat").allow("axis", "times")
    times = table.need("times", int)
    if not 1 <= times <= limits.ELEMENTS.most:
        raise fields.error(f"`times` must be from 1 to {limits.ELEMENTS.most:,}.")
    return partial(expression.repeat, axis=table.need("axis", int), times=times)


def _reorder(fields: Fields) -> _Rearrangement:
    table = fields.table("reorder").allow("axis", "parts")
    parts = table.items("parts", int)
    if not parts or sorted(parts) != list(range(len(parts))):
        raise fields.error("`parts` must list each part once, counting from 0.")
    return partial(expression.reorder, axis=table.need("axis", int), parts=parts)


_REARRANGEMENTS: dict[str, Callable[[Fields], _Rearrangement]] = {
    "permute": _permute,
    "reshape": _reshape,
    "flatten": _flatten,
    "squeeze": lambda fields: partial(_squeeze, axis=fields.need("squeeze", int)),
    "unsqueeze": lambda fields: partial(_unsqueeze, axis=fields.need("unsqueeze", int)),
    "cut": _cut,
    "chunk": _chunk,
    "flip": lambda fields: partial(expression.flip, axis=fields.need("flip", int)),
    "repeat": _repeat,
    "reorder": _reorder,
}
_JOINS = {"concat": expression.concat, "stack": expression.stack}
_ARITHMETIC: dict[str, Arithmetic] = {"add": "add", "subtract": "subtract", "multiply": "multiply"}
