"""Keras's layers as operations of the graph. A new one is a row of `LAYERS`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from lightconv.core.role import Layer
from lightconv.formats.keras.config import Config, Settings, describe, untupled
from lightconv.formats.keras.parts import snake_case
from lightconv.graph import operations as ops
from lightconv.graph.shapes import UNSOUND

_NO_EFFECT = re.compile(
    r"name|trainable|dtype|autocast|seed|sparse|ragged|optional|use_bias|center|scale|fused"
    r"|batch_(?:input_)?shape|input_(?:dim|length|dtype)|dim_ordering|noise_shape|synchronized"
    r"|(?:\w+_)?(?:initializer|regularizer|constraint|init)|(?:recurrent_)?dropout(?:_[WU])?"
    r"|implementation|consume_less|unroll|unit_forget_bias|use_cudnn|zero_output_for_mask"
    r"|(?:query|key|value)_shape|function|layers|renorm_\w+|cell"
)
"""Settings that change no result at inference, or that the layer's weights tell, and code."""
_MAY_HOLD_NO_LAYERS = re.compile(
    r"\w*Lambda|TensorFlowOpLayer|TextVectorization|\w*Attention|\w+Lookup|Hashing|Discretization"
)

_ACTIVATIONS = {
    **{name: ops.Activation(name) for name in ("relu", "relu6", "elu", "selu", "celu", "gelu")},
    **{name: ops.Activation(name) for name in ("sigmoid", "tanh", "softplus", "softsign")},
    **{name: ops.Activation(name) for name in ("silu", "mish", "hard_sigmoid")},
    **{name: ops.Activation(name, dim=-1) for name in ("softmax", "log_softmax")},
    "linear": ops.Activation("identity"),
    "swish": ops.Activation("silu"),
    "exponential": ops.Activation("exp"),
    "leaky_relu": ops.Activation("leaky_relu", negative_slope=0.2),
    "hard_silu": ops.Activation("hardswish"),
    "hard_swish": ops.Activation("hardswish"),
    "hard_tanh": ops.Activation("hardtanh", min_val=-1.0, max_val=1.0),
    "log_sigmoid": ops.Activation("logsigmoid"),
}


class Translation(NamedTuple):
    operation: ops.Operation
    activation: ops.Activation | None = None
    unread: Mapping[str, object] | None = None


class Arguments:
    """A layer's settings. One that has the wrong type raises, and one that no row takes is left."""

    def __init__(self, settings: Settings, *, is_keras_3: bool) -> None:
        self.left = dict(settings)
        self.is_keras_3 = is_keras_3

    def take(self, *keys: str, default: Any = None) -> Any:
        """The value under the first of these names that has one."""
        values = [untupled(self.left.pop(key, None)) for key in keys]
        return next((value for value in values if value is not None), default)

    def integer(self, *keys: str) -> int | None:
        value = self.take(*keys)
        return None if value is None else _whole(value)

    def number(self, *keys: str, default: float | None = None) -> float:
        return float(self.take(*keys, default=default))

    def flag(self, key: str) -> bool:
        return bool(self.take(key))

    def sizes(self, *keys: str, rank: int = 1, default: Any = None) -> ops.Sizes:
        """A list of whole numbers. One alone stands for `rank` equal ones."""
        value = self.take(*keys, default=default)
        return (
            tuple(map(_whole, value))
            if isinstance(value, list | tuple)
            else (_whole(value),) * rank
        )

    def numbers(self, key: str) -> float | tuple[float, ...] | None:
        value = self.take(key)
        if isinstance(value, list):
            return tuple(map(float, value))
        return None if value is None else float(value)

    def activation(self, key: str) -> ops.Activation | None:
        """None if it is not stated. Keras serializes any but its own as an object."""
        if key not in self.left:
            return None
        name = self.take(key, default="linear")
        if name == "hard_sigmoid" and self.is_keras_3:
            return ops.Activation("hardsigmoid")
        if isinstance(name, str):
            return _ACTIVATIONS.get(name) or ops.Activation(name)
        return ops.Activation("custom")

    @property
    def channels_first(self) -> bool:
        return bool(self.take("data_format") == "channels_first")

    def of_inner(self, value: object) -> tuple[str, Arguments]:
        """The class and the settings of a layer or a cell that it holds."""
        inner = describe(value, "")
        return inner.kind, Arguments(inner.settings, is_keras_3=self.is_keras_3)


