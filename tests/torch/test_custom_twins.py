"""A layer that torch.nn's module cannot compute is written only for a module of the user's own."""

import numpy as np
import pytest
from support import keras_files
from support.keras_files import layer

import lightconv

LSTM = {"kernel": (3, 8), "recurrent_kernel": (2, 8), "bias": (8,)}
SIMPLE = {"kernel": (3, 2), "recurrent_kernel": (2, 2), "bias": (2,)}
ATTENTION = {f"{name}/kernel": (4, 2, 2) for name in ("query", "key", "value")}
ATTENTION["attention_output/kernel"] = (2, 2, 4)


def both_ways(shapes):
    return {
        f"{direction}_inner/cell/{leaf}": shape
        for direction in ("forward", "backward")
        for leaf, shape in shapes.items()
    }


def bidirectional(kind, forward, backward):
    return layer(
        "Bidirectional",
        "x",
        layer=layer(kind, "inner", units=2, activation=forward),
        backward_layer=layer(kind, "inner", units=2, activation=backward),
    )


@pytest.fixture
def saved(tmp_path):
    def write(entry, shapes):
        variables = {"x": {f"x/{leaf}:0": shape for leaf, shape in shapes.items()}}
        return keras_files.legacy(tmp_path / "m.h5", variables, keras_files.model("net", entry))

    return write


@pytest.mark.parametrize(
    ("entry", "shapes", "reason"),
    [
        (layer("LSTM", "x", activation="relu"), LSTM, "the activation relu"),
        (layer("LSTM", "x", activation=None), LSTM, "the activation linear"),
        (layer("LSTM", "x", activation={"class_name": "function"}), LSTM, "of its own"),
        (
            layer("LSTM", "x", recurrent_activation="hard_sigmoid"),
            LSTM,
            "hard_sigmoid in its gates",
        ),
        (layer("RNN", "x", cell=layer("LSTMCell", "cell", activation="elu")), LSTM, "elu"),
        (layer("SimpleRNN", "x", activation="sigmoid"), SIMPLE, "the activation sigmoid"),
        (bidirectional("LSTM", "tanh", "relu"), both_ways(LSTM), "the activation relu"),
        (bidirectional("SimpleRNN", "relu", "tanh"), both_ways(SIMPLE), "the activation relu"),
        (layer("LayerNormalization", "x", rms_scaling=True), {"gamma": (4,)}, "rms_scaling"),
        (
            layer("MultiHeadAttention", "x", sliding_window=2, use_bias=False),
            ATTENTION,
            "sliding_window=2",
        ),
        (layer("PReLU", "x"), {"alpha": (2, 3, 4)}, "a slope for each position"),
    ],
)
def test_it_is_unmatched_until_the_user_has_a_module(
    saved, refused, convert, entry, shapes, reason
):
    source = saved(entry, shapes)
    message = refused(source, "--recipe", "torch")
    assert reason in message
    assert f"{len(shapes)} tensor" in message
    assert "--option twin=custom" in message

    convert(source, recipe="torch", options={"twin": "custom"})
    assert len({name for tensor in convert.report.tensors for name in tensor.sources}) == len(
        shapes
    )
    assert reason in convert.notices


@pytest.mark.parametrize(
    ("version", "is_hard"),
    [("2.0.8", True), ("2.2.4-tf", True), ("2.3.1", False), ("2.15.0", False)],
)
def test_without_a_config_the_gates_have_the_default_of_their_keras(
    tmp_path, convert, refused, version, is_hard
):
    variables = {"x": {f"x/{leaf}:0": shape for leaf, shape in LSTM.items()}}
    source = keras_files.legacy(tmp_path / "m.h5", variables, version=version)
    if is_hard:
        assert "hard_sigmoid in its gates" in refused(source, "--recipe", "torch")
    else:
        assert "x.weight_hh_l0" in convert(source, recipe="torch")


def test_a_custom_twin_gets_the_layout_of_pytorchs(saved, convert):
    source = saved(layer("LSTM", "x", activation="relu"), LSTM)
    kernel = keras_files.datasets(source)["model_weights/x/x/kernel:0"]
    found = convert(source, recipe="torch", options={"twin": "custom"})
    np.testing.assert_array_equal(found["x.weight_ih_l0"], kernel.T)


def test_nn_rnn_has_a_relu(saved, convert):
    convert(saved(bidirectional("SimpleRNN", "relu", "relu"), both_ways(SIMPLE)), recipe="torch")
    assert 'nonlinearity="relu"' in convert.notices


def test_a_draft_is_in_doubt(saved):
    source = saved(layer("LSTM", "x", activation="relu"), LSTM)
    shapes = {"weight_ih": (8, 3), "weight_hh": (8, 2), "bias_ih": 8, "bias_hh": 8}
    like = {f"x.{leaf}_l0": np.zeros(shape) for leaf, shape in shapes.items()}
    assert "the activation relu" in lightconv.draft(source, like=like).recipe
