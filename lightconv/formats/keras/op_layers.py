"""The `TensorFlowOpLayer` of TensorFlow 2.0 to 2.3, whose config is one node of a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lightconv.core.role import Layer
from lightconv.formats.keras.arguments import array
from lightconv.formats.operators.attributes import from_json
from lightconv.formats.operators.tensorflow import OPERATORS, Call, add_call
from lightconv.graph.builder import Builder, literal
from lightconv.graph.model import Node, Value
from lightconv.graph.shapes import UNSOUND

PLAIN = """
Add AddV2 Sub Mul RealDiv Neg Abs Exp Log Sqrt Rsqrt Square Pow Maximum Minimum Sin Cos Erf
SquaredDifference Relu Relu6 Elu Selu Sigmoid Tanh Softplus LeakyRelu Softmax LogSoftmax Mean Sum
Max Min ArgMax Cast Shape Reshape Squeeze ExpandDims Transpose ConcatV2 Pack Unpack Split SplitV
Slice StridedSlice Pad MirrorPad Tile MatMul BatchMatMulV2 GatherV2 ResizeBilinear
ResizeNearestNeighbor DepthToSpace SpaceToDepth Equal NotEqual Greater GreaterEqual Less LessEqual
""".split()  # noqa: SIM905
"""The operators that have no weights, and whose rows read every attribute that matters."""


def add_op_layer(builder: Builder, layer: Layer, inputs: Sequence[Value]) -> Node | None:
    """Append its node. None if it is of another operator, or its config is not as usual."""
    try:
        call = _call(layer, inputs)
    except (*UNSOUND, AttributeError):
        return None
    return add_call(builder, call, OPERATORS[call.kind]) if call.kind in PLAIN else None


def _call(layer: Layer, inputs: Sequence[Value]) -> Call:
    match layer.settings:
        case {"node_def": {"op": str(kind), **node}, "constants": dict(constants)}:
            operands = list(inputs)
            for position in sorted(map(int, constants)):
                shape, numbers = array(constants[str(position)])
                dtype = "float32" if float in map(type, numbers) else "int64"
                operands.insert(position, literal(shape, tuple(numbers), dtype))
            stated: Any = node.get("attr", {})
            attributes = {key: from_json(value) for key, value in stated.items()}
            return Call(layer.name, kind, operands, attributes)
    raise ValueError("it describes no node")
