"""A pickled dict of NumPy arrays, as Caffe2 and Detectron save their models."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from math import prod

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import BY_NAME, STRING, DType
from lightconv.core.layout import Shape, View
from lightconv.core.tensor import Span, Stream, Tensor, checked_shape, whole
from lightconv.core.text import examples, quote
from lightconv.errors import SourceError
from lightconv.formats.pickle.machine import Machine
from lightconv.formats.pickle.objects import Array, Dict, ElementType, Malformed
from lightconv.formats.pickle.text import Spelling, Text
from lightconv.locate.source import Source

# A character takes four bytes, and protocol 0 spells a zero byte with six.
_SCALAR_KEY = replace(limits.NAME, most=24 * limits.NAME.most)
_WRAPPERS = ("blobs", "model")
_NUMPY_NAMES = "float16 float32 float64 complex64 complex128 int8 int16 int32 int64 uint8 uint16"
_BY_NUMPY_CODE = {"b1": BY_NAME["bool"]} | {
    BY_NAME[name].storage.lstrip("<"): BY_NAME[name]
    for name in [*_NUMPY_NAMES.split(), "uint32", "uint64"]
}


def read(source: Source) -> Catalog:
    file = source.main
    catalog = Catalog("pickle", file.label)
    with file.open() as handle:
        machine = Machine(handle)
        top = machine.run()
        if not isinstance(top, Dict):
            raise SourceError(
                f"{file.label} is a pickle of {describe(top)}, not of a dict of arrays. "
                "Save the arrays in a dict, under their names."
            )
        nested = []
        for name, value in _unwrapped(_items(top, machine, file), machine, file):
            if isinstance(value, Array):
                try:
                    catalog.add(array_tensor(name, value, machine, file), file)
                except Malformed:
                    raise file.damaged(f"the array {quote(name)} does not parse") from None
            else:
                catalog.skipped[name] = f"{describe(value)}, not an array"
                nested += [name] if _holds_arrays(value) else []
        if nested:
            catalog.notices.append(
                f"Arrays inside {examples(nested)} are not read: only a flat dict's are."
            )
        if machine.position < handle.size:
            catalog.notices.append("The file goes on after its first pickle; the rest is not read.")
    return catalog


def _items(mapping: Dict, machine: Machine, file: Blob) -> list[tuple[str, object]]:
    def name(key: object) -> str:
        if isinstance(key, Text):
            return machine.string(key)
        if isinstance(key, int) and key.bit_length() <= 64:
            return str(key)
        if isinstance(key, Array) and key.shape == ():
            try:
                return _scalar_name(key, machine, file)
            except (Malformed, ValueError):
                raise file.damaged("a key does not parse") from None
        raise SourceError(f"{file.label} has a key that is {describe(key)}. Use names as keys.")

    return list(zip(map(name, mapping.items[::2]), mapping.items[1::2], strict=True))


def _scalar_name(key: Array, machine: Machine, file: Blob) -> str:
    """A key that is a NumPy string or integer, as iterating over an array yields them."""
    if not isinstance(key.dtype, ElementType) or len(key.dtype.state) < 2:
        raise Malformed
    letter = machine.string(key.dtype.code)[:1]
    if letter not in ("U", "S", "i", "u"):
        raise SourceError(f"{file.label} has a key that is a number. Use names as keys.")
    is_big_endian = machine.string(key.dtype.state[1]) == ">"
    # However bytes are spelt in a pickle, they come out as Latin-1 text.
    text = machine.string(key.data, _SCALAR_KEY)
    if letter == "S":
        return text.rstrip("\0")
    data = text.encode("latin-1")
    if letter == "U":
        return data.decode("utf-32-be" if is_big_endian else "utf-32-le").rstrip("\0")
    return str(int.from_bytes(data, "big" if is_big_endian else "little", signed=letter == "i"))


def _unwrapped(
    items: list[tuple[str, object]], machine: Machine, file: Blob
) -> list[tuple[str, object]]:
    for wrapper in _WRAPPERS:
        for name, value in items:
            if name == wrapper and isinstance(value, Dict):
                others = [item for item in items if item[1] is not value]
                return _items(value, machine, file) + others
    return items


def describe(value: object) -> str:
    """What a record stands for, as in "a list"."""
    kinds = {Text: "text", Dict: "a dict", Array: "one array", list: "a list", tuple: "a tuple"}
    if isinstance(value, int | float | complex):
        return "a number"
    return "None" if value is None else kinds.get(type(value), "an object")


def _holds_arrays(value: object) -> bool:
    """A glance at the first few items of the first few levels is enough for a notice."""
    level = [value]
    for _ in range(4):
        contents = [item.items if isinstance(item, Dict) else item for item in level]
        sequences = [item for item in contents if isinstance(item, list | tuple)]
        parts = [part for sequence in sequences for part in sequence[:16]]
        level = parts[:64]
        if any(isinstance(item, Array) for item in level):
            return True
    return False


def array_tensor(name: str, array: Array, machine: Machine, file: Blob) -> Tensor:
    """Where an array's bytes lie in its pickle. Raises Malformed if the record makes no sense."""
    if not isinstance(array.dtype, ElementType) or len(array.dtype.state) < 2:
        raise Malformed
    dtype = _dtype(machine.string(array.dtype.code), name, file)
    stored, axes = _storage_order(checked_shape(_integers(array.shape), file), array, machine)
    view = View.whole(stored).permuted(axes)
    if not dtype.is_numeric:
        return Tensor(name, dtype, view.result)
    data, size = array.data, prod(stored) * dtype.size
    if not isinstance(data, Text):
        raise Malformed
    if not data.can_hold(size):
        raise file.damaged(f"the size of {quote(name)} does not match its shape")
    payload: Span | Stream = Span(file, data.offset, size)
    if data.spelling is not Spelling.RAW:
        payload = partial(data.decode, file, name, size)
    order = view if view.reorders else None
    big_endian = machine.string(array.dtype.state[1]) == ">"
    boxes = whole(stored if order else view.result, payload)
    return Tensor(name, dtype, view.result, boxes, big_endian, order)


def _dtype(code: str, name: str, file: Blob) -> DType:
    if code in _BY_NUMPY_CODE:
        return _BY_NUMPY_CODE[code]
    if code.startswith(("S", "U")):
        return STRING
    what = {"O": "object", "V": "structured"}.get(code[:1], quote(code))
    raise SourceError(
        f"{file.label}: {quote(name)} is an array of {what} dtype, which is not read. "
        "Save it as plain numbers."
    )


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
