"""Each of Keras's layers and functions, over the settings that change a value.

A case is a function of `L`, which is `keras.layers` of either version, and of its inputs.
"""

import inspect
from itertools import product
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from lightconv.formats.keras.arguments import ACTIVATIONS
from lightconv.formats.keras.layers import GROUPS

SEQUENCE, IMAGE, VOLUME, VECTOR = (7, 5), (9, 6, 4), (5, 6, 7, 2), (5,)
MAPS = {1: SEQUENCE, 2: IMAGE, 3: VOLUME}
TOKENS = ("int32", 7)
FIRST = {"data_format": "channels_first"}


class Case(NamedTuple):
    build: object
    shapes: tuple
    only: int = 0
    """The one major version of Keras that has it, if not both."""
    tolerance: float = 2e-5


CASES = {}


def case(name, *shapes, **settings):
    def register(build):
        CASES[name] = Case(build, shapes, **settings)
        return build

    return register


def each(name, shape, kind, *variants, **settings):
    """A layer of one input, once for each dict of its settings."""

    def build(L, x):
        return [getattr(L, kind)(**variant)(x) for variant in variants or [{}]]

    case(name, shape, **settings)(build)


def grid(**choices):
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def free(shape):
    return (*[None] * (len(shape) - 1), shape[-1])


def windows(rank, **more):
    sizes = [(3, 2, 4)[:rank], 1, 4]
    # Without oneDNN, TensorFlow's Conv3D shifts a window that is two less than its stride.
    steps = [1, (2, 3)[:rank], 3] if rank < 3 else [1, (2, 1, 2)]
    return grid(kernel_size=sizes, strides=steps, padding=["same", "valid"], **more)


for rank, fixed in MAPS.items():
    for suffix, shape in (("", fixed), (" of any size", free(fixed))):
        dilated = grid(kernel_size=[2], dilation_rate=[3], padding=["same", "valid"], filters=[3])
        plain = [*windows(rank, filters=[3]), *dilated]
        each(f"Conv{rank}D{suffix}", shape, f"Conv{rank}D", *plain)
        each(f"Conv{rank}DTranspose{suffix}", shape, f"Conv{rank}DTranspose", *plain[:-2])
        pools = grid(
            pool_size=[2, 3, (4, 1, 2)[:rank]], strides=[None, 1, 2], padding=["same", "valid"]
        )
        each(f"MaxPooling{rank}D{suffix}", shape, f"MaxPooling{rank}D", *pools)
        each(f"AveragePooling{rank}D{suffix}", shape, f"AveragePooling{rank}D", *pools)
        if rank < 3:
            square = grid(kernel_size=[3, 2], strides=[1, 2], padding=["same", "valid"])
            square = [{**one, "depth_multiplier": 1 + at % 3} for at, one in enumerate(square)]
            square += grid(kernel_size=[2], dilation_rate=[2], padding=["same"], use_bias=[False])
            each(f"DepthwiseConv{rank}D{suffix}", shape, f"DepthwiseConv{rank}D", *square)
            separable = [{**one, "filters": 3, "activation": "relu"} for one in square]
            each(f"SeparableConv{rank}D{suffix}", shape, f"SeparableConv{rank}D", *separable)
    for kind in (f"GlobalMaxPooling{rank}D", f"GlobalAveragePooling{rank}D"):
        each(kind, fixed, kind, {}, {"keepdims": True}, FIRST)
    for kind in (f"AdaptiveMaxPooling{rank}D", f"AdaptiveAveragePooling{rank}D"):
        each(kind, fixed, kind, {"output_size": (3, 4, 2)[:rank] if rank > 1 else 3}, only=3)
    margins = [1, (1, 2) if rank == 1 else ((1, 2), (0, 1), (2, 0))[:rank]]
    each(f"ZeroPadding{rank}D", fixed, f"ZeroPadding{rank}D", *grid(padding=margins))
    each(f"Cropping{rank}D", fixed, f"Cropping{rank}D", *grid(cropping=margins))
    factors = [2, (3, 1, 2)[:rank] if rank > 1 else 3]
    each(f"UpSampling{rank}D", fixed, f"UpSampling{rank}D", *grid(size=factors))
    each(f"SpatialDropout{rank}D", fixed, f"SpatialDropout{rank}D", {"rate": 0.3})
    variants = grid(
        filters=[3],
        kernel_size=[(3, 2, 1)[:rank]],
        strides=[1, 2],
        padding=["same", "valid"],
        return_sequences=[True],
    )
    variants += [
        {"filters": 2, "kernel_size": 2, "go_backwards": True, "return_state": True},
        {"filters": 2, "kernel_size": 1, "activation": "relu", "use_bias": False},
    ]
    each(f"ConvLSTM{rank}D", (3, *fixed), f"ConvLSTM{rank}D", *variants)

