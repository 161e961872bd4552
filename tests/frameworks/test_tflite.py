"""TFLite's converter writes the models, and its interpreter judges what is read from them."""

import keras as keras3
import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras2
import torch
from support import tflite_files
from support.arrays import assert_same, values
from torch import nn

IMAGES = values((16, 9, 9, 3))
TOLERANCES = {"float32": 1e-5, "float16": 5e-3, "dynamic": 5e-2, "int8": 5e-2}
"""Against the float model, whose outputs are of the order of 1."""


def network(keras):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input(IMAGES.shape[1:], batch_size=1),
            layers.Conv2D(16, (3, 2), use_bias=False, name="stem"),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.DepthwiseConv2D((2, 3), depth_multiplier=2, name="mix"),
            layers.PReLU(shared_axes=[1, 2], name="slope"),
            layers.Conv2DTranspose(8, (2, 3), strides=2, name="up"),
            layers.Flatten(),
            layers.Dense(12, activation="tanh", name="hidden"),
            layers.Dense(12, name="square"),
        ]
    )
    for number, weight in enumerate(model.weights):
        numbers = values(tuple(weight.shape), seed=number) / max(3, weight.shape[0] ** 0.5)
        weight.assign(numbers**2 + 0.5 if "variance" in weight.name else numbers)
    return model


def twin():
    """It has no batch norm, since the converter folds that into the stem."""
    return nn.Sequential(
        nn.Conv2d(3, 16, (3, 2)),
        nn.ReLU(),
        nn.Conv2d(16, 32, (2, 3), groups=16),
        nn.PReLU(32),
        nn.ConvTranspose2d(32, 8, (2, 3), stride=2),
        nn.Flatten(),
        nn.Linear(12 * 13 * 8, 12),
        nn.Tanh(),
        nn.Linear(12, 12),
    )


def exported(model, kind):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if kind != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if kind == "int8":
        converter.representative_dataset = lambda: ([image[None]] for image in IMAGES)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    return converter.convert()


def interpreter_of(path):
    plain = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return tf.lite.Interpreter(str(path), experimental_op_resolver_type=plain)


def constants(path):
    """As stored and dequantized. Before any tensor is allocated, only constants have a value."""
    interpreter = interpreter_of(path)
    stored, dequantized = {}, {}
    for details in interpreter.get_tensor_details():
        try:
            array = interpreter.get_tensor(details["index"])
        except ValueError:
            continue
        scheme = details["quantization_parameters"]
        stored[details["name"]] = array
        if len(scheme["scales"]):
            along = [1] * array.ndim
            along[scheme["quantized_dimension"]] = -1
            steps = array.astype("i8") - scheme["zero_points"].reshape(along)
            array = steps.astype("f4") * scheme["scales"].reshape(along)
        dequantized[details["name"]] = array.astype("f4") if array.dtype == "f2" else array
    return stored, dequantized


@pytest.fixture(
    scope="module",
    params=[*((keras3, kind) for kind in TOLERANCES), (keras2, "float32")],
    ids=lambda case: f"{case[0].__name__}-{case[1]}",
)
def export(request, tmp_path_factory):
    """The file, the float model's outputs, and how near the twin must come to them."""
    keras, kind = request.param
    model = network(keras)
    path = tmp_path_factory.mktemp("tflite") / "model.tflite"
    path.write_bytes(exported(model, kind))
    return path, np.asarray(model(IMAGES)), TOLERANCES[kind]


def test_the_tensors_are_the_interpreters(export, convert):
    path, _, _ = export
    stored, dequantized = constants(path)
    found = convert(path)
    assert_same({name: found.pop(name) for name in stored}, stored)
    assert all(name.endswith((".scale", ".zero_point")) for name in found)
    assert_same(convert(path, dequantize=True), dequantized)


