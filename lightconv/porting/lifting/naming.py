"""The names of layers, which a graph tells only through those of its variables and operators."""

from __future__ import annotations

import re
from collections.abc import Mapping

from lightconv.core.tensor import Tensor
from lightconv.formats.operator_layers import without_model, without_plumbing
from lightconv.graph import operations as ops
from lightconv.graph.model import Graph, Node

_LEAF = re.compile(
    r"""(?:^|[/_])(?:
        kernel | weights? | filters? | [wW] | DW | Matrix | embeddings | embedding_table | alphas?
        | depthwise_(?:kernel|weights) | gamma | beta | scale | offset | moving_(?:mean|variance)
    )$|^[wW]_""",
    re.VERBOSE,
)
_POINTWISE = re.compile(r"/(?:pointwise_(?:kernel|weights)|separable_conv2d)$")
_NO_NAME = re.compile(r"(?:^|/)(?:Variable|Const|unknown|weights?|[wW]|variables/)_?\d*(?:_\d+)?$")
_READ_BY_OPERATOR = re.compile(r"/ReadVariableOp|/(?:Conv2D|MatMul|depthwise)\w*$")
_WITHIN_A_LAYER = re.compile(
    r"""(?:/(?:
        Tensordot | batchnorm | instancenorm | moments | einsum | embedding_lookup | while | cond
        | Conv1D | gates | candidate | (?:basic_)?(?:lstm|gru|rnn)_cell | (?:Stateful)?PartitionedCall
    )(?:_\d+)?)+$""",
    re.VERBOSE,
)
_OF_OBJECT = "/.ATTRIBUTES/"
_DEFAULTS = {"linear": "dense", "batch_norm": "bn"}


def name_layers(graph: Graph, tensors: Mapping[str, Tensor]) -> None:
    """Rename the nodes that a module will hold something for. A shared layer keeps its first name."""
    layers = [node for node in graph.nodes if node.weights]
    names = without_model([_layer_name(node, tensors) for node in layers], graph)
    by_weights: dict[object, str] = {}
    for node, name in zip(layers, names, strict=True):
        default = _DEFAULTS.get(node.operation.name, node.operation.name)
        origins = tuple(
            weight.name.rpartition("#")[0] or weight.name for weight in node.weights.values()
        )
        node.name = by_weights.setdefault(origins, name or default)
    for node in graph.nodes:
        if isinstance(node.operation, ops.Dropout):
            steps = [step for step in node.name.split("/") if "drop" in step.lower()]
            node.name = next(iter(steps), "dropout")


def _layer_name(node: Node, tensors: Mapping[str, Tensor]) -> str:
    """Empty if nothing tells it."""
    name = next(iter(node.weights.values())).name
    key = name if name in tensors else name.rpartition("#")[0]
    of_operator = _scope(node.name)
    if _OF_OBJECT in key:
        aliases = tensors[key].aliases
        return of_operator or _of_variable(aliases[0] if aliases else key.partition(_OF_OBJECT)[0])
    if _READ_BY_OPERATOR.search(key):
        return _scope(re.sub(r"/ReadVariableOp.*", "", key)) or of_operator
    return _of_variable(key) or of_operator


def _of_variable(name: str) -> str:
    name = _POINTWISE.sub("/pointwise", without_plumbing(name))
    return _WITHIN_A_LAYER.sub("", _NO_NAME.sub("", _LEAF.sub("", name)))


def _scope(operator: str) -> str:
    name = without_plumbing(operator)
    if _POINTWISE.search(name):
        return _POINTWISE.sub("/pointwise", name)
    name = name.replace("/separable_conv2d/depthwise", "/depthwise/depthwise")
    return _WITHIN_A_LAYER.sub("", name.rpartition("/")[0])
