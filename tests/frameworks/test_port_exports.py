"""The Keras models of the other tests, exported and frozen, so that only their operators tell.

By default a layer is exported from only one Keras; LIGHTCONV_EXPORTS=all takes each that has it.
"""

import os
import random as chance

import keras
import pytest
import tensorflow as tf
import tf_keras
from keras_cases import CASES
from ports import (
    KERASES,
    assert_equal,
    code_of,
    frozen,
    inputs_for,
    ported,
    predicted,
    random,
    randomise,
    traced,
)
from test_port_layers import RUNS, model_of
from test_port_networks import SEEDS, random_stack

import lightconv

LONGER = {
    "AdaptiveAveragePooling3D": 1.8,
    "AdaptiveMaxPooling3D": 1.8,
    "LocallyConnected2D": 3.2,
    "MelSpectrogram": 1.7,
    "Resizing by crop": 2.8,
}
"""These layers stay as the many operators that Keras builds them from."""
NOT_FROZEN = "layers that act only in training"
"""TensorFlow fails to freeze these."""
REFUSED = "TimeDistributed of any length", "keras 3"
"""It becomes loops over the steps, around layers that are no cells."""


def length_of(source):
    return len(code_of(source).splitlines())


def assert_exports(model, folder, tolerance, longer=1.5, freezes=True):
    config = folder / ("model.h5" if isinstance(model, tf_keras.Model) else "model.keras")
    randomise(model).save(config)
    lightconv.port(config, folder / "ported")
    most = longer * length_of(config)

    def call(*inputs):
        return model(list(inputs) if len(inputs) > 1 else inputs[0], training=False)

    function = traced(call, [(one.shape, one.dtype) for one in model.inputs])
    holder = tf.Module()
    holder.held = list(function.variables)
    tf.saved_model.save(holder, str(folder / "saved"), signatures=function)
    sources = {folder / "saved": {}}
    if freezes:
        sources[folder / "frozen.pb"] = frozen(function, folder / "frozen.pb")
    samples = [inputs_for(model, free) for free in ((3, 11, 8, 7, 5), (1, 6, 9, 10, 4))]
    expected = [predicted(model, inputs) for inputs in samples]
    for source, ends in sources.items():
        module = ported(source, **ends)
        for inputs, outputs in zip(samples, expected, strict=True):
            assert_equal(module, inputs, outputs, tolerance)
        assert length_of(source) <= most


def exported_runs():
    runs = [run for run in RUNS if run != REFUSED]
    if os.environ.get("LIGHTCONV_EXPORTS") == "all":
        return runs
    names = dict.fromkeys(name for name, _ in runs)
    return [chance.Random(name).choice([run for run in runs if run[0] == name]) for name in names]


@pytest.mark.parametrize(("name", "version"), exported_runs())
def test_a_layer(name, version, tmp_path):
    # Tracing a cell is slow, and the order of its input's axes is no matter of its operators.
    has_cells = any(kind in name for kind in ("LSTM", "GRU", "RNN"))
    model = model_of(KERASES[version], CASES[name], in_both_orders=not has_cells)
    freezes = name != NOT_FROZEN
    assert_exports(model, tmp_path, CASES[name].tolerance, LONGER.get(name, 1.5), freezes)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_stack_of_layers(seed, tmp_path):
    draw, k = chance.Random(seed), (keras, tf_keras)[seed % 2]
    x = k.Input(draw.choice([(9, 6, 4), (7, 5)]))
    *earlier, last = random_stack(k, draw, x)
    assert_exports(k.Model(x, [last, draw.choice(earlier)]), tmp_path, tolerance=2e-4)


def test_resnet50(tmp_path):
    model = keras.applications.ResNet50(weights=None, input_shape=(64, 48, 3))
    assert_exports(model, tmp_path, tolerance=2e-4)
    assert "conv4.block6.conv_2.weight" in ported(tmp_path / "saved").state_dict()


