"""Changing what each element is: its byte order, its width, its float type."""

from __future__ import annotations

from functools import cache

import numpy as np

from lightconv.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from lightconv.core.tensor import Tensor
from lightconv.core.text import quote
from lightconv.engine.buffers import Array, Buffers
from lightconv.errors import CastError

_LARGEST = {FLOAT16: 65504.0, BFLOAT16: 3.3895313892515355e38, FLOAT32: 3.4028234663852886e38}
_BFLOAT16_NAN = 0x7FC0

# Mantissa bits, exponent bias, and the bit patterns that are not finite.
_SMALL_FLOATS: dict[str, tuple[int, int, dict[int, float]]] = {
    "float8_e5m2": (2, 15, {0x7C: np.inf, 0xFC: -np.inf}
                    | dict.fromkeys([0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF], np.nan)),
    "float8_e4m3fn": (3, 7, {0x7F: np.nan, 0xFF: np.nan}),
    "float8_e4m3fnuz": (3, 8, {0x80: np.nan}),
    "float8_e4m3b11fnuz": (3, 11, {0x80: np.nan}),
    "float8_e5m2fnuz": (2, 16, {0x80: np.nan}),
}  # fmt: skip


def normalise(array: Array, tensor: Tensor) -> None:
    """In place, make stored elements little-endian and as wide as their byte."""
    if tensor.big_endian:
        array.byteswap(inplace=True)
    if tensor.dtype.bits:
        # The right shift copies the sign in a signed type, and clears the top in an unsigned one.
        array <<= 8 - tensor.dtype.bits
        array >>= 8 - tensor.dtype.bits


def cast(array: Array, tensor: Tensor, target: DType, buffers: Buffers) -> Array:
    """As PyTorch casts: through float32, to the nearest, with ties to even."""
    if tensor.dtype.widened == target:
        return array
    with np.errstate(all="ignore"):
        single = to_float32(array, tensor.dtype, buffers)
        result = _from_float32(single, target, buffers)
        # A NaN fails these comparisons too, so ordinary data skips all that follows.
        if not single.size or -_LARGEST[target] <= single.min() <= single.max() <= _LARGEST[target]:
            return result
        if target == BFLOAT16:
            result[np.isnan(single)] = _BFLOAT16_NAN
        exact = array if tensor.dtype.name == "float64" else single
        infinite = result & 0x7FFF == 0x7F80 if target == BFLOAT16 else np.isinf(result)
        lost = exact[infinite & np.isfinite(exact)]
    if lost.size:
        raise CastError(
            f"{quote(tensor.name)} holds {lost[0]:g}, which would overflow to infinity in "
            f"{target.name} (at most {_LARGEST[target]:g}). Choose a --dtype of wider range, or "
            "--exclude the tensor."
        )
    return result


def to_float32(array: Array, dtype: DType, buffers: Buffers) -> Array:
    if dtype == FLOAT32:
        return array
    result = buffers.array("float32", array.shape, "<f4")
    if dtype == BFLOAT16:
        np.left_shift(array, 16, out=result.view("<u4"), dtype="<u4")
    elif dtype.size == 1:
        result[...] = _all_values(dtype.name)[array]
    else:
        result[...] = array
    return result


def _from_float32(single: Array, target: DType, buffers: Buffers) -> Array:
    if target == FLOAT32:
        return single
    result = buffers.array("cast", single.shape, target.storage)
    if target == FLOAT16:
        result[...] = single
        return result
    # bfloat16 is the top half. Add just under half of its last place, and one more if that is odd.
    bits, rounded = single.view("<u4"), buffers.array("spare", single.shape, "<u4")
    np.right_shift(bits, 16, out=rounded, dtype="<u4")
    rounded &= np.uint32(1)
    rounded += np.uint32(0x7FFF)
    rounded += bits
    rounded >>= np.uint32(16)
    result[...] = rounded
    return result


@cache
def _all_values(name: str) -> Array:
    """The value of each byte in a float type of 8 bits or fewer."""
    codes = np.arange(256)
    if name == "float8_e8m0fnu":
        return np.where(codes == 0xFF, np.nan, np.exp2(codes - 127.0)).astype("<f4")
    sign_bit = 0x08 if name == "float4_e2m1fn" else 0x80
    mantissa_bits, bias, special = _SMALL_FLOATS.get(name, (1, 1, {}))
    exponent, mantissa = np.divmod(codes & (sign_bit - 1), 1 << mantissa_bits)
    size = (mantissa / (1 << mantissa_bits) + (exponent > 0)) * np.exp2(exponent.clip(1) - bias)
    values: Array = np.where(codes & sign_bit, -size, size).astype("<f4")
    values[list(special)] = list(special.values())
    return values
