"""TensorFlow's own graphs: each operator, each step of lifting, branches, and loops."""

import base64
import random as chance

import numpy as np
import pytest
import tensorflow as tf
import torch
from ports import assert_equal, code_of, frozen, outputs_of, ported, random, traced
from support import formats, graphs, tfjs_files
from test_port_networks import SEEDS
from test_port_operators import CASES, IMAGE, constant, moved
from tf_keras.src.layers.rnn import legacy_cells as cells
from tf_keras.src.legacy_tf_layers import core as core_layers
from tf_keras.src.legacy_tf_layers import normalization as norm_layers

import lightconv

tf1, raw = tf.compat.v1, tf.raw_ops
FREE = (None, None, None, 4)


def variable(*shape, positive=False, name=None):
    values = random(shape, seed=len(tf1.global_variables())) / np.sqrt(
        np.prod(shape[:-1]), dtype="f"
    )
    return tf1.Variable(np.abs(values) + 0.5 if positive else values, name=name)


class Graph:
    """A graph of TF1, as a checkpoint and frozen. `build` takes a placeholder for each input."""

    def __init__(self, folder, build, *specs, freezes=True):
        self.session = tf1.Session(graph=tf.Graph())
        with self.session.graph.as_default():
            self.inputs = [tf1.placeholder(*spec) for spec in specs]
            self.outputs = list(map(tf.identity, tf.nest.flatten(build(*self.inputs))))
            variable(2, name="spare")  # A checkpoint needs one.
            self.session.run(tf1.global_variables_initializer())
            for at, one in enumerate(tf1.global_variables()):
                values = self.session.run(one)
                if values.dtype.kind == "f" and values.size > 1 and np.ptp(values) == 0:
                    one.load(values + random(values.shape, at) ** 2 / 3, self.session)
            tf1.train.Saver().save(self.session, str(folder / "ckpt"))
        self.sources = [folder / "ckpt"]
        if freezes:
            names = [one.op.name for one in self.outputs]
            freeze = tf1.graph_util.convert_variables_to_constants
            content = freeze(self.session, self.session.graph_def, names).SerializeToString()
            (folder / "frozen.pb").write_bytes(content)
            self.sources.append(folder / "frozen.pb")

    def expected(self, *arrays):
        return self.session.run(self.outputs, dict(zip(self.inputs, arrays, strict=True)))

    def ported(self, source=None, fed=None):
        inputs, outputs = ([one.name for one in ends] for ends in (self.inputs, self.outputs))
        return ported(source or self.sources[0], inputs=inputs[:fed], outputs=outputs)

    def judged(self, *samples, tolerance=2e-5):
        """Require TensorFlow's outputs from each source, and return the code of each."""
        codes = []
        for source in self.sources:
            module = self.ported(source)
            for arrays in samples:
                assert_equal(module, arrays, self.expected(*arrays), tolerance)
            codes.append(code_of(source).partition("WEIGHTS")[2])
        return codes


def judged(folder, build, shape=(None, *IMAGE[1:]), **settings):
    """For a graph of one input."""
    sizes = [IMAGE, (1, 7, 8, 4)]
    shapes = [[size or free[at] for at, size in enumerate(shape or IMAGE)] for free in sizes]
    graph = Graph(folder, build, ("float32", shape))
    return graph.judged(*([random(one)] for one in shapes), **settings)


# Operators.


@pytest.mark.parametrize("name", CASES)
def test_the_operators_that_tflite_has_too(name, tmp_path):
    function, *shapes = CASES[name]
    graph = Graph(tmp_path, function, *(("float32", shape) for shape in shapes))
    for free in (IMAGE, (1, 8, 11, 4)):
        sizes = [[size or free[at] for at, size in enumerate(shape)] for shape in shapes]
        graph.judged([random(one, seed) for seed, one in enumerate(sizes)])


