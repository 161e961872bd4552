"""Listing the constants of every subgraph, in the order in which operators read them.

Whatever is not surely an operand, such as a shape, an axis or a literal, is a weight.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from math import prod

from lightconv.core import limits
from lightconv.core.catalog import Annotator, Catalog, Unread
from lightconv.core.limits import KiB
from lightconv.core.role import Role
from lightconv.core.tensor import Tensor, holds_zeros
from lightconv.formats.tflite.constants import Constants, as_interpreted
from lightconv.formats.tflite.flatbuffer import FlatBuffer
from lightconv.formats.tflite.schema import BODY_SUBGRAPH, ModelField, OperatorField, TensorField
from lightconv.formats.tflite.subgraph import ABSENT, Operator, Subgraph, operator_kind
from lightconv.graph.model import Graph
from lightconv.locate.format import Source

_UNEXPLAINED = Role(outputs_first=True)
"""The converter moves a kernel's axes and keeps its name, so the name must not decide a layout."""

_INDEX_DTYPES = ("int32", "int64", "bool")
_KEEPS_DATA = ("HASHTABLE_IMPORT", "ASSIGN_VARIABLE", "EMBEDDING_LOOKUP")
_TAKES_SETTINGS = {"PADV2", "FILL", "RANGE", "ONE_HOT"}
_TAKES_SETTINGS |= {"NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"}
# What TensorFlow calls a number in the code, such as the 2 in `x * 2`.
_LITERAL = re.compile(r"(?:^|/)(?:x|y|Const|constant_values)(?:_?\d+)?$")
_VARIABLE = re.compile(r"/(?:ReadVariableOp|resource|read)(?:_?\d+)?(?:;|$)")
"""What is left in its name of a variable that was frozen."""
_STATE = re.compile(r"(?:^|/)(?:states|rnn_state)(?:_?\d+)?(?:;|$)")
_COMPILED = ("edgetpu-custom-op", "ethos-u", "DISPATCH_OP")
"""Each of these stands for a whole network that was compiled for an accelerator."""
_LARGEST_SETTINGS = 4 * KiB


def read(source: Source) -> Catalog:
    """List each tensor that has data."""
    catalog = Catalog("tflite", source.label)
    flatbuffer = FlatBuffer(source.main)
    with flatbuffer.opened():
        subgraphs, constants = _subgraphs(flatbuffer)
        namesakes = Counter(tensor.name for listed in constants for tensor in listed.values())
        stored_names = {}
        for subgraph, listed in zip(subgraphs, constants, strict=True):
            for index in _in_reading_order(subgraph, listed):
                tensor = _classified(listed[index], index, subgraph, subgraphs)
                if not tensor.name or namesakes[tensor.name] > 1:
                    name = f"{tensor.name}#{subgraph.number}.{index}"
                    stored_names[name], tensor = tensor.name, tensor._replace(name=name)
                listed[index] = tensor
                catalog.add(tensor, source.main)
            for index, reason in _absent_weights(subgraph, listed):
                name = subgraph.name(index) or f"#{subgraph.number}.{index}"
                catalog.unread[name] = Unread(reason)
    catalog.check_repeats(source.main.size)
    catalog.order = list(catalog.tensors)
    catalog.annotator = _Annotator(catalog, flatbuffer, subgraphs, constants, stored_names)
    return catalog


class _Annotator(Annotator):
    """Its methods import what they need, which `raw` does without."""

    def __init__(
        self,
        catalog: Catalog,
        flatbuffer: FlatBuffer,
        subgraphs: Sequence[Subgraph],
        constants: Sequence[Mapping[int, Tensor]],
        stored_names: Mapping[str, str],
    ) -> None:
        self._catalog, self._flatbuffer, self._stored_names = catalog, flatbuffer, stored_names
        self._subgraphs, self._constants = subgraphs, constants

    def graph(self) -> Graph:
        return self._graph

    def name_layers(self) -> None:
        from lightconv.formats.operator_layers import name_layers

        name_layers(self._catalog, self._graph, self._stored_names, has_batch_norms=False)

    def describe(self) -> None:
        from lightconv.formats.operator_layers import add_copies

        tensors = self._catalog.tensors
        for name in self._graph.unused:
            if tensors[name].role is None:
                tensors[name] = tensors[name]._replace(is_operand=True)
        add_copies(self._catalog, self._flatbuffer.file)

    @cached_property
    def _graph(self) -> Graph:
        from lightconv.formats.tflite.graph import translate

        with self._flatbuffer.opened():
            graph = translate(self._flatbuffer, self._subgraphs, self._constants)
        self._subgraphs = ()  # They take as much memory as the graph.
        return graph


