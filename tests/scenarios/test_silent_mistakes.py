"""Conversions that would give a wrong model if nothing were said."""

import numpy as np
import pytest
from support import formats, models
from support.arrays import assert_same, filled, values

TENSORS = filled({"a/kernel": (4, 4), "a/bias": 4})


def test_nothing_to_write(write, checkpoint, refused):
    assert "no tensor is left" in refused(write(TENSORS), "--include", "kernel")
    assert "no numeric tensor" in refused(checkpoint({"s": np.array(b"x", object)}))


def test_unknown_heads(write, refused):
    message = refused(write(filled(models.bert() | {"crf/transitions": (2, 2), "ner/bias": 2})))
    for part in (
        "crf/transitions",
        "ner/bias",
        "--unmatched keep",
        "--unmatched drop",
        "recipe file",
    ):
        assert part in message


def test_batch_norm_folded_away(write, refused, convert):
    source = write(
        filled({n: shape for n, shape in models.mobilenet().items() if "BatchNorm" not in n})
    )
    assert "108 tensors missing" in refused(source)
    assert len(convert(source, exclude="*/BatchNorm/*")) == 29


@pytest.mark.parametrize(("target", "cause"), [("w", "w  <- a/"), ("__metadata__", "reserved")])
def test_colliding_targets(write, recipe, refused, target, cause):
    message = refused(
        write(TENSORS), "--recipe", recipe(f'[[rule]]\nmatch = "a/*"\nto = "{target}"')
    )
    assert all(part in message for part in (cause, "a/bias", "a/kernel"))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "both them and the plain"),
        ({"recipe": "weights"}, "not the shadows"),
        ({"ema": True}, "in place of the plain"),
    ],
)
def test_shadows_are_always_mentioned(write, convert, settings, said):
    convert(write(filled({"w": 2, "w/ExponentialMovingAverage": 2})), **settings)
    assert said in convert.notices


def test_rank_and_square_matrices(write, recipe, refused, convert):
    rules = recipe('[[rule]]\nmatch = "a/{x}"\nto = "{x}"\npermute = [1, 0]')
    assert f"a/bias [4]  ({rules}, rule 1, line 3: permute" in refused(
        write(TENSORS), "--recipe", rules
    )
    assert_same(
        convert(write(TENSORS), recipe=rules, exclude="*bias"),
        {"kernel": TENSORS["a/kernel"].T},
    )


def test_overflow(write, refused):
    assert "'big' holds 70000" in refused(
        write({"big": np.float32([1, 7e4])}), "--dtype", "float16"
    )


def test_quantized_weights(tmp_path, convert):
    stored = {"q": values(4, "u1"), "min": np.float32(0), "max": np.float32(1)}
    nodes = [
        *map(formats.constant, stored, stored.values()),
        formats.node("w", "Dequantize", *stored),
    ]
    assert_same(convert(formats.graph_of(tmp_path / "g", nodes)), stored)
    assert "quantized" in convert.notices