def others(x):
    unit, size = tf.tanh(x) / 2, tf.shape(x)
    lengths = tf.range(size[0]) + 3
    rows = tf.reduce_sum(x, [1, 2, 3]) > 0
    patches = {"sizes": [1, 2, 3, 1], "strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1]}
    return [
        *(getattr(tf.math, name)(unit) for name in "tan asin acos atan sinh cosh expm1".split()),  # noqa: SIM905
        *[tf.math.is_nan(tf.sqrt(x)), tf.math.is_finite(tf.math.log(x)), tf.math.is_inf(x / 0)],
        *[raw.Inv(x=unit + 1), raw.Rint(x=3 * x), raw.Mod(x=x, y=0.7), tf.math.cumprod(unit, 2)],
        *[tf.math.multiply_no_nan(x, tf.round(x)), tf.roll(x, [1, -2], [1, 3])],
        *[tf.size(x), tf.rank(x), *tf.shape_n([x, x[0]]), tf.where(x > 1)],
        *[tf.boolean_mask(x, rows | True), tf1.where(rows, x, -x), tf.fill(size[1:3], 2.5)],
        *[tf.zeros([size[0], 3]), tf.fill([size[0]], True), tf.ones(size[:1], "int32")],
        *[tf.reverse_sequence(x, lengths, axis, 0) for axis in (1, 2)],
        *[tf.linalg.band_part(x, *bounds) for bounds in ((-1, 0), (0, -1), (1, 2))],
        *[tf.image.extract_patches(x, padding=word, **patches) for word in ("SAME", "VALID")],
        tf.slice(x, [0, size[1] // 2, 1, 0], [-1, 2, size[2] - 2, -1]),
        tf.image.pad_to_bounding_box(x, 1, 2, 13, 12),
        tf.image.resize_with_crop_or_pad(x, 8, 7),
        tf.broadcast_to(x[:, :1], tf.broadcast_dynamic_shape(size, [1, 4])),
        tf1.batch_to_space(
            tf1.space_to_batch(x[:, :6, :6], [[1, 1], [0, 2]], 2), [[0, 1], [2, 0]], 2
        ),
        tf.nn.bias_add(x, tf.reduce_mean(x, [0, 1, 2])),
        tf.nn.bias_add(tf.transpose(x, [0, 3, 1, 2]), variable(4), "NCHW"),
        tf.nn.conv2d(x, tf.tanh(variable(3, 2, 4, 5)), 2, "SAME") + variable(5),
        tf.nn.depthwise_conv2d(x, tf.tanh(variable(3, 3, 4, 2)), [1] * 4, "SAME"),
        tf.nn.conv2d(x, variable(3, 2, 4, 5), 1, [[0, 0], [1, 2], [0, 1], [0, 0]]),
        tf.tensordot(x, variable(4, 2, 3), 1),
        tf.abs(tf.signal.rfft(x, [8])),
        tf.nn.conv2d(x, tf.cast(tf.cast(9 * variable(3, 3, 4, 2), "int32"), "float32"), 1, "SAME"),
        tf.gather(x, lengths, batch_dims=1),
        tf.reshape(
            x,
            raw.SparseToDense(
                sparse_indices=tf.where([True, False])[:, 0],
                output_shape=np.int64([2]),
                sparse_values=[-1],
                default_value=2,
            ),
        ),
        *[x / 1, 1 / (unit + 1), 0 - x, x * tf.ones((1, 1, 1, 1, 1)), tf.where(True, x, -x)],
        tf.cond(tf.reduce_mean(x) > 0, lambda: x[:, 1:], lambda: -x),
        *(
            resize(x, [12, 5], align_corners=corners)
            for resize in (tf1.image.resize_bicubic, tf1.image.resize_nearest_neighbor)
            for corners in (False, True)
        ),
        *[tf1.image.resize_area(x, [4, 5]), tf1.image.resize_bilinear(x, size[1:3] * 2)],
        tf1.image.resize_bilinear(x, size[1:3] + 3),
        tf.image.resize(x, size[1:3] + 3, "lanczos3"),
        raw.FusedPadConv2D(
            input=x[:1],  # Its kernel mixes up the samples of a batch.
            paddings=[[0, 0], [1, 1], [2, 2], [0, 0]],
            filter=variable(3, 3, 4, 2),
            mode="REFLECT",
            strides=[1] * 4,
            padding="VALID",
        ),
        tf1.nn.fused_batch_norm(x, variable(4), variable(4))[0],
        tf1.nn.fused_batch_norm(x, tf.tanh(variable(4)), variable(4))[0],
    ]


@pytest.mark.parametrize("shape", [IMAGE, FREE])
@pytest.mark.parametrize("first", [tf.identity, moved])
def test_the_other_operators(shape, first, tmp_path):
    judged(tmp_path, lambda x: others(first(x)), shape)


def test_an_input_of_unknown_rank(tmp_path):
    def build(x):
        y = tf.nn.conv2d(x / 255 - constant(4), variable(3, 3, 4, 2), 2, "SAME")
        back = tf.nn.conv2d_transpose(y, variable(3, 3, 4, 2), tf.shape(x), 2)
        resized = tf1.image.resize_bilinear(y, tf.shape(x)[1:3])
        return tf.reshape(y, [tf.shape(x)[0], -1]), back, resized, tf.squeeze(x[:, :1], 1)

    judged(tmp_path, build, shape=None)


@pytest.mark.parametrize(
    "first",
    [
        lambda x: tf1.nn.fused_batch_norm(x, variable(4), variable(4))[0],
        lambda x: tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]], "REFLECT"),
        lambda x: tf1.image.resize_bilinear(x, [5, 4]),
        lambda x: tf.nn.depth_to_space(x, 2),
        lambda x: tf.nn.max_pool2d(x, 2, 2, "SAME"),
        lambda x: tf.nn.lrn(x, 1),
        lambda x: tf.transpose(x, [0, 3, 1, 2]),
        lambda x: tf.concat(tf.split(x, 2, 3)[::-1], 3),
        lambda x: tf.stack(tf.unstack(x, 4, axis=3), 1),
        lambda x: x[..., ::-1],
        lambda x: x[:, ::-1, 1:],
        lambda x: tf.gather(x, [2, 0], axis=3),
        lambda x: tf.nn.bias_add(x, variable(4)),
        lambda x: stored(x) - tf.reduce_mean(x, [1, 2], keepdims=True),
        lambda x: tf.expand_dims(tf.nn.softmax(x), 0),
        lambda x: tf.tile(x, [1, 2, 1, 1]),
    ],
)
def test_an_operator_that_reads_an_input_of_unknown_rank(first, tmp_path):
    judged(tmp_path, lambda x: tf.tanh(first(x)), shape=None)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("size", "stride"), [(3, 2), (2, 2), (4, 3), (1, 2)])
