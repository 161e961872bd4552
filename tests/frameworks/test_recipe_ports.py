"""Ports that need more than renaming and transposing, done by a recipe's own rules alone."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras
import torch
from safetensors.torch import load_file, save_model
from support.arrays import values
from torch import nn

import lightconv

SEQUENCE = values((3, 5, 8))

GRU = """
[layers]
gru = [
  { match = "kernel", to = "weight_ih_l0", ops = [GATES, { permute = [1, 0] }] },
  { match = "recurrent_kernel", to = "weight_hh_l0", ops = [GATES, { permute = [1, 0] }] },
  { match = "bias", targets = [
    { to = "bias_ih_l0", ops = [{ cut = { axis = 0, stop = 1 } }, { squeeze = 0 }, GATES] },
    { to = "bias_hh_l0", ops = [{ cut = { axis = 0, start = 1 } }, { squeeze = 0 }, GATES] },
  ] },
]

[[rule]]
match = "**/cell/"
use = "gru"
""".replace("GATES", "{ reorder = { axis = -1, parts = [1, 0, 2] } }")

ATTENTION = """
[[rule]]
match = "{layer}/_query_dense/kernel"
to = "in_proj_weight"
ops = [
  { concat = { axis = 1, with = ["{layer}/_key_dense/kernel", "{layer}/_value_dense/kernel"] } },
  { flatten = [1, 2] },
  { permute = [1, 0] },
]

[[rule]]
match = "{layer}/_query_dense/bias"
to = "in_proj_bias"
ops = [
  { stack = { axis = 0, with = ["{layer}/_key_dense/bias", "{layer}/_value_dense/bias"] } },
  { flatten = [0, -1] },
]

[[rule]]
match = "*/_output_dense/kernel"
to = "out_proj.weight"
ops = [{ flatten = [0, 1] }, { permute = [1, 0] }]

[[rule]]
match = "*/_output_dense/bias"
to = "out_proj.bias"
"""

WITHOUT_BIASES = """
[[rule]]
match = "batch_normalization{n:_int}/moving_mean"
to = "{n*3+1}.running_mean"
ops = [{ subtract = "conv2d{n}/bias" }]

[[rule]]
match = "batch_normalization{n:_int}/"
to = "{n*3+1}."
use = "torch"

[[rule]]
match = "conv2d{n:_int}/"
to = "{n*3}."
use = "torch"
"""


@pytest.fixture
def port(tmp_path, out):
    """Give a built Keras model random weights, and load them into its twin through a recipe."""

    def run(model, twin, recipe):
        for number, weight in enumerate(model.weights):
            drawn = values(tuple(weight.shape), seed=number) / 3
            weight.assign(np.abs(drawn) + 0.5 if "variance" in weight.name else drawn)
        source = tf.train.Checkpoint(model=model).write(str(tmp_path / "ckpt"))
        save_model(twin, str(tmp_path / "twin.safetensors"))
        lightconv.convert(source, out, recipe=recipe, like=tmp_path / "twin.safetensors")
        lightconv.verify(source, out)
        twin.load_state_dict(load_file(out))
        return twin.eval()

    return run


def assert_close(found, expected):
    np.testing.assert_allclose(found.detach().numpy(), expected, rtol=0, atol=1e-5)


def test_a_gru(port, recipe):
    layer = keras.layers.GRU(6, return_sequences=True)
    layer(SEQUENCE)
    twin = port(layer, nn.GRU(8, 6, batch_first=True), recipe(GRU))
    found, _ = twin(torch.from_numpy(SEQUENCE))
    assert_close(found, layer(SEQUENCE))


def test_multi_head_attention(port, recipe):
    layer = keras.layers.MultiHeadAttention(num_heads=2, key_dim=4)
    keys, memory = values((3, 7, 8), seed=1), values((3, 7, 8), seed=2)
    layer(SEQUENCE, memory, keys)
    twin = port(layer, nn.MultiheadAttention(8, 2, batch_first=True), recipe(ATTENTION))
    found, _ = twin(*map(torch.from_numpy, (SEQUENCE, keys, memory)))
    assert_close(found, layer(SEQUENCE, memory, keys))


def test_convolutions_with_biases_into_a_twin_without(port, recipe):
    keras.backend.clear_session()  # Numbering starts again, at `conv2d`.
    images = values((2, 9, 9, 3))
    model, twin = keras.Sequential([keras.Input(images.shape[1:])]), nn.Sequential()
    for inputs, outputs in [(3, 4), (4, 4), (4, 5)]:
        model.add(keras.layers.Conv2D(outputs, 3))
        model.add(keras.layers.BatchNormalization())
        model.add(keras.layers.Activation("tanh"))
        twin.append(nn.Conv2d(inputs, outputs, 3, bias=False))
        twin.append(nn.BatchNorm2d(outputs, eps=1e-3))
        twin.append(nn.Tanh())
    port(model, twin, recipe(WITHOUT_BIASES, extends="torch"))
    found = twin(torch.from_numpy(images).movedim(-1, 1)).movedim(1, -1)
    assert_close(found, model(images))
