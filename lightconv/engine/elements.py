"""What is done to each element on its own: byte order, casts, arithmetic and dequantizing.

Each is rounded as the framework that defines it rounds. Some float types NumPy holds only as bits.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from lightconv.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType, is_integer
from lightconv.core.expression import Cast, Combine, Dequantize, Fill
from lightconv.core.layout import Shape
from lightconv.core.quantization import (
    Divisor,
    Mode,
    Quantization,
    Range,
    ScaleAndMinimum,
    ZeroPoint,
)
from lightconv.core.spelling import flag
from lightconv.core.tensor import Tensor
from lightconv.engine.buffers import Array, Buffers, memory_order

_LARGEST = {FLOAT16: 65504.0, BFLOAT16: 3.3895313892515355e38, FLOAT32: 3.4028234663852886e38}
_BFLOAT16_NAN = 0x7FC0
_LEAST_FLOAT16_EXPONENT, _GREATEST_FLOAT16_EXPONENT = 127 - 14, 127 + 15
"""Of normal numbers, with the bias of float32."""
_WORTH_SEVERAL_PASSES = 4096
_CACHED_ELEMENTS = 1 << 16

# Mantissa bits, exponent bias, and the bit patterns that are not finite.
_SMALL_FLOATS: dict[str, tuple[int, int, dict[int, float]]] = {
    "float8_e5m2": (2, 15, {0x7C: np.inf, 0xFC: -np.inf}
                    | dict.fromkeys([0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF], np.nan)),
    "float8_e4m3fn": (3, 7, {0x7F: np.nan, 0xFF: np.nan}),
    "float8_e4m3fnuz": (3, 8, {0x80: np.nan}),
    "float8_e4m3b11fnuz": (3, 11, {0x80: np.nan}),
    "float8_e5m2fnuz": (2, 16, {0x80: np.nan}),
    "float4_e2m1fn": (1, 1, {}),
}  # fmt: skip

_EXACT_IN_FLOAT32 = 1 << 23


class Overflow(Exception):
    """A result of `node` is past the range of its dtype."""

    def __init__(self, node: Cast | Combine, problem: str) -> None:
        self.node = node
        self.problem = problem
        """What happened and what to do, to follow the names of the tensors."""


def normalise(values: Array, tensor: Tensor) -> None:
    """In place, make stored elements little-endian and as wide as their byte."""
    if tensor.big_endian:
        values.byteswap(inplace=True)
    if tensor.dtype.bits:
        # The right shift copies the sign in a signed type, and clears the top in an unsigned one.
        values <<= 8 - tensor.dtype.bits
        values >>= 8 - tensor.dtype.bits


def filled(node: Fill) -> Array:
    """A read-only view of a constant, which takes no memory of its own."""
    values = np.frombuffer(node.data, node.dtype.storage)
    return (
        np.broadcast_to(values[0], node.shape) if len(values) == 1 else values.reshape(node.shape)
    )


def cast(node: Cast, values: Array, buffers: Buffers) -> Array:
    """As PyTorch casts: through float32, to the nearest, with ties to even. Raises Overflow."""
    source, target = node.source.dtype, node.target
    with np.errstate(all="ignore"):
        single = _to_float32(values, source, buffers)
        if target.size > source.size and target.size >= single.itemsize:
            return single.astype(target.storage, copy=False)

        is_in_range = _fits(single, target)
        result = _from_float32(single, target, buffers, is_in_range=is_in_range)
        if not is_in_range:
            exact = values if source.size > single.itemsize else single
            lost = exact[_is_infinite(result, target) & np.isfinite(exact)]
            if lost.size:
                raise _cast_overflow(node, float(lost[0]))
    return result


def combine(node: Combine, left: Array, right: Array, buffers: Buffers) -> Array:
    """As NumPy computes in the dtype of the operands, but it raises Overflow.

    `right` lies in `buffers.nested`.
    """
    is_bfloat16 = node.dtype == BFLOAT16
    if is_bfloat16:
        left = _to_float32(left, BFLOAT16, buffers)
        right = _to_float32(right, BFLOAT16, buffers.nested)

    shape = np.broadcast_shapes(left.shape, right.shape)
    if shape == left.shape:
        result = buffers.like("combined", left, left.dtype.str)
    else:
        result = buffers.array("combined", shape, left.dtype.str)
    compute = _compute_integers if is_integer(node.dtype) else _compute_floats
    compute(node, left, right, result)
    if not is_bfloat16:
        return result

    rounded = _from_float32(result, BFLOAT16, buffers, is_in_range=False)
    if np.any(_is_infinite(rounded, BFLOAT16) & np.isfinite(result)):
        raise _arithmetic_overflow(node)
    return rounded


def _compute_floats(node: Combine, left: Array, right: Array, result: Array) -> None:
    """An operand that is infinite already does not count as an overflow."""
    try:
        with np.errstate(all="ignore", over="raise"):
            getattr(np, node.arithmetic)(left, right, out=result)
    except FloatingPointError:
        raise _arithmetic_overflow(node) from None


def _compute_integers(node: Combine, left: Array, right: Array, result: Array) -> None:
    """A result that wraps around is off by the type's whole range, which even float64 shows."""
    ufunc = getattr(np, node.arithmetic)
    estimate = ufunc(left, right, dtype=np.float64)  # First, since `result` may be `left`.
    ufunc(left, right, out=result)
    half_range = 2.0 ** (8 * result.itemsize - 1)
    if np.any(np.abs(estimate - result) > half_range):
        raise _arithmetic_overflow(node)


