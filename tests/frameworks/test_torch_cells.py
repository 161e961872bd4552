"""TF1's cells against TensorFlow's outputs, CuDNN's against tf-keras's own conversion."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from support import formats
from support.arrays import filled, values
from tf_keras.src.layers.rnn import legacy_cells
from tf_keras.src.saving.legacy.hdf5_format import preprocess_weights_for_loading
from torch import nn

tf1 = tf.compat.v1
STEPS = values((2, 5, 3))


def twin_outputs(twin, tensors):
    state = {name.rpartition(".")[2]: torch.from_numpy(array) for name, array in tensors.items()}
    twin.load_state_dict(state)
    with torch.no_grad():
        return twin(torch.from_numpy(STEPS))[0].numpy()


def run_and_save(network, folder, *, write_meta_graph=True):
    """Run a TF1 graph with random variables. Returns its outputs, and its checkpoint's prefix."""
    with tf.Graph().as_default(), tf1.Session() as session:
        result = network(tf.constant(STEPS))
        trained = tf1.trainable_variables()
        tf1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(result))
        for variable in trained:
            session.run(variable.assign(values(tuple(variable.shape), seed=variable.name) / 2))
        saver = tf1.train.Saver(trained)
        prefix = saver.save(session, str(folder / "ckpt"), write_meta_graph=write_meta_graph)
        return session.run(result), prefix


def dynamic(make_cell):
    return lambda steps: tf1.nn.dynamic_rnn(make_cell(), steps, dtype=tf.float32)[0]


CELLS = {
    "basic": (lambda: legacy_cells.BasicLSTMCell(4), lambda: nn.LSTM(3, 4, batch_first=True)),
    "lstm": (lambda: legacy_cells.LSTMCell(4), lambda: nn.LSTM(3, 4, batch_first=True)),
    "projected": (
        lambda: legacy_cells.LSTMCell(4, num_proj=2),
        lambda: nn.LSTM(3, 4, proj_size=2, batch_first=True),
    ),
    "simple": (lambda: legacy_cells.BasicRNNCell(4), lambda: nn.RNN(3, 4, batch_first=True)),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", CELLS)
def test_a_tf1_cell_is_known_by_its_name(tmp_path, convert, kind):
    make_cell, make_twin = CELLS[kind]
    expected, prefix = run_and_save(dynamic(make_cell), tmp_path, write_meta_graph=False)
    found = twin_outputs(make_twin(), convert(prefix, recipe="torch", options={"forget_bias": 1}))
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"activation": tf.nn.relu}, "the activation relu"),
        ({"cell_clip": 0.1}, "cell_clip"),
        ({"num_proj": 2, "proj_clip": 0.1}, "proj_clip"),
    ],
)
def test_a_cell_that_nn_lstm_cannot_compute_is_unmatched(tmp_path, refused, settings, reason):
    _, prefix = run_and_save(dynamic(lambda: legacy_cells.LSTMCell(4, **settings)), tmp_path)
    assert reason in refused(prefix, "--recipe", "torch")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_simple_cell_with_a_relu_has_a_twin(tmp_path, convert):
    network = dynamic(lambda: legacy_cells.BasicRNNCell(4, activation=tf.nn.relu))
    expected, prefix = run_and_save(network, tmp_path)
    twin = nn.RNN(3, 4, nonlinearity="relu", batch_first=True)
    found = twin_outputs(twin, convert(prefix, recipe="torch"))
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)
    assert 'nonlinearity="relu"' in convert.notices


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("has_graph", [False, True])
def test_the_forget_bias_comes_from_the_graph_or_the_option(tmp_path, convert, has_graph):
    name = "encoder" if has_graph else None
    network = dynamic(lambda: legacy_cells.LSTMCell(4, forget_bias=0.25, name=name))
    expected, prefix = run_and_save(network, tmp_path, write_meta_graph=has_graph)
    tensors = convert(prefix, recipe="torch", options={} if has_graph else {"forget_bias": "0.25"})
    found = twin_outputs(nn.LSTM(3, 4, batch_first=True), tensors)
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)


def test_a_fused_lstm_is_known_by_its_operation(tmp_path, convert):
    def network(steps):
        kernel = tf1.get_variable("fused/w", (7, 16))
        bias = tf1.get_variable("fused/b", (16,))
        state, no_peephole = tf.zeros((2, 4)), tf.zeros(4)
        results = tf.raw_ops.BlockLSTM(
            seq_len_max=5,
            x=tf.transpose(steps, (1, 0, 2)),
            cs_prev=state,
            h_prev=state,
            w=kernel,
            wci=no_peephole,
            wcf=no_peephole,
            wco=no_peephole,
            b=bias,
            forget_bias=0.5,
            cell_clip=-1,
        )
        return tf.transpose(results.h, (1, 0, 2))

    expected, prefix = run_and_save(network, tmp_path)
    found = twin_outputs(nn.LSTM(3, 4, batch_first=True), convert(prefix, recipe="torch"))
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_cudnn_weights(tmp_path, convert, kind, gates):
    width = 4 * gates
    stored = filled({"c/kernel": (3, width), "c/recurrent_kernel": (4, width), "c/bias": 2 * width})
    layer = getattr(tf_keras.layers, kind)(4, return_sequences=True)
    layer.build(STEPS.shape)
    layer.set_weights(preprocess_weights_for_loading(layer, list(stored.values())))

    tensors = convert(formats.bundle(tmp_path / "ckpt", stored), recipe="torch")
    found = twin_outputs(getattr(nn, kind)(3, 4, batch_first=True), tensors)
    np.testing.assert_allclose(found, layer(STEPS), atol=1e-5, rtol=0)


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
@pytest.mark.parametrize("dtype", [tf.quint8, tf.qint8], ids=["quint8", "qint8"])
def test_a_dequantized_kernel_is_what_tensorflow_computes(tmp_path, convert, mode, dtype):
    integers = np.arange(-120, 120, 20).reshape(3, 4).astype("i1").view(dtype.as_numpy_dtype)
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        stored = tf.constant(integers, dtype, name="stored")
        kernel = tf.quantization.dequantize(stored, -0.7, 1.3, mode=mode, name="w")
        tf.matmul(tf1.placeholder(tf.float32, (1, 3)), kernel)
        expected = session.run(kernel)
    source = tmp_path / "frozen.pb"
    source.write_bytes(graph.as_graph_def().SerializeToString())
    tensors = convert(source, recipe="torch", dequantize=True)
    assert list(tensors) == ["w"]
    np.testing.assert_array_equal(tensors["w"], expected.T)
