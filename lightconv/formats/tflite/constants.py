"""The tensors that have data: their types, their quantization, and where their bytes lie."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import prod

from lightconv.core import limits
from lightconv.core.blob import chunks
from lightconv.core.dtypes import BY_NAME, FLOAT16, DType
from lightconv.core.layout import Shape
from lightconv.core.quantization import HalfPrecision, Quantization, Unknown, ZeroPoint
from lightconv.core.tensor import Span, Stream, Tensor, checked_shape, whole
from lightconv.core.text import quote
from lightconv.errors import SourceError
from lightconv.formats.tflite import schema
from lightconv.formats.tflite.flatbuffer import FlatBuffer, Table
from lightconv.formats.tflite.schema import (
    BufferField,
    DetailsField,
    ModelField,
    QuantizationField,
    TensorField,
)
from lightconv.formats.tflite.subgraph import Subgraph

_PLACEHOLDER_OFFSET = 1
"""The writer's mark for a buffer past the FlatBuffer whose place it has not filled in."""
_HYBRID = ("CONV_2D", "FULLY_CONNECTED", "EMBEDDING_LOOKUP", *schema.RECURRENT)
"""The operators that compute floats from weights of the type uint8."""


class Constants:
    """Reads the constants of one model. Raises SourceError for any that cannot be right."""

    def __init__(self, flatbuffer: FlatBuffer, model: Table) -> None:
        self._flatbuffer = flatbuffer
        self._file = flatbuffer.file
        self._buffers = [self._span(record) for record in model.tables(ModelField.BUFFERS)]
        self._densified_bytes = 0

    def tensor(self, record: Table, graph: Subgraph) -> Tensor | None:
        """The tensor under its stored name, or None if the file holds no value for it."""
        data = self._data(record)
        sparsity = record.table(TensorField.SPARSITY)
        # A sparse tensor of zeros stores no value, and is a constant all the same.
        if not data.length and sparsity is None:
            return None

        name = record.text(TensorField.NAME)
        dtype = self._dtype(record, name)
        shape = checked_shape(record.integers(TensorField.SHAPE, limits.RANK), self._file)
        scheme = _quantization(record, dtype, shape, graph)
        tensor = Tensor(name, dtype, shape, quantization=scheme)
        if not dtype.is_numeric:
            return tensor
        if sparsity is None:
            return tensor._replace(boxes=whole(shape, self._payload(tensor, data)))

        from lightconv.formats.tflite.sparse import densified  # It loads NumPy.

        self._densified_bytes += tensor.nbytes
        limits.FILL.check(self._densified_bytes, self._file.label)
        return densified(tensor, sparsity, data)

    def _span(self, buffer: Table) -> Span:
        offset = buffer.integer(BufferField.OFFSET, "Q")
        if offset <= _PLACEHOLDER_OFFSET:
            inside = buffer.vector(BufferField.DATA, "B")
            return Span(self._file, inside.start, inside.length)
        size = buffer.integer(BufferField.SIZE, "Q")
        self._flatbuffer.require_within(offset, size)
        return Span(self._file, offset, size)

    def _data(self, record: Table) -> Span:
        number = record.integer(TensorField.BUFFER, "I")
        if number < len(self._buffers):
            return self._buffers[number]
        if number:
            raise self._file.damaged("a tensor has a buffer that the model does not list")
        return Span(self._file, 0, 0)

    def _dtype(self, record: Table, name: str) -> DType:
        number = record.integer(TensorField.TYPE, "b")
        if number not in schema.TENSOR_TYPES:
            raise SourceError(
                f"{self._file.label}: {quote(name)} has the unknown type {number}. "
                "The file is damaged, or needs a newer version of lightconv."
            )
        return BY_NAME[schema.TENSOR_TYPES[number]]

    def _payload(self, tensor: Tensor, data: Span) -> Span | Stream:
        elements = prod(tensor.shape)
        bits = elements * (tensor.dtype.bits or 8 * tensor.dtype.size)
        if data.length != (bits + 7) // 8:
            raise self._file.damaged(f"the size of {quote(tensor.name)} does not match its shape")
        return partial(_unpack, data, tensor.dtype.bits, elements) if tensor.dtype.bits else data


def as_interpreted(tensor: Tensor, index: int, graph: Subgraph) -> Tensor:
    """The constant, as int8 if its type says uint8 and an operator on floats reads it directly.

    TensorFlow 1 stored such weights signed and symmetric, before the format had a type for that.
    """
    scheme = tensor.quantization
    if tensor.dtype.name != "uint8" or not isinstance(scheme, ZeroPoint) or index in graph.carried:
        return tensor
    readers = graph.readers.get(index, [])
    if not any(
        reader.kind in _HYBRID and graph.dtype(reader.output) == "float32" for reader in readers
    ):
        return tensor
    return tensor._replace(dtype=BY_NAME["int8"], quantization=replace(scheme, zero_points=(0,)))


def _unpack(data: Span, bits: int, elements: int) -> Iterator[bytes]:
    """A byte for each packed element, in its low bits. A byte's first element is its lowest."""
    per_byte = 8 // bits
    shifted = [bytes(byte >> (place * bits) for byte in range(256)) for place in range(per_byte)]
    with data.file.open() as handle:
        for packed in chunks(handle, data.offset, data.length):
            unpacked = bytearray(len(packed) * per_byte)
            for place, table in enumerate(shifted):
                unpacked[place::per_byte] = packed.translate(table)
            yield bytes(unpacked[:elements])
            elements -= len(unpacked)


def _quantization(
    record: Table, dtype: DType, shape: Shape, graph: Subgraph
) -> Quantization | None:
    if dtype == FLOAT16:
        return HalfPrecision()
    parameters = record.table(TensorField.QUANTIZATION)
    if parameters is None or "int" not in dtype.name:
        return None
    if details := parameters.integer(QuantizationField.DETAILS_TYPE, "B"):
        return _detailed(schema.QUANTIZATION_DETAILS.get(details, "unknown"), parameters, graph)

    scales = array("f", parameters.content(QuantizationField.SCALE, "f"))
    zero_points = array("q", parameters.content(QuantizationField.ZERO_POINT, "q"))
    if not scales:
        return None
    if sys.byteorder == "big":
        scales.byteswap()
        zero_points.byteswap()
    # Old converters give a depthwise bias the axis of its kernel.
    axis = 0 if len(shape) == 1 else parameters.integer(QuantizationField.QUANTIZED_DIMENSION, "i")
    return ZeroPoint(
        scales=scales,
        zero_points=zero_points if any(zero_points) else (0,),
        axis=axis if len(scales) > 1 else None,
    )


def _detailed(scheme: str, parameters: Table, graph: Subgraph) -> Unknown:
    """Two of these schemes keep their scales and zero points as constants of the graph."""
    details = parameters.table(QuantizationField.DETAILS)
    if details is None or scheme not in ("blockwise", "multi-axis"):
        return Unknown(scheme=scheme)
    indexes = [details.integer(field, "i") for field in DetailsField]
    names = [graph.name(index) for index in indexes if 0 <= index < len(graph.tensors)]
    return Unknown(scheme=scheme, inputs=tuple(names))