def test_the_twin_gives_the_float_models_outputs(export, convert):
    path, expected, tolerance = export
    found = convert(path, recipe="torch", dequantize=True, options={"flatten": "channels_first"})
    assert "A batch norm was folded into 'stem'" in convert.notices

    places = {"stem": 0, "mix": 2, "slope": 3, "up": 4, "hidden": 6, "square": 8}
    state = {}
    for name, array in found.items():
        layer, leaf = name.split(".")
        state[f"{places[layer]}.{leaf}"] = torch.from_numpy(array)
    model = twin()
    model.load_state_dict(state)
    outputs = model(torch.from_numpy(IMAGES).movedim(-1, 1)).detach().numpy()
    assert np.abs(expected).max() > 0.5
    np.testing.assert_allclose(outputs, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("outside", [False, True])
def test_the_interpreter_densifies_and_unpacks_alike(tmp_path, convert, outside):
    graph = tflite_files.Model().subgraph()
    dense = np.maximum(values((4, 3, 8)) - 1, 0)
    layouts = {
        "rows": {"compressed": [2]},
        "blocks": {"compressed": [2], "blocks": {0: 2, 2: 4}, "index_type": "u1"},
        "columns": {"compressed": [1, 2], "traversal": [2, 0, 1], "index_type": "<u2"},
    }
    results = {}
    for name, layout in layouts.items():
        stored, sparsity = tflite_files.sparse(dense, **layout)
        constant = graph.constant(name, stored, shape=dense.shape, sparsity=sparsity)
        results[name] = graph.apply("DENSIFY", constant, shape=dense.shape)
    nibbles, scheme = values(15, "u1")[:8], tflite_files.quantization([0.3], [0])
    constant = graph.constant("int4", nibbles, shape=(3, 5), dtype="int4", quantization=scheme)
    results["int4"] = graph.apply("DEQUANTIZE", constant, shape=(3, 5))
    graph.outputs += results.values()
    path = graph.model.write(tmp_path / "model.tflite", outside=outside)

    interpreter = interpreter_of(path)
    interpreter.allocate_tensors()
    interpreter.invoke()
    expected = {name: interpreter.get_tensor(index) for name, index in results.items()}
    assert_same(convert(path, dequantize=True), expected)


@pytest.mark.parametrize("kind", ["FULLY_CONNECTED", "EMBEDDING_LOOKUP"])
def test_old_uint8_weights_are_the_interpreters(tmp_path, convert, kind):
    graph = tflite_files.Model().subgraph()
    stored = np.int8([[-127, 64, -1], [5, -6, 7], [0, 127, -90]]).view("u1")
    weight = graph.constant("w", stored, quantization=tflite_files.quantization([0.01], [0]))
    rows = np.eye(3, dtype="f4") if kind == "FULLY_CONNECTED" else np.arange(3, dtype="i4")
    graph.outputs.append(graph.apply(kind, graph.constant("rows", rows), weight, shape=(3, 3)))
    path = graph.model.write(tmp_path / "model.tflite")

    interpreter = interpreter_of(path)
    interpreter.allocate_tensors()
    interpreter.invoke()
    result = interpreter.get_tensor(graph.outputs[0])
    expected = result.T if kind == "FULLY_CONNECTED" else result
    np.testing.assert_allclose(convert(path, dequantize=True)["w"], expected, atol=1e-6)


@pytest.mark.parametrize("keras", [keras2, keras3], ids=["keras2", "keras3"])
def test_layers_with_equal_weights_each_get_them(tmp_path, convert, keras):
    def dense(name, seed):
        kernel = keras.initializers.RandomNormal(seed=seed)
        return keras.layers.Dense(
            4, "tanh", kernel_initializer=kernel, bias_initializer="ones", name=name
        )

    first, equal, twice, last = map(dense, ["first", "equal", "twice", "last"], [1, 1, 2, 3])
    inputs = keras.Input((4,), batch_size=1)
    model = keras.Model(inputs, last(twice(twice(equal(first(inputs))))))
    path = tmp_path / "model.tflite"
    path.write_bytes(exported(model, "float32"))
    expected = {}
    for layer in (first, equal, twice, last):
        kernel, bias = layer.get_weights()
        expected |= {f"{layer.name}.weight": kernel.T, f"{layer.name}.bias": bias}
    assert_same(convert(path, recipe="torch"), expected)
