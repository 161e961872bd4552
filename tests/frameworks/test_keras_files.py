"""Files that Keras 2 and 3 really write, judged by the weights of the model that wrote them."""

import importlib

import numpy as np
import pytest
from support.arrays import assert_same, values
from support.keras_files import catalog_of

from lightconv.core.quantization import Unknown

PARTS = ["kernel", "recurrent_kernel", "bias", "embeddings", "gamma", "beta"]
PARTS += ["moving_mean", "moving_variance"]


def build(keras):
    layers = keras.layers
    inner = keras.Sequential(
        [
            keras.Input((6, 4)),
            layers.Dense(4, name="frozen", trainable=False),
            layers.BatchNormalization(name="norm"),
            layers.Conv1D(4, 2, name="conv"),
        ],
        name="inner",
    )
    shared = layers.Dense(4, name="shared")
    tokens = keras.Input((6,), dtype="int32")
    x = inner(shared(shared(layers.Embedding(9, 4, name="embed")(tokens))))
    x = layers.Bidirectional(layers.GRU(2, return_sequences=True), name="both")(x)
    x = layers.MultiHeadAttention(2, 2, name="attend")(x, x)
    x = layers.Dense(2, use_bias=False, name="head")(layers.Flatten()(x))
    return keras.Model(tokens, x)


def weights_of(layer, prefix):
    """Each variable under its alias, found through Keras's attributes."""
    if hasattr(layer, "layers"):
        inner = {child.name: child for child in layer.layers}
    elif hasattr(layer, "forward_layer"):
        inner = {"forward": layer.forward_layer.cell, "backward": layer.backward_layer.cell}
    elif hasattr(layer, "_query_dense"):
        names = ["query", "key", "value", "output"]
        inner = {name: getattr(layer, f"_{name}_dense") for name in names}
    else:
        own = {prefix + part: getattr(layer, part, None) for part in PARTS}
        return {alias: variable for alias, variable in own.items() if variable is not None}
    found = {}
    for name, child in inner.items():
        found |= weights_of(child, f"{prefix}{name}/")
    return found


@pytest.fixture(scope="module", params=["tf_keras", "keras"])
def trained(request):
    keras = importlib.import_module(request.param)
    model = build(keras)
    for alias, variable in weights_of(model, "").items():
        variable.assign(np.abs(values(variable.shape, seed=alias)))
    optimizer = keras.optimizers.Adam(0.1, use_ema=True, ema_momentum=0.5)
    model.compile(optimizer, "mse", metrics=["mae"], run_eagerly=True)
    for _ in range(2):
        model.train_on_batch(np.arange(12).reshape(2, 6) % 9, np.zeros((2, 2)))
    return model


def by_alias(path, convert):
    arrays = convert(path, recipe="raw")
    tensors = catalog_of(path).tensors
    weights = {t.aliases[0]: arrays[name] for name, t in tensors.items() if not t.state}
    averages = {
        tensors[t.average_of].aliases[0]: arrays[name]
        for name, t in tensors.items()
        if t.average_of
    }
    return weights, averages


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_weights_and_averages_have_their_layers_names(trained, tmp_path, convert, name):
    trained.save(tmp_path / name)
    variables = weights_of(trained, "")
    aliases = {id(variable): alias for alias, variable in variables.items()}
    pairs = zip(
        trained.trainable_weights, trained.optimizer._model_variables_moving_average, strict=True
    )
    weights, averages = by_alias(tmp_path / name, convert)
    assert_same(weights, {alias: variable.numpy() for alias, variable in variables.items()})
    assert_same(averages, {aliases[id(weight)]: average.numpy() for weight, average in pairs})


def test_a_weights_file_has_the_same_parts(trained, tmp_path, convert):
    def parts(arrays):
        return sorted(
            (alias.rpartition("/")[2], array.tobytes()) for alias, array in arrays.items()
        )

    trained.save_weights(tmp_path / "model.weights.h5")
    weights, _ = by_alias(tmp_path / "model.weights.h5", convert)
    expected = {alias: variable.numpy() for alias, variable in weights_of(trained, "").items()}
    assert parts(weights) == parts(expected)


