"""Recognising a model family by its names, without loading any recipe."""

from __future__ import annotations

from collections.abc import Iterable

from lightconv.recipes.names import SHADOW_SUFFIX, without_suffix
from lightconv.recipes.pattern import Pattern

# What `auto` converts must stay the same from release to release, so this list is closed. A new
# family is to be suggested in the notice that `auto` gives, and applied with --recipe.
_MARKS = {
    "kmax-deeplab": ["transformer_decoder/_kmax_decoder/**"],
    "efficientnet": ["efficientnet-*/stem/conv2d/kernel", "efficientnet-*/head/conv2d/kernel"],
    "inception-v4": ["InceptionV4/Conv2d_1a_3x3/{:biases|BatchNorm/beta}"],
    "mobilenet-v1": [
        "MobilenetV1/Conv2d_0/weights",
        "MobilenetV1/Conv2d_13_depthwise/depthwise_weights",
    ],
    "detectron-caffe2": ["res_conv1_bn_s", "res2_0_branch2a_w"],
    "bert": ["{:|module/}bert/encoder/layer_0/**"],
    "albert": ["{:|module/}bert/encoder/transformer/group_0/inner_group_0/**"],
    "gpt2": ["model/wte", "model/h0/attn/c_attn/w"],
    "t5": ["shared/embedding", "encoder/block_000/layer_000/SelfAttention/q"],
}

BUILTIN = ("raw", "weights", "torch", *_MARKS)


def recognise(names: Iterable[str]) -> list[str]:
    """The families that have all their marks among `names`, plain or as shadows."""
    plain = [without_suffix(name).removesuffix(SHADOW_SUFFIX) for name in names]
    return [
        family
        for family, marks in _MARKS.items()
        if all(Pattern(mark).any_in(plain, {}) for mark in marks)
    ]
