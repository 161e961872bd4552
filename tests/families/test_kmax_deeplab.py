"""The kMaX-DeepLab models that are refused, and the ways to convert them in part."""

import pytest
from support import formats, manifests, models
from support.arrays import assert_same, filled

COCO = manifests.cases()["kmax-deeplab/resnet50"]
CLASS_HEAD = "transformer_class_head"


@pytest.fixture
def ade20k(checkpoint):
    """The manifest's model, but for its class heads."""
    shapes = models.kmax(classes=151)
    heads = {name: shape for name, shape in shapes.items() if CLASS_HEAD in name}
    return checkpoint(COCO.sources() | filled(heads))


def without_class_heads():
    return {name: array for name, array in COCO.targets().items() if CLASS_HEAD not in name}


@pytest.mark.parametrize(
    ("mark", "cause"),
    [
        ("pixel_decoder/_stages/4/_block1/_conv3_bn/_conv/kernel", "fifth pixel decoder stage"),
        ("encoder/_stage4/_block1/_attention/qkv_kernel", "Axial"),
    ],
)
def test_other_architectures_are_refused(checkpoint, refused, mark, cause):
    source = checkpoint(COCO.sources() | filled({mark + formats.SUFFIX: (2, 3)}))
    assert cause in refused(source, "--unmatched", "drop")


def test_another_dataset_is_refused(refused, ade20k):
    assert "not trained on COCO" in refused(ade20k, "--unmatched", "drop")


def test_another_dataset_converts_without_its_class_heads(convert, ade20k):
    assert_same(convert(ade20k, exclude=f"*{CLASS_HEAD}*"), without_class_heads())


def test_a_refusal_can_be_overridden(recipe, convert, ade20k):
    layers = '[layers]\nclass_head = [{ match = "{:kernel|bias}", drop = "trained anew" }]'
    assert_same(convert(ade20k, recipe=recipe(layers, "kmax-deeplab")), without_class_heads())