def test_a_transposed_convolution_gives_the_size_that_it_is_told(padding, size, stride, tmp_path):
    def build(x):
        small = tf.nn.conv2d(x, variable(size, size, 4, 3), stride, padding)
        kernel = variable(size, size, 4, 3)
        return x + (
            tf.nn.conv2d_transpose(small, kernel, tf.shape(x), stride, padding) + variable(4)
        )

    for shape in (FREE, IMAGE):
        judged(tmp_path, build, shape)


def test_what_a_graph_computes_from_its_weights_is_folded(tmp_path):
    def build(x):
        gain = variable(5) * tf.math.rsqrt(variable(5, positive=True) + 1e-3)
        kernel = tf.transpose(variable(5, 4, 3, 2), [3, 2, 1, 0])[::1, 1:] * gain
        y = tf.nn.conv2d(x, kernel, 1, "VALID") + (variable(5) - variable(5) / tf.sqrt(gain**2))
        first, second = tf.split(tf.reshape(variable(4, 10), [5, 8]), 2, axis=1)
        return tf.reduce_mean(y, [1, 2]) @ tf.concat([second, -first], 1)

    for code in judged(tmp_path, build):
        assert code.count("self.") == 4 and "nn.Conv2d(4, 5, 2)" in code


def test_a_variable_in_parts(tmp_path):
    def build(x):
        parts = tf1.fixed_size_partitioner(3)
        return x[:, 0, 0] @ tf1.get_variable("fc/kernel", (4, 5), partitioner=parts)

    assert all("nn.Linear(4, 5, bias=False)" in code for code in judged(tmp_path, build))


# Lifting.


def moments(x, axes, scale=(4,), keepdims=True):
    mean, variance = tf.nn.moments(x, axes, keepdims=keepdims)
    return tf.nn.batch_normalization(x, mean, variance, variable(*scale), variable(*scale), 1e-3)


def by_hand(x, axes):
    mean = tf.reduce_mean(x, axes, keepdims=True)
    variance = tf.reduce_mean(tf.square(x - mean), axes, keepdims=True)
    return variable(4) * ((x - mean) / (variance + 1e-5) ** 0.5) + variable(4)


def stored(x, shape=(4,)):
    mean, beta, gamma = (variable(*shape) for _ in range(3))
    return tf.nn.batch_normalization(x, mean, variable(*shape, positive=True), beta, gamma, 1e-3)


def groups(x):
    grouped = tf.reshape(tf.transpose(x, [0, 3, 1, 2]), [-1, 2, 2, 9, 6])
    mean, variance = tf.nn.moments(grouped, [2, 3, 4], keepdims=True)
    y = tf.reshape((grouped - mean) / tf.sqrt(variance + 1e-5), [-1, 4, 9, 6])
    return y * variable(1, 4, 1, 1) + variable(1, 4, 1, 1)


def tanh_gelu(x, cubic=0.044715):
    return x * (0.5 * (1 + tf.tanh(np.sqrt(2 / np.pi) * (x + cubic * tf.pow(x, 3)))))


