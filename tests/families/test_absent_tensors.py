"""A family refuses a checkpoint that lacks a weight, unless the user excluded it."""

import pytest
from support import manifests, models
from support.arrays import filled

FAMILIES = {
    "kmax-deeplab": models.kmax,
    "efficientnet": lambda: models.efficientnet("b0", 16, 1),
    "inception-v4": models.inception,
    "mobilenet-v1": models.mobilenet,
    "detectron-caffe2": models.detectron,
    "bert": lambda: models.bert() | models.masked_lm(),
    "albert": lambda: models.albert() | models.head("", 3),
    "gpt2": models.gpt2,
    "t5": lambda: models.t5(first_release=True),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_an_absent_weight_is_refused(checkpoint, refused, family):
    tensors = filled(FAMILIES[family]())
    for absent in list(tensors)[:: len(tensors) // 7]:
        source = checkpoint({name: array for name, array in tensors.items() if name != absent})
        assert "1 tensor missing" in refused(source, "--recipe", family), absent


@pytest.mark.parametrize("family", FAMILIES)
def test_an_excluded_weight_is_not_missed(checkpoint, convert, family):
    tensors = filled(FAMILIES[family]())
    found = convert(checkpoint(tensors), exclude=list(tensors)[-1])
    assert convert.report.recipe == family
    assert len(found) == len(tensors) - 1


@pytest.mark.parametrize(
    "name",
    [
        "convbert/grouped-generator",
        "electra/discriminator",
        "mobilebert/pretraining",
        "roformer/masked-lm",
        "xlnet/squad",
    ],
)
def test_an_absent_weight_of_a_manifest_is_refused(checkpoint, refused, name):
    case = manifests.cases()[name]
    options = [f"--option={key}={value}" for key, value in case.settings.get("options", {}).items()]
    weights = list(case.weight_shapes())
    for absent in weights[:: len(weights) // 7]:
        source = checkpoint({key: array for key, array in case.sources().items() if key != absent})
        assert absent in refused(source, "--recipe", case.recipe, *options)
