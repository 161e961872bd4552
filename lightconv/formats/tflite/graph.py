"""The network of a TFLite model, with the subgraphs of its loops and branches spelt out."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from functools import partial
from math import prod

from lightconv.core import limits
from lightconv.core.tensor import Span, Tensor, holds_zeros
from lightconv.formats.tensorflow.operators import Call, add_call
from lightconv.formats.tflite.flatbuffer import FlatBuffer
from lightconv.formats.tflite.operators import OPERATORS
from lightconv.formats.tflite.schema import BODY_SUBGRAPH, BRANCH_SUBGRAPHS
from lightconv.formats.tflite.subgraph import ABSENT, Operator, Subgraph
from lightconv.graph import operations as ops
from lightconv.graph.builder import Builder, constant
from lightconv.graph.lifting import lift
from lightconv.graph.model import MOST_NUMBERS, NUMBER_CODES, Graph, Numbers, Value

Constants = Mapping[int, Tensor]
"""Those of one subgraph by their indexes, as the catalog lists them."""

_SAME_VALUES = ("DEQUANTIZE", "DENSIFY", "QUANTIZE")
"""The graph is that of the real values, however they are stored."""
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
    tensors = {tensor.name: tensor for listed in constants for tensor in listed.values()}
    return lift(translator.builder.graph(outputs), lambda name: holds_zeros(tensors[name]))


class _Translator:
    def __init__(
        self, flatbuffer: FlatBuffer, subgraphs: Sequence[Subgraph], constants: Sequence[Constants]
    ) -> None:
        self.builder = Builder(partial(limits.NODES.check, where=flatbuffer.file.label))
        self._flatbuffer, self._subgraphs, self._constants = flatbuffer, subgraphs, constants
        self._waiting = set(range(len(subgraphs)))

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
                name, dtype = subgraph.name(index), subgraph.dtype(index)
                values[index] = self.builder.input(name, subgraph.dims(index), dtype)

        def value(index: int) -> Value:
            if index not in values:  # It is a state that the interpreter keeps.
                values[index] = Value(shape=subgraph.dims(index))
            return values[index]

        for operator in subgraph.all_operators:
            operands = [None if index == ABSENT else value(index) for index in operator.operands]
            results = self._apply(subgraph, operator, operands, depth)
            values.update(zip(operator.outputs, results, strict=False))
        return [value(index) for index in subgraph.outputs]

    def output(self, name: str, value: Value) -> Value:
        """An output keeps its name, though its layer gets another."""
        return self.builder.add(name, ops.Identity(), [value]).output

    def _constant(self, tensor: Tensor) -> Value:
        name = "" if tensor.is_operand else tensor.name
        return constant(tensor.shape, self._numbers(tensor), name)

    def _numbers(self, tensor: Tensor) -> Numbers | None:
        code, count = NUMBER_CODES.get(tensor.dtype.name), prod(tensor.shape)
        if code is None or count > MOST_NUMBERS or tensor.quantization:
            return None
        data = tensor.boxes[0].payload
        if not isinstance(data, Span):
            return None
        return struct.unpack(f"<{count}{code}", self._flatbuffer.read(data.offset, data.length))

    def _apply(
        self, subgraph: Subgraph, operator: Operator, operands: list[Value | None], depth: int
    ) -> Sequence[Value]:
        name, given = subgraph.name(operator.output), list(filter(None, operands))
        if operator.kind in _SAME_VALUES and given:
            return given[:1]
        if depth < _DEEPEST and (results := self._control(name, operator, given, depth + 1)):
            return results

        known = OPERATORS.get(operator.kind)
        attributes = known.attributes(operator) if known else {}
        recorded = [subgraph.dims(index) for index in operator.outputs]
        call = Call(name, operator.kind, operands, attributes, recorded)
        call.activation = attributes.get("activation")
        if operator.kind == "FULLY_CONNECTED" and len(operands) > 1:
            operands[0] = self._in_rows(call)
        return add_call(self.builder, call, known.row if known else None).outputs

    def _in_rows(self, call: Call) -> Value:
        """The input of a dense layer, which the operator reshapes to fit unless it says not to."""
        data, features = call.operand(0), call.operand(1).size(-1)
        result = call.recorded[0] if call.recorded else None
        loses_axes = result and data.rank and len(result) < data.rank
        if features is None or not (loses_axes or data.size(-1) not in (None, features)):
            return data
        return self.builder.add(call.name, ops.Reshape(shape=(-1, features)), [data]).output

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