LIFTED = {
    "nn.BatchNorm2d(4, eps=0.001)": [stored, lambda x: stored(x + x[:, ::-1])],
    "nn.BatchNorm2d(9, eps=0.001)": [lambda x: stored(x, (9, 1, 1))],
    "track_running_stats=False": [lambda x: moments(x, [0, 1, 2], keepdims=False)],
    "nn.LayerNorm(4": [lambda x: moments(x, [-1]), lambda x: by_hand(x, -1)],
    "nn.GroupNorm(4, 4": [lambda x: moments(x, [1, 2]), lambda x: by_hand(x, [1, 2])],
    "nn.GroupNorm(1, 4": [lambda x: moments(x, [1, 2, 3])],
    "nn.GroupNorm(2, 4, eps=1e-05)": [groups],
    "nn.RMSNorm(4": [
        lambda x: variable(4) * (x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, True) + 1e-6))
    ],
    "F.normalize(": [lambda x: tf.math.l2_normalize(x, -1)],
    "nn.PReLU(4)": [
        lambda x: tf.nn.relu(x) + variable(4) * (x - tf.abs(x)) * 0.5,
        lambda x: tf.nn.relu(x) - variable(1, 1, 4) * tf.nn.relu(-x),
        lambda x: tf.maximum(0.0, x) + variable(4) * tf.minimum(0.0, x),
    ],
    "F.leaky_relu(x, 0.5)": [
        lambda x: tf.maximum(0.5 * x, x),
        lambda x: 0.75 * x + 0.25 * tf.abs(x),
        lambda x: tf.nn.relu(x) - 0.5 * tf.nn.relu(-x),
    ],
    "F.silu(": [tf.nn.silu, lambda x: tf.sigmoid(x) * x],
    "F.gelu(x)": [tf.nn.gelu, lambda x: x * (0.5 * (1 + tf.math.erf(x / tf.sqrt(2.0))))],
    'F.gelu(x, approximate="tanh")': [tanh_gelu, lambda x: tf.nn.gelu(x, approximate=True)],
    "F.hardswish(": [
        lambda x: x * tf.nn.relu6(x + 3) / 6,
        lambda x: x * (tf.nn.relu6(3 + x) * (1 / 6)),
    ],
    "F.hardsigmoid(": [lambda x: tf.clip_by_value(x / 6 + 0.5, 0, 1)],
    "F.relu6(": [lambda x: tf.minimum(tf.maximum(x, 0), 6)],
    "dilation=2": [lambda x: tf.nn.atrous_conv2d(x, variable(3, 3, 4, 2), 2, "SAME") + variable(2)],
    "nn.Conv1d(4, 2, 3": [lambda x: tf.nn.conv1d(x[:, 0], variable(3, 4, 2), 1, "SAME")],
    "nn.Linear(4, 3)": [lambda x: tf.tensordot(x, variable(4, 3), 1) + variable(3)],
}
NOT_LIFTED = {
    "0.16663": lambda x: x * tf.nn.relu6(x + 3) * 0.16663,
    "0.0447": lambda x: tanh_gelu(x, 0.0447),
    "1.702": lambda x: x * tf.sigmoid(1.702 * x),
    "torch.maximum(": lambda x: tf.maximum(x, 1.5 * x),
    "torch.abs(": lambda x: tf.nn.relu(x) + variable(4) * (x + tf.abs(x)),
    "torch.rsqrt(": lambda x: moments(x, [1, 2], scale=(6, 1)),
    "torch.sqrt(": lambda x: (
        (x - tf.reduce_mean(x, 2, True)) / tf.sqrt(tf.nn.moments(x, 3, keepdims=True)[1])
    ),
}


@pytest.mark.parametrize(
    ("text", "at"),
    [(text, at) for text, spellings in LIFTED.items() for at in range(len(spellings))],
)
def test_a_layer_that_is_spelt_out_is_lifted(text, at, tmp_path):
    for code in judged(tmp_path, lambda x: LIFTED[text][at](3 * moved(x))):
        code = code.replace("(3.0 * self.conv(x)", "(x")
        assert text in code and not any(sign in code for sign in ("sqrt", "nn.Parameter"))


@pytest.mark.parametrize("text", NOT_LIFTED)
def test_what_only_looks_like_a_layer_stays_as_it_is(text, tmp_path):
    assert all(text in code for code in judged(tmp_path, lambda x: NOT_LIFTED[text](3 * x)))


def random_kinks(draw, x, depth=2):
    """Arithmetic that is often an activation, or nearly one."""

    def factor():
        return draw.choice([0.5, 0.5, 1.0, -1.0, 0.2, 3.0, 1 / 6, variable(4), variable(6, 1)])

    if not depth:
        y = draw.choice([x, x, -x, x + 3])
        kinks = [tf.nn.relu(y), tf.abs(y), tf.maximum(y, 0), tf.minimum(0.0, y), tf.nn.relu6(y)]
        return draw.choice([*kinks, y, tf.sigmoid(y), tf.clip_by_value(y / 6 + 0.5, 0, 1)])
    one, other = (random_kinks(draw, x, draw.randrange(depth)) for _ in range(2))
    join = draw.choice([tf.add, tf.add, tf.subtract, tf.multiply, tf.maximum])
    return join(draw.choice([one, one * factor()]), draw.choice([other, factor() * other]))


