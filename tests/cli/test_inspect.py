"""`inspect`: order, filters, layer names, the tree and statistics."""

import json

import numpy as np
import pytest
from support import formats, models
from support.arrays import filled, values

KEY = "variables/0" + formats.SUFFIX
KERAS = {KEY: values((2, 3))} | formats.object_graph(
    {"variables/0": ["stem/kernel", "variables/0"]}
)


def names(outcome):
    return [line.split()[0] for line in outcome.stdout.splitlines()]


def test_numbers_are_in_natural_order(checkpoint, cli):
    source = checkpoint(filled({"b_1": 1, "b_10": 1, "b_2": 1}))
    assert names(cli("inspect", source, "--quiet")) == ["b_1", "b_2", "b_10"]


def test_filters(checkpoint, cli):
    source = checkpoint(filled({"a/w": 1, "a/b": 1, "c/w": 1}))
    assert names(cli("inspect", source, "--include", "a/*", "--exclude", "*b", "--quiet")) == [
        "a/w"
    ]
    assert "matches nothing" in cli("inspect", source, "--include", "x").stderr


def test_layer_names_are_shown_and_can_be_filtered_by(checkpoint, cli):
    source = checkpoint(KERAS)
    (tensor,) = json.loads(cli("inspect", source, "--include", "stem/*", "--json").stdout)[
        "tensors"
    ]
    assert tensor["name"] == KEY
    assert tensor["aliases"] == ["stem/kernel"]
    assert "stem/kernel" in cli("inspect", source).stdout
    assert "stem/kernel" in cli("inspect", source, "--tree").stdout


@pytest.mark.parametrize(
    ("shapes", "recipe", "suggested", "advice"),
    [
        (models.bert(), "bert", [], "bert"),
        (models.bert() | models.gpt2(), None, ["bert", "gpt2"], "with --recipe gpt2"),
        (
            {f"query/{name}": shape for name, shape in models.bert().items()},
            None,
            ["bert"],
            "with --recipe bert --option scope=query/",
        ),
        ({"w": 1}, None, [], "no family fits"),
    ],
)
def test_the_families_that_fit(checkpoint, cli, shapes, recipe, suggested, advice):
    source = checkpoint(filled(shapes))
    listing = json.loads(cli("inspect", source, "--json").stdout)
    assert (listing["recipe"], listing["suggested"]) == (recipe, suggested)
    outcome = cli("inspect", source)
    assert advice in (outcome.stdout + outcome.stderr).partition("holds")[2]


def test_the_tree_folds_numbers_and_sets_state_aside(checkpoint, cli):
    shapes = {"head/kernel": (5, 2), "head/kernel/Adam": (5, 2)}
    for n in range(16):
        shapes |= {f"blocks_{n}/fc/kernel": (3, n + 1), f"blocks_{n}/fc/bias": 4}
        shapes |= {f"blocks_{n}/norm/{leaf}": 4 for leaf in ("beta", "gamma")}
    lines = cli("inspect", checkpoint(filled(shapes)), "--tree", "--quiet").stdout.splitlines()
    assert [" ".join(line.split()) for line in lines] == [
        "tensors parameters size",
        "blocks_{0..15}/ 64 600 2.3 KiB",
        "fc/ 32 472 1.8 KiB bias [4]; kernel [3, *]",
        "norm/ 32 128 512 B beta, gamma [4]",
        "head/kernel 1 10 40 B [5, 2]",
        "(weights) 65 610 2.4 KiB",
        "(optimizer slot) 1 10 40 B such as head/kernel/Adam",
    ]


def test_statistics_agree_with_numpy(write, cli):
    spoilt = values((40, 50))
    spoilt[3, :2] = np.nan, np.inf
    source = write({"w": spoilt})
    (found,) = json.loads(cli("inspect", source, "--stats", "--json").stdout)["tensors"]
    sound = spoilt[np.isfinite(spoilt)].astype("f8")
    for measure in ("min", "max", "mean", "std"):
        assert found[measure] == pytest.approx(getattr(sound, measure)(), rel=1e-12)
    assert found["nonfinite"] == 2
    assert "NaN or infinite in 'w'" in cli("inspect", source, "--stats").stdout


def test_what_has_no_finite_value_has_no_statistics(checkpoint, cli):
    source = checkpoint({"nan": np.float32([np.nan]), "text": np.array(b"x", object)})
    nan, text = json.loads(cli("inspect", source, "--stats", "--json").stdout)["tensors"]
    assert nan["mean"] is None
    assert nan["nonfinite"] == 1
    assert text["mean"] is None
