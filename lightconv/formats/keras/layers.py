"""Keras's layers as operations of the graph. A new one is a row of a table in `GROUPS`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from lightconv.core.role import Layer
from lightconv.formats.keras import functions
from lightconv.formats.keras.arguments import ACTIVATIONS, Arguments, authors_own, unread, whole
from lightconv.formats.keras.config import Config, Release, Settings, release_of, untupled
from lightconv.formats.keras.functions import FUNCTIONS, PREFIX, Row, always
from lightconv.graph import operations as ops
from lightconv.graph.shapes import UNSOUND

_MAY_HOLD_NO_LAYERS = re.compile(
    r"\w*Lambda|TensorFlowOpLayer|TextVectorization|\w*Attention|\w+Lookup|Hashing|Discretization"
)
_ACTIVATION_LAYERS = ("ReLU", "LeakyReLU", "ELU", "ThresholdedReLU", "Softmax", "Activation")
_SPECTRA = ("real", "imag", "stft", "angle", "psd", "magnitude", "log")

_OFTEN_REWRITTEN = {
    **dict.fromkeys(["LayerNormalization", "Normalization"], (2, 2)),
    "UnitNormalization": (2, 9),
    "GroupNormalization": (2, 11),
    "RMSNormalization": (3, 9),
}
"""Classes that many projects had their own versions of, with the release that brought Keras's."""
_MERGED_WITH_TENSORFLOWS = (2, 4)
"""Before it, the standalone Keras lacked those classes, and enlarged images from their corner."""
_CROPS_ONLY_IN_TRAINING = (3, 8)
_ZEROES_MASKED_ROWS = (3, 10)
_ZEROES_MASKED_ROWS_OF_ATTENTION = (3, 16)


class Translation(NamedTuple):
    operation: ops.Operation
    activation: ops.Activation | None = None
    unread: Mapping[str, object] | None = None


def translate(kind: str, settings: Settings, keras: Release) -> Translation:
    """What a layer computes. It is `Unknown` if it has no row, or does not fit its row."""
    reader = Arguments(settings, keras)
    with suppress(*UNSOUND, AttributeError, RecursionError):  # A setting may be of any type.
        operation = LAYERS[kind](reader)
        if _is_namesake(kind, settings, keras):
            reader.left["class"] = "the author's own"
        activation = _activation(reader, "activation")
        is_linear = activation == ACTIVATIONS["linear"]
        return Translation(operation, None if is_linear else activation, unread(reader.left))
    is_plain = kind.startswith(PREFIX) or _MAY_HOLD_NO_LAYERS.fullmatch(kind)
    return Translation(ops.Unknown(kind, is_opaque=not is_plain), unread=authors_own(settings))


def add_operations(layers: Iterable[Layer], model: Config | None) -> None:
    """Tell each of the `model`'s layers that has a config what that computes."""
    keras = release_of(model)
    for layer in layers:
        if layer.settings:
            layer.operation = translate(layer.kind, layer.settings, keras).operation


def _is_namesake(kind: str, settings: Settings, keras: Release) -> bool:
    """Whether it cannot be Keras's class of that name, which an `.h5` file does not say."""
    if kind not in _OFTEN_REWRITTEN:
        return False
    is_older = keras.version < _OFTEN_REWRITTEN[kind]
    is_standalone = bool(keras.backend) and keras.version < _MERGED_WITH_TENSORFLOWS
    return is_older or is_standalone or "axis" not in settings


def _activation(settings: Arguments, key: str) -> ops.Activation | None:
    """None if it is not stated. It may be a function, or a layer by its config or its class."""
    stated = settings.left.get(key)
    if isinstance(stated, dict) or stated in _ACTIVATION_LAYERS:
        config = stated if isinstance(stated, dict) else {"class_name": stated, "config": {}}
        if settings.of_inner(config)[0] in _ACTIVATION_LAYERS:
            settings.take(key)
            layer = _inner(settings, config)
            return layer if isinstance(layer, ops.Activation) else None
    return settings.activation(key)


