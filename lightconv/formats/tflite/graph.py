"""The network of a TFLite model, with the subgraphs of its loops and branches spelt out."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import prod

from lightconv.core import limits
from lightconv.core.quantization import HalfPrecision, ZeroPoint
from lightconv.core.tensor import Span, Tensor, holds_zeros
from lightconv.formats.operators.tensorflow import Call, add_call
from lightconv.formats.tflite.flatbuffer import FlatBuffer, Table
from lightconv.formats.tflite.operators import INTEGER_DIVISION, OPERATORS
from lightconv.formats.tflite.schema import (
    BODY_SUBGRAPH,
    BRANCH_SUBGRAPHS,
    ModelField,
    SignatureField,
    TensorMapField,
)
from lightconv.formats.tflite.subgraph import ABSENT, Operator, Subgraph
from lightconv.graph import operations as ops
from lightconv.graph.builder import Builder, constant
from lightconv.graph.lifting import lift
from lightconv.graph.model import (
    MOST_NUMBERS,
    NUMBER_CODES,
    Constant,
    Graph,
    Node,
    Numbers,
    Signature,
    Value,
)

Constants = Mapping[int, Tensor]
"""Those of one subgraph by their indexes, as the catalog lists them."""

SAME_VALUES = ("DEQUANTIZE", "DENSIFY", "QUANTIZE")
"""The graph is that of the real values, however they are stored."""
_LOOKUPS = ("GATHER", "EMBEDDING_LOOKUP")
"""Their results can be quantized though no input but a constant is."""
_QUANTIZED_CODES = {"float16": "e", "int8": "b", "uint8": "B", "int16": "h"}
_DEEPEST = 64


def translate(
    flatbuffer: FlatBuffer, subgraphs: Sequence[Subgraph], constants: Sequence[Constants]
) -> Graph:
    """The graph. Its outputs are the first subgraph's. Raises SourceError if it is damaged."""
    translator = _Translator(flatbuffer, subgraphs, constants)
    main = subgraphs[0]
    results = zip(main.outputs, translator.run(0, [], depth=0), strict=True)
    outputs = [translator.output(main.name(index), value) for index, value in results]
    for number in range(len(subgraphs)):  # Those of other signatures.
        translator.run(number, [], depth=0)
    graph = translator.builder.graph(outputs, [translator.ends[0, at] for at in main.inputs])
    graph.signatures = dict(translator.signatures())
    tensors = {tensor.name: tensor for listed in constants for tensor in listed.values()}
    return lift(graph, lambda name: holds_zeros(tensors[name]))


