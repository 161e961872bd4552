"""The convention by which transformers named a TensorFlow variable after its PyTorch twin."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

Shape = tuple[int, ...]

_LEAVES = {
    "kernel": "weight",
    "embeddings": "weight",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
    "depthwise_kernel": "depthwise.weight",
    "pointwise_kernel": "pointwise.weight",
}
_KERNEL_AXES = {2: (1, 0), 3: (2, 1, 0), 4: (3, 2, 0, 1)}


@dataclass(frozen=True)
class Arrangement:
    """How a stored tensor becomes PyTorch's: its axes are reordered, and then it is reshaped."""

    axes: tuple[int, ...]
    shape: Shape


Rule = Callable[[Shape], Arrangement | None]
"""Takes the stored shape. Returns None if the rule does not provide for such a tensor."""


def pytorch_name(variable: str) -> str:
    """Returns `cls.layer.0.weight` for `mlm___cls/layer_._0/kernel`."""
    *layers, leaf = variable.split("/")
    # What precedes three underscores only keeps two Keras layers apart.
    modules = [layer.rpartition("___")[2] for layer in layers]
    name = ".".join(part for part in [*modules, _LEAVES.get(leaf, leaf)] if part)
    return name.replace("_._", ".")


def usual_rule(variable: str) -> Rule:
    """Keras's own layers hold kernels. All else was declared in PyTorch's layout."""
    leaf = variable.rpartition("/")[2]
    if leaf == "depthwise_kernel":
        return depthwise_kernel
    return kernel if leaf in ("kernel", "pointwise_kernel") else as_stored


def as_stored(shape: Shape) -> Arrangement:
    return _reshaped(shape, shape)


def kernel(shape: Shape) -> Arrangement | None:
    """A dense layer or a convolution: (window..., in, out) becomes (out, in, window...)."""
    axes = _KERNEL_AXES.get(len(shape))
    return _permuted(shape, axes) if axes else None


def depthwise_kernel(shape: Shape) -> Arrangement | None:
    """(window, channels, 1) becomes (channels, 1, window)."""
    return _permuted(shape, (1, 2, 0)) if shape[2:] == (1,) else None


def scalar(shape: Shape) -> Arrangement | None:
    """(1,) becomes ()."""
    return _reshaped(shape, ()) if shape in ((), (1,)) else None


def vector(shape: Shape) -> Arrangement | None:
    """(1, n) becomes (n,)."""
    return _reshaped(shape, shape[-1:]) if shape[:-1] in ((), (1,)) else None


def column(shape: Shape) -> Arrangement | None:
    """(n,) becomes (n, 1)."""
    return _reshaped(shape, (*shape, 1)) if len(shape) == 1 else None


def per_channel(shape: Shape) -> Arrangement | None:
    """(n,) becomes (n, 1, 1)."""
    return _reshaped(shape, (*shape, 1, 1)) if len(shape) == 1 else None


def _permuted(shape: Shape, axes: tuple[int, ...]) -> Arrangement:
    return Arrangement(axes=axes, shape=tuple(shape[axis] for axis in axes))


def _reshaped(shape: Shape, target: Shape) -> Arrangement:
    return Arrangement(axes=tuple(range(len(shape))), shape=target)
