"""The constants of a GraphDef, which are the weights if the graph was frozen."""

from __future__ import annotations

import re
import sys
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.catalog import Annotator, Catalog, Unread
from lightconv.core.dtypes import FLOAT32
from lightconv.core.quantization import Mode, Range, Unknown
from lightconv.core.tensor import Span, Stream, Tensor, stored_bytes, whole
from lightconv.core.text import count, examples, printable, quote
from lightconv.errors import SourceError
from lightconv.formats.tensorflow import checkpoint_pb2 as proto
from lightconv.formats.tensorflow import saved_model
from lightconv.formats.tensorflow.graphdef import (
    TENSOR_CONTENT,
    TENSOR_DTYPE,
    TENSOR_SHAPE,
    GraphFile,
    NodeDef,
    Signature,
)
from lightconv.formats.tensorflow.operands import QUANTIZED_OPS, Uses
from lightconv.formats.tensorflow.starts import is_saved_model
from lightconv.formats.tensorflow.values import Values
from lightconv.formats.tensorflow.wire import Field, Walker, dtype_of, parse, shape_of
from lightconv.graph.model import Graph
from lightconv.locate.format import Source

if TYPE_CHECKING:
    from lightconv.graph.excerpt import Excerpt, Request

_MODES = {"": Mode.MIN_COMBINED, **{mode.value: mode for mode in Mode}}
_TAKES_INDEXES = re.compile(r"Reshape|Resize|Concat")
_UNREAD_OPS = {
    "ImmutableConst": "a constant in a memory-mapped file, which is not read",
    "XlaCallModule": "a compiled module, whose own constants are not read",
}
_TFJS_MANIFEST = "weights_manifest.json"
"""Before 1.0, TensorFlow.js moved a graph's values to the shards that this file lists."""


def read(source: Source, file: Blob | None = None) -> Catalog:
    """List every constant of the graph and its functions, and mark those that are operands.

    The graph is in `file`, or else in `source.main`. Either may be a `saved_model.pb`.
    """
    file = file or source.main
    catalog = Catalog("graphdef", file.label)
    with file.open() as handle:
        reader = _Reader(_graph_in(Walker(handle))[0], catalog)
        reader.read_graph()
    if reader.constants.is_stripped and source.folder.has(_TFJS_MANIFEST):
        raise SourceError(
            f"{catalog.label} is the graph of a TensorFlow.js model, and its constants have no "
            f"values. Pass the {_TFJS_MANIFEST} beside it."
        )

    for name in reader.uses.operands(catalog.tensors):
        catalog.tensors[name] = catalog.tensors[name]._replace(is_operand=True)
    if reader.variables and reader.uses.frozen_variables(catalog.tensors):
        unfrozen = Unread("a variable that was not frozen, so its values are in the checkpoint")
        catalog.unread.update(dict.fromkeys(reader.variables, unfrozen))
    elif reader.variables and is_saved_model(source.folder.head(source.path.name)):
        raise SourceError(
            f"{catalog.label} is a SavedModel's graph. Its weights belong in "
            "variables/variables.index and .data-* beside it, which are not there."
        )
    elif reader.variables:
        indexes = [name for name in source.neighbours if name.endswith(".index")]
        where = examples(indexes) if indexes else "its checkpoint (.index and .data-* files)"
        catalog.lacks_weights = (
            f"{catalog.label} is a graph that was never frozen: the values of its "
            f"{count(len(reader.variables), 'variable')} are not in it, but in {where}."
        )
    catalog.annotator = _Annotator(catalog, file)
    return catalog


