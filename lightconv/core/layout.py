"""Shapes, and views: any sequence of cuts and permutations, folded into one step."""

from __future__ import annotations

from typing import NamedTuple

Shape = tuple[int, ...]


class View(NamedTuple):
    """See the elements as `base`, take `size` of them from `start`, and order the `axes`."""

    base: Shape
    start: Shape
    size: Shape
    axes: Shape

    @staticmethod
    def whole(shape: Shape) -> View:
        return View(shape, (0,) * len(shape), shape, tuple(range(len(shape))))

    @property
    def result(self) -> Shape:
        return tuple([self.size[axis] for axis in self.axes])

    @property
    def reorders(self) -> bool:
        """Moving an axis of size 1 moves no element."""
        long_axes = [axis for axis in self.axes if self.size[axis] != 1]
        return long_axes != sorted(long_axes)

    def permuted(self, axes: Shape) -> View:
        """This view, with the axes of its result put in the order of `axes`."""
        return View(self.base, self.start, self.size, tuple([self.axes[axis] for axis in axes]))

    def cut(self, axis: int, start: int, stop: int) -> View:
        """This view, with one axis of its result cut."""
        starts, sizes = list(self.start), list(self.size)
        starts[self.axes[axis]] += start
        sizes[self.axes[axis]] = stop - start
        return View(self.base, tuple(starts), tuple(sizes), self.axes)
