"""Copying between arrays whose axes lie in different orders, at the speed of the cache."""

from __future__ import annotations

import numpy as np

from lightconv.engine.buffers import Array, Buffers, inverse, memory_order

_CACHE_LINE = 64
_CONFLICTING_STRIDE = 4 * _CACHE_LINE
_FITS_FIRST_CACHE = 32 << 10


def copy_into(target: Array, values: Array, buffers: Buffers) -> None:
    """`target[...] = values`, for a row-major target and values that may be transposed."""
    if values.nbytes > _FITS_FIRST_CACHE and _has_conflicting_stride(values):
        values = _padded(values, buffers)
    target[...] = values


def _has_conflicting_stride(values: Array) -> bool:
    """Whether the elements of a row of the result compete for a few sets of the cache."""
    pairs = zip(values.shape, values.strides, strict=True)
    strides = [stride for size, stride in pairs if size > 1]
    return bool(strides) and strides[-1] != 0 and strides[-1] % _CONFLICTING_STRIDE == 0


def _padded(values: Array, buffers: Buffers) -> Array:
    """A copy in which rows that lay a power of two apart lie one cache line further apart.

    Rows of 1,024 bytes get a stride of 1,088.
    """
    order = memory_order(values)
    in_order = values.transpose(order)
    strides: list[int] = []
    extent = values.itemsize
    for size in reversed(in_order.shape):
        if size > 1 and extent % _CONFLICTING_STRIDE == 0:
            extent += _CACHE_LINE
        strides.insert(0, extent)
        extent *= size
    memory = buffers.memory("spare", extent)
    padded: Array = np.ndarray(in_order.shape, values.dtype, memory, strides=strides)
    padded[...] = in_order
    return padded.transpose(inverse(order))
