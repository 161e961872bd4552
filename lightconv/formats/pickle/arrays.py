"""From the record of a pickled NumPy array to where its bytes lie."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from math import prod
from typing import Literal

from lightconv.core import limits
from lightconv.core.dtypes import BY_NAME, BY_NUMPY_CODE, STRING, DType
from lightconv.core.layout import Shape, View
from lightconv.core.tensor import Span, Stream, Tensor, checked_shape, whole
from lightconv.core.text import decode_name, quote
from lightconv.formats.pickle.machine import Machine
from lightconv.formats.pickle.objects import (
    Array,
    ElementType,
    Encoding,
    Global,
    Instance,
    Malformed,
    Text,
)

# A character takes four bytes, and protocol 0 spells a zero byte with six.
_SCALAR_KEY = replace(limits.NAME, most=24 * limits.NAME.most)
_BY_CODE = BY_NUMPY_CODE | {  # With JAX's.
    f"ml_dtypes.{name}": dtype
    for name, dtype in BY_NAME.items()
    if name.startswith(("bfloat", "float8"))
}


def type_code(array: Array, machine: Machine) -> str:
    """NumPy's code for its elements, such as `f4`, or the name of their class."""
    match array.dtype:
        case ElementType(code=Text() as code):
            return machine.string(code)
        case ElementType(code=Global(name)) | Instance(name):
            return name
    return ""


def may_be_numeric(array: Array, machine: Machine) -> bool:
    """Whether its elements may be other than text and dates."""
    return not type_code(array, machine).startswith(("S", "U", "M"))


def tensor(name: str, array: Array, machine: Machine) -> Tensor | None:
    """The array as a tensor, or None if its type is not read. Raises DamagedError."""
    code = type_code(array, machine)
    dtype = STRING if code.startswith(("S", "U")) else _BY_CODE.get(code)
    try:
        return _placed(name, array, dtype, machine) if dtype else None
    except Malformed:
        raise machine.file.damaged(f"the array {quote(name)} does not parse") from None


def scalar_name(key: Array, machine: Machine) -> str | None:
    """A key that is a NumPy string or integer, as iterating over an array yields them."""
    letter = type_code(key, machine)[:1]
    if key.shape != () or letter not in ("U", "S", "i", "u"):
        return None
    try:
        is_big_endian = _is_big_endian(key, machine)
        # However bytes are spelt in a pickle, they come out as Latin-1 text.
        text = machine.string(key.data, _SCALAR_KEY)
        data = text.encode("latin-1")
        if letter == "U":
            text = data.decode("utf-32-be" if is_big_endian else "utf-32-le", "surrogatepass")
        elif letter != "S":
            order: Literal["big", "little"] = "big" if is_big_endian else "little"
            text = str(int.from_bytes(data, order, signed=letter == "i"))
    except (Malformed, ValueError):
        raise machine.file.damaged("a key does not parse") from None
    return decode_name(text.rstrip("\0").encode(errors="surrogatepass"))


def _placed(name: str, array: Array, dtype: DType, machine: Machine) -> Tensor:
    """Raises Malformed if the record makes no sense."""
    file = machine.file
    stored, axes = _storage_order(checked_shape(_integers(array.shape), file), array, machine)
    view = View.whole(stored).permuted(axes)
    data, size = array.data, prod(stored) * (dtype.size or _width_of_text(array))
    if not isinstance(data, Text):
        raise Malformed
    if not data.can_hold(size):
        raise file.damaged(f"the size of {quote(name)} does not match its shape")
    payload: Span | Stream = Span(file, data.offset, size)
    if data.encoding is not Encoding.RAW:
        payload = partial(data.decode, file, name, size)
    order = view if view.reorders else None
    boxes = whole(stored if order else view.result, payload)
    return Tensor(name, dtype, view.result, boxes, _is_big_endian(array, machine), order)


def _width_of_text(array: Array) -> int:
    match array.dtype:
        case ElementType(state=(_, _, _, _, _, int(width), *_)):
            return width
    raise Malformed


def _is_big_endian(array: Array, machine: Machine) -> bool:
    match array.dtype:
        case ElementType(state=(_, byte_order, *_)):
            return machine.string(byte_order) == ">"
    raise Malformed


def _storage_order(shape: Shape, array: Array, machine: Machine) -> tuple[Shape, Shape]:
    """The row-major shape of the stored bytes, and how to transpose that into the array."""
    in_order = tuple(range(len(shape)))
    order = array.fortran
    letter = machine.string(order) if isinstance(order, Text) else "F" if order else "C"
    if letter == "F":
        return shape[::-1], in_order[::-1]
    axes = _integers(array.axes) if letter == "K" and array.axes is not None else in_order
    if letter not in ("C", "K") or len(axes) != len(shape) or tuple(sorted(axes)) != in_order:
        raise Malformed
    return shape, axes


def _integers(value: object) -> Shape:
    if type(value) is not tuple or not all(type(item) is int for item in value):
        raise Malformed
    return value
