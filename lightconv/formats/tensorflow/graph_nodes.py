"""The nodes and functions of a GraphDef, read in place so that no constant is ever loaded."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from lightconv.core import limits
from lightconv.core.text import decode_name
from lightconv.formats.decoding.protobuf import DELIMITED, FIXED32, VARINT
from lightconv.formats.tensorflow import checkpoint_pb2 as proto
from lightconv.formats.tensorflow.messages import parse
from lightconv.formats.tensorflow.wire import Field, Walker

_GRAPH_NODE, _GRAPH_LIBRARY = 1, 2
_LIBRARY_FUNCTION = 1
_FUNCTION_SIGNATURE, _FUNCTION_NODE = 1, 3
_SIGNATURE_NAME, _SIGNATURE_INPUT = 1, 2
_ARGUMENT_NAME = 1
_NODE_NAME, _NODE_OP, _NODE_INPUT, _NODE_ATTR = 1, 2, 3, 5
_ATTR_KEY, _ATTR_VALUE = 1, 2
# The fields of an AttrValue. Its list uses the same numbers.
_LIST, _TEXT, _INTEGER, _FLOAT, _FLAG, _SHAPE, _TENSOR, _FUNCTION = 1, 2, 3, 4, 5, 7, 8, 10
_FUNCTION_NAME = 1
_TENSOR_CONTENT, _TENSOR_FLOATS, _TENSOR_INTEGERS = 4, 5, 7
_LONGEST_SETTING = 256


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

    def text(self, node: Node, attribute: str) -> str:
        return self._text(self._value(node, attribute, _TEXT))

    def flag(self, node: Node, attribute: str) -> bool:
        return any(self._integers([self._value(node, attribute, _FLAG)]))

    def integer(self, node: Node, attribute: str) -> int | None:
        return next(self._integers([self._value(node, attribute, _INTEGER)]), None)

    def integers(self, node: Node, attribute: str) -> list[int]:
        listed = members(self.walker, self._value(node, attribute, _LIST), [_INTEGER])
        return list(self._integers(listed))

    def number(self, node: Node, attribute: str) -> float | None:
        return self._float(self._value(node, attribute, _FLOAT))

    def function_name(self, node: Node, attribute: str) -> str:
        function = self._value(node, attribute, _FUNCTION)
        return self._text(function and self.walker.last(function, _FUNCTION_NAME))

    def tensor(self, node: Node) -> Field | None:
        """The TensorProto of a constant."""
        return self._value(node, "value", _TENSOR)

    def output_shape(self, node: Node) -> list[int]:
        """The shape of its first output, with -1 for an unknown size. Few graphs record it."""
        shapes = members(self.walker, self._value(node, "_output_shapes", _LIST), [_SHAPE])
        data = self.walker.metadata(next(shapes, None))
        return [dim.size for dim in parse(proto.Shape, data, self.walker.file).dim]

    def constant_integers(self, node: Node | None) -> list[int]:
        """The values of a small int32 constant, or none if `node` is anything else."""
        tensor = self.tensor(node) if node and node.op == "Const" else None
        if tensor is None or tensor.length > _LONGEST_SETTING:
            return []
        content = self.walker.metadata(self.walker.last(tensor, _TENSOR_CONTENT))
        if content and len(content) % 4 == 0:
            return [value for (value,) in struct.iter_unpack("<i", content)]
        return list(self._integers(members(self.walker, tensor, [_TENSOR_INTEGERS])))

    def constant_float(self, node: Node | None) -> float | None:
        """The value of a scalar float32 constant, or None if `node` is anything else."""
        tensor = self.tensor(node) if node and node.op == "Const" else None
        return self._float(tensor and self.walker.last(tensor, _TENSOR_FLOATS))

    def _node(self, record: Field) -> Node:
        name = op = ""
        inputs = []
        for member in self.walker.fields(record):
            if member.number == _NODE_NAME:
                name = self._text(member)
            elif member.number == _NODE_OP:
                op = self._text(member)
            elif member.number == _NODE_INPUT:
                inputs.append(self._text(member))
        # An input such as `^name` only orders the nodes.
        values = tuple(value for value in inputs if not value.startswith("^"))
        return Node(name, op, values, record)

    def _value(self, node: Node, attribute: str, kind: int) -> Field | None:
        walker, found = self.walker, None
        for entry in members(walker, node.record, [_NODE_ATTR]):
            if walker.name(walker.last(entry, _ATTR_KEY)) == attribute.encode():
                value = walker.last(entry, _ATTR_VALUE)
                found = value and walker.last(value, kind)
        return found

    def _text(self, value: Field | None) -> str:
        return decode_name(self.walker.name(value))

    def _integers(self, values: Iterable[Field | None]) -> Iterator[int]:
        return integers(self.walker, values)

    def _float(self, value: Field | None) -> float | None:
        if value is None or value.length != 4 or value.wire_type not in (FIXED32, DELIMITED):
            return None
        return float(struct.unpack("<f", self.walker.read(value.start, 4))[0])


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
