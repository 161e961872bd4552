"""Writing TFLite models without TensorFlow. tests/frameworks/ has the interpreter read them."""

import struct
from dataclasses import dataclass, field

import numpy as np

TYPES = {
    "float32": 0,
    "float16": 1,
    "int32": 2,
    "uint8": 3,
    "int64": 4,
    "string": 5,
    "bool": 6,
    "int16": 7,
    "int8": 9,
    "float64": 10,
    "int4": 17,
    "int2": 19,
    "uint4": 20,
}
OPERATORS = {
    "ADD": 0,
    "CONV_2D": 3,
    "DEPTHWISE_CONV_2D": 4,
    "DEQUANTIZE": 6,
    "EMBEDDING_LOOKUP": 7,
    "FULLY_CONNECTED": 9,
    "LSTM": 16,
    "MAX_POOL_2D": 17,
    "MUL": 18,
    "RESHAPE": 22,
    "PAD": 34,
    "GATHER": 36,
    "TRANSPOSE": 39,
    "MEAN": 40,
    "CAST": 53,
    "PRELU": 54,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": 44,
    "TRANSPOSE_CONV": 67,
    "RSQRT": 76,
    "SUB": 41,
    "IF": 118,
    "WHILE": 119,
    "DENSIFY": 124,
    "BATCH_MATMUL": 126,
    "CONV_3D": 132,
    "ASSIGN_VARIABLE": 144,
}
CUSTOM = 32
ALIGNMENT = 16


class Raw(bytes):
    """The bytes of a scalar field."""


def scalar(code, value):
    return Raw(struct.pack(f"<{code}", value))


def int32s(values):
    return np.array(values, "<i4")


def flatbuffer(root):
    """A table is a dict by field number, and a vector a list of tables, an array or a string."""
    content = bytearray(b"\0\0\0\0TFL3")

    def align(skipped=0):
        content.extend(bytes(-(len(content) + skipped) % ALIGNMENT))

    def link(slot, value):
        position = write(value)
        struct.pack_into("<I", content, slot, position - slot)

    def write(value):
        if isinstance(value, dict):
            return write_table({key: item for key, item in value.items() if item is not None})
        if isinstance(value, str):
            value = np.frombuffer(value.encode(), "u1")
        align(skipped=4)
        start = len(content)
        content.extend(struct.pack("<I", len(value)))
        if isinstance(value, np.ndarray):
            content.extend(value.tobytes() + b"\0")
            return start
        content.extend(bytes(4 * len(value)))
        for number, table in enumerate(value):
            link(start + 4 + 4 * number, table)
        return start

    def write_table(fields):
        offsets = {number: 8 * place for place, number in enumerate(fields, start=1)}
        entries = [offsets.get(number, 0) for number in range(max(fields, default=-1) + 1)]
        content.extend(bytes(len(content) % 2))
        vtable = len(content)
        sizes = (4 + 2 * len(entries), 8 + 8 * len(fields))
        content.extend(struct.pack(f"<{2 + len(entries)}H", *sizes, *entries))
        align()
        start = len(content)
        content.extend(struct.pack("<i", start - vtable) + bytes(4 + 8 * len(fields)))
        for number, value in fields.items():
            slot = start + offsets[number]
            if isinstance(value, Raw):
                content[slot : slot + len(value)] = value
            else:
                link(slot, value)
        return start

    link(0, root)
    align()
    return bytes(content)


def quantization(scales, zero_points=(), axis=0):
    return {2: np.array(scales, "<f4"), 3: np.array(zero_points, "<i8"), 6: scalar("i", axis)}


def packed(values, bits):
    """Narrow integers, with the first of each byte in its lowest bits."""
    per_byte = 8 // bits
    flat = np.append(values.ravel(), [0] * (-values.size % per_byte)).astype(int) % (1 << bits)
    return (flat.reshape(-1, per_byte) << np.arange(0, 8, bits)).sum(axis=1).astype("u1")


