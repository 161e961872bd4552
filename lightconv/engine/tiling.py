"""The geometry of tiles and chunks: choosing their shape, listing them, finding their bytes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import inf, prod
from operator import add, sub
from types import EllipsisType

from lightconv.core.layout import Shape

Index = tuple[slice | EllipsisType, ...]

_LINE_ELEMENTS = 16
"""The float32 values in a cache line."""


@dataclass(slots=True)
class Region:
    """A rectangular part of a tensor."""

    start: Shape
    size: Shape

    @staticmethod
    def whole(shape: Shape) -> Region:
        return Region((0,) * len(shape), shape)

    @property
    def end(self) -> Shape:
        return tuple(map(add, self.start, self.size))

    @property
    def index(self) -> Index:
        """What selects it in an array. The ellipsis keeps a result of rank 0 an array."""
        return (*map(slice, self.start, self.end), ...)

    def relative_to(self, origin: Shape) -> Region:
        return Region(tuple(map(sub, self.start, origin)), self.size)

    def along(self, axis: int, start: int, size: int) -> Region:
        """This region, with another range on one axis."""
        return Region(replaced(self.start, axis, start), replaced(self.size, axis, size))

    def overlap(self, other: Region) -> Region:
        start = tuple(map(max, self.start, other.start))
        end = map(min, self.end, other.end)
        return Region(start, tuple(map(sub, end, start)))

    def split(self, step: Shape, axes: Shape | None = None) -> Iterator[Region]:
        """Parts of at most `step`. The last axis, or the last of `axes`, varies fastest."""
        fastest_first = (axes or range(len(step)))[::-1]
        counts = list(map(_divide_up, self.size, step))
        end = self.end
        for number in range(prod(counts)):
            start = list(self.start)
            for axis in fastest_first:
                number, place = divmod(number, counts[axis])
                start[axis] += place * step[axis]
            size = map(min, step, map(sub, end, start))
            yield Region(tuple(start), tuple(size))


def replaced(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


@dataclass(frozen=True, kw_only=True)
class Access:
    """How the elements of a result lie in a file that is read or written for it."""

    axes: Shape
    """The result's axes, from the one that varies slowest in the file to the fastest."""
    extent: Shape
    """The shape, on the result's axes, of what lies in one piece: a slice, or the whole."""
    cost: float = 1
    """Of one run, as against one run of the other accesses."""
    enough: float = inf
    """The number of elements past which a longer run gains nothing."""

    @staticmethod
    def row_major(shape: Shape, *, cost: float = 1) -> Access:
        return Access(axes=tuple(range(len(shape))), extent=shape, cost=cost)

    def run(self, part: Sequence[int], whole: Shape) -> tuple[int, int | None]:
        """The length of the runs of a part of `whole`, and the axis that would lengthen them."""
        length = 1
        for axis in reversed(self.axes):
            longest = min(self.extent[axis], whole[axis])
            if part[axis] < longest:
                return length * part[axis], axis
            length *= longest
        return length, None


@lru_cache(maxsize=256)  # The blocks of a model repeat a few shapes.
def best_shape(whole: Shape, accesses: tuple[Access, ...], most: int) -> Shape:
    """A part of `whole`, of at most `most` elements, whose runs are long in every access.

    The part begins as one element. The runs that cost most for each element are doubled, again
    and again. To transpose [4096, 4096] with writes that cost four reads, a part of a million
    elements thus becomes [512, 2048]: it is read in runs of 512, and written in runs of 2,048.
    """
    part = [1] * len(whole)
    while True:
        wishes = []
        for access in accesses:
            length, axis = access.run(part, whole)
            if axis is not None and length < access.enough:
                wishes.append((access.cost / length, axis))
        if not wishes:
            return tuple(part)

        _, axis = max(wishes, key=lambda wish: wish[0])
        room = most // (prod(part) // part[axis])
        grown = min(2 * part[axis], whole[axis], room)
        if grown <= part[axis]:
            return tuple(part)
        part[axis] = grown


def evened(part: Shape, whole: Shape) -> Shape:
    """A shape within `part` whose steps through `whole` are about equal, so no sliver is left.

    Long steps are whole cache lines, which makes a transpose nearly twice as fast. For 1,280 of
    4,096, that is four steps of up to 1,040.
    """
    return tuple(map(_even_step, part, whole))


def _even_step(most: int, size: int) -> int:
    if most >= size:
        return size
    unit = _LINE_ELEMENTS if most >= 8 * _LINE_ELEMENTS else 1
    units = _divide_up(size, unit)
    steps = _divide_up(units, most // unit)
    step = _divide_up(units, steps)
    if unit > 1 and step % 4 == 0 and step < most // unit:
        step += 1  # Rows of 4, 8, 12, ... lines would compete for a few cache sets.
    return step * unit


def _divide_up(number: int, divisor: int) -> int:
    return -(-number // divisor)


def power_of_two_below(number: int) -> int:
    """Tiles of such a size can be aligned."""
    return 1 << ((number - 1).bit_length() - 1)


def aligned_tiles(whole: Shape, step: Shape, element_size: int, offset: int) -> Iterator[Region]:
    """Parts of at most `step`, for row-major data that begins at `offset` in a file.

    Where all rows allow it, the first part of each is cut short, so that the runs of the others
    begin at multiples of their length. If that is a power of two, writing takes a third less time.
    """
    last = len(whole) - 1
    width, row = step[last], whole[last]
    head = -offset % (width * element_size) // element_size
    can_align = width < row and row % width == 0 and width.bit_count() == 1
    if not can_align or head == 0:
        yield from Region.whole(whole).split(step)
        return
    for band in Region.whole(whole).split(replaced(step, last, row)):
        yield band.along(last, 0, head)
        yield from band.along(last, head, row - head).split(step)


def row_major_shape(whole: Shape, most: int) -> Shape:
    """The largest part of `whole`, of at most `most` elements, that is one run of it."""
    part = [1] * len(whole)
    for axis in reversed(range(len(whole))):
        part[axis] = max(1, min(whole[axis], most))
        most //= whole[axis]
    return tuple(part)


def offset_of(position: Shape, whole: Shape, element_size: int, offset: int) -> int:
    """Where an element lies in row-major data that begins at `offset`."""
    number = 0
    for index, size in zip(position, whole, strict=True):
        number = number * size + index
    return offset + number * element_size


def runs(region: Region, whole: Shape, element_size: int, offset: int) -> tuple[Sequence[int], int]:
    """Where each contiguous run of `region` begins in row-major data, and their common length."""
    strides = [prod(whole[axis + 1 :]) * element_size for axis in range(len(whole))]
    first = offset_of(region.start, whole, element_size, offset)
    inner = max(0, len(whole) - 1)
    while inner > 0 and region.size[inner] == whole[inner]:
        inner -= 1

    offsets: Sequence[int] = range(first, first + 1)
    for size, stride in zip(region.size[:inner], strides, strict=False):
        if size > 1 and len(offsets) == 1:
            offsets = range(first, first + size * stride, stride)
        elif size > 1:
            offsets = [*map(sum, product(offsets, range(0, size * stride, stride)))]
    return offsets, prod(region.size[inner:]) * element_size