each(
    "causal",
    SEQUENCE,
    "Conv1D",
    *grid(filters=[3], kernel_size=[3], padding=["causal"], dilation_rate=[1, 2]),
)
each(
    "groups",
    IMAGE,
    "Conv2D",
    *grid(filters=[6], kernel_size=[3], groups=[2], use_bias=[False, True]),
)
each(
    "output_padding",
    IMAGE,
    "Conv2DTranspose",
    *grid(
        filters=[3], kernel_size=[3], strides=[2], padding=["same", "valid"], output_padding=[0, 1]
    ),
    {"filters": 3, "kernel_size": 4, "strides": 3, "padding": "same", "output_padding": 1},
)
each(
    "channels first",
    IMAGE,
    "Conv2D",
    {"filters": 3, "kernel_size": 2, "padding": "same", **FIRST},
    only=3,
)
each("pool with channels first", IMAGE, "MaxPooling2D", {"padding": "same", **FIRST}, only=3)
each("padding with channels first", IMAGE, "ZeroPadding2D", {"padding": (1, 2), **FIRST})
each(
    "LocallyConnected1D",
    SEQUENCE,
    "LocallyConnected1D",
    *grid(filters=[3], kernel_size=[3], strides=[1, 2]),
    only=2,
)
each(
    "LocallyConnected2D",
    IMAGE,
    "LocallyConnected2D",
    *grid(filters=[3], kernel_size=[(3, 2)], strides=[(1, 2)]),
    only=2,
)