def _graph_in(walker: Walker, request: Request | None = None) -> tuple[GraphFile, Signature | None]:
    """The graph of a file, and its signature if it is a SavedModel."""
    if not is_saved_model(walker.read(0, min(walker.source.size, 64))):
        return GraphFile(walker, walker.whole_file()), None
    meta_graphs = list(saved_model.meta_graphs(walker))
    candidates: Iterable[tuple[Field, Signature | None]]
    if request and meta_graphs:
        candidates = [saved_model.chosen(walker, meta_graphs, request)]
    else:
        candidates = ((one, saved_model.signature(walker, one)) for one in meta_graphs)
    for meta_graph, signature in candidates:
        if graph := saved_model.graph_of(walker, meta_graph):
            return graph, signature
    raise walker.file.damaged("it begins like a SavedModel, but has no graph")


class _Annotator(Annotator):
    """Its methods import what they need, which `raw` does without."""

    def __init__(self, catalog: Catalog, file: Blob) -> None:
        self._catalog, self._file = catalog, file

    def graph(self) -> Graph:
        from lightconv.formats.tensorflow.graph import Translator

        with self._file.open() as handle:
            graph, signature = _graph_in(Walker(handle))
            return Translator(graph, self._catalog.tensors).translate(signature)

    def networks(self, request: Request) -> Iterator[Excerpt]:
        from lightconv.formats.tensorflow.excerpt import excerpt
        from lightconv.formats.tensorflow.leaves import Leaves

        with self._file.open() as handle:
            graph, signature = _graph_in(Walker(handle), request)
            leaves = Leaves(graph, {}, lambda key, node: self._catalog.tensors.get(key))
            yield excerpt(graph, leaves, request, signature)

    def describe(self) -> None:
        from lightconv.formats.roles import add_evidence

        with self._catalog.reading_graph("operations"):
            add_evidence(self._catalog, self.graph())


class _Reader:
    def __init__(self, graph: GraphFile, catalog: Catalog) -> None:
        self._graph, self._catalog = graph, catalog
        self._file = graph.walker.file
        self.constants = ConstantReader(graph)
        self.variables: list[str] = []
        self._vocabularies: set[str] = set()
        self.uses = Uses()
        self._quantized_ops: list[tuple[str, NodeDef]] = []

    def read_graph(self) -> None:
        for node in self._graph.nodes():
            self._read_node(node, scope="")
        for function in self._graph.functions():
            for node in self._graph.nodes(function):
                self._read_node(node, scope=f"{function.name}/")
        self.variables = [name for name in self.variables if name not in self._vocabularies]
        tensors = self._catalog.tensors
        for name, scheme in _ranges(self._graph, self._quantized_ops, tensors, self.uses.origin):
            tensors[name] = tensors[name]._replace(quantization=scheme)
        for name, unknown in _without_ranges(self._quantized_ops, tensors, self.uses.origin):
            tensors[name] = tensors[name]._replace(quantization=unknown)

    def _read_node(self, node: NodeDef, scope: str) -> None:
        name = scope + node.name
        if self._graph.stands_for_a_variable(node):
            self.variables.append(name)
        elif node.op in _UNREAD_OPS:
            self._catalog.unread[name] = Unread(_UNREAD_OPS[node.op])
        elif node.op == "Const":
            add = self._catalog.add_nested if scope else self._catalog.add
            add(self.constants.tensor(name, node), self._file)
        else:
            sources = [scope + source for source in node.sources]
            self.uses.add(name, node.op, sources)
        if node.op.startswith("LookupTable"):  # It is handed to a graph as a variable is.
            self._vocabularies.add(scope + node.source(0))
        if node.op.startswith(QUANTIZED_OPS):
            self._quantized_ops.append((scope, node))


