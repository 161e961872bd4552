"""Which family a checkpoint is taken for."""

import pytest
from support import models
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
    assert "bert, gpt2" in refused(checkpoint(filled(models.bert() | models.gpt2())))
