"""Files that Keras 2 and 3 really write, judged by the weights of the model that wrote them."""

import importlib

import numpy as np
import pytest
from support.arrays import assert_same, values
from support.keras_files import catalog_of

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