def translate(kind: str, settings: Settings, *, is_keras_3: bool) -> Translation:
    """What a layer computes. It is `Unknown` if it has no row, or does not fit its row."""
    reader = Arguments(settings, is_keras_3=is_keras_3)
    with suppress(*UNSOUND, AttributeError, RecursionError):  # A setting may be of any type.
        operation = LAYERS[kind](reader)
        activation = reader.activation("activation")
        is_linear = activation == _ACTIVATIONS["linear"]
        return Translation(operation, None if is_linear else activation, _unread(reader.left))
    is_plain = kind.startswith("ops.") or _MAY_HOLD_NO_LAYERS.fullmatch(kind)
    simple = {key: value for key, value in settings.items() if not isinstance(value, dict)}
    return Translation(ops.Unknown(kind, is_opaque=not is_plain), unread=_unread(simple))


def add_operations(layers: Iterable[Layer], model: Config | None) -> None:
    """Tell each of the `model`'s layers that has a config what that computes."""
    is_new = is_keras_3(model)
    for layer in layers:
        if layer.settings:
            layer.operation = translate(layer.kind, layer.settings, is_keras_3=is_new).operation


def is_keras_3(model: Config | None) -> bool:
    """Only its inputs have a `batch_shape`."""
    return any(
        "batch_shape" in one.layer.settings for one in (model.descendants() if model else ())
    )


def function_kind(name: str) -> str:
    """The kind of a layer that is one function, as TensorFlow's `math.add` or Keras's `Add`."""
    return "ops." + snake_case(name.rpartition(".")[2]).removeprefix("reduce_")


def _unread(settings: Settings) -> dict[str, object]:
    """Those that are off or absent leave a layer as it is by default."""
    stated = (key for key, value in settings.items() if value and not _has_no_effect(key))
    return {key: settings[key] for key in stated}


@lru_cache
def _has_no_effect(key: str) -> bool:
    return _NO_EFFECT.fullmatch(key) is not None


def _whole(value: object) -> int:
    if not isinstance(value, int) or abs(value) >> 48:
        raise TypeError("it is no size")
    return value


def _window(settings: Arguments, rank: int, *, is_pool: bool = False) -> dict[str, Any]:
    kernel_size = settings.sizes("kernel_size", "pool_size", rank=rank)
    padding = settings.take("padding", default="valid")
    return {
        "kernel_size": kernel_size,
        "stride": settings.sizes("strides", rank=rank, default=kernel_size if is_pool else 1),
        "dilation": settings.sizes("dilation_rate", "atrous_rate", rank=rank, default=1),
        "padding": {"same": "same", "valid": "valid", "causal": "causal"}[padding],
        "channels_first": settings.channels_first,
    }


def _conv(rank: int, settings: Arguments) -> ops.Conv:
    filters, groups = settings.integer("filters"), settings.integer("groups") or 1
    return ops.Conv(out_channels=filters, groups=groups, **_window(settings, rank))


def _depthwise(rank: int, settings: Arguments) -> ops.Conv:
    settings.take("groups")
    multiplier = settings.integer("depth_multiplier") or 1
    return ops.Conv(groups=None, depth_multiplier=multiplier, **_window(settings, rank))


def _separable(rank: int, settings: Arguments) -> ops.SeparableConv:
    settings.take("groups")
    return ops.SeparableConv(
        out_channels=settings.integer("filters"),
        depth_multiplier=settings.integer("depth_multiplier") or 1,
        **_window(settings, rank),
    )


def _transposed(rank: int, settings: Arguments) -> ops.ConvTranspose:
    settings.take("groups")
    has_padding = settings.left.get("output_padding") is not None
    return ops.ConvTranspose(
        out_channels=settings.integer("filters"),
        output_padding=settings.sizes("output_padding", rank=rank) if has_padding else None,
        **_window(settings, rank),
    )


