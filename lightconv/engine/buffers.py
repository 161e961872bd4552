"""A worker's arrays and open file, and reading and copying at the speed of the cache."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightconv.core.blob import SHORT_RUN, Blob, Handle, are_close, shifted
from lightconv.core.layout import Shape

Array = NDArray[Any]

LocalCopy = Callable[[Blob, int], tuple[Blob, int] | None]
"""Given a remote blob and an offset, the file that holds that byte and the offset it starts at."""

_short_steps = threading.Lock()

_CACHE_LINE = 64
_CONFLICTING_STRIDE = 4 * _CACHE_LINE
_FITS_FIRST_CACHE = 32 << 10
_SHORT_ROW = 64


class Buffers:
    """One worker's reusable memory and open file. It must not be shared between threads.

    Memory is kept by purpose, such as "chunk" or "output", and an array is valid until the next
    request for the same purpose. Reuse spares a page fault for every page of every tile.
    """

    def __init__(self, local_copy: LocalCopy | None = None) -> None:
        self._local_copy = local_copy
        self._memory: dict[str, Array] = {}
        self._nested: Buffers | None = None
        self._closer = ExitStack()
        self._handle: Handle | None = None
        self._opened: Blob | None = None
        self._is_scattered = False

    @property
    def nested(self) -> Buffers:
        """Other buffers, in which to compute an operand while these hold a result."""
        if self._nested is None:
            self._nested = Buffers(self._local_copy)
        return self._nested

    def array(self, purpose: str, shape: Shape, dtype: str) -> Array:
        """A contiguous array with arbitrary contents."""
        nbytes = prod(shape) * np.dtype(dtype).itemsize
        return np.ndarray(shape, dtype, self.memory(purpose, nbytes))

    def like(self, purpose: str, model: Array, dtype: str) -> Array:
        """An array of `model`'s shape whose axes lie in memory in the order of `model`'s.

        Computing from one to the other then goes through both from front to back.
        """
        if model.flags.c_contiguous:
            return self.array(purpose, model.shape, dtype)
        order = memory_order(model)
        in_order = self.array(purpose, model.transpose(order).shape, dtype)
        return in_order.transpose(inverse(order))

    def memory(self, purpose: str, nbytes: int) -> Array:
        """At least `nbytes` bytes."""
        if purpose in self._memory and self._memory[purpose].size < nbytes:
            del self._memory[purpose]  # Freed first, so that both are never held at once.
        if purpose not in self._memory:
            self._memory[purpose] = np.empty(nbytes, np.uint8)
        return self._memory[purpose]

    def read(self, blob: Blob, offsets: Sequence[int], length: int, into: memoryview) -> None:
        """Fill `into` with `length` bytes from each offset in turn. The blob stays open."""
        if self._local_copy and (copy := self._local_copy(blob, offsets[0])):
            blob, start = copy
            offsets = shifted(offsets, -start)
        handle = self._handle_for(blob, is_scattered=len(offsets) > 1)
        calls = 1 if are_close(offsets, length) else len(offsets)
        with lock_for_short_steps(calls, len(into)):
            handle.read_runs(offsets, length, into)

    def is_local(self, blob: Blob, offset: int) -> bool:
        """Whether reading at `offset` costs no request."""
        return blob.seeks_cheaply or bool(self._local_copy and self._local_copy(blob, offset))

    def close(self) -> None:
        """Close what is open. Raises SourceError if it changed while it was open."""
        try:
            self._close_handle()
        finally:
            if self._nested:
                self._nested.close()

    def _close_handle(self) -> None:
        self._handle = self._opened = None
        self._closer.close()

    def _handle_for(self, blob: Blob, *, is_scattered: bool) -> Handle:
        # Read-ahead is a setting of the open file, so another way of reading needs another handle.
        if self._handle and self._opened is blob and self._is_scattered == is_scattered:
            return self._handle

        self._close_handle()
        self._handle = self._closer.enter_context(blob.open())
        self._opened, self._is_scattered = blob, is_scattered
        if is_scattered:
            self._handle.expect_scattered_reads()
        return self._handle


def bytes_of(array: Array) -> memoryview:
    """The memory of a contiguous array, as bytes."""
    if array.size == 0:
        return memoryview(bytearray())  # NumPy refuses an empty buffer.
    return np.frombuffer(array, np.uint8).data


def memory_order(array: Array) -> Shape:
    """The axes of an array, from the one with the longest stride to the one with the shortest."""
    strides = array.strides
    return tuple(sorted(range(array.ndim), key=lambda axis: -abs(strides[axis])))


def inverse(axes: Shape) -> Shape:
    """The permutation that undoes `axes`."""
    return tuple(map(axes.index, range(len(axes))))


def lock_for_short_steps(steps: int, nbytes: int) -> AbstractContextManager[object]:
    """What to hold while moving `nbytes` in that many steps. It must not be nested.

    Each system call lets go of the interpreter's lock. Two threads that both make short calls hand
    it back and forth, and waking a thread costs more than the call: a transpose took twice the CPU
    time. A worker that waits here sleeps once, and then overlaps its long steps with the other's
    short ones.
    """
    if steps > 1 and nbytes < steps * SHORT_RUN:
        return _short_steps
    return nullcontext()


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
