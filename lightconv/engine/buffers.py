"""A worker's arrays and open file."""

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

CACHE_LINE = 64

_short_steps = threading.Lock()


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
            self._memory[purpose] = aligned_memory(nbytes)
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


def aligned_memory(nbytes: int) -> Array:
    """Bytes with arbitrary contents, of which the first begins a cache line.

    A large block from malloc begins 16 bytes into a page. AMD's Zen 3 copies five times more slowly
    to an address that lies so little past the source's in its page, as it would in most reads.
    """
    memory = np.empty(nbytes + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + nbytes]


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
