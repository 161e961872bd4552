"""What one worker keeps between tasks: its arrays, and the file it last read."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightconv.core.blob import Blob, Handle
from lightconv.core.layout import Shape

Array = NDArray[Any]

_CACHE_LINE = 64
_CONFLICTING_STRIDE = 4 * _CACHE_LINE


class Buffers:
    """One worker's reusable memory and open file. It must not be shared between threads.

    Memory is kept by purpose, such as "block" or "tile", and an array is valid until the next
    request for the same purpose. Reuse spares a page fault for every page of every tile.
    """

    def __init__(self) -> None:
        self._memory: dict[str, Array] = {}
        self._closer = ExitStack()
        self._handle: Handle | None = None
        self._handle_is_scattered = False

    def array(self, purpose: str, shape: Shape, dtype: str) -> Array:
        """A contiguous array with arbitrary contents."""
        nbytes = prod(shape) * np.dtype(dtype).itemsize
        return np.ndarray(shape, dtype, buffer=self._memory_for(purpose, nbytes))

    def padded_like(self, model: Array) -> Array:
        """An array of `model`'s shape and dtype, in the "spare" memory, that is quick to transpose.

        Rows that lie a power of two apart compete for a few cache sets, so such rows are moved
        one cache line further apart. Rows of 1,024 bytes get a stride of 1,088.
        """
        strides: list[int] = []
        extent = model.itemsize
        for size in reversed(model.shape):
            if size > 1 and extent % _CONFLICTING_STRIDE == 0:
                extent += _CACHE_LINE
            strides.insert(0, extent)
            extent *= size
        memory = self._memory_for("spare", extent)
        return np.ndarray(model.shape, model.dtype, buffer=memory, strides=strides)

    def read(self, file: Blob, offsets: Sequence[int], length: int, into: memoryview) -> None:
        """Fill `into` with `length` bytes from each offset in turn. The file stays open."""
        handle = self._handle_for(file, is_scattered=len(offsets) > 1)
        handle.read_runs(offsets, length, into)

    def close(self) -> None:
        """Close the open file, if any. Raises SourceError if it changed while it was open."""
        self._handle = None
        self._closer.close()

    def _memory_for(self, purpose: str, nbytes: int) -> Array:
        if purpose in self._memory and self._memory[purpose].size < nbytes:
            del self._memory[purpose]  # Freed first, so that both are never held at once.
        if purpose not in self._memory:
            self._memory[purpose] = np.empty(nbytes, np.uint8)
        return self._memory[purpose]

    def _handle_for(self, file: Blob, *, is_scattered: bool) -> Handle:
        # Read-ahead is a setting of the open file, so another way of reading needs another handle.
        handle = self._handle
        if handle and handle.file is file and self._handle_is_scattered == is_scattered:
            return handle

        self.close()
        self._handle = self._closer.enter_context(file.open())
        self._handle_is_scattered = is_scattered
        if is_scattered:
            self._handle.expect_scattered_reads()
        return self._handle


def bytes_of(array: Array) -> memoryview:
    """The memory of a contiguous array, as bytes."""
    if array.size == 0:
        return memoryview(bytearray())  # NumPy refuses an empty buffer.
    return np.frombuffer(array, np.uint8).data
