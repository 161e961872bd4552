"""A Keras model with every layer that `torch` knows gives its twin's outputs, from every file."""

import keras as keras3
import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras2
import torch
from support.arrays import assert_same, values
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5 file")

TOKENS = np.arange(24).reshape(4, 6) % 11

# Keras 2's .weights.h5 holds no layer names, so its layers are named after their groups.
GROUPS = {
    "embedding_at_0": "embed",
    "lstm_at_0": "memory",
    "gru_at_0": "gated",
    "simple_rnn_at_0": "simple",
    "bidirectional_at_0": "both_lstm",
    "bidirectional_at_1": "both_gru",
    "multi_head_attention_at_0": "attend",
    "multi_head_attention_at_1": "cross",
    "layer_normalization_at_0": "ln",
    "p_re_lu_at_0": "act",
    "lstm_at_1": "no_bias",
    "depthwise_conv1d_at_0": "spread",
    "batch_normalization_at_0": "bn",
    "group_normalization_at_0": "gn",
    "dense_at_0": "head",
}


def build(keras):
    layers, sequences = keras.layers, {"return_sequences": True}
    tokens = keras.Input((6,), dtype="int32")
    embedded = layers.Embedding(11, 5, name="embed")(tokens)
    x = layers.LSTM(4, name="memory", **sequences)(embedded)
    x = layers.GRU(4, name="gated", **sequences)(x)
    x = layers.SimpleRNN(4, name="simple", **sequences)(x)
    x = layers.Bidirectional(layers.LSTM(3, **sequences), name="both_lstm")(x)
    x = layers.Bidirectional(layers.GRU(4, **sequences), name="both_gru")(x)
    x = layers.Add()([x, layers.MultiHeadAttention(2, 4, name="attend")(x, x)])
    x = layers.Add()([x, layers.MultiHeadAttention(4, 2, name="cross")(x, embedded)])
    x = layers.LayerNormalization(name="ln")(x)
    x = layers.PReLU(shared_axes=[1], name="act")(x)
    x = layers.LSTM(3, use_bias=False, name="no_bias", **sequences)(x)
    x = layers.DepthwiseConv1D(2, depth_multiplier=2, name="spread")(x)
    x = layers.BatchNormalization(name="bn")(x)
    x = layers.GroupNormalization(2, name="gn")(x)
    return keras.Model(tokens, layers.Dense(6, name="head")(x))


class Twin(nn.Module):
    def __init__(self):
        super().__init__()
        first = {"batch_first": True}
        self.embed = nn.Embedding(11, 5)
        self.memory = nn.LSTM(5, 4, **first)
        self.gated = nn.GRU(4, 4, **first)
        self.simple = nn.RNN(4, 4, **first)
        self.both_lstm = nn.LSTM(4, 3, bidirectional=True, **first)
        self.both_gru = nn.GRU(6, 4, bidirectional=True, **first)
        self.attend = nn.MultiheadAttention(8, 2, **first)
        self.cross = nn.MultiheadAttention(8, 4, kdim=5, vdim=5, **first)
        self.ln = nn.LayerNorm(8, eps=1e-3)
        self.act = nn.PReLU(8)
        self.no_bias = nn.LSTM(8, 3, bias=False, **first)
        self.spread = nn.Conv1d(3, 6, 2, groups=3)
        self.bn = nn.BatchNorm1d(6, eps=1e-3)
        self.gn = nn.GroupNorm(2, 6, eps=1e-3)
        self.head = nn.Linear(6, 6)

    def forward(self, tokens):
        x = embedded = self.embed(tokens)
        for recurrent in (self.memory, self.gated, self.simple, self.both_lstm, self.both_gru):
            x = recurrent(x)[0]
        x = x + self.attend(x, x, x)[0]
        x = x + self.cross(x, embedded, embedded)[0]
        x = self.no_bias(self.act(self.ln(x).mT).mT)[0]
        return self.head(self.gn(self.bn(self.spread(x.mT))).mT)


def randomised(model):
    """Keras starts biases at zero and scales at one, which would hide their misplacement."""
    random = np.random.default_rng(0)
    for variable in model.weights:
        low = 0.5 if "variance" in variable.name or "gamma" in variable.name else -0.8
        variable.assign(random.uniform(low, 0.8, variable.shape).astype("float32"))
    return model


def save(model, container, folder):
    path = folder / f"model.{container}"
    if container == "checkpoint":
        return tf.train.Checkpoint(model=model).write(str(path))
    if container == "weights.h5":
        model.save_weights(str(path))
    elif container != "saved_model":
        model.save(str(path))
    elif isinstance(model, keras2.Model):
        model.save(str(path), save_traces=False)
    else:
        model.export(str(path), verbose=False)
    return path


def outputs(twin, tensors, *inputs):
    twin.load_state_dict({name: torch.from_numpy(array) for name, array in tensors.items()})
    with torch.no_grad():
        return twin.eval()(*map(torch.from_numpy, inputs)).numpy()


@pytest.fixture(scope="module", params=[keras2, keras3], ids=["keras2", "keras3"])
def keras(request):
    return request.param


@pytest.fixture(scope="module")
def model_and_outputs(keras):
    model = randomised(build(keras))
    return model, np.asarray(model(TOKENS))


