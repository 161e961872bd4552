"""Copying permuted values into row-major order, at the speed of the cache.

NumPy fills a target one row at a time, and is slow in three cases:

- The row's elements lie a power of two apart in the source, and compete for a few cache sets.
- The row is very short, such as the 3 x 3 that ends a kernel's shape.
- The row is so long that its first cache lines are gone when the next row needs them.

A first copy into a `Staging`, which only moves whole runs, cures the first two. The second copy
is then a plain transpose of a matrix, and is made in strips.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from lightconv.core.layout import Shape
from lightconv.core.limits import KiB
from lightconv.engine.buffers import CACHE_LINE, Array, Buffers, inverse
from lightconv.engine.tiling import Index, Region, replaced, row_major_shape

_CONFLICTING_STRIDE = 4 * CACHE_LINE
_FITS_FIRST_CACHE = 32 * KiB
_SHORT_ROW = 64
_STRIP_WIDTH = 512
"""A line for each of that many elements fits in the first cache."""
_LEAST_STRIP = 16 * KiB
"""Elements that are worth a call of their own."""


@dataclass(frozen=True, slots=True)
class Staging:
    """A layout that is row-major but for `run_axis`, which varies fastest, as in the source.

    Runs that would lie a power of two apart are moved one cache line further, so that runs of
    1,024 bytes get a stride of 1,088.
    """

    shape: Shape
    run_axis: int
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return prod(self._padded) * self.dtype.itemsize

    def array(self, memory: Array) -> Array:
        """An array of `shape` in the first `nbytes` of `memory`."""
        others = [axis for axis in range(len(self.shape)) if axis != self.run_axis]
        order, padded = (*others, self.run_axis), self._padded
        in_order = np.ndarray([padded[axis] for axis in order], self.dtype, memory)
        return in_order[..., : self.shape[self.run_axis]].transpose(inverse(order))

    @property
    def _padded(self) -> Shape:
        length, itemsize = self.shape[self.run_axis], self.dtype.itemsize
        is_transposed = prod(self.shape[self.run_axis + 1 :]) > 1
        if is_transposed and length * itemsize % _CONFLICTING_STRIDE == 0:
            length += CACHE_LINE // itemsize
        return replaced(self.shape, self.run_axis, length)


def copy_into(target: Array, values: Array, buffers: Buffers) -> None:
    """`target[...] = values`, for a row-major target and values whose axes lie in any order."""
    if values.nbytes <= _FITS_FIRST_CACHE:
        target[...] = values
        return
    long_axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    run_axis = min(reversed(long_axes), key=lambda axis: abs(values.strides[axis]))
    later_axes = [axis for axis in long_axes if axis > run_axis]
    has_long_rows = prod(values.shape[run_axis + 1 :]) > _SHORT_ROW
    if has_long_rows and values.shape[run_axis] * values.itemsize >= CACHE_LINE:
        has_conflicts = values.strides[later_axes[-1]] % _CONFLICTING_STRIDE == 0
        if has_conflicts or len(later_axes) > 1:
            staging = Staging(values.shape, run_axis, values.dtype)
            staged = staging.array(buffers.memory("spare", staging.nbytes))
            staged[...] = values
            values = staged
    copy_staged(target, values, run_axis)


def copy_staged(target: Array, staged: Array, run_axis: int) -> None:
    """`target[...] = staged`, for a row-major target and any part of a `Staging`'s array."""
    for strip in _strips(target.shape, run_axis):
        target[strip] = staged[strip]


@lru_cache(maxsize=256)
def _strips(shape: Shape, run_axis: int) -> list[Index]:
    """Parts of an array that hold whole runs, and `_STRIP_WIDTH` elements of each row."""
    rows, row = shape[: run_axis + 1], shape[run_axis + 1 :]
    width = max(_STRIP_WIDTH, _LEAST_STRIP // prod(rows))
    strip = (*rows, *row_major_shape(row, width))
    return [part.index for part in Region.whole(shape).split(strip)]
