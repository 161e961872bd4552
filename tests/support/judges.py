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
    "Attribute": [("tensor", 8, "Tensor")],
    "Tensor": [
        ("dtype", 1, "int32"),
        ("shape", 2, "Shape"),
        ("content", 4, "bytes"),
        ("floats", 5, ["float"]),
        ("doubles", 6, ["double"]),
        ("ints", 7, ["int32"]),
        ("longs", 10, ["int64"]),
        ("bools", 11, ["bool"]),
        ("halves", 13, ["int32"]),
    ],
    "Shape": [("dim", 2, ["Dimension"])],
    "Dimension": [("size", 1, "int64")],
}
_LISTED_IN = {
    "float32": "floats",
    "float64": "doubles",
    "int64": "longs",
    "bool": "bools",
    "float16": "halves",
}
_DTYPE_NAMES = {number: name for name, number in formats.NUMBERS.items()}


@cache
def _graph_class():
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
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Graph"))


def read_graph(content):
    """The numeric constants of a GraphDef."""
    tensors = {}
    for node in _graph_class().FromString(content).node:
        if node.op == b"Const":
            tensor = {entry.key: entry.value for entry in node.attr}[b"value"].tensor
            if _DTYPE_NAMES[tensor.dtype] != "object":
                tensors[node.name.decode(errors="backslashreplace")] = _constant(tensor)
    return tensors


def _constant(tensor):
    dtype = np.dtype(_DTYPE_NAMES[tensor.dtype])
    shape = [dimension.size for dimension in tensor.shape.dim]
    if tensor.content:
        return np.frombuffer(tensor.content, dtype).reshape(shape)
    listed = np.array(getattr(tensor, _LISTED_IN.get(dtype.name, "ints")))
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


def read_pickle(content):
    """The arrays of a pickled dict."""
    loaded = _Unpickler(io.BytesIO(content)).load()
    return {name: item.array for name, item in loaded.items() if isinstance(item, _PickledArray)}
