"""What one operation makes of a weight that it reads."""

from __future__ import annotations

from lightconv.core.role import Role, Use
from lightconv.formats.tensorflow import graph_cells
from lightconv.formats.tensorflow.graph_nodes import Attributes, Body, GraphFile, Node

_NORM_INPUTS = {1: Use.SCALE, 2: Use.SHIFT, 3: Use.MEAN, 4: Use.VARIANCE}
USES: dict[str, dict[int, Use]] = {
    "Conv": {1: Use.CONVOLUTION},
    "Conv2D": {1: Use.CONVOLUTION},
    "Conv3D": {1: Use.CONVOLUTION},
    "_FusedConv2D": {1: Use.CONVOLUTION, 2: Use.BIAS},
    "DepthwiseConv2dNative": {1: Use.DEPTHWISE},
    "Conv2DBackpropInput": {1: Use.TRANSPOSED_CONVOLUTION},
    "Conv3DBackpropInputV2": {1: Use.TRANSPOSED_CONVOLUTION},
    "MatMul": {0: Use.DENSE, 1: Use.DENSE},
    "_FusedMatMul": {1: Use.DENSE, 2: Use.BIAS},
    "BatchMatMul": {1: Use.DENSE},
    "BatchMatMulV2": {1: Use.DENSE},
    "BatchMatMulV3": {1: Use.DENSE},
    "Einsum": {1: Use.EINSUM},
    "Gather": {0: Use.TABLE},
    "GatherV2": {0: Use.TABLE},
    "ResourceGather": {0: Use.TABLE},
    "BiasAdd": {1: Use.BIAS},
    "BiasAddV1": {1: Use.BIAS},
    "FusedBatchNorm": _NORM_INPUTS,
    "FusedBatchNormV2": _NORM_INPUTS,
    "FusedBatchNormV3": _NORM_INPUTS,
    "LSTMBlockCell": {3: Use.LSTM},
    "BlockLSTM": {4: Use.LSTM},
}
"""By operation and input."""

_CONCATENATIONS = ("Concat", "ConcatV2")
_GATHER_AXIS = 2
_MOST_STEPS_BACK = 8


def reading(graph: GraphFile, body: Body, node: Node, position: int) -> Role | None:
    """The role that `node` gives to its input at `position`, if it gives any."""
    use = USES.get(node.op, {}).get(position)
    match use:
        case None:
            return None
        case Use.DENSE:
            return _matrix(graph, body, node, position)
        case Use.CONVOLUTION | Use.DEPTHWISE | Use.TRANSPOSED_CONVOLUTION:
            return Role(use=use, settings=_window(graph.attributes(node)))
        case Use.EINSUM:
            return Role(use=use, settings={"equation": graph.attributes(node).text("equation")})
        case Use.TABLE:
            axis = graph.constant_integers(body.nodes.get(node.source(_GATHER_AXIS)))
            return None if any(axis) else Role(use=use)
        case Use.LSTM:
            return Role(use=use, settings=graph_cells.block_lstm(graph.attributes(node)))
        case Use.SCALE | Use.SHIFT:
            return Role(
                use=use, settings={"epsilon": graph.attributes(node)["epsilon"].number or None}
            )
    return Role(use=use)


def _window(attributes: Attributes) -> dict[str, object]:
    """A convolution's settings, without the batch and channel axes."""
    channels_first = attributes.text("data_format").startswith("NC")
    spatial = slice(2, None) if channels_first else slice(1, -1)
    return {
        "strides": list(attributes["strides"].list.integers)[spatial],
        "dilation_rate": list(attributes["dilations"].list.integers)[spatial],
        "padding": attributes.text("padding").lower(),
        "data_format": "channels_first" if channels_first else "channels_last",
    }


def _matrix(graph: GraphFile, body: Body, node: Node, position: int) -> Role | None:
    attributes = graph.attributes(node)
    if position == 0:  # W @ x
        return Role(use=Use.DENSE, outputs_first=not attributes["transpose_a"].flag)
    outputs_first = attributes["transpose_b"].flag or attributes["adj_y"].flag
    if node.op.startswith("Batch"):
        return Role(use=Use.DENSE, outputs_first=outputs_first, settings={"is_batched": True})
    data = _behind(body, node.source(0), through=("Identity", "Cast"))
    if data is None:
        return Role(use=Use.DENSE, outputs_first=outputs_first)
    if _is_one_hot(body, data):
        return None  # This looks rows up, as a table does and as a dense layer may.
    if data.op in _CONCATENATIONS and not outputs_first:
        # A recurrent cell joins its inputs and its state, but so do many dense layers.
        if lstm := graph_cells.tf1_lstm(graph, body, node):
            return Role(use=Use.LSTM, settings=lstm)
        settings = {"joins_inputs": True, **graph_cells.tf1_simple_cell(graph, body, node)}
        return Role(use=Use.DENSE, settings=settings)
    return Role(use=Use.DENSE, outputs_first=outputs_first)


def _behind(body: Body, name: str, through: tuple[str, ...]) -> Node | None:
    """The node called `name`, or the first one before it that is none of `through`."""
    node = body.nodes.get(name)
    for _ in range(_MOST_STEPS_BACK):
        if node is None or node.op not in through:
            break
        node = body.nodes.get(node.source(0))
    return node


def _is_one_hot(body: Body, data: Node) -> bool:
    source = _behind(body, data.name, through=("Identity", "Cast", "Reshape"))
    return source is not None and source.op == "OneHot"
