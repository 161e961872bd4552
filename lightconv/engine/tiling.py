"""The geometry of tiles: choosing their shape, listing them, and finding their bytes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from operator import add, mul, sub
from typing import NamedTuple

from lightconv.core.layout import Shape


class Region(NamedTuple):
    start: Shape
    size: Shape

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, map(add, self.start, self.size)))

    def relative_to(self, origin: Shape) -> Region:
        return Region(tuple(map(sub, self.start, origin)), self.size)

    def permuted(self, axes: Shape) -> Region:
        return Region(*(tuple(side[axis] for axis in axes) for side in self))

    def overlap(self, other: Region) -> Region:
        start = tuple(map(max, self.start, other.start))
        end = map(min, map(add, *self), map(add, *other))
        return Region(start, tuple(map(sub, end, start)))

    def split(self, step: Shape, axes: Shape) -> Iterator[Region]:
        """Parts of at most `step`, with the last of `axes` varying fastest."""
        counts = [-(-size // most) for size, most in zip(self.size, step, strict=True)]
        for number in range(prod(counts)):
            start = list(self.start)
            for axis in reversed(axes):
                number, place = divmod(number, counts[axis])
                start[axis] += place * step[axis]
            yield Region(tuple(start), step).overlap(self)


def best_shape(size: Shape, axes: Shape, most: int, *, enough: int, write_bias: float) -> Shape:
    """A part of `size`, of at most `most` elements, that is long in both orders.

    It is read in the order of `size` and written in the order of `axes`. The shorter of the two
    runs is doubled until both are `enough`; `write_bias` is the ratio between them to aim for.
    """
    part = [1] * len(size)

    def run(order: Sequence[int]) -> tuple[int, int]:
        """The length of a run, and the axis that would lengthen it."""
        length = 1
        for axis in reversed(order):
            length *= part[axis]
            if part[axis] < size[axis]:
                break
        return length, axis

    while tuple(part) != size:
        (read, read_axis), (write, write_axis) = run(range(len(size))), run(axes)
        if min(read, write) >= enough:
            break
        axis = read_axis if read * write_bias <= write else write_axis
        room = most // (prod(part) // part[axis])
        grown = min(2 * part[axis], size[axis], room)
        if grown == part[axis]:
            break
        part[axis] = grown
    return tuple(part)


def is_one_run(part: Shape, whole: Shape) -> bool:
    first_long = next((axis for axis, size in enumerate(part) if size > 1), len(part))
    return part[first_long + 1 :] == whole[first_long + 1 :]


def runs(region: Region, whole: Shape, element_size: int, offset: int) -> tuple[Sequence[int], int]:
    """Where each contiguous run of `region` begins in row-major data, and their common length."""
    strides = [prod(whole[axis + 1 :]) * element_size for axis in range(len(whole))]
    first = offset + sum(map(mul, region.start, strides))
    inner = len(whole) - 1
    while inner > 0 and region.size[inner] == whole[inner]:
        inner -= 1
    offsets: Sequence[int] = range(first, first + 1)
    for size, stride in zip(region.size[:inner], strides, strict=False):
        if size > 1 and len(offsets) == 1:
            offsets = range(first, first + size * stride, stride)
        elif size > 1:
            offsets = [*map(sum, product(offsets, range(0, size * stride, stride)))]
    return offsets, prod(region.size[inner:]) * element_size
