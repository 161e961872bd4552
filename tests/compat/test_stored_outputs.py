"""What users stored with a release opens in every later one. No file here is ever made again."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.numpy import save_file
from support import torch_files
from support.arrays import assert_same, load, values

import lightconv

DATA = Path(__file__).parent.parent / "data"
RELEASE = DATA / "release-0.1.0"
SOURCES = RELEASE / "sources"
LATER = DATA / "release-0.2.0"

RIGHT = {
    "weights.safetensors": ("trained", {"recipe": "weights"}),
    "gpt2.safetensors": ("gpt2", {"dtype": "float16"}),
    "bert": ("bert", {}),
}
VERIFIED = {RELEASE / "right" / output: SOURCES / source for output, (source, _) in RIGHT.items()}
VERIFIED |= {
    LATER / "outputs" / output: LATER / "sources" / source
    for output, source in {
        "assumed.safetensors": "keras.h5",
        "chosen.safetensors": "keras.h5",
        "all-layers.safetensors": "tf1",
        "doubted.safetensors": "tf1",
        "integers.safetensors": "int8.tflite",
        "dequantized.safetensors": "int8.tflite",
        "halves.safetensors": "web",
        "ade20k.safetensors": "kmax",
        "folder": "folder",
    }.items()
}
OUTDATED = {
    RELEASE / "right/torch.safetensors": (SOURCES / "plain", "slope.alpha"),
    RELEASE / "right/torch-keep.safetensors": (SOURCES / "recurrent", "lstm.weight_ih_l0"),
    RELEASE / "right/torch-drop.safetensors": (SOURCES / "recurrent", "lstm.weight_ih_l0"),
    LATER / "outputs/dropped.safetensors": (LATER / "sources/tf1", "weight_hh_l0: missing"),
    LATER / "outputs/guessed.safetensors": (LATER / "sources/subclassed.weights.h5", "unmatched"),
}
"""Today's converter does not give these. Each has its source, and a part of the reason."""


def name_of(path):
    return f"{path.parents[1].name}/{path.stem}"


def metadata_of(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


@pytest.mark.parametrize("output", [*VERIFIED, *OUTDATED], ids=name_of)
def test_it_opens_whole(output):
    assert_same(lightconv.load(output, recipe="raw"), load(output))


@pytest.mark.parametrize("output", VERIFIED, ids=name_of)
def test_it_still_verifies(output):
    assert lightconv.verify(VERIFIED[output], output).compared == len(load(output))


@pytest.mark.parametrize("output", OUTDATED, ids=name_of)
def test_a_mismatch_names_the_version_that_wrote_it(output):
    source, reason = OUTDATED[output]
    with pytest.raises(lightconv.MismatchError, match=reason) as raised:
        lightconv.verify(source, output)
    version = output.parents[1].name.removeprefix("release-")
    assert f"written by lightconv {version}" in str(raised.value)


def test_the_migration_hides_no_damage(out):
    stored = LATER / "outputs/assumed.safetensors"
    tensors = load(stored)
    tensors["fc.weight"][0, 1] += 1
    del tensors["lstm.bias_hh_l0"]
    save_file(tensors, out, metadata_of(stored))
    with pytest.raises(lightconv.MismatchError) as raised:
        lightconv.verify(LATER / "sources/keras.h5", out)
    assert {name for name, *_ in raised.value.differences} == {"fc.weight", "lstm.bias_hh_l0"}


def test_a_training_checkpoint_that_was_written_with_its_wrapper_still_verifies(tmp_path, out):
    weight = values(2)
    source = torch_files.zipped(tmp_path / "m", {"state_dict": {"module.weight": weight}})
    metadata = metadata_of(LATER / "outputs/integers.safetensors") | {"lightconv.recipe": "weights"}
    save_file({"state_dict/module.weight": weight}, out, metadata)
    assert lightconv.verify(source, out).compared == 1


def test_a_new_output_gets_no_defaults_of_old(out):
    stored = LATER / "outputs/integers.safetensors"
    save_file(load(stored), out, metadata_of(stored) | {"lightconv.version": lightconv.__version__})
    with pytest.raises(lightconv.MismatchError, match="scale: missing"):
        lightconv.verify(LATER / "sources/int8.tflite", out)


@pytest.mark.parametrize("output", RIGHT)
def test_converting_again_gives_the_same_tensors(convert, output):
    source, settings = RIGHT[output]
    assert_same(convert(SOURCES / source, **settings), load(RELEASE / "right" / output))


def test_recipe_files_that_extend_each_other_give_the_same_tensors(convert):
    found = convert(
        LATER / "sources/tf1",
        recipe=LATER / "own/child.toml",
        exclude="block*",
        options={"forget_bias": "default"},
        allow_doubts=True,
    )
    assert_same(found, load(LATER / "outputs/doubted.safetensors"))


def test_force_replaces_the_files_that_a_folder_carried(tmp_path):
    folder = shutil.copytree(LATER / "outputs/folder", tmp_path / "folder")
    lightconv.convert(SOURCES / "trained", folder, force=True)
    assert [path.name for path in folder.iterdir()] == ["model.safetensors"]


def test_a_model_folder_keeps_its_config_and_vocabulary(tmp_path):
    stored = RELEASE / "right" / "bert"
    lightconv.convert(SOURCES / "bert", tmp_path / "bert")
    assert (tmp_path / "bert/vocab.txt").read_bytes() == (stored / "vocab.txt").read_bytes()
    for name in ("config.json", "tokenizer_config.json"):
        then = json.loads((stored / name).read_text())
        now = json.loads((tmp_path / "bert" / name).read_text())
        assert now.items() >= then.items()


def test_force_replaces_all_of_a_released_folder(tmp_path):
    folder = shutil.copytree(RELEASE / "right" / "bert", tmp_path / "bert")
    lightconv.convert(SOURCES / "trained", folder, force=True)
    assert [path.name for path in folder.iterdir()] == ["model.safetensors"]


def test_a_setting_that_an_output_lacks_has_its_default(out):
    stored = RELEASE / "right" / "weights.safetensors"
    save_file(load(stored), out, metadata_of(stored) | {"lightconv.settings": "{}"})
    assert lightconv.verify(SOURCES / "trained", out).compared == 2


def test_a_recipe_file_of_format_1_and_its_output(convert):
    stored = DATA / "format-1"
    found = convert(
        stored / "source",
        recipe=stored / "recipe.toml",
        options={"head": "keep"},
        dtype="float16",
        exclude="unused",
    )
    assert_same(found, load(stored / "output.safetensors"))
    assert lightconv.verify(stored / "source", stored / "output.safetensors").compared == len(found)


@pytest.mark.parametrize("saved", sorted(DATA.glob("release-*/recipes/*")), ids=name_of)
def test_a_saved_copy_of_a_family_still_loads(saved):
    assert lightconv.describe_recipe(saved).text == saved.read_text("utf-8")


@pytest.mark.parametrize(("family", "output"), [("bert", "bert"), ("gpt2", "gpt2.safetensors")])
def test_a_saved_copy_of_a_family_gives_the_same_tensors(convert, family, output):
    _, settings = RIGHT[output]
    found = convert(SOURCES / family, recipe=RELEASE / "recipes" / f"{family}.toml", **settings)
    assert_same(found, load(RELEASE / "right" / output))
