"""One subgraph as the file holds it: its tensors, and the operators that read them."""

from __future__ import annotations

import math
import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from lightconv.core import limits
from lightconv.formats.tflite.flatbuffer import Table
from lightconv.formats.tflite.schema import (
    BUILTIN_OPERATORS,
    LSTMS,
    MEDIAPIPE_TRANSPOSED,
    TENSOR_TYPES,
    OperatorCodeField,
    OperatorField,
    QuantizationField,
    SubgraphField,
    TensorField,
)
from lightconv.graph.model import LSTM_GATES, Dims

ABSENT = -1
"""The index of an optional input that is left out."""

LSTM_WEIGHTS = {
    **{f"input_to_{gate}_weights": True for gate in LSTM_GATES},
    **{f"recurrent_to_{gate}_weights": True for gate in LSTM_GATES},
    **{f"cell_to_{gate}_weights": False for gate in LSTM_GATES if gate != "cell"},
    **{f"{gate}_gate_bias": False for gate in LSTM_GATES},
    "projection_weights": True,
    "projection_bias": False,
}
"""What a fused LSTM reads after its data, and whether each is a matrix."""

_WEIGHT_INPUTS: dict[str, Sequence[int]] = {
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "FULLY_CONNECTED"], (1, 2)),
    **dict.fromkeys(["TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"], (1, 3)),
    **dict.fromkeys(["BATCH_MATMUL", "EMBEDDING_LOOKUP"], (1,)),
    **dict.fromkeys(LSTMS, range(1, len(LSTM_WEIGHTS) + 1)),
    MEDIAPIPE_TRANSPOSED: (1, 2),
    "GATHER": (0,),
}
"""A listing tells from these that a weight is absent, and needs no graph for it."""
# These give their input back, in the same layout.
_CARRIERS = ("DEQUANTIZE", "DENSIFY", "QUANTIZE", "FAKE_QUANT", "CAST")
_CODES = {"uint8": (0, 255), "int8": (-128, 127), "int16": (-32768, 32767)}
"""The least and the greatest of each type that quantized results have."""
_FLOAT = struct.Struct("<f")


@dataclass(frozen=True, kw_only=True, slots=True)
class Operator:
    """Its tensors go by their indexes."""

    kind: str
    """Its name in the schema, or a custom operator's own."""
    operands: tuple[int, ...]
    inputs: tuple[int, ...]
    """As `operands`, but what comes out of DEQUANTIZE and its like counts as what went in."""
    outputs: tuple[int, ...]
    record: Table

    @property
    def output(self) -> int:
        return self.outputs[0] if self.outputs else ABSENT

    @property
    def weights(self) -> list[int]:
        """The tensors that it reads as a kernel, a table or a bias."""
        is_basic_cell = self.kind in LSTMS and len(self.inputs) <= len(LSTM_WEIGHTS)
        indexes = map(self.input, () if is_basic_cell else _WEIGHT_INPUTS.get(self.kind, ()))
        return [index for index in indexes if index != ABSENT]

    def input(self, position: int) -> int:
        return self.inputs[position] if position < len(self.inputs) else ABSENT

    def option(self, field: int) -> int:
        options = self.record.table(OperatorField.BUILTIN_OPTIONS)
        return options.integer(field, "i") if options else 0


def operator_kind(code: Table) -> str:
    """The `Operator.kind` of an entry in the model's list of operator codes."""
    # Old writers fill only the byte, and new ones put 127 there for a code that it cannot hold.
    number = max(
        code.integer(OperatorCodeField.DEPRECATED_BUILTIN_CODE, "b"),
        code.integer(OperatorCodeField.BUILTIN_CODE, "i"),
    )
    name = BUILTIN_OPERATORS[number] if 0 <= number < len(BUILTIN_OPERATORS) else f"#{number}"
    return code.text(OperatorCodeField.CUSTOM_CODE) if name == "CUSTOM" else name


class Subgraph:
    """Its tensors go by their indexes."""

    def __init__(self, number: int, record: Table, kinds: Sequence[str]) -> None:
        self.number = number
        self._file = record.file
        self.tensors = list(record.tables(SubgraphField.TENSORS))
        self.inputs = self._indexes(record, SubgraphField.INPUTS)
        self.outputs = self._indexes(record, SubgraphField.OUTPUTS)
        self.all_operators: list[Operator] = []
        """In the order in which they run."""
        self.operators: list[Operator] = []
        """Without those that only pass a value on."""
        self.computed = set(self.inputs)
        self.readers: dict[int, list[Operator]] = defaultdict(list)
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

    def dims(self, index: int) -> Dims | None:
        """Its shape, with the sizes that are free. An empty one may just not be recorded."""
        if index == ABSENT:
            return None
        record = self.tensors[index]
        sizes = record.integers(TensorField.SHAPE_SIGNATURE, limits.RANK)
        sizes = sizes or record.integers(TensorField.SHAPE, limits.RANK)
        return tuple(size if size >= 0 else None for size in sizes) or None

    def dtype(self, index: int) -> str | None:
        if index == ABSENT:
            return None
        return TENSOR_TYPES.get(self.tensors[index].integer(TensorField.TYPE, "b"))

    def bounds(self, index: int) -> tuple[float, float] | None:
        """The least and the greatest real value of a quantized tensor. None for any other."""
        codes = _CODES.get(self.dtype(index) or "")
        parameters = self.tensors[index].table(TensorField.QUANTIZATION) if codes else None
        scales = parameters.content(QuantizationField.SCALE, "f") if parameters else b""
        if codes is None or parameters is None or len(scales) != _FLOAT.size:
            return None
        (scale,) = _FLOAT.unpack(scales)
        zero_points = parameters.content(QuantizationField.ZERO_POINT, "q")
        zero_point = int.from_bytes(zero_points[:8], "little", signed=True)
        least, greatest = ((code - zero_point) * scale for code in codes)
        return (least, greatest) if 0 < scale < math.inf else None

    def _add(self, record: Table, kinds: Sequence[str]) -> None:
        code = record.integer(OperatorField.OPCODE_INDEX, "I")
        if code >= len(kinds):
            raise self._file.damaged("an operator has a code that the model does not list")
        operands = self._indexes(record, OperatorField.INPUTS)
        inputs = tuple(self._origins.get(index, index) for index in operands)
        operator = Operator(
            kind=kinds[code],
            operands=operands,
            inputs=operands if inputs == operands else inputs,
            outputs=self._indexes(record, OperatorField.OUTPUTS),
            record=record,
        )
        self.all_operators.append(operator)
        if operator.kind in _CARRIERS and operator.output != ABSENT:
            self._origins[operator.output] = operator.input(0)
            self.carried.add(operator.input(0))
            return
        self.operators.append(operator)
        self.computed.update(operator.outputs)
        for index in dict.fromkeys(operator.inputs):
            self.readers[index].append(operator)

    def _indexes(self, record: Table, field: int) -> tuple[int, ...]:
        indexes = record.integers(field)
        if not all(ABSENT <= index < len(self.tensors) for index in indexes):
            raise self._file.damaged("an operator uses a tensor that its subgraph does not have")
        return indexes