def _window(settings: Arguments, rank: int, *, is_pool: bool = False) -> dict[str, Any]:
    kernel_size = settings.sizes("kernel_size", "pool_size", rank=rank)
    padding = settings.take("padding", default="valid").lower()
    stride = settings.sizes("strides", rank=rank, default=kernel_size if is_pool else 1)
    is_centred = not is_pool and set(stride) == {1} and all(size % 2 for size in kernel_size)
    if settings.keras.backend == "theano" and padding == "same" and not is_centred:
        settings.left["backend"] = "theano"  # It pads otherwise.
    return {
        "kernel_size": kernel_size,
        "stride": stride,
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


def _locally_connected(rank: int, settings: Arguments) -> ops.LocallyConnected:
    return ops.LocallyConnected(out_channels=settings.integer("filters"), **_window(settings, rank))


def _adaptive_pool(function: str, rank: int, settings: Arguments) -> ops.AdaptivePool:
    size = settings.sizes("output_size", rank=rank)
    return ops.AdaptivePool(function, size=size, channels_first=settings.channels_first)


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
        margins.append((sign * whole(before), sign * whole(after)))
    return ops.Pad(padding=tuple(margins), first_dim=2 if settings.channels_first else 1)


def _upsampling(rank: int, settings: Arguments) -> ops.Interpolate:
    mode, keras = str(settings.take("interpolation", default="nearest")), settings.keras
    is_from_corner = (
        mode == "bilinear" and keras.backend and keras.version < _MERGED_WITH_TENSORFLOWS
    )
    return ops.Interpolate(
        mode=mode,
        scale_factor=settings.sizes("size", "length", rank=rank),
        half_pixel_centers=not is_from_corner,
        channels_first=settings.channels_first,
    )


def _image_size(settings: Arguments) -> ops.Sizes:
    return (*settings.sizes("height"), *settings.sizes("width"))


def _random_crop(settings: Arguments) -> ops.Operation:
    if settings.keras.version >= _CROPS_ONLY_IN_TRAINING:
        return _only_in_training("RandomCrop", settings)
    if settings.keras.is_3 or settings.flag("training"):
        raise ValueError("it crops elsewhere")
    return ops.Interpolate(mode="bilinear", size=_image_size(settings), fit="crop")


def _norm(settings: Arguments, eps: float = 1e-3) -> dict[str, Any]:
    return {
        "eps": settings.number("epsilon", default=eps),
        "dims": settings.sizes("axis", default=-1),
    }


def _batch_norm(settings: Arguments) -> ops.BatchNorm:
    return ops.BatchNorm(
        momentum=1 - settings.number("momentum", default=0.99),
        training=settings.flag("training") and settings.take("trainable", default=True),
        **_norm(settings),
    )


def _standardize(settings: Arguments) -> ops.Standardize:
    return ops.Standardize(
        eps=None,
        dims=settings.sizes("axis", default=()),
        mean=settings.numbers("mean"),
        variance=settings.numbers("variance"),
        invert=settings.flag("invert"),
    )


def _softmax(settings: Arguments) -> ops.Activation:
    dims = settings.sizes("axis", default=-1)
    return ops.Activation(
        "softmax",
        dim=dims[0] if len(dims) == 1 else dims,
        zeroes_masked=settings.keras.version >= _ZEROES_MASKED_ROWS,
    )


def _dropout_rate(settings: Arguments, *keys: str) -> float | None:
    """That of a dropout within a layer, which has no twin if it is to be on at inference."""
    rate = settings.number(*keys, default=0)
    if rate and settings.left.get("training"):
        raise ValueError("it is random")
    return rate or None


def _recurrent(function: str, settings: Arguments) -> ops.Recurrent:
    units = settings.integer("units", "output_dim")
    reset_after = settings.flag("reset_after")  # It came with Keras 2.1.5.
    return ops.Recurrent(
        function,
        hidden_size=units,
        activation=_activation(settings, "activation"),
        gate_activation=_activation(settings, "recurrent_activation"),
        dropout=_dropout_rate(settings, "dropout", "dropout_W"),
        recurrent_dropout=_dropout_rate(settings, "recurrent_dropout", "dropout_U"),
        reset_after=reset_after if function == "gru" and units else None,
        **_of_sequences(settings),
    )


def _of_sequences(settings: Arguments) -> dict[str, Any]:
    keys = ("return_sequences", "return_state", "go_backwards", "stateful", "time_major")
    zeroes_masked = settings.flag("zero_output_for_mask")
    return {**{key: settings.flag(key) for key in keys}, "zeroes_masked": zeroes_masked}


def _cudnn(function: str, settings: Arguments) -> ops.Recurrent:
    return replace(
        _recurrent(function, settings),
        activation=ACTIVATIONS["tanh"],
        gate_activation=ACTIVATIONS["sigmoid"],
        reset_after=function == "gru" or None,
    )


def _conv_lstm(rank: int, settings: Arguments) -> ops.Recurrent:
    conv = _conv(rank, settings)
    return replace(_recurrent("conv_lstm", settings), hidden_size=conv.out_channels, conv=conv)


def _inner(settings: Arguments, value: object) -> ops.Operation:
    kind, inner = settings.of_inner(value)
    inner.left["training"] = settings.left.get("training")
    operation = LAYERS[kind](inner) if kind in LAYERS else ops.Unknown(kind, is_opaque=True)
    settings.left |= unread(inner.left)
    return operation


def _stacked(settings: Arguments) -> ops.Operation:
    cells = []
    for config in settings.take("cells"):
        cell = _inner(settings, config)
        if not isinstance(cell, ops.Recurrent):
            return cell
        cells.append(replace(cell, cell_name=str(config["config"].get("name"))))
    return replace(cells[-1], below=tuple(cells[:-1]) or None)


def _any_cell(settings: Arguments) -> ops.Operation:
    own = _of_sequences(settings)
    cell = _inner(settings, settings.take("cell"))
    return replace(cell, **own) if isinstance(cell, ops.Recurrent) else cell


def _bidirectional(settings: Arguments) -> ops.Operation:
    merge = str(settings.left.pop("merge_mode", "concat")).lower()
    given = settings.take("layer"), settings.take("backward_layer")
    settings.take(*settings.of_inner(given[0])[1].left.keys() - {"training"})  # They were copied.
    forward = _inner(settings, given[0])
    backward = _inner(settings, given[1]) if given[1] else forward
    if not isinstance(forward, ops.Recurrent):
        return forward
    if not isinstance(backward, ops.Recurrent):
        return backward
    zeroes = bool(forward.return_sequences)
    backward = replace(backward, go_backwards=not forward.go_backwards, zeroes_masked=zeroes)
    return replace(forward, backward=backward, merge=merge, zeroes_masked=zeroes)


def _of_attention(settings: Arguments) -> dict[str, Any]:
    return {
        "dropout": _dropout_rate(settings, "dropout"),
        "is_causal": settings.flag("causal") | settings.flag("use_causal_mask"),
        "need_weights": settings.flag("return_attention_scores"),
    }


def _multihead_attention(settings: Arguments) -> ops.MultiheadAttention:
    shared = _of_attention(settings)
    # Otherwise Keras 3 takes a shorter way, which spreads a masked row evenly.
    has_own_softmax = bool(shared["dropout"] or shared["need_weights"])
    return ops.MultiheadAttention(
        num_heads=settings.integer("num_heads", "num_query_heads"),
        num_key_heads=settings.integer("num_key_value_heads"),
        head_dim=settings.integer("key_dim", "head_dim"),
        value_dim=settings.integer("value_dim"),
        output_shape=settings.sizes("output_shape", default=()) or None,
        dims=settings.sizes("attention_axes", default=()) or None,
        sliding_window=settings.integer("sliding_window") or None,
        has_gate=settings.flag("use_gate"),
        zeroes_masked=has_own_softmax and settings.keras.version >= _ZEROES_MASKED_ROWS,
        **shared,
    )


def _attention(score: str, settings: Arguments) -> ops.Attention:
    del settings.left["use_scale"]  # Many projects have a class of this name, without it.
    return ops.Attention(
        score=str(settings.take("score_mode", default=score)),
        zeroes_masked=settings.keras.version >= _ZEROES_MASKED_ROWS_OF_ATTENTION,
        **_of_attention(settings),
    )


def _dot(settings: Arguments) -> ops.Dot:
    normalize = settings.flag("normalize")
    eps = 1e-7 if settings.keras.is_3 else 1e-6
    dims = settings.sizes("axes", rank=2)
    return ops.Dot(dims=dims, normalize=normalize, eps=eps if normalize else None)


def _ternary(settings: Arguments) -> ops.TernaryLinear:
    settings.take("units")  # The kernel tells it.
    return ops.TernaryLinear(threshold=settings.optional_number("threshold"))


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


def _reversible_embedding(settings: Arguments) -> ops.Operation:
    settings.take("tie_weights", "reverse_dtype")  # Its weights tell the first.
    table, soft_cap = _embedding(settings), settings.optional_number("logit_soft_cap")
    if settings.flag("reverse"):
        return ops.Unembedding(num_embeddings=table.num_embeddings, soft_cap=soft_cap)
    return table


def _category_encoding(settings: Arguments) -> ops.Operation:
    classes, mode = settings.sizes("num_tokens")[0], settings.take("output_mode")
    if mode == "one_hot":
        return ops.OneHot(num_classes=classes, replaces_single=True)
    return ops.CountTokens(num_classes=classes, is_binary={"multi_hot": True, "count": False}[mode])


def _discretization(settings: Arguments) -> ops.Bucketize:
    settings.take("num_bins", "epsilon")  # They count only while it adapts.
    boundaries = settings.numbers("bin_boundaries")
    if settings.take("output_mode", default="int") != "int" or not isinstance(boundaries, tuple):
        raise ValueError("it has no row")
    return ops.Bucketize(boundaries=boundaries)


def _spectrogram(settings: Arguments) -> ops.Spectrogram:
    settings.take("fft_length", "window", "periodic", "scaling")  # Its weights tell these.
    (length,) = settings.sizes("frame_length")
    settings.left |= {"kernel_size": length, "strides": settings.take("frame_step") or length // 2}
    window, mode = _conv(1, settings), settings.take("mode")
    if window.channels_first or mode not in _SPECTRA:
        raise ValueError("it has no row")
    return ops.Spectrogram(window=window, mode=mode, keeps_channels=settings.flag("expand_dims"))


def _mel_spectrogram(settings: Arguments) -> ops.MelSpectrogram:
    (n_fft,) = settings.sizes("fft_length")
    rate, top_db = settings.number("sampling_rate"), settings.number("top_db")
    return ops.MelSpectrogram(
        n_fft=n_fft,
        win_length=settings.integer("sequence_length") or n_fft,
        hop_length=settings.sizes("sequence_stride")[0],
        window={"hann": "hann", "hamming": "hamming"}[settings.take("window")],
        n_mels=settings.sizes("num_mel_bins")[0],
        sample_rate=rate,
        f_min=settings.number("min_freq"),
        f_max=settings.number("max_freq", default=rate // 2),
        power=settings.number("mag_exp"),
        top_db=top_db if settings.flag("power_to_db") else None,
        min_power=settings.number("min_power"),
        ref_power=settings.number("ref_power"),
    )


def _auto_contrast(settings: Arguments) -> ops.AutoContrast:
    low, high = map(float, settings.take("value_range"))
    if settings.channels_first:
        raise ValueError("it has no row")
    return ops.AutoContrast(low=low, high=high)


def _dropout(drops_channels: bool, settings: Arguments) -> ops.Dropout:
    has_shape = settings.left.get("noise_shape") is not None
    noise_shape = settings.free_sizes("noise_shape") if has_shape else None
    return ops.Dropout(
        p=settings.number("rate", default=0),
        drops_channels=drops_channels,
        channels_first=settings.channels_first,
        noise_shape=None if drops_channels else noise_shape,
        training=settings.flag("training"),
    )


def _only_in_training(kind: str, settings: Arguments) -> ops.Identity:
    # Keras 3 records the default of an augmentation's `training`, which is true.
    is_recorded = settings.keras.is_3 and kind in _AUGMENTATIONS
    if settings.flag("training") and not is_recorded and kind != "ActivityRegularization":
        raise ValueError("it is random")
    settings.left.clear()
    return ops.Identity(in_training=kind)


def _merge(settings: Arguments) -> ops.Operation:
    """Keras 1 had one class for all."""
    mode, axis = settings.take("mode"), settings.sizes("concat_axis", default=-1)
    dims = settings.sizes("dot_axes", rank=2, default=-1)
    if settings.take("layers"):
        raise ValueError("it joins the models that it holds")
    settings.take("mode_type", "output_shape_type", "output_mask_type")
    if mode in ("dot", "cos"):
        return ops.Dot(dims=dims, normalize=mode == "cos", eps=1e-6)
    words = {"sum": "add", "mul": "mul", "ave": "average", "max": "maximum"}
    return ops.Cat(dim=axis[0]) if mode == "concat" else ops.Elementwise(words[mode])


MERGES = {"Add": "add", "Subtract": "sub", "Multiply": "mul", "Average": "average"}
MERGES |= {"Maximum": "maximum", "Minimum": "minimum"}
_CELLS = {"LSTM": "lstm", "GRU": "gru", "SimpleRNN": "rnn"}
_RANDOM_CHANGES = """
Flip Rotation Zoom Contrast Brightness Translation Height Width ColorDegeneration ColorJitter
ElasticTransform Erasing GaussianBlur Grayscale Hue Invert Perspective Posterization Saturation
Sharpness Shear
"""
_AUGMENTATIONS = (
    *(f"Random{change}" for change in _RANDOM_CHANGES.split()),
    *("AugMix", "CutMix", "MixUp", "Mosaic", "RandAugment", "Equalization", "Solarization"),
    "RandomCrop",
)
_NOISES = ("GaussianNoise", "GaussianDropout", "AlphaDropout", "ActivityRegularization")


def _of_each_rank(
    kind: str, row: Callable[[int, Arguments], ops.Operation], most: int = 3
) -> dict[str, Row]:
    return {kind.format(rank): partial(row, rank) for rank in range(1, most + 1)}


GROUPS: dict[str, dict[str, Row]] = {
    "Products": {
        "Dense": lambda settings: ops.Linear(out_features=settings.integer("units", "output_dim")),
        "TernaryDense": _ternary,
        "EinsumDense": _einsum,
        "Dot": _dot,
        "Embedding": _embedding,
        "ReversibleEmbedding": _reversible_embedding,
    },
    "Convolutions": {
        **_of_each_rank("Conv{}D", _conv),
        **_of_each_rank("Convolution{}D", _conv),
        **_of_each_rank("AtrousConvolution{}D", _conv, most=2),
        **_of_each_rank("DepthwiseConv{}D", _depthwise, most=2),
        **_of_each_rank("SeparableConv{}D", _separable, most=2),
        **_of_each_rank("Conv{}DTranspose", _transposed),
        **_of_each_rank("LocallyConnected{}D", _locally_connected, most=2),
    },
    "Pooling": {
        **_of_each_rank("MaxPooling{}D", partial(_pool, ops.MaxPool)),
        **_of_each_rank("AveragePooling{}D", partial(_pool, ops.AvgPool)),
        **_of_each_rank("GlobalMaxPooling{}D", partial(_global_pool, "amax")),
        **_of_each_rank("GlobalAveragePooling{}D", partial(_global_pool, "mean")),
        **_of_each_rank("AdaptiveMaxPooling{}D", partial(_adaptive_pool, "adaptive_max_pool")),
        **_of_each_rank("AdaptiveAveragePooling{}D", partial(_adaptive_pool, "adaptive_avg_pool")),
    },
    "Normalisations": {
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
        "UnitNormalization": lambda settings: ops.Normalize(
            dims=settings.sizes("axis", default=-1), eps=1e-12 if settings.keras.is_3 else 1e-6
        ),
    },
    "Sequences": {
        **{kind: partial(_recurrent, function) for kind, function in _CELLS.items()},
        **{f"{kind}Cell": partial(_recurrent, function) for kind, function in _CELLS.items()},
        "CuDNNLSTM": partial(_cudnn, "lstm"),
        "CuDNNGRU": partial(_cudnn, "gru"),
        **_of_each_rank("ConvLSTM{}D", _conv_lstm),
        "StackedRNNCells": _stacked,
        "RNN": _any_cell,
        "Bidirectional": _bidirectional,
        "Masking": lambda settings: ops.Masking(
            mask_value=settings.number("mask_value", default=0)
        ),
    },
    "Attention": {
        "MultiHeadAttention": _multihead_attention,
        "GroupedQueryAttention": _multihead_attention,
        "Attention": partial(_attention, "dot"),
        "AdditiveAttention": partial(_attention, "additive"),
    },
    "Activations": {
        "Activation": lambda settings: _activation(settings, "activation") or ACTIVATIONS["linear"],
        "ReLU": functions.relu,
        "LeakyReLU": partial(functions.leaky_relu, 0.3),
        "ELU": partial(functions.with_alpha, "elu"),
        "ThresholdedReLU": lambda settings: ops.Activation(
            "relu", threshold=settings.number("theta", default=1)
        ),
        "Softmax": _softmax,
        "PReLU": lambda settings: ops.Prelu(
            shared_dims=settings.sizes("shared_axes", default=()) or None
        ),
    },
    "Merging": {
        **{kind: always(ops.Elementwise(function)) for kind, function in MERGES.items()},
        "Concatenate": lambda settings: ops.Cat(dim=settings.dim(default=-1)),
        "Merge": _merge,
    },
    "Reshaping": {
        "Flatten": lambda settings: ops.Flatten(moves_channels_last=settings.channels_first),
        "Reshape": lambda settings: ops.Reshape(shape=(None, *settings.sizes("target_shape"))),
        "Permute": lambda settings: ops.Permute(dims=(0, *settings.sizes("dims"))),
        "RepeatVector": lambda settings: ops.RepeatVector(steps=settings.sizes("n")[0]),
        **_of_each_rank("ZeroPadding{}D", partial(_margins, "padding", 1)),
        **_of_each_rank("Cropping{}D", partial(_margins, "cropping", -1)),
        **_of_each_rank("UpSampling{}D", _upsampling),
        "Identity": always(ops.Identity()),
    },
    "Preprocessing": {
        "Rescaling": lambda settings: ops.Rescale(
            scale=settings.numbers("scale") or 0.0, offset=settings.numbers("offset") or 0.0
        ),
        "Normalization": _standardize,
        "Resizing": lambda settings: functions.resize(_image_size(settings), settings),
        "CenterCrop": lambda settings: ops.CenterCrop(
            size=_image_size(settings), channels_first=settings.channels_first
        ),
        "CategoryEncoding": _category_encoding,
        "Discretization": _discretization,
        "AutoContrast": _auto_contrast,
        "STFTSpectrogram": _spectrogram,
        "MelSpectrogram": _mel_spectrogram,
    },
    "Dropout": {
        "Dropout": partial(_dropout, False),
        **_of_each_rank("SpatialDropout{}D", lambda rank, settings: _dropout(True, settings)),
    },
    "Only in training, and left out": {
        **{kind: partial(_only_in_training, kind) for kind in (*_NOISES, *_AUGMENTATIONS)},
        "RandomCrop": _random_crop,
    },
}

LAYERS: dict[str, Row] = {
    **{kind: row for rows in GROUPS.values() for kind, row in rows.items()},
    **{PREFIX + name: row for name, row in FUNCTIONS.items()},
}