class _Translator:
    def __init__(
        self, flatbuffer: FlatBuffer, subgraphs: Sequence[Subgraph], constants: Sequence[Constants]
    ) -> None:
        self.builder = Builder(partial(limits.NODES.check, where=flatbuffer.file.label))
        self._flatbuffer, self._subgraphs, self._constants = flatbuffer, subgraphs, constants
        self._waiting = set(range(len(subgraphs)))
        self.ends: dict[tuple[int, int], Value] = {}
        """The inputs and outputs of each subgraph, by its number and their indexes."""

    def run(self, number: int, given: Sequence[Value], depth: int) -> list[Value]:
        """Add a subgraph's nodes, unless that was done, and return its outputs."""
        if number not in self._waiting:
            return []
        self._waiting.remove(number)
        subgraph = self._subgraphs[number]
        values = {index: self._constant(one) for index, one in self._constants[number].items()}
        for position, index in enumerate(subgraph.inputs):
            if position < len(given):
                values[index] = given[position]
            elif index not in values:
                values[index] = self._input(subgraph, index)

        def value(index: int) -> Value:
            if index not in values:  # It is a state that the interpreter keeps.
                values[index] = Value(shape=subgraph.dims(index))
            return values[index]

        for operator in subgraph.all_operators:
            operands = [None if index == ABSENT else value(index) for index in operator.operands]
            results = self._apply(subgraph, operator, operands, depth)
            values.update(zip(operator.outputs, results, strict=False))
        for index in (*subgraph.inputs, *subgraph.outputs):
            self.ends[number, index] = value(index)
        return [value(index) for index in subgraph.outputs]

    def signatures(self) -> Iterator[tuple[str, Signature]]:
        """Each by its key, with its ends in the order of theirs."""
        for record in self._flatbuffer.root().tables(ModelField.SIGNATURE_DEFS):
            number = record.integer(SignatureField.SUBGRAPH_INDEX, "I")
            inputs, outputs = (
                self._named_ends(number, record.tables(field))
                for field in (SignatureField.INPUTS, SignatureField.OUTPUTS)
            )
            outputs = [(key, self.output(key, value)) for key, value in outputs]
            yield record.text(SignatureField.KEY), Signature(inputs, outputs)

    def _named_ends(self, number: int, entries: Iterable[Table]) -> list[tuple[str, Value]]:
        indexes = {
            entry.text(TensorMapField.NAME): entry.integer(TensorMapField.TENSOR_INDEX, "I")
            for entry in entries
        }
        return [(key, self.ends.get((number, indexes[key])) or Value()) for key in sorted(indexes)]

    def _input(self, subgraph: Subgraph, index: int) -> Value:
        shape = subgraph.dims(index) or ()
        value = self.builder.input(subgraph.name(index), shape, subgraph.dtype(index))
        value.bounds = subgraph.bounds(index)
        return value

    def output(self, name: str, value: Value) -> Value:
        """An output keeps its name, though its layer gets another."""
        return self.builder.add(name, ops.Identity(), [value]).output

    def _constant(self, tensor: Tensor) -> Value:
        name = "" if tensor.is_operand else tensor.name
        value = constant(tensor.shape, self._numbers(tensor), name)
        dtype = "float32" if tensor.quantization else tensor.dtype.name
        value.constant = Constant(dtype, tensor.name)
        return value

    def _numbers(self, tensor: Tensor) -> Numbers | None:
        scheme, count = tensor.quantization, prod(tensor.shape)
        code = (_QUANTIZED_CODES if scheme else NUMBER_CODES).get(tensor.dtype.name)
        if code is None or count > (1 if scheme else MOST_NUMBERS):
            return None
        data = tensor.boxes[0].payload
        if not isinstance(data, Span):
            return None
        numbers = struct.unpack(f"<{count}{code}", self._flatbuffer.read(data.offset, data.length))
        if isinstance(scheme, ZeroPoint):
            return tuple((code - scheme.zero_points[0]) * scheme.scales[0] for code in numbers)
        return None if scheme and not isinstance(scheme, HalfPrecision) else numbers

    def _apply(
        self, subgraph: Subgraph, operator: Operator, operands: list[Value | None], depth: int
    ) -> Sequence[Value]:
        name, given = subgraph.name(operator.output), list(filter(None, operands))
        # Reading a type for each result of a large graph of floats would be time lost.
        may_be_quantized = operator.kind == "QUANTIZE" or any(one.bounds for one in given)
        if operator.kind == "QUANTIZE" and given and given[0].node:
            node = self.builder.add(name, ops.Identity(), given[:1])
        elif operator.kind in SAME_VALUES and given:
            return given[:1]
        elif depth < _DEEPEST and (results := self._control(name, operator, given, depth + 1)):
            return results
        else:
            node = self._add_operator(name, subgraph, operator, operands)
        if may_be_quantized or operator.kind in _LOOKUPS:
            for index, value in zip(operator.outputs, node.outputs, strict=False):
                value.bounds = subgraph.bounds(index)
        return node.outputs

    def _add_operator(
        self, name: str, subgraph: Subgraph, operator: Operator, operands: list[Value | None]
    ) -> Node:
        known = OPERATORS.get(operator.kind)
        if operator.kind == "DIV" and subgraph.dtype(operator.output) in ("int32", "int64"):
            known = INTEGER_DIVISION
        attributes = known.attributes(operator) if known else {}
        if operator.kind == "CAST":  # Its options are often left out.
            attributes["DstT"] = subgraph.dtype(operator.output)
        recorded = [subgraph.dims(index) for index in operator.outputs]
        call = Call(name, operator.kind, operands, attributes, recorded)
        call.activation = attributes.get("activation")
        if operator.kind == "FULLY_CONNECTED" and len(operands) > 1:
            operands[0] = self._in_rows(call)
        return add_call(self.builder, call, known.row if known else None)

    def _in_rows(self, call: Call) -> Value:
        """The input of a dense layer, which the operator reshapes to fit unless it says not to."""
        data, features = call.operand(0), call.operand(1).size(-1)
        result = call.recorded[0] if call.recorded else None
        changes_rank = result and data.rank and len(result) != data.rank
        if features is None or not (changes_rank or data.size(-1) not in (None, features)):
            return data
        rows = self.builder.add(call.name, ops.Reshape(shape=(-1, features)), [data]).output
        rows.bounds = data.bounds
        return rows

    def _control(
        self, name: str, operator: Operator, given: list[Value], depth: int
    ) -> list[Value]:
        """The results of a loop or a branch, or none if it is neither or its subgraph was used."""
        step = partial(self.builder.control, name)
        if operator.kind == "WHILE" and (body := operator.option(BODY_SUBGRAPH)) in self._waiting:
            results = self.run(body, [step("enter", value) for value in given], depth)
            return [step("exit", value) for value in results]
        if operator.kind == "IF":  # Its first input is its condition.
            numbers = map(operator.option, BRANCH_SUBGRAPHS)
            branches = [self.run(number, given[1:], depth) for number in numbers]
            return [step("merge", *values) for values in zip(*branches, strict=False)]
        return []