def _pool(kind: type[ops.Window], rank: int, settings: Arguments) -> ops.Window:
    return kind(**_window(settings, rank, is_pool=True))


def _global_pool(function: str, rank: int, settings: Arguments) -> ops.Reduce:
    first = 2 if settings.channels_first else 1
    dims = tuple(range(first, first + rank))
    return ops.Reduce(function, dims=dims, keepdim=settings.flag("keepdims"))


def _margins(key: str, sign: int, rank: int, settings: Arguments) -> ops.Pad:
    stated = settings.take(key)
    margins = []
    for margin in [stated] * rank if rank == 1 or isinstance(stated, int) else stated:
        before, after = (margin, margin) if isinstance(margin, int) else untupled(margin)
        margins.append((sign * _whole(before), sign * _whole(after)))
    return ops.Pad(padding=tuple(margins), first_dim=2 if settings.channels_first else 1)


def _upsampling(rank: int, settings: Arguments) -> ops.Interpolate:
    return ops.Interpolate(
        mode=str(settings.take("interpolation", default="nearest")),
        scale_factor=settings.sizes("size", "length", rank=rank),
        channels_first=settings.channels_first,
    )


def _resizing(settings: Arguments) -> ops.Interpolate:
    settings.take("fill_mode", "fill_value")  # They count only with `pad_to_aspect_ratio`.
    return ops.Interpolate(
        mode=str(settings.take("interpolation", default="bilinear")),
        size=(*settings.sizes("height"), *settings.sizes("width")),
        channels_first=settings.channels_first,
    )


def _norm(settings: Arguments, eps: float = 1e-3) -> dict[str, Any]:
    return {
        "eps": settings.number("epsilon", default=eps),
        "dims": settings.sizes("axis", default=-1),
    }


def _batch_norm(settings: Arguments) -> ops.BatchNorm:
    return ops.BatchNorm(momentum=1 - settings.number("momentum", default=0.99), **_norm(settings))


def _standardize(settings: Arguments) -> ops.Standardize:
    return ops.Standardize(
        eps=None,
        dims=settings.sizes("axis", default=()),
        mean=settings.numbers("mean"),
        variance=settings.numbers("variance"),
        invert=settings.flag("invert"),
    )


def _relu(settings: Arguments) -> ops.Activation:
    slope, threshold = (settings.number(key, default=0) for key in ("negative_slope", "threshold"))
    bound = None if settings.left.get("max_value") is None else settings.number("max_value")
    if not (slope or threshold) and bound in (None, 6):
        return _ACTIVATIONS["relu6" if bound else "relu"]
    return ops.Activation(
        "relu", negative_slope=slope or None, max_val=bound, threshold=threshold or None
    )


def _recurrent(function: str, settings: Arguments) -> ops.Recurrent:
    units = settings.integer("units", "output_dim")
    reset_after = settings.flag("reset_after")  # It came with Keras 2.1.5.
    return ops.Recurrent(
        function,
        hidden_size=units,
        activation=settings.activation("activation"),
        gate_activation=settings.activation("recurrent_activation"),
        reset_after=reset_after if function == "gru" and units else None,
        **_of_sequences(settings),
    )


def _of_sequences(settings: Arguments) -> dict[str, Any]:
    keys = ("return_sequences", "return_state", "go_backwards", "stateful", "time_major")
    return {key: settings.flag(key) for key in keys}


def _cudnn(function: str, settings: Arguments) -> ops.Recurrent:
    return replace(
        _recurrent(function, settings),
        activation=_ACTIVATIONS["tanh"],
        gate_activation=_ACTIVATIONS["sigmoid"],
        reset_after=function == "gru" or None,
    )


def _conv_lstm(rank: int, settings: Arguments) -> ops.Recurrent:
    conv = _conv(rank, settings)
    return replace(_recurrent("conv_lstm", settings), hidden_size=conv.out_channels, conv=conv)


