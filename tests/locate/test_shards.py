"""One shard leads to the whole model, however its files are named."""

import json
import os
from pathlib import Path

import pytest
from support import formats, torch_files
from support.arrays import assert_same, filled

TENSORS = filled({"a": 2, "b": 3})
WRITERS = {".safetensors": formats.safetensors, ".bin": torch_files.zipped}


def sharded(folder, pattern, index):
    homes = {name: pattern.format(number) for number, name in enumerate(TENSORS, 1)}
    for name, file in homes.items():
        WRITERS[Path(file).suffix](folder / file, {name: TENSORS[name]})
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


def test_a_shard_of_another_save_is_read_alone_only_if_asked(tmp_path, convert, refused):
    sharded(tmp_path, "model-{:05}-of-00002.safetensors", "model.safetensors.index.json")
    stale = formats.safetensors(tmp_path / "model-00001-of-00003.safetensors", filled({"c": 1}))
    assert "one of 3 shards" in refused(stale)
    assert list(convert(stale, unmatched="drop")) == ["c"]
    assert_same(convert(tmp_path), TENSORS)


@pytest.mark.parametrize("suffix", WRITERS)
class TestAbsentParts:
    @pytest.mark.parametrize("name", ["model-00001-of-00002", "part_1_of_2"])
    def test_a_shard_without_its_index(self, tmp_path, convert, refused, suffix, name):
        shard = WRITERS[suffix](tmp_path / f"{name}{suffix}", TENSORS)
        assert "one of 2 shards" in refused(shard)
        assert_same(convert(shard, exclude="other-shards"), TENSORS)

    @pytest.mark.parametrize("name", ["model-00001-of-00001", "fold_2_of_5", "Epoch3-of-10"])
    def test_a_number_that_counts_no_other_shards(self, tmp_path, convert, suffix, name):
        WRITERS[suffix](tmp_path / f"{name}{suffix}", TENSORS)
        assert_same(convert(tmp_path), TENSORS)

    def test_no_other_file_stands_in_for_shards_without_an_index(self, tmp_path, refused, suffix):
        WRITERS[suffix](tmp_path / f"unet-00001-of-00002.fp16{suffix}", TENSORS)
        assert "holds shards" in refused(tmp_path)
        WRITERS[suffix](tmp_path / f"optimizer{suffix}", TENSORS)
        assert "holds shards" in refused(tmp_path)

    def test_shards_left_beside_a_whole_save(self, tmp_path, convert, suffix):
        WRITERS[suffix](tmp_path / f"model-00001-of-00002{suffix}", filled({"older": 1}))
        WRITERS[suffix](tmp_path / f"model{suffix}", TENSORS)
        assert_same(convert(tmp_path), TENSORS)

    def test_a_shard_that_the_index_lists(self, tmp_path, convert, refused, suffix):
        sharded(tmp_path, "m-{}" + suffix, "index.json").unlink()
        assert f"m-1{suffix} is missing" in refused(tmp_path)
        assert_same(convert(tmp_path, exclude="a"), {"b": TENSORS["b"]})

    def test_a_tensor_that_the_index_lists(self, tmp_path, convert, refused, suffix):
        WRITERS[suffix](sharded(tmp_path, "m-{}" + suffix, "index.json"), {})
        assert f"a  (the index lists it, but 'm-1{suffix}'" in refused(tmp_path)
        assert_same(convert(tmp_path, include="b"), {"b": TENSORS["b"]})

    def test_a_shard_that_the_index_omits(self, tmp_path, convert, refused, suffix):
        sharded(tmp_path, "m-{:05}-of-00003" + suffix, "index.json")
        assert "count 3, but the index lists 2" in refused(tmp_path)
        assert_same(convert(tmp_path, unmatched="drop"), TENSORS)


def test_a_renamed_v1_shard_is_read_alone_only_if_asked(tmp_path, convert, refused):
    shard = formats.v1(tmp_path / "m-00000-of-00002 (1)", TENSORS)
    assert "absent or unreadable" in refused(shard)
    assert_same(convert(shard, unmatched="drop"), TENSORS)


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