def _cast_overflow(node: Cast, value: float) -> Overflow:
    return Overflow(
        node,
        f"holds {value:g}, which would overflow to infinity in {node.target.name} (at most "
        f"{_LARGEST[node.target]:g}). Choose a {flag('dtype')} of wider range, or "
        f"{flag('exclude')} the tensor.",
    )


def _arithmetic_overflow(node: Combine) -> Overflow:
    return Overflow(
        node,
        f"would overflow {node.dtype.name} in the recipe's `{node.arithmetic}`, which is worked "
        f"out in the stored dtype. Correct the recipe, or {flag('exclude')} the tensor.",
    )


def is_held_as_bits(dtype: DType) -> bool:
    """Whether it is a float type that NumPy lacks, so that its arrays are of integers."""
    return dtype.is_float and np.dtype(dtype.storage).kind != "f"


def as_numbers(values: Array, dtype: DType) -> Array:
    """The same values in a type that NumPy can compute with."""
    return _to_float32(values, dtype, Buffers()) if is_held_as_bits(dtype) else values


def _to_float32(values: Array, dtype: DType, buffers: Buffers) -> Array:
    """Exact for every float type but float64."""
    if dtype == FLOAT32:
        return values
    result = buffers.like("float32", values, "<f4")
    if dtype == BFLOAT16:
        np.left_shift(values, 16, out=result.view("<u4"), dtype="<u4")
    elif dtype.size == 1:
        result[...] = _all_values(dtype.name)[values]
    else:
        result[...] = values
    return result


def _from_float32(single: Array, target: DType, buffers: Buffers, *, is_in_range: bool) -> Array:
    """Round to the nearest, with ties to even. `is_in_range` is what `_fits` says of the values."""
    if target == FLOAT32:
        return single
    result = buffers.like("narrowed", single, target.storage)
    if target == BFLOAT16:
        _round_to_bfloat16(single, result, buffers)
        if not is_in_range:
            result[np.isnan(single)] = _BFLOAT16_NAN
    elif is_in_range and single.size >= _WORTH_SEVERAL_PASSES:
        order = memory_order(result)
        _round_to_float16(single.transpose(order).ravel(), result.transpose(order).ravel(), buffers)
    else:
        result[...] = single
    return result


def _round_to_float16(single: Array, result: Array, buffers: Buffers) -> None:
    """NumPy's result for values within the range, in a third of the time that NumPy takes.

    Each value is added to a number whose last place is that of the wanted float16, so the
    processor does the rounding. The low half of the sum is then the float16.
    """
    for start in range(0, single.size, _CACHED_ELEMENTS):
        values = single[start : start + _CACHED_ELEMENTS]
        sign_and_exponent = buffers.array("index", values.shape, np.dtype(np.intp).str)
        np.right_shift(values.view("<u4"), np.uint32(23), out=sign_and_exponent, casting="unsafe")
        sums = buffers.array("spare", values.shape, "<f4")
        _float16_addends().take(sign_and_exponent, out=sums, mode="clip")
        sums += values
        result.view("<u2")[start : start + _CACHED_ELEMENTS] = sums.view("<u4")


@cache
def _float16_addends() -> Array:
    """For each sign and exponent of a float32, what `_round_to_float16` adds to it.

    The addend is 2^13 times as large, since float16 has 13 fewer bits of mantissa. Its low half
    holds the float16's sign, and its exponent less the 1 that the value's leading bit will add.
    """
    sign, exponent = np.divmod(np.arange(512), 256)
    exponent = exponent.clip(_LEAST_FLOAT16_EXPONENT, _GREATEST_FLOAT16_EXPONENT)
    high_half = sign << 31 | (exponent + 13) << 23
    low_half = sign << 15 | (exponent - _LEAST_FLOAT16_EXPONENT) << 10
    addends: Array = (high_half | low_half).astype("<u4").view("<f4")
    return addends


def _round_to_bfloat16(single: Array, result: Array, buffers: Buffers) -> None:
    """It is the top half. Add just under half of its last place, and one more if that is odd."""
    bits, rounded = single.view("<u4"), buffers.like("spare", single, "<u4")
    np.right_shift(bits, 16, out=rounded, dtype="<u4")
    rounded &= np.uint32(1)
    rounded += np.uint32(0x7FFF)
    rounded += bits
    rounded >>= np.uint32(16)
    result[...] = rounded


def _fits(single: Array, target: DType) -> bool:
    """Whether every value is a number within the range of `target`, as ordinary weights are."""
    largest = _LARGEST[target]
    return not single.size or bool(-largest <= single.min() and single.max() <= largest)


def _is_infinite(values: Array, dtype: DType) -> Array:
    infinite: Array = values & 0x7FFF == 0x7F80 if dtype == BFLOAT16 else np.isinf(values)
    return infinite


@cache
def _all_values(name: str) -> Array:
    """The value of each byte in a float type of 8 bits or fewer."""
    codes = np.arange(256)
    if name == "float8_e8m0fnu":
        return np.where(codes == 0xFF, np.nan, np.exp2(codes - 127.0)).astype("<f4")
    sign_bit = 0x08 if name == "float4_e2m1fn" else 0x80
    mantissa_bits, bias, special = _SMALL_FLOATS[name]
    exponent, mantissa = np.divmod(codes & (sign_bit - 1), 1 << mantissa_bits)
    size = (mantissa / (1 << mantissa_bits) + (exponent > 0)) * np.exp2(exponent.clip(1) - bias)
    values: Array = np.where(codes & sign_bit, -size, size).astype("<f4")
    values[list(special)] = list(special.values())
    return values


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
