"""The range, mean and spread of expressions of any size."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from lightconv.core.dtypes import DType
from lightconv.core.expression import Expr
from lightconv.engine.buffers import Array, Buffers
from lightconv.engine.elements import as_numbers
from lightconv.engine.job import Job, Watched
from lightconv.engine.schedule import Engine

_STEP = 1 << 16
"""Elements that are widened to float64 at a time."""
_SAFE_EXPONENT = 400
"""Values between 2 to the minus this and 2 to this can be squared and summed in float64."""


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """Of the finite values of a tensor, in float64. All but the count are None if it has none.

    `std` is that of the population, as in NumPy. Complex numbers count by their magnitudes.
    """

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    nonfinite: int


def statistics(engine: Engine, expressions: Sequence[Expr]) -> list[Statistics]:
    """The statistics of each expression, once every checksum has passed."""
    sums = [_Sums(expression.dtype) for expression in expressions]
    pairs = zip(expressions, sums, strict=True)
    engine.run(Job(Watched((expression,), total.add)) for expression, total in pairs)
    engine.finish()
    return [total.statistics() for total in sums]


class _Sums:
    """Pieces are added as exact fractions, so the order in which they come changes nothing."""

    def __init__(self, dtype: DType) -> None:
        self._dtype = dtype
        self._count = self._nonfinite = 0
        self._min, self._max = math.inf, -math.inf
        self._sum = self._sum_of_squares = Fraction(0)
        self._lock = threading.Lock()

    def add(self, arrays: Sequence[Array], buffers: Buffers) -> None:
        flat = arrays[0].ravel("K")
        with np.errstate(all="ignore"):
            for start in range(0, flat.size, _STEP):
                numbers = as_numbers(flat[start : start + _STEP], self._dtype)
                if numbers.dtype.kind == "c":
                    numbers = np.abs(numbers.astype(np.complex128))
                self._add_piece(numbers.astype(np.float64))

    def _add_piece(self, values: Array) -> None:
        """`values` is used up."""
        size = values.size
        least, most = float(values.min()), float(values.max())
        if not (math.isfinite(least) and math.isfinite(most)):
            finite = values[np.isfinite(values)]
            with self._lock:
                self._nonfinite += size - finite.size
            if finite.size:
                self._add_piece(finite)
            return

        _, exponent = math.frexp(max(-least, most))
        unit = Fraction(1)
        if abs(exponent) > _SAFE_EXPONENT:
            values, unit = np.ldexp(values, -exponent), Fraction(2) ** exponent
        # Deviations from about the mean lose nothing when they are squared and summed.
        centre = float(values.mean())
        values -= centre
        deviations = Fraction(float(values.sum()))
        squares = Fraction(float(np.square(values, out=values).sum()))
        exact_centre = Fraction(centre)
        total = size * exact_centre + deviations
        total_of_squares = squares + exact_centre * (total + deviations)
        with self._lock:
            self._count += size
            self._min, self._max = min(self._min, least), max(self._max, most)
            self._sum += total * unit
            self._sum_of_squares += total_of_squares * unit**2

    def statistics(self) -> Statistics:
        if not self._count:
            return Statistics(min=None, max=None, mean=None, std=None, nonfinite=self._nonfinite)
        mean = self._sum / self._count
        variance = max(Fraction(0), self._sum_of_squares / self._count - mean**2)
        # The variance may be past the range of a float where its root is not.
        magnitude = max(-self._min, self._max) or 1.0
        std = math.sqrt(variance / Fraction(magnitude) ** 2) * magnitude
        return Statistics(
            min=self._min, max=self._max, mean=float(mean), std=std, nonfinite=self._nonfinite
        )
