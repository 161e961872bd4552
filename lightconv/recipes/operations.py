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
class Permute(Operation):
    axes: Shape

    def apply(self, value: Expr, lookup: Lookup) -> Expr:
        return expression.permute(value, self.axes)


@dataclass(frozen=True)
class Reshape(Operation):
    sizes: Shape
    """One may be -1, for whatever is left."""

    def apply(self, value: Expr, lookup: Lookup) -> Expr:
        known = prod(size for size in self.sizes if size != -1)
        shape = [value.size // max(known, 1) if size == -1 else size for size in self.sizes]
        if prod(shape) != value.size:
            raise Unfit(f"reshape = {list(self.sizes)} does not hold {value.size:,} elements")
        return expression.reshape(value, shape)


@dataclass(frozen=True)
class Flatten(Operation):
    first: int
    last: int

    def apply(self, value: Expr, lookup: Lookup) -> Expr:
        shape = value.shape or (1,)
        rank = len(shape)
        first, last = resolve_axis(self.first, rank), resolve_axis(self.last, rank)
        if first > last:
            raise Unfit(f"flatten = [{self.first}, {self.last}] runs backwards at rank {rank}")
        merged = prod(shape[first : last + 1])
        return expression.reshape(value, (*shape[:first], merged, *shape[last + 1 :]))


@dataclass(frozen=True)
class Squeeze(Operation):
    axis: int

    def apply(self, value: Expr, lookup: Lookup) -> Expr:
        shape = value.shape
        axis = resolve_axis(self.axis, len(shape))
        if shape[axis] != 1:
            raise Unfit(f"squeeze = {self.axis} needs an axis of size 1, not {shape[axis]}")
        return expression.reshape(value, shape[:axis] + shape[axis + 1 :])


@dataclass(frozen=True)
class Unsqueeze(Operation):
    axis: int

    def apply(self, value: Expr, lookup: Lookup) -> Expr:
        shape = value.shape
        axis = resolve_axis(self.axis, len(shape) + 1)
        return expression.reshape(value, (*shape[:axis], 1, *shape[axis:]))


@dataclass(frozen=True, kw_only=True)
class Cut(Operation):
    axis: int
    start: int = 0
    stop: int | None = None

    def apply(self, value: Expr, lookup: Lookup) -> Expr:
        size = value.shape[resolve_axis(self.axis, len(value.shape))]
        ends = (self.start, size if self.stop is None else self.stop)
        start, stop = (end + size if end < 0 else end for end in ends)
        if not 0 <= start <= stop <= size:
            raise Unfit(f"cut from {ends[0]} to {ends[1]} does not fit an axis of size {size}")
        return expression.cut(value, self.axis, start, stop)


@dataclass(frozen=True, kw_only=True)
class Chunk(Operation):
    axis: int
    part: int
    of: int

    def apply(self, value: Expr, lookup: Lookup) -> Expr:
        size = value.shape[resolve_axis(self.axis, len(value.shape))]
        length, rest = divmod(size, self.of)
        if rest:
            raise Unfit(f"an axis of size {size} has no {self.of} equal parts")
        return expression.cut(value, self.axis, self.part * length, (self.part + 1) * length)


@dataclass(frozen=True)
class Flip(Operation):
    axis: int

    def apply(self, value: Expr, lookup: Lookup) -> Expr:
        return expression.flip(value, self.axis)


@dataclass(frozen=True, kw_only=True)
class Repeat(Operation):
    axis: int
    times: int

    def apply(self, value: Expr, lookup: Lookup) -> Expr:
        return expression.repeat(value, self.axis, self.times)


@dataclass(frozen=True, kw_only=True)
class Reorder(Operation):
    axis: int
    parts: Sequence[int]

    def apply(self, value: Expr, lookup: Lookup) -> Expr:
        return expression.reorder(value, self.axis, self.parts)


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
