"""EfficientNet's targets and moving averages, and the related networks that are refused."""

from pathlib import Path

import pytest
from support import manifests, models
from support.arrays import assert_same, filled

EMA = "/ExponentialMovingAverage"
LITE = manifests.cases()["efficientnet/lite0"]
RELEASED = Path(__file__).parents[1] / "data" / "release-0.1.0" / "recipes" / "efficientnet.toml"


def test_lite_is_refused_for_mmpretrain(checkpoint, refused):
    message = refused(checkpoint(LITE.sources()), "--option", "target=mmpretrain")
    assert "Pass --option target=timm" in message


def test_the_released_recipe_still_refuses_lite(checkpoint, refused):
    assert "other networks" in refused(checkpoint(LITE.sources()), "--recipe", RELEASED)


def test_naming_the_default_target_changes_nothing(checkpoint, convert):
    case = manifests.cases()["efficientnet/b0"]
    found = convert(checkpoint(case.sources()), options={"target": "mmpretrain"})
    assert_same(found, case.targets())


@pytest.mark.parametrize("target", ["mmpretrain", "timm"])
@pytest.mark.parametrize("variant", ["condconv-b0-4e", "x-b0"])
def test_other_networks_are_refused(checkpoint, refused, variant, target):
    source = checkpoint(filled(models.efficientnet(variant, 16, 1)))
    flags = ["--recipe", "efficientnet", "--unmatched", "drop", "--option", f"target={target}"]
    assert "other networks" in refused(source, *flags)


@pytest.mark.parametrize("name", ["lite0", "b0-timm", "edgetpu-S-timm"])
def test_timm_needs_every_weight(checkpoint, refused, name):
    tensors = manifests.cases()[f"efficientnet/{name}"].sources()
    for absent in list(tensors)[:: len(tensors) // 5]:
        source = checkpoint({key: array for key, array in tensors.items() if key != absent})
        flags = ["--recipe", "efficientnet", "--option", "target=timm"]
        assert "1 tensor missing" in refused(source, *flags), absent


def test_shadows_alone_need_the_flag(checkpoint, refused):
    shapes = models.efficientnet("b0", 16, 1)
    source = checkpoint(filled({name + EMA: shape for name, shape in shapes.items()}))
    assert "Pass --ema" in refused(source)


def test_the_flag_takes_each_shadow_in_place_of_its_variable(checkpoint, convert):
    case = manifests.cases()["efficientnet/b0"]
    shapes, sources = case.weight_shapes(), case.sources()
    shadows = {name + EMA: sources[name] for name in shapes}
    assert_same(convert(checkpoint(filled(shapes) | shadows), ema=True), case.targets())
