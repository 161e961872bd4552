"""The kMaX-DeepLab models that are refused, and the ways to convert them in part."""

import numpy as np
import pytest
from support import formats, manifests, models
from support.arrays import assert_same, filled

COCO = manifests.cases()["kmax-deeplab/resnet50"]
CITYSCAPES = manifests.cases()["kmax-deeplab/cityscapes"]
CLASS_HEAD = "transformer_class_head"


def with_classes(case, classes):
    """The tensors of a manifest's model, with class heads of another size."""
    shapes = models.kmax(classes=classes)
    heads = {name: shape for name, shape in shapes.items() if CLASS_HEAD in name}
    return case.sources() | filled(heads)


@pytest.fixture
def other_dataset(checkpoint):
    return checkpoint(with_classes(COCO, 66))


def without_class_heads():
    return {name: array for name, array in COCO.targets().items() if CLASS_HEAD not in name}


def test_an_axial_backbone_is_refused(checkpoint, refused):
    mark = "encoder/_stage4/_block1/_attention/qkv_kernel" + formats.SUFFIX
    source = checkpoint(COCO.sources() | filled({mark: (2, 3)}))
    assert "Axial" in refused(source, "--unmatched", "drop")


@pytest.mark.parametrize(("case", "classes"), [(COCO, 151), (CITYSCAPES, 20)])
def test_a_class_count_does_not_tell_the_data_set(checkpoint, refused, case, classes):
    message = refused(checkpoint(with_classes(case, classes)))
    assert all(f"--option dataset={name}" in message for name in ("cityscapes", "ade20k", "custom"))


def test_the_data_set_must_suit_the_class_count(checkpoint, refused):
    source = checkpoint(CITYSCAPES.sources())
    assert "--option dataset=cityscapes" in refused(source, "--option", "dataset=ade20k")


@pytest.mark.parametrize("classes", [20, 66, 151])
def test_the_rows_of_a_custom_data_set_stay_as_stored(checkpoint, convert, classes):
    tensors = with_classes(COCO, classes)
    found = convert(checkpoint(tensors), options={"dataset": "custom"})
    head = f"sem_seg_head.predictor._predcitor._{CLASS_HEAD}.conv"
    for leaf, target in (("kernel", "weight"), ("bias", "bias")):
        stored = tensors[f"{CLASS_HEAD}/_conv/{leaf}{formats.SUFFIX}"]
        np.testing.assert_array_equal(found[f"{head}.{target}"], stored.T)


@pytest.mark.parametrize("scope", ["_backbone_norms/4/", "_skip_connections/3/", "semantic_last"])
def test_cityscapes_needs_its_own_layers(checkpoint, refused, scope):
    tensors = {name: array for name, array in CITYSCAPES.sources().items() if scope not in name}
    assert "tensors missing" in refused(checkpoint(tensors), "--option", "dataset=cityscapes")


def test_another_dataset_is_refused(refused, other_dataset):
    assert "dataset=custom" in refused(other_dataset, "--unmatched", "drop")


def test_another_dataset_converts_without_its_class_heads(convert, other_dataset):
    assert_same(convert(other_dataset, exclude=f"*{CLASS_HEAD}*"), without_class_heads())


def test_a_refusal_can_be_overridden(recipe, convert, other_dataset):
    layers = '[layers]\nclass_head = [{ match = "{:kernel|bias}", drop = "trained anew" }]'
    assert_same(
        convert(other_dataset, recipe=recipe(layers, "kmax-deeplab")), without_class_heads()
    )
