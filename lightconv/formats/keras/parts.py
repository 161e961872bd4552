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
    "LocallyConnected1D": _KERNEL_AND_BIAS,
    "LocallyConnected2D": _KERNEL_AND_BIAS,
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

FLOAT8_STATE = tuple(
    f"{subject}_{statistic}"
    for subject in ("inputs", "kernel", "outputs_grad")
    for statistic in ("scale", "amax_history")
)
"""What follows the weights of a layer that computes in float8. Its kernel keeps its precision."""
_QUANTIZABLE = ("Dense", "EinsumDense", "Embedding")
_CODE_TYPES = ("int8", "uint8")
_BESIDE_CODES = {
    1: ("{}_scale",),
    3: ("{}_scale", "{}_zero", "g_idx"),
    4: ("{}_scale", "{}_zero", "awq_scales", "g_idx"),
}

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


def expected(layer: Layer, *, unless_stated: bool) -> list[str]:
    """The parts that a layer has. `unless_stated` counts for those that a setting can turn off."""
    if own := _by_settings(layer):
        return [part for part, is_there in own.items() if is_there]
    return [
        part
        for part in PARTS.get(layer.kind, ())
        if part not in _SWITCHES or layer.settings.get(_SWITCHES[part], unless_stated)
    ]


def _by_settings(layer: Layer) -> dict[str, object]:
    """Whether it has each part, for a layer whose weights only its config tells."""
    match layer.kind, layer.settings:
        case _, {"rms_scaling": True}:
            return {"gamma": True}
        case "Attention" | "AdditiveAttention", {"use_scale": has_scale}:
            is_concat = layer.settings.get("score_mode") == "concat"
            return {"scale": has_scale, "concat_score_weight": is_concat}
        case "ReversibleEmbedding", {"tie_weights": is_tied}:
            return {"embeddings": True, "reverse_embeddings": not is_tied}
        case "TernaryDense", {"use_bias": has_bias}:
            return {"kernel": True, "bias": has_bias}
        case "STFTSpectrogram", {"mode": mode}:
            return {"real_kernel": mode != "imag", "imag_kernel": mode != "real"}
    return {}


def by_position(layer: Layer, weights: Sequence[Tensor]) -> Sequence[str] | None:
    """The parts that a layer's numbered weights are, or None if they cannot be told."""
    if layer.kind in _QUANTIZABLE and any(map(holds_codes, weights[:2])):
        return _of_quantized(layer, weights)
    parts = expected(layer, unless_stated=True)
    if layer.kind in _QUANTIZABLE and len(weights) > len(FLOAT8_STATE):
        parts += FLOAT8_STATE
    if len(weights) == len(parts) - 1 and "use_bias" not in layer.settings:
        parts = [part for part in parts if part != "bias"]
    elif len(weights) == 2 and "moving_mean" in parts and not layer.settings:
        parts = ["moving_mean", "moving_variance"]
    if len(parts) != len(weights):
        return None
    pairs = zip(parts, weights, strict=True)
    return parts if all(_is_real(w) or part == "count" for part, w in pairs) else None


def holds_codes(weight: Tensor) -> bool:
    """Whether it has the type and the rank of a quantized kernel or table."""
    return not _is_real(weight) and weight.dtype.name in _CODE_TYPES and len(weight.shape) > 1


def _is_real(weight: Tensor) -> bool:
    """Whether it was of floats in Keras. TensorFlow.js may have quantized it since."""
    return weight.dtype.is_float or weight.quantization is not None


def _of_quantized(layer: Layer, weights: Sequence[Tensor]) -> Sequence[str] | None:
    """The bias comes before the codes under GPTQ and AWQ, and else between them and the scales."""
    main = PARTS[layer.kind][0]
    if not holds_codes(weights[0]):
        parts = ["bias", main]
    elif len(weights) > 2 and weights[2].dtype.is_float:
        parts = [main, "bias"]
    else:
        parts = [main]
    others = _BESIDE_CODES.get(len(weights) - len(parts))
    if others is None or (layer.settings.get("use_bias") and "bias" not in parts):
        return None
    return [*parts, *(other.format(main) for other in others)]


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
    if not all(map(_is_real, weights)):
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
