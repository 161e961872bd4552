"""Recurrent layers. Each gate is stored as a block of its own, so that its place can be seen."""

import numpy as np
import pytest
from support import keras_files
from support.arrays import assert_same, filled, values

INPUTS, UNITS = 3, 2


def gates(letters, rows, seed):
    """A block of columns for each gate. With no `rows`, a vector."""
    shape = (rows, UNITS) if rows else UNITS
    return {letter: values(shape, seed=(seed, letter)) for letter in letters}


def joined(blocks, order):
    return np.concatenate([blocks[letter] for letter in order], -1)


def keras_cell(scope, order, biases=1):
    """The stored tensors, and the blocks that they are made of."""
    blocks = {
        "kernel": gates(order, INPUTS, (scope, 0)),
        "recurrent_kernel": gates(order, UNITS, (scope, 1)),
    }
    stored = {f"{scope}/{leaf}": joined(parts, order) for leaf, parts in blocks.items()}
    blocks["biases"] = [gates(order, 0, (scope, 2 + number)) for number in range(biases)]
    if biases:
        stored[f"{scope}/bias"] = np.squeeze([joined(bias, order) for bias in blocks["biases"]])
    return stored, blocks


def twin(blocks, order, suffix=""):
    tensors = {
        f"x.weight_ih_l0{suffix}": joined(blocks["kernel"], order).T,
        f"x.weight_hh_l0{suffix}": joined(blocks["recurrent_kernel"], order).T,
    }
    biases = [joined(bias, order) for bias in blocks["biases"]]
    if biases:
        tensors[f"x.bias_ih_l0{suffix}"] = biases[0]
        tensors[f"x.bias_hh_l0{suffix}"] = biases[1] if biases[1:] else np.zeros_like(biases[0])
    return tensors


@pytest.mark.parametrize("scope", ["x", "x/cell", "x/lstm_cell_3"])
@pytest.mark.parametrize(
    ("stored_order", "torch_order", "biases"),
    [("ifgo", "ifgo", 1), ("ifgo", "ifgo", 0), ("zrn", "rzn", 2), ("h", "h", 1)],
    ids=["lstm", "lstm-without-bias", "gru", "simple"],
)
def test_keras_layers(checkpoint, convert, scope, stored_order, torch_order, biases):
    stored, blocks = keras_cell(scope, stored_order, biases)
    assert_same(convert(checkpoint(stored), recipe="torch"), twin(blocks, torch_order))


def test_a_bidirectional_layer_is_one_module(checkpoint, convert):
    forward, forward_blocks = keras_cell("x/forward_gru/gru_cell", "zrn", 2)
    backward, backward_blocks = keras_cell("x/backward_gru/gru_cell", "zrn", 2)
    expected = twin(forward_blocks, "rzn") | twin(backward_blocks, "rzn", "_reverse")
    assert_same(convert(checkpoint(forward | backward), recipe="torch"), expected)


def test_stacked_cells_stay_layers_of_their_own(checkpoint, convert):
    stored = keras_cell("x/lstm_cell", "ifgo")[0] | keras_cell("x/lstm_cell_1", "ifgo")[0]
    layers = {name.rpartition(".")[0] for name in convert(checkpoint(stored), recipe="torch")}
    assert layers == {"x.lstm_cell", "x.lstm_cell_1"}


@pytest.mark.parametrize(("stored_order", "torch_order"), [("ifgo", "ifgo"), ("zrn", "rzn")])
def test_cudnn_has_another_order_within_each_gate(checkpoint, convert, stored_order, torch_order):
    _, blocks = keras_cell("x", stored_order, 2)
    stored = {"x/bias": np.concatenate([joined(bias, stored_order) for bias in blocks["biases"]])}
    for leaf in ("kernel", "recurrent_kernel"):
        scrambled = {gate: block.T.reshape(block.shape) for gate, block in blocks[leaf].items()}
        stored[f"x/{leaf}"] = joined(scrambled, stored_order)
    assert_same(convert(checkpoint(stored), recipe="torch"), twin(blocks, torch_order))


def test_a_gru_without_a_bias_needs_to_be_told(checkpoint, convert, refused):
    stored, blocks = keras_cell("x", "zrn", 0)
    source = checkpoint(stored)
    assert "--option reset_after=true" in refused(source, "--recipe", "torch")
    found = convert(source, recipe="torch", options={"reset_after": "true"})
    assert_same(found, twin(blocks, "rzn"))


@pytest.mark.parametrize(
    ("cell", "options", "forget_bias"),
    [
        ("basic_lstm_cell", {"forget_bias": "1"}, 1),
        ("basic_lstm_cell", {"forget_bias": "default"}, 1),
        ("lstm_fused_cell", {"forget_bias": "0.5"}, 0.5),
        ("lstm_cell", {"forget_bias": "0"}, 0),
        ("cudnn_compatible_lstm_cell", {}, 0),
    ],
)
def test_a_tf1_lstm(checkpoint, convert, cell, options, forget_bias):
    _, blocks = keras_cell("x", "ifgo")
    bias = blocks["biases"][0]
    kernel = np.vstack([joined(blocks[leaf], "igfo") for leaf in ("kernel", "recurrent_kernel")])
    source = checkpoint({f"{cell}/kernel": kernel, f"{cell}/bias": joined(bias, "igfo")})
    bias["f"] = bias["f"] + np.float32(forget_bias)
    expected = {cell + name[1:]: array for name, array in twin(blocks, "ifgo").items()}
    assert_same(convert(source, recipe="torch", options=options), expected)


