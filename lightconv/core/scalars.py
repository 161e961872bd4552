"""A number from a recipe as one element of a tensor. Planning needs this, and has no NumPy."""

from __future__ import annotations

import math
import struct

from lightconv.core.dtypes import BFLOAT16, DType

_FLOAT_FORMATS = {"float16": "<e", "float32": "<f", "float64": "<d"}
_COMPLEX_FORMATS = {"complex64": "<2f", "complex128": "<2d"}
_BFLOAT16_INFINITY = 0x7F80


def is_integer(dtype: DType) -> bool:
    return dtype.name.startswith(("int", "uint"))


def has_arithmetic(dtype: DType) -> bool:
    """Whether tensors of this type can be added and multiplied. Booleans and float8 cannot."""
    is_inexact = dtype.name in _FLOAT_FORMATS or dtype.name in _COMPLEX_FORMATS
    return is_inexact or dtype == BFLOAT16 or is_integer(dtype)


def element_of(value: float, dtype: DType) -> bytes | None:
    """The bytes of `value` in a type that has arithmetic, or None if the type cannot hold it.

    A float type takes the nearest value that it has, unless that turns a number into infinity.
    """
    try:
        if dtype == BFLOAT16:
            return _bfloat16(value)
        if dtype.name in _FLOAT_FORMATS:
            return struct.pack(_FLOAT_FORMATS[dtype.name], float(value))
        if dtype.name in _COMPLEX_FORMATS:
            return struct.pack(_COMPLEX_FORMATS[dtype.name], float(value), 0.0)
        if math.isnan(value) or value != int(value):
            return None
        return int(value).to_bytes(dtype.size, "little", signed=dtype.name.startswith("int"))
    except OverflowError:
        return None


def _bfloat16(value: float) -> bytes | None:
    """The top half of the float32, rounded to the nearest with ties to even."""
    bits = int.from_bytes(struct.pack("<f", float(value)), "little")
    is_odd = bits >> 16 & 1
    top_half = (bits + 0x7FFF + is_odd) >> 16
    if top_half & 0x7FFF == _BFLOAT16_INFINITY and math.isfinite(value):
        return None
    return top_half.to_bytes(2, "little")