MODES = ["nearest", "bilinear", "bicubic", "lanczos3", "lanczos5"]
each("UpSampling2D modes", free(IMAGE), "UpSampling2D", *grid(size=[(2, 3)], interpolation=MODES))
SIZES = {"height": [4, 13], "width": [5, 8]}
each("Resizing", free(IMAGE), "Resizing", *grid(**SIZES, interpolation=MODES))
each("Resizing by crop", free(IMAGE), "Resizing", *grid(**SIZES, crop_to_aspect_ratio=[True]))
each(
    "Resizing by pad",
    IMAGE,
    "Resizing",
    *grid(**SIZES, pad_to_aspect_ratio=[True], fill_value=[0.0, 2.0]),
    only=3,
)
each(
    "Resizing with antialias",
    IMAGE,
    "Resizing",
    *grid(**SIZES, interpolation=MODES, antialias=[True]),
    only=3,
)
each(
    "Resizing's other modes",
    IMAGE,
    "Resizing",
    *grid(**SIZES, interpolation=["area", "gaussian", "mitchellcubic"]),
    only=2,
)
each("CenterCrop", IMAGE, "CenterCrop", *grid(**SIZES))
each(
    "Rescaling",
    IMAGE,
    "Rescaling",
    {"scale": 1 / 127.5, "offset": -1},
    {"scale": 0.3},
    {"scale": [1.0, 2.0, 3.0, 4.0], "offset": [0.0, 1.0, 0.0, 1.0]},
)
each(
    "Normalization",
    IMAGE,
    "Normalization",
    *grid(axis=[-1, (1, 3), None]),
    {"mean": [1.0, 2.0, 3.0, 4.0], "variance": [1.0, 0.5, 2.0, 3.0]},
    {"mean": 1.0, "variance": 4.0, "axis": None},
    {"mean": [1.0, 2.0, 3.0, 4.0], "variance": [2.0] * 4, "invert": True},
)
each(
    "Discretization",
    IMAGE,
    "Discretization",
    {"bin_boundaries": [-1.0, 0.0, 0.3]},
    {"bin_boundaries": list(np.linspace(-2, 2, 12))},
)
each(
    "CategoryEncoding",
    TOKENS,
    "CategoryEncoding",
    *grid(num_tokens=[7], output_mode=["multi_hot", "count"]),
)
each("one_hot", ("int32", 1), "CategoryEncoding", {"num_tokens": 7, "output_mode": "one_hot"})
each(
    "Dense", IMAGE, "Dense", {"units": 3}, {"units": 4, "use_bias": False, "activation": "softmax"}
)
each(
    "EinsumDense",
    SEQUENCE,
    "EinsumDense",
    {"equation": "abc,cd->abd", "output_shape": (7, 3), "bias_axes": "d"},
    {"equation": "abc,cde->abde", "output_shape": (7, 3, 2), "bias_axes": "de"},
    {"equation": "abc,bcd->ad", "output_shape": (3,), "activation": "tanh"},
    {"equation": "abc,bd->adc", "output_shape": (3, 5), "bias_axes": "d"},
    {"equation": "...x,xy->...y", "output_shape": (2,), "bias_axes": "y"},
)
each("Embedding", TOKENS, "Embedding", {"input_dim": 7, "output_dim": 3})
each(
    "BatchNormalization",
    IMAGE,
    "BatchNormalization",
    {},
    {"axis": 1, "epsilon": 0.1},
    {"axis": 2},
    *grid(center=[False], scale=[False, True]),
    {"scale": False},
)
each("BatchNormalization of vectors", VECTOR, "BatchNormalization")
each("BatchNormalization of volumes", VOLUME, "BatchNormalization")
each(
    "LayerNormalization",
    IMAGE,
    "LayerNormalization",
    {},
    {"axis": [1, 2], "epsilon": 0.1},
    {"axis": [1, 2, 3]},
    {"axis": 1},
    *grid(center=[False], scale=[False, True]),
    {"scale": False},
)
each("rms_scaling", IMAGE, "LayerNormalization", {"rms_scaling": True}, only=3)
each(
    "GroupNormalization",
    IMAGE,
    "GroupNormalization",
    *grid(groups=[1, 2, -1]),
    {"groups": 3, "axis": 1},
    {"groups": 2, "center": False},
)
each("RMSNormalization", IMAGE, "RMSNormalization", {}, {"epsilon": 0.1, "axis": [-2, -1]}, only=3)
each("UnitNormalization", IMAGE, "UnitNormalization", {}, {"axis": [1, 2]})
each(
    "ReLU",
    IMAGE,
    "ReLU",
    *grid(max_value=[None, 0.7, 6], negative_slope=[0, 0.2], threshold=[0, 0.3]),
)
each("LeakyReLU", IMAGE, "LeakyReLU")
each("ELU", IMAGE, "ELU", {}, {"alpha": 0.3})
each("ThresholdedReLU", IMAGE, "ThresholdedReLU", {"theta": 0.4}, only=2)
each("Softmax", IMAGE, "Softmax", {}, {"axis": 1}, {"axis": [1, 2]})
each("PReLU", IMAGE, "PReLU", {}, *grid(shared_axes=[[1, 2], [1], [1, 2, 3], [2, 3]]))
each("Flatten", IMAGE, "Flatten", {}, FIRST)
each(
    "Reshape",
    IMAGE,
    "Reshape",
    *grid(target_shape=[(-1, 4), (6, 9, 4), (9, 1, 6, 4), (216,), (1, 216, 1)]),
)
each(
    "Reshape of any size", free(IMAGE), "Reshape", *grid(target_shape=[(-1, 4), (-1,), (2, -1, 1)])
)
each(
    "Reshape of one position",
    (1, 1, 4),
    "Reshape",
    *grid(target_shape=[(4,), (4, 1), (1, 4, 1, 1), (2, 2)]),
)
each("Permute", IMAGE, "Permute", *grid(dims=[(3, 1, 2), (2, 1, 3), (1, 3, 2)]))
each("RepeatVector", VECTOR, "RepeatVector", {"n": 3})
each("Identity", IMAGE, "Identity")
each("Dropout", IMAGE, "Dropout", {"rate": 0.5}, {"rate": 0.2, "noise_shape": (None, 1, 1, 1)})


