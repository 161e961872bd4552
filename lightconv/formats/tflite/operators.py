"""What one operator makes of the constants that it reads."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import dataclass

from lightconv.core.role import Role, Use
from lightconv.core.tensor import Tensor
from lightconv.formats.operators.feature_maps import FeatureMaps, flattened
from lightconv.formats.operators.layers import Reading, with_roles
from lightconv.formats.tflite.graph import ABSENT, Graph, Operator, Place
from lightconv.formats.tflite.schema import (
    ACTIVATIONS,
    LSTMS,
    MEDIAPIPE_TRANSPOSED,
    PADDINGS,
    OperatorField,
)


@dataclass(frozen=True, kw_only=True)
class _Signature:
    """Which inputs of an operator are weights, and which fields of its options are settings."""

    use: Use
    part: str = "kernel"
    weight: int = 1
    ranks: tuple[int, ...] = (4,)
    outputs_first: bool = True
    bias: int | None = None
    activation: int | None = None
    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()


_TABLE_RANKS = (2, 3, 4)
_SIGNATURES = {
    "CONV_2D": _Signature(
        use=Use.CONVOLUTION, bias=2, activation=3, strides=(2, 1), dilations=(5, 4)
    ),
    "DEPTHWISE_CONV_2D": _Signature(
        use=Use.DEPTHWISE, bias=2, activation=4, strides=(2, 1), dilations=(6, 5)
    ),
    "TRANSPOSE_CONV": _Signature(
        use=Use.TRANSPOSED_CONVOLUTION, bias=3, activation=3, strides=(2, 1)
    ),
    MEDIAPIPE_TRANSPOSED: _Signature(use=Use.TRANSPOSED_CONVOLUTION, bias=2),
    # The three-dimensional kernels keep TensorFlow's layout.
    **{
        kind: _Signature(
            use=use,
            ranks=(5,),
            outputs_first=False,
            bias=bias,
            activation=4,
            strides=(1, 3, 2),
            dilations=(5, 7, 6),
        )
        for kind, use, bias in [
            ("CONV_3D", Use.CONVOLUTION, 2),
            ("CONV_3D_TRANSPOSE", Use.TRANSPOSED_CONVOLUTION, 3),
        ]
    },
    "FULLY_CONNECTED": _Signature(use=Use.DENSE, ranks=(2,), bias=2, activation=0),
    "BATCH_MATMUL": _Signature(use=Use.DENSE, ranks=(2,)),
    "EMBEDDING_LOOKUP": _Signature(
        use=Use.TABLE, part="embeddings", ranks=_TABLE_RANKS, outputs_first=False
    ),
    "GATHER": _Signature(
        use=Use.TABLE, part="embeddings", weight=0, ranks=_TABLE_RANKS, outputs_first=False
    ),
    "PRELU": _Signature(use=Use.SLOPE, part="alpha", ranks=(1, 2, 3, 4), outputs_first=False),
    # This is all that is left of a normalisation which no convolution took in.
    "MUL": _Signature(use=Use.SCALE, part="scale", ranks=(1,), outputs_first=False, activation=0),
    "ADD": _Signature(use=Use.BIAS, part="bias", ranks=(1,), outputs_first=False),
}
_PADDING, _GATHER_AXIS, _WEIGHTS_FORMAT, _ADJOINT_WEIGHT = 0, 0, 1, 1
"""Fields of the options."""
_MEDIAPIPE_OPTIONS = struct.Struct("<3i")
_MEDIAPIPE_PADDINGS = {1: "same", 2: "valid"}

_GATES = ("input", "forget", "cell", "output")
_LSTM_INPUTS = (
    *(f"input_to_{gate}_weights" for gate in _GATES),
    *(f"recurrent_to_{gate}_weights" for gate in _GATES),
    *(f"cell_to_{gate}_weights" for gate in _GATES if gate != "cell"),
    *(f"{gate}_gate_bias" for gate in _GATES),
    "projection_weights",
    "projection_bias",
)
"""What a fused LSTM reads after its data."""
_LSTM_ACTIVATION, _LSTM_CLIPS = 0, {"cell_clip": 1, "proj_clip": 2}
"""Fields of its options."""


def weight_inputs(operator: Operator) -> list[int]:
    """The tensors that it reads as a kernel, a table or a bias."""
    signature = _SIGNATURES.get(operator.kind)
    if _is_fused_lstm(operator):
        indexes = operator.inputs[1 : len(_LSTM_INPUTS) + 1]
    elif signature and signature.part in ("kernel", "embeddings"):
        indexes = (operator.input(signature.weight), operator.input(signature.bias))
    else:
        indexes = ()
    return [index for index in indexes if index != ABSENT]


def reading(
    graph: Graph, operator: Operator, constants: Mapping[int, Tensor], maps: FeatureMaps[int]
) -> Reading[Place] | None:
    """What `operator` tells of its constants, or None if it reads no weight in a known layout."""
    if _is_fused_lstm(operator):
        return _lstm(graph, operator, constants)
    signature = _SIGNATURES.get(operator.kind)
    if signature is None or _has_other_layout(operator):
        return None
    index = operator.input(signature.weight)
    weight = constants.get(index)
    if weight is None or len(weight.shape) not in signature.ranks or not _holds_reals(weight):
        return None

    outputs_first = signature.outputs_first
    if operator.kind == "BATCH_MATMUL":
        outputs_first = bool(operator.option(_ADJOINT_WEIGHT, "B"))
    roles = {index: Role(part=signature.part, use=signature.use, outputs_first=outputs_first)}

    bias = operator.input(signature.bias)
    addition = _bias_addition(graph, operator, signature, constants) if bias == ABSENT else None
    if addition:
        bias = addition.input(1)
    if bias in constants:
        roles = with_roles(roles, {bias: Role(part="bias", use=Use.BIAS)})

    feature_map = None
    if signature.use is Use.DENSE:
        feature_map = flattened(maps.behind(operator.input(0)), weight.shape[outputs_first])
    return Reading(
        operator=operator.kind,
        use=signature.use,
        roles={(graph.number, index): role for index, role in roles.items()},
        result_name=graph.name(operator.output),
        settings=_window(operator, signature),
        flattened=feature_map,
        bias_addition=graph.name(addition.output) if addition else None,
    )


def _holds_reals(tensor: Tensor) -> bool:
    return tensor.dtype.is_float or tensor.quantization is not None


def _has_other_layout(operator: Operator) -> bool:
    """Whether its options say that the weight is shuffled, or is no table of rows."""
    if operator.kind == "FULLY_CONNECTED":
        return operator.option(_WEIGHTS_FORMAT, "b") != 0
    return operator.kind == "GATHER" and operator.option(_GATHER_AXIS, "i") != 0


def _bias_addition(
    graph: Graph, operator: Operator, signature: _Signature, constants: Mapping[int, Tensor]
) -> Operator | None:
    """The ADD of one value for each channel, if nothing else happens to the operator's result."""
    readers = graph.readers.get(operator.output, [])
    if signature.part not in ("kernel", "scale") or [reader.kind for reader in readers] != ["ADD"]:
        return None
    if signature.activation is not None and operator.option(signature.activation, "b"):
        return None
    addend = constants.get(readers[0].input(1))
    channels = graph.shape(operator.output)[-1:]
    return readers[0] if addend and channels and addend.shape == channels else None