def _inner(settings: Arguments, value: object) -> ops.Operation:
    kind, inner = settings.of_inner(value)
    operation = LAYERS[kind](inner) if kind in LAYERS else ops.Unknown(kind, is_opaque=True)
    settings.left |= _unread(inner.left)
    return operation


def _stacked(settings: Arguments) -> ops.Operation:
    cells = [_inner(settings, cell) for cell in settings.take("cells")]
    known = [cell for cell in cells if isinstance(cell, ops.Recurrent)]
    if len(known) < len(cells):
        return next(cell for cell in cells if cell not in known)
    return replace(known[-1], below=tuple(known[:-1]) or None)


def _any_cell(settings: Arguments) -> ops.Operation:
    own = _of_sequences(settings)
    cell = _inner(settings, settings.take("cell"))
    return replace(cell, **own) if isinstance(cell, ops.Recurrent) else cell


def _bidirectional(settings: Arguments) -> ops.Operation:
    merge = str(settings.left.get("merge_mode", "concat")).lower()
    given = settings.take("layer"), settings.take("backward_layer")
    settings.left.clear()  # The rest are its inner layer's.
    forward = _inner(settings, given[0])
    backward = _inner(settings, given[1]) if given[1] else forward
    if not isinstance(forward, ops.Recurrent):
        return forward
    if not isinstance(backward, ops.Recurrent):
        return backward
    backward = replace(backward, go_backwards=not forward.go_backwards)
    return replace(forward, backward=backward, merge=merge)


def _attention(settings: Arguments) -> ops.MultiheadAttention:
    return ops.MultiheadAttention(
        num_heads=settings.integer("num_heads"),
        head_dim=settings.integer("key_dim"),
        value_dim=settings.integer("value_dim"),
        output_shape=settings.sizes("output_shape", default=()) or None,
        dims=settings.sizes("attention_axes", default=()) or None,
        dropout=settings.number("dropout", default=0) or None,
        sliding_window=settings.integer("sliding_window") or None,
        is_causal=settings.flag("use_causal_mask"),
    )


def _einsum(settings: Arguments) -> ops.Einsum:
    settings.take("output_shape")  # The kernel tells it.
    bias_dims = settings.take("bias_axes")
    return ops.Einsum(
        equation=settings.take("equation").strip(), bias_dims=bias_dims and str(bias_dims)
    )


def _embedding(settings: Arguments) -> ops.Embedding:
    return ops.Embedding(
        num_embeddings=settings.integer("input_dim"),
        embedding_dim=settings.integer("output_dim"),
        mask_zero=settings.flag("mask_zero"),
    )


def _dropout(drops_channels: bool, settings: Arguments) -> ops.Dropout:
    settings.take("data_format")
    return ops.Dropout(p=settings.number("rate", default=0), drops_channels=drops_channels)


def _only_in_training(settings: Arguments) -> ops.Identity:
    settings.left.clear()
    return ops.Identity()


def _merge(settings: Arguments) -> ops.Operation:
    """Keras 1 had one class for all."""
    mode, axis = settings.take("mode"), settings.sizes("concat_axis", default=-1)
    dims = settings.sizes("dot_axes", rank=2, default=-1)
    settings.take("mode_type", "output_shape_type", "output_mask_type")
    if mode in ("dot", "cos"):
        return ops.Dot(dims=dims, normalize=mode == "cos")
    functions = {"sum": "add", "mul": "mul", "ave": "average", "max": "maximum"}
    return ops.Cat(dim=axis[0]) if mode == "concat" else ops.Elementwise(functions[mode])


def _slice(settings: Arguments) -> ops.Slice:
    def entry(value: Any) -> Any:
        match value:
            case {"class_name": "__ellipsis__"}:
                return ...
            case {"config": {"start": _} as bounds} | ({"start": _} as bounds):
                parts = [bounds[key] for key in ("start", "stop", "step")]
                return slice(*(part and _whole(part) for part in parts))
        return None if value is None else _whole(value)

    index = settings.take("slice_spec", "key", "argument_1")
    return ops.Slice(index=tuple(map(entry, index if isinstance(index, list) else [index])))


