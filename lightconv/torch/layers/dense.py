"""Dense layers and embedding tables, as far as their names tell them apart."""

from __future__ import annotations

import re

from lightconv.torch.model import SourceLayer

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
