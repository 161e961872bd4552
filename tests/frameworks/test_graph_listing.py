"""Keras and TensorFlow judge the listed shapes, and PyTorch that the listed settings are right."""

import itertools

import keras as keras3
import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras2
import torch
from support.roles import nodes_of
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from torch.nn import functional

import lightconv

BOTH = pytest.mark.parametrize("keras", [keras2, keras3], ids=["keras2", "keras3"])


def many_layers(keras, batch_size=None):
    """A model with most kinds of layer, on odd and unequal sizes."""
    layers = keras.layers
    image = keras.Input((11, 8, 3), batch_size=batch_size)
    steps = keras.Input((7, 6), batch_size=batch_size)
    video = keras.Input((2, 5, 6, 3), batch_size=batch_size)
    words = keras.Input((5,), dtype="int32", batch_size=batch_size)
    of_images = [
        layers.Conv2D(4, (3, 2), strides=(2, 3), padding="same"),
        layers.Conv2D(6, 3, dilation_rate=(2, 1), groups=3),
        layers.DepthwiseConv2D(2, strides=2, depth_multiplier=2),
        layers.SeparableConv2D(5, 3, padding="same"),
        layers.Conv2DTranspose(2, (3, 1), strides=2),
        layers.MaxPooling2D((3, 2), strides=2, padding="same"),
        layers.AveragePooling2D(3),
        layers.GlobalAveragePooling2D(keepdims=True),
        layers.ZeroPadding2D(((1, 0), (2, 3))),
        layers.Cropping2D((1, 2)),
        layers.UpSampling2D((2, 3)),
        layers.Resizing(4, 5),
        layers.Rescaling(2.0),
        layers.BatchNormalization(),
        layers.GroupNormalization(groups=-1),
        layers.PReLU(shared_axes=[1, 2]),
        layers.Permute((3, 1, 2)),
        layers.Reshape((-1, 6)),
        layers.Flatten(),
    ]
    of_steps = [
        layers.Conv1D(3, 2, padding="causal", dilation_rate=2),
        layers.Conv1DTranspose(3, 3, strides=2, padding="same"),
        layers.MaxPooling1D(3, 2),
        layers.ZeroPadding1D((1, 2)),
        layers.GlobalMaxPooling1D(),
        layers.LayerNormalization(),
        layers.Dense(3),
        layers.EinsumDense("abc,cde->abde", (7, 2, 3)),
        layers.GRU(4),
        layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
        layers.RNN([layers.LSTMCell(3), layers.SimpleRNNCell(2)]),
    ]
    of_videos = [
        layers.Conv3D(2, 2, strides=(1, 2, 1)),
        layers.TimeDistributed(layers.Conv2D(2, 3)),
        layers.TimeDistributed(layers.Flatten()),
        layers.ConvLSTM2D(2, 3, return_sequences=True),
    ]
    outputs = [layer(image) for layer in of_images] + [layer(steps) for layer in of_steps]
    outputs += [layer(video) for layer in of_videos]
    embedded = layers.Embedding(9, 6)(words)
    outputs += [
        layers.MultiHeadAttention(2, 4, output_shape=5)(steps, embedded),
        layers.Dot(axes=2)([steps, embedded]),
        layers.Concatenate(axis=1)([steps, embedded]),
        layers.RepeatVector(3)(layers.LSTM(2, return_state=True)(steps)[2]),
        (steps * 2.0 - steps[:, :1])[:, 1::2, 0],
    ]
    return keras.Model([image, steps, video, words], outputs)


@BOTH
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_each_layer_of_a_config_has_kerass_shape(tmp_path, keras, suffix):
    model = many_layers(keras)
    if keras is keras3 and suffix == ".h5":  # It cannot save its functions there.
        model = keras.Model(model.inputs, model.outputs[:-1])
    model.save(tmp_path / f"m{suffix}")
    found = nodes_of(tmp_path / f"m{suffix}")
    for layer in model.layers:
        node, result = found[layer.name], tf.nest.flatten(layer.output)[0]
        assert (layer.name, node.shape) == (layer.name, tuple(result.shape))
        assert node.operation != "unknown"
        assert "unread" not in node.settings
        assert len(node.weights) == len(layer.weights)