def random_norm(draw, x):
    """Arithmetic that is often a norm, or nearly one."""
    usual = draw.choice([[3], [1, 2], [1, 2, 3], [0, 1, 2], [1], [2, 3]])
    shape = draw.choice([(4,), (6, 4), (9, 1, 1), (1,), (1, 1, 1, 4), (6, 1)])

    def mean(y):
        return tf.reduce_mean(y, usual if draw.random() < 0.9 else [2], keepdims=True)

    def weight(**settings):
        return variable(*(shape if draw.random() < 0.9 else (4,)), **settings)

    centre = draw.choice([mean(x), mean(x), mean(x), weight(), 0.0])
    squares = [mean(tf.square(x - centre)), tf.abs(mean(x * x) - centre**2), mean(x * x)]
    variance = draw.choice([*squares, squares[0], weight(positive=True)]) + 0.1
    inverse = draw.choice([tf.math.rsqrt(variance), 1 / tf.sqrt(variance), variance**-0.5])
    gamma, beta = draw.choice([weight(), weight(), 1.0]), draw.choice([weight(), weight(), 0.0])
    folded = x * (inverse * gamma) + (beta - centre * inverse * gamma)
    return draw.choice(
        [folded, (x - centre) * inverse * gamma + beta, (x - centre + beta) * inverse]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_random_arithmetic_keeps_its_values_whether_or_not_it_is_lifted(seed, tmp_path):
    draw = chance.Random(seed)

    def build(x):
        y = 2 * moved(x)
        return [formula(draw, y) for formula in (random_kinks, random_norm) for _ in range(12)]

    judged(tmp_path, build, tolerance=1e-4)


def test_a_scale_for_each_sample_moves_no_axes(tmp_path):
    def build(x):
        y = moved(x)
        style = tf.reduce_mean(y, [1, 2]) @ variable(4, 4)
        scale = tf.expand_dims(tf.expand_dims(style, 1), 1)
        return tf.nn.batch_normalization(
            y, *tf.nn.moments(y, [1, 2], keepdims=True), scale, scale, 1e-3
        )

    assert all(code.count("permute(") == 2 for code in judged(tmp_path, build))


def test_a_dilation_of_any_size_is_lifted(tmp_path):
    for code in judged(tmp_path, LIFTED["dilation=2"][0], FREE):
        assert "nn.Conv2d(4, 2, 3, padding=2, dilation=2)" in code and "batch" not in code


@pytest.mark.parametrize("narrow_range", [False, True])
@pytest.mark.parametrize(("low", "high"), [(-1.0, 1.0), (-0.37, 2.1), (0.2, 1.0), (0.0, 0.0)])
def test_fake_quantization_rounds_as_tensorflow_does(narrow_range, low, high, tmp_path):
    quantization, settings = tf.quantization, {"narrow_range": narrow_range, "num_bits": 7}

    def rounded(x):
        bounds = tf1.Variable(low), tf1.Variable(high)
        return quantization.fake_quant_with_min_max_vars(x, *bounds, **settings)

    def build(x):
        per_channel = quantization.fake_quant_with_min_max_vars_per_channel
        bounds = -variable(4, positive=True), variable(4, positive=True)
        return [
            rounded(x),
            quantization.fake_quant_with_min_max_args(x, low, high + 1, **settings),
            per_channel(x, *bounds, **settings),
            tf.nn.conv2d(x, rounded(variable(3, 3, 4, 8) * variable(8)), 1, "SAME"),
            tf.nn.conv2d(x, per_channel(variable(3, 3, 4, 4), *bounds, **settings), 1, "SAME"),
        ]

    assert all(code.count("nn.Conv2d(") == 2 for code in judged(tmp_path, build))


def dropout_of_2016(x, keep):
    return x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))


def dropout_of_2019(x, keep):
    rate = 1 - keep
    return x * (1 / (1 - rate)) * tf.cast(tf.random.uniform(tf.shape(x)) >= rate, "float32")


def dropout_of_channels(x, keep):
    return tf.nn.dropout(x, 1 - keep, noise_shape=[tf.shape(x)[0], 1, 1, 4])


DROPOUTS = [dropout_of_2016, dropout_of_2019, lambda x, keep: tf.nn.dropout(x, 1 - keep)]


@pytest.mark.parametrize("dropout", [*DROPOUTS, dropout_of_channels])
def test_a_share_to_keep_is_an_argument_or_is_left_out(dropout, tmp_path):
    graph = Graph(
        tmp_path, lambda x, keep: dropout(moved(x), keep), ("float32", FREE), ("float32",)
    )
    x = random((40, 9, 6, 4))
    assert all("F.dropout(" in code for code in graph.judged([x, np.float32(1)]))
    (whole,) = graph.expected(x, 1)
    assert_equal(graph.ported(fed=1), [x], [whole])
    torch.manual_seed(0)
    (dropped,) = outputs_of(graph.ported(), [x, np.float32(0.75)])
    assert 0.15 < (dropped == 0).mean() < 0.35
    assert (dropped == 0).all((1, 2)).any() == (dropout is dropout_of_channels)
    np.testing.assert_allclose(dropped[dropped != 0], whole[dropped != 0] / 0.75, atol=1e-5)


