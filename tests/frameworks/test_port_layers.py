"""Each Keras layer's twin gives what Keras 2 and Keras 3 give."""

import json
import re
from pathlib import Path

import h5py
import keras_cases
import pytest
import tensorflow as tf
import tf_keras
from keras_cases import CASES
from ports import KERASES, assert_equal, inputs_for, judged_by_keras, ported, predicted, random

from lightconv.formats.keras.layers import GROUPS

RUNS = [
    (name, version)
    for name, case in CASES.items()
    for version in KERASES
    if case.only in (0, int(version[-1]))
]


def input_of(keras, shape):
    is_whole = isinstance(shape[0], str)
    return keras.Input(shape[is_whole:], dtype=shape[0] if is_whole else "float32")


def after_a_convolution(keras, x):
    """In the twin it has its channels first, so the layer that reads it meets another order."""
    rank = len(x.shape) - 2
    if not 1 <= rank <= 3 or "int" in str(x.dtype):
        return x
    return getattr(keras.layers, f"Conv{rank}D")(x.shape[-1], 1, activation="tanh")(x)


def model_of(keras, case, in_both_orders=True):
    inputs = [input_of(keras, shape) for shape in case.shapes]
    outputs = [case.build(keras.layers, *inputs)]
    moved = [after_a_convolution(keras, x) for x in inputs]
    has_few_layers = in_both_orders and (len(tf.nest.flatten(outputs)) < 15 or case.only)
    if has_few_layers and any(x is not given for x, given in zip(moved, inputs, strict=True)):
        outputs.append(case.build(keras.layers, *moved))
    return keras.Model(inputs, tf.nest.flatten(outputs))


@pytest.mark.parametrize(("name", "version"), RUNS)
def test_a_layer_gives_what_keras_gives(name, version, tmp_path):
    model = model_of(KERASES[version], CASES[name])
    path = tmp_path / ("model.h5" if version == "keras 2" else "model.keras")
    judged_by_keras(model, path, CASES[name].tolerance)


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_cudnn_layer_gives_what_keras_makes_of_its_weights(kind, gates, tmp_path):
    """Those layers need a GPU, but Keras converts their weights for a plain one."""
    x, path = tf_keras.Input((7, 5)), tmp_path / "model.h5"
    plain = tf_keras.Model(x, getattr(tf_keras.layers, kind)(3, name="cell")(x))
    plain.save(path)
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"][1] |= {
            "class_name": f"CuDNN{kind}",
            "config": {"name": "cell", "units": 3},
        }
        file.attrs["model_config"] = json.dumps(config)
        group = file["model_weights/cell"]
        shapes = [(5, 3 * gates), (3, 3 * gates), (6 * gates,)]
        for name, shape in zip(group.attrs["weight_names"], shapes, strict=True):
            del group[name]
            group[name] = random(shape)
    plain.load_weights(path)
    inputs = inputs_for(plain)
    assert_equal(ported(path), inputs, predicted(plain, inputs))


def test_every_class_that_keras_still_has_is_in_a_case():
    text = " ".join([Path(keras_cases.__file__).read_text("utf-8"), *CASES])
    named = {*re.findall(r"\w+", text), *GROUPS["Only in training, and left out"]}
    rows = {kind for rows in GROUPS.values() for kind in rows}
    own = {
        one.__name__
        for keras in KERASES.values()
        for one in vars(keras.layers).values()
        if isinstance(one, type)
    }
    # The first is how Keras 3 saves a GroupQueryAttention, and an RNN makes the second of a list.
    assert own & rows - named == {"GroupedQueryAttention", "StackedRNNCells"}