def quantized_model(keras, mode):
    layers = keras.layers
    tokens = keras.Input((5,), dtype="int32")
    x = layers.Embedding(9, 16, name="embed")(tokens)
    x = layers.EinsumDense("abc,dce->abed", (5, 2, 8), bias_axes="ed", name="mix")(x)
    x = layers.Reshape((5, 16))(x)
    x = layers.MultiHeadAttention(4, 4, name="attend")(x, x)
    x = layers.Dense(16, name="fc")(x)
    model = keras.Model(tokens, layers.Dense(6, use_bias=False, name="head")(x))
    with pytest.warns(UserWarning, match="do not support quantization"):
        if mode == "int4 by channel":
            model.quantize(config=keras.quantizers.Int4QuantizationConfig(block_size=-1))
        else:
            model.quantize(mode)
    return model


def save(model, path):
    (model.save_weights if path.name.endswith(".weights.h5") else model.save)(path)
    return path


@pytest.mark.parametrize("name", ["model.h5", "model.keras", "model.weights.h5"])
def test_int8_is_dequantized_as_keras_does(tmp_path, convert, name):
    model = quantized_model(importlib.import_module("keras"), "int8")
    path = save(model, tmp_path / name)
    found = convert(path, recipe="raw", dequantize=True)
    quantized = [layer for layer in model._flatten_layers() if layer.quantization_mode]
    expected = [np.asarray(layer._quantized_weight().dequantize("float32")) for layer in quantized]
    tensors = catalog_of(path).tensors
    kernels = [found[name] for name, tensor in tensors.items() if tensor.quantization]
    assert len(kernels) == 8
    assert sorted(map(np.ndarray.tobytes, kernels)) == sorted(map(np.ndarray.tobytes, expected))


@pytest.mark.parametrize("name", ["model.h5", "model.keras", "model.weights.h5"])
@pytest.mark.parametrize("mode", ["int4", "int4 by channel"])
def test_int4_is_never_taken_for_int8(tmp_path, name, mode):
    keras = importlib.import_module("keras")
    path = save(quantized_model(keras, mode), tmp_path / name)
    schemes = [tensor.quantization for tensor in catalog_of(path).tensors.values()]
    assert [type(scheme) for scheme in schemes if scheme] == [Unknown] * 8


def test_lora_is_merged_in_a_keras_file_and_refused_in_an_h5(tmp_path, convert, refused):
    keras = importlib.import_module("keras")
    dense = keras.layers.Dense(3, name="fc")
    model = keras.Sequential([keras.Input((4,)), dense])
    dense.enable_lora(2, b_initializer="ones")
    found = convert(save(model, tmp_path / "model.keras"), recipe="torch")
    assert np.array_equal(found["fc.weight"], np.asarray(dense.kernel).T)
    assert "lora_kernel_a" in refused(save(model, tmp_path / "model.h5"), "--recipe", "torch")


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
@pytest.mark.parametrize("package", ["tf_keras", "keras"])
def test_averages_under_mixed_precision(tmp_path, convert, package, name):
    keras = importlib.import_module(package)
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, name="fc")])
        model.compile(keras.optimizers.Adam(use_ema=True), "mse", run_eagerly=True)
    finally:
        keras.mixed_precision.set_global_policy("float32")
    model.train_on_batch(np.ones((1, 3)), np.ones((1, 2)))
    kernel, bias = model.optimizer.inner_optimizer._model_variables_moving_average
    kernel.assign(values((3, 2)))
    found = convert(save(model, tmp_path / name), recipe="torch", ema=True)
    assert_same(found, {"fc.weight": values((3, 2)).T, "fc.bias": bias.numpy()})
