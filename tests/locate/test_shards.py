"""One shard leads to the whole model, however its files are named."""

import json
import os

import pytest
from support import formats
from support.arrays import assert_same, filled

TENSORS = filled({"a": 2, "b": 3})


def sharded(folder, pattern, index):
    homes = {name: pattern.format(number) for number, name in enumerate(TENSORS, 1)}
    for name, file in homes.items():
        formats.safetensors(folder / file, {name: TENSORS[name]})
    (folder / index).write_text(json.dumps({"weight_map": homes}))
    return folder / homes["a"]


@pytest.mark.parametrize(
    ("pattern", "index"),
    [
        ("model.fp16-{:05}-of-00002.safetensors", "model.safetensors.index.fp16.json"),
        ("unet-{:05}-of-00002.fp16.safetensors", "unet.safetensors.index.fp16.json"),
        ("model-{:05}-of-000002.safetensors", "model.safetensors.index.json"),
        ("layers-{}.safetensors", "weights.json"),
    ],
)
def test_a_shard_leads_to_its_index(tmp_path, convert, pattern, index):
    assert_same(convert(sharded(tmp_path, pattern, index)), TENSORS)


def test_a_shard_of_another_save_is_read_alone_with_a_notice(tmp_path, convert):
    sharded(tmp_path, "model-{:05}-of-00002.safetensors", "model.safetensors.index.json")
    stale = formats.safetensors(tmp_path / "model-00001-of-00003.safetensors", filled({"c": 1}))
    assert list(convert(stale)) == ["c"]
    assert "only this one shard" in convert.notices


def test_a_folder_of_shards_needs_its_index(tmp_path, refused):
    formats.safetensors(tmp_path / "unet-00001-of-00002.fp16.safetensors", TENSORS)
    assert "holds shards" in refused(tmp_path)


def test_a_renamed_v1_shard_is_read_alone_with_a_notice(tmp_path, convert):
    convert(formats.v1(tmp_path / "m-00000-of-00002 (1)", TENSORS))
    assert "one shard of several" in convert.notices


@pytest.fixture
def ignore_case(tmp_path, monkeypatch):
    """Makes the files open under other spellings, which their folder does not list."""

    def run():
        listdir = os.listdir
        listed = listdir(tmp_path)
        for name in listed:
            for other in (name.lower(), name.swapcase()):
                if not (tmp_path / other).exists():
                    os.link(tmp_path / name, tmp_path / other)
        monkeypatch.setattr(
            os, "listdir", lambda path=".": listed if path == tmp_path else listdir(path)
        )

    return run


@pytest.mark.parametrize("typed", ["model", "model.index"])
def test_a_prefix_typed_in_another_case(tmp_path, ignore_case, convert, typed):
    formats.bundle(tmp_path / "Model", TENSORS, shards=2)
    ignore_case()
    assert_same(convert(tmp_path / typed), TENSORS)


def test_a_shard_stored_in_another_case(tmp_path, ignore_case, convert):
    shard = sharded(tmp_path, "m-{}.safetensors", "m.safetensors.index.json")
    shard.rename(shard.with_name(shard.name.upper()))
    ignore_case()
    assert_same(convert(tmp_path), TENSORS)
