"""Weights that a file shows to be absent, and files that only seem to lack some."""

import h5py
import pytest
from support import keras_files, tfjs_files
from support.arrays import filled
from support.keras_files import catalog_of, layer, model

FIRST, SECOND = (layer("Dense", name, use_bias=True) for name in ("first", "second"))
WEIGHTS = {"first/kernel": (2, 2), "first/bias": (2,)}


def h5(folder, config, weights):
    layers = {name.partition("/")[0]: {} for name in weights}
    for name, shape in weights.items():
        layers[name.partition("/")[0]][name] = shape
    return keras_files.legacy(folder / "a.h5", layers, config)


def keras(folder, config, weights):
    objects, names = {}, {}
    for name, shape in weights.items():
        key = {"first": "layers/dense", "second": "layers/dense_1"}[name.partition("/")[0]]
        objects.setdefault(key, []).append(shape)
        names[key] = name.partition("/")[0]
    return keras_files.keras_folder(folder / "m", objects, config, names)


def tfjs(folder, config, weights):
    return tfjs_files.model(folder / "m", tfjs_files.entries(filled(weights)), topology=config)


@pytest.mark.parametrize("write", [h5, keras, tfjs])
@pytest.mark.parametrize("more", [{}, {"second/kernel": (2, 2)}], ids=["none", "too few"])
def test_a_layer_of_the_config_needs_its_weights(tmp_path, convert, refused, write, more):
    path = write(tmp_path, model("net", FIRST, SECOND), WEIGHTS | more)
    assert "second" in refused(path, "--recipe", "raw")
    assert len(convert(path, recipe="raw", exclude=["second"])) == len(WEIGHTS | more)


@pytest.mark.parametrize(
    ("entry", "is_missed"),
    [
        (layer("Bidirectional", "x", layer=layer("GRU", "gru")), True),
        (layer("TimeDistributed", "x", layer=layer("Conv2D", "conv")), True),
        (layer("MultiHeadAttention", "x", key_dim=2), True),
        (layer("Normalization", "x", mean=None), True),
        (layer("Normalization", "x", mean=[1.0]), False),
        (layer("LayerNormalization", "x", center=False, scale=False), False),
        (layer("Block", "x"), False),
        (model("x", FIRST), False),  # It is shared, and saved once.
        (layer("TimeDistributed", "x", layer=FIRST), False),
    ],
)
def test_only_layers_that_surely_have_weights_are_missed(tmp_path, entry, is_missed):
    path = h5(tmp_path, model("net", FIRST, entry), WEIGHTS)
    assert list(catalog_of(path).unread) == ["x"] * is_missed


def test_a_renamed_layer_is_not_missed(tmp_path):
    assert not catalog_of(tfjs(tmp_path, model("net", SECOND), WEIGHTS)).unread


def test_an_absent_position_does_not_shift_the_others(tmp_path):
    path = keras_files.positional(tmp_path / "a.h5", {"layers/dense": [(2, 2), (2,)]})
    with h5py.File(path, "a") as file:
        del file["layers/dense/vars/0"]
    assert list(catalog_of(path).unread) == ["layers/dense/vars/0"]
    assert list(keras_files.roles_of(path).values()) == ["dense_at_0:1"]


def test_an_unwritten_kernel_leaves_its_bias_a_bias(tmp_path):
    path = keras_files.positional(tmp_path / "a.h5", {"layers/dense": [(2, 2), (2,)]})
    with h5py.File(path, "a") as file:
        del file["layers/dense/vars/0"]
        file.create_dataset("layers/dense/vars/0", (2, 2), "f4")
    assert list(catalog_of(path).unread) == ["layers/dense/vars/0"]
    assert list(keras_files.roles_of(path).values()) == ["dense_at_0:bias"]