def _subgraphs(flatbuffer: FlatBuffer) -> tuple[list[Subgraph], list[dict[int, Tensor]]]:
    """Each subgraph, and its constants by index and under their stored names."""
    model = flatbuffer.root()
    kinds = [operator_kind(code) for code in model.tables(ModelField.OPERATOR_CODES)]
    reader = Constants(flatbuffer, model)
    subgraphs, constants = [], []
    tensors = 0
    for number, record in enumerate(model.tables(ModelField.SUBGRAPHS)):
        subgraph = Subgraph(number, record, kinds)
        tensors += len(subgraph.tensors)
        limits.TENSORS.check(tensors, flatbuffer.file.label)
        found = enumerate(reader.tensor(record, subgraph) for record in subgraph.tensors)
        subgraphs.append(subgraph)
        constants.append({at: as_interpreted(one, at, subgraph) for at, one in found if one})
    if not subgraphs:
        raise flatbuffer.file.damaged("it begins like a TFLite model, but has no subgraph")
    return subgraphs, constants


def _in_reading_order(subgraph: Subgraph, constants: Collection[int]) -> list[int]:
    """Those that no operator reads come last."""
    inputs = [index for operator in subgraph.operators for index in operator.inputs]
    return [index for index in dict.fromkeys([*inputs, *constants]) if index in constants]


def _classified(tensor: Tensor, index: int, subgraph: Subgraph, every: list[Subgraph]) -> Tensor:
    readers = subgraph.readers.get(index, [])
    if readers and all(_fills_a_state(reader, subgraph) for reader in readers):
        return tensor._replace(state="state of a stateful layer")
    only_starts_loops = readers and all(_changes(reader, index, every) for reader in readers)
    if (only_starts_loops and holds_zeros(tensor)) or _is_operand(tensor, index, subgraph):
        return tensor._replace(is_operand=True)
    return tensor._replace(role=_UNEXPLAINED) if len(tensor.shape) > 1 else tensor


def _fills_a_state(operator: Operator, subgraph: Subgraph) -> bool:
    """Whether it sets a variable that a stateful layer keeps between calls."""
    is_assignment = operator.kind == "ASSIGN_VARIABLE"
    return is_assignment and bool(_STATE.search(subgraph.name(operator.input(0))))


def _changes(loop: Operator, index: int, subgraphs: Sequence[Subgraph]) -> bool:
    """Whether it is a loop that takes this tensor only as the start of something that changes."""
    number = loop.option(BODY_SUBGRAPH) if loop.kind == "WHILE" else ABSENT
    if not 0 <= number < len(subgraphs):
        return False
    variables = zip(loop.inputs, subgraphs[number].inputs, subgraphs[number].outputs, strict=False)
    return all(before != after for start, before, after in variables if start == index)


def _is_operand(tensor: Tensor, index: int, subgraph: Subgraph) -> bool:
    readers = subgraph.readers.get(index, [])
    if not readers or any(_keeps_as_data(reader, index) for reader in readers):
        return False
    if _VARIABLE.search(tensor.name):
        return False
    if index in subgraph.carried and len(tensor.shape) > 1:  # It is cast to compute with.
        return False
    if tensor.dtype.name in _INDEX_DTYPES and tensor.quantization is None:
        return True
    is_setting = all(reader.kind in _TAKES_SETTINGS for reader in readers)
    # One with axes is a statistic or a weight of one channel, which TensorFlow names alike.
    is_literal = not tensor.shape and any(map(_LITERAL.search, tensor.name.split(";")))
    is_epsilon = all(_adds_before_a_root(reader, subgraph) for reader in readers)
    return prod(tensor.shape) == 1 and (is_setting or is_literal or is_epsilon)


def _adds_before_a_root(operator: Operator, subgraph: Subgraph) -> bool:
    """Whether it is the addition in a normalisation's `rsqrt(variance + epsilon)`."""
    followers = subgraph.readers.get(operator.output, [])
    return operator.kind == "ADD" and [follower.kind for follower in followers] == ["RSQRT"]


def _keeps_as_data(reader: Operator, index: int) -> bool:
    if reader.kind in ("GATHER", "GATHER_ND"):
        return reader.input(0) == index
    return reader.kind in _KEEPS_DATA


def _absent_weights(subgraph: Subgraph, constants: Collection[int]) -> Iterator[tuple[int, str]]:
    """The tensors that stand for weights which are not among the constants, with the reason."""
    for operator in subgraph.operators:
        if operator.output != ABSENT and _may_hold_weights(operator):
            yield operator.output, "the result of a custom operator, whose own data is not read"
        for index in operator.weights:
            if index not in constants and _needs_stored_values(subgraph, index):
                yield index, "a weight whose values are not in the file"
    for index, record in enumerate(subgraph.tensors):
        if record.integer(TensorField.EXTERNAL_BUFFER, "I"):
            yield index, "kept in an external file, which is not read"


def _needs_stored_values(subgraph: Subgraph, index: int) -> bool:
    """Old converters give an optional input that is left out a tensor of no elements."""
    is_variable = subgraph.tensors[index].integer(TensorField.IS_VARIABLE, "B")
    is_computed = index in subgraph.computed or is_variable
    return not is_computed and 0 not in (subgraph.dims(index) or ())


def _may_hold_weights(operator: Operator) -> bool:
    inside = operator.record.vector(OperatorField.CUSTOM_OPTIONS, "B").length
    outside = operator.record.integer(OperatorField.LARGE_CUSTOM_OPTIONS_SIZE, "Q")
    return operator.kind in _COMPILED or inside + outside > _LARGEST_SETTINGS