each("TernaryDense", IMAGE, "TernaryDense", {"units": 3}, {"units": 2, "threshold": 0.3}, only=3)
each("AutoContrast", IMAGE, "AutoContrast", {"value_range": (0, 1)}, {}, only=3)
SPECTRA = grid(
    mode=["real", "imag", "stft", "angle", "psd", "magnitude", "log"],
    frame_length=[4],
    fft_length=[8],
)
SPECTRA += grid(frame_length=[5], frame_step=[3], padding=["same"], expand_dims=[False, True])
SPECTRA = [{**variant, "window": None} for variant in SPECTRA]  # Another would need SciPy.
each("STFTSpectrogram", (23, 3), "STFTSpectrogram", *SPECTRA, only=3, tolerance=2e-4)
MELS = grid(
    fft_length=[32],
    sequence_stride=[9],
    num_mel_bins=[5],
    sequence_length=[None, 21],
    power_to_db=[False, True],
)
MELS += [{**MELS[1], "window": "hamming", "top_db": 10.0, "ref_power": 3.0, "mag_exp": 1.0}]
each("MelSpectrogram", (101,), "MelSpectrogram", *MELS, only=3, tolerance=2e-4)


@case("layers that act only in training", (9, 6, 3))
def _(L, x):
    needs = {
        "factor": 0.2,
        "height_factor": 0.2,
        "width_factor": 0.2,
        "stddev": 1.0,
        "rate": 0.3,
        "height": 4,
        "width": 5,
    }
    outputs = []
    for kind in GROUPS["Only in training, and left out"]:
        # Keras cannot build a model with an Equalization.
        if kind != "Equalization" and (make := getattr(L, kind, None)):
            parameters = inspect.signature(make.__init__).parameters.items()
            required = {
                name: needs[name]
                for name, one in parameters
                if name in needs and one.default is one.empty
            }
            outputs.append(make(**{"factor": 4} if kind == "RandomPosterization" else required)(x))
    return outputs


@case("Pipeline", IMAGE, only=3)
def _(L, x):
    return L.Pipeline([L.Rescaling(0.5, 1.0), L.CenterCrop(4, 3)])(x)


@case("activations", IMAGE)
def _(L, x):
    known = (keras if L is keras.layers else tf_keras).activations
    return [L.Activation(name)(x) for name in ACTIVATIONS if hasattr(known, name)]


@case("merging", IMAGE, IMAGE, (1, 1, 4), (4,))
def _(L, a, b, c, d):
    kinds = [L.Add, L.Multiply, L.Average, L.Maximum, L.Minimum]
    outputs = [kind()(inputs) for kind in kinds for inputs in ([a, b, c], [a, d], [a, b] * 3)]
    return [*outputs, L.Subtract()([c, a]), *(L.Concatenate(axis)([a, b]) for axis in (-1, 1, 2))]


@case("Dot", SEQUENCE, SEQUENCE, VECTOR)
def _(L, a, b, v):
    pairs = [(1, [a, b]), (2, [a, b]), (1, [v, v]), ((2, 1), [a, v]), (-1, [v, a])]
    return [L.Dot(axes, normalize)(inputs) for axes, inputs in pairs for normalize in (False, True)]


