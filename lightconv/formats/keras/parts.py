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

# The last word of a name says what a layer is: `embedding_proj` is a dense layer.
_TABLE_NAME = re.compile(r"(?:^|_)(?:emb|embed|embeddings?)(?:_?\d+)*$")
_NORM_NAME = re.compile(r"norm|(?:^|_)[lg]n(?:_?\d+)*$")


def snake_case(class_name: str) -> str:
    """What Keras calls a layer that has no name: `conv2d_transpose`, `p_re_lu`."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", class_name).lower()


_BY_DEFAULT_NAME = {
    snake_case(kind): kind for kind in [*PARTS, *COMPOSITES, "RNN", "TimeDistributed"]
}


def kind_named(key: str) -> str:
    """The class that Keras derives a key such as `conv2d_3` from, or an empty string."""
    return _BY_DEFAULT_NAME.get(without_number(key), "")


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


def gate_count(weights: Sequence[Tensor]) -> int:
    """How many gates a cell has whose weights are shaped as those of Keras's cells, or else 0."""
    shapes = [weight.shape for weight in weights]
    if len(shapes) not in (2, 3) or len({shape[-1:] for shape in shapes}) > 1:
        return 0
    kernel, recurrent_kernel = shapes[:2]
    if len(kernel) < 2 or len(kernel) != len(recurrent_kernel):
        return 0
    units, columns = recurrent_kernel[-2:]
    return next((gates for gates in (1, 3, 4) if columns == gates * units), 0)


def likely(names: Sequence[str], weights: Sequence[Tensor]) -> Sequence[str] | None:
    """A guess at the parts of a layer whose class is custom or not recorded.

    `names` are what its author called it, such as `fc1`, `layernorm` or `token_emb`.
    """
    names = [snake_case(name) for name in names]
    if not all(weight.dtype.is_float for weight in weights):
        return None
    for name in names:
        if by_name := by_position(Layer(name=name, kind=kind_named(name)), weights):
            return by_name
    if gate_count(weights):
        return _RECURRENT[: len(weights)]
    shapes = [weight.shape for weight in weights]
    match shapes:
        case [(_, _)] if any(map(_TABLE_NAME.search, names)):
            return PARTS["Embedding"]
        case [(_, _, *_)]:
            return ["kernel"]
        case [(_, *_, outputs), (biases,)] if biases == outputs:
            return _KERNEL_AND_BIAS
        case [(_,), _] if len(set(shapes)) == 1 and any(map(_NORM_NAME.search, names)):
            return _SCALE_AND_SHIFT
        case [(_,), _, _, _] if len(set(shapes)) == 1:
            return PARTS["BatchNormalization"]
    return None
