"""Each Keras layer's twin gives what Keras 2 and Keras 3 give."""

import pytest
import tensorflow as tf
from keras_cases import CASES
from ports import KERASES, judged_by_keras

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


def model_of(keras, case):
    inputs = [input_of(keras, shape) for shape in case.shapes]
    outputs = [case.build(keras.layers, *inputs)]
    moved = [after_a_convolution(keras, x) for x in inputs]
    has_few_layers = len(tf.nest.flatten(outputs)) < 15 or case.only
    if has_few_layers and any(x is not given for x, given in zip(moved, inputs, strict=True)):
        outputs.append(case.build(keras.layers, *moved))
    return keras.Model(inputs, tf.nest.flatten(outputs))


@pytest.mark.parametrize(("name", "version"), RUNS)
def test_a_layer_gives_what_keras_gives(name, version, tmp_path):
    model = model_of(KERASES[version], CASES[name])
    path = tmp_path / ("model.h5" if version == "keras 2" else "model.keras")
    judged_by_keras(model, path, CASES[name].tolerance)