class ConstantReader:
    """Finds where the values of a graph's `Const` nodes lie."""

    def __init__(self, graph: GraphFile) -> None:
        self._graph = graph
        self._walker, self._file = graph.walker, graph.walker.file
        self._filled_bytes = 0
        self._has_content = False
        self._has_empty_constant = False

    @property
    def is_stripped(self) -> bool:
        """Whether some constants have no values, which means zeros, and none has stored bytes."""
        return self._has_empty_constant and not self._has_content

    def tensor(self, name: str, node: NodeDef) -> Tensor:
        walker, file = self._walker, self._file
        message = self._graph.tensor(node)
        if message is None:
            raise file.damaged(f"the constant {quote(name)} has no value")
        parts = {field.number: field for field in walker.fields(message) if field.number <= 4}
        number = walker.varint(parts[TENSOR_DTYPE].start)[0] if TENSOR_DTYPE in parts else 0
        dtype = dtype_of(number, name, file)
        shape = shape_of(parse(proto.Shape, walker.metadata(parts.get(TENSOR_SHAPE)), file), file)
        if not dtype.is_numeric:
            return Tensor(name, dtype, shape)
        values = Values(name, dtype, prod(shape), message)
        if TENSOR_CONTENT in parts:
            self._has_content = True
        elif values.elements and not walker.last(message, values.field_number):
            self._has_empty_constant = True
        payload = self._payload(values, parts.get(TENSOR_CONTENT))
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
            is_foreign = field.number > TENSOR_CONTENT and field.number != values.field_number
            has_no_place = field.number == values.field_number and not values.elements
            if field.length and (is_foreign or has_no_place):
                raise self._file.damaged(
                    f"the values of {quote(values.name)} do not fit its dtype and shape"
                )


def _ranges(
    graph: GraphFile,
    nodes: Sequence[tuple[str, NodeDef]],
    constants: Mapping[str, Tensor],
    origin: Callable[[str], str],
) -> Iterator[tuple[str, Range]]:
    """Each constant that one `Dequantize` node reads with constant bounds, and how it does.

    `nodes` read quantized values, and each comes after the scope of its function. `origin` gives
    the node from which another has its value through Identity nodes.
    """
    nodes = [(scope, node) for scope, node in nodes if node.op == "Dequantize"]
    times_read = Counter(origin(scope + node.source(0)) for scope, node in nodes)
    bound_bytes = 0
    for scope, node in nodes:
        names = [origin(scope + node.source(position)) for position in range(3)]
        attributes = graph.attributes(node)
        mode = _MODES.get(str(attributes.get("mode", "")))
        if mode is None or times_read[names[0]] > 1 or not all(n in constants for n in names):
            continue
        quantized, minimum, maximum = (constants[name] for name in names)
        if minimum.dtype != FLOAT32 or maximum.dtype != FLOAT32:
            continue
        # Bounds are held in memory, and may be filled from one value or shared by many nodes.
        bound_bytes += minimum.nbytes + maximum.nbytes
        limits.METADATA.check(bound_bytes, graph.walker.file.label)
        axis = attributes.get("axis", -1)
        yield (
            quantized.name,
            Range(
                mode=mode,
                minimums=_floats(minimum),
                maximums=_floats(maximum),
                axis=axis if isinstance(axis, int) and axis != -1 else None,
                narrow_range=bool(attributes.get("narrow_range")),
                name=scope + node.name,
                inputs=(minimum.name, maximum.name),
            ),
        )


def _without_ranges(
    nodes: Sequence[tuple[str, NodeDef]],
    constants: Mapping[str, Tensor],
    origin: Callable[[str], str],
) -> Iterator[tuple[str, Unknown]]:
    """The integers that `nodes` read and that have no range yet. They must not pass for weights."""
    for scope, node in nodes:
        names = [origin(scope + source) for source in node.sources]
        stored = [constants[name] for name in names if name in constants]
        arrays = {tensor.name for tensor in stored if tensor.shape}
        bounds = tuple(name for name in names if name not in arrays)
        for tensor in stored:
            is_an_index = tensor.dtype.name in ("int32", "int64") and _TAKES_INDEXES.search(node.op)
            if not (tensor.dtype.is_float or tensor.quantization or is_an_index):
                yield tensor.name, Unknown(scheme=printable(node.op), inputs=bounds)


def _floats(bound: Tensor) -> Sequence[float]:
    floats = array("f", b"".join(stored_bytes(bound)))
    if sys.byteorder == "big":
        floats.byteswap()
    return floats