def _reshape(settings: Arguments) -> ops.Reshape:
    sizes = settings.take("shape", "newshape")
    return ops.Reshape(
        shape=tuple(_whole(size) if isinstance(size, int) else None for size in sizes)
    )


def _reduce(function: str, settings: Arguments) -> ops.Reduce:
    return ops.Reduce(function, dims=settings.sizes("axis"), keepdim=settings.flag("keepdims"))


def _always(operation: ops.Operation) -> Callable[[Arguments], ops.Operation]:
    return lambda settings: operation


_MERGES = {"Add": "add", "Subtract": "sub", "Multiply": "mul", "Average": "average"}
_MERGES |= {"Maximum": "maximum", "Minimum": "minimum"}
_FUNCTIONS = {
    **{
        name: name for name in ("add", "abs", "exp", "log", "sqrt", "rsqrt", "square", "sin", "cos")
    },
    **{name: name for name in ("maximum", "minimum", "pow", "logical_and", "logical_or", "where")},
    **dict.fromkeys(["divide", "truediv", "true_divide"], "div"),
    "subtract": "sub",
    "multiply": "mul",
    "negative": "neg",
    "power": "pow",
    "equal": "eq",
    "not_equal": "ne",
}
_REDUCTIONS = {
    "mean": "mean",
    "sum": "sum",
    "max": "amax",
    "min": "amin",
    "any": "any",
    "all": "all",
}
_CELLS = {"LSTM": "lstm", "GRU": "gru", "SimpleRNN": "rnn"}
_AUGMENTATIONS = ("Flip", "Rotation", "Zoom", "Contrast", "Brightness", "Translation")
_NOISES = ("GaussianNoise", "GaussianDropout", "AlphaDropout", "ActivityRegularization")
_OF_EACH_RANK: dict[str, Callable[[int, Arguments], ops.Operation]] = {
    "Conv{}D": _conv,
    "Convolution{}D": _conv,
    "AtrousConvolution{}D": _conv,
    "DepthwiseConv{}D": _depthwise,
    "SeparableConv{}D": _separable,
    "Conv{}DTranspose": _transposed,
    "ConvLSTM{}D": _conv_lstm,
    "MaxPooling{}D": partial(_pool, ops.MaxPool),
    "AveragePooling{}D": partial(_pool, ops.AvgPool),
    "GlobalMaxPooling{}D": partial(_global_pool, "amax"),
    "GlobalAveragePooling{}D": partial(_global_pool, "mean"),
    "ZeroPadding{}D": partial(_margins, "padding", 1),
    "Cropping{}D": partial(_margins, "cropping", -1),
    "UpSampling{}D": _upsampling,
    "SpatialDropout{}D": lambda rank, settings: _dropout(True, settings),
}