@BOTH
def test_each_node_of_a_frozen_graph_has_tensorflows_shape(tmp_path, keras):
    model = many_layers(keras, batch_size=2)
    specs = [tf.TensorSpec(value.shape, value.dtype) for value in model.inputs]
    call = tf.function(lambda *inputs: model(list(inputs))).get_concrete_function(*specs)
    graph = convert_variables_to_constants_v2(call, lower_control_flow=False).graph
    definition = graph.as_graph_def()
    for node in definition.node:
        node.attr.pop("_output_shapes", None)
    (tmp_path / "m.pb").write_bytes(definition.SerializeToString())

    results = {op.name: op.outputs[0].shape for op in graph.get_operations() if op.outputs}
    found = {name: node for name, node in nodes_of(tmp_path / "m.pb").items() if name in results}
    for name, node in found.items():
        assert results[name].is_compatible_with(node.shape), name
    whole = {name for name, node in found.items() if None not in (node.shape or [None])}
    windows = {name for name, node in found.items() if "stride" in node.settings}
    assert windows - whole <= {name for name in windows if "conv_lstm" in name}
    assert len(whole) > 2 / 3 * len(found) > 100


def windows(layers):
    for size, stride, padding in itertools.product([1, 2, 3, 4], [1, 2, 3], ["same", "valid"]):
        window = {"strides": (stride, 2), "padding": padding}
        yield layers.Conv2D(3, (size, 3), **window)
        yield layers.Conv2DTranspose(3, (size, 3), **window)
        yield layers.MaxPooling2D((size, 3), **window)


def as_listed(node, image, weights):
    """What PyTorch computes with the node's settings alone."""
    settings = node.settings
    (top, bottom), (left, right) = settings["padding"]
    stride, weight = settings["stride"], weights.get(f"{node.name}.weight")
    if node.operation == "max_pool":
        padded = functional.pad(image, (left, right, top, bottom), value=-torch.inf)
        return functional.max_pool2d(padded, settings["kernel_size"], stride)
    if node.operation == "conv":
        return functional.conv2d(
            functional.pad(image, (left, right, top, bottom)), weight, None, stride
        )
    down, across = settings["output_padding"]
    whole = functional.conv_transpose2d(image, weight, None, stride)
    return functional.pad(whole, (-left, across - right, -top, down - bottom))


@pytest.mark.parametrize("form", ["m.h5", "m.tflite"])
def test_the_listed_padding_gives_the_same_outputs(tmp_path, form):
    image = keras2.Input((7, 6, 2), batch_size=1)
    layers = list(windows(keras2.layers))
    model, source = keras2.Model(image, [layer(image) for layer in layers]), tmp_path / form
    if form == "m.h5":
        model.save(source)
    else:
        source.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    weights = lightconv.load(source, recipe="torch", framework="pt")
    sample = np.random.default_rng(0).normal(size=image.shape).astype("float32")
    wanted = [layer(sample).numpy() for layer in layers]

    nodes = [node for node in nodes_of(source).values() if "stride" in node.settings]
    assert len(nodes) > 60  # The converter may merge equal pools.
    for node in nodes:
        found = as_listed(node, torch.from_numpy(sample).movedim(-1, 1), weights).movedim(1, -1)
        assert found.shape == node.shape
        alike = [result for result in wanted if result.shape == found.shape]
        assert any(np.allclose(found, result, atol=1e-5) for result in alike), node


@BOTH
def test_the_json_of_a_model_is_the_graph_of_its_weights(tmp_path, keras):
    layers = keras.layers
    stack = [keras.Input((6, 5, 2)), layers.DepthwiseConv2D(3), layers.Flatten(), layers.Dense(2)]
    model = keras.Sequential(stack)
    model.save_weights(tmp_path / "m.weights.h5")
    (tmp_path / "architecture.json").write_text(model.to_json(), "utf-8")
    found = nodes_of(tmp_path / "m.weights.h5")
    assert [len(found[layer.name].weights) for layer in model.layers] == [2, 0, 2]


def test_a_saved_model_without_variables(tmp_path):
    kernel = np.random.default_rng(0).normal(size=(3, 3)).astype("float32")
    module = tf.Module()
    module.call = tf.function(
        lambda x: tf.nn.relu(x @ kernel), [tf.TensorSpec((None, 3), name="x")]
    )
    tf.saved_model.save(module, str(tmp_path))
    (found,) = lightconv.load(tmp_path, recipe="torch").values()
    np.testing.assert_array_equal(found, kernel.T)
    operations = [node.operation for node in nodes_of(tmp_path).values()]
    assert operations == ["input", "linear", "relu", "identity"]
