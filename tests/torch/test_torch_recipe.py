import json

import numpy as np
import pytest
from safetensors import safe_open
from support import formats
from support.arrays import assert_same, filled, values
from support.formats import SUFFIX

import lightconv


def test_slim_names(checkpoint, convert):
    t = filled(
        {
            "fc/weights": (4, 4),
            "fc/biases": 4,
            "c3/kernel": (1, 2, 3, 4, 5),
            "e/embeddings": (5, 2),
            "alpha": 3,
        }
        | {
            "dw/depthwise_weights": (3, 3, 4, 2),
            "s/depthwise_kernel": (3, 4, 1),
            "s/pointwise_kernel": (1, 4, 6),
        }
        | {"s/bias": 6, "bn/beta": 4, "bn/moving_mean": 4, "bn/moving_variance": 4}
    )
    expected = {
        "fc.weight": t["fc/weights"].T,
        "fc.bias": t["fc/biases"],
        "c3.weight": t["c3/kernel"].transpose(4, 3, 0, 1, 2),
        "e.weight": t["e/embeddings"],
        "alpha": t["alpha"],
        "dw.weight": np.stack(
            [t["dw/depthwise_weights"][:, :, c, m] for c in range(4) for m in range(2)]
        )[:, None],
        "s.depthwise.weight": t["s/depthwise_kernel"].transpose(1, 2, 0),
        "s.pointwise.weight": t["s/pointwise_kernel"].T,
        "s.pointwise.bias": t["s/bias"],
        "bn.weight": np.ones(4, "f4"),
        "bn.bias": t["bn/beta"],
        "bn.running_mean": t["bn/moving_mean"],
        "bn.running_var": t["bn/moving_variance"],
    }
    assert_same(convert(checkpoint(t), recipe="torch"), expected)


@pytest.mark.parametrize(
    "shapes",
    [
        {"r/kernel": (4, 8), "r/recurrent_kernel": (4, 8), "r/bias": 8},
        {"rnn/basic_lstm_cell/kernel": (8, 16), "rnn/gru_cell/gates/bias": 8},
        {
            "mha/query/kernel": (4, 2, 2),
            "mha/query/bias": (2, 2),
            "mha/_output_dense/kernel": (2, 2, 4),
        },
        {"fc/w": (4, 4)},
    ],
)
def test_unknown_layouts_are_unmatched(checkpoint, refused, recipe, convert, shapes):
    source = checkpoint(filled({**shapes, "fc2/bias": 1}))
    message = refused(source, "--recipe", "torch")
    assert all(f"\n  {name}  (" in message for name in shapes)
    suggested = recipe(message.partition("to start from:")[2], extends="torch")
    assert len(convert(source, recipe=suggested)) == len(shapes) + 1


@pytest.fixture
def keras(checkpoint):
    def write(variables):
        """Each key has a shape, a full name, and any paths beside the key itself."""
        graph = formats.object_graph(
            {key: [name, key, *paths] for key, (_, name, *paths) in variables.items()}
        )
        return checkpoint(
            {key + SUFFIX: values(shape) for key, (shape, *_) in variables.items()} | graph
        )

    return write


def test_training_does_not_rename(keras, convert):
    before = {
        "model/stem/_kernel": ((2, 3), "net/kernel"),
        "model/_operations/1/bias": (3, "dense/bias"),
    }
    after = {
        f"opt/_trainable_variables/{n}": (*about, key)
        for n, (key, about) in enumerate(before.items())
    }
    for variables in (before, after):
        assert sorted(convert(keras(variables), recipe="torch")) == [
            "dense.bias",
            "model.stem.weight",
        ]
        assert not convert.notices
    assert "stem.weight" in convert(keras(after), recipe="torch", options={"strip_prefix": "model"})


def test_own_rules_may_use_the_steady_name(keras, convert, recipe):
    source = keras({"opt/_trainable_variables/0": ((2, 3), "net/w", "model/mix/w")})
    assert list(
        convert(source, recipe=recipe('[[rule]]\nmatch = "model/mix/w"\nto = "w"', "torch"))
    ) == ["w"]


def test_colliding_names_fall_back_to_paths(keras, convert):
    source = keras({"variables/0": ((2, 3), "net/kernel"), "variables/1": ((3, 4), "net/kernel")})
    assert sorted(convert(source, recipe="torch")) == ["variables.0.weight", "variables.1.weight"]
    assert "collide" in convert.notices


def test_leaves_that_would_share_a_name_fall_back_to_paths(keras, convert):
    source = keras({"variables/0": ((2, 3), "block/kernel"), "variables/1": (3, "block/gamma")})
    assert sorted(convert(source, recipe="torch")) == ["variables.0.weight", "variables.1.weight"]


def test_a_weight_only_under_the_optimizer_is_kept(keras, convert):
    source = keras({"opt/_trainable_variables/0": ((2, 3), "net/dense/kernel")})
    assert list(convert(source, recipe="torch")) == ["net.dense.weight"]


def test_keras_3_depthwise_is_never_guessed_from_sizes(keras, convert, refused):
    kernel = values((3, 3, 4, 2))
    source = keras(
        {
            "a/kernel": (kernel.shape, "depthwise_conv2d_1/kernel"),
            "b/kernel": (kernel.shape, "mine/kernel"),
        }
    )
    assert "--option depthwise=none" in refused(source, "--recipe", "torch")
    assert "names no layer" in refused(source, "--recipe", "torch", "--option", "depthwise=typo")
    depthwise = kernel.reshape(3, 3, 1, 8).transpose(3, 2, 0, 1)
    for layers, expected in [("none", kernel.transpose(3, 2, 0, 1)), ("b", depthwise)]:
        found = convert(source, recipe="torch", options={"depthwise": layers})
        assert_same(found, {"a.weight": depthwise, "b.weight": expected})


