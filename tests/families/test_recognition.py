"""Which family a checkpoint is taken for."""

import json

import pytest
from support import formats, manifests, models, tfjs_files, tflite_files
from support.arrays import filled

import lightconv


def efficientdet():
    shapes = models.efficientnet("b0", 16, 1)
    return {name: shape for name, shape in shapes.items() if "/head/" not in name}


def ssd():
    return {f"FeatureExtractor/{name}": shape for name, shape in models.mobilenet().items()}


@pytest.mark.parametrize("model", [efficientdet, ssd])
def test_look_alikes_fit_no_family(checkpoint, model):
    assert lightconv.open(checkpoint(filled(model()))).recipe is None


def test_two_families_are_an_error(checkpoint, refused):
    message = refused(checkpoint(filled(models.bert() | models.gpt2())))
    assert "bert, gpt2" in message
    assert "--recipe raw" in message


def sources(case):
    return manifests.cases()[case].sources()


@pytest.mark.parametrize(
    "addition",
    ["bert/encoder/embedding_hidden_mapping_in/kernel", "bert/embeddings_project/kernel"],
)
def test_berts_names_with_narrow_embeddings_fit_no_family(checkpoint, addition):
    assert lightconv.open(checkpoint(filled(models.bert() | {addition: (4, 8)}))).recipe is None


def test_nezha_is_told_from_roformer_by_its_config(tmp_path, checkpoint):
    source = checkpoint(sources("roformer/masked-lm"))
    (tmp_path / "bert_config.json").write_text(json.dumps({"use_relative_position": True}))
    assert lightconv.open(source).recipe is None


def test_auto_gives_a_family_the_config_that_its_tensors_need(tmp_path, checkpoint, convert):
    (tmp_path / "bert_config.json").write_text(json.dumps({"num_attention_heads": 3}))
    found = convert(checkpoint(sources("roformer/masked-lm")))
    assert found["roformer.encoder.embed_positions.weight"].shape == (512, 2)


@pytest.mark.parametrize("case", ["mobilenet-v1/frozen", "mobilenet-v2/frozen"])
def test_tflite_fits_no_family(tmp_path, convert, case):
    convert(tflite_files.of_arrays(tmp_path / "model.tflite", sources(case)))
    assert convert.report.recipe == "raw"
    assert "family mobilenet" not in convert.notices


def test_an_export_fits_only_with_its_batch_norms(tmp_path, convert):
    case = manifests.cases()["mobilenet-v2/frozen"]
    found = convert(tfjs_files.model(tmp_path, tfjs_files.entries(case.sources())))
    assert manifests.differences(found, case.targets()) == []

    kernels = {name: array for name, array in case.sources().items() if "BatchNorm" not in name}
    assert lightconv.open(formats.graph(tmp_path / "model.pb", kernels)).recipe is None


def test_a_tf1_model_that_tf2_saved_again_fits_no_family(checkpoint):
    """Its variables have the family's names, but rules see the keys, which are numbers."""
    tensors = filled(models.bert())
    keys = {name: f"variables/{number}" for number, name in enumerate(tensors)}
    graph = formats.object_graph({key: (name, key) for name, key in keys.items()})
    renamed = {keys[name] + formats.SUFFIX: array for name, array in tensors.items()}
    assert lightconv.open(checkpoint(renamed | graph)).recipe is None


def test_a_refusal_by_the_family_names_raw(checkpoint, refused, out):
    assert "--recipe raw" in refused(checkpoint(filled(models.bert() | {"crf/transitions": 3})))
    folder = out.with_name("model")
    assert "--recipe raw" in refused(checkpoint(filled(models.bert())), output=folder)


def test_the_wrong_family_names_the_right_one(checkpoint, refused):
    source = checkpoint(sources("mobilebert/classifier"))
    assert "--recipe mobilebert fits it" in refused(source, "--recipe", "bert")
