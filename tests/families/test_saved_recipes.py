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
