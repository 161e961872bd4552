"""Element types, under the names that NumPy, TensorFlow and safetensors give them.

Single elements are packed and unpacked here too. Planning needs that, and has no NumPy.
"""

from __future__ import annotations

import math
import re
import struct
from typing import NamedTuple


class DType(NamedTuple):
    name: str
    size: int = 0
    """Bytes per stored element; 0 for what is not a number."""
    storage: str = ""
    """The NumPy type that carries the bits. It is an integer where NumPy lacks the real one."""
    code: str | None = None
    """The name in a safetensors header, if that format can hold the type."""
    bits: int = 0
    """For integers narrower than their byte, how many low bits hold the value."""
    packed_bits: int = 0
    """For elements that share bytes, the width of one. Such tensors are listed, but not read."""

    @property
    def stored_bits(self) -> int:
        return self.packed_bits or 8 * self.size

    @property
    def is_numeric(self) -> bool:
        return self.size > 0

    @property
    def is_float(self) -> bool:
        """Whether it is a floating-point type that can be cast."""
        return "float" in self.name and not self.packed_bits

    @property
    def widened(self) -> DType:
        return BY_CODE[self.code] if self.bits and self.code else self


_NUMBERED: list[tuple[DType, list[int]]] = [
    (DType("float32", 4, "<f4", "F32"), [1]),
    (DType("float64", 8, "<f8", "F64"), [2]),
    (DType("float16", 2, "<f2", "F16"), [19]),
    (DType("bfloat16", 2, "<u2", "BF16"), [14]),
    (DType("float8_e5m2", 1, "u1", "F8_E5M2"), [24]),
    (DType("float8_e4m3fn", 1, "u1", "F8_E4M3"), [25]),
    (DType("float8_e4m3fnuz", 1, "u1", "F8_E4M3FNUZ"), [26]),
    (DType("float8_e4m3b11fnuz", 1, "u1"), [27]),
    (DType("float8_e5m2fnuz", 1, "u1", "F8_E5M2FNUZ"), [28]),
    (DType("float8_e8m0fnu", 1, "u1", "F8_E8M0"), []),
    (DType("float4_e2m1fn", 1, "u1"), [33]),
    (DType("complex64", 8, "<c8", "C64"), [8]),
    (DType("complex128", 16, "<c16"), [18]),
    (DType("bool", 1, "?", "BOOL"), [10]),
    # TensorFlow's quantized types, 11 to 16, are plain integers with no scale attached.
    (DType("int8", 1, "i1", "I8"), [6, 11]),
    (DType("uint8", 1, "u1", "U8"), [4, 12]),
    (DType("int16", 2, "<i2", "I16"), [5, 15]),
    (DType("uint16", 2, "<u2", "U16"), [17, 16]),
    (DType("int32", 4, "<i4", "I32"), [3, 13]),
    (DType("uint32", 4, "<u4", "U32"), [22]),
    (DType("int64", 8, "<i8", "I64"), [9]),
    (DType("uint64", 8, "<u8", "U64"), [23]),
    (DType("int4", 1, "i1", "I8", bits=4), [29]),
    (DType("uint4", 1, "u1", "U8", bits=4), [30]),
    (DType("int2", 1, "i1", "I8", bits=2), [31]),
    (DType("uint2", 1, "u1", "U8", bits=2), [32]),
    (DType("string"), [7]),
    (DType("resource"), [20]),
    (DType("variant"), [21]),
]
_REFERENCE_OFFSET = 100

BY_NAME = {dtype.name: dtype for dtype, _ in _NUMBERED}
BY_CODE = {dtype.code: dtype for dtype in BY_NAME.values() if dtype.code and not dtype.bits}
BY_NUMPY_CODE = {"b1": BY_NAME["bool"]} | {
    dtype.storage.lstrip("<"): dtype
    for name, dtype in BY_NAME.items()
    if re.fullmatch(r"(float|complex|u?int)(8|16|32|64|128)", name)
}
"""The types that NumPy has, by kind and size, as in `f4`."""
PACKED_BY_CODE = {
    "F4": DType("float4_e2m1fn_packed", 1, "u1", packed_bits=4),
    "F6_E2M3": DType("float6_e2m3fn_packed", 1, "u1", packed_bits=6),
    "F6_E3M2": DType("float6_e3m2fn_packed", 1, "u1", packed_bits=6),
}
BY_TENSORFLOW_NUMBER = {
    number + offset: dtype
    for dtype, numbers in _NUMBERED
    for number in numbers
    for offset in (0, _REFERENCE_OFFSET)
}

FLOAT32, FLOAT16, BFLOAT16 = BY_NAME["float32"], BY_NAME["float16"], BY_NAME["bfloat16"]
STRING = BY_NAME["string"]

_FLOAT_FORMATS = {"float16": "<e", "float32": "<f", "float64": "<d"}
_COMPLEX_FORMATS = {"complex64": "<2f", "complex128": "<2d"}
_BFLOAT16_INFINITY = 0x7F80
ENCODABLE = {"float32": "<f", "float64": "<d", "float16": "<e", "bfloat16": "<f", "int64": "<q"}


def encode(value: float, dtype: DType) -> bytes:
    """One element of a constant. Raises OverflowError or struct.error if it does not fit."""
    packed = struct.pack(ENCODABLE[dtype.name], value)
    if dtype != BFLOAT16:
        return packed
    if any(packed[:2]):
        raise OverflowError  # Rounding is the engine's business, in a cast.
    return packed[2:]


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


def number_in(element: bytes, dtype: DType) -> float:
    """The reverse of `element_of`. Of a complex number, the real part."""
    if dtype == BFLOAT16:
        element, dtype = bytes(2) + element, FLOAT32
    if layout := _FLOAT_FORMATS.get(dtype.name) or _COMPLEX_FORMATS.get(dtype.name):
        return float(struct.unpack(layout, element)[0])
    return int.from_bytes(element, "little", signed=dtype.name.startswith("int"))


def _bfloat16(value: float) -> bytes | None:
    """The top half of the float32, rounded to the nearest with ties to even."""
    bits = int.from_bytes(struct.pack("<f", float(value)), "little")
    is_odd = bits >> 16 & 1
    top_half = (bits + 0x7FFF + is_odd) >> 16
    if top_half & 0x7FFF == _BFLOAT16_INFINITY and math.isfinite(value):
        return None
    return top_half.to_bytes(2, "little")
