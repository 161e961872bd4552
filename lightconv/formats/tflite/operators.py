"""TFLite's operators as operations of the graph. A new one is a row of `OPERATORS`.

Most are one of TensorFlow's under another name, with its attributes in numbered fields.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from lightconv.formats.operators import tensorflow
from lightconv.formats.operators.tensorflow import BIAS, KERNEL, Call, Row, Slot
from lightconv.formats.tflite.flatbuffer import Table
from lightconv.formats.tflite.schema import MEDIAPIPE_TRANSPOSED, OperatorField
from lightconv.formats.tflite.subgraph import LSTM_WEIGHTS, Operator
from lightconv.graph import operations as ops
from lightconv.graph.model import LSTM_GATES, Use


class Option(NamedTuple):
    """A field of an operator's options. Several numbers give a list."""

    field: int | tuple[int, ...]
    code: str = "i"
    """As `struct` has it, or `[` for a vector of int32."""
    default: int = 0
    words: Mapping[int, object] | None = None

    def read(self, options: Table | None) -> object:
        if isinstance(self.field, tuple):
            return [self._replace(field=field).read(options) for field in self.field]
        value: Any = () if self.code == "[" else self.default
        if options and self.code == "[":
            value = options.integers(self.field)
        elif options and self.code == "f":
            value = options.number(self.field)
        elif options:
            value = options.integer(self.field, self.code, self.default)
        return self.words.get(value, self.words.get(_OTHER)) if self.words else value


@dataclass(frozen=True)
class Builtin:
    row: Row
    options: Mapping[str, Option]
    """Under the names of TensorFlow's attributes. `activation` is the one that is fused."""

    def attributes(self, operator: Operator) -> dict[str, Any]:
        if operator.kind == MEDIAPIPE_TRANSPOSED:
            return _mediapipe_attributes(operator.record)
        options = operator.record.table(OperatorField.BUILTIN_OPTIONS) if self.options else None
        return {name: option.read(options) for name, option in self.options.items()}


def builtin(like: str | Row | ops.Operation, **options: Option) -> Builtin:
    """An operator that is like this one of TensorFlow's, or else has a row of its own."""
    if isinstance(like, str):
        return Builtin(tensorflow.OPERATORS[like], options)
    return Builtin(like if isinstance(like, Row) else Row(like), options)


_OTHER = -1
_CLAMP = ops.Activation("hardtanh", min_val=-1.0, max_val=1.0)
_ACTIVATIONS = {
    0: None,
    1: ops.Activation("relu"),
    2: _CLAMP,
    3: ops.Activation("relu6"),
    4: ops.Activation("tanh"),
    _OTHER: ops.Activation("custom"),
}
_PADDING = Option(0, "b", words={0: "same", 1: "valid"})
_STRIDES = Option((2, 1), default=1)
_MEDIAPIPE_OPTIONS = struct.Struct("<3i")


def _fused(field: int) -> Option:
    return Option(field, "b", words=_ACTIVATIONS)


def _switch(field: int) -> Option:
    return Option(field, "B")


def _mediapipe_attributes(record: Table) -> dict[str, Any]:
    options = record.content(OperatorField.CUSTOM_OPTIONS, "B")
    if len(options) < _MEDIAPIPE_OPTIONS.size:
        return {}
    padding, across, down = _MEDIAPIPE_OPTIONS.unpack_from(options)
    return {"padding": "same" if padding == 1 else "valid", "strides": [down, across]}


def _fully_connected(call: Call) -> ops.Linear:
    if call.flag("weights_format"):
        raise ValueError("its weights are shuffled")
    return ops.Linear(out_features=call.operand(1).size(0))


def _mediapipe_transposed(call: Call) -> ops.ConvTranspose:
    return tensorflow.transposed(
        replace(call, operands=[None, call.operand(1)]), outputs_first=True
    )


def _lstm(call: Call) -> ops.Recurrent:
    told = call.attributes
    return ops.Recurrent(
        "lstm",
        hidden_size=call.operand(len(LSTM_GATES)).size(0),
        activation=told["cell_activation"] or ops.Activation("identity"),
        cell_clip=told["cell_clip"] if told["cell_clip"] > 0 else None,
        proj_clip=told["proj_clip"] if told["proj_clip"] > 0 else None,
        return_sequences=True,
        time_major=call.flag("time_major"),
    )


