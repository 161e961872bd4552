"""What a rule can do to a tensor on its way. None of it depends on which sizes happen to fit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod

from lightconv.core import expression
from lightconv.core.expression import Arithmetic, Expr, Unfit, resolve_axis
from lightconv.core.layout import Shape
from lightconv.recipes.template import Template


@dataclass(frozen=True, eq=False)
class Operand:
    """Another source that an operation reads, and what is done to it first."""

    name: Template
    operations: Sequence[Operation] = ()


Lookup = Callable[[Operand], Expr]
"""Gives the source that an operand names, before the operand's own operations."""
Rearrangement = Callable[[Expr], Expr]
"""Gives a value another shape or order, or a part of it. Raises Unfit if its shape forbids that."""


class Operation(ABC):
    """One item of `ops`."""

    @abstractmethod
    def apply(self, value: Expr, lookup: Lookup) -> Expr:
        """Raises Unfit if shapes or dtypes do not allow it."""

    def operands(self) -> Sequence[Operand]:
        return ()


def apply_all(operations: Sequence[Operation], value: Expr, lookup: Lookup) -> Expr:
    """Raises Unfit if shapes or dtypes do not allow one of them."""
    for operation in operations:
        value = operation.apply(value, lookup)
    return value


def all_operands(operations: Sequence[Operation]) -> Iterator[Operand]:
    """Those of the operations, and those of the operands' own operations."""
    for operation in operations:
        for operand in operation.operands():
            yield operand
            yield from all_operands(operand.operations)


def _value_of(operand: Operand, lookup: Lookup) -> Expr:
    return apply_all(operand.operations, lookup(operand), lookup)


@dataclass(frozen=True)
class Rearrange(Operation):
    """An operation that reads no other source, such as `permute` or `cut`."""

    rearrangement: Rearrangement

    def apply(self, value: Expr, lookup: Lookup) -> Expr:
        return self.rearrangement(value)


@dataclass(frozen=True, kw_only=True)
class Join(Operation):
    """`concat`, or along a new axis, `stack`."""

    axis: int
    others: Sequence[Operand]
    adds_axis: bool

    def apply(self, value: Expr, lookup: Lookup) -> Expr:
        parts = [value, *(_value_of(other, lookup) for other in self.others)]
        join = expression.stack if self.adds_axis else expression.concat
        return join(parts, self.axis)

    def operands(self) -> Sequence[Operand]:
        return self.others


@dataclass(frozen=True)
class Combine(Operation):
    """`add`, `subtract` or `multiply`."""

    arithmetic: Arithmetic
    other: Operand | float

    def apply(self, value: Expr, lookup: Lookup) -> Expr:
        other = _value_of(self.other, lookup) if isinstance(self.other, Operand) else self.other
        return expression.combine(self.arithmetic, value, other)

    def operands(self) -> Sequence[Operand]:
        return [self.other] if isinstance(self.other, Operand) else []


def reshape(value: Expr, sizes: Shape) -> Expr:
    """One of `sizes` may be -1, for whatever is left."""
    known = prod(size for size in sizes if size != -1)
    shape = [value.size // max(known, 1) if size == -1 else size for size in sizes]
    if prod(shape) != value.size:
        raise Unfit(f"reshape = {list(sizes)} does not hold {value.size:,} elements")
    return expression.reshape(value, shape)


def flatten(value: Expr, first: int, last: int) -> Expr:
    """Merge the axes from `first` to `last`, both included."""
    shape = value.shape or (1,)
    rank = len(shape)
    start, stop = resolve_axis(first, rank), resolve_axis(last, rank) + 1
    if start >= stop:
        raise Unfit(f"flatten = [{first}, {last}] runs backwards at rank {rank}")
    return expression.reshape(value, (*shape[:start], prod(shape[start:stop]), *shape[stop:]))


def squeeze(value: Expr, axis: int) -> Expr:
    """Remove an axis of size 1."""
    shape = value.shape
    place = resolve_axis(axis, len(shape))
    if shape[place] != 1:
        raise Unfit(f"squeeze = {axis} needs an axis of size 1, not {shape[place]}")
    return expression.reshape(value, shape[:place] + shape[place + 1 :])


def unsqueeze(value: Expr, axis: int) -> Expr:
    """Insert an axis of size 1."""
    shape = value.shape
    place = resolve_axis(axis, len(shape) + 1)
    return expression.reshape(value, (*shape[:place], 1, *shape[place:]))


def cut(value: Expr, axis: int, start: int, stop: int | None) -> Expr:
    """Keep a range of an axis. A negative end counts from the back."""
    size = value.shape[resolve_axis(axis, len(value.shape))]
    ends = (start, size if stop is None else stop)
    start, stop = (end + size if end < 0 else end for end in ends)
    if not 0 <= start <= stop <= size:
        raise Unfit(f"cut from {ends[0]} to {ends[1]} does not fit an axis of size {size}")
    return expression.cut(value, axis, start, stop)


def chunk(value: Expr, axis: int, part: int, of: int) -> Expr:
    """Keep one of that many equal parts of an axis."""
    size = value.shape[resolve_axis(axis, len(value.shape))]
    length, rest = divmod(size, of)
    if rest:
        raise Unfit(f"an axis of size {size} has no {of} equal parts")
    return expression.cut(value, axis, part * length, (part + 1) * length)
