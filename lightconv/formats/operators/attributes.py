"""A node's attributes in protobuf's JSON form, as TensorFlow.js and Keras's configs hold them."""

from __future__ import annotations

import base64
from collections.abc import Callable
from typing import Any

from lightconv.core.dtypes import BY_TENSORFLOW_NUMBER
from lightconv.core.text import decode_name
from lightconv.graph.model import Dims

_DTYPES = {"DT_FLOAT": "float32", "DT_DOUBLE": "float64", "DT_HALF": "float16"}


def text(value: Any) -> str:
    """JSON's escapes can spell half a surrogate pair, which no output can hold."""
    return bytes.decode(value.encode())


def _bytes(value: Any) -> str:
    """Old converters wrote a list of byte values instead of base64."""
    return decode_name(bytes(value) if isinstance(value, list) else base64.b64decode(value))


def _dims(shape: Any) -> Dims | None:
    sizes = [int(dim.get("size", 0)) for dim in shape.get("dim", [])]
    return None if shape.get("unknownRank") else tuple(None if n < 0 else n for n in sizes)


def _dtype(name: object) -> str:
    """Old converters wrote its number."""
    if isinstance(name, int) and name in BY_TENSORFLOW_NUMBER:
        return BY_TENSORFLOW_NUMBER[name].name
    return _DTYPES.get(str(name)) or str(name).removeprefix("DT_").lower()


_KINDS: dict[str, Callable[[Any], object]] = {
    "s": _bytes,
    "i": int,
    "f": float,
    "b": bool,
    "type": _dtype,
    "shape": _dims,
    "func": lambda function: text(function["name"]),
}


def from_json(value: Any) -> object:
    """The kinds of value that bear on an operation. Any other is None."""
    if "list" in value:
        lists = {kind: value["list"].get(kind) or () for kind in ("s", "i", "f", "type", "shape")}
        return [_KINDS[kind](item) for kind, items in lists.items() for item in items]
    return next((read(value[kind]) for kind, read in _KINDS.items() if kind in value), None)
