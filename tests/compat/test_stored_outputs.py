"""What users stored with a release opens in every later one. No file here is ever made again."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.numpy import save_file
from support.arrays import assert_same, load

import lightconv

DATA = Path(__file__).parent.parent / "data"
RELEASE = DATA / "release-0.1.0"
SOURCES = RELEASE / "sources"

RIGHT = {
    "weights.safetensors": ("trained", {"recipe": "weights"}),
    "torch.safetensors": ("plain", {"recipe": "torch"}),
    "torch-keep.safetensors": ("recurrent", {"recipe": "torch", "unmatched": "keep"}),
    "torch-drop.safetensors": ("recurrent", {"recipe": "torch", "unmatched": "drop"}),
    "gpt2.safetensors": ("gpt2", {"dtype": "float16"}),
    "bert": ("bert", {}),
}


def metadata_of(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


@pytest.mark.parametrize("output", RIGHT)
def test_it_still_verifies(output):
    source, _ = RIGHT[output]
    stored = RELEASE / "right" / output
    assert lightconv.verify(SOURCES / source, stored).compared == len(load(stored))


@pytest.mark.parametrize("output", RIGHT)
def test_converting_again_gives_the_same_tensors(convert, output):
    source, settings = RIGHT[output]
    assert_same(convert(SOURCES / source, **settings), load(RELEASE / "right" / output))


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


@pytest.mark.parametrize(
    ("source", "output", "tensor"),
    [
        ("graphs/scalar.pb", "lost-scalar.safetensors", "attn/gamma"),
        ("table", "transposed-table.safetensors", "embedding.weight"),
    ],
)
def test_a_fault_of_the_release_is_named(source, output, tensor):
    with pytest.raises(lightconv.MismatchError, match=r"0\.1\.0, which had a fault") as raised:
        lightconv.verify(SOURCES / source, RELEASE / "faulty" / output)
    assert [difference.name for difference in raised.value.differences] == [tensor]


def test_later_damage_is_not_blamed_on_the_release(out):
    stored = RELEASE / "right" / "torch.safetensors"
    tensors = load(stored)
    tensors["top.weight"][0, 1] += 1
    save_file(tensors, out, metadata_of(stored))
    with pytest.raises(lightconv.MismatchError, match=r"top\.weight") as raised:
        lightconv.verify(SOURCES / "plain", out)
    assert "had a fault" not in str(raised.value)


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


@pytest.mark.parametrize(
    "saved", sorted((RELEASE / "recipes").iterdir()), ids=lambda path: path.stem
)
def test_a_saved_copy_of_a_family_still_loads(saved):
    assert lightconv.describe_recipe(saved).text == saved.read_text("utf-8")


@pytest.mark.parametrize(("family", "output"), [("bert", "bert"), ("gpt2", "gpt2.safetensors")])
def test_a_saved_copy_of_a_family_gives_the_same_tensors(convert, family, output):
    _, settings = RIGHT[output]
    found = convert(SOURCES / family, recipe=RELEASE / "recipes" / f"{family}.toml", **settings)
    assert_same(found, load(RELEASE / "right" / output))