def _window(operator: Operator, signature: _Signature) -> dict[str, object]:
    """A convolution's settings, in Keras's words."""
    if operator.kind == MEDIAPIPE_TRANSPOSED:
        options = operator.record.content(OperatorField.CUSTOM_OPTIONS, "B")
        if len(options) < _MEDIAPIPE_OPTIONS.size:
            return {}
        padding, across, down = _MEDIAPIPE_OPTIONS.unpack_from(options)
        return {"padding": _MEDIAPIPE_PADDINGS.get(padding), "strides": [down, across]}
    if not signature.strides:
        return {}
    return {
        "padding": PADDINGS.get(operator.option(_PADDING, "b")),
        "strides": [operator.option(number, "i", 1) for number in signature.strides],
        "dilation_rate": [operator.option(number, "i", 1) for number in signature.dilations],
    }


def _is_fused_lstm(operator: Operator) -> bool:
    return operator.kind in LSTMS and len(operator.inputs) > len(_LSTM_INPUTS)


def _lstm(
    graph: Graph, operator: Operator, constants: Mapping[int, Tensor]
) -> Reading[Place] | None:
    roles: dict[Place, Role] = {}
    for index, part in zip(operator.inputs[1:], _LSTM_INPUTS, strict=False):
        if index in constants:
            is_matrix = len(constants[index].shape) == 2
            role = Role(part=part, use=Use.DENSE if is_matrix else None, outputs_first=is_matrix)
            roles = with_roles(roles, {(graph.number, index): role})
    if not roles:
        return None
    return Reading(
        operator="LSTM",
        use=None,
        roles=roles,
        result_name=graph.name(operator.output),
        settings=_lstm_settings(operator),
    )


def _lstm_settings(operator: Operator) -> dict[str, object]:
    options = operator.record.table(OperatorField.BUILTIN_OPTIONS)
    if options is None:
        return {}
    activation = ACTIVATIONS.get(options.integer(_LSTM_ACTIVATION, "b"), "custom")
    bounds = {name: options.number(field) for name, field in _LSTM_CLIPS.items()}
    return {"activation": activation} | {name: bound for name, bound in bounds.items() if bound > 0}
