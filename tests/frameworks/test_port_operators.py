"""Each TFLite operator's twin gives what the interpreter gives."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from ports import assert_equal, code_of, interpreted, outputs_of, ported, random, randomise
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

from lightconv.formats.tflite.operators import OPERATORS

IMAGE, SEQUENCE, VOLUME = (2, 9, 6, 4), (2, 7, 5), (2, 5, 6, 7, 2)
L = tf_keras.layers


def constant(*shape):
    return tf.constant(random(shape, seed=sum(shape)) / np.sqrt(np.prod(shape[:-1]), dtype="f"))


def moved(x):
    """A map that the twin holds with its channels first."""
    return tf.nn.conv2d(x, constant(1, 1, 4, 4), 1, "VALID")


def elementwise(a, b):
    positive = tf.abs(b) + 0.5
    unary = "abs ceil cos exp floor negative round sign sin square tanh sigmoid"
    activations = [tf.nn.relu, tf.nn.relu6, tf.nn.elu, tf.nn.leaky_relu, tf.nn.softmax]
    binary = (
        "add subtract multiply divide maximum minimum atan2 squared_difference floormod floordiv"
    )
    comparisons = "equal not_equal greater greater_equal less less_equal"
    return [
        *(getattr(tf.math, name)(a) for name in unary.split()),
        *(activation(a) for activation in [*activations, tf.nn.log_softmax]),
        *(function(positive) for function in (tf.math.log, tf.sqrt, tf.math.rsqrt)),
        *(getattr(tf.math, name)(a, positive) for name in binary.split()),
        *(getattr(tf.math, name)(tf.round(a), tf.round(b)) for name in comparisons.split()),
        *[tf.pow(positive, a), tf.add_n([a, b, positive]), a * constant(4), constant(6, 1) - a],
        *[
            tf.nn.relu(a + b),
            tf.nn.relu6(a * b),
            tf.clip_by_value(a, -1, 1),
            tf.clip_by_value(a, 0, 1),
        ],
        *[
            a * tf.nn.relu6(a + 3) * (1 / 6),
            tf.nn.gelu(a, approximate=True),
            tf.where(a > b, a, 0.5),
        ],
        *[
            tf.logical_or(
                tf.logical_and(a > 0, b > 0), tf.logical_not(tf.cast(tf.round(a), "bool"))
            ),
            tf.where(a > 0, a, b),
        ],
        *[tf.nn.relu(a) + constant(1, 1, 4) * -tf.nn.relu(-a), tf.math.l2_normalize(a, -1)],
        *[
            tf.truncatediv(tf.cast(a * 9, "int32"), 2),
            tf.nn.local_response_normalization(a, 1, 2.0, 0.3),
        ],
        tf.raw_ops.Div(x=tf.cast(a * 9, "int32"), y=tf.cast(positive * 2, "int32")),
    ]


def along_axes(a, b):
    reductions = [tf.reduce_mean, tf.reduce_sum, tf.reduce_max, tf.reduce_min, tf.reduce_prod]
    return [
        *(one(a, axis, keepdims=axis == 1) for one in reductions for axis in (1, -1, [1, 2])),
        *[tf.reduce_any(a > 1, 2), tf.reduce_all(a > -1, 1), tf.argmax(a, -1), tf.argmin(a, 1)],
        *[*tf.math.top_k(a, 2), tf.cumsum(a, 1), tf.cumsum(a, -1, exclusive=True, reverse=True)],
        *[a[:, 1], a[..., 1:3], a[:, ::2, ::-1], a[:, -1, 4:0:-2, 0], a[:, None, 2:]],
        *[tf.slice(a, [0, 1, 2, 0], [-1, 3, -1, 2]), tf.concat([a, b], 2), tf.stack([a, b], -1)],
        *[*tf.split(a, 2, -1), *tf.split(a, [2, 4, 3], 1), *tf.unstack(a, axis=2)],
        *[tf.reshape(a, [-1, 6, 4]), tf.transpose(a, [0, 3, 1, 2]), tf.tile(a, [1, 2, 1, 3])],
        *[tf.reverse(a, [1]), tf.gather(a, [2, 0], axis=-1), tf.gather_nd(a, [[1, 2], [0, 8]])],
        *(
            tf.pad(a, [[0, 0], [1, 2], [2, 0], [0, 1]], mode)
            for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")
        ),
        tf.pad(a, [[0, 0], [1, 1], [0, 0], [0, 0]], constant_values=2.0),
        *[
            tf.nn.depth_to_space(a, 2),
            tf.nn.space_to_depth(a[:, :8], 2),
            tf.broadcast_to(a[:, :1], [2, 3, 6, 4]),
        ],
        *[
            tf.space_to_batch(a, [2, 3], [[1, 0], [2, 1]]),
            tf.batch_to_space(a, [1, 2], [[0, 1], [1, 2]]),
        ],
        *[
            tf.matmul(a, b, transpose_b=True),
            tf.matmul(a, b, transpose_a=True),
            tf.matmul(a, constant(4, 3)),
        ],
        *[tf.matmul(a[0, 0], b[0, 0], transpose_b=True), tf.matmul(constant(3, 6), a)],
        *[
            tf.one_hot(tf.argmax(a, -1, "int32"), 4),
            tf.one_hot(tf.argmin(a, 1, "int32"), 9, 2.0, -1.0, axis=1),
        ],
        *[
            tf.gather(constant(4, 3), tf.argmax(a, -1)),
            tf.gather(constant(4, 3, 2), tf.argmax(b, -1)),
        ],
    ]


def windows(x):
    outputs = []
    for padding in ("SAME", "VALID"):
        for stride in ([1, 1], [2, 3]):
            outputs += [
                tf.nn.relu(tf.nn.conv2d(x, constant(3, 2, 4, 5), stride, padding) + constant(5)),
                tf.nn.max_pool2d(x, [3, 2], stride, padding),
                tf.nn.relu6(tf.nn.avg_pool2d(x, [4, 3], stride, padding)),
            ]
        outputs += [
            tf.nn.conv2d(x, constant(2, 3, 4, 3), 1, padding, dilations=[3, 2]),
            tf.nn.conv2d(x, constant(2, 3, 2, 6), 1, padding),
            tf.nn.depthwise_conv2d(x, constant(3, 2, 4, 2), [1, 2, 2, 1], padding),
            tf.nn.depthwise_conv2d(x, constant(2, 2, 4, 1), [1] * 4, padding, dilations=[2, 2]),
            tf.nn.atrous_conv2d(x, constant(3, 2, 4, 3), 2, padding),
        ]
    for corners, centers in ((False, False), (True, False), (False, True)):
        for resize in (tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeNearestNeighbor):
            settings = {"align_corners": corners, "half_pixel_centers": centers}
            outputs += [resize(images=x, size=size, **settings) for size in ([4, 11], [18, 5])]
    return outputs


def transposed(x):
    sizes = [([18, 18], [2, 3], "SAME"), ([17, 16], [2, 3], "SAME"), ([20, 7], [2, 1], "VALID")]
    return [
        tf.nn.conv2d_transpose(x, constant(3, 2, 5, 4), [2, *size, 5], stride, padding)
        + constant(5)
        for size, stride, padding in sizes
    ]


def volumes(x):
    return [
        tf.nn.conv3d(x, constant(3, 2, 2, 2, 3), [1, 2, 1, 2, 1], "SAME") + constant(3),
        tf.nn.conv3d_transpose(x, constant(3, 2, 2, 3, 2), [2, 10, 6, 14, 3], [2, 1, 2], "SAME"),
    ]


def sequences(x):
    spectrum = tf.signal.rfft(tf.pad(x, [[0, 0], [0, 0], [0, 3]]), [8])
    return [
        tf.nn.conv1d(tf.nn.conv1d(x, constant(3, 5, 4), 2, "SAME"), constant(2, 4, 3), 1, "VALID"),
        tf.nn.convolution(x, constant(2, 5, 4), padding="SAME", dilations=3),
        *[tf.abs(spectrum), tf.math.real(spectrum), tf.math.imag(spectrum)],
    ]


def free_sizes(x):
    shape = tf.shape(x)
    y = tf.nn.conv2d(x, constant(3, 3, 4, 2), 2, "SAME")
    order = tf.argmax(x[:, :, :, 0], -1) % 5
    return [
        tf.signal.frame(x[:, :, 0, 0], 4, 3, pad_end=True),
        tf.nn.convolution(x[:, 0], constant(2, 4, 3), dilations=3),
        *[tf.gather(x, order, batch_dims=1), tf.gather(x[:, :, 0, 0], order, batch_dims=1)],
        tf.reshape(x[:1, 0, 0, 0], []),
        *[y, tf.nn.max_pool2d(y, 3, 2, "SAME"), tf.nn.avg_pool2d(y, 3, 2, "SAME")],
        *[tf.reshape(x, [shape[0], shape[1] * shape[2], 4]), tf.image.resize(y, shape[1:3])],
        *[
            tf.fill([shape[0], 3], 2.0),
            tf.range(shape[1]),
            x[:, : shape[1] // 2],
            tf.expand_dims(x, 1),
        ],
        *[tf.tile(x[:, :1], [1, shape[2], 1, 1]), tf.squeeze(x[:, :, :, :1], -1)],
        tf.nn.conv2d_transpose(
            y, constant(3, 3, 3, 2), [shape[0], *tf.unstack(tf.shape(y)[1:3] * 2), 3], 2
        ),
    ]


CASES = {
    "elementwise": (elementwise, IMAGE, IMAGE),
    "elementwise, channels first": (lambda a, b: elementwise(moved(a), b), IMAGE, IMAGE),
    "along axes": (along_axes, IMAGE, IMAGE),
    "along axes, channels first": (lambda a, b: along_axes(moved(a), b), IMAGE, IMAGE),
    "windows": (windows, IMAGE),
    "transposed": (transposed, IMAGE),
    "volumes": (volumes, VOLUME),
    "sequences": (sequences, SEQUENCE),
    "free sizes": (free_sizes, (None, None, None, 4)),
}


def converted_function(function, shapes, folder):
    traced = tf.function(function, autograph=False)
    concrete = traced.get_concrete_function(*map(tf.TensorSpec, shapes))
    path = folder / "model.tflite"
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert())
    return path


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    return {
        name: converted_function(function, shapes, tmp_path_factory.mktemp("operators"))
        for name, (function, *shapes) in CASES.items()
    }


@pytest.mark.parametrize("name", CASES)
def test_operators_give_what_the_interpreter_gives(name, converted):
    module = ported(converted[name])
    for free in (IMAGE, (1, 8, 11, 4)):
        shapes = [[size or free[at] for at, size in enumerate(one)] for one in CASES[name][1:]]
        inputs = [random(shape, seed) for seed, shape in enumerate(shapes)]
        assert_equal(module, inputs, interpreted(converted[name], inputs))


def test_channels_first_reaches_a_conv1d_through_its_reshapes(tmp_path):
    path = converted_function(
        lambda x: tf.nn.conv1d(x, constant(3, 5, 4), 1, "SAME"), [SEQUENCE], tmp_path
    )
    (expected,) = interpreted(path, [random(SEQUENCE)])
    assert_equal(ported(path, channels_first=True), [random(SEQUENCE).mT], [expected.mT])


def model_in(path):
    return flatbuffer_utils.read_model(str(path))


def operators_of(model):
    return [flatbuffer_utils.opcode_to_name(model, at) for at in range(len(model.operatorCodes))]


@pytest.mark.parametrize("operator", ["ZEROS_LIKE", "RELU_0_TO_1", "PRELU"])
def test_operators_that_only_older_converters_write(operator, tmp_path):
    """Each takes the place of another, with the same operands."""
    stand_in = (lambda x: tf.maximum(x, constant(1, 6, 4))) if operator == "PRELU" else tf.abs
    path = converted_function(stand_in, [IMAGE], tmp_path)
    model = model_in(path)
    (code,) = model.operatorCodes
    code.builtinCode, code.version = getattr(schema.BuiltinOperator, operator), 1
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    flatbuffer_utils.write_model(model, str(path))
    assert_equal(ported(path), [random(IMAGE)], interpreted(path, [random(IMAGE)]))


def test_embedding_lookup(tmp_path):
    def lookup(x):
        return tf.gather(constant(7, 3), tf.argmax(x, -1, "int32"))

    path = converted_function(lookup, [(5, 7)], tmp_path)
    model = model_in(path)
    gather = model.subgraphs[0].operators[-1]
    gather.inputs, gather.builtinOptions, gather.builtinOptionsType = gather.inputs[::-1], None, 0
    code = model.operatorCodes[gather.opcodeIndex]
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.EMBEDDING_LOOKUP
    code.version = 1
    flatbuffer_utils.write_model(model, str(path))
    assert_equal(ported(path), [random((5, 7))], interpreted(path, [random((5, 7))]))


def test_the_tests_have_every_operator_that_has_a_twin(converted):
    used = {name for path in converted.values() for name in operators_of(model_in(path))}
    used |= {
        "ZEROS_LIKE",
        "RELU_0_TO_1",
        "PRELU",
        "EMBEDDING_LOOKUP",
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
    }
    # The interpreter has MediaPipe's operator only in its delegate, so real models judge that one.
    assert set(OPERATORS) - used == {"FAKE_QUANT", "LSTM", "Convolution2DTransposeBias"}


def small_network():
    image = L.Input((9, 6, 4), batch_size=1)
    x = L.Conv2D(32, 3, strides=2, padding="same", activation="relu")(image)
    x = L.ReLU(6.0)(L.BatchNormalization()(L.DepthwiseConv2D(3, padding="same")(x)))
    x = L.Add()([x, L.Conv2D(32, 1)(x)])
    return randomise(tf_keras.Model(image, L.Dense(40)(L.Flatten()(L.AveragePooling2D()(x)))))


def calibration():
    return ([random((1, 9, 6, 4), seed)] for seed in range(16))


STORAGES = {
    "float16": ({"supported_types": [tf.float16]}, 2e-5),
    "int8 weights": ({}, 0.03),
    "int8": ({"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]}, 0.05),
    "int16": (
        {
            "supported_ops": [
                tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
            ]
        },
        0.002,
    ),
}


@pytest.mark.parametrize("storage", STORAGES)
def test_a_quantized_model_becomes_its_float_network(storage, tmp_path):
    settings, tolerance = STORAGES[storage]
    converter = tf.lite.TFLiteConverter.from_keras_model(small_network())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    vars(converter.target_spec).update(settings)
    if "supported_ops" in settings:
        converter.representative_dataset = calibration
    if storage == "int8":
        converter.inference_input_type = converter.inference_output_type = tf.int8
    path = tmp_path / "model.tflite"
    path.write_bytes(converter.convert())
    inputs = next(calibration())
    assert_equal(ported(path), inputs, interpreted(path, inputs), tolerance)


def test_a_range_stands_for_the_activation_that_the_converter_removed(tmp_path):
    converter = tf.lite.TFLiteConverter.from_keras_model(small_network())
    converter.optimizations, converter.representative_dataset = (
        [tf.lite.Optimize.DEFAULT],
        calibration,
    )
    model = flatbuffer_utils.convert_bytearray_to_object(converter.convert())
    options = [operator.builtinOptions for operator in model.subgraphs[0].operators]
    fused = [one for one in options if getattr(one, "fusedActivationFunction", 0)]
    for one in fused:
        one.fusedActivationFunction = schema.ActivationFunctionType.NONE
    path = tmp_path / "model.tflite"
    flatbuffer_utils.write_model(model, str(path))
    inputs = next(calibration())
    assert len(fused) == 2
    assert_equal(ported(path), inputs, interpreted(path, inputs), 0.05)


def test_sparse_weights(tmp_path):
    model = small_network()
    for weight in model.weights:
        if "kernel" in weight.name:
            weight.assign(weight * (random(weight.shape) > 1))
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
    path = tmp_path / "model.tflite"
    path.write_bytes(converter.convert())
    assert any(one.sparsity for one in flatbuffer_utils.read_model(str(path)).subgraphs[0].tensors)
    inputs = next(calibration())
    assert_equal(ported(path), inputs, interpreted(path, inputs))


@pytest.mark.parametrize(("steps", "twin"), [(7, "nn.LSTM("), (40, "cell_clip=10.0")])
def test_the_fused_lstm(steps, twin, tmp_path):
    """The converter gives it a cell_clip of 10, which a short sequence cannot reach."""
    x = L.Input((steps, 5), batch_size=2)
    model = randomise(tf_keras.Model(x, L.LSTM(3)(L.LSTM(4, return_sequences=True)(x))))
    model.layers[1].cell.bias.assign(tf.fill([16], 4.0))
    path = tmp_path / "model.tflite"
    path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    inputs = [random((2, steps, 5))]
    assert_equal(ported(path), inputs, interpreted(path, inputs))
    assert twin in code_of(path)


def test_a_signature_gives_its_ends_in_the_order_of_their_keys(tmp_path):
    module, vector = tf.Module(), tf.TensorSpec((2, 3))
    module.first = tf.function(lambda x: {"only": x * 2}, input_signature=[vector])
    module.other = tf.function(lambda b, a: {"z": a - b, "y": a * 3}, input_signature=[vector] * 2)
    signatures = {key: getattr(module, key).get_concrete_function() for key in ("first", "other")}
    tf.saved_model.save(module, tmp_path / "saved", signatures)
    path = tmp_path / "model.tflite"
    path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved")).convert())
    a, b = random((2, 3), 1), random((2, 3), 2)
    np.testing.assert_allclose(outputs_of(ported(path, signature="other"), [a, b]), [a * 3, a - b])
