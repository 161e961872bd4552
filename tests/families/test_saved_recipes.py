"""Users' saved copies of the families, and recipes that use their layers, give right results."""

from pathlib import Path

import numpy as np
import pytest
from support import manifests, models
from support.arrays import filled

SAVED = Path(__file__).parents[1] / "data" / "release-0.1.0" / "recipes"
CASES = manifests.cases()


def first_case(family):
    return next(case for case in CASES.values() if case.recipe == family)


@pytest.mark.parametrize("copy", sorted(SAVED.iterdir()), ids=lambda path: path.stem)
@pytest.mark.parametrize("is_extended", [False, True])
def test_a_saved_copy_converts_as_the_manifest_says(tmp_path, recipe, convert, copy, is_extended):
    case = first_case(copy.stem)
    chosen = recipe("", copy.as_posix()) if is_extended else copy
    found = convert(case.write(tmp_path / "model"), **case.settings, recipe=chosen)
    assert manifests.differences(found, case.targets()) == []


def test_a_rule_can_use_a_layer_of_its_family(checkpoint, recipe, convert):
    tensors = filled(models.bert() | {"tagger/kernel": (8, 3), "tagger/bias": 3})
    rules = recipe('[[rule]]\nmatch = "tagger/"\nto = "classifier."\nuse = "dense"', "bert")
    found = convert(checkpoint(tensors), recipe=rules)
    assert np.array_equal(found["classifier.weight"], tensors["tagger/kernel"].T)


def test_a_layer_of_the_same_name_replaces_the_familys(checkpoint, recipe, convert):
    tensors = filled(models.bert())
    rules = recipe('[layers]\nnorm = [{ match = "{leaf:gamma|beta}", to = "{leaf}" }]', "bert")
    found = convert(checkpoint(tensors), recipe=rules)
    gamma = tensors["bert/embeddings/LayerNorm/gamma"]
    assert np.array_equal(found["bert.embeddings.LayerNorm.gamma"], gamma)


def test_the_printed_common_layers_serve_a_recipe_when_saved(tmp_path, cli, checkpoint, convert):
    norm = {f"norm/{leaf}": 5 for leaf in models.NORM}
    tensors = filled({"conv/kernel": (2, 3, 4, 5), "each/depthwise_kernel": (2, 3, 5, 1)} | norm)
    layers = {"conv": "conv_kernel", "each": "depthwise_kernel", "norm": "batch_norm"}
    rules = [
        f'[[rule]]\nmatch = "{scope}/"\nto = "{scope}."\nuse = "common.{layer}"'
        for scope, layer in layers.items()
    ]
    copy = tmp_path / "copy.toml"
    copy.write_text("\n".join([cli("recipes", "common").stdout, *rules]), "utf-8")

    found = convert(checkpoint(tensors), recipe=copy)
    assert np.array_equal(found["conv.weight"], np.einsum("hwio->oihw", tensors["conv/kernel"]))
    each = np.einsum("hwcm->cmhw", tensors["each/depthwise_kernel"])
    assert np.array_equal(found["each.weight"], each)
    assert np.array_equal(found["norm.running_var"], tensors["norm/moving_variance"])
