"""MobileBERT's config."""

import json

import pytest
from support import models
from support.arrays import filled

import lightconv


@pytest.mark.parametrize(("original", "written"), [("gelu", "gelu_new"), ("relu", "relu")])
@pytest.mark.parametrize("is_shipped", [True, False])
def test_its_gelu_is_the_tanh_approximation(
    tmp_path, checkpoint, out, original, written, is_shipped
):
    settings = {"num_attention_heads": 2, "hidden_act": original}
    if is_shipped:
        (tmp_path / "bert_config.json").write_text(json.dumps(settings))
    shapes = {
        name.replace("LayerNorm", "FakeLayerNorm"): size for name, size in models.bert().items()
    }
    folder = out.with_name("model")
    lightconv.convert(checkpoint(filled(shapes)), folder, options={} if is_shipped else settings)

    config = json.loads((folder / "config.json").read_text())
    assert config["model_type"] == "mobilebert"
    assert config["hidden_act"] == written