for kind in ("LSTM", "GRU", "SimpleRNN"):
    variants = grid(
        units=[3], return_sequences=[False, True], go_backwards=[False, True], return_state=[True]
    )
    variants += grid(units=[4], activation=["relu", "selu", None], use_bias=[False, True])
    if kind != "SimpleRNN":
        variants += grid(units=[2], recurrent_activation=["hard_sigmoid", "tanh"])
    if kind == "GRU":
        variants += grid(units=[3], reset_after=[False], use_bias=[False, True])
    each(kind, free(SEQUENCE), kind, *variants)

    @case(f"{kind} from a state", SEQUENCE, (3,), (3,))
    def _(L, x, h, c, kind=kind):
        state = [h, c] if kind == "LSTM" else [h]
        layers = [
            getattr(L, kind)(3, activation=name, return_state=True) for name in ("tanh", "elu")
        ]
        both = L.Bidirectional(getattr(L, kind)(3, return_state=True))
        outputs = [layer(x, initial_state=state) for layer in layers]
        return [*outputs, both(x, initial_state=[*state, *[c, h][: len(state)]])]

    @case(f"Bidirectional {kind}", SEQUENCE)
    def _(L, x, kind=kind):
        inner = grid(return_sequences=[False, True], activation=["tanh", "softsign"])
        return [
            L.Bidirectional(getattr(L, kind)(3, return_state=not merge, **one), merge_mode=merge)(x)
            for one in inner
            for merge in ("concat", "sum", "mul", "ave", None)
        ]

    @case(f"masked {kind}", TOKENS)
    def _(L, tokens, kind=kind):
        x, make = L.Embedding(7, 4, mask_zero=True)(tokens), getattr(L, kind)
        variants = grid(
            return_sequences=[False, True],
            go_backwards=[False, True],
            zero_output_for_mask=[False, True],
        )
        outputs = [make(3, return_state=True, **variant)(x) for variant in variants]
        outputs += [L.Bidirectional(make(3, return_sequences=flag))(x) for flag in (False, True)]
        deeper = L.Dense(3)(L.Dropout(0.1)(make(3, return_sequences=True)(x)))
        return [*outputs, make(2)(deeper)]


@case("cells", SEQUENCE)
def _(L, x):
    stack = [L.LSTMCell(3), L.GRUCell(4), L.SimpleRNNCell(2, activation="relu")]
    return [
        L.RNN(stack, return_sequences=True, return_state=True)(x),
        L.RNN(L.GRUCell(3), go_backwards=True)(x),
        L.Bidirectional(L.GRU(3), backward_layer=L.LSTM(4, go_backwards=True))(x),
    ]


@case("time_major", SEQUENCE, only=2)
def _(L, x):
    return [L.LSTM(3, time_major=True, return_sequences=flag)(x) for flag in (False, True)]


@case("Masking", TOKENS)
def _(L, tokens):
    x = L.Reshape((7, 1))(L.Rescaling(1.0)(tokens))
    masked = [L.Masking(value)(x) for value in (0.0, 3.0)]
    return [*masked, *(L.GRU(3)(one) for one in masked), L.GlobalAveragePooling1D()(masked[0])]


@case("masks through merges", TOKENS, TOKENS)
def _(L, first, second):
    a, b = (L.Embedding(7, 4, mask_zero=True)(tokens) for tokens in (first, second))
    plain = L.Embedding(7, 4)(second)
    kinds = [L.Add, L.Multiply, L.Maximum, L.Concatenate]
    merged = [kind()(pair) for kind in kinds for pair in ([a, b], [a, plain])]
    return [L.SimpleRNN(3)(x) for x in [*merged, L.Concatenate(1)([a, b])]]


@case("a masked transformer", TOKENS)
def _(L, tokens):
    x = L.Embedding(7, 4, mask_zero=True)(tokens)
    beside = L.GRU(3)(x)
    for _ in range(3):
        x = L.LayerNormalization()(L.Add()([x, L.MultiHeadAttention(2, 3)(x, x)]))
        x = L.LayerNormalization()(L.Add()([x, L.Dense(4)(L.Dense(6, "gelu")(x))]))
    return [L.GlobalAveragePooling1D()(x), beside]


