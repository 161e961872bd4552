"""The nodes and functions of a GraphDef, read in place so that no constant is ever loaded."""

from __future__ import annotations

import struct
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from lightconv.core import limits
from lightconv.core.text import decode_name
from lightconv.formats.decoding.protobuf import DELIMITED, VARINT
from lightconv.formats.tensorflow import graph_pb2 as proto
from lightconv.formats.tensorflow.messages import parse
from lightconv.formats.tensorflow.wire import Field, Walker

_GRAPH_NODE, _GRAPH_LIBRARY = 1, 2
_LIBRARY_FUNCTION = 1
_FUNCTION_SIGNATURE, _FUNCTION_NODE = 1, 3
_SIGNATURE_NAME, _SIGNATURE_INPUT = 1, 2
_ARGUMENT_NAME = 1
_NODE_ATTR = 5
_ATTR_KEY, _ATTR_VALUE = 1, 2
_VALUE_TYPE, _VALUE_TENSOR = 6, 8
_FLOAT32, _INT32, _RESOURCE = 1, 3, 20

VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")

_SMALL_NODE = limits.NAME.most
"""A node of up to this many bytes is parsed in one piece, which is several times faster."""

Number = TypeVar("Number", int, float)


@dataclass(frozen=True, slots=True)
class Node:
    """One operation. Its attributes stay in the file until they are asked for."""

    name: str
    op: str
    inputs: tuple[str, ...]
    """The values that it reads, such as `split:2`. In a function, that is `split:output:2`."""
    record: Field

    def source(self, position: int) -> str:
        """The name of the node or argument that gives one of its inputs, or an empty string."""
        return self.inputs[position].partition(":")[0] if position < len(self.inputs) else ""


@dataclass(frozen=True)
class Function:
    """A function of the graph's library."""

    name: str
    arguments: tuple[str, ...]
    record: Field


@dataclass
class Body:
    """Nodes of the main graph or of one function, linked in both directions."""

    nodes: dict[str, Node] = field(default_factory=dict)
    readers: dict[str, list[tuple[Node, int]]] = field(default_factory=lambda: defaultdict(list))
    """By the name of a node or argument: the nodes that read it, and at which input."""

    @classmethod
    def of(cls, nodes: Iterable[Node], label: str) -> Body:
        body = cls()
        for node in nodes:
            limits.TENSORS.check(len(body.nodes), label)
            body.nodes[node.name] = node
            for position in range(len(node.inputs)):
                body.readers[node.source(position)].append((node, position))
        return body


class Attributes:
    """The attributes of one node. One that is absent reads as empty, zero or false."""

    def __init__(self, message: proto.NodeAttributes) -> None:
        self._values = {decode_name(entry.key): entry.value for entry in message.attr}

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def __getitem__(self, name: str) -> proto.AttributeValue:
        return self._values[name] if name in self._values else proto.AttributeValue()

    def text(self, name: str) -> str:
        return decode_name(self[name].text)

    def output_shape(self) -> list[int]:
        """The shape of the first output, with -1 for an unknown size. Not all graphs record it."""
        shapes = self["_output_shapes"].list.shapes
        return [dim.size for dim in shapes[0].dim] if shapes else []


class GraphFile:
    """A GraphDef somewhere in a file. Every method raises SourceError if it does not parse."""

    def __init__(self, walker: Walker, graph: Field) -> None:
        self.walker = walker
        self._graph = graph

    def nodes(self, function: Function | None = None) -> Iterator[Node]:
        """The nodes of a function, or else of the main graph, in their stored order."""
        message, number = (
            (function.record, _FUNCTION_NODE) if function else (self._graph, _GRAPH_NODE)
        )
        return map(self._node, members(self.walker, message, [number]))

    def functions(self) -> Iterator[Function]:
        walker = self.walker
        for record in members(walker, self._graph, [_GRAPH_LIBRARY, _LIBRARY_FUNCTION]):
            signature = next(members(walker, record, [_FUNCTION_SIGNATURE]), None)
            name = signature and walker.last(signature, _SIGNATURE_NAME)
            arguments = members(walker, signature, [_SIGNATURE_INPUT, _ARGUMENT_NAME])
            yield Function(self._text(name), tuple(map(self._text, arguments)), record)

    def attributes(self, node: Node) -> Attributes:
        data = self.walker.metadata(node.record)
        return Attributes(parse(proto.NodeAttributes, data, self.walker.file))

    def tensor(self, node: Node) -> Field | None:
        """Where the TensorProto of a constant lies."""
        return self._attribute(node, b"value", _VALUE_TENSOR)

    def stands_for_a_variable(self, node: Node) -> bool:
        """Whether it is a variable, or the input by which TF2 hands one to a graph."""
        if node.op != "Placeholder":
            return node.op in VARIABLE_OPS
        return _RESOURCE in integers(self.walker, [self._attribute(node, b"dtype", _VALUE_TYPE)])

    def _attribute(self, node: Node, key: bytes, kind: int) -> Field | None:
        walker, found = self.walker, None
        for entry in members(walker, node.record, [_NODE_ATTR]):
            if walker.name(walker.last(entry, _ATTR_KEY)) == key:
                value = walker.last(entry, _ATTR_VALUE)
                found = value and walker.last(value, kind)
        return found

    def constant_integers(self, node: Node | None) -> list[int]:
        """The values of a small int32 constant, or none if `node` is anything else."""
        tensor = self._small_constant(node)
        if tensor is None or tensor.dtype != _INT32:
            return []
        return _elements(tensor.content, tensor.integers, "<i")

    def constant_float(self, node: Node | None) -> float | None:
        """The value of a scalar float32 constant, or None if `node` is anything else."""
        tensor = self._small_constant(node)
        if tensor is None or tensor.dtype != _FLOAT32:
            return None
        floats = _elements(tensor.content, tensor.floats, "<f")
        return float(floats[0]) if len(floats) == 1 else None

    def _small_constant(self, node: Node | None) -> proto.AttributeValue.Tensor | None:
        if node is None or node.op != "Const" or node.record.length > _SMALL_NODE:
            return None
        return self.attributes(node)["value"].tensor

    def _node(self, record: Field) -> Node:
        if record.length <= _SMALL_NODE and record.wire_type == DELIMITED:
            head = parse(proto.NodeHead, self.walker.name(record), self.walker.file)
        else:
            head = self._head_of_large_node(record)
        # An input such as `^name` only orders the nodes.
        inputs = tuple([decode_name(value) for value in head.input if not value.startswith(b"^")])
        return Node(decode_name(head.name), sys.intern(decode_name(head.op)), inputs, record)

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

    def _text(self, value: Field | None) -> str:
        return decode_name(self.walker.name(value))


def _elements(content: bytes, listed: Iterable[Number], code: str) -> list[Number]:
    """A constant's values of four bytes each. A zero may be stored as no value at all."""
    if content and len(content) % 4 == 0:
        return [value for (value,) in struct.iter_unpack(code, content)]
    return list(listed) or [struct.unpack(code, bytes(4))[0]]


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
