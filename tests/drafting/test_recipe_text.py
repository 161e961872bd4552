"""How a draft reads, and that folding never changes what it does."""

import random

import pytest
from numpy.testing import assert_array_equal
from support.networks import batch_norm, conv, dense, join, torch_linear, transformer


def test_blocks_share_rules_and_layers(drafted):
    recipe = drafted(*transformer(3)).draft.recipe
    assert 'match = "encoder/layer_{n:int}/ln_{m:int}/"\nto = "blocks.{n-1}.norm{m}."' in recipe
    assert 'match = "encoder/layer_{n:int}/attention/{part:query|key|value|output}/"' in recipe
    assert recipe.count('use = "torch"') == recipe.count("[[rule]]")


def test_ten_times_the_blocks_need_no_more_rules(drafted):
    assert drafted(*transformer(30)).draft.rules == 4


def test_a_series_that_changes_its_target_gets_ranges(drafted):
    source = join(*(dense(f"block_{index:02}", 4, 6) for index in range(7)))
    names = [f"stage1.{index}" for index in range(3)] + [f"stage2.{index}" for index in range(4)]
    recipe = drafted(source, join(*(torch_linear(name, 4, 6) for name in names))).draft.recipe
    assert 'match = "block_{n:03..06}/"\nto = "stage2.{n-3}."' in recipe


@pytest.mark.parametrize("seed", range(10))
def test_folded_rules_do_what_the_pairs_say(drafted, seed):
    """Each layer has a shape of its own, and the numbers of its two names are half related."""
    rng = random.Random(seed)
    places = rng.sample([(outer, inner) for outer in range(4) for inner in range(12)], 30)
    source, target, expected = {}, {}, {}
    for index, (outer, inner) in enumerate(places):
        ours = f"stage{outer}/unit_{inner:0{seed % 3}}"
        theirs = f"net.{outer + 1}.{inner * 2 if rng.random() < 0.8 else 100 + index}"
        source |= dense(ours, 2, index + 3)
        if rng.random() < 0.9:
            target |= torch_linear(theirs, 2, index + 3)
            expected[f"{theirs}.bias"] = f"{ours}/bias"
    result = drafted(source, target)
    for theirs, ours in expected.items():
        assert_array_equal(result.output[theirs], result.source[ours])


def test_a_doubt_names_the_alternatives(drafted):
    source = join(dense("red", 4, 6), dense("blue", 4, 6))
    result = drafted(source, join(torch_linear("left", 4, 6), torch_linear("right", 4, 6)))
    assert "# left could also come from 'red'." in result.draft.recipe
    assert result.draft.doubtful_rules == 2


def test_a_sure_draft_gives_no_notice(drafted):
    assert drafted(*transformer(2)).report.notices == []


def test_a_skeleton_converts_the_whole_source(drafted):
    source = {"table": (5, 3)}
    for block in range(3):
        source |= conv(f"block{block}/conv", 3, 2, 4) | batch_norm(f"block{block}/bn", 4)
    result = drafted(source, None)
    kernel = result.source["block2/conv/kernel"]
    assert_array_equal(result.output["block2.conv.weight"], kernel.transpose(3, 2, 0, 1))
    assert 'match = "block{n:int}/bn/"' in result.draft.recipe
    assert result.draft.doubtful_rules == 1
    assert len(result.output) == len(source)


def test_a_keras_counter_gives_the_block_and_the_place_in_it(drafted):
    source = join(*(dense(f"dense_{index}".removesuffix("_0"), 4, 6) for index in range(6)))
    names = [f"blocks.{block}.fc{place}" for block in range(3) for place in (1, 2)]
    recipe = drafted(source, join(*(torch_linear(name, 4, 6) for name in names))).draft.recipe
    assert 'match = "dense{n:_int}/"\nto = "blocks.{n//2}.fc{n%2+1}."' in recipe
