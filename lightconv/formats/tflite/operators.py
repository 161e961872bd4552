"""What one operator makes of the constants that it reads."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from lightconv.core.layout import Shape
from lightconv.core.role import Role, Use
from lightconv.core.tensor import Tensor
from lightconv.formats.operators.layers import Reading
from lightconv.formats.tflite.graph import ABSENT, Graph, Operator, Place
from lightconv.formats.tflite.schema import PADDINGS, OperatorField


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


_MEDIAPIPE_TRANSPOSED = "Convolution2DTransposeBias"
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
    _MEDIAPIPE_TRANSPOSED: _Signature(use=Use.TRANSPOSED_CONVOLUTION, bias=2),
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


def reading(
    graph: Graph, operator: Operator, constants: Mapping[int, Tensor]
) -> Reading[Place] | None:
    """What `operator` tells of its constants, or None if it reads no weight in a known layout."""
    if operator.kind.endswith("LSTM") and len(operator.inputs) > len(_LSTM_INPUTS):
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
    if bias == ABSENT and (addition := _bias_addition(graph, operator, signature, constants)):
        bias = addition.input(1)
    if bias in constants:
        roles.setdefault(bias, Role(part="bias", use=Use.BIAS))

    is_dense = operator.kind == "FULLY_CONNECTED"
    return Reading(
        operator=operator.kind,
        use=signature.use,
        roles={(graph.number, index): role for index, role in roles.items()},
        result_name=graph.name(operator.output),
        settings=_window(operator, signature),
        flattened=_feature_map(graph, operator, inputs=weight.shape[1]) if is_dense else None,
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
    if operator.kind == _MEDIAPIPE_TRANSPOSED:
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


def _feature_map(graph: Graph, dense: Operator, inputs: int) -> Shape | None:
    """The feature map that is flattened for a dense layer, by a RESHAPE or by the layer itself."""
    index = dense.input(0)
    producer = graph.producers.get(index)
    if producer and producer.kind == "RESHAPE":
        index = producer.input(0)
        producer = graph.producers.get(index)
    if producer and producer.kind in ("RESHAPE", "TRANSPOSE"):
        return None  # The order of its axes is then the author's own.
    shape = graph.shape(index)[1:]
    is_whole = len(shape) >= 2 and min(shape) > 0 and prod(shape) == inputs
    return shape if is_whole and shape[-1] != inputs else None


def _lstm(
    graph: Graph, operator: Operator, constants: Mapping[int, Tensor]
) -> Reading[Place] | None:
    roles = {}
    for index, part in zip(operator.inputs[1:], _LSTM_INPUTS, strict=False):
        if index in constants:
            is_matrix = len(constants[index].shape) == 2
            roles[graph.number, index] = Role(
                part=part, use=Use.DENSE if is_matrix else None, outputs_first=is_matrix
            )
    return Reading(operator="LSTM", use=None, roles=roles, result_name=graph.name(operator.output))