LAYERS: dict[str, Callable[[Arguments], ops.Operation]] = {
    **{
        kind.format(rank): partial(row, rank)
        for kind, row in _OF_EACH_RANK.items()
        for rank in (1, 2, 3)
    },
    # Products.
    "Dense": lambda settings: ops.Linear(out_features=settings.integer("units", "output_dim")),
    "EinsumDense": _einsum,
    "Embedding": _embedding,
    "MultiHeadAttention": _attention,
    "Dot": lambda settings: ops.Dot(
        dims=settings.sizes("axes", rank=2), normalize=settings.flag("normalize")
    ),
    # Normalisations.
    **dict.fromkeys(
        ["BatchNormalization", "BatchNormalizationV1", "SyncBatchNormalization"], _batch_norm
    ),
    "LayerNormalization": lambda settings: ops.LayerNorm(
        rms_scaling=settings.flag("rms_scaling"), **_norm(settings)
    ),
    "GroupNormalization": lambda settings: ops.GroupNorm(
        num_groups=settings.integer("groups"), **_norm(settings)
    ),
    "RMSNormalization": lambda settings: ops.RmsNorm(**_norm(settings, eps=1e-6)),
    "Normalization": _standardize,
    "UnitNormalization": lambda settings: ops.Normalize(dims=settings.sizes("axis", default=-1)),
    # Sequences.
    **{kind: partial(_recurrent, function) for kind, function in _CELLS.items()},
    **{f"{kind}Cell": partial(_recurrent, function) for kind, function in _CELLS.items()},
    "CuDNNLSTM": partial(_cudnn, "lstm"),
    "CuDNNGRU": partial(_cudnn, "gru"),
    "StackedRNNCells": _stacked,
    "RNN": _any_cell,
    "Bidirectional": _bidirectional,
    "Masking": lambda settings: ops.Masking(mask_value=settings.number("mask_value", default=0)),
    # Functions of each element.
    "Activation": lambda settings: settings.activation("activation") or _ACTIVATIONS["linear"],
    "ReLU": _relu,
    "LeakyReLU": lambda settings: ops.Activation(
        "leaky_relu", negative_slope=settings.number("negative_slope", "alpha", default=0.3)
    ),
    "ELU": lambda settings: ops.Activation("elu", alpha=settings.number("alpha", default=1)),
    "ThresholdedReLU": lambda settings: ops.Activation(
        "relu", threshold=settings.number("theta", default=1)
    ),
    "Softmax": lambda settings: ops.Activation("softmax", dim=settings.integer("axis")),
    "PReLU": lambda settings: ops.Prelu(
        shared_dims=settings.sizes("shared_axes", default=()) or None
    ),
    "Rescaling": lambda settings: ops.Rescale(
        scale=settings.numbers("scale") or 0.0, offset=settings.numbers("offset") or 0.0
    ),
    **{kind: _always(ops.Elementwise(function)) for kind, function in _MERGES.items()},
    "Merge": _merge,
    "Dropout": partial(_dropout, False),
    **dict.fromkeys(["Identity", *_NOISES], _only_in_training),
    **{f"Random{change}": _only_in_training for change in _AUGMENTATIONS},
    # Moving elements.
    "Flatten": lambda settings: ops.Flatten(moves_channels_last=settings.channels_first),
    "Reshape": lambda settings: ops.Reshape(shape=(None, *settings.sizes("target_shape"))),
    "Permute": lambda settings: ops.Permute(dims=(0, *settings.sizes("dims"))),
    "Concatenate": lambda settings: ops.Cat(dim=settings.sizes("axis", default=-1)[0]),
    "RepeatVector": lambda settings: ops.RepeatVector(steps=settings.sizes("n")[0]),
    "Resizing": _resizing,
    # The functions that a model was built with, under the names of `function_kind`.
    **{f"ops.{name}": _always(ops.Elementwise(word)) for name, word in _FUNCTIONS.items()},
    **{f"ops.{name}": partial(_reduce, word) for name, word in _REDUCTIONS.items()},
    **{f"ops.{name}": _always(_ACTIVATIONS[name]) for name in ("relu", "relu6", "sigmoid", "tanh")},
    **dict.fromkeys(["ops.getitem", "ops.get_item"], _slice),
    **dict.fromkeys(
        ["ops.concat", "ops.concatenate"],
        lambda settings: ops.Cat(dim=settings.sizes("axis", default=0)[0]),
    ),
    "ops.reshape": _reshape,
    "ops.transpose": lambda settings: ops.Permute(dims=settings.sizes("perm", "axes")),
    "ops.expand_dims": lambda settings: ops.Unsqueeze(dim=settings.sizes("axis")[0]),
    "ops.squeeze": lambda settings: ops.Squeeze(dims=settings.sizes("axis", default=()) or None),
    "ops.cast": lambda settings: ops.Cast(dtype=str(settings.take("dtype"))),
    "ops.one_hot": lambda settings: ops.OneHot(
        num_classes=settings.integer("depth", "num_classes"),
        dim=settings.sizes("axis", default=-1)[0],
    ),
    "ops.matmul": lambda settings: ops.Matmul(
        transposes_input=settings.flag("transpose_a"), transposes_other=settings.flag("transpose_b")
    ),
    "ops.shape": _always(ops.Size()),
}