def test_a_tf1_lstm_without_a_graph_asks_for_its_forget_bias(checkpoint, refused, convert):
    source = checkpoint(filled({"lstm_cell/kernel": (5, 8), "lstm_cell/bias": 8, "fc/bias": 2}))
    message = refused(source, "--recipe", "torch", "--unmatched", "drop")
    assert "--option forget_bias=1, the usual value" in message
    assert list(convert(source, recipe="torch", exclude="lstm_cell/*")) == ["fc.bias"]


def test_a_cudnn_compatible_gru(checkpoint, convert):
    _, blocks = keras_cell("x", "rzn", 2)
    kernel, recurrent, (bias, state_bias) = blocks.values()
    state_bias["r"] = state_bias["z"] = np.zeros(UNITS, "f4")
    stored = {
        "x/gates/kernel": np.vstack([joined(kernel, "rz"), joined(recurrent, "rz")]),
        "x/gates/bias": joined(bias, "rz"),
        "x/candidate/input_projection/kernel": kernel["n"],
        "x/candidate/input_projection/bias": bias["n"],
        "x/candidate/hidden_projection/kernel": recurrent["n"],
        "x/candidate/hidden_projection/bias": state_bias["n"],
    }
    assert_same(convert(checkpoint(stored), recipe="torch"), twin(blocks, "rzn"))


@pytest.mark.parametrize("text", ["one", "nan", ""])
def test_the_forget_bias_must_be_a_number(checkpoint, cli, out, text):
    source = checkpoint(filled({"lstm_cell/kernel": (5, 8), "lstm_cell/bias": 8}))
    outcome = cli(source, out, "--recipe", "torch", "--option", f"forget_bias={text}")
    assert outcome.status
    assert "takes a number" in outcome.stderr


@pytest.mark.parametrize(
    ("shapes", "reason"),
    [
        ({"kernel": (3, 6), "recurrent_kernel": (2, 6), "bias": 6}, "reset_after=False"),
        ({"kernel": (3, 8), "recurrent_kernel": (2, 8), "input_gate_peephole": 2}, "peepholes"),
        ({"kernel": (3, 3, 1, 8), "recurrent_kernel": (3, 3, 2, 8)}, "convolutional"),
        ({"kernel": (3, 4), "recurrent_kernel": (2, 4)}, "no LSTM, GRU or SimpleRNN"),
        ({"lstm_cell/kernel": (5, 8), "lstm_cell/bias": 8, "lstm_cell/w_f_diag": 2}, "peepholes"),
        ({"gates/kernel": (5, 4), "candidate/kernel": (5, 2)}, "TF1 GRU"),
        ({"layer_norm_basic_lstm_cell/kernel": (5, 8)}, "no twin"),
    ],
)
def test_a_layer_with_no_twin_is_unmatched_with_the_reason(checkpoint, refused, shapes, reason):
    source = checkpoint(filled({f"x/{name}": shape for name, shape in shapes.items()}))
    message = refused(source, "--recipe", "torch")
    assert reason in message
    assert f"{len(shapes)} tensor" in message


def configured(folder, class_name, **settings):
    shapes = {"x/kernel:0": (3, 8), "x/recurrent_kernel:0": (2, 8), "x/bias:0": (8,)}
    config = keras_files.model("net", keras_files.layer(class_name, "x", units=2, **settings))
    return keras_files.legacy(folder / "model.h5", {"x": shapes}, config)


def test_what_the_twin_must_do_is_reported(tmp_path, convert):
    settings = {"activation": "tanh", "recurrent_activation": "sigmoid", "go_backwards": True}
    convert(configured(tmp_path, "LSTM", **settings), recipe="torch")
    assert "go_backwards" in convert.notices


def test_a_gru_that_resets_early_is_written_for_a_custom_twin(checkpoint, convert):
    stored, blocks = keras_cell("x", "zrn", 1)
    found = convert(checkpoint(stored), recipe="torch", options={"twin": "custom"})
    assert_same(found, twin(blocks, "rzn"))


def test_a_cell_of_another_class_is_unmatched(tmp_path, refused):
    source = configured(tmp_path, "RNN", cell=keras_files.layer("MyCell", "cell"))
    assert "MyCell" in refused(source, "--recipe", "torch")


def test_a_dense_layer_is_no_cell_whatever_its_name(tmp_path, convert):
    name = "after_lstm_cell"
    config = keras_files.model("net", keras_files.layer("Dense", name))
    source = keras_files.legacy(tmp_path / "m.h5", {name: {f"{name}/kernel:0": (5, 8)}}, config)
    assert list(convert(source, recipe="torch")) == [f"{name}.weight"]
