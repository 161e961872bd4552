"""Any sequence of reshapes, cuts and permutations, reduced to as few passes as it needs."""

from __future__ import annotations

from typing import NamedTuple

Shape = tuple[int, ...]


class View(NamedTuple):
    """One pass: see the elements as `base`, take `size` of them from `start`, order the `axes`."""

    base: Shape
    start: Shape
    size: Shape
    axes: Shape

    @staticmethod
    def whole(shape: Shape) -> View:
        return View(shape, (0,) * len(shape), shape, tuple(range(len(shape))))

    @property
    def result(self) -> Shape:
        return tuple(self.size[axis] for axis in self.axes)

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


class Layout(NamedTuple):
    """The `views` to apply in order, and the `shape` that the result is then given.

    A reshape moves nothing, so it needs no view. Cuts and permutations fold into the last
    view unless a reshape came between.
    """

    shape: Shape
    views: tuple[View, ...] = ()

    def reshape(self, shape: Shape) -> Layout:
        return Layout(shape, self.views)

    def permute(self, axes: Shape) -> Layout:
        earlier, view = self._open_view()
        view = view._replace(axes=tuple(view.axes[axis] for axis in axes))
        return self._with(earlier, view)

    def cut(self, axis: int, start: int, stop: int) -> Layout:
        earlier, view = self._open_view()
        starts, sizes = list(view.start), list(view.size)
        starts[view.axes[axis]] += start
        sizes[view.axes[axis]] = stop - start
        return self._with(earlier, view._replace(start=tuple(starts), size=tuple(sizes)))

    def _open_view(self) -> tuple[tuple[View, ...], View]:
        if self.views and self.views[-1].result == self.shape:
            return self.views[:-1], self.views[-1]
        return self.views, View.whole(self.shape)

    @staticmethod
    def _with(earlier: tuple[View, ...], view: View) -> Layout:
        moves_nothing = view.size == view.base and not view.reorders
        return Layout(view.result, earlier if moves_nothing else (*earlier, view))
