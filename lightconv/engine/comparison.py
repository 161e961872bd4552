"""Comparing two expressions of one shape, of any size and of any two dtypes."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lightconv.core.expression import Expr
from lightconv.engine.buffers import Array, Buffers
from lightconv.engine.elements import as_numbers
from lightconv.engine.job import Job, Watched
from lightconv.engine.permuting import copy_into

_STEP = 1 << 15
"""Elements that are widened at a time, where two chunks are not the same."""
_HALF = 32


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """Two values agree if `abs(first - second) <= atol + rtol * abs(second)`, as in NumPy."""

    atol: float = 0
    rtol: float = 0


class TensorComparison:
    """Run its `job`, and it holds how far two expressions differ. A NaN always equals a NaN.

    Without a tolerance the two have one dtype and must agree bit for bit, so 0.0 differs from -0.0.
    """

    def __init__(self, first: Expr, second: Expr, tolerance: Tolerance | None = None) -> None:
        assert first.shape == second.shape
        assert tolerance or first.dtype == second.dtype
        self._first, self._second, self._tolerance = first, second, tolerance
        self.differing = 0
        """The number of values that do not agree."""
        self.largest = 0.0
        """Of all differences, tolerated or not. It is infinite if a NaN meets a number."""
        self._lock = threading.Lock()

    @property
    def job(self) -> Job:
        return Job(Watched((self._first, self._second), self._add))

    def _add(self, arrays: Sequence[Array], buffers: Buffers) -> None:
        first = _flattened(arrays[0], "first", buffers)
        second = _flattened(arrays[1], "second", buffers)
        if self._first.dtype == self._second.dtype and _have_same_bits(first, second):
            return
        with np.errstate(all="ignore"):
            for start in range(0, first.size, _STEP):
                self._measure(first[start : start + _STEP], second[start : start + _STEP])

    def _measure(self, first_bits: Array, second_bits: Array) -> None:
        first = as_numbers(first_bits, self._first.dtype)
        second = as_numbers(second_bits, self._second.dtype)
        distances = _distances(first, second)
        if self._tolerance is None:
            raw = f"V{first_bits.itemsize}"
            differs = first_bits.view(raw) != second_bits.view(raw)
        else:
            allowed = self._tolerance.atol + self._tolerance.rtol * np.abs(_widened(second))
            is_close = (distances <= allowed) & np.isfinite(distances)
            differs = ~is_close & (distances != 0)
        # Tools disagree about a NaN's spare bits, which mean nothing.
        counts = ~(np.isnan(first) & np.isnan(second))
        found = distances[counts]
        largest = float(np.where(np.isnan(found), np.inf, found).max(initial=0))
        with self._lock:
            self.differing += int(np.count_nonzero(differs & counts))
            self.largest = max(self.largest, largest)


def _flattened(values: Array, purpose: str, buffers: Buffers) -> Array:
    if not values.flags.c_contiguous:
        in_order = buffers.array(purpose, values.shape, values.dtype.str)
        copy_into(in_order, values, buffers)
        values = in_order
    return values.reshape(-1)


def _have_same_bits(first: Array, second: Array) -> bool:
    word = "u8" if first.nbytes % 8 == 0 else "u1"
    return np.array_equal(first.view(word), second.view(word))


def _widened(values: Array) -> Array:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def _distances(first: Array, second: Array) -> Array:
    """`abs(first - second)` in float64. It is 0 exactly where the two are equal."""
    first_high, first_low = _split(first)
    second_high, second_low = _split(second)
    high = np.where(first_high == second_high, 0, first_high - second_high)  # Also for infinities.
    distances: Array = np.abs(high + (first_low - second_low))
    return distances


def _split(values: Array) -> tuple[Array, Array | int]:
    """Two terms that add up to the values exactly. One float64 cannot hold a 64-bit integer."""
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return _widened(values), 0
    low = np.fmod(values, values.dtype.type(1 << _HALF))
    return _widened(values - low), _widened(low)
