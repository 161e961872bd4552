"""How stored values stand for float32 ones. A format sets one of these on a tensor.

Each holds the numbers as its format stores them. The engine works out the formula with the
same roundings as the format's own runtime, so the results agree bit for bit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum

from lightconv.core.dtypes import DType


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantization:
    """What all schemes have. Use one of the subclasses."""

    axis: int | None = None
    """The axis with one set of numbers for each position, or None if one set serves all."""
    name: str | None = None
    """What the dequantized tensor is called, if the file gives it a name of its own."""
    inputs: tuple[str, ...] = ()
    """Other stored tensors that the numbers were taken from. Dequantizing uses them up."""

    @property
    def parameters(self) -> tuple[Sequence[float], ...]:
        """The lists that hold either one number, or one for each position along `axis`."""
        return ()


@dataclass(frozen=True, eq=False, kw_only=True)
class HalfPrecision(Quantization):
    """float16 that stands for float32, in TFLite and TensorFlow.js."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ZeroPoint(Quantization):
    """TFLite's `float32(q - zero_point) * float32(scale)`."""

    scales: Sequence[float]
    zero_points: Sequence[int]

    @property
    def parameters(self) -> tuple[Sequence[float], ...]:
        return self.scales, self.zero_points


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaleAndMinimum(Quantization):
    """TensorFlow.js's `q * scale + minimum`, worked out in float64 and rounded to float32."""

    scale: float
    minimum: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Divisor(Quantization):
    """Keras's `float32(q) / float32(scale)`, whose scales are the stored tensor in `inputs`.

    They may differ along several axes, and `axis` is the first of those.
    """

    scale_axes: tuple[int, ...]
    """The quantized tensor's axes in the order in which the stored scales run over them."""
    sizes: tuple[int, ...]
    """Along each of `scale_axes`."""
    dtype: DType
    read: Callable[[], bytes]
    """Gives the scales as they are stored. A listing does not need them."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Unknown(Quantization):
    """A scheme that lightconv has no formula for."""

    scheme: str
    """Such as `blockwise`."""


class Mode(Enum):
    """The `mode` attribute of a `Dequantize` node."""

    MIN_COMBINED = "MIN_COMBINED"
    MIN_FIRST = "MIN_FIRST"
    SCALED = "SCALED"


@dataclass(frozen=True, eq=False, kw_only=True)
class Range(Quantization):
    """TensorFlow's `Dequantize` node, whose `axis = -1` is None here."""

    mode: Mode
    minimums: Sequence[float]
    maximums: Sequence[float]
    narrow_range: bool = False

    @property
    def parameters(self) -> tuple[Sequence[float], ...]:
        return self.minimums, self.maximums
