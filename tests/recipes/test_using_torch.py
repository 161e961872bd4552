"""Rules that rename a layer and leave its leaves and layouts to `torch`."""

import numpy as np
import pytest
from support import formats
from support.arrays import assert_same, filled
from support.formats import SUFFIX

PORT = """
[[rule]]
match = "block_{n:int}_conv/"
to = "stages.{n//2}.conv{n%2+1}."
use = "torch"

[[rule]]
match = "attention_{n:int}/query/kernel"
to = "layers.{n}.in_proj_weight"
ops = [{ concat = { axis = 1, with = ["attention_{n}/key/kernel", "attention_{n}/value/kernel"] } }, { permute = [1, 0] }]

[[rule]]
match = "norm_{n:int}/moving_mean"
to = "norms.{n}.running_mean"
ops = [{ subtract = "conv_{n}/bias" }]
"""  # noqa: E501


def renaming(match, to, more=""):
    return f'[[rule]]\nmatch = "{match}"\nto = "{to}"\nuse = "torch"\n{more}\n'


def test_a_port_renames_joins_and_folds_a_bias(checkpoint, recipe, convert):
    parts = [f"attention_0/{part}/kernel" for part in ("query", "key", "value")]
    stored = filled(
        {"block_3_conv/kernel": (3, 3, 2, 4), "block_3_conv/bias": 4}
        | dict.fromkeys(parts, (5, 5))
        | {"conv_1/kernel": (1, 1, 4, 6), "conv_1/bias": 6}
        | {f"norm_1/{leaf}": 6 for leaf in ("gamma", "beta", "moving_mean", "moving_variance")}
    )
    expected = {
        "stages.1.conv2.weight": stored["block_3_conv/kernel"].transpose(3, 2, 0, 1),
        "stages.1.conv2.bias": stored["block_3_conv/bias"],
        "layers.0.in_proj_weight": np.concatenate([stored[part] for part in parts], 1).T,
        "conv_1.weight": stored["conv_1/kernel"].transpose(3, 2, 0, 1),
        "norms.1.running_mean": stored["norm_1/moving_mean"] - stored["conv_1/bias"],
        "norm_1.weight": stored["norm_1/gamma"],
        "norm_1.bias": stored["norm_1/beta"],
        "norm_1.running_var": stored["norm_1/moving_variance"],
    }
    assert_same(convert(checkpoint(stored), recipe=recipe(PORT, extends="torch")), expected)


@pytest.fixture
def keras(checkpoint):
    key = "layer_with_weights-0/kernel"
    graph = formats.object_graph({key: ["stem/kernel", key]})
    return checkpoint(filled({key + SUFFIX: (2, 3)}) | graph)


@pytest.mark.parametrize(
    ("match", "to", "target"),
    [
        ("{name}/", "net.{name}.", "net.stem.weight"),
        ("layer_with_weights-{n:int}/", "layers.{n}.", "layers.0.weight"),
        ("stem", "first.", "first.weight"),
    ],
)
def test_layer_names_come_before_keys(keras, recipe, convert, match, to, target):
    found = convert(keras, recipe=recipe(renaming(match, to), extends="torch"))
    assert list(found) == [target]
    assert found[target].shape == (3, 2)


def test_one_pattern_takes_tensorflows_numbering_and_no_longer_name(checkpoint, recipe, convert):
    source = checkpoint(filled({f"{name}/bias": 2 for name in ("conv", "conv_1", "conv_out")}))
    path = recipe(renaming("conv{n:_int}", "convs.{n}."), extends="torch")
    assert sorted(convert(source, recipe=path)) == ["conv_out.bias", "convs.0.bias", "convs.1.bias"]


def test_an_outer_scope_keeps_the_names_below_it(checkpoint, recipe, convert):
    source = checkpoint(filled({"tower/a/bias": 2, "tower/b/c/bias": 2}))
    path = recipe(renaming("tower/", "net."), extends="torch")
    assert sorted(convert(source, recipe=path)) == ["net.a.bias", "net.b.c.bias"]


def test_a_layer_of_the_recipe_can_use_torch(checkpoint, recipe, convert):
    rules = """
    rule = [{ match = "block{n:int}/", to = "blocks.{n}.", use = "block" }]
    layers.block = [{ match = "dense/", to = "fc.", use = "torch" }]
    """
    source = checkpoint(filled({"block2/dense/kernel": (2, 3)}))
    assert convert(source, recipe=recipe(rules))["blocks.2.fc.weight"].shape == (3, 2)


def test_without_extending_torch_other_layers_are_unmatched(checkpoint, recipe, refused):
    source = checkpoint(filled({"a/bias": 2, "b/bias": 2}))
    message = refused(source, "--recipe", recipe(renaming("a/", "x.")))
    assert "1 tensor unmatched (no rule covers them):\n  b/bias" in message


def test_a_required_layer_that_is_absent_is_missing(checkpoint, recipe, refused):
    source = checkpoint(filled({"dense/bias": 2, "dense_2/bias": 2}))
    path = recipe(renaming("dense{n:_0..}/", "fc.{n}.", "required = true"), extends="torch")
    assert "1 tensor missing (a rule of your recipe requires them):\n  dense_1/ " in refused(
        source, "--recipe", path
    )


def test_a_layer_that_is_called_torch_is_used_instead(checkpoint, recipe, convert):
    rules = 'layers.torch = [{ match = "kernel", to = "k" }]\n' + renaming("a/", "x.")
    found = convert(checkpoint(filled({"a/kernel": (2, 3)})), recipe=recipe(rules))
    assert found["x.k"].shape == (2, 3)