def sparse(dense, compressed, traversal=None, blocks=None, index_type="<i4"):
    """The stored values and the sparsity of `dense`.

    `compressed` lists levels, and `blocks` gives the block size of each axis that has one.
    """
    blocks = blocks or {}
    split, outer, inner = [], [], []
    for axis, size in enumerate(dense.shape):
        outer.append(len(split))
        split.append(size // blocks.get(axis, 1))
        if axis in blocks:
            inner.append(len(split))
            split.append(blocks[axis])
    traversal = traversal or list(range(len(split)))
    nodes = [dense.reshape(split).transpose(outer + inner).transpose(traversal)]
    sizes, levels = nodes[0].shape, []
    kind = scalar("B", ["<i4", "<u2", "u1"].index(index_type) + 1)
    for level, size in enumerate(sizes):
        keeps_all = level not in compressed
        kept = [[at for at in range(size) if keeps_all or node[at].any()] for node in nodes]
        nodes = [node[at] for node, places in zip(nodes, kept, strict=True) for at in places]
        if keeps_all:
            levels.append({1: scalar("i", size)})
            continue
        segments = np.cumsum([0, *map(len, kept)]).astype(index_type)
        indices = np.array([at for places in kept for at in places], index_type)
        levels.append({0: scalar("b", 1), 2: kind, 3: {0: segments}, 4: kind, 5: {0: indices}})
    sparsity = {0: int32s(traversal), 1: int32s(list(blocks)), 2: levels}
    return np.array(nodes, dense.dtype), sparsity


@dataclass
class Subgraph:
    model: "Model"
    tensors: list = field(default_factory=list)
    operators: list = field(default_factory=list)
    inputs: list = field(default_factory=list)
    outputs: list = field(default_factory=list)

    def value(self, name="", shape=(), dtype="float32"):
        """A tensor without data. Like `constant` and `apply`, it returns the tensor's index."""
        self.tensors.append({0: int32s(shape), 1: scalar("b", TYPES[dtype]), 3: name})
        return len(self.tensors) - 1

    def constant(self, name, data, *, shape=None, dtype=None, quantization=None, sparsity=None):
        """Equal arrays share a buffer."""
        index = self.value(name, data.shape if shape is None else shape, dtype or data.dtype.name)
        buffer = self.model.buffers.setdefault(data.tobytes(), len(self.model.buffers))
        self.tensors[index] |= {2: scalar("I", buffer), 4: quantization, 6: sparsity}
        return index

    def apply(self, kind, *inputs, name="", shape=(), dtype="float32", options=None, custom=None):
        output = self.value(name, shape, dtype)
        code = self.model.kinds.setdefault(kind, len(self.model.kinds))
        operator = {0: scalar("I", code), 1: int32s(inputs), 2: int32s([output])}
        self.operators.append(operator | {4: options, 5: custom})
        return output


@dataclass
class Model:
    subgraphs: list = field(default_factory=list)
    buffers: dict = field(default_factory=lambda: {b"": 0})
    kinds: dict = field(default_factory=dict)
    has_new_codes: bool = True

    def subgraph(self):
        self.subgraphs.append(Subgraph(self))
        return self.subgraphs[-1]

    def write(self, path, *, outside=False):
        """With `outside`, the buffers follow the FlatBuffer, as in a file of over 2 GB."""
        if outside:
            content = self.head([len(data) for data in self.buffers]) + b"".join(self.buffers)
        else:
            content = self._serialised([{0: np.frombuffer(data, "u1")} for data in self.buffers])
        path.write_bytes(content)
        return path

    def head(self, sizes):
        """The FlatBuffer of a file in which buffers of these sizes follow it."""

        def starting_at(start):
            offsets = np.cumsum([start, *sizes]).tolist()
            places = zip(offsets, sizes, strict=False)
            return self._serialised(
                [{1: scalar("Q", at), 2: scalar("Q", size)} if size else {} for at, size in places]
            )

        return starting_at(len(starting_at(0)))

    def _serialised(self, buffers):
        subgraphs = [
            {
                0: graph.tensors,
                1: int32s(graph.inputs),
                2: int32s(graph.outputs),
                3: graph.operators,
            }
            for graph in self.subgraphs
        ]
        codes = [self._code(kind) for kind in self.kinds]
        return flatbuffer({0: scalar("I", 3), 1: codes, 2: subgraphs, 4: buffers})

    def _code(self, kind):
        number = OPERATORS.get(kind, CUSTOM)
        return {
            0: scalar("b", min(number, 127)),
            1: kind if number == CUSTOM else None,
            3: scalar("i", number) if self.has_new_codes else None,
        }


def of_arrays(path, arrays, **settings):
    """A model that has these constants and no operators."""
    model = Model()
    graph = model.subgraph()
    for name, array in arrays.items():
        graph.constant(name, array)
    return model.write(path, **settings)
