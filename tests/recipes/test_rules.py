import numpy as np
import pytest
from support.arrays import assert_same, filled, values
from support.formats import SUFFIX

import lightconv

BLOCKS = """
[[rule]]
match = "net/aux/**"
drop = "not needed"

[[rule]]
match = "net/block_{n:int}/conv/kernel"
to = "blocks.{n-1}.weight"
permute = [3, 2, 0, 1]

[[rule]]
match = "net/never"
to = "never"
"""


@pytest.mark.parametrize("suffix", ["", SUFFIX])
def test_rules_see_weights_without_suffixes(checkpoint, recipe, convert, suffix):
    kernel = values((3, 3, 4, 4))
    tensors = {
        "net/block_1/conv/kernel": kernel,
        "net/aux/a/b": values(1),
        "global_step": np.int64(1),
    }
    source = checkpoint({name + suffix: array for name, array in tensors.items()})
    assert_same(
        convert(source, recipe=recipe(BLOCKS)), {"blocks.0.weight": kernel.transpose(3, 2, 0, 1)}
    )
    assert "rule 3, line 13: 'net/never' matched nothing" in convert.notices
    assert "not needed" in [dropped.reason for dropped in convert.report.dropped]


def test_an_idle_rule_whose_pattern_fits_is_not_taken_for_a_typo(checkpoint, recipe, convert):
    rules = """
[[rule]]
match = "{layer}/kernel"
rank = 4
to = "{layer}.conv"

[[rule]]
match = "{layer}/kernel"
to = "{layer}.dense"
"""
    convert(checkpoint({"layer/kernel": values((2, 3))}), recipe=recipe(rules))
    assert "matched nothing. Some names fit it" in convert.notices
    assert "Did you mean" not in convert.notices


def test_a_negative_index_is_an_error(checkpoint, recipe, refused):
    source = checkpoint({"net/block_0/conv/kernel": values((1, 1, 1, 1))})
    assert "index -1" in refused(source, "--recipe", recipe(BLOCKS))


def test_all_problems_are_reported_together(checkpoint, recipe, refused):
    rules = (
        BLOCKS
        + '[[rule]]\nmatch = "{:x|y|z}"\nto = "same"\n'
        + '[[rule]]\nmatch = "bias"\nto = "b"\nrequired = true'
    )
    source = checkpoint(filled({"net/block_1/conv/kernel": (2, 2), "x": 1, "y": 1, "stray": 1}))
    message = refused(source, "--recipe", recipe(rules))
    for part in (
        "unmatched (no rule covers them):\n  stray",
        "requires them):\n  bias",
        "not rank 2",
        "same  <- x, y",
    ):
        assert part in message


def test_one_source_feeds_several_targets(checkpoint, recipe, convert):
    targets = "".join(
        f'[[rule.targets]]\nto = "{name}"\n'
        f"ops = [{{ chunk = {{ axis = -1, part = {part}, of = 3 }} }}, {{ permute = [1, 0] }}]\n"
        for part, name in enumerate("qkv")
    )
    fused = values((4, 12))
    found = convert(
        checkpoint({"qkv": fused}), recipe=recipe(f'[[rule]]\nmatch = "qkv"\n{targets}')
    )
    assert_same(found, dict(zip("qkv", np.split(fused.T, 3), strict=True)))


LAYERS = """
[options.wide]
choices = ["yes", "no"]
default = "no"

[layers]
dense = [
  { match = "kernel", to = "weight", rank = 2, permute = [1, 0] },
  { match = "kernel", to = "weight", rank = 3, permute = [2, 1, 0] },
  { match = "bias", to = "bias" },
  { match = "gain", to = "gain", fill = { value = 1, like = "bias" } },
  { match = "extra", to = "extra", if_option = { wide = "yes" } },
]

[[rule]]
match = "l{n:0..}/"
to = "layers.{n}."
use = "dense"
required = true

[[rule]]
to = "version"
fill = { value = 2, shape = [], dtype = "int64" }
"""
TWO_LAYERS = {"l0/kernel": (2, 3), "l0/bias": 3, "l1/kernel": (1, 3, 4), "l1/bias": 4, "l1/gain": 4}


