"""A program written against a release keeps working: its names, keys and choices stay."""

import inspect
import json
from pathlib import Path

import pytest
from support import formats
from support.arrays import filled

import lightconv

SOURCES = Path(__file__).parent.parent / "data" / "release-0.1.0" / "sources"
TENSORS = filled({"w": (2, 3)})

ERRORS = {
    "LightconvError": "error",
    "UsageError": "usage",
    "SourceError": "source",
    "DamagedError": "damaged",
    "LimitError": "limit",
    "RecipeError": "recipe",
    "PlanError": "plan",
    "CastError": "cast",
    "OutputError": "output",
    "MismatchError": "mismatch",
}
SETTINGS = (
    "recipe options ema include exclude unmatched dtype dequantize max_memory threads progress"
)
FAMILIES = (
    "kmax-deeplab efficientnet inception-v4 mobilenet-v1 detectron-caffe2 bert albert gpt2 t5"
)


@pytest.mark.parametrize(("name", "kind"), ERRORS.items())
def test_errors_keep_their_kinds(name, kind):
    assert getattr(lightconv, name)("message").kind == kind


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("convert", f"source output {SETTINGS} like max_shard_size dry_run force"),
        ("verify", f"source output {SETTINGS}"),
        ("load", f"source {SETTINGS} like framework"),
        ("draft", "source output like ema include exclude dequantize force"),
        ("diff", "first second atol rtol include exclude max_memory threads progress"),
        ("open", "source listing_only"),
        ("describe_recipe", "recipe"),
    ],
)
def test_functions_keep_their_arguments(function, arguments):
    assert set(inspect.signature(getattr(lightconv, function)).parameters) >= set(arguments.split())


@pytest.mark.parametrize(
    ("words", "keys"),
    [
        (["inspect"], "source format recipe tensors notices"),
        (["verify"], "source format has_checksums checked output recipe compared notices"),
        (["convert"], "source format recipe output files nbytes dry_run tensors dropped notices"),
    ],
)
def test_json_keeps_its_keys(cli, out, words, keys):
    output = [out] if words == ["convert"] else []
    result = json.loads(cli(*words, SOURCES / "trained", *output, "--json").stdout)
    assert set(result) >= set(keys.split())


def test_recipes_keep_their_names():
    names = {recipe.name for recipe in lightconv.list_recipes()}
    assert names >= {"raw", "weights", "torch", *FAMILIES.split()}


def test_a_difference_is_still_a_tuple(checkpoint, out):
    formats.safetensors(out, {"w": TENSORS["w"] + 1})
    with pytest.raises(lightconv.MismatchError) as raised:
        lightconv.verify(checkpoint(TENSORS), out)
    ((name, _, largest),) = raised.value.differences
    assert name == "w"
    assert largest == pytest.approx(1)


def test_listings_keep_the_stored_names(cli):
    key = "layer_with_weights-0/kernel" + formats.SUFFIX
    listing = json.loads(cli("inspect", SOURCES / "plain", "--json").stdout)
    names = [tensor["name"] for tensor in listing["tensors"]]
    assert key in names
    with lightconv.open(SOURCES / "plain") as checkpoint:
        assert sorted(checkpoint) == sorted(names)
