"""What one worker keeps between tasks: its arrays, and the file it last read."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightconv import system
from lightconv.files import File, Handle
from lightconv.layout import Shape

Array = NDArray[Any]

_CACHE_LINE = 64


class Buffers:
    """Arrays by purpose. Reusing them spares a page fault for every page of every tile."""

    def __init__(self) -> None:
        self._memory: dict[str, Array] = {}
        self._open = ExitStack()
        self._last: tuple[Handle, bool] | None = None

    def array(self, purpose: str, shape: Shape, dtype: str) -> Array:
        return np.ndarray(
            shape, dtype, self._bytes(purpose, prod(shape) * np.dtype(dtype).itemsize)
        )

    def padded_like(self, model: Array) -> Array:
        """Rows a power of two apart share a few cache sets, which makes a transpose crawl."""
        strides, extent = [], model.itemsize
        for size in reversed(model.shape):
            if size > 1 and extent % (4 * _CACHE_LINE) == 0:
                extent += _CACHE_LINE
            strides.append(extent)
            extent *= size
        return np.ndarray(model.shape, model.dtype, self._bytes("spare", extent), 0, strides[::-1])

    def _bytes(self, purpose: str, size: int) -> Array:
        if purpose not in self._memory or self._memory[purpose].size < size:
            self._memory.pop(purpose, None)  # Or both would be held for a moment.
            self._memory[purpose] = np.empty(size, np.uint8)
        return self._memory[purpose]

    def read(self, file: File, offsets: Sequence[int], length: int, into: memoryview) -> None:
        scattered = len(offsets) > 1
        if self._last is None or self._last[0].file is not file or self._last[1] != scattered:
            self.close()
            self._last = self._open.enter_context(file.open()), scattered
            if scattered:
                system.expect_scattered_reads(self._last[0].raw)
        self._last[0].read_runs(offsets, length, into)

    def close(self) -> None:
        self._last = None
        self._open.close()


def bytes_of(array: Array) -> memoryview:
    """The memory of a contiguous array."""
    return np.frombuffer(array, np.uint8).data if array.size else memoryview(bytearray())
