"""A sink that writes nothing, and compares what it is given with a tensor already on disk."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np

from lightconv.core.dtypes import DType
from lightconv.core.tensor import Span
from lightconv.engine.buffers import Array, Buffers
from lightconv.engine.elements import to_float32

_STEP = 1 << 17


class Comparison:
    def __init__(self, stored: Span, dtype: DType) -> None:
        self._stored, self._dtype = stored, dtype
        self.differing = 0
        self.largest = 0.0
        """Infinite if a NaN or an infinity stands against a number."""
        self._lock = threading.Lock()

    def write(self, offsets: Sequence[int], data: memoryview) -> None:
        length = len(data) // len(offsets)
        with self._stored.file.open() as handle:
            for number, offset in enumerate(offsets):
                run = data[number * length : (number + 1) * length]
                for at in range(0, length, _STEP):
                    expected = bytes(run[at : at + _STEP])
                    found = handle.read(self._stored.offset + offset + at, len(expected))
                    if found != expected:
                        self._measure(found, expected)

    def _measure(self, found: bytes, expected: bytes) -> None:
        bits = f"V{self._dtype.size}"
        unequal = np.frombuffer(found, bits) != np.frombuffer(expected, bits)
        with np.errstate(all="ignore"):
            left, right = self._values(found)[unequal], self._values(expected)[unequal]
            # Tools disagree about a NaN's spare bits, which mean nothing.
            counts = ~(np.isnan(left) & np.isnan(right))
            distances = np.abs(left[counts] - right[counts]).astype(np.float64)
        largest = float(np.where(np.isnan(distances), np.inf, distances).max(initial=0))
        with self._lock:
            self.differing += distances.size
            self.largest = max(self.largest, largest)

    def _values(self, data: bytes) -> Array:
        values = np.frombuffer(data, self._dtype.storage)
        if self._dtype.is_float and values.dtype.kind != "f":
            values = to_float32(values, self._dtype, Buffers())
        return values.astype(np.complex128 if values.dtype.kind == "c" else np.longdouble)
