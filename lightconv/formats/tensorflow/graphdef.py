"""The nodes and functions of a GraphDef, read in place so that no constant is ever loaded."""

from __future__ import annotations

import re
import struct
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from math import prod
from typing import TYPE_CHECKING, Any

from lightconv.core import limits
from lightconv.core.dtypes import BY_TENSORFLOW_NUMBER
from lightconv.core.quantization import HalfPrecision, ScaleAndMinimum
from lightconv.core.tensor import Tensor, stored_bytes
from lightconv.core.text import decode_name
from lightconv.formats.decoding.protobuf import DELIMITED, VARINT
from lightconv.formats.tensorflow import checkpoint_pb2
from lightconv.formats.tensorflow import graph_pb2 as proto
from lightconv.formats.tensorflow.wire import Field, Walker, parse
from lightconv.graph.model import MOST_NUMBERS, NUMBER_CODES

if TYPE_CHECKING:
    from lightconv.graph.model import Dims, Numbers

_GRAPH_NODE, _GRAPH_LIBRARY, _GRAPH_VERSIONS = 1, 2, 4
_VERSIONS_PRODUCER = 1
_LIBRARY_FUNCTION = 1
_FUNCTION_SIGNATURE, _FUNCTION_NODE, _FUNCTION_RESULT = 1, 3, 4
_SIGNATURE_NAME, _SIGNATURE_INPUT, _SIGNATURE_OUTPUT = 1, 2, 3
_ARGUMENT_NAME = 1
_NODE_ATTR = 5
_MAP_KEY, _MAP_VALUE = 1, 2
_VALUE_TYPE, _VALUE_TENSOR = 6, 8
TENSOR_DTYPE, TENSOR_SHAPE, TENSOR_CONTENT = 1, 2, 4
_RESOURCE = 20
_CODES = {**NUMBER_CODES, "float16": "e", "bool": "?"}
_CODES |= {"int8": "b", "uint8": "B", "int16": "h", "uint16": "H"}

VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")
_GRADIENT = re.compile(r"(?:^|/)(?:gradients(?:_\d+)?|gradient_tape)/")
OPTIMIZER_STEP = re.compile(r"(?:Resource)?(?:Sparse)?Apply\w+")
"""Each takes the variable that it trains first, then its slots, settings and gradient."""
UPKEEP = re.compile(
    rf"{OPTIMIZER_STEP.pattern}|Assign\w*|Save\w*|Restore\w*|\w*Summary\w*|NoOp|Assert"
    r"|VarIsInitializedOp|IsVariableInitialized"
)
"""What these read goes into no result of the network."""

_SMALL_NODE = limits.NAME.most
"""A node of up to this many bytes is parsed in one piece, which is several times faster."""


@dataclass(frozen=True, slots=True)
class NodeDef:
    """One use of an operator. Its attributes stay in the file until they are asked for."""

    name: str
    op: str
    inputs: tuple[str, ...]
    """The values that it reads, such as `split:2`. In a function, that is `split:output:2`."""
    record: Any
    controls: tuple[str, ...] = ()
    """The nodes that run before it, though it reads nothing of theirs."""

    @property
    def sources(self) -> list[str]:
        """The names of the nodes or arguments that give its inputs."""
        return [value.partition(":")[0] for value in self.inputs]

    def source(self, position: int) -> str:
        return self.inputs[position].partition(":")[0] if position < len(self.inputs) else ""


@dataclass(frozen=True)
class Function:
    """A function of the graph's library."""

    name: str
    arguments: tuple[str, ...]
    results: Mapping[str, str]
    """In their order and by name, the values that it returns."""
    record: Any


@dataclass(frozen=True)
class Signature:
    """What a SavedModel calls the ends of its graph, each with the value that it is."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    key: str = ""


class GraphDef(ABC):
    """A graph in either of its encodings. Every method raises SourceError if it does not parse."""

    label: str
    producer: int = 0
    """The version of the format that wrote it, if it says. It is known once its nodes were read."""

    @abstractmethod
    def nodes(self, function: Function | None = None) -> Iterator[NodeDef]:
        """The nodes of a function, or else of the main graph, in their stored order."""

    @abstractmethod
    def functions(self) -> Iterator[Function]: ...

    @abstractmethod
    def attributes(self, node: NodeDef) -> Mapping[str, Any]:
        """As Python's values. A shape is a tuple or None; a type or a function is its name."""

    @abstractmethod
    def constant(
        self, node: NodeDef, tensor: Tensor | None
    ) -> tuple[tuple[int, ...] | None, Numbers | None]:
        """The shape of a `Const`, and its elements if they are few. `tensor` is its entry."""


