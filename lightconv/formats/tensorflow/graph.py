"""The constants of a GraphDef, which are the weights if the graph was frozen."""

from __future__ import annotations

from functools import partial
from math import prod

from lightconv.core import limits
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.tensor import Span, Stream, Tensor, whole
from lightconv.core.text import count, examples, quote
from lightconv.errors import SourceError
from lightconv.formats.tensorflow import checkpoint_pb2 as proto
from lightconv.formats.tensorflow.graph_nodes import GraphFile, Node
from lightconv.formats.tensorflow.graph_operands import QUANTIZED_OPS, Uses
from lightconv.formats.tensorflow.graph_quantization import others, ranges
from lightconv.formats.tensorflow.lazy_roles import describe_lazily
from lightconv.formats.tensorflow.messages import dtype_of, parse, shape_of
from lightconv.formats.tensorflow.values import Values
from lightconv.formats.tensorflow.wire import Field, Walker, message_at
from lightconv.locate.source import Source

_TENSOR_DTYPE, _TENSOR_SHAPE, _TENSOR_CONTENT = 1, 2, 4

_UNREAD_OPS = {
    "ImmutableConst": "a constant in a memory-mapped file, which is not read",
    "XlaCallModule": "a compiled module, whose own constants are not read",
}
_TFJS_MANIFEST = "weights_manifest.json"
"""Before 1.0, TensorFlow.js moved a graph's values to the shards that this file lists."""


def read(source: Source) -> Catalog:
    """List every constant of the graph and its functions, and mark those that are operands."""
    catalog = Catalog("graphdef", source.main.label)
    with source.main.open() as handle:
        reader = _Reader(Walker(handle), catalog)
        reader.read_graph()
    if reader.is_stripped and source.folder.has(_TFJS_MANIFEST):
        raise SourceError(
            f"{catalog.label} is the graph of a TensorFlow.js model, and its constants have no "
            f"values. Pass the {_TFJS_MANIFEST} beside it."
        )

    for name in reader.uses.operands(catalog.tensors):
        catalog.tensors[name] = catalog.tensors[name]._replace(is_operand=True)
    if reader.variables and reader.uses.frozen_variables(catalog.tensors):
        unfrozen = Unread("a variable that was not frozen, so its values are in the checkpoint")
        catalog.unread.update(dict.fromkeys(reader.variables, unfrozen))
    elif reader.variables:
        indexes = [name for name in source.neighbours if name.endswith(".index")]
        where = examples(indexes) if indexes else "its checkpoint (.index and .data-* files)"
        catalog.lacks_weights = (
            f"{catalog.label} is a graph that was never frozen: the values of its "
            f"{count(len(reader.variables), 'variable')} are not in it, but in {where}."
        )
    describe_lazily(catalog, source)
    return catalog


class _Reader:
    def __init__(self, walker: Walker, catalog: Catalog) -> None:
        self._walker, self._file, self._catalog = walker, walker.file, catalog
        self._graph = GraphFile(walker, message_at(0, walker.source.size))
        self.variables: list[str] = []
        self._vocabularies: set[str] = set()
        self._filled_bytes = 0
        self._has_content = False
        self._has_empty_constant = False
        self.uses = Uses()
        self._quantized_ops: list[tuple[str, Node]] = []

    @property
    def is_stripped(self) -> bool:
        """Whether some constants have no values, which means zeros, and none has stored bytes."""
        return self._has_empty_constant and not self._has_content

    def read_graph(self) -> None:
        for node in self._graph.nodes():
            self._read_node(node, scope="")
        for function in self._graph.functions():
            for node in self._graph.nodes(function):
                self._read_node(node, scope=f"{function.name}/")
        self.variables = [name for name in self.variables if name not in self._vocabularies]
        tensors = self._catalog.tensors
        for name, scheme in ranges(self._graph, self._quantized_ops, tensors, self.uses.origin):
            tensors[name] = tensors[name]._replace(quantization=scheme)
        for name, unknown in others(self._quantized_ops, tensors, self.uses.origin):
            tensors[name] = tensors[name]._replace(quantization=unknown)

    def _read_node(self, node: Node, scope: str) -> None:
        name = scope + node.name
        if self._graph.stands_for_a_variable(node):
            self.variables.append(name)
        elif node.op in _UNREAD_OPS:
            self._catalog.unread[name] = Unread(_UNREAD_OPS[node.op])
        elif node.op == "Const":
            add = self._catalog.add_nested if scope else self._catalog.add
            add(self._constant(name, node), self._file)
        else:
            sources = [scope + node.source(position) for position in range(len(node.inputs))]
            self.uses.add(name, node.op, sources)
        if node.op.startswith("LookupTable"):  # It is handed to a graph as a variable is.
            self._vocabularies.add(scope + node.source(0))
        if node.op.startswith(QUANTIZED_OPS):
            self._quantized_ops.append((scope, node))

    def _constant(self, name: str, node: Node) -> Tensor:
        walker, file = self._walker, self._file
        message = self._graph.tensor(node)
        if message is None:
            raise file.damaged(f"the constant {quote(name)} has no value")
        parts = {field.number: field for field in walker.fields(message) if field.number <= 4}
        number = walker.varint(parts[_TENSOR_DTYPE].start)[0] if _TENSOR_DTYPE in parts else 0
        dtype = dtype_of(number, name, file)
        shape = shape_of(parse(proto.Shape, walker.metadata(parts.get(_TENSOR_SHAPE)), file), file)
        if not dtype.is_numeric:
            return Tensor(name, dtype, shape)
        values = Values(name, dtype, prod(shape), message)
        if _TENSOR_CONTENT in parts:
            self._has_content = True
        elif values.elements and not walker.last(message, values.field_number):
            self._has_empty_constant = True
        payload = self._payload(values, parts.get(_TENSOR_CONTENT))
        return Tensor(name, dtype, shape, whole(shape, payload))

    def _payload(self, values: Values, content: Field | None) -> Span | Stream:
        file, size = self._file, values.dtype.size
        if content and content.length:
            if content.length != values.elements * size:
                raise file.damaged(f"the size of {quote(values.name)} does not match its shape")
            return Span(file, content.start, content.length)
        self._require_own_values(values)
        if run := values.raw_run(self._walker):
            return Span(file, run.start, run.length)
        self._filled_bytes += max(0, values.elements - values.most_stored) * size
        limits.FILL.check(self._filled_bytes, file.label)
        return partial(values.decode, file.open, fill=True)

    def _require_own_values(self, values: Values) -> None:
        """No values mean zeros, so values that would be overlooked must not pass for none."""
        for field in self._walker.fields(values.message):
            is_foreign = field.number > _TENSOR_CONTENT and field.number != values.field_number
            has_no_place = field.number == values.field_number and not values.elements
            if field.length and (is_foreign or has_no_place):
                raise self._file.damaged(
                    f"the values of {quote(values.name)} do not fit its dtype and shape"
                )