@pytest.mark.parametrize("container", ["h5", "weights.h5", "keras", "checkpoint", "saved_model"])
def test_every_layer_from_every_container(
    tmp_path, convert, recipe, keras, model_and_outputs, container
):
    model, expected = model_and_outputs
    chosen = "torch"
    if keras is keras2 and container == "weights.h5":
        rules = [
            f'[[rule]]\nmatch = "{group}/"\nto = "{name}."\nuse = "torch"\n'
            for group, name in GROUPS.items()
        ]
        chosen = recipe("".join(rules), extends="torch")
    tensors = convert(save(model, container, tmp_path), recipe=chosen)
    np.testing.assert_allclose(outputs(Twin(), tensors, TOKENS), expected, atol=1e-5, rtol=0)


def test_attention_as_four_linear_layers(tmp_path, convert, keras):
    inputs = keras.Input((5, 4))
    attention = keras.layers.MultiHeadAttention(3, 2, value_dim=5, output_shape=7, name="a")
    model = randomised(keras.Model(inputs, attention(inputs, inputs)))

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.query, self.key = nn.Linear(4, 6), nn.Linear(4, 6)
            self.value, self.output = nn.Linear(4, 15), nn.Linear(15, 7)

        def forward(self, x):
            projections = (self.query, self.key, self.value)
            heads = [linear(x).unflatten(-1, (3, -1)).transpose(1, 2) for linear in projections]
            attended = nn.functional.scaled_dot_product_attention(*heads)
            return self.output(attended.transpose(1, 2).flatten(2))

    options = {"attention": "linear", "strip_prefix": "a"}
    tensors = convert(save(model, "keras", tmp_path), recipe="torch", options=options)
    x = values((2, 5, 4))
    np.testing.assert_allclose(outputs(Attention(), tensors, x), model(x), atol=1e-5, rtol=0)


@pytest.mark.parametrize("container", ["h5", "keras", "saved_model"])
def test_a_flatten_is_reordered(tmp_path, convert, keras, container):
    image = keras.Input((6, 5, 2))
    features = keras.layers.Conv2D(3, 2, activation="relu", name="conv")(image)
    scores = keras.layers.Dense(4, name="fc")(keras.layers.Flatten()(features))
    model = randomised(keras.Model(image, scores))
    twin = nn.Sequential()
    twin.conv, twin.relu, twin.flatten = nn.Conv2d(2, 3, 2), nn.ReLU(), nn.Flatten()
    twin.fc = nn.Linear(60, 4)

    source = save(model, container, tmp_path)
    tensors = convert(source, recipe="torch", options={"flatten": "channels_first"})
    x = values((2, 6, 5, 2))
    found = outputs(twin, tensors, np.moveaxis(x, -1, 1))
    np.testing.assert_allclose(found, model(x), atol=1e-5, rtol=0)


def test_an_export_tells_an_einsum_and_a_depthwise_layer_by_their_operations(tmp_path, convert):
    layers = keras3.layers
    inputs = keras3.Input((4, 3))
    x = layers.DepthwiseConv1D(2, use_bias=False, name="mine")(inputs)
    x = layers.EinsumDense("abc,dc->abd", (3, 3), name="turned")(x)
    model = keras3.Model(inputs, layers.EinsumDense("abc,cde->abde", (3, 2, 2), name="heads")(x))
    tensors = convert(save(model, "saved_model", tmp_path), recipe="torch", unmatched="drop")
    assert sorted(tensors) == ["mine.weight", "turned.weight"]
    depthwise, turned, _ = model.get_weights()
    np.testing.assert_array_equal(tensors["mine.weight"], depthwise.transpose(1, 2, 0))
    np.testing.assert_array_equal(tensors["turned.weight"], turned)


def test_a_frozen_model_gets_its_layouts_from_its_operations(tmp_path, convert, keras):
    layers = keras.layers
    tokens = keras.Input((6,), dtype="int32")
    x = layers.Embedding(4, 4, name="table")(tokens)
    x = layers.Conv1D(4, 2, use_bias=False, name="conv")(x)
    x = layers.DepthwiseConv1D(2, use_bias=False, name="spread")(x)
    model = keras.Model(tokens, layers.Dense(4, use_bias=False, name="step")(x))
    function = tf.function(model).get_concrete_function(tf.TensorSpec((None, 6), tf.int32))
    frozen = convert_variables_to_constants_v2(function).graph.as_graph_def()
    (tmp_path / "frozen.pb").write_bytes(frozen.SerializeToString())

    tensors = convert(tmp_path / "frozen.pb", recipe="torch")
    table, conv, spread, step = model.get_weights()
    expected = {"table": table, "conv": conv.T, "spread": spread.transpose(1, 2, 0), "step": step.T}
    assert len(tensors) == len(expected)
    assert_same({name.split(".")[1]: array for name, array in tensors.items()}, expected)


def test_a_recurrent_layer_takes_flattened_frames(tmp_path, convert, keras):
    layers, frames = keras.layers, values((2, 3, 4, 5, 2))
    model = keras.Sequential(
        [
            keras.Input(frames.shape[1:]),
            layers.TimeDistributed(layers.Conv2D(3, 2), name="conv"),
            layers.TimeDistributed(layers.Flatten()),
            layers.LSTM(4, name="lstm"),
        ]
    )
    source = save(randomised(model), "keras", tmp_path)

    class Twin(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.lstm = nn.Conv2d(2, 3, 2), nn.LSTM(36, 4, batch_first=True)

        def forward(self, x):
            features = self.conv(x.flatten(0, 1).movedim(-1, 1)).flatten(1)
            return self.lstm(features.unflatten(0, x.shape[:2]))[0][:, -1]

    tensors = convert(source, recipe="torch", options={"flatten": "channels_first"})
    np.testing.assert_allclose(outputs(Twin(), tensors, frames), model(frames), atol=1e-5, rtol=0)
