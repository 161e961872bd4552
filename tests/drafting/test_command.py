"""`lightconv draft` as users run it, on models that fit and on models that do not."""

import json

import pytest
from numpy.testing import assert_array_equal
from support import formats
from support.networks import conv, dense, join, torch_conv, torch_linear, transformer

import lightconv


@pytest.fixture
def files(models):
    return models(*transformer(2))[1:]


def test_stdout_holds_the_recipe_alone(cli, files):
    source, like = files
    status, stdout, stderr = cli("draft", source, "--like", like)
    assert status == 0
    assert stdout == lightconv.draft(source, like=like).recipe
    assert "32 tensors, of which 0 in doubt" in stderr


def test_json_has_the_pairs(cli, files):
    source, like = files
    printed = json.loads(cli("draft", source, "--like", like, "--json").stdout)
    pair = {"target": "blocks.0.fc1.bias", "sources": ["encoder/layer_1/ffn/up/bias"], "sure": True}
    assert pair in printed["pairs"]
    assert printed["unpaired_sources"] == printed["unpaired_targets"] == []


def test_a_file_is_replaced_only_with_force(cli, files, out):
    path = out.with_name("my.toml")
    path.write_text("mine")
    status, _, stderr = cli("draft", files[0], "-o", path)
    assert status == 1
    assert "--force" in stderr
    assert path.read_text() == "mine"

    assert cli("draft", files[0], "-o", path, "--force").status == 0
    assert "[[rule]]" in path.read_text()
    assert list(path.parent.iterdir()) == [path]


def test_a_model_is_never_replaced(cli, files):
    source, like = files
    before = like.read_bytes()
    assert cli("draft", source, "-o", like, "--force").status == 2
    assert like.read_bytes() == before


def test_an_index_without_data_is_enough(files):
    source, like = files
    whole = lightconv.draft(source, like=like)
    formats.data_file(source).unlink()
    assert lightconv.draft(source, like=like).recipe == whole.recipe


def test_a_new_classifier_is_left_unfilled_and_the_old_one_dropped(drafted):
    source, target = transformer(1)
    target |= torch_linear("head", 4, 3) | {"position_ids": (1, 9)}
    draft = drafted(source | dense("logits", 4, 10), target).draft
    assert sorted(draft.unpaired_sources) == ["logits/bias", "logits/kernel"]
    assert sorted(draft.unpaired_targets) == ["head.bias", "head.weight", "position_ids"]


def test_a_head_that_only_has_the_same_shape_is_in_doubt(drafted):
    source, target = transformer(1)
    source |= dense("next_sentence", 4, 2) | dense("vocabulary", 4, 50)
    result = drafted(source, target | torch_linear("classifier", 4, 2))
    assert result.unsure == {"classifier.weight", "classifier.bias"}


def test_another_network_gets_one_plain_statement(cli, models):
    source = join(*(conv(f"conv{width}", 3, 2, width) for width in range(4, 12)))
    target = join(*(torch_conv(f"conv{width}", 3, 2, width) for width in range(10, 18)))
    _, source, like = models(source, target)
    status, stdout, stderr = cli("draft", source, "--like", like)
    assert status == 1
    assert stdout == ""
    assert "not the same network: the source has 8 kernels and the model 8, and 2" in stderr
    assert stderr.count("\n") == 1


def test_nothing_is_sure_of_a_related_network(drafted):
    source = join(*(conv(f"conv{width}", 3, 2, width) for width in range(4, 14)))
    target = join(*(torch_conv(f"conv{width}", 3, 2, width) for width in range(8, 18)))
    result = drafted(source, target)
    assert not any(pair.sure for pair in result.draft.pairs)
    assert "may not be the same network" in result.draft.notices[0]


@pytest.mark.parametrize("ema", [False, True])
def test_shadows_and_optimizer_slots_are_no_rivals(drafted, ema):
    source = dense("fc", 4, 6)
    for name, shape in dense("fc", 4, 6).items():
        source |= {f"{name}/ExponentialMovingAverage": shape, f"{name}/Adam": shape}
    result = drafted(source, torch_linear("out", 4, 6), ema=ema)
    expected = result.source["fc/bias/ExponentialMovingAverage" if ema else "fc/bias"]
    assert_array_equal(result.output["out.bias"], expected)
    assert result.draft.unpaired_sources == []
    assert ("same flags: --ema" in result.draft.recipe) == ema


def test_a_filter_picks_one_of_two_networks(drafted):
    source = dense("online/fc", 4, 6) | dense("frozen/fc", 4, 6)
    result = drafted(source, torch_linear("out", 4, 6), include="online/*")
    assert_array_equal(result.output["out.bias"], result.source["online/fc/bias"])
    assert not result.unsure
