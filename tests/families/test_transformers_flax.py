"""Folders that Flax's classes saved. Their outputs are judged in frameworks/transformers_proof."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import jax_files
from support.arrays import assert_same, load, values
from support.tf_models import TOKENS, WIDTH, bert_classifier

import lightconv

LEAVES = {"gamma": "scale", "beta": "bias", "weight": "embedding", "embeddings": "embedding"}


@pytest.fixture
def bert():
    """The tensors and the config of a FlaxBertForSequenceClassification."""
    model, tensors = bert_classifier(), {}
    for name, array in model.variables.items():
        scope, _, leaf = name.replace("_._", "/").rpartition("/")
        tensors[f"{scope}/{LEAVES.get(leaf, leaf)}"] = array
    return tensors, model.config | {"architectures": ["BertForSequenceClassification"]}


def saved(folder, tensors, config):
    jax_files.flax(folder / "flax_model.msgpack", tensors)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def converted(source, out):
    report = lightconv.convert(source, out.parent / "model", force=True)
    assert report.recipe == "transformers"
    return load(out.parent / "model"), json.loads((out.parent / "model/config.json").read_text())


def test_it_gives_what_the_same_model_of_tensorflow_gives(bert, tmp_path, out):
    bert_classifier().write(tmp_path / "tf")
    expected, _ = converted(tmp_path / "tf", out)
    assert_same(converted(saved(tmp_path / "flax", *bert), out)[0], expected)

    (tmp_path / "flax" / "flax_model.msgpack").unlink()
    dotted = {name.replace("/", "."): array for name, array in bert[0].items()}
    save_file(dotted, tmp_path / "flax" / "model.safetensors", {"format": "flax"})
    assert_same(converted(tmp_path / "flax", out)[0], expected)


def test_the_weights_outrank_a_config_that_describes_another_class(bert, tmp_path, out):
    tensors, config = bert
    base = {name[5:]: array for name, array in tensors.items() if name.startswith("bert/")}
    found, config = converted(saved(tmp_path, base, config), out)
    assert config["architectures"] == ["BertModel"]
    assert np.array_equal(found["pooler.dense.weight"], base["pooler/dense/kernel"].T)


def test_a_missing_tensor_is_an_error(bert, tmp_path, refused):
    del bert[0]["classifier/bias"]
    assert "classifier.bias" in refused(saved(tmp_path, *bert))


def test_an_untied_output_layer_needs_its_matrix_and_gets_its_own_bias(
    bert, tmp_path, out, refused
):
    tensors, config = bert
    tensors = {n: a for n, a in tensors.items() if n.startswith("bert/") and "pooler" not in n}
    head = {"bias": TOKENS, "transform/dense/kernel": (WIDTH, WIDTH), "transform/dense/bias": WIDTH}
    head |= {"transform/LayerNorm/scale": WIDTH, "transform/LayerNorm/bias": WIDTH}
    tensors |= {f"cls/predictions/{name}": values(shape) for name, shape in head.items()}
    config |= {"architectures": ["BertForMaskedLM"], "tie_word_embeddings": False}
    assert "cls.predictions.decoder.weight" in refused(saved(tmp_path, tensors, config))

    tensors["cls/predictions/decoder/kernel"] = values((WIDTH, TOKENS))
    found, _ = converted(saved(tmp_path, tensors, config), out)
    assert np.array_equal(found["cls.predictions.decoder.bias"], tensors["cls/predictions/bias"])


def test_a_type_that_is_proven_only_for_tensorflow_is_refused(bert, tmp_path, refused):
    source = saved(tmp_path, bert[0], bert[1] | {"model_type": "pegasus"})
    assert "not proven to give Flax's outputs" in refused(source, "--recipe", "transformers")


def test_an_unproven_type_with_batch_norms_gets_pytorchs_names(tmp_path, convert):
    tensors = {"params/stem/bn/scale": values(2), "batch_stats/stem/bn/var": values(2)}
    source = saved(tmp_path, tensors, {"model_type": "resnet", "architectures": ["ResNetModel"]})
    found = convert(source, recipe="transformers", options={"unproven": "convert"})
    assert sorted(found) == ["stem.bn.running_var", "stem.bn.weight"]
