"""Tensors that are already as PyTorch has them, and so must not be transposed again."""

from __future__ import annotations

import re
from collections.abc import Collection

from lightconv.recipes.mapper import Weights
from lightconv.torch.model import Parameter, SourceLayer

_PYTORCH_NAME = re.compile(
    r"(?:[^/]*\.)?(?:weight|in_proj_weight|running_mean|weight_ih_l\d+|weight_[gv])"
)
_REMARK = "The source already has PyTorch's names and layouts, so its tensors are left as stored."


def native_keys(weights: Weights) -> Collection[str]:
    """The tensors that PyTorch wrote.

    Safetensors files come from any framework. In one that has PyTorch's names, only a name with
    a slash can be TensorFlow's.
    """
    tensors = weights.tensors
    if weights.catalog.format == "pytorch":
        return tensors
    if weights.catalog.format == "safetensors" and any(map(_PYTORCH_NAME.fullmatch, tensors)):
        return {key for key in tensors if "/" not in key}
    return ()


def as_stored(layer: SourceLayer, native: Collection[str]) -> list[Parameter]:
    """The layer's weights under their own names, if PyTorch wrote them, or else an empty list."""
    if not all(weight.key in native for weight in layer.weights.values()):
        return []
    return [
        Parameter(
            leaf=weight.name.removeprefix(f"{layer.name}/"),
            value=weight.value,
            weights=(weight,),
            twin="already PyTorch's",
            remarks=(_REMARK,),
        )
        for weight in layer.weights.values()
    ]
