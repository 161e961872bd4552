"""Recognising a model family by its names, without loading any recipe."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lightconv.core.names import SHADOW_SUFFIX, without_suffix
from lightconv.recipes.pattern import Pattern


@dataclass(frozen=True, kw_only=True)
class Signs:
    """How a family's checkpoints are known."""

    marks: Sequence[str]
    """Patterns that each match some name in every checkpoint of the family."""
    traits: Sequence[str]
    """Looser patterns, which also hold for relatives that the recipe does not convert."""
    is_object_based: bool = False


# What `auto` converts must stay the same from release to release, so this list is closed. A new
# family is to be suggested in the notice that `auto` gives, and applied with --recipe.
FAMILIES = {
    "kmax-deeplab": Signs(
        marks=["transformer_decoder/_kmax_decoder/**"],
        traits=["pixel_decoder/_stages/**"],
        is_object_based=True,
    ),
    "efficientnet": Signs(
        marks=["efficientnet-*/stem/conv2d/kernel", "efficientnet-*/head/conv2d/kernel"],
        traits=["efficientnet-*/blocks_0/**"],
    ),
    "inception-v4": Signs(
        marks=["InceptionV4/Conv2d_1a_3x3/{:biases|BatchNorm/beta}"],
        traits=["InceptionV4/Mixed_3a/**"],
    ),
    "mobilenet-v1": Signs(
        marks=["MobilenetV1/Conv2d_0/weights", "MobilenetV1/Conv2d_13_depthwise/depthwise_weights"],
        traits=["MobilenetV1/Conv2d_1_depthwise/**"],
    ),
    "detectron-caffe2": Signs(
        marks=["res_conv1_bn_s", "res2_0_branch2a_w"],
        traits=["res2_0_branch2a_w"],
    ),
    "bert": Signs(
        marks=["{:|module/}bert/encoder/layer_0/**"],
        traits=["bert/embeddings/word_embeddings", "bert/encoder/layer**"],
    ),
    "albert": Signs(
        marks=["{:|module/}bert/encoder/transformer/group_0/inner_group_0/**"],
        traits=["bert/embeddings/word_embeddings", "bert/encoder/embedding_hidden_mapping_in/**"],
    ),
    "gpt2": Signs(
        marks=["model/wte", "model/h0/attn/c_attn/w"],
        traits=["model/h0/mlp/c_fc/**"],
    ),
    "t5": Signs(
        marks=["shared/embedding", "encoder/block_000/layer_000/SelfAttention/q"],
        traits=["shared/embedding", "encoder/block_000/**"],
    ),
}

GENERAL = ("raw", "weights", "torch")
BUILTIN = (*GENERAL, *FAMILIES)


@dataclass(frozen=True)
class Relative:
    """A family that a checkpoint resembles, with the scopes in which it does; "" is the top."""

    family: str
    scopes: Sequence[str]


def recognise(names: Iterable[str]) -> list[str]:
    """The families that have all their marks among `names`, plain or as shadows."""
    plain = _plain(names)
    return [
        family
        for family, signs in FAMILIES.items()
        if all(Pattern(mark).any_in(plain, {}) for mark in signs.marks)
    ]


def relatives(names: Iterable[str]) -> list[Relative]:
    """The families that have all their marks under some scope, or else all their traits."""
    plain = _plain(names)
    marked = [Relative(name, _scopes_with(signs.marks, plain)) for name, signs in FAMILIES.items()]
    if found := [relative for relative in marked if relative.scopes]:
        return found
    alike = [Relative(name, _scopes_with(signs.traits, plain)) for name, signs in FAMILIES.items()]
    return [relative for relative in alike if relative.scopes]


def _plain(names: Iterable[str]) -> list[str]:
    return [without_suffix(name).removesuffix(SHADOW_SUFFIX) for name in names]


def _scopes_with(patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    """The scopes below which each of the patterns matches a name."""
    shared = _scopes_of(patterns[0], names)
    for text in patterns[1:]:
        shared = shared and shared & _scopes_of(text, names)
    return sorted(shared)


def _scopes_of(text: str, names: Sequence[str]) -> set[str]:
    literal = Pattern(text).longest_literal
    pattern = Pattern(f"**/{text}")
    found = set()
    for name in [name for name in names if literal in name]:
        # With a slash in front, the top level is a scope like any other.
        if captures := pattern.match(f"/{name}", {}):
            found.add(f"{captures[0]}/"[1:])
    return found
