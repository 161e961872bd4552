import numpy as np
import pytest
from support import formats, models
from support.arrays import filled

import lightconv

EMA = "/ExponentialMovingAverage"
RESNET = ["encoder/_stem/_conv/kernel"]
CONVNEXT_TINY = ["encoder/downsample_layers/0/layer_with_weights-0/kernel"]
CONVNEXT = [*CONVNEXT_TINY, "encoder/stages/2/layer_with_weights-26/layer_scale"]

KMAX_R50, KMAX_BASE = 1184, 1264  # The tensors of the port's two models.

FAMILIES = {
    "kmax-deeplab": lambda: models.kmax(RESNET),
    "efficientnet": lambda: models.efficientnet("b0", 16, 1),
    "inception-v4": lambda: models.inception("biases"),
    "mobilenet-v1": models.mobilenet,
    "detectron-caffe2": models.detectron,
    "bert": lambda: models.bert() | models.masked_lm(),
    "albert": lambda: models.albert() | models.head("", 3),
    "gpt2": models.gpt2,
    "t5": lambda: models.t5(first_release=True),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_recognised_and_no_tensor_may_be_absent(checkpoint, convert, refused, family):
    tensors = filled(FAMILIES[family]())
    assert len(convert(checkpoint(tensors))) == len(tensors)
    assert convert.report.recipe == family
    for name in list(tensors)[:: len(tensors) // 7]:
        source = checkpoint({other: array for other, array in tensors.items() if other != name})
        assert "1 tensor missing" in refused(source, "--recipe", family), name
    assert len(convert(checkpoint(tensors), exclude=name)) == len(tensors) - 1


@pytest.mark.parametrize(
    "shapes",
    [
        {
            name: shape
            for name, shape in models.efficientnet("b0", 16, 1).items()
            if "/head/" not in name
        },
        {f"FeatureExtractor/{name}": shape for name, shape in models.mobilenet().items()},
    ],
    ids=["efficientdet", "ssd"],
)
def test_look_alikes_fit_no_family(checkpoint, shapes):
    assert lightconv.open(checkpoint(filled(shapes))).recipe is None


def test_two_families_are_an_error(checkpoint, refused):
    assert "bert, gpt2" in refused(checkpoint(filled(models.bert() | models.gpt2())))


def test_a_family_can_be_extended(checkpoint, recipe, convert, refused):
    shapes = models.gpt2() | {"value_head/w": (8, 1)}
    del shapes["model/ln_f/b"], shapes["model/ln_f/g"]
    rules = '[[rule]]\nmatch = "value_head/w"\nto = "value.weight"\npermute = [1, 0]\n'
    source = checkpoint(filled(shapes))
    assert "model/ln_f/g" in refused(source, "--recipe", recipe(rules, "gpt2"))
    found = convert(
        source, recipe=recipe(rules + '[[rule]]\nmatch = "model/ln_f/*"\ndrop = "unused"', "gpt2")
    )
    assert (found["value.weight"].shape, found["h.1.mlp.c_fc.weight"].shape) == ((1, 8), (8, 32))


@pytest.mark.parametrize(
    ("seed", "tensors"),
    [(RESNET, KMAX_R50), (CONVNEXT, KMAX_BASE), (CONVNEXT_TINY, KMAX_BASE - 18 * 9)],
)
def test_kmax_backbones(checkpoint, convert, seed, tensors):
    source = checkpoint(
        {name + formats.SUFFIX: array for name, array in filled(models.kmax(seed)).items()}
    )
    assert len(convert(source)) == tensors


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        (lambda: models.kmax(RESNET, classes=151), "not trained on COCO"),
        (
            lambda: models.kmax([*RESNET, "pixel_decoder/_stages/4/_block1/x"], classes=20),
            "Cityscapes",
        ),
        (lambda: models.kmax([*RESNET, "encoder/_stage4/_block1/_attention/qkv_kernel"]), "Axial"),
        (lambda: models.efficientnet("lite0", 16, 1), "other networks"),
    ],
)
def test_refusals(checkpoint, refused, shapes, cause):
    assert cause in refused(checkpoint(filled(shapes())), "--unmatched", "drop")


def test_another_dataset_converts_without_its_class_heads(checkpoint, convert):
    source = checkpoint(filled(models.kmax(RESNET, classes=151)))
    assert len(convert(source, exclude="*transformer_class_head*")) == KMAX_R50 - 14


def test_a_refusal_can_be_overridden(checkpoint, recipe, convert):
    rules = recipe(
        '[layers]\nclass_head = [{ match = "{:kernel|bias}", drop = "trained anew" }]',
        "kmax-deeplab",
    )
    assert (
        len(convert(checkpoint(filled(models.kmax(RESNET, classes=151))), recipe=rules))
        == KMAX_R50 - 14
    )


