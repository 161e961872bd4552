"""What the recipe `transformers` does not let pass in silence."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.tf_models import INNER, TOKENS, WIDTH, bert_classifier, convert, t5

import lightconv
from lightconv import PlanError, SourceError
from lightconv.families.transformers import config_json
from lightconv.families.transformers.quirks import TENSORFLOW_QUIRKS

INSIST = {"unproven": "convert"}
SHARED = {"shared/shared/shared/embeddings:0": np.ones((TOKENS, WIDTH), np.float32)}


def test_an_unproven_model_type_is_converted_only_on_request(tmp_path):
    model = bert_classifier()
    model.config["model_type"] = "novel"
    source = model.write(tmp_path / "saved")
    with pytest.raises(PlanError, match=r"'novel' is not proven.*unproven"):
        convert(source)

    converted = convert(source, options=INSIST)
    assert "not proven" in converted.notices
    kernel = model.variables["classifier/kernel"]
    assert_array_equal(converted.tensors["classifier.weight"], kernel.T)


def test_an_unproven_class_is_refused(tmp_path):
    model = bert_classifier()
    model.scope = "tf_bert_for_rhyming"
    model.config["architectures"] = ["BertForRhyming"]
    with pytest.raises(PlanError, match="'BertForRhyming' is not proven"):
        convert(model.write(tmp_path / "saved"))


@pytest.mark.parametrize(
    ("removed", "message"),
    [
        ("classifier/", r"classifier\.weight"),
        ("classifier/bias", r"classifier\.bias"),
        ("bert/pooler/", r"bert\.pooler\.dense\.weight"),
        ("bert/encoder/layer_._1/output/dense/", r"layer\.1\.output\.dense\.weight"),
        ("bert/encoder/layer_._1/", "num_hidden_layers = 2"),
        ("bert/encoder/layer_._0/", "gap"),
    ],
)
@pytest.mark.parametrize("options", [{}, INSIST])
def test_missing_weights_are_an_error(tmp_path, removed, message, options):
    model = bert_classifier()
    for name in [name for name in model.variables if name.startswith(removed)]:
        del model.variables[name]
    with pytest.raises(PlanError, match=message):
        convert(model.write(tmp_path / "saved"), options=options)


def test_a_base_model_may_lack_its_pooler(tmp_path):
    model = bert_classifier()
    model.scope = "tf_bert_model"
    for name in [name for name in model.variables if "pooler" in name or "classifier" in name]:
        del model.variables[name]
    assert "add_pooling_layer=False" in convert(model.write(tmp_path / "saved")).notices


def test_an_untied_t5_needs_its_output_layer(tmp_path):
    model = t5()
    model.config["tie_word_embeddings"] = False
    with pytest.raises(PlanError, match=r"lm_head\.weight"):
        convert(model.write(tmp_path / "saved", also=SHARED))


def test_an_output_layer_must_fit_the_vocabulary(tmp_path):
    model = t5()
    model.variables["lm_head/kernel"] = np.ones((WIDTH, TOKENS - 1), np.float32)
    with pytest.raises(PlanError, match=f"vocab_size = {TOKENS}"):
        convert(model.write(tmp_path / "saved", also=SHARED))


def test_a_layer_that_the_class_lacks_is_unmatched(tmp_path):
    model = bert_classifier()
    model.variables["my_head/kernel"] = np.ones((WIDTH, 2), np.float32)
    source = model.write(tmp_path / "saved")
    with pytest.raises(PlanError, match="my_head/kernel"):
        convert(source)
    assert "my_head.weight" not in convert(source, unmatched="drop").tensors


def test_the_head_of_another_class_is_unmatched(tmp_path):
    model = bert_classifier()
    model.config["architectures"] = ["BertModel"]
    with pytest.raises(PlanError, match="classifier/kernel"):
        convert(model.write_shards(tmp_path / "saved"))


def test_an_unknown_tensor_inside_the_model_is_converted_only_on_request(tmp_path):
    model = bert_classifier()
    model.variables["bert/adapter/kernel"] = np.ones((WIDTH, 2), np.float32)
    source = model.write(tmp_path / "saved")
    with pytest.raises(PlanError, match="adapter/kernel"):
        convert(source)
    assert "bert.adapter.weight" in convert(source, options=INSIST).tensors


@pytest.mark.parametrize(
    ("key", "right", "wrong"),
    [
        ("vocab_size", TOKENS, TOKENS + 1),
        ("hidden_size", WIDTH, 8),
        ("intermediate_size", INNER, 8),
        ("max_position_embeddings", WIDTH, 512),
        ("type_vocab_size", 2, 1),
        ("id2label", dict(enumerate("abc")), dict(enumerate("ab"))),
    ],
)
def test_a_size_that_the_weights_contradict_stops_only_a_folder(tmp_path, out, key, right, wrong):
    model = bert_classifier()
    model.config[key] = right
    convert(model.write(tmp_path / "right"))

    model.config[key] = wrong
    source = model.write(tmp_path / "wrong")
    with pytest.raises(PlanError, match="Correct the config"):
        convert(source)
    lightconv.convert(source, out)
    lightconv.verify(source, out)


@pytest.mark.parametrize(("side", "is_wrong"), [(8, False), (12, True)])
def test_the_image_size_must_fit_the_positions(side, is_wrong):
    config = {"model_type": "clip", "vision_config": {"image_size": side, "patch_size": 4}}
    shapes = {"vision_model.embeddings.position_embedding.weight": (5, WIDTH)}
    assert any(config_json.contradictions(config, shapes)) == is_wrong


def test_a_setting_that_pytorch_obeys_otherwise_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(TENSORFLOW_QUIRKS, "bert", TENSORFLOW_QUIRKS["lxmert"])
    model = bert_classifier()
    model.config["layer_norm_eps"] = 0.01
    source = model.write(tmp_path / "saved")
    with pytest.raises(PlanError, match=r"layer_norm_eps.*unproven"):
        convert(source)
    assert convert(source, options=INSIST).config["layer_norm_eps"] == 0.01


def test_two_variables_cannot_share_a_name(tmp_path):
    model = bert_classifier()
    model.variables["other___classifier/bias"] = np.ones(3, np.float32)
    with pytest.raises(PlanError, match=r"would both be classifier\.bias"):
        convert(model.write(tmp_path / "saved"))


def test_the_config_must_be_there(tmp_path):
    source = bert_classifier().write(tmp_path / "saved")
    (source / "config.json").unlink()
    with pytest.raises(SourceError, match=r"no config\.json"):
        convert(source)
