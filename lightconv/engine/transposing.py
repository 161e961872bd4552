"""Copying between arrays whose axes lie in different orders, at the speed of the cache."""

from __future__ import annotations

from math import prod

from lightconv.engine.buffers import Array, Buffers, inverse

_CACHE_LINE = 64
_CONFLICTING_STRIDE = 4 * _CACHE_LINE
_FITS_FIRST_CACHE = 32 << 10
_SHORT_ROW = 64


def copy_into(target: Array, values: Array, buffers: Buffers) -> None:
    """`target[...] = values`, for a row-major target and values that may be transposed.

    NumPy fills the target one row at a time, and is slow in two cases. One is a row whose
    elements lie a power of two apart in `values`, since they compete for a few cache sets. The
    other is a very short row, such as the 3 x 3 that ends a kernel's shape. Both are cured by a
    first copy that only moves whole runs.
    """
    if values.nbytes > _FITS_FIRST_CACHE:
        long_axes = [axis for axis, size in enumerate(values.shape) if size > 1]
        run_axis = min(reversed(long_axes), key=lambda axis: abs(values.strides[axis]))
        later_axes = [axis for axis in long_axes if axis > run_axis]
        is_long = prod(values.shape[run_axis + 1 :]) > _SHORT_ROW
        if is_long and values.shape[run_axis] * values.itemsize >= _CACHE_LINE:
            has_conflicts = values.strides[later_axes[-1]] % _CONFLICTING_STRIDE == 0
            if has_conflicts or len(later_axes) > 1:
                values = _staged(values, run_axis, buffers)
    target[...] = values


def _staged(values: Array, run_axis: int, buffers: Buffers) -> Array:
    """A copy that is row-major but for `run_axis`, which varies fastest.

    What is left to do is a plain transpose of a matrix. Runs that would lie a power of two apart
    are moved one cache line further, so that runs of 1,024 bytes get a stride of 1,088.
    """
    order = (*range(run_axis), *range(run_axis + 1, values.ndim), run_axis)
    runs = values.transpose(order)
    length = padded_length = runs.shape[-1]
    if length * values.itemsize % _CONFLICTING_STRIDE == 0:
        padded_length += _CACHE_LINE // values.itemsize
    padded = buffers.array("spare", (*runs.shape[:-1], padded_length), values.dtype.str)
    padded[..., :length] = runs
    return padded[..., :length].transpose(inverse(order))
