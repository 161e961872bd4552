"""The names of layers, which a graph tells only through those of its variables and operators."""

from __future__ import annotations

import re
from collections.abc import Mapping

from lightconv.core.tensor import Tensor
from lightconv.formats.operator_layers import without_model, without_plumbing
from lightconv.formats.tensorflow.leaves import CONSTANT_SUFFIX
from lightconv.graph import operations as ops
from lightconv.graph.model import Graph, Node
from lightconv.torch.twins import TWINS

_LEAF = re.compile(
    r"""(?:^|[/_])(?:
        kernel | weights? | filters? | [wW] | DW | Matrix | embeddings | embedding_table | alphas?
        | depthwise_(?:kernel|weights) | gamma | beta | scale | offset | moving_(?:mean|variance)
    )$|^[wW]_""",
    re.VERBOSE,
)
_POINTWISE = re.compile(r"/(?:pointwise_(?:kernel|weights)|separable_conv2d)$")
_NO_NAME = re.compile(r"(?:^|/)(?:Variable|Const|unknown|weights?|[wW]|\w*variables/)[_\d]*$")
_AFTER_AN_OPERATOR = re.compile(
    r"/ReadVariableOp.*|/_\d+__cf__\d+$|(?<=/Neg)(?:_\d+)?$|(?<=/Conv2D|/MatMul)\w*$"
    r"|(?<=/depthwise)(?:_\d+)?_weights$"
)
"""A converter names a constant after the operator that reads it, or that it has folded."""
_WITHIN_A_LAYER = re.compile(
    r"""(?:/(?:
        Tensordot | batchnorm | instancenorm | moments | einsum | embedding_lookup | while | cond
        | Conv1D | gates | candidate | (?:basic_)?(?:lstm|gru|rnn)_cell
    )(?:_\d+)?)+$""",
    re.VERBOSE,
)
_DEEPEST_MODEL = 3
_DEFAULTS = {"linear": "dense", "batch_norm": "bn"}


def name_layers(graph: Graph, tensors: Mapping[str, Tensor]) -> None:
    """Rename the nodes that a module will hold something for. A shared layer has one name."""
    layers = [node for node in graph.nodes if node.weights]
    names = [_layer_name(node, tensors) for node in layers]
    for _ in range(_DEEPEST_MODEL):
        names = without_model(names, graph)
    by_weights: dict[object, str] = {}
    for node, name in zip(layers, names, strict=True):
        node.name = name or _DEFAULTS.get(node.operation.name, node.operation.name)
        origins = tuple(_origin(weight.name, tensors) for weight in node.weights.values())
        if all(origins):
            node.name = by_weights.setdefault(origins, node.name)
    for node in graph.nodes:
        steps = without_plumbing(node.name).split("/")
        if isinstance(node.operation, ops.Dropout):
            node.name = next((step for step in steps if "drop" in step.lower()), "dropout")
        elif _holds_a_constant(node):
            node.name = "/".join(steps[-2:])


def _holds_a_constant(node: Node) -> bool:
    is_plain = not node.weights and type(node.operation) in TWINS
    return is_plain and any(value.constant and value.shape for value in node.inputs)


def _origin(name: str, tensors: Mapping[str, Tensor]) -> str:
    """The stored name of a weight, or of the first tensor that was folded into it."""
    return name if name in tensors else name.rpartition("#")[0]


def _layer_name(node: Node, tensors: Mapping[str, Tensor]) -> str:
    """Empty if nothing tells it."""
    origins = (_origin(weight.name, tensors) for weight in node.weights.values())
    key = next((one for one in origins if one and not one.endswith(CONSTANT_SUFFIX)), "")
    if key:
        scheme = tensors[key].quantization
        key = next(iter(tensors[key].aliases), "") or (scheme and scheme.name) or key
    if _AFTER_AN_OPERATOR.search(key):
        return _scope(_AFTER_AN_OPERATOR.sub("", key)) or _scope(node.name)
    name = _of_variable(key)
    is_only_a_place = name.rpartition("/")[2].isdigit()
    return (_scope(node.name) or name) if is_only_a_place else (name or _scope(node.name))


def _of_variable(name: str) -> str:
    name = _POINTWISE.sub("/pointwise", without_plumbing(name))
    return _WITHIN_A_LAYER.sub("", _NO_NAME.sub("", _LEAF.sub("", name)))


def _scope(operator: str) -> str:
    name = without_plumbing(operator)
    if _POINTWISE.search(name):
        return _POINTWISE.sub("/pointwise", name)
    name = name.replace("/separable_conv2d/depthwise", "/depthwise/depthwise")
    return _WITHIN_A_LAYER.sub("", name.rpartition("/")[0])
