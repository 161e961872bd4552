"""What a file without checksums means, according to libraries that share no code with lightconv.

Each judge takes a file's bytes and returns its tensors, or raises if it cannot read them.
"""

import codecs
import io
import pickle
from functools import cache
from math import prod

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from safetensors.numpy import load as read_safetensors

from support import formats

__all__ = ["read_graph", "read_pickle", "read_safetensors"]

# For each message: a field's name, number and type. A type in a list is repeated.
_GRAPH_SCHEMA = {
    "Graph": [("node", 1, ["Node"])],
    "Node": [("name", 1, "bytes"), ("op", 2, "bytes"), ("attr", 5, ["Entry"])],
    "Entry": [("key", 1, "bytes"), ("value", 2, "Attribute")],
    "Attribute": [("tensor", 8, "bytes")],
    "Tensor": [("dtype", 1, "int32"), ("shape", 2, "Shape"), ("content", 4, "bytes")],
    "Shape": [("dim", 2, ["Dimension"])],
    "Dimension": [("size", 1, "int64")],
    # A tensor is parsed again as one of these, since only the list for its own dtype counts.
    "float32_list": [("listed", 5, ["float"])],
    "float64_list": [("listed", 6, ["double"])],
    "small_integer_list": [("listed", 7, ["int32"])],
    "int64_list": [("listed", 10, ["int64"])],
    "bool_list": [("listed", 11, ["bool"])],
    "float16_list": [("listed", 13, ["int32"])],
}
_QUANTIZED = {11: "int8", 12: "uint8", 13: "int32"}
_DTYPE_NAMES = {number: name for name, number in formats.NUMBERS.items()} | _QUANTIZED


@cache
def _message_types():
    file = descriptor_pb2.FileDescriptorProto(name="judge.proto", syntax="proto3")
    for message_name, fields in _GRAPH_SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, number, kind in fields:
            field = message.field.add(name=name, number=number, label="LABEL_OPTIONAL")
            if isinstance(kind, list):
                field.label = field.LABEL_REPEATED
                (kind,) = kind
            if kind in _GRAPH_SCHEMA:
                field.type = field.TYPE_MESSAGE
                field.type_name = f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def _parse(message_name, content):
    descriptor = _message_types().FindMessageTypeByName(message_name)
    return message_factory.GetMessageClass(descriptor).FromString(content)


def _text(raw):
    """Bytes of a name that are not UTF-8 are spelt out, as lightconv promises."""
    return raw.decode(errors="backslashreplace")


def read_graph(content):
    """The constants of a GraphDef."""
    tensors = {}
    for node in _parse("Graph", content).node:
        if node.op == b"Const":
            attributes = {entry.key: entry.value for entry in node.attr}
            tensors[_text(node.name)] = _constant(attributes[b"value"].tensor)
    return {name: array for name, array in tensors.items() if array.dtype != object}


def _constant(content):
    tensor = _parse("Tensor", content)
    dtype = np.dtype(_DTYPE_NAMES[tensor.dtype])
    shape = [dimension.size for dimension in tensor.shape.dim]
    if dtype.hasobject or 0 in shape:
        return np.empty(shape, dtype)
    if tensor.content:
        return np.frombuffer(tensor.content, dtype).reshape(shape)

    list_type = f"{dtype.name}_list"
    if list_type not in _GRAPH_SCHEMA:
        list_type = "small_integer_list"
    listed = np.array(_parse(list_type, content).listed)
    listed = listed.astype("u2").view(dtype) if dtype == np.float16 else listed.astype(dtype)
    if not listed.size:
        return np.zeros(shape, dtype)
    # TensorFlow repeats the last value to fill the shape.
    return np.pad(listed, (0, prod(shape) - listed.size), "edge").reshape(shape)


class _PickledDType:
    def __init__(self, code, *flags):
        self.dtype = np.dtype(code)

    def __setstate__(self, state):
        self.dtype = self.dtype.newbyteorder(state[1])


class _PickledArray:
    def __init__(self, *ignored):
        self.array = None

    def __setstate__(self, state):
        _, shape, dtype, is_fortran, data = state
        self.array = _from_buffer(data, dtype, shape, "F" if is_fortran else "C").array


def _from_buffer(data, pickled_dtype, shape, order):
    dtype = pickled_dtype.dtype
    pickled = _PickledArray()
    stored = np.frombuffer(data, dtype).reshape(shape, order=order)
    pickled.array = stored.astype(dtype.newbyteorder("<"))
    return pickled


class _Unpickler(pickle._Unpickler):
    """NumPy's own classes and the unpickler in C may crash on a damaged pickle, so none is used."""

    def find_class(self, module, name):
        return {
            "dtype": _PickledDType,
            "ndarray": _PickledArray,
            "_reconstruct": _PickledArray,
            "_frombuffer": _from_buffer,
            "encode": codecs.encode,
        }[name]

    def load_text(self, length_size):
        length = int.from_bytes(self.read(length_size), "little")
        self.append(_text(self.read(length)))

    dispatch = pickle._Unpickler.dispatch | {
        ord(pickle.SHORT_BINUNICODE): lambda self: self.load_text(length_size=1),
        ord(pickle.BINUNICODE): lambda self: self.load_text(length_size=4),
        ord(pickle.INT): lambda self: self.append(int(self.readline())),  # As in C, 04 is 4.
    }


def read_pickle(content):
    """The arrays of a pickled dict."""
    loaded = _Unpickler(io.BytesIO(content)).load()
    return {name: item.array for name, item in loaded.items() if isinstance(item, _PickledArray)}
