"""What each of TFLite's operators does to a feature map."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from lightconv.core.tensor import Tensor
from lightconv.formats.operators.feature_maps import Action, Order, Step
from lightconv.formats.tflite.graph import ABSENT, Graph
from lightconv.formats.tflite.schema import MEDIAPIPE_TRANSPOSED, RECURRENT

_GIVE_MAPS = (
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "CONV_3D_TRANSPOSE"),
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"),
    MEDIAPIPE_TRANSPOSED,
)
_ELEMENTWISE = (
    *("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "NEG", "ABS", "EXP"),
    *("SQRT", "RSQRT", "SQUARE", "RELU", "RELU6", "RELU_N1_TO_1", "LEAKY_RELU", "PRELU", "ELU"),
    *("GELU", "HARD_SWISH", "LOGISTIC", "TANH", "GREATER", "SELECT", "SELECT_V2"),
    *("LOCAL_RESPONSE_NORMALIZATION",),
)
_ACTIONS: dict[str, Action | Order] = {
    **dict.fromkeys(_GIVE_MAPS, Order.CHANNELS_LAST),
    **dict.fromkeys(["FULLY_CONNECTED", *RECURRENT], Order.LEARNED),
    **dict.fromkeys(_ELEMENTWISE, Action.ELEMENTWISE),
    **dict.fromkeys(["RESHAPE", "SQUEEZE", "EXPAND_DIMS"], Action.RESHAPE),
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX"], Action.REDUCE),
    **dict.fromkeys(["IF", "CALL", "STABLEHLO_COMPOSITE"], Order.UNKNOWN),
    "CONCATENATION": Action.CONCATENATE,
    "SHAPE": Order.PLAIN,
}
_BODY_SUBGRAPH = 1
"""A field of the options of a WHILE."""


def step(
    graphs: Sequence[Graph], graph: Graph, constants: Mapping[int, Tensor], index: int
) -> Step[int]:
    """The step that gives the tensor with this index in `graph`, which is one of `graphs`."""
    if index in constants:
        is_number = prod(constants[index].shape) == 1 or constants[index].dtype.name == "bool"
        return Step(Order.PLAIN if is_number else Order.LEARNED)
    operator = graph.producers.get(index)
    if operator is None:  # Another subgraph may be given anything.
        return Step(Order.UNKNOWN if graph.number else Order.PLAIN)
    if operator.kind == "WHILE":
        number = operator.option(_BODY_SUBGRAPH, "i")
        kinds = graphs[number].kinds if 0 <= number < len(graphs) else set()
        is_recurrent = "FULLY_CONNECTED" in kinds and kinds.isdisjoint(_GIVE_MAPS)
        return Step(Order.LEARNED if is_recurrent else Order.UNKNOWN)

    action = _ACTIONS.get(operator.kind, Action.OTHER)
    shape = tuple(max(size, 0) for size in graph.shape(index)[1:])
    if isinstance(action, Order):
        is_shapeless = action is Order.CHANNELS_LAST and not shape
        return Step(Order.UNKNOWN if is_shapeless else action, shape=shape)
    return Step(action, [source for source in operator.inputs if source != ABSENT], shape)
