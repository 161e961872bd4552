"""ELECTRA's heads, and which config belongs to which of its networks."""

import json

import numpy as np
import pytest
from support import models
from support.arrays import filled

import lightconv


def network(scope, layers=2):
    shapes = models.bert(layers)
    return {name.replace("bert", scope): shapes[name] for name in shapes if "pooler" not in name}


def task(name, **outputs):
    layers = {f"task_specific/{name}/{layer}": size for layer, size in outputs.items()}
    kernels = {f"{layer}/kernel": (8, size) for layer, size in layers.items()}
    return kernels | {f"{layer}/bias": size for layer, size in layers.items()}


def with_generator():
    encoder = {name: shape for name, shape in network("generator", 1).items() if "layer_" in name}
    head = {
        name.replace("cls/predictions", "generator_predictions").replace("transform/", ""): shape
        for name, shape in models.masked_lm().items()
    }
    return network("electra") | encoder | head


def config_of(source, out, **options):
    folder = out.with_name("model")
    report = lightconv.convert(source, folder, recipe="electra", options=options)
    return json.loads((folder / "config.json").read_text()), "\n".join(report.notices)


@pytest.mark.parametrize("labels", [1, 3, 4])
def test_the_sequence_classifier_computes_the_linear_head(checkpoint, convert, labels):
    tensors = filled(network("electra") | task("sst", dense=labels))
    found = convert(checkpoint(tensors), recipe="electra")
    first_token = np.linspace(-1, 1, 8)
    inner = found["classifier.dense.weight"] @ first_token + found["classifier.dense.bias"]
    logits = found["classifier.out_proj.weight"] @ np.maximum(inner, 0)
    expected = first_token @ tensors["task_specific/sst/dense/kernel"]
    np.testing.assert_allclose(
        logits + found["classifier.out_proj.bias"],
        expected + tensors["task_specific/sst/dense/bias"],
    )


def test_start_and_end_are_joined(checkpoint, convert):
    tensors = filled(network("electra") | task("squad", dense=1, dense_1=1))
    found = convert(checkpoint(tensors), recipe="electra")
    kernels = [tensors[f"task_specific/squad/{layer}/kernel"] for layer in ("dense", "dense_1")]
    assert np.array_equal(found["qa_outputs.weight"], np.hstack(kernels).T)


@pytest.mark.parametrize(
    ("heads", "cause"),
    [
        (task("sst", dense=5), "can hold 4 labels"),
        (task("sst", dense=2) | task("mnli", dense=3), "several tasks"),
        ({"task_specific/sst/dense/kernel": (8, 2)}, "task_specific/sst/dense/bias"),
    ],
)
def test_a_head_that_does_not_fit(checkpoint, refused, heads, cause):
    assert cause in refused(checkpoint(filled(network("electra") | heads)), "--recipe", "electra")


def test_one_of_several_tasks_can_be_chosen(checkpoint, convert):
    source = checkpoint(filled(network("electra") | task("sst", dense=2) | task("mnli", dense=3)))
    found = convert(source, recipe="electra", exclude="task_specific/sst/*")
    assert found["classifier.out_proj.bias"].shape == (3,)


def test_a_head_with_no_class_is_named(checkpoint, out):
    heads = task("squad", dense=1, qa_hidden=5, dense_1=1)
    config, notices = config_of(
        checkpoint(filled(network("electra") | heads)), out, num_attention_heads=2
    )
    assert config["architectures"] == ["ElectraModel"]
    assert "no class that computes 'task_specific." in notices


@pytest.mark.parametrize(("part", "heads"), [("discriminator", 4), ("generator", 2)])
def test_each_part_takes_its_own_config(tmp_path, checkpoint, out, part, heads):
    (tmp_path / "small_discriminator_config.json").write_text('{"num_attention_heads": 4}')
    (tmp_path / "small_generator_config.json").write_text('{"num_attention_heads": 2}')
    config, _ = config_of(checkpoint(filled(with_generator())), out, part=part)
    assert config["num_attention_heads"] == heads


def test_the_generator_does_not_take_the_discriminators_heads(tmp_path, checkpoint, out, refused):
    hparams = {"model_hparam_overrides": {"num_attention_heads": 4}}
    (tmp_path / "hparams.json").write_text(json.dumps(hparams))
    source = checkpoint(filled(with_generator()))
    flags = ("--recipe", "electra", "--option", "part=generator")
    assert "--option num_attention_heads" in refused(source, *flags, output=out.with_name("g"))
    assert config_of(source, out)[0]["num_attention_heads"] == 4


def test_without_a_config_there_is_one_head_for_every_64(checkpoint, out):
    def widened(shape):
        return tuple(128 if size == 8 else size for size in np.atleast_1d(shape))

    shapes = {name: widened(shape) for name, shape in network("electra").items()}
    config, _ = config_of(checkpoint(filled(shapes)), out)
    assert config["num_attention_heads"] == 2


def test_a_folder_asks_what_a_task_of_ones_own_labels(tmp_path, checkpoint, out, refused):
    (tmp_path / "config.json").write_text('{"num_attention_heads": 2}')
    source = checkpoint(filled(network("electra") | task("ner", dense=3)))
    message = refused(source, output=out.with_name("model"))
    assert "--option architecture=ElectraForTokenClassification" in message

    source = checkpoint(filled(network("electra") | task("mnli", dense=3)))
    assert config_of(source, out)[0]["architectures"] == ["ElectraForSequenceClassification"]
