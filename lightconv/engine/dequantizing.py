"""The formulas of quantization, each with the roundings of the runtime that defines it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lightconv.core.expression import Dequantize
from lightconv.core.layout import Shape
from lightconv.core.quantization import (
    Divisor,
    Mode,
    Quantization,
    Range,
    ScaleAndMinimum,
    ZeroPoint,
)
from lightconv.engine.buffers import Array, Buffers
from lightconv.engine.elements import as_numbers

_EXACT_IN_FLOAT32 = 1 << 23


@dataclass(frozen=True, kw_only=True)
class _Formula:
    """`(q - zero_point) * scale + offset`. Each array has one number, or one for each channel.

    The subtraction is done in the type of `zero_point`, and the rest in that of `scale`.
    """

    scale: Array
    zero_point: Array | None = None
    offset: Array | None = None
    divides: bool = False
    """Whether it divides by `scale` instead."""


def dequantize(node: Dequantize, values: Array, start: Shape, buffers: Buffers) -> Array:
    """The float32 values of a region of the node's source, which begins at `start`."""
    formula = _formula(node.quantization, values.dtype.str)
    axes = _channel_axes(node.quantization, values.ndim)

    def for_region(numbers: Array) -> Array:
        if not axes or numbers.size == 1:
            return numbers.reshape(())
        region = tuple(slice(start[axis], start[axis] + values.shape[axis]) for axis in axes)
        shape = [size if axis in axes else 1 for axis, size in enumerate(values.shape)]
        return numbers[region].reshape(shape)

    result = buffers.like("float32", values, "<f4")
    is_double = formula.scale.dtype == np.float64
    work = buffers.like("spare", values, "<f8") if is_double else result
    with np.errstate(all="ignore"):
        if formula.zero_point is None:
            work[...] = values
        else:
            zero_point = for_region(formula.zero_point)
            np.subtract(values, zero_point, out=work, dtype=zero_point.dtype, casting="unsafe")
        scaling = np.divide if formula.divides else np.multiply
        scaling(work, for_region(formula.scale), out=work)
        if formula.offset is not None:
            work += for_region(formula.offset)
        if is_double:
            result[...] = work
    return result


def _channel_axes(quantization: Quantization, rank: int) -> list[int]:
    """The axes along which the numbers of its formula differ, in rising order."""
    if isinstance(quantization, Divisor):
        return sorted(quantization.scale_axes)
    return [] if quantization.axis is None else [quantization.axis % rank]


@lru_cache(maxsize=8)
def _formula(quantization: Quantization, storage: str) -> _Formula:
    with np.errstate(all="ignore"):
        match quantization:
            case ZeroPoint():
                return _tflite_formula(quantization, storage)
            case ScaleAndMinimum(scale=scale, minimum=minimum):
                return _Formula(scale=np.array([scale], "f8"), offset=np.array([minimum], "f8"))
            case Divisor():
                return _keras_formula(quantization)
            case Range():
                return _tensorflow_formula(quantization, storage)
    raise AssertionError(f"no formula for {quantization}")


def _tflite_formula(quantization: ZeroPoint, storage: str) -> _Formula:
    scale = np.array(quantization.scales, "f4")
    zero_point = np.array(quantization.zero_points, "i8")
    if not zero_point.any():
        return _Formula(scale=scale)
    is_narrow = np.dtype(storage).itemsize <= 2
    if is_narrow and -_EXACT_IN_FLOAT32 < zero_point.min() <= zero_point.max() < _EXACT_IN_FLOAT32:
        zero_point = zero_point.astype("f4")  # The same differences, several times faster.
    return _Formula(scale=scale, zero_point=zero_point)


def _keras_formula(quantization: Divisor) -> _Formula:
    stored = np.frombuffer(quantization.read(), quantization.dtype.storage)
    scale = as_numbers(stored, quantization.dtype).astype("f4").reshape(quantization.sizes)
    return _Formula(scale=scale.transpose(np.argsort(quantization.scale_axes)), divides=True)


def _tensorflow_formula(quantization: Range, storage: str) -> _Formula:
    """The order of the steps is TensorFlow's, since each one rounds to float32."""
    limits = np.iinfo(storage)
    lowest, highest = np.float32(limits.min), np.float32(limits.max)
    minimum = np.array(quantization.minimums, "f4")
    maximum = np.array(quantization.maximums, "f4")

    if quantization.mode is Mode.MIN_COMBINED:
        scale = (maximum - minimum) / (highest - lowest)
        return _Formula(zero_point=np.array([lowest]), scale=scale, offset=minimum)

    if quantization.mode is Mode.MIN_FIRST:
        scale = ((maximum - minimum).astype("f8") / (limits.max - limits.min)).astype("f4")
        steps = (minimum / scale).astype("f8")
        whole_steps = np.copysign(np.floor(np.abs(steps) + 0.5), steps)  # Halves go outwards.
        rounded_minimum = np.where(minimum == maximum, minimum, whole_steps.astype("f4") * scale)
        return _Formula(scale=scale, offset=rounded_minimum - lowest * scale)

    scale = maximum / highest
    if limits.min:
        from_below = minimum / np.float32(limits.min + quantization.narrow_range)
        scale = np.where(from_below < scale, scale, from_below)
    return _Formula(scale=scale)
