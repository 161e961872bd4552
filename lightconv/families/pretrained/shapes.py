"""The tensors of the modules that transformers builds a model from."""

from __future__ import annotations

from lightconv.core.layout import Shape

Shapes = dict[str, Shape]


def linear(name: str, *, inputs: int, outputs: int) -> Shapes:
    """The tensors of an `nn.Linear` with a bias."""
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def layer_norm(name: str, width: int) -> Shapes:
    """The tensors of an `nn.LayerNorm`."""
    return {f"{name}.weight": (width,), f"{name}.bias": (width,)}


def dense_norm(scope: str, *, inputs: int, outputs: int) -> Shapes:
    """The tensors of a module that holds a `dense` and then a `LayerNorm`."""
    dense = linear(f"{scope}.dense", inputs=inputs, outputs=outputs)
    return dense | layer_norm(f"{scope}.LayerNorm", outputs)