@case("MultiHeadAttention", (7, 6), (4, 6), (4, 3))
def _(L, query, value, key):
    outputs = [L.MultiHeadAttention(2, 3, use_bias=flag)(query, value) for flag in (False, True)]
    return [
        *outputs,
        L.MultiHeadAttention(3, 5, value_dim=2, output_shape=(4,))(query, value, key),
        L.MultiHeadAttention(2, 3, output_shape=(4, 2))(query, query),
        L.MultiHeadAttention(2, 3, dropout=0.1)(query, query, use_causal_mask=True),
        L.MultiHeadAttention(1, 4)(query, value, return_attention_scores=True),
    ]


@case("attention over maps", IMAGE)
def _(L, x):
    return [L.MultiHeadAttention(2, 3, attention_axes=axes)(x, x) for axes in (None, (1, 2), (2,))]


@case("masked attention", TOKENS, ("int32", 5))
def _(L, first, second):
    query, value = (L.Embedding(7, 4, mask_zero=True)(tokens) for tokens in (first, second))
    return [
        L.MultiHeadAttention(2, 3)(query, value),
        L.MultiHeadAttention(2, 2, dropout=0.1)(query, query, use_causal_mask=True),
        L.MultiHeadAttention(2, 2)(query, value, return_attention_scores=True),
        L.Attention()([query, value], return_attention_scores=True),
        L.Attention()([query, query], use_causal_mask=True, return_attention_scores=True),
        L.AdditiveAttention()([query, value]),
    ]


@case("newer attention", (7, 6), (4, 6), only=3)
def _(L, query, value):
    return [
        L.GroupQueryAttention(3, 4, 2)(query, value),
        L.GroupQueryAttention(3, 4, 1, use_gate=True)(query, query, use_causal_mask=True),
        L.MultiHeadAttention(2, 4, use_gate=True)(query, value),
        L.MultiHeadAttention(2, 3, sliding_window=2)(query, query),
    ]


@case("Attention", (7, 6), (4, 3), (4, 6))
def _(L, query, value, key):
    variants = grid(use_scale=[False, True], score_mode=["dot", "concat"], dropout=[0.1])
    outputs = [L.Attention(**variant)([query, value, key]) for variant in variants]
    return outputs + [L.AdditiveAttention(flag)([query, key]) for flag in (False, True)]


@case("ReversibleEmbedding", TOKENS, only=3)
def _(L, tokens):
    layers = [L.ReversibleEmbedding(7, 3), L.ReversibleEmbedding(7, 3, False, logit_soft_cap=0.5)]
    return [layer(layer(tokens), reverse=True) for layer in layers]


@case("SpectralNormalization", IMAGE, only=3)
def _(L, x):
    return L.SpectralNormalization(L.Conv2D(3, 2))(x)


for suffix, steps in (("", 3), (" of any length", None)):

    @case(f"TimeDistributed{suffix}", (steps, *IMAGE))
    def _(L, x):
        inner = [
            L.Conv2D(3, 2, strides=2, padding="same"),
            L.BatchNormalization(),
            L.MaxPooling2D(),
        ]
        outputs = [L.TimeDistributed(L.Dense(2))(x)]
        for layer in [*inner, L.Dense(4), L.Reshape((2, 4)), L.LSTM(3), L.Softmax(1)]:
            x = L.TimeDistributed(layer)(x)
            outputs.append(x)
        return outputs