def test_without_a_graph_the_key_is_decoded(checkpoint, convert):
    junk = {"_CHECKPOINTABLE_OBJECT_GRAPH": np.array(b"\xff", object)}
    assert list(convert(checkpoint({"a.Sb/bias" + SUFFIX: values(1)} | junk), recipe="torch")) == [
        "a.b.bias"
    ]


@pytest.mark.parametrize(
    ("shapes", "reason"),
    [
        ({"embedding/weights": (9, 4)}, "embedding table"),
        ({"rnn/encoder/kernel": (8, 12), "rnn/encoder/bias": 12}, "TF1 LSTM"),
        ({"enc/gates/kernel": (8, 6), "enc/candidate/kernel": (8, 3)}, "TF1 GRU"),
        ({"einsum_dense/kernel": (5, 4)}, "einsum"),
        ({"locally_connected1d/kernel": (4, 12, 2)}, "locally connected"),
        ({"cudnn_lstm/opaque_kernel": 96}, "cuDNN"),
    ],
)
def test_signs_against_a_plain_layer_leave_it_unmatched(checkpoint, refused, shapes, reason):
    assert reason in refused(checkpoint(filled(shapes)), "--recipe", "torch")


@pytest.mark.parametrize("layer", ["embedding", "rnn/dense", "encoder"])
def test_a_dense_layer_is_not_taken_for_a_table_or_a_cell(checkpoint, convert, layer):
    stored = filled({f"{layer}/weights": (8, 12), f"{layer}/biases": 12})
    found = convert(checkpoint(stored), recipe="torch")
    np.testing.assert_array_equal(
        found[layer.replace("/", ".") + ".weight"], stored[f"{layer}/weights"].T
    )


@pytest.mark.parametrize("name", ["block_1_depthwise", "mine"])
def test_a_likely_depthwise_layer_gets_the_flag_to_paste(keras, convert, refused, name):
    source = keras({"model/_operations/1/kernel": ((3, 2, 4, 1), f"{name}/kernel")})
    assert f"--option depthwise={name}." in refused(source, "--recipe", "torch")
    expected = {f"{name}.weight": values((3, 2, 4, 1)).transpose(2, 3, 0, 1)}
    assert_same(convert(source, recipe="torch", options={"depthwise": name}), expected)


def test_the_suggested_rule_keeps_the_spatial_axes_in_order(checkpoint, refused):
    source = checkpoint(filled({"W1": (3, 3, 2, 5)}))
    assert "permute = [3, 2, 0, 1]" in refused(source, "--recipe", "torch")


def test_a_backward_layer_is_known_by_its_attribute(keras, convert):
    variables = {
        f"_operations/1/{attribute}/cell/{leaf}": ((2, 8), f"x/{name}/lstm_cell/{leaf}")
        for attribute, name in [("forward_layer", "forward_a"), ("backward_layer", "b")]
        for leaf in ("kernel", "recurrent_kernel")
    }
    assert set(convert(keras(variables), recipe="torch")) == {
        f"x.weight_{inputs}_l0{suffix}" for inputs in ("ih", "hh") for suffix in ("", "_reverse")
    }


def test_a_default_name_tells_which_normalisation_needs_a_constant(checkpoint, convert):
    names = ["group_normalization/gamma", "layer_normalization/beta", "layer_normalization_1/gamma"]
    source = checkpoint({name: values(3) for name in names})
    found = convert(source, recipe="torch")
    np.testing.assert_array_equal(found["group_normalization.bias"], np.zeros(3))
    np.testing.assert_array_equal(found["layer_normalization.weight"], np.ones(3))
    assert "layer_normalization_1.bias" not in found


@pytest.mark.parametrize("unmatched", ["keep", "drop"])
def test_only_the_tensors_that_the_error_lists_are_kept_or_dropped(write, convert, unmatched):
    cell = {"lstm/kernel": (3, 8), "lstm/recurrent_kernel": (2, 8), "act/alpha": 3}
    source = write(filled(cell | {"odd/w": (2, 2)}))
    with pytest.raises(lightconv.PlanError) as raised:
        convert(source, recipe="torch")
    assert raised.value.problems == {"unmatched": ["odd/w"]}
    found = convert(source, recipe="torch", unmatched=unmatched)
    assert found.keys() - {"odd/w"} == {"lstm.weight_ih_l0", "lstm.weight_hh_l0", "act.weight"}


def test_an_output_records_every_option_that_was_in_effect(checkpoint, convert, out):
    convert(
        checkpoint(filled({"fc/bias": 2})), recipe="torch", options={"flatten": "Channels_Last"}
    )
    with safe_open(out, "numpy") as file:
        settings = json.loads(file.metadata()["lightconv.settings"])
    assert settings["options"] == {
        "attention": "packed",
        "flatten": "channels_last",
        "twin": "torch",
    }
    assert settings["dequantize"] is True


@pytest.mark.parametrize("odd", ["a*", " a", "😀", "é\x9b", "x" * 2500], ids=range(5))
def test_a_suggested_rule_takes_any_name(checkpoint, refused, recipe, convert, odd):
    source = checkpoint(filled({f"{odd}/w": (4, 4), "fc/bias": 1}))
    rule = refused(source, "--recipe", "torch").partition("to start from:")[2]
    found = convert(source, recipe=recipe(rule, extends="torch"))
    assert sorted(name.rpartition(".")[0] for name in found) == sorted([odd, "fc"])