class GraphFile(GraphDef):
    """A GraphDef in protobuf's binary form, somewhere in a file."""

    def __init__(self, walker: Walker, graph: Field) -> None:
        self.walker, self.label = walker, walker.file.label
        self._graph = graph
        self._libraries: list[Field] | None = None
        """Finding them takes a pass over the nodes, so one that was made is not repeated."""

    def nodes(self, function: Function | None = None) -> Iterator[NodeDef]:
        if function:
            yield from map(self._node, members(self.walker, function.record, [_FUNCTION_NODE]))
            return
        libraries = []
        for field in self.walker.fields(self._graph):
            if field.number == _GRAPH_NODE:
                yield self._node(field)
            elif field.number == _GRAPH_LIBRARY:
                libraries.append(field)
            elif field.number == _GRAPH_VERSIONS:
                stated = self.walker.last(field, _VERSIONS_PRODUCER)
                self.producer = next(integers(self.walker, [stated]), 0)
        self._libraries = libraries

    def functions(self) -> Iterator[Function]:
        walker = self.walker
        if self._libraries is None:
            self._libraries = list(members(walker, self._graph, [_GRAPH_LIBRARY]))
        listed = (members(walker, library, [_LIBRARY_FUNCTION]) for library in self._libraries)
        for record in chain.from_iterable(listed):
            signature = next(members(walker, record, [_FUNCTION_SIGNATURE]), None)
            name = signature and walker.last(signature, _SIGNATURE_NAME)
            arguments = members(walker, signature, [_SIGNATURE_INPUT, _ARGUMENT_NAME])
            outputs = members(walker, signature, [_SIGNATURE_OUTPUT, _ARGUMENT_NAME])
            values = dict(map_entries(walker, record, _FUNCTION_RESULT))
            results = {key: walker.text(values.get(key)) for key in map(walker.text, outputs)}
            yield Function(walker.text(name), tuple(map(walker.text, arguments)), results, record)

    def attributes(self, node: NodeDef) -> Mapping[str, Any]:
        data = self.walker.metadata(node.record)
        entries = parse(proto.NodeAttributes, data, self.walker.file).attr
        return {decode_name(entry.key): _attribute_value(entry.value) for entry in entries}

    def constant(
        self, node: NodeDef, tensor: Tensor | None
    ) -> tuple[tuple[int, ...] | None, Numbers | None]:
        if tensor and prod(tensor.shape) > MOST_NUMBERS:
            return tensor.shape, None
        if node.record.length > _SMALL_NODE:
            message = self.tensor(node)
            data = self.walker.metadata(message and self.walker.last(message, TENSOR_SHAPE))
            return _sizes(parse(checkpoint_pb2.Shape, data, self.walker.file)), None
        value = self.attributes(node).get("value")
        if not isinstance(value, proto.AttributeValue.Tensor):
            return None, None
        shape = _sizes(value.shape)
        return shape, _numbers(value, prod(shape))

    def tensor(self, node: NodeDef) -> Field | None:
        """Where the TensorProto of a constant lies."""
        return self._attribute(node, b"value", _VALUE_TENSOR)

    def stands_for_a_variable(self, node: NodeDef) -> bool:
        """Whether it is a variable, or the input by which TF2 hands one to a graph."""
        if node.op != "Placeholder":
            return node.op in VARIABLE_OPS
        return _RESOURCE in integers(self.walker, [self._attribute(node, b"dtype", _VALUE_TYPE)])

    def _attribute(self, node: NodeDef, key: bytes, kind: int) -> Field | None:
        walker, found = self.walker, None
        for entry in members(walker, node.record, [_NODE_ATTR]):
            if walker.name(walker.last(entry, _MAP_KEY)) == key:
                value = walker.last(entry, _MAP_VALUE)
                found = value and walker.last(value, kind)
        return found

    def _node(self, record: Field) -> NodeDef:
        length = record.end - record.start
        if length <= _SMALL_NODE and record.wire_type == DELIMITED:
            head = parse(proto.NodeHead, self.walker.read(record.start, length), self.walker.file)
        else:
            head = self._head_of_large_node(record)
        return node_of(
            decode_name(head.name), decode_name(head.op), map(decode_name, head.input), record
        )

    def _head_of_large_node(self, record: Field) -> proto.NodeHead:
        head = proto.NodeHead()
        for member in self.walker.fields(record):
            if member.number == head.NAME_FIELD_NUMBER:
                head.name = self.walker.name(member)
            elif member.number == head.OP_FIELD_NUMBER:
                head.op = self.walker.name(member)
            elif member.number == head.INPUT_FIELD_NUMBER:
                head.input.append(self.walker.name(member))
        return head


