"""The changes of layout that a rule can ask for. None of them depends on which sizes fit."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Protocol

from lightconv.core.layout import Layout, Shape
from lightconv.recipes.pattern import Invalid


class Operation(Protocol):
    def apply(self, layout: Layout) -> Layout:
        """Raises Invalid, with the end of a sentence, if the shape does not allow it."""


@dataclass(frozen=True)
class Permute:
    axes: Shape

    def apply(self, layout: Layout) -> Layout:
        if len(layout.shape) != len(self.axes):
            raise Invalid(
                f"permute = {list(self.axes)} needs rank {len(self.axes)}, "
                f"not rank {len(layout.shape)}"
            )
        return layout.permute(self.axes)


@dataclass(frozen=True)
class Reshape:
    sizes: Shape
    """One may be -1, for whatever is left."""

    def apply(self, layout: Layout) -> Layout:
        total, known = prod(layout.shape), prod(size for size in self.sizes if size != -1)
        shape = tuple(total // max(known, 1) if size == -1 else size for size in self.sizes)
        if prod(shape) != total:
            raise Invalid(f"reshape = {list(self.sizes)} does not hold {total:,} elements")
        return layout.reshape(shape)


@dataclass(frozen=True)
class Flatten:
    first: int
    last: int

    def apply(self, layout: Layout) -> Layout:
        shape = layout.shape or (1,)
        first, last = _axis(self.first, len(shape)), _axis(self.last, len(shape))
        if first > last:
            raise Invalid(
                f"flatten = [{self.first}, {self.last}] runs backwards at rank {len(shape)}"
            )
        return layout.reshape((*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]))


@dataclass(frozen=True)
class Squeeze:
    axis: int

    def apply(self, layout: Layout) -> Layout:
        shape, axis = layout.shape, _axis(self.axis, len(layout.shape))
        if shape[axis] != 1:
            raise Invalid(f"squeeze = {self.axis} needs an axis of size 1, not {shape[axis]}")
        return layout.reshape(shape[:axis] + shape[axis + 1 :])


@dataclass(frozen=True)
class Unsqueeze:
    axis: int

    def apply(self, layout: Layout) -> Layout:
        shape, axis = layout.shape, _axis(self.axis, len(layout.shape) + 1)
        return layout.reshape((*shape[:axis], 1, *shape[axis:]))


@dataclass(frozen=True)
class Cut:
    axis: int
    start: int = 0
    stop: int | None = None

    def apply(self, layout: Layout) -> Layout:
        axis = _axis(self.axis, len(layout.shape))
        size = layout.shape[axis]
        ends = (self.start, size if self.stop is None else self.stop)
        start, stop = (end + size if end < 0 else end for end in ends)
        if not 0 <= start <= stop <= size:
            raise Invalid(f"cut from {ends[0]} to {ends[1]} does not fit an axis of size {size}")
        return layout.cut(axis, start, stop)


@dataclass(frozen=True)
class Chunk:
    axis: int
    part: int
    of: int

    def apply(self, layout: Layout) -> Layout:
        axis = _axis(self.axis, len(layout.shape))
        length, rest = divmod(layout.shape[axis], self.of)
        if rest:
            raise Invalid(f"an axis of size {layout.shape[axis]} has no {self.of} equal parts")
        return layout.cut(axis, self.part * length, (self.part + 1) * length)


def _axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Invalid(f"there is no axis {axis} at that rank")
    return axis % rank
