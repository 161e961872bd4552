"""The constants of a GraphDef, which are the weights if the graph was frozen."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import prod

from lightconv.core import limits
from lightconv.core.catalog import Catalog
from lightconv.core.tensor import Span, Stream, Tensor, whole
from lightconv.core.text import count, decode_name, examples, quote
from lightconv.formats.tensorflow import checkpoint_pb2 as proto
from lightconv.formats.tensorflow.graph_operands import Uses
from lightconv.formats.tensorflow.messages import dtype_of, parse, shape_of
from lightconv.formats.tensorflow.values import Values
from lightconv.formats.tensorflow.wire import Field, Walker, message_at
from lightconv.locate.source import Source

_GRAPH_NODE, _GRAPH_LIBRARY = 1, 2
_LIBRARY_FUNCTION = 1
_FUNCTION_SIGNATURE, _FUNCTION_NODE = 1, 3
_SIGNATURE_NAME = 1
_NODE_NAME, _NODE_OP, _NODE_INPUT, _NODE_ATTR = 1, 2, 3, 5
_ATTR_KEY, _ATTR_VALUE = 1, 2
_VALUE_TENSOR = 8
_TENSOR_DTYPE, _TENSOR_SHAPE, _TENSOR_CONTENT = 1, 2, 4

_VARIABLE_OPS = {"Variable", "VariableV2", "VarHandleOp"}


def read(source: Source) -> Catalog:
    """List every constant of the graph and its functions, and mark those that are operands."""
    catalog = Catalog("graphdef", source.main.label)
    with source.main.open() as handle:
        reader = _Reader(Walker(handle), catalog)
        reader.read_graph(message_at(0, handle.size))

    for name in reader.uses.operands(catalog.tensors):
        catalog.tensors[name] = catalog.tensors[name]._replace(is_operand=True)
    if reader.uses.quantized(catalog.tensors):
        catalog.notices.append(
            "This graph's weights are quantized. They are written as stored: integers, each with "
            "the minimum and maximum that its operation takes."
        )
    if reader.variables:
        indexes = [name for name in source.neighbours if name.endswith(".index")]
        where = examples(indexes) if indexes else "its checkpoint (.index and .data-* files)"
        catalog.lacks_weights = (
            f"{catalog.label} is a graph that was never frozen: the values of its "
            f"{count(reader.variables, 'variable')} are not in it, but in {where}."
        )
    return catalog


class _Reader:
    def __init__(self, walker: Walker, catalog: Catalog) -> None:
        self._walker, self._file, self._catalog = walker, walker.file, catalog
        self.variables = 0
        self._filled_bytes = 0
        self.uses = Uses()

    def read_graph(self, graph: Field) -> None:
        for field in self._walker.fields(graph):
            if field.number == _GRAPH_NODE:
                self._read_node(field, scope="")
            elif field.number == _GRAPH_LIBRARY:
                for function in self._walker.fields(field):
                    if function.number == _LIBRARY_FUNCTION:
                        self._read_function(function)

    def _read_function(self, function: Field) -> None:
        walker = self._walker
        signature = walker.last(function, _FUNCTION_SIGNATURE)
        name = decode_name(walker.name(signature and walker.last(signature, _SIGNATURE_NAME)))
        for field in walker.fields(function):
            if field.number == _FUNCTION_NODE:
                self._read_node(field, scope=f"{name}/")

    def _read_node(self, node: Field, scope: str) -> None:
        walker = self._walker
        name_field = op_field = None
        for field in walker.fields(node):
            if field.number == _NODE_NAME:
                name_field = field
            elif field.number == _NODE_OP:
                op_field = field
        name = scope + decode_name(walker.name(name_field))
        op = decode_name(walker.name(op_field))
        if op in _VARIABLE_OPS:
            self.variables += 1
        elif op == "Const":
            self._catalog.add(self._constant(name, node), self._file)
        else:
            self.uses.add(name, op, self._inputs(node, scope))

    def _inputs(self, node: Field, scope: str) -> Iterator[str]:
        """The nodes whose values it reads. `name:1` is a node's output; `^name` only orders."""
        for field in self._walker.fields(node):
            if field.number == _NODE_INPUT:
                reference = decode_name(self._walker.name(field))
                if not reference.startswith("^"):
                    yield scope + reference.partition(":")[0]

    def _constant(self, name: str, node: Field) -> Tensor:
        walker, file = self._walker, self._file
        message = None
        for attr in walker.fields(node):
            if attr.number == _NODE_ATTR and walker.name(walker.last(attr, _ATTR_KEY)) == b"value":
                value = walker.last(attr, _ATTR_VALUE)
                message = value and walker.last(value, _VALUE_TENSOR)
        if message is None:
            raise file.damaged(f"the constant {quote(name)} has no value")
        parts = {field.number: field for field in walker.fields(message) if field.number <= 4}
        number = walker.varint(parts[_TENSOR_DTYPE].start)[0] if _TENSOR_DTYPE in parts else 0
        dtype = dtype_of(number, name, file)
        shape = shape_of(parse(proto.Shape, walker.metadata(parts.get(_TENSOR_SHAPE)), file), file)
        if not dtype.is_numeric:
            return Tensor(name, dtype, shape)
        values = Values(name, dtype, prod(shape), message)
        payload = self._payload(values, parts.get(_TENSOR_CONTENT))
        return Tensor(name, dtype, shape, whole(shape, payload))

    def _payload(self, values: Values, content: Field | None) -> Span | Stream:
        file, size = self._file, values.dtype.size
        if content and content.length:
            if content.length != values.elements * size:
                raise file.damaged(f"the size of {quote(values.name)} does not match its shape")
            return Span(file, content.start, content.length)
        if run := values.raw_run(self._walker):
            return Span(file, run.start, run.length)
        self._filled_bytes += max(0, values.elements - values.most_stored) * size
        limits.FILL.check(self._filled_bytes, file.label)
        return partial(values.decode, file.open, fill=True)