def test_the_fused_operators_of_tensorflow_js(tmp_path):
    arrays = {"kernel": (3, 3, 4, 4), "depthwise": (3, 3, 4, 1), "bias": (4,), "slope": (1, 1, 4)}
    arrays = {
        name: random(shape, len(name)) / 3 for name, shape in {**arrays, "matrix": (4, 4)}.items()
    }
    kernel, depthwise, bias, slope, matrix = arrays.values()

    def fused(name, op, *inputs, steps, **more):
        def encoded(text):
            return base64.b64encode(text.encode()).decode()

        attributes = {"fused_ops": {"list": {"s": list(map(encoded, ["BiasAdd", steps]))}}, **more}
        return {**tfjs_files.node(name, op, *inputs), "attr": attributes}

    topology = tfjs_files.graph_topology(
        [*arrays, "rows"],
        tfjs_files.node("x", "Placeholder"),
        fused("a", "_FusedConv2D", "x", "kernel", "bias", "slope", steps="Prelu"),
        fused("b", "FusedDepthwiseConv2dNative", "a", "depthwise", "bias", steps="Relu6"),
        tfjs_files.node("c", "Reshape", "b", "rows"),
        fused(
            "d",
            "_FusedMatMul",
            "c",
            "matrix",
            "bias",
            steps="LeakyRelu",
            leakyrelu_alpha={"f": 0.1},
        ),
    )
    entries = tfjs_files.entries({**arrays, "rows": np.int32([-1, 4])})
    module, x = ported(tfjs_files.model(tmp_path, entries, topology=topology)), random(IMAGE)
    y = tf.nn.conv2d(x, kernel, 1, "VALID") + bias
    y = tf.nn.depthwise_conv2d(tf.where(y < 0, slope * y, y), depthwise, [1] * 4, "VALID") + bias
    assert_equal(
        module, [x], [tf.nn.leaky_relu(tf.reshape(tf.nn.relu6(y), (-1, 4)) @ matrix + bias, 0.1)]
    )
    assert [type(one).__name__ for one in module.children()] == [
        "Conv2d",
        "PReLU",
        "Conv2d",
        "Linear",
    ]


def test_an_operator_that_tensorflow_no_longer_runs(tmp_path):
    vectors = {name: np.abs(random((4,), len(name))) for name in ("mean", "variance", "b", "gamma")}
    settings = {"variance_epsilon": 0.01, "scale_after_normalization": False}
    nodes = [
        graphs.operation("x", "Placeholder", _output_shapes=IMAGE),
        *(formats.constant(*pair) for pair in vectors.items()),
        graphs.operation("y", "BatchNormWithGlobalNormalization", "x", *vectors, **settings),
    ]
    (tmp_path / "old.pb").write_bytes(graphs.graph_def(nodes))
    x, (mean, variance, beta, _) = random(IMAGE), vectors.values()
    expected = tf.nn.batch_normalization(x, mean, variance, beta, None, 0.01)
    assert_equal(ported(tmp_path / "old.pb"), [x], [expected])


def test_weights_that_a_graph_dequantizes(tmp_path):
    def build(x):
        codes, low, high = (one.numpy() for one in quantized)
        kernel = tf.quantization.dequantize(tf.constant(codes, tf.quint8), low, high, "MIN_FIRST")
        return tf.nn.conv2d(x, kernel, 1, "SAME")

    quantized = tf.quantization.quantize(constant(3, 3, 4, 2), -0.6, 0.7, tf.quint8, "MIN_FIRST")
    graph = Graph(tmp_path, build, ("float32", FREE))
    del graph.sources[0]  # Only a frozen graph is quantized so.
    assert "nn.Conv2d(4, 2" in graph.judged([random(IMAGE)])[0]


# Branches.


@pytest.fixture(params=["Switch", "If"])
def control_flow(request):
    """TF1 has operators for each step of a branch or a loop, and TF2 has functions."""
    (tf1.disable_control_flow_v2 if request.param == "Switch" else tf1.enable_control_flow_v2)()
    yield request.param
    tf1.enable_control_flow_v2()


def trainable(x, flag, fused=True):
    x = norm_layers.BatchNormalization(name="norm", fused=fused)(moved(x), training=flag)
    return core_layers.Dropout(0.25, name="drop")(x, training=flag)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("is_negated", [False, True])
def test_a_flag_that_is_fed_stays_an_argument(control_flow, fused, is_negated, tmp_path):
    def build(x, flag):
        return trainable(x, ~flag if is_negated else flag, fused)

    graph = Graph(tmp_path, build, ("float32", FREE), ("bool", ()), freezes=False)
    x = random(IMAGE)
    (code,) = graph.judged([x, np.bool_(is_negated)])
    assert "self.norm = nn.BatchNorm2d(4" in code and "self.drop = nn.Dropout(0.25)" in code
    with pytest.raises(ValueError, match="contradicts train"):
        outputs_of(graph.ported(), [x, not is_negated])
    assert (outputs_of(graph.ported().train(), [x, not is_negated])[0] == 0).any()
    assert_equal(graph.ported(fed=1), [x], graph.expected(x, is_negated))


