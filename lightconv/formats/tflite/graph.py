"""The operators of one subgraph, and the tensors that flow between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from lightconv.core import limits
from lightconv.core.layout import Shape
from lightconv.formats.tflite.flatbuffer import Table
from lightconv.formats.tflite.schema import (
    FLOAT32_TYPE,
    OPERATORS,
    OperatorCodeField,
    OperatorField,
    SubgraphField,
    TensorField,
)

Place = tuple[int, int]
"""The number of a subgraph, and the index of a tensor in it."""

ABSENT = -1
"""The index of an optional input that is left out."""

# These give their input back, in the same layout.
_CARRIERS = ("DEQUANTIZE", "DENSIFY", "QUANTIZE", "FAKE_QUANT", "CAST")


@dataclass(frozen=True, kw_only=True, slots=True)
class Operator:
    kind: str
    """Its name in `schema.OPERATORS`, or a custom operator's own, or else empty."""
    inputs: tuple[int, ...]
    """Tensor indexes. What comes out of DEQUANTIZE and its like counts as what went in."""
    output: int
    """The first of its results."""
    record: Table

    def input(self, position: int | None) -> int:
        if position is None or position >= len(self.inputs):
            return ABSENT
        return self.inputs[position]

    def option(self, field: int, code: str, default: int = 0) -> int:
        options = self.record.table(OperatorField.BUILTIN_OPTIONS)
        return options.integer(field, code, default) if options else default


def operator_kind(code: Table) -> str:
    """The `Operator.kind` of an entry in the model's list of operator codes."""
    # Old writers fill only the byte, and new ones put 127 there for a code that it cannot hold.
    number = max(
        code.integer(OperatorCodeField.DEPRECATED_BUILTIN_CODE, "b"),
        code.integer(OperatorCodeField.BUILTIN_CODE, "i"),
    )
    return OPERATORS.get(number) or code.text(OperatorCodeField.CUSTOM_CODE)


class Graph:
    """One subgraph. Its tensors go by their indexes."""

    def __init__(self, number: int, record: Table, kinds: Sequence[str]) -> None:
        self.number = number
        self._file = record.file
        self.tensors = list(record.tables(SubgraphField.TENSORS))
        self.operators: list[Operator] = []
        """In the order in which they run, without those that only pass a value on."""
        self.inputs = set(record.integers(SubgraphField.INPUTS, limits.TFLITE_LIST))
        self.producers: dict[int, Operator] = {}
        self.readers: dict[int, list[Operator]] = defaultdict(list)
        self.kinds: set[str] = set()
        self.carried: set[int] = set()
        """The tensors that DEQUANTIZE or its like reads."""
        self._origins: dict[int, int] = {}
        for operator in record.tables(SubgraphField.OPERATORS):
            self._add(operator, kinds)

    def name(self, index: int) -> str:
        """The name of any tensor. That of a result lists all the operations fused into it."""
        return (
            "" if index == ABSENT else self.tensors[index].text(TensorField.NAME, limits.METADATA)
        )

    def shape(self, index: int) -> Shape:
        return (
            () if index == ABSENT else self.tensors[index].integers(TensorField.SHAPE, limits.RANK)
        )

    def is_float32(self, index: int) -> bool:
        return (
            index != ABSENT and self.tensors[index].integer(TensorField.TYPE, "b") == FLOAT32_TYPE
        )

    def _add(self, record: Table, kinds: Sequence[str]) -> None:
        code = record.integer(OperatorField.OPCODE_INDEX, "I")
        if code >= len(kinds):
            raise self._file.damaged("an operator has a code that the model does not list")
        inputs = self._indexes(record, OperatorField.INPUTS)
        outputs = self._indexes(record, OperatorField.OUTPUTS)
        operator = Operator(
            kind=kinds[code],
            inputs=tuple(self._origins.get(index, index) for index in inputs),
            output=outputs[0] if outputs else ABSENT,
            record=record,
        )
        if operator.kind in _CARRIERS and operator.output != ABSENT:
            self._origins[operator.output] = operator.input(0)
            self.carried.add(operator.input(0))
            return
        self.operators.append(operator)
        self.kinds.add(operator.kind)
        self.producers.update(dict.fromkeys(outputs, operator))
        for index in dict.fromkeys(operator.inputs):
            self.readers[index].append(operator)

    def _indexes(self, record: Table, field: int) -> tuple[int, ...]:
        indexes = record.integers(field, limits.TFLITE_LIST)
        if not all(ABSENT <= index < len(self.tensors) for index in indexes):
            raise self._file.damaged("an operator uses a tensor that its subgraph does not have")
        return indexes
