"""How TensorFlow's weights are named and laid out in PyTorch. No other module knows this."""

from __future__ import annotations

Axes = tuple[int, ...]

NORM_LEAVES = {
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
FLAX_NORM_LEAVES = {"scale": "gamma", "mean": "moving_mean", "var": "moving_variance"}
"""Keras's word for each of Flax's."""
KERNELS = ("kernel", "weights")
DEPTHWISE_KERNELS = ("depthwise_kernel", "depthwise_weights")
POINTWISE_KERNELS = ("pointwise_kernel", "pointwise_weights")
TABLES = ("embeddings", "embedding")
BIASES = ("bias", "biases")
"""Each of these has Keras's word, and then TF-Slim's or Flax's."""

LEAVES = {
    **dict.fromkeys([*KERNELS, *DEPTHWISE_KERNELS, *POINTWISE_KERNELS, *TABLES], "weight"),
    **dict.fromkeys(BIASES, "bias"),
    **NORM_LEAVES,
}
"""PyTorch's word for each of the frameworks' own."""


def kernel_axes(rank: int) -> Axes:
    """From (window…, in, out) to (out, in, window…). A dense layer's kernel has no window."""
    return (rank - 1, rank - 2, *range(rank - 2))


def depthwise_axes(rank: int) -> Axes:
    """From (window…, channels, 1) to (channels, 1, window…)."""
    outputs, inputs, *window = kernel_axes(rank)
    return (inputs, outputs, *window)


def outputs_first_axes(rank: int) -> Axes:
    """From TFLite's (out, window…, in) to (out, in, window…)."""
    return (0, rank - 1, *range(1, rank - 1))