@pytest.mark.parametrize("kind", ["default", "variable"])
def test_a_flag_that_was_saved_as_true_takes_the_side_for_inference(control_flow, kind, tmp_path):
    flags = []

    def build(x):
        flags.append(
            tf1.placeholder_with_default(True, ()) if kind == "default" else tf1.Variable(True)
        )
        return trainable(x, tf.identity(flags[0]))

    graph, x = Graph(tmp_path, build, ("float32", FREE), freezes=False), random(IMAGE)
    if kind == "variable":
        with graph.session.graph.as_default():
            flags[0].load(False, graph.session)
    given = {graph.inputs[0]: x} | ({flags[0]: False} if kind == "default" else {})
    assert_equal(graph.ported(), [x], graph.session.run(graph.outputs, given))


def test_a_norm_with_moving_averages_of_its_own(tmp_path):
    def build(x, flag):
        tf1.disable_control_flow_v2()
        batch = tf.nn.moments(x, [0, 1, 2])
        averages = tf.train.ExponentialMovingAverage(0.5)

        def updated():
            with tf.control_dependencies([averages.apply(batch)]):
                return tuple(map(tf.identity, batch))

        mean, variance = tf.cond(flag, updated, lambda: tuple(map(averages.average, batch)))
        tf1.enable_control_flow_v2()
        return tf.nn.batch_normalization(x, mean, variance, variable(4), variable(4), 1e-3)

    with tf.Graph().as_default():
        graph = Graph(tmp_path, build, ("float32", FREE), ("bool", ()), freezes=False)
    assert "nn.BatchNorm2d(4" in graph.judged([random(IMAGE), np.False_])[0]


def test_any_other_condition_chooses_at_each_call(control_flow, tmp_path):
    def build(x, mirrors):
        scale = tf.cond(mirrors, lambda: 2.0, lambda: 3.0)
        return scale * tf.cond(mirrors, lambda: moved(x)[:, ::-1], lambda: x)

    graph = Graph(tmp_path, build, ("float32", FREE), ("bool", ()))
    graph.judged([random(IMAGE), np.True_], [random(IMAGE), np.False_])


# Loops.

CELLS = {
    "nn.LSTM(5, 3": lambda: cells.BasicLSTMCell(3, forget_bias=0.7),
    "cell_clip=0.3": lambda: cells.LSTMCell(3, cell_clip=0.3),
    "GRUResetBefore(5, 3, activation=F.relu)": lambda: cells.GRUCell(3, tf.nn.relu),
    "nn.RNN(5, 3": lambda: cells.BasicRNNCell(3),
    "nn.LSTM(4, 3": lambda: cells.MultiRNNCell([cells.GRUCell(4), cells.LSTMCell(3)]),
}
SEQUENCES = ("float32", (None, None, 5))


@pytest.mark.parametrize("text", CELLS)
def test_a_loop_of_known_cells_is_a_layer(control_flow, text, tmp_path):
    def build(x):
        return tf1.nn.dynamic_rnn(CELLS[text](), x, dtype="float32")

    graph = Graph(tmp_path, build, SEQUENCES, freezes=control_flow == "Switch")
    assert all(text in code for code in graph.judged([random((2, 7, 5))], [random((3, 1, 5))]))


@pytest.mark.parametrize("text", CELLS)
def test_sequences_of_several_lengths_in_both_directions(control_flow, text, tmp_path):
    def build(x, lengths):
        pair = CELLS[text](), CELLS[text]()
        return tf1.nn.bidirectional_dynamic_rnn(*pair, x, lengths, dtype="float32")

    graph = Graph(tmp_path, build, SEQUENCES, ("int32", (None,)), freezes=False)
    graph.judged(*([random((3, 7, 5)), np.int32(one)] for one in ([7, 0, 4], [2, 5, 1])))


def shortened(x):
    """A cell that is known, over only some of the steps."""
    kernel, steps = variable(8, 3), tf.TensorArray("float32", 7).unstack(tf.transpose(x, [1, 0, 2]))

    def step(time, state):
        return time + 1, tf.tanh(tf.concat([steps.read(time), state], 1) @ kernel)

    return tf.while_loop(lambda time, _: time < 6, step, (0, tf.zeros((2, 3))))[1]


