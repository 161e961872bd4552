"""A drafted recipe makes a PyTorch twin compute what Keras computed."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from safetensors.torch import load_file
from torch import nn

import lightconv

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal(size=(1, 9, 9, 2)).astype("float32")
SEQUENCES = RANDOM.normal(size=(1, 5, 6)).astype("float32")
BOTH = pytest.mark.parametrize("api", [keras, tf_keras], ids=["keras3", "keras2"])


def trained(api, inputs, *layers):
    start = data = api.Input(inputs.shape[1:], batch_size=1)
    for layer in layers:
        data = layer(data)
    model = api.Model(start, data)
    for weight in model.weights:
        low = 0.5 if "variance" in weight.name else -1
        weight.assign(RANDOM.uniform(low, 1, tuple(weight.shape)).astype("float32"))
    return model


@pytest.fixture
def fill(tmp_path):
    """Draft for the twin, convert despite any doubts, and load strictly. Returns the draft."""

    def run(source, twin, **settings):
        if not isinstance(source, Path):
            model, source = source, tmp_path / "model.h5"
            model.save(source)
        recipe, output = tmp_path / "draft.toml", tmp_path / "out.safetensors"
        draft = lightconv.draft(source, recipe, like=twin)
        lightconv.convert(source, output, recipe=recipe, allow_doubts=True, **settings)
        twin.eval().load_state_dict(load_file(output))
        return draft

    return run


def assert_agree(found, expected):
    np.testing.assert_allclose(found.detach().numpy(), expected, rtol=1e-5, atol=2e-5)


def on_images(twin):
    return twin(torch.from_numpy(IMAGES).movedim(-1, 1)).movedim(1, -1)


def normalized(api, **settings):
    layers = api.layers
    return trained(
        api,
        IMAGES,
        *(layers.Conv2D(4, 3, **settings), layers.BatchNormalization(), layers.ReLU()),
        *(layers.DepthwiseConv2D(3, depth_multiplier=2), layers.BatchNormalization()),
    )


def twin_without_biases(eps=1e-3):
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4, eps), nn.ReLU()),
        *(nn.Conv2d(4, 8, 3, groups=4, bias=False), nn.BatchNorm2d(8, eps)),
    )


@BOTH
def test_biases_go_into_running_means(api, fill):
    model, twin = normalized(api), twin_without_biases()
    assert not fill(model, twin).doubtful_rules
    assert_agree(on_images(twin), model(IMAGES))


@pytest.mark.parametrize("kind", ["h5", "saved_model", "tflite"])
def test_a_bias_before_an_activation_needs_a_bias_in_the_twin(tmp_path, kind):
    model, source = normalized(tf_keras, activation="relu"), tmp_path / f"model.{kind}"
    if kind == "tflite":
        source.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    else:
        model.save(source)
    draft = lightconv.draft(source, like=twin_without_biases())
    assert "needs biases in '0'." in draft.notices[0]
    assert not {pair.target: pair.sure for pair in draft.pairs}["0.weight"]


@pytest.mark.parametrize("eps", [1e-5, 1e-3])
def test_norms_that_tflite_folded_become_identities(fill, tmp_path, eps):
    model, twin = normalized(tf_keras), twin_without_biases(eps)
    source = tmp_path / "model.tflite"
    source.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    assert not fill(source, twin).doubtful_rules
    assert_agree(on_images(twin), model(IMAGES))


@BOTH
def test_a_flatten_in_pytorchs_order_and_a_convolution_as_a_linear_layer(api, fill):
    layers = api.layers
    model = trained(api, IMAGES, layers.Conv2D(3, 1), layers.Flatten(), layers.Dense(2))
    twin = nn.Sequential(nn.Linear(2, 3), nn.Linear(243, 2))
    assert fill(model, twin, options={"flatten": "channels_first"}).doubtful_rules == 1
    features = twin[0](torch.from_numpy(IMAGES)).movedim(-1, 1)
    assert_agree(twin[1](features.flatten(1)), model(IMAGES))


@BOTH
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_two_bidirectional_layers_fill_one_stack(api, fill, kind):
    cells = [getattr(api.layers, kind)(3, return_sequences=True) for _ in range(2)]
    model = trained(api, SEQUENCES, *map(api.layers.Bidirectional, cells))
    twin = getattr(nn, kind)(6, 3, num_layers=2, bidirectional=True, batch_first=True)
    fill(model, twin)
    assert_agree(twin(torch.from_numpy(SEQUENCES))[0], model(SEQUENCES))


class FusedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.proj = nn.Linear(6, 18), nn.Linear(6, 6)

    def forward(self, query, key, value):
        parts = self.qkv(query).unflatten(-1, (3, 2, 3)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*parts)
        return self.proj(mixed.transpose(1, 2).flatten(2)), None


@BOTH
@pytest.mark.parametrize(
    "make", [FusedAttention, lambda: nn.MultiheadAttention(6, 2, batch_first=True)]
)
def test_attention(api, fill, make):
    attention, twin = api.layers.MultiHeadAttention(2, 3), make()
    model = trained(api, SEQUENCES, lambda data: attention(data, data))
    fill(model, twin)
    assert_agree(twin(*[torch.from_numpy(SEQUENCES)] * 3)[0], model(SEQUENCES))
