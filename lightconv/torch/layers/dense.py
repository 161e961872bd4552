"""Dense layers and embedding tables, and the order of the features that a Flatten gives."""

from __future__ import annotations

import re
from math import prod

from lightconv.core.expression import Expr, permute, reshape
from lightconv.core.layout import Shape
from lightconv.torch.model import Choices, SourceLayer, Weight

_DENSE_NAME = re.compile(r"dense|fc|fully|linear|proj|logit|output|softmax|mapping", re.IGNORECASE)
_TABLE_NAME = re.compile(r"embed|(?:^|_)emb(?:_|$)|lookup", re.IGNORECASE)


def says_dense(layer: SourceLayer) -> bool:
    return layer.mentions(_DENSE_NAME)


def may_be_table(layer: SourceLayer) -> bool:
    """Whether the layer's `weights` are more likely an embedding table than a dense kernel."""
    # Slim's dense layers also say `weights`, and have a bias or a batch norm.
    is_bare = "weights" in layer.weights and layer.bias is None
    has_norm = f"{layer.name}/BatchNorm" in layer.all_parts
    return is_bare and not has_norm and layer.mentions(_TABLE_NAME) and not says_dense(layer)


def feature_map(weight: Weight, layer: SourceLayer, choices: Choices) -> Shape | None:
    """The flattened feature map whose order this weight must follow, if that is to change."""
    return (layer.flattened or weight.role.flattened) if choices.flattens_channels_first else None


def linear_weight(kernel: Expr, *, outputs_first: bool, flattened: Shape | None) -> Expr:
    """A dense kernel as [outputs, inputs]. With `flattened`, its inputs become channels first."""
    weight = kernel if outputs_first else permute(kernel, (1, 0))
    return channels_first(weight, flattened) if flattened else weight


def channels_first(value: Expr, flattened: Shape) -> Expr:
    """Reorder the last axis, which runs over a channels-last feature map of this shape."""
    *positions, channels = flattened
    leading = range(len(value.shape) - 1)
    unflattened = reshape(value, (*value.shape[:-1], prod(positions), channels))
    return reshape(permute(unflattened, (*leading, -1, -2)), value.shape)