def test_layers_ranks_and_constants(checkpoint, recipe, convert):
    tensors = filled(TWO_LAYERS)
    expected = {
        f"layers.{name[1]}.{name[3:].replace('kernel', 'weight')}": array.T
        for name, array in tensors.items()
    }
    expected |= {"layers.0.gain": np.ones(3, "f4"), "version": np.int64(2)}
    assert_same(convert(checkpoint(tensors), recipe=recipe(LAYERS)), expected)
    assert [tensor.target for tensor in convert.report.tensors if not tensor.sources] == [
        "layers.0.gain",
        "version",
    ]


def test_a_layer_comes_whole_and_numbers_have_no_gaps(checkpoint, recipe, refused):
    source = checkpoint(filled({"l0/kernel": (2, 3), "l2/kernel": (2, 3), "l2/bias": 3}))
    message = refused(source, "--recipe", recipe(LAYERS))
    assert "3 tensors missing" in message
    for name in ("l0/bias", "l1/kernel", "l1/bias"):
        assert f"\n  {name}  (" in message


def test_options(checkpoint, recipe, refused):
    arguments = checkpoint(filled(TWO_LAYERS)), "--recipe", recipe(LAYERS), "--option"
    assert "l0/extra" in refused(*arguments, "wide=Yes")
    assert "takes yes, no" in refused(*arguments, "wide=1")
    assert "Did you mean 'wide'" in refused(*arguments, "wdie=no")


def test_a_rank_that_no_rule_takes_names_the_rule(checkpoint, recipe, refused):
    source = checkpoint(filled({"l0/kernel": 3, "l0/bias": 3}))
    assert "layer dense, rule 1, line 10: needs rank 2, not rank 1" in refused(
        source, "--recipe", recipe(LAYERS)
    )


def test_unmatched_can_be_kept_or_dropped(checkpoint, recipe, convert):
    tensors = filled({"net/block_1/conv/kernel": (1, 1, 1, 1), "head/kernel": (2, 3)})
    source, rules = checkpoint(tensors), recipe(BLOCKS)
    assert (
        convert(source, recipe=rules, unmatched="keep")["head/kernel"].tobytes()
        == tensors["head/kernel"].tobytes()
    )
    assert list(convert(source, recipe=rules, unmatched="drop")) == ["blocks.0.weight"]


def test_rules_in_doubt_are_followed_only_if_allowed(checkpoint, recipe, convert, refused, out):
    rules = "".join(f'[[rule]]\nmatch = "{x}"\nto = "new.{x}"\ndoubt = "a guess"\n' for x in "abc")
    tensors = filled({"a": 1, "b": 2})
    source, doubted = checkpoint(tensors), recipe(rules)
    message = refused(source, "--recipe", doubted, "--unmatched", "drop")
    assert message.count("a guess") == 2  # The third rule takes nothing, so it cannot be wrong.
    assert "--allow-doubts" in message
    with pytest.raises(lightconv.PlanError, match="allow_doubts=True") as raised:
        lightconv.load(source, recipe=doubted)
    assert len(raised.value.problems["doubts"]) == 2

    found = convert(source, recipe=doubted, allow_doubts=True)
    assert_same(found, {"new.a": tensors["a"], "new.b": tensors["b"]})
    assert lightconv.verify(source, out).compared == 2


def test_a_missing_slash_is_named_first_and_alone(checkpoint, recipe, refused):
    rules = recipe(LAYERS.replace('"l{n:0..}/"', '"l{n:0..}"'))
    lines = refused(checkpoint(filled(TWO_LAYERS)), "--recipe", rules).splitlines()
    assert len(lines) == 2
    assert "lacks a final slash" in lines[1]
    assert "write 'l{n:0..}/'" in lines[1]
