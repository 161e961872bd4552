"""The weights of Keras's own layers, in the order in which each layer creates them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lightconv.core.role import Layer
from lightconv.core.tensor import Tensor

_KERNEL_AND_BIAS = ("kernel", "bias")
_RECURRENT = ("kernel", "recurrent_kernel", "bias")
_SCALE_AND_SHIFT = ("gamma", "beta")

PARTS: dict[str, tuple[str, ...]] = {
    "Dense": _KERNEL_AND_BIAS,
    "EinsumDense": _KERNEL_AND_BIAS,
    "Embedding": ("embeddings",),
    "BatchNormalization": (*_SCALE_AND_SHIFT, "moving_mean", "moving_variance"),
    "SyncBatchNormalization": (*_SCALE_AND_SHIFT, "moving_mean", "moving_variance"),
    "LayerNormalization": _SCALE_AND_SHIFT,
    "GroupNormalization": _SCALE_AND_SHIFT,
    "RMSNormalization": ("scale",),
    "Normalization": ("mean", "variance", "count"),
    "PReLU": ("alpha",),
    **dict.fromkeys(["LSTM", "GRU", "SimpleRNN", "CuDNNLSTM", "CuDNNGRU"], _RECURRENT),
    **dict.fromkeys(["LSTMCell", "GRUCell", "SimpleRNNCell"], _RECURRENT),
    **{
        pattern.format(rank): parts
        for rank in (1, 2, 3)
        for pattern, parts in [
            ("Conv{}D", _KERNEL_AND_BIAS),
            ("Conv{}DTranspose", _KERNEL_AND_BIAS),
            ("DepthwiseConv{}D", ("depthwise_kernel", "bias")),
            ("SeparableConv{}D", ("depthwise_kernel", "pointwise_kernel", "bias")),
            ("ConvLSTM{}D", _RECURRENT),
        ]
    },
}
"""Every weight that a class can have."""

COMPOSITES = ("Bidirectional", "MultiHeadAttention")
"""Classes whose weights lie in inner layers, and count as their own."""

_SWITCHES = {"bias": "use_bias", "gamma": "scale", "beta": "center"}


def snake_case(class_name: str) -> str:
    """What Keras calls a layer that has no name: `conv2d_transpose`, `p_re_lu`."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", class_name).lower()


_BY_DEFAULT_NAME = {
    snake_case(kind): kind for kind in [*PARTS, *COMPOSITES, "RNN", "TimeDistributed"]
}


def kind_named(default_name: str) -> str:
    """The class that Keras derives a name such as `conv2d_3` from, or an empty string."""
    return _BY_DEFAULT_NAME.get(without_number(default_name), "")


def without_number(name: str) -> str:
    """`name` without the suffix that made it unique."""
    return re.sub(r"_\d+$", "", name)


def by_position(layer: Layer, weights: Sequence[Tensor]) -> Sequence[str] | None:
    """The parts that a layer's numbered weights are, or None if they cannot be told."""
    parts = [
        part
        for part in PARTS.get(layer.kind, ())
        if layer.settings.get(_SWITCHES.get(part, ""), True)
    ]
    if layer.settings.get("rms_scaling"):
        parts = ["gamma"]
    elif len(weights) == len(parts) - 1 and "use_bias" not in layer.settings:
        parts = [part for part in parts if part != "bias"]
    elif len(weights) == 2 and "moving_mean" in parts and not layer.settings:
        parts = ["moving_mean", "moving_variance"]
    if len(parts) != len(weights):
        return None
    # A quantized layer keeps integers and their scales in the same places.
    pairs = zip(parts, weights, strict=True)
    return parts if all(w.dtype.is_float or part == "count" for part, w in pairs) else None


def of_cell(weights: Sequence[Tensor]) -> Sequence[str] | None:
    """The parts of a recurrent layer's cell whose class is unknown, if it has the usual ones."""
    shapes = [weight.shape for weight in weights]
    ranks = [len(shape) for shape in shapes]
    if ranks in ([2, 2], [2, 2, 1], [2, 2, 2]) and len({shape[-1] for shape in shapes}) == 1:
        return _RECURRENT[: len(weights)]
    return None