@pytest.mark.parametrize(
    "loop",
    [
        shortened,
        lambda x: tf1.nn.dynamic_rnn(cells.LSTMCell(3, use_peepholes=True), x, dtype="float32")[0],
        lambda x: tf.map_fn(tf.sin, x),
    ],
)
def test_any_other_loop_is_refused_with_the_ends_that_cut_it_off(control_flow, loop, tmp_path):
    def build(x):
        return loop(tf.tanh(x @ variable(5, 5), name="before"))

    graph = Graph(tmp_path, build, ("float32", (2, 7, 5)), freezes=False)
    with pytest.raises(lightconv.PlanError, match=r"1 layer(?s:.*)while' \(loop\)") as refusal:
        graph.ported()
    advice = str(refusal.value).rpartition("\n")[2]
    module = ported(graph.sources[0], **eval(f"dict({advice})"))
    assert len(module.state_dict()) == 1


def test_a_variable_that_each_call_changes_is_refused(tmp_path):
    def build(x):
        total = variable(4, name="total")
        with tf.control_dependencies([total.assign_add(tf.reduce_mean(x, [0, 1, 2]))]):
            return x + total.read_value()

    with pytest.raises(lightconv.PlanError, match="it reads state"):
        Graph(tmp_path, build, ("float32", FREE), freezes=False).ported()


# Ends.


def classifier(x, labels, keep):
    hidden = tf.nn.dropout(tf.nn.relu(x @ variable(5, 4) + variable(4)), 1 - keep)
    logits = tf.add(hidden @ variable(4, 3), variable(3), name="logits")
    loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels, logits))
    tf.reduce_mean(tf.cast(tf.argmax(logits, 1) == tf.argmax(labels, 1), "float32"))
    tf1.train.AdamOptimizer().minimize(loss)
    return logits


def test_a_graph_for_training_lists_its_likely_ends(tmp_path):
    specs = [("float32", (None, 5), "x"), ("float32", (None, 3), "labels"), ("float32", (), "keep")]
    graph = Graph(tmp_path, classifier, *specs)
    with pytest.raises(lightconv.PlanError, match='inputs="x", outputs="logits"'):
        ported(graph.sources[0])
    x = random((2, 5))
    expected = graph.expected(x, np.zeros((2, 3)), 1)
    assert_equal(ported(graph.sources[0], inputs="x", outputs="logits"), [x], expected)
    assert_equal(ported(graph.sources[1]), [x, np.float32(1)], expected)


def test_an_update_that_no_output_needs_is_no_state(tmp_path):
    def build(x):
        kernel = variable(4, 3)
        kernel.assign(variable(4, 3)).read_value()
        return x @ kernel

    graph, x = Graph(tmp_path, build, ("float32", (None, 4)), freezes=False), random((2, 4))
    assert_equal(ported(graph.sources[0]), [x], graph.expected(x))


def test_a_frozen_function_needs_no_flags_and_can_be_cut_within_a_call(tmp_path):
    inner = tf.function(lambda x: tf.tanh(tf.nn.relu(moved(x), name="middle")))

    def outer(a, b):
        tf.debugging.assert_less(a, 100.0)
        return inner(a), a - b

    function = traced(outer, [(FREE, "float32")] * 2)
    a, b = random(IMAGE), random(IMAGE, seed=1)
    expected = [result for _, result in sorted(function(a, b).items())]
    frozen(function, tmp_path / "frozen.pb")
    assert_equal(ported(tmp_path / "frozen.pb"), [a, b], expected)

    tf.saved_model.save(tf.Module(), str(tmp_path / "saved"), signatures=function)
    middle = tf.nn.relu(moved(a))
    assert_equal(ported(tmp_path / "saved", outputs="middle"), [a], [middle])


def test_channels_first(tmp_path):
    graph, x = Graph(tmp_path, lambda x: stored(moved(x)), ("float32", FREE)), random(IMAGE)
    module = ported(graph.sources[1], channels_first=True)
    assert_equal(module, [x.transpose(0, 3, 1, 2)], [graph.expected(x)[0].transpose(0, 3, 1, 2)])
    assert "permute" not in code_of(graph.sources[1])


def test_ema_takes_the_averages(tmp_path):
    def build(x):
        kernel = variable(4, 3)
        averages = tf.train.ExponentialMovingAverage(0.5)
        averages.apply([kernel])
        tf1.add_to_collection("average", averages.average(kernel))
        return x @ (2 * kernel), x @ (2 * averages.average(kernel))

    graph, x = Graph(tmp_path, build, ("float32", (None, 4)), freezes=False), random((2, 4))
    with graph.session.graph.as_default():
        tf1.get_collection("average")[0].load(random((4, 3), seed=9), graph.session)
        tf1.train.Saver().save(graph.session, str(graph.sources[0]))
    ends = {"outputs": graph.outputs[0].name}
    plain, averaged = graph.expected(x)
    assert_equal(ported(graph.sources[0], **ends), [x], [plain])
    assert_equal(ported(graph.sources[0], ema=True, **ends), [x], [averaged])
    assert lightconv.verify(graph.sources[0], tmp_path / "ported").compared == 1
