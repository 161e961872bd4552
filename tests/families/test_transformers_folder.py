"""The files that the recipe `transformers` puts beside the weights, and how users find it."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file
from support.server import serving
from support.tf_models import bert_classifier, convert

import lightconv
from lightconv.families.transformers import Translation
from lightconv.families.transformers.frameworks import FLAX, TENSORFLOW

PAGE = Path(__file__).parents[2] / "docs" / "families" / "transformers.md"
POSITIONS = "position_embedding_type"
POSITIONS_FROM_PADDING = [
    "camembert",
    "longformer",
    "roberta",
    "roberta-prelayernorm",
    "xlm-roberta",
]


def test_the_tokenizer_is_carried_over_and_the_old_weights_are_not(tmp_path):
    source = bert_classifier().write(tmp_path / "saved")
    (source / "source.spm").write_bytes(b"pieces")
    lightconv.convert(source, tmp_path / "out", recipe="transformers")
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {"config.json", "model.safetensors", "source.spm"}
    assert (tmp_path / "out" / "source.spm").read_bytes() == b"pieces"


def test_other_weights_in_the_folder_are_passed_over(tmp_path):
    model = bert_classifier()
    source = model.write(tmp_path / "saved")
    save_file({"classifier.bias": np.zeros(3, np.float32)}, source / "model.safetensors")
    assert_array_equal(
        convert(source).tensors["classifier.bias"], model.variables["classifier/bias"]
    )


@pytest.mark.parametrize(
    "stated", [["TFBertForSequenceClassification"], ["BertForMaskedLM"], [], None]
)
def test_architectures_names_the_class_that_saved_the_weights(tmp_path, stated):
    model = bert_classifier()
    model.config["architectures"] = stated
    config = convert(model.write(tmp_path / "saved")).config
    assert config["architectures"] == ["BertForSequenceClassification"]


def test_a_setting_that_tensorflow_ignored_is_corrected(tmp_path):
    model = bert_classifier()
    model.config["tie_word_embeddings"] = False
    converted = convert(model.write(tmp_path / "saved"))
    assert converted.config["tie_word_embeddings"] is True
    assert "ignored tie_word_embeddings = false" in converted.notices


@pytest.mark.parametrize(
    ("model_type", "stated", "expected"),
    [
        *((name, {"pad_token_id": 0}, {"pad_token_id": 1}) for name in POSITIONS_FROM_PADDING),
        ("bert", {"pad_token_id": 0, "is_causal": True}, {"pad_token_id": 0}),
        ("bert", {POSITIONS: "relative_key"}, {POSITIONS: "absolute"}),
        ("esm", {POSITIONS: "rotary"}, {POSITIONS: "rotary"}),
        ("roformer", {"is_decoder": True}, {"is_decoder": False}),
        ("deberta-v2", {"conv_groups": 2}, {"conv_groups": 1}),
        ("mistral", {"rope_scaling": {"factor": 2}, "rope_theta": 5.0}, {"rope_theta": 5.0}),
        ("idefics", {"rope_theta": 5.0}, {}),
        ("clip", {"text_config": {"is_causal": False}}, {"text_config": {}}),
    ],
)
def test_the_config_is_that_of_the_model_that_ran(model_type, stated, expected):
    config = {"model_type": model_type, "architectures": ["Model"]}
    corrected = config | stated
    Translation(TENSORFLOW, corrected, "Model", insist=True).run([])
    assert corrected == config | expected


def test_auto_translates_a_model_once_for_a_folder(tmp_path, monkeypatch):
    runs = []
    run = Translation.run
    monkeypatch.setattr(Translation, "run", lambda *given: runs.append(run(*given)))
    report = lightconv.convert(bert_classifier().write(tmp_path / "saved"), tmp_path / "out")
    assert report.recipe == "transformers"
    assert len(runs) == 1


def test_a_recipe_may_take_the_config_without_the_mapper(tmp_path, recipe):
    rules = recipe('model_type = "transformers"\nkeep_unmatched = true')
    lightconv.convert(bert_classifier().write(tmp_path / "saved"), tmp_path / "out", recipe=rules)
    assert json.loads((tmp_path / "out" / "config.json").read_text())["num_labels"] == 3


@pytest.mark.parametrize(
    ("decoder", "recipe_name"),
    [({"model_type": "gpt2"}, "transformers"), ({"model_type": "novel"}, None), (None, None)],
)
def test_a_composite_fits_only_if_its_parts_are_proven(tmp_path, decoder, recipe_name):
    parts = {"encoder": {"model_type": "bert"}, "decoder": decoder}
    config = {"model_type": "encoder-decoder", **parts}
    model = replace(bert_classifier(), scope="tf_encoder_decoder_model", config=config)
    assert lightconv.open(model.write(tmp_path / "saved")).recipe == recipe_name


def test_a_classifier_is_given_its_number_of_labels(tmp_path):
    assert convert(bert_classifier().write(tmp_path / "saved")).config["num_labels"] == 3


@pytest.mark.parametrize(("dtype", "expected"), [(None, "float32"), ("float16", "float16")])
def test_the_config_has_the_dtype_of_the_weights(tmp_path, dtype, expected):
    model = bert_classifier()
    model.config["torch_dtype"] = "bfloat16"
    assert convert(model.write(tmp_path / "saved"), dtype=dtype).config["torch_dtype"] == expected


@pytest.mark.parametrize("write", ["write", "write_shards", "write_safetensors"])
@pytest.mark.parametrize("place", ["folder", "zip", "gztar", "url"])
def test_auto_applies_the_recipe(tmp_path, out, write, place):
    model = bert_classifier()
    saved = getattr(model, write)(tmp_path / "saved")
    folder = out.with_name("model")
    with serving(tmp_path) as site:
        source = f"{site.url}/saved/" if place == "url" else saved
        if place in ("zip", "gztar"):
            source = shutil.make_archive(str(tmp_path / "packed"), place, tmp_path, "saved")
        assert lightconv.open(source).recipe == "transformers"
        for output in (out, folder):
            assert lightconv.convert(source, output).recipe == "transformers"
            lightconv.verify(source, output)
    assert_array_equal(load_file(out)["classifier.weight"], model.variables["classifier/kernel"].T)
    assert (folder / "config.json").exists()


@pytest.mark.parametrize(
    "config",
    [
        None,
        {},
        {"model_type": "novel"},
        {"model_type": "bert", "architectures": ["BertForRhyming"]},
    ],
)
def test_a_model_that_is_unknown_does_not_fit(tmp_path, out, config):
    source = replace(bert_classifier(), scope="tf_own", config=config).write(tmp_path / "saved")
    if config is None:
        (source / "config.json").unlink()
    report = lightconv.convert(source, out)
    assert report.recipe == "raw"
    assert "near the family transformers" in report.notices[0]


def test_weights_that_stay_tensorflows_get_no_config(tmp_path):
    model = replace(bert_classifier(), config={"model_type": "novel"})
    lightconv.convert(model.write_safetensors(tmp_path / "saved"), tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["model.safetensors"]


def test_a_damaged_config_is_not_passed_over(tmp_path, refused):
    source = bert_classifier().write(tmp_path / "saved")
    (source / "config.json").write_text("{")
    message = refused(source)
    assert "not valid JSON" in message
    assert "--recipe raw" in message


def test_auto_takes_pytorchs_safetensors_as_transformers_does(tmp_path, out):
    source = bert_classifier().write(tmp_path / "saved")
    save_file({"classifier.bias": np.zeros(3, np.float32)}, source / "model.safetensors")
    folder = out.with_name("model")
    assert lightconv.convert(source, folder).recipe == "raw"
    assert list(load_file(folder / "model.safetensors")) == ["classifier.bias"]
    assert (folder / "config.json").exists()


@pytest.mark.parametrize("framework", [TENSORFLOW, FLAX], ids=lambda framework: framework.name)
def test_the_page_lists_the_proven_model_types(framework):
    section = PAGE.read_text().split(f"### From {framework.name}")[1]
    listed = re.findall(r"`([^`]+)`", section.split("\n\n")[1])
    assert listed == sorted(framework.inventories)
