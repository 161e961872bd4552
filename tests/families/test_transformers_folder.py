"""The files that the recipe `transformers` puts beside the weights, and how users find it."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file
from support.tf_models import bert_classifier, convert

import lightconv
from lightconv.families.transformers.proven import inventories

PAGE = Path(__file__).parents[2] / "docs" / "families" / "transformers.md"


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


@pytest.mark.parametrize(("dtype", "expected"), [(None, "float32"), ("float16", "float16")])
def test_the_config_has_the_dtype_of_the_weights(tmp_path, dtype, expected):
    model = bert_classifier()
    model.config["torch_dtype"] = "bfloat16"
    assert convert(model.write(tmp_path / "saved"), dtype=dtype).config["torch_dtype"] == expected


@pytest.mark.parametrize("write", ["write", "write_shards"])
def test_auto_only_suggests_the_recipe(tmp_path, write):
    source = getattr(bert_classifier(), write)(tmp_path / "saved")
    report = lightconv.convert(source, tmp_path / "out.safetensors")
    assert report.recipe != "transformers"
    assert any("transformers" in notice for notice in report.notices)


def test_the_page_lists_the_proven_model_types():
    section = PAGE.read_text().split("## Proven model types")[1]
    listed = re.findall(r"`([^`]+)`", section.split("\n\n")[1])
    assert listed == sorted(inventories())
