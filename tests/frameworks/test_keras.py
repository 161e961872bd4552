"""A Keras model of every kind of layer, and its PyTorch twin, give the same outputs."""

import keras as keras3
import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras2
import torch
from safetensors.torch import load_file, save_model
from support.arrays import values
from torch import nn

import lightconv

INPUTS = [values((4, 6, 6, 3)), values((4, 3, 3, 3, 2)), np.arange(20).reshape(4, 5) % 7]


def keras_layers(layers):
    return {
        "conv": layers.Conv2D(4, 3, padding="same", name="conv"),
        "bn": layers.BatchNormalization(name="bn"),
        "dw": layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2, name="dw"),
        "shift": layers.BatchNormalization(scale=False, name="shift"),
        "sep": layers.SeparableConv2D(4, 3, depth_multiplier=2, name="sep"),
        "up": layers.Conv2DTranspose(4, 2, strides=2, name="up"),
        "conv3": layers.Conv3D(2, 2, name="conv3"),
        "embed": layers.Embedding(7, 4, name="embed"),
        "conv1": layers.Conv1D(4, 2, name="conv1"),
        "dw1": layers.DepthwiseConv1D(2, depth_multiplier=2, name="dw1"),
        "dense": layers.Dense(8, name="dense"),
        "ln": layers.LayerNormalization(name="ln"),
        "square": layers.Dense(8, name="square"),
        "flatten": layers.Flatten(),
        "join": layers.Concatenate(),
        "drop": layers.Dropout(0.1),
    }


def keras_call(layer, inputs):
    image, volume, tokens = inputs
    for name in ("conv", "bn", "dw", "shift", "sep", "up"):
        image = layer(name)(image)
    parts = [image, layer("conv3")(volume), layer("dw1")(layer("conv1")(layer("embed")(tokens)))]
    joined = layer("drop")(layer("join")([layer("flatten")(part) for part in parts]))
    return layer("square")(layer("ln")(layer("dense")(joined)))


def build(keras, style):
    layers = keras_layers(keras.layers)
    if style == "functional":
        inputs = [keras.Input(array.shape[1:], dtype=array.dtype.name) for array in INPUTS]
        return keras.Model(inputs, keras_call(layers.get, inputs))

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            for name, layer in layers.items():
                setattr(self, name, layer)

        def call(self, inputs):
            return keras_call(layers.get, inputs)

    return Net()


class Twin(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.bn = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4, eps=1e-3)
        self.dw, self.shift = nn.Conv2d(4, 8, 3, padding=1, groups=4), nn.BatchNorm2d(8, eps=1e-3)
        self.sep = nn.Sequential()
        self.sep.add_module("depthwise", nn.Conv2d(8, 16, 3, groups=8, bias=False))
        self.sep.add_module("pointwise", nn.Conv2d(16, 4, 1))
        self.up, self.conv3 = nn.ConvTranspose2d(4, 4, 2, stride=2), nn.Conv3d(2, 2, 2)
        self.embed, self.conv1 = nn.Embedding(7, 4), nn.Conv1d(4, 4, 2)
        self.dw1 = nn.Conv1d(4, 8, 2, groups=4)
        self.dense, self.square = nn.Linear(256 + 16 + 24, 8), nn.Linear(8, 8)
        self.ln = nn.LayerNorm(8, eps=1e-3)

    def forward(self, image, volume, tokens):
        image = self.up(self.sep(self.shift(self.dw(self.bn(self.conv(image.movedim(-1, 1)))))))
        words = self.dw1(self.conv1(self.embed(tokens).movedim(-1, 1)))
        parts = [image, self.conv3(volume.movedim(-1, 1)), words]
        joined = torch.cat([part.movedim(1, -1).flatten(1) for part in parts], 1)
        return self.square(self.ln(self.dense(joined)))


@pytest.mark.parametrize("style", ["functional", "subclassed"])
@pytest.mark.parametrize("keras", [keras2, keras3], ids=["keras2", "keras3"])
def test_same_outputs_before_and_after_training(tmp_path, out, keras, style):
    keras.utils.set_random_seed(0)
    model, twin = build(keras, style), Twin().eval()
    model(INPUTS)
    save_model(twin, tmp_path / "twin.safetensors")
    options = {"strip_prefix": "model", "depthwise": "dw,dw1", "flatten": "channels_last"}
    for stage in ("fresh", "trained"):
        if stage == "trained":
            model.compile(keras.optimizers.Adam(0.01), "mse")
            model.fit(INPUTS, values((4, 8)), epochs=3, verbose=0)
        source = tf.train.Checkpoint(model=model).save(str(tmp_path / stage))
        lightconv.convert(
            source,
            out,
            recipe="torch",
            options=options,
            like=tmp_path / "twin.safetensors",
            force=True,
        )
        twin.load_state_dict(load_file(out))
        with torch.no_grad():
            found = twin(*map(torch.from_numpy, INPUTS))
        np.testing.assert_allclose(found, model(INPUTS, training=False), atol=1e-5, rtol=0)


@pytest.mark.parametrize("keras", [keras2, keras3], ids=["keras2", "keras3"])
def test_dropping_keeps_cells_and_attention(tmp_path, convert, keras):
    inputs = keras.Input((3, 4))
    attended = keras.layers.MultiHeadAttention(2, 2)(inputs, inputs)
    cells = keras.layers.GRU(4)(keras.layers.LSTM(4, return_sequences=True)(attended))
    model = keras.Model(inputs, keras.layers.Dense(2, name="last")(cells))
    source = tf.train.Checkpoint(model=model).save(str(tmp_path / "m"))
    found = convert(source, recipe="torch", unmatched="drop")
    assert sum(array.size for array in found.values()) == model.count_params() + 16  # bias_hh


def test_an_export_keeps_what_a_list_loses(tmp_path, convert, refused):
    class Stack(keras3.Model):
        def __init__(self):
            super().__init__()
            self.blocks = [keras3.layers.Dense(3), keras3.layers.BatchNormalization()]

        def call(self, x):
            return self.blocks[1](self.blocks[0](x))

    model = Stack()
    model.compile("adam", "mse")
    model.fit(values((4, 2)), values((4, 3)), verbose=0)
    model.export(tmp_path / "export", verbose=False)
    assert len(convert(tmp_path / "export", recipe="torch")) == 6
    checkpoint = tf.train.Checkpoint(model=model).save(str(tmp_path / "m"))
    assert "moving_mean" in refused(checkpoint, "--recipe", "torch", "--force")
