"""Detectron's deformable stages, and the sets of blobs that are refused."""

import numpy as np
from support import formats, models
from support.arrays import filled


def test_only_the_listed_stage_is_deformable(tmp_path, convert):
    tensors = filled(models.detectron((3, 4, 23, 3)))
    source = formats.pickled(tmp_path / "model", {"blobs": tensors})
    found = convert(source, options={"dcn_stages": [3]})
    assert np.array_equal(found["layer3.22.conv2.conv.weight"], tensors["res4_22_branch2b_w"])
    assert np.array_equal(found["layer2.0.conv2.weight"], tensors["res3_0_branch2b_w"])
    assert np.array_equal(found["layer4.0.conv2.weight"], tensors["res5_0_branch2b_w"])


def test_a_mask_head_needs_the_box_head(tmp_path, refused):
    shapes = models.detectron()
    for conv in ("_[mask]_fcn1", "conv5_mask", "mask_fcn_logits"):
        shapes |= {f"{conv}_w": (2, 2, 1, 1), f"{conv}_b": 2}
    assert "8 tensors missing" in refused(formats.pickled(tmp_path / "model", filled(shapes)))


def test_unknown_blobs_are_not_mangled(tmp_path, refused):
    unknown = [
        "retnet_cls_pred_fpn3_w",
        "fpn_6_w",
        "res2_0_branch2a_bn_riv",
        "res3_0_branch2b_offset_w",
    ]
    shapes = models.detectron() | dict.fromkeys(unknown, 2)
    assert "4 tensors unmatched" in refused(formats.pickled(tmp_path / "model", filled(shapes)))
