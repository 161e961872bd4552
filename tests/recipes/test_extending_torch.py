"""A user's rules in front of `torch`."""

import pytest
from support import formats
from support.arrays import assert_same, filled
from support.formats import SUFFIX

BIASES = '[[rule]]\nmatch = "{m}/bias"\nto = "enc.{m}.bias"\n'
CONVOLUTIONS = '[[rule]]\nmatch = "{m}/kernel"\nrank = 4\nto = "c.{m}"\npermute = [3, 2, 0, 1]\n'


@pytest.fixture
def keras(checkpoint):
    def write(layer, shapes):
        keys = {leaf: f"layer_with_weights-0/{leaf}" for leaf in shapes}
        graph = formats.object_graph({key: [f"{layer}/{leaf}", key] for leaf, key in keys.items()})
        return checkpoint(filled({keys[leaf] + SUFFIX: shapes[leaf] for leaf in keys}) | graph)

    return write


@pytest.fixture
def stem(keras):
    return keras("stem", {"kernel": (1, 2, 3, 4), "bias": 4})


def test_a_placeholder_that_takes_a_position_gets_a_notice(stem, recipe, convert):
    found = convert(stem, recipe=recipe(BIASES, "torch"))
    assert sorted(found) == ["enc.layer_with_weights-0.bias", "stem.weight"]
    assert "'stem/bias'" in convert.notices
    assert "layer_names_first = true" in convert.notices


def test_layer_names_can_come_first(stem, recipe, convert):
    found = convert(stem, recipe=recipe("layer_names_first = true\n" + BIASES, "torch"))
    assert sorted(found) == ["enc.stem.bias", "stem.weight"]
    assert "position" not in convert.notices


def test_a_rule_that_spells_out_the_position_gets_no_notice(stem, recipe, convert):
    rules = '[[rule]]\nmatch = "layer_with_weights-{n:int}/bias"\nto = "b.{n}"'
    assert "b.0" in convert(stem, recipe=recipe(rules, "torch"))
    assert "position" not in convert.notices


def test_another_rank_goes_to_the_parent(checkpoint, recipe, convert):
    tensors = filled({"conv/kernel": (1, 2, 3, 4), "fc/kernel": (2, 3)})
    expected = {
        "c.conv": tensors["conv/kernel"].transpose(3, 2, 0, 1),
        "fc.weight": tensors["fc/kernel"].T,
    }
    assert_same(convert(checkpoint(tensors), recipe=recipe(CONVOLUTIONS, "torch")), expected)


def test_a_layer_is_not_split_between_a_rule_and_the_parent(checkpoint, recipe, refused):
    rules = '[[rule]]\nmatch = "fc/"\nto = "x."\nuse = "conv"\n[layers]\n'
    rules += 'conv = [{ match = "kernel", to = "w", rank = 4 }, { match = "bias", to = "b" }]'
    source = checkpoint(filled({"fc/kernel": (2, 3), "fc/bias": 3}))
    assert "needs rank 4, not rank 2" in refused(source, "--recipe", recipe(rules, "torch"))


NORM = """
[[rule]]
match = "bn/"
to = "norm."
use = "norm"

[layers]
norm = [
  { match = "beta", to = "bias" },
  { match = "gamma", to = "weight" },
]
"""


def test_a_tensor_that_an_own_layer_misses_is_traced_to_its_line(keras, recipe, refused, convert):
    source = keras("bn", {"beta": 3, "moving_mean": 3, "moving_variance": 3})
    rules = recipe(NORM, "torch")
    message = refused(source, "--recipe", rules)
    assert "\n  bn/gamma  (" in message
    assert "layer norm, rule 2, line 12" in message
    assert "`required = false`" in message
    assert "`fill`" in message
    assert "whole checkpoint" not in message
    assert "norm.bias" in convert(source, recipe=rules, exclude="bn/gamma")
