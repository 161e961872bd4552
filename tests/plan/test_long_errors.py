"""Long lists in errors are folded, and the error carries them whole."""

import pytest
from support.arrays import filled

import lightconv

ONE_RULE = 'rule = [{ match = "head", to = "head" }]'


def failure(source, out, **settings):
    with pytest.raises(lightconv.PlanError) as error:
        lightconv.convert(source, out, **settings)
    return error.value


def test_a_long_list_is_folded_and_carried_whole(checkpoint, recipe, out):
    names = [f"block_{n}/{leaf}" for n in range(30) for leaf in ("bias", "kernel")]
    source = checkpoint(filled(dict.fromkeys(["head", *names], 1)))
    error = failure(source, out, recipe=recipe(ONE_RULE))
    assert ":\n  block_{0..29}/bias\n  block_{0..29}/kernel\n" in str(error)
    assert "lightconv draft" in str(error)
    assert error.problems == {"unmatched": names}


def test_a_short_list_is_in_natural_order(checkpoint, recipe, out):
    source = checkpoint(filled(dict.fromkeys(["head", "b_1", "b_10", "b_2"], 1)))
    assert "  b_1\n  b_2\n  b_10\n" in str(failure(source, out, recipe=recipe(ONE_RULE)))


def test_a_required_rule_lists_every_gap(checkpoint, recipe, out):
    source = checkpoint(filled(dict.fromkeys(["b_0/query", "b_0/key", "b_2/query"], 1)))
    rule = 'rule = [{ match = "b_{n:0..}/{part:query|key}", to = "{n}.{part}", required = true }]'
    error = failure(source, out, recipe=recipe(rule))
    assert error.problems == {"missing": ["b_1/key", "b_1/query", "b_2/key"]}


def test_many_sources_of_one_target_are_folded(checkpoint, recipe, out):
    source = checkpoint(filled({f"b_{n}": 1 for n in range(12)}))
    error = failure(source, out, recipe=recipe('rule = [{ match = "b_*", to = "b" }]'))
    assert "  b  <- b_{0..11}\n" in str(error)
