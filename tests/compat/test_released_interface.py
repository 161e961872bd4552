"""A program written against a release keeps working: its names, keys and choices stay."""

import inspect
import json
import shutil
from pathlib import Path

import pytest
from support import formats
from support.arrays import assert_same, filled, load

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
SETTINGS = "recipe options ema include exclude unmatched dtype max_memory threads progress"
FAMILIES = (
    "kmax-deeplab efficientnet inception-v4 mobilenet-v1 detectron-caffe2 bert albert gpt2 t5"
)
TFLITE_START = b"\x1c\0\0\0TFL3" + bytes(64)
HDF5_START = b"\x89HDF\r\n\x1a\n" + bytes(64)


@pytest.mark.parametrize(("name", "kind"), ERRORS.items())
def test_errors_keep_their_kinds(name, kind):
    assert getattr(lightconv, name)("message").kind == kind


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("convert", f"source output {SETTINGS} like max_shard_size dry_run force"),
        ("verify", f"source output {SETTINGS}"),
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


def test_a_prelu_stays_alpha(convert):
    assert "slope.alpha" in convert(SOURCES / "plain", recipe="torch")


@pytest.mark.parametrize("prefix", ["draft", "diff"])
@pytest.mark.parametrize("output", ["out.safetensors", "folder"])
def test_a_checkpoint_named_like_a_later_command(tmp_path, monkeypatch, cli, prefix, output):
    formats.bundle(tmp_path / prefix, TENSORS)
    monkeypatch.chdir(tmp_path)
    assert cli(prefix, output).status == 0
    assert cli(prefix, output, "--force", "--like", output).status == 0
    assert_same(load(tmp_path / output), TENSORS)


@pytest.mark.parametrize("archived", [False, True], ids=["folder", "zip"])
@pytest.mark.parametrize("below", [".", "export"])
def test_a_later_format_ranks_below_a_released_one(write, tmp_path, convert, below, archived):
    folder = tmp_path / "download"
    folder.mkdir()
    (folder / "model.tflite").write_bytes(TFLITE_START)
    (folder / "model.h5").write_bytes(HDF5_START)
    write(TENSORS, folder / below / "frozen")
    source = shutil.make_archive(str(folder), "zip", folder) if archived else folder
    assert_same(convert(source), TENSORS)
    assert convert.report.format == write.format
