"""EfficientNet's moving averages, and the related networks that are refused."""

from support import manifests, models
from support.arrays import assert_same, filled

EMA = "/ExponentialMovingAverage"


def test_lite_is_refused(checkpoint, refused):
    source = checkpoint(filled(models.efficientnet("lite0", 16, 1)))
    assert "other networks" in refused(source, "--unmatched", "drop")


def test_shadows_alone_need_the_flag(checkpoint, refused):
    shapes = models.efficientnet("b0", 16, 1)
    source = checkpoint(filled({name + EMA: shape for name, shape in shapes.items()}))
    assert "Pass --ema" in refused(source)


def test_the_flag_takes_each_shadow_in_place_of_its_variable(checkpoint, convert):
    case = manifests.cases()["efficientnet/b0"]
    shapes, sources = case.weight_shapes(), case.sources()
    shadows = {name + EMA: sources[name] for name in shapes}
    assert_same(convert(checkpoint(filled(shapes) | shadows), ema=True), case.targets())