def _kernel(use: Use) -> Slot:
    return KERNEL._replace(use=use, outputs_first=True)


_TRANSPOSED = _kernel(Use.TRANSPOSED_CONVOLUTION)
_LSTM = Row(
    _lstm,
    {
        position: Slot(part, Use.DENSE, outputs_first=True) if is_matrix else Slot(part, None)
        for position, (part, is_matrix) in enumerate(LSTM_WEIGHTS.items(), start=1)
    },
)
_OF_CELL = {"cell_activation": _fused(0), "cell_clip": Option(1, "f"), "proj_clip": Option(2, "f")}
_OF_POOL = {
    "padding": _PADDING,
    "strides": _STRIDES,
    "ksize": Option((4, 3)),
    "activation": _fused(5),
}
# The three-dimensional kernels keep TensorFlow's layout.
_OF_CONV_3D = {
    "padding": _PADDING,
    "strides": Option((1, 3, 2), default=1),
    "activation": _fused(4),
}
_OF_CONV_3D |= {"dilations": Option((5, 7, 6), default=1)}
_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")

_NAMED_ALIKE = """
ABS ADD_N CEIL COS ELU EQUAL EXP EXPAND_DIMS FLOOR FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS
LESS_EQUAL LOG LOG_SOFTMAX LOGICAL_AND LOGICAL_NOT LOGICAL_OR MAXIMUM MINIMUM NEG NOT_EQUAL PAD POW
PRELU RELU RELU6 ROUND RSQRT SELECT SELECT_V2 SHAPE SIGN SIN SLICE SPLIT_V SQRT SQUARE
SQUARED_DIFFERENCE TANH TILE TRANSPOSE ZEROS_LIKE ARG_MAX ARG_MIN ATAN2 BROADCAST_TO COMPLEX_ABS
FILL GATHER_ND IMAG RANGE REAL REVERSE_V2
"""
_WITHOUT_OPTIONS = {
    **{name: name.title().replace("_", "") for name in _NAMED_ALIKE.split()},
    "LOGISTIC": "Sigmoid",
    "PADV2": "PadV2",
    "RFFT2D": "RFFT2D",
    "TOPK_V2": "TopKV2",
    "BATCH_TO_SPACE_ND": "BatchToSpaceND",
    "SPACE_TO_BATCH_ND": "SpaceToBatchND",
    "FAKE_QUANT": "QuantizeAndDequantizeV2",
}
INTEGER_DIVISION = builtin("TruncateDiv", activation=_fused(0))
"""What DIV is for whole numbers."""
_REDUCTIONS = {"MEAN": "Mean", "SUM": "Sum", "REDUCE_MAX": "Max", "REDUCE_MIN": "Min"}
_REDUCTIONS |= {"REDUCE_PROD": "Prod", "REDUCE_ANY": "Any", "REDUCE_ALL": "All"}

