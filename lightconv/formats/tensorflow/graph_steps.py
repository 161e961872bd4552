"""What each of TensorFlow's operations does to a feature map."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import prod

from lightconv.core.layout import Shape
from lightconv.core.tensor import Tensor
from lightconv.formats.operators.feature_maps import Action, Order, Step
from lightconv.formats.tensorflow.graph_cells import ACTIVATIONS, ADDITIONS
from lightconv.formats.tensorflow.graph_nodes import Body, GraphFile, Node

_CONVOLUTIONS = {
    "Conv": (-1,),
    "Conv2D": (-1,),
    "Conv3D": (-1,),
    "_FusedConv2D": (-1,),
    "DepthwiseConv2dNative": (-2, -1),
    "Conv2DBackpropInput": (-2,),
    "Conv3DBackpropInputV2": (-2,),
}
"""With the axes of the kernel whose sizes multiply to the result's channels."""
_POOLS = ("MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool", "AvgPool3D")
_UNFOLLOWED = ("QuantizedConv2D", "FusedPadConv2D", "FusedResizeAndPadConv2D", "Dilation2D")
_PRODUCTS = ("MatMul", "_FusedMatMul", "LSTMBlockCell", "BlockLSTM", "GRUBlockCell", "CudnnRNN")
_WEIGHTS = ("Variable", "VariableV2", "ReadVariableOp", "ResourceGather")
_ELEMENTWISE = (
    *ACTIVATIONS,
    *ADDITIONS,
    *("Sub", "Mul", "RealDiv", "Maximum", "Minimum", "Neg", "Abs", "Exp", "Log", "Erf", "Erfc"),
    *("Pow", "Square", "Sqrt", "Rsqrt", "Prelu", "Greater", "GreaterEqual", "Less", "Select"),
    *("SelectV2", "ClipByValue", "AddN", "LRN", "Cast", "Identity", "IdentityN", "StopGradient"),
    *("Switch", "Merge", "Dequantize", "QuantizeAndDequantizeV2", "FusedBatchNorm"),
    *("FusedBatchNormV2", "FusedBatchNormV3", "BatchToSpaceND", "FakeQuantWithMinMaxArgs"),
    *("FakeQuantWithMinMaxVars", "SquaredDifference"),
)
_ACTIONS: dict[str, Action | Order] = {
    **dict.fromkeys(_ELEMENTWISE, Action.ELEMENTWISE),
    **dict.fromkeys(["Mean", "Max", "Min", "Sum", "Squeeze"], Action.REDUCE),
    **dict.fromkeys([*_PRODUCTS, *_WEIGHTS], Order.LEARNED),
    **dict.fromkeys(["Shape", "Size", "ZerosLike"], Order.PLAIN),
    **dict.fromkeys(_UNFOLLOWED, Order.UNKNOWN),
    "Reshape": Action.RESHAPE,
    "ExpandDims": Action.ADD_AXIS,
    "ConcatV2": Action.CONCATENATE,
}
_GIVE_MAPS = {*_CONVOLUTIONS, *_POOLS, *_UNFOLLOWED}
_LOOPS = {"While", "StatelessWhile"}
TELLING_OPS = {*_GIVE_MAPS, *_LOOPS, *_PRODUCTS}
"""Those that decide what a call of the function that holds them gives."""
_MOST_STEPS_BACK = 8


class Steps:
    """The steps of one body.

    `weights` are by the names of their nodes. `ops_within` gives the `TELLING_OPS` of the
    functions that a node calls.
    """

    def __init__(
        self,
        graph: GraphFile,
        body: Body,
        weights: Mapping[str, Tensor],
        ops_within: Callable[[Node], set[str]],
    ) -> None:
        self._graph, self._body = graph, body
        self._weights = weights
        self._ops_within = ops_within

    def __call__(self, name: str) -> Step[str]:
        node = self._body.nodes.get(name)
        if node is None:
            return Step(Order.UNKNOWN)  # A function's argument.
        if node.op == "Const":
            return Step(Order.PLAIN if self._is_number(node) else Order.LEARNED)
        action = _ACTIONS.get(node.op) or self._of_call(node)
        if isinstance(action, Order):
            return Step(action)

        attributes = self._graph.attributes(node)
        shape = tuple(max(size, 0) for size in attributes.output_shape()[1:])
        sources = [node.source(position) for position in range(len(node.inputs))]
        if node.op in _CONVOLUTIONS or node.op in _POOLS:
            if attributes.text("data_format").startswith(("NC", "CHANNELS_FIRST")):
                return Step(Order.CHANNELS_FIRST)
            return self._of_window(node, shape or (0,) * (4 if "3D" in node.op else 3))
        if node.op in ("Reshape", "Transpose") and "Tensordot" in name:
            return Step(Action.RESHAPE, sources[:1])  # It only joins the leading axes.
        if node.op == "Squeeze":
            return Step(action, sources, shape, attributes["squeeze_dims"].list.integers)
        if action in (Action.REDUCE, Action.ADD_AXIS, Action.CONCATENATE):
            axes = self._graph.constant_integers(self._body.nodes.get("".join(sources[-1:])))
            return Step(action, sources[:-1], shape, axes)
        return Step(action, sources[:1] if action is Action.RESHAPE else sources, shape)

    def _is_number(self, constant: Node) -> bool:
        if tensor := self._weights.get(constant.name):
            return tensor.is_operand or not tensor.shape or not tensor.dtype.is_float
        is_float = self._graph.constant_float(constant) is not None
        return is_float or bool(self._graph.constant_integers(constant))

    def _of_call(self, node: Node) -> Action | Order:
        """A loop with a product and no convolution is a recurrent layer."""
        ops = self._ops_within(node)
        if not ops.isdisjoint(_GIVE_MAPS):
            return Order.UNKNOWN
        is_loop = node.op in _LOOPS or not ops.isdisjoint(_LOOPS)
        return Order.LEARNED if is_loop and not ops.isdisjoint(_PRODUCTS) else Action.OTHER

    def _of_window(self, node: Node, shape: Shape) -> Step[str]:
        if node.op in _POOLS:
            return Step(Action.POOL, [node.source(0)], shape)
        kernel = self._kernel_shape(node)
        if not shape[-1] and len(kernel) > 2:
            shape = (*shape[:-1], prod(kernel[axis] for axis in _CONVOLUTIONS[node.op]))
        return Step(Order.CHANNELS_LAST, shape=shape)

    def _kernel_shape(self, convolution: Node) -> Shape:
        """The stored shape of its kernel, or an empty one if that is not used as it is stored."""
        node = self._body.nodes.get(convolution.source(1))
        for _ in range(_MOST_STEPS_BACK):
            if node and node.name in self._weights:
                return self._weights[node.name].shape
            if node is None or node.op not in (*_ELEMENTWISE, "ReadVariableOp", "ExpandDims"):
                break
            node = self._body.nodes.get(node.source(0))
        return ()