def is_gradient(name: str) -> bool:
    """Whether a node of this name belongs to the backward pass."""
    return "gradient" in name and bool(_GRADIENT.search(name))  # The first test is the faster.


def source_with_op(nodes: Mapping[str, NodeDef], node: NodeDef | None, op: str) -> NodeDef | None:
    """The first node that it reads whose operator is `op`, or that one's `Ref` variant."""
    sources = map(nodes.get, node.sources if node else ())
    return next((one for one in sources if one and one.op.removeprefix("Ref") == op), None)


def few_numbers(tensor: Tensor) -> tuple[float, ...] | None:
    """The real values of a constant. None unless they are few."""
    code, count, scheme = _CODES.get(tensor.dtype.name), prod(tensor.shape), tensor.quantization
    if code is None or count > MOST_NUMBERS:
        return None
    numbers = struct.unpack(f"<{count}{code}", b"".join(stored_bytes(tensor)))
    if isinstance(scheme, ScaleAndMinimum):
        return tuple(number * scheme.scale + scheme.minimum for number in numbers)
    return numbers if scheme is None or isinstance(scheme, HalfPrecision) else None


def node_of(name: str, op: str, listed: Iterable[str], record: Any) -> NodeDef:
    """Among the `listed` inputs, one such as `^name` only orders the nodes."""
    inputs, controls = [], []
    for reference in listed:
        if reference.startswith("^"):
            controls.append(reference[1:])
        else:
            inputs.append(reference)
    return NodeDef(name, sys.intern(op), tuple(inputs), record, tuple(controls))


def _attribute_value(value: proto.AttributeValue) -> object:
    match value.WhichOneof("value"):
        case "text":
            return decode_name(value.text)
        case "dtype":
            return _dtype_name(value.dtype)
        case "shape":
            return _dims(value.shape)
        case "function":
            return decode_name(value.function.name)
        case "list":
            items = value.list
            texts = [*map(decode_name, items.texts), *map(_dtype_name, items.dtypes)]
            return [*items.integers, *items.numbers, *texts, *map(_dims, items.shapes)]
        case str(kind):
            return getattr(value, kind)
    return None


def _dtype_name(number: int) -> str | None:
    dtype = BY_TENSORFLOW_NUMBER.get(number)
    return dtype.name if dtype else None


def _dims(shape: checkpoint_pb2.Shape) -> Dims | None:
    sizes = [dim.size if dim.size >= 0 else None for dim in shape.dim]
    return None if shape.unknown_rank else tuple(sizes)


def _sizes(shape: checkpoint_pb2.Shape) -> tuple[int, ...]:
    return tuple(max(dim.size, 0) for dim in shape.dim[: limits.RANK.most])


def _numbers(tensor: proto.AttributeValue.Tensor, count: int) -> Numbers | None:
    """The last value that is listed stands for the rest, and none at all for zeros."""
    dtype = BY_TENSORFLOW_NUMBER.get(tensor.dtype)
    code = NUMBER_CODES.get(dtype.name) if dtype else None
    if code is None or count > MOST_NUMBERS:
        return None
    layout = struct.Struct(f"<{count}{code}")
    if tensor.content:
        return layout.unpack(tensor.content) if len(tensor.content) == layout.size else None
    listed = [*tensor.floats, *tensor.doubles, *tensor.integers, *tensor.longs][:count]
    if not listed:
        return layout.unpack(bytes(layout.size))
    return (*listed, *listed[-1:] * (count - len(listed)))


def map_entries(walker: Walker, message: Field, number: int) -> Iterator[tuple[str, Field | None]]:
    """The keys and values of a field that is a map from text."""
    for entry in members(walker, message, [number]):
        yield walker.text(walker.last(entry, _MAP_KEY)), walker.last(entry, _MAP_VALUE)


def members(walker: Walker, message: Field | None, path: Collection[int]) -> Iterator[Field]:
    """Every field that is reached from `message` by these field numbers in turn."""
    number, *rest = path
    for member in walker.fields(message) if message else ():
        if member.number == number:
            yield from members(walker, member, rest) if rest else [member]


def integers(walker: Walker, values: Iterable[Field | None]) -> Iterator[int]:
    """The signed numbers in fields that hold one each, or several that are packed."""
    for value in values:
        if value is None or value.wire_type not in (VARINT, DELIMITED):
            continue
        limits.METADATA.check(value.length, walker.file.label)
        at = value.start
        while at < value.end:
            number, at = walker.varint(at)
            yield number - (1 << 64) if number >> 63 else number