OPERATORS: dict[str, Builtin] = {
    **{name: builtin(like) for name, like in _WITHOUT_OPTIONS.items()},
    **{name: builtin(like, keep_dims=_switch(0)) for name, like in _REDUCTIONS.items()},
    **{name: builtin(name.title(), activation=_fused(0)) for name in ("ADD", "SUB", "MUL", "DIV")},
    "CUMSUM": builtin("Cumsum", exclusive=_switch(0), reverse=_switch(1)),
    "HARD_SWISH": builtin(ops.Activation("hardswish")),
    "RELU_N1_TO_1": builtin(_CLAMP),
    "RELU_0_TO_1": builtin(replace(_CLAMP, min_val=0.0)),
    "LEAKY_RELU": builtin("LeakyRelu", alpha=Option(0, "f")),
    "GELU": builtin(
        Row(lambda call: ops.Activation("gelu", approximate=call.attributes["approximate"])),
        approximate=Option(0, "B", words={1: "tanh"}),
    ),
    "SOFTMAX": builtin("Softmax", beta=Option(0, "f", default=1)),
    "CAST": builtin("Cast"),
    "L2_NORMALIZATION": builtin(ops.Normalize(dims=(-1,)), activation=_fused(0)),
    "LOCAL_RESPONSE_NORMALIZATION": builtin(
        "LRN",
        depth_radius=Option(0),
        bias=Option(1, "f"),
        alpha=Option(2, "f"),
        beta=Option(3, "f"),
    ),
    # Products.
    "FULLY_CONNECTED": builtin(
        Row(_fully_connected, {1: _kernel(Use.DENSE), 2: BIAS}),
        activation=_fused(0),
        weights_format=Option(1, "b"),
    ),
    "BATCH_MATMUL": builtin("BatchMatMul", adj_x=_switch(0), adj_y=_switch(1)),
    "GATHER": builtin("Gather", axis=Option(0), batch_dims=Option(1)),
    "EMBEDDING_LOOKUP": builtin(Row(ops.IndexSelect(dim=0), data=1)),
    "ONE_HOT": builtin("OneHot", axis=Option(0)),
    # Windows.
    "CONV_2D": builtin(
        Row(partial(tensorflow.conv, outputs_first=True), {1: _kernel(Use.CONVOLUTION), 2: BIAS}),
        padding=_PADDING,
        strides=_STRIDES,
        activation=_fused(3),
        dilations=Option((5, 4), default=1),
    ),
    "DEPTHWISE_CONV_2D": builtin(
        Row(
            partial(tensorflow.depthwise, outputs_first=True), {1: _kernel(Use.DEPTHWISE), 2: BIAS}
        ),
        padding=_PADDING,
        strides=_STRIDES,
        multiplier=Option(3),
        activation=_fused(4),
        dilations=Option((6, 5), default=1),
    ),
    "TRANSPOSE_CONV": builtin(
        Row(
            partial(tensorflow.transposed, outputs_first=True),
            {1: _TRANSPOSED, 3: BIAS},
            settings=(0,),
            data=2,
        ),
        padding=_PADDING,
        strides=_STRIDES,
        activation=_fused(3),
    ),
    MEDIAPIPE_TRANSPOSED: builtin(Row(_mediapipe_transposed, {1: _TRANSPOSED, 2: BIAS})),
    "CONV_3D": builtin(Row(partial(tensorflow.conv, rank=3), {1: KERNEL, 2: BIAS}), **_OF_CONV_3D),
    "CONV_3D_TRANSPOSE": builtin(
        Row(
            partial(tensorflow.transposed, rank=3),
            {1: _TRANSPOSED._replace(outputs_first=False), 3: BIAS},
            settings=(0,),
            data=2,
        ),
        **_OF_CONV_3D,
    ),
    "MAX_POOL_2D": builtin("MaxPool", **_OF_POOL),
    "AVERAGE_POOL_2D": builtin("AvgPool", **_OF_POOL),
    "RESIZE_BILINEAR": builtin(
        "ResizeBilinear", align_corners=_switch(2), half_pixel_centers=_switch(3)
    ),
    "RESIZE_NEAREST_NEIGHBOR": builtin(
        "ResizeNearestNeighbor", align_corners=_switch(0), half_pixel_centers=_switch(1)
    ),
    "DEPTH_TO_SPACE": builtin("DepthToSpace", block_size=Option(0)),
    "SPACE_TO_DEPTH": builtin("SpaceToDepth", block_size=Option(0)),
    # Cells.
    "LSTM": builtin(_LSTM, **_OF_CELL),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": builtin(_LSTM, **_OF_CELL, time_major=_switch(3)),
    # Moving elements.
    "RESHAPE": builtin("Reshape", new_shape=Option(0, "[")),
    "SQUEEZE": builtin("Squeeze", squeeze_dims=Option(0, "[")),
    "CONCATENATION": builtin(
        Row(lambda call: ops.Cat(dim=call.attributes["axis"])), axis=Option(0), activation=_fused(1)
    ),
    "PACK": builtin("Pack", axis=Option(1)),
    "UNPACK": builtin("Unpack", num=Option(0), axis=Option(1)),
    "SPLIT": builtin("Split", num_split=Option(0)),
    "STRIDED_SLICE": builtin(
        "StridedSlice",
        **{f"{mask}_mask": Option(field) for field, mask in enumerate(_MASKS)},
        offset=_switch(len(_MASKS)),
    ),
    "MIRROR_PAD": builtin("MirrorPad", mode=Option(0, "b", words={0: "reflect", 1: "symmetric"})),
}
