"""TensorFlow and Keras build the cells, and the roles must tell what each was built with."""

import keras as keras3
import pytest
import tensorflow as tf
import tf_keras as keras2
from support.roles import operations_of
from tf_keras.src.layers.rnn import legacy_cells

tf1 = tf.compat.v1
TANH = {"forget_bias": 1.0, "activation": "tanh"}


def settings_of(source, ending):
    """What the graph tells of each such cell, with its activations by name."""
    keys = ("forget_bias", "activation", "gate_activation", "cell_clip", "proj_clip")
    return [
        {key: getattr(value, "function", value) for key in keys if (value := getattr(cell, key))}
        for cell in operations_of(source, ending)
    ]


def saved(folder, build, *, frozen):
    """A checkpoint with its graph, or the frozen graph. `build` maps sequences to a result."""
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        result = tf.identity(build(tf1.placeholder("float32", (2, 3, 5))), name="result")
        if not frozen:
            tf1.train.AdamOptimizer().minimize(tf.reduce_sum(result))
        session.run(tf1.global_variables_initializer())
        if not frozen:
            return tf1.train.Saver().save(session, str(folder / "ckpt"))
        freeze = tf1.graph_util.convert_variables_to_constants
        path = folder / "frozen.pb"
        path.write_bytes(freeze(session, graph.as_graph_def(), ["result"]).SerializeToString())
        return path


@pytest.mark.parametrize("form", ["unrolled", "frozen", "loop"])
@pytest.mark.parametrize(
    ("kind", "arguments", "expected"),
    [
        ("BasicLSTMCell", {}, TANH),
        ("BasicLSTMCell", {"activation": tf.nn.relu}, TANH | {"activation": "relu"}),
        ("LSTMCell", {"num_proj": 2, "forget_bias": 0.5}, TANH | {"forget_bias": 0.5}),
        ("LSTMCell", {"activation": lambda x: x}, TANH | {"activation": "identity"}),
        ("LSTMCell", {"activation": lambda x: x * tf.sigmoid(x)}, TANH | {"activation": "custom"}),
        ("LSTMCell", {"cell_clip": 2.0}, TANH | {"cell_clip": 2.0}),
        ("LSTMCell", {"num_proj": 2, "proj_clip": 0.25}, TANH | {"proj_clip": 0.25}),
        ("BasicRNNCell", {}, {"activation": "tanh"}),
        ("BasicRNNCell", {"activation": tf.nn.elu}, {"activation": "elu"}),
    ],
)
def test_a_tf1_cell(tmp_path, form, kind, arguments, expected):
    def build(steps):
        cell = getattr(legacy_cells, kind)(4, name="cell", **arguments)
        if form == "loop":
            return tf1.nn.dynamic_rnn(cell, steps, [3, 2], dtype="float32")[0]
        return tf1.nn.static_rnn(cell, tf.unstack(steps, axis=1), dtype="float32")[0][-1]

    source = saved(tmp_path, build, frozen=form == "frozen")
    assert settings_of(source, "cell/kernel") == [expected]


CELLS = [
    ("LSTM", {}, "tanh", "sigmoid"),
    ("LSTM", {"activation": "relu", "dropout": 0.1}, "relu", "sigmoid"),
    ("LSTM", {"recurrent_activation": "hard_sigmoid"}, "tanh", "hard_sigmoid"),
    ("LSTM", {"activation": None, "unroll": True}, "identity", "sigmoid"),
    ("LSTM", {"recurrent_dropout": 0.1, "use_bias": False}, "tanh", "sigmoid"),
    ("LSTM", {"activation": "gelu"}, "custom", "sigmoid"),
    ("GRU", {}, "tanh", "sigmoid"),
    ("GRU", {"recurrent_dropout": 0.1, "unroll": True}, "tanh", "sigmoid"),
    ("GRU", {"activation": "sigmoid", "recurrent_activation": "tanh"}, "sigmoid", "tanh"),
    ("SimpleRNN", {}, "tanh", None),
    ("SimpleRNN", {"activation": "relu"}, "relu", None),
]


@pytest.mark.parametrize("keras", [keras2, keras3], ids=["keras2", "keras3"])
def test_the_cells_of_an_export(tmp_path, keras):
    inputs = keras.Input((3, 5))
    masked = keras.layers.Masking()(inputs)
    layers = [
        getattr(keras.layers, kind)(4, name=f"layer{number}x", **arguments)
        for number, (kind, arguments, _, _) in enumerate(CELLS)
    ]
    model = keras.Model(inputs, [layer(masked) for layer in layers])
    model.export(str(tmp_path / "export"))
    for layer, (_, _, activation, of_gates) in zip(layers, CELLS, strict=True):
        (found,) = settings_of(tmp_path / "export", rf"{layer.name}/\w+/kernel")
        if keras is keras3 and of_gates == "hard_sigmoid":
            of_gates = "hardsigmoid"  # It has PyTorch's slope since Keras 3.
        assert (found["activation"], found.get("gate_activation")) == (activation, of_gates)