@case("functions of Keras 2", IMAGE, IMAGE, only=2)
def _(L, a, b):
    positive = tf.abs(a) + 0.5
    unary = """abs exp expm1 square sin cos tan sinh cosh atan erf erfc floor ceil sign round
    negative tanh sigmoid softplus"""
    return [
        *(getattr(tf.math, name)(a) for name in unary.split()),
        *(
            getattr(tf.math, name)(positive)
            for name in ("log", "log1p", "sqrt", "rsqrt", "reciprocal")
        ),
        *(
            getattr(tf.nn, name)(a)
            for name in (
                "relu",
                "relu6",
                "elu",
                "selu",
                "gelu",
                "silu",
                "softmax",
                "log_softmax",
                "leaky_relu",
                "softsign",
            )
        ),
        *(
            getattr(tf.math, name)(a, positive)
            for name in (
                "add",
                "subtract",
                "multiply",
                "divide",
                "maximum",
                "minimum",
                "atan2",
                "squared_difference",
                "floormod",
                "floordiv",
                "divide_no_nan",
            )
        ),
        *[a + 1, 2 - a, a * [1.0, 2.0, 3.0, 4.0], a / 3, 1 / positive, a**2, 2.0**a, -a],
        *[
            tf.maximum(a, 0.1),
            tf.minimum(0.2, a),
            tf.clip_by_value(a, -0.5, 0.7),
            tf.add_n([a, b, a]),
        ],
        *[
            tf.where(a > b, a, b),
            tf.where(a <= 0, 1.0, a),
            tf.cast(tf.equal(tf.sign(a), 1), "float32"),
        ],
        *[tf.logical_and(a > 0, tf.logical_not(b >= 0)), tf.stop_gradient(a), tf.identity(a)],
        *[
            tf.zeros_like(a),
            tf.ones_like(a),
            tf.cast(a * 3, "int32") // 2,
            tf.nn.gelu(a, approximate=True),
        ],
    ]


@case("axes in Keras 2", IMAGE, IMAGE, only=2)
def _(L, a, b):
    reductions = [tf.reduce_mean, tf.reduce_sum, tf.reduce_max, tf.reduce_min, tf.reduce_prod]
    reductions += [tf.math.reduce_std, tf.math.reduce_variance, tf.reduce_logsumexp]
    return [
        *(one(a, axis=axis, keepdims=axis == 1) for one in reductions for axis in (1, -1, [1, 2])),
        *[
            tf.reduce_mean(a),
            tf.reduce_any(a > 1, axis=2),
            tf.argmax(a, axis=-1),
            tf.argmin(a, axis=1),
        ],
        *[tf.norm(a, axis=-1), tf.math.l2_normalize(a, axis=1), tf.math.top_k(a, 2)],
        *[
            tf.cumsum(a, axis=1),
            tf.cumsum(a, axis=-1, exclusive=True, reverse=True),
            tf.math.cumprod(a, axis=2, exclusive=True),
        ],
        *[
            a[:, 1],
            a[..., 1:3],
            a[:, ::2, ::-1],
            a[:, -1, 4:0:-2, 0],
            a[:, None, 2:],
            a[..., None],
            a[0],
        ],
        *[tf.slice(a, [0, 1, 2, 0], [-1, 3, -1, 2]), tf.concat([a, b], 2), tf.stack([a, b], -1)],
        *[tf.split(a, 2, axis=-1), tf.split(a, [2, -1, 3], axis=1), tf.unstack(a, axis=2)],
        *[tf.reshape(a, [-1, 6, 4]), tf.transpose(a, [0, 3, 1, 2]), tf.expand_dims(a, 2)],
        *[tf.squeeze(a[:, :1], 1), tf.tile(a, [1, 2, 1, 3]), tf.repeat(a, 2, axis=1)],
        *[
            tf.reverse(a, [1, 3]),
            tf.roll(a, 2, axis=2),
            tf.gather(a, [2, 0], axis=-1),
            tf.gather(a, 1, axis=1),
        ],
        *(
            tf.pad(a, [[0, 0], [1, 2], [2, 0], [0, last]], mode)
            for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")
            for last in (0, 1)
        ),
        *[
            tf.pad(a, [[0, 0], [1, 1], [1, 0], [0, 0]], "SYMMETRIC"),
            tf.pad(a, [[0, 0], [1, 1], [0, 0], [0, 0]], constant_values=2.0),
        ],
        *[
            tf.matmul(a, b, transpose_b=True),
            tf.nn.depth_to_space(a, 2),
            tf.nn.space_to_depth(a[:, :8], 2),
        ],
        *[
            tf.nn.depth_to_space(tf.concat([a, b], -1), 2),
            tf.image.resize(a, (5, 11)),
            tf.one_hot(tf.argmax(a, -1), 4),
        ],
    ]