def two_heads(k, *more):
    L = k.layers
    z, a = k.Input((5,), name="z"), k.Input((5,), name="a")
    x = L.Dropout(0.5, name="drop")(L.Dense(4, name="fc")(L.Subtract()([z, a])))
    for layer in more:
        x = layer(x)
    return randomise(k.Model([z, a], [L.Dense(2, name="y")(x), L.Dense(2, name="b")(x)]))


def assert_signature(source, key="serving_default"):
    """Require the outputs of a signature, in the order of its keys. Returns the module."""
    function = tf.saved_model.load(str(source)).signatures[key]
    specs = sorted(function.structured_input_signature[1].items())
    given = {name: random((3, *spec.shape[1:]), at) for at, (name, spec) in enumerate(specs)}
    results = sorted(function(**given).items())
    module = ported(source, signature=None if key == "serving_default" else key)
    assert_equal(module, list(given.values()), [result for _, result in results])
    return module


def test_keras_2s_own_signature_is_ported_from_the_config(tmp_path):
    two_heads(tf_keras).save(tmp_path / "saved")
    assert assert_signature(tmp_path / "saved").drop.p == 0.5  # No operator tells of it.
    assert len(ported(tmp_path / "saved", outputs="fc").state_dict()) == 2


def test_a_signature_that_does_more_is_ported_from_its_operators(tmp_path):
    model = two_heads(tf_keras)
    spec = tf.TensorSpec((None, 5))
    doubled = tf.function(lambda z, a: dict(zip("yb", model([2 * z, a]), strict=True)))
    other = tf.function(lambda a: {"sum": tf.add_n(model([a, -a]))})
    signatures = {
        "serving_default": doubled.get_concrete_function(spec, spec),
        "other": other.get_concrete_function(spec),
    }
    model.save(tmp_path / "saved", signatures=signatures)
    assert_signature(tmp_path / "saved")
    assert_signature(tmp_path / "saved", "other")
    with pytest.raises(lightconv.PlanError, match="'other', 'serving_default'"):
        ported(tmp_path / "saved", signature="others")


def test_a_dict_of_outputs_goes_by_its_own_keys(tmp_path):
    model = two_heads(tf_keras)
    swapped = tf_keras.Model(model.inputs, {"b": model.outputs[0], "y": model.outputs[1]})
    swapped.save(tmp_path / "saved")
    assert_signature(tmp_path / "saved")


def test_a_functional_model_with_a_call_of_its_own_is_ported_from_its_operators(tmp_path):
    class Doubled(tf_keras.Model):
        def call(self, x, training=None, mask=None):
            return 2 * super().call(x, training, mask)

    x = tf_keras.Input((5,))
    Doubled(x, tf_keras.layers.Dense(3)(x)).save(tmp_path / "saved")
    assert_signature(tmp_path / "saved")


def test_a_lambda_or_a_custom_layer_is_ported_from_its_operators(tmp_path):
    class Attention(tf_keras.layers.Layer):
        def call(self, x):
            return x * tf.nn.softmax(x)

    class LayerNormalization(tf_keras.layers.Layer):
        def build(self, shape):
            self.gamma, self.beta = (
                self.add_weight(name, shape[-1:]) for name in ("gamma", "beta")
            )

        def call(self, x):
            return self.gamma * x / tf.math.reduce_std(x, -1, keepdims=True) + self.beta

    for layer in (tf_keras.layers.Lambda(lambda x: tf.sin(x)), Attention(), LayerNormalization()):
        two_heads(tf_keras, layer).save(tmp_path / "saved")
        assert "fc.weight" in assert_signature(tmp_path / "saved").state_dict()


def test_an_export_of_keras_3_has_its_layers_names(tmp_path):
    two_heads(keras).export(tmp_path / "saved", verbose=False)
    module = assert_signature(tmp_path / "saved")
    assert {name for name, _ in module.named_children()} == {"fc", "y", "b"}


def test_a_stateful_layer_is_refused_as_state(tmp_path):
    x = keras.Input((7, 5), batch_size=2)
    keras.Model(x, keras.layers.GRU(3, stateful=True)(x)).export(tmp_path / "saved", verbose=False)
    with pytest.raises(lightconv.PlanError, match="it reads state"):
        ported(tmp_path / "saved")
