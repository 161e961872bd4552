"""The weights of Keras's own layers, in the order in which each layer creates them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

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
_USUAL_NAMES = {
    kind: re.compile(rf"(?:^|_)(?:{words})(?:_?\d+)*$")
    for kind, words in {
        "Embedding": "emb|embed|embeddings?",
        "Dense": "dense|fc|linear|proj|projection|classifier|logits",
        "Conv2D": "conv|conv2d",
        "LayerNormalization": "ln|layer_?norm|layer_normalization|gn|group_?norm",
        "BatchNormalization": "bn|norm|batchnorm|batch_normalization",
    }.items()
}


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


def by_name_and_shapes(names: Iterable[str], weights: Sequence[Tensor]) -> Sequence[str] | None:
    """The parts of a layer whose class is not recorded, if a name and the shapes agree on them.

    `names` are what its author called it, such as `fc1`, `layernorm` or `token_emb`.
    """
    shapes = [weight.shape for weight in weights]
    if not all(weight.dtype.is_float for weight in weights):
        return None
    match shapes:
        case [(_, _)]:
            kind = "Embedding"
        case [(_, outputs), (biases,)] if biases == outputs:
            kind = "Dense"
        case [(_, _, _, outputs), (biases,)] if biases == outputs:
            kind = "Conv2D"
        case [(_,), _] if len(set(shapes)) == 1:
            kind = "LayerNormalization"
        case [(_,), _, _, _] if len(set(shapes)) == 1:
            kind = "BatchNormalization"
        case _:
            return None
    is_named_so = any(_USUAL_NAMES[kind].search(snake_case(name)) for name in names)
    return PARTS[kind] if is_named_so else None