@case("sizes in Keras 2", free(IMAGE), only=2)
def _(L, x):
    shape = tf.shape(x)
    return [
        tf.reshape(x, [shape[0], shape[1] * shape[2], 4]),
        tf.image.resize(x[:, ::2], shape[1:3]),
        tf.tile(x[:, :1], [1, shape[1], 1, 1]),
        x[:, : shape[1] // 2],
        x / tf.sqrt(tf.cast(shape[1], "float32")),
        tf.range(0, shape[2], 1),
        tf.broadcast_to(x[:, :1], shape),
    ]


@case("functions of Keras 3", IMAGE, IMAGE, only=3)
def _(L, a, b):
    ops = keras.ops
    positive, small = ops.abs(a) + 0.5, ops.tanh(a) * 0.9
    unary = """absolute exp expm1 square sin cos tan sinh cosh arctan erf floor ceil sign round
    negative tanh sigmoid softplus softsign relu relu6 elu selu celu gelu silu softmax log_softmax
    leaky_relu hard_sigmoid hard_silu hard_tanh log_sigmoid tanh_shrink hard_shrink soft_shrink
    sparse_plus glu zeros_like ones_like stop_gradient copy isnan"""
    binary = """add subtract multiply divide true_divide maximum minimum arctan2 mod floor_divide
    divide_no_nan logaddexp equal not_equal greater greater_equal less less_equal"""
    return [
        *(getattr(ops, name)(a) for name in unary.split()),
        *(
            getattr(ops, name)(positive)
            for name in ("log", "log1p", "log2", "log10", "sqrt", "rsqrt", "reciprocal")
        ),
        *(getattr(ops, name)(a, positive) for name in binary.split()),
        *[ops.arcsin(small), ops.arccos(small), ops.power(positive, a), ops.threshold(a, 0.2, 3.0)],
        *[a + 1, 2 - a, a * np.arange(4, dtype="float32"), a / 3, a**2, ops.clip(a, -0.5, 0.7)],
        *[ops.where(a > b, a, 0.0), ops.logical_xor(a > 0, b > 0), ops.cast(a > 0, "float32")],
    ]


@case("axes in Keras 3", IMAGE, IMAGE, only=3)
def _(L, a, b):
    ops = keras.ops
    reductions = [ops.mean, ops.sum, ops.max, ops.amin, ops.prod, ops.std, ops.var, ops.logsumexp]
    return [
        *(one(a, axis=axis, keepdims=axis == 1) for one in reductions for axis in (1, -1, (1, 2))),
        *[ops.all(a > -2, axis=2), ops.argmax(a, axis=-1), ops.argmin(a, axis=1, keepdims=True)],
        *[ops.norm(a, axis=-1), ops.normalize(a, axis=1), ops.top_k(a, 2), ops.cumsum(a, axis=1)],
        *[a[:, 1], a[..., 1:3], a[:, ::2, ::-1], a[:, None, 2:], ops.concatenate([a, b], 2)],
        *[
            ops.stack([a, b], 1),
            ops.split(a, 2, axis=-1),
            ops.split(a, [2, 5], axis=1),
            ops.unstack(a, axis=3),
        ],
        *[ops.reshape(a, (-1, 6, 4)), ops.transpose(a, (0, 3, 1, 2)), ops.expand_dims(a, -1)],
        *[
            ops.moveaxis(a, 1, -1),
            ops.swapaxes(a, 1, 2),
            ops.squeeze(a[:, :1], 1),
            ops.tile(a, (1, 2, 1, 3)),
        ],
        *[
            ops.repeat(a, 2, axis=1),
            ops.flip(a, 2),
            ops.roll(a, 2, axis=2),
            ops.take(a, [2, 0], axis=-1),
        ],
        *[
            ops.pad(a, ((0, 0), (1, 2), (2, 0), (0, 0)), mode="reflect"),
            ops.einsum("bhwc,bhvc->bwv", a, b),
        ],
        *[
            ops.matmul(a, ops.swapaxes(b, 2, 3)),
            ops.image.resize(a, (5, 11)),
            ops.one_hot(ops.argmax(a, -1), 4),
        ],
        ops.take_along_axis(a, ops.argmax(b, axis=-1, keepdims=True), axis=-1),
    ]