@pytest.mark.parametrize(
    ("variant", "blocks", "simple", "last"),
    [
        ("b1", 23, 2, "5.6"),
        ("b2", 23, 2, "5.6"),
        ("b4", 32, 2, "5.9"),
        ("b5", 39, 3, "5.11"),
        ("b6", 45, 3, "5.13"),
        ("b7", 55, 4, "5.16"),
        ("b8", 61, 4, "5.18"),
        ("l2", 88, 6, "5.27"),
        ("edgetpu-M", 24, 10, "5.2"),
        ("edgetpu-L", 27, 11, "5.2"),
    ],
)
def test_efficientnet_variants(checkpoint, convert, variant, blocks, simple, last):
    tensors = filled(models.efficientnet(variant, blocks, simple))
    found = convert(checkpoint(tensors))[f"backbone.layers.{last}.linear_conv.conv.weight"]
    assert np.array_equal(
        found,
        tensors[f"efficientnet-{variant}/blocks_{blocks - 1}/conv2d_1/kernel"].transpose(
            3, 2, 0, 1
        ),
    )


@pytest.mark.parametrize(
    ("model", "classes", "cut"),
    [(("edgetpu-S", 18, 7), 1001, 1), (("edgetpu-S", 18, 7), 10, 0), (("b0", 16, 1), 1001, 0)],
)
def test_only_edgetpu_has_a_background_class(checkpoint, convert, model, classes, cut):
    tensors = filled(models.efficientnet(*model, classes))
    found, dense = convert(checkpoint(tensors)), f"efficientnet-{model[0]}/head/dense"
    assert np.array_equal(found["head.fc.weight"], tensors[f"{dense}/kernel"].T[cut:])
    assert np.array_equal(found["head.fc.bias"], tensors[f"{dense}/bias"][cut:])


def test_shadows_alone_need_the_flag(checkpoint, refused, convert):
    shapes = models.efficientnet("b0", 16, 1)
    source = checkpoint(filled({name + EMA: shape for name, shape in shapes.items()}))
    assert "Pass --ema" in refused(source)
    assert len(convert(source, ema=True)) == len(shapes)


def test_inception_gammas(checkpoint, convert):
    tensors = filled(
        models.inception("BatchNorm/beta") | {"InceptionV4/Conv2d_2a_3x3/BatchNorm/gamma": 3}
    )
    found = convert(checkpoint(tensors))
    assert len(found) == 149 * 5 + 2
    assert found["features.0.bn.weight"].tolist() == [1, 1, 1]
    assert np.array_equal(
        found["features.1.bn.weight"], tensors["InceptionV4/Conv2d_2a_3x3/BatchNorm/gamma"]
    )


@pytest.mark.parametrize("sizes", [(3, 4, 6, 3), (3, 4, 23, 3), (3, 8, 36, 3)])
def test_detectron_depths(tmp_path, convert, sizes):
    tensors = filled(models.detectron(sizes))
    found = convert(
        formats.pickled(tmp_path / "m", {"blobs": tensors}), options={"dcn_stages": [3]}
    )
    assert np.array_equal(
        found["fpn_inner3.weight"], tensors[f"fpn_inner_res4_{sizes[2] - 1}_sum_lateral_w"]
    )
    assert {
        f"layer3.{sizes[2] - 1}.conv2.conv.weight",
        "layer2.0.conv2.weight",
        "layer3.0.bn2.bias",
    } <= set(found)


def test_a_mask_head_needs_the_box_head(tmp_path, refused):
    convs = ("_[mask]_fcn1", "conv5_mask", "mask_fcn_logits")
    head = {f"{conv}_{x}": (2, 2, 1, 1) if x == "w" else 2 for conv in convs for x in "wb"}
    message = refused(formats.pickled(tmp_path / "m", filled(models.detectron() | head)))
    assert "8 tensors missing" in message


def test_unknown_blobs_are_not_mangled(tmp_path, refused):
    unknown = [
        "retnet_cls_pred_fpn3_w",
        "fpn_6_w",
        "res2_0_branch2a_bn_riv",
        "res3_0_branch2b_offset_w",
    ]
    message = refused(
        formats.pickled(tmp_path / "m", filled(models.detectron() | dict.fromkeys(unknown, 2)))
    )
    assert "4 tensors unmatched" in message


def test_a_hub_module_converts_like_a_plain_bert(checkpoint, convert):
    plain = filled(models.bert() | models.masked_lm())
    expected = convert(checkpoint(plain))
    assert (
        convert(checkpoint({f"module/{name}": array for name, array in plain.items()})).keys()
        == expected.keys()
    )
