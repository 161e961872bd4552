"""A graph model's topology, which is a GraphDef in protobuf's JSON form."""

from __future__ import annotations

import base64
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import prod
from typing import Any

from lightconv.core.blob import Blob
from lightconv.core.quantization import ScaleAndMinimum
from lightconv.core.tensor import Tensor, stored_bytes
from lightconv.core.text import decode_name
from lightconv.formats.tensorflow.graphdef import Function, GraphDef, NodeDef
from lightconv.graph.model import MOST_NUMBERS, NUMBER_CODES, Dims, Numbers

_CODES = {**NUMBER_CODES, "uint8": "B", "uint16": "H", "float16": "e"}
_DTYPES = {"DT_FLOAT": "float32", "DT_DOUBLE": "float64", "DT_HALF": "float16"}


class JsonGraph(GraphDef):
    """Its constants' values are in the shards. `may_read` is whether they are to be had."""

    def __init__(self, topology: Any, file: Blob, integers: set[str], *, may_read: bool) -> None:
        """`integers` are the names of the constants that are such, even if they are quantized."""
        self.label = file.label
        self._topology, self._file = topology, file
        self._integers, self._may_read = integers, may_read

    def nodes(self, function: Function | None = None) -> Iterator[NodeDef]:
        with self._parsing():
            for node in function.record.get("nodeDef", []) if function else self._topology["node"]:
                inputs = [name for name in map(_text, node.get("input", [])) if name[:1] != "^"]
                yield NodeDef(_text(node["name"]), _text(node["op"]), tuple(inputs), node)

    def functions(self) -> Iterator[Function]:
        with self._parsing():
            for function in (self._topology.get("library") or {}).get("function", []):
                signature = function["signature"]
                arguments, outputs = (
                    [_text(argument["name"]) for argument in signature.get(key, [])]
                    for key in ("inputArg", "outputArg")
                )
                results = {name: _text(function["ret"][name]) for name in outputs}
                yield Function(_text(signature["name"]), tuple(arguments), results, function)

    def attributes(self, node: NodeDef) -> Mapping[str, Any]:
        with self._parsing():
            return {key: _attribute(value) for key, value in node.record.get("attr", {}).items()}

    def constant(
        self, node: NodeDef, tensor: Tensor | None
    ) -> tuple[tuple[int, ...] | None, Numbers | None]:
        if tensor is None:
            return None, None
        code, count = _CODES.get(tensor.dtype.name), prod(tensor.shape)
        if not (self._may_read and tensor.is_operand and code and 0 < count <= MOST_NUMBERS):
            return tensor.shape, None
        numbers = struct.unpack(f"<{count}{code}", b"".join(stored_bytes(tensor)))
        if isinstance(scheme := tensor.quantization, ScaleAndMinimum):
            numbers = tuple(number * scheme.scale + scheme.minimum for number in numbers)
        is_whole = tensor.name in self._integers and all(abs(number) < 2**63 for number in numbers)
        return tensor.shape, tuple(map(round, numbers)) if is_whole else numbers

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
            raise self._file.damaged("a node of its graph does not parse") from None


def _text(value: Any) -> str:
    """JSON's escapes can spell half a surrogate pair, which no output can hold."""
    return bytes.decode(value.encode())


def _bytes(value: Any) -> str:
    """Old converters wrote a list of byte values instead of base64."""
    return decode_name(bytes(value) if isinstance(value, list) else base64.b64decode(value))


def _dims(shape: Any) -> Dims | None:
    sizes = [int(dim.get("size", 0)) for dim in shape.get("dim", [])]
    return None if shape.get("unknownRank") else tuple(None if n < 0 else n for n in sizes)


def _dtype(name: object) -> str:
    return _DTYPES.get(str(name)) or str(name).removeprefix("DT_").lower()


_KINDS: dict[str, Callable[[Any], object]] = {
    "s": _bytes,
    "i": int,
    "f": float,
    "b": bool,
    "type": _dtype,
    "shape": _dims,
    "func": lambda function: _text(function["name"]),
}


def _attribute(value: Any) -> object:
    """The kinds of value that bear on an operation. Any other is None."""
    if "list" in value:
        lists = {kind: value["list"].get(kind) or () for kind in ("s", "i", "shape")}
        return [_KINDS[kind](item) for kind, items in lists.items() for item in items]
    return next((read(value[kind]) for kind, read in _KINDS.items() if kind in value), None)
