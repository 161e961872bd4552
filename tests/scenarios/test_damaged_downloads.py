"""Files that are missing, cut short or replaced by something else."""

import json

import pytest
from support import formats
from support.arrays import filled

TENSORS = filled({"a/kernel": (4, 4), "a/bias": 4})
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n"


def test_missing_and_renamed_shards(tmp_path, checkpoint, refused, cli, out):
    source = checkpoint(TENSORS, shards=2)
    (tmp_path / "ckpt.data-00000-of-00002").unlink()
    (tmp_path / "ckpt.data-00001-of-00002").rename(tmp_path / "ckpt (1).data-00001-of-00002")
    message = refused(source)
    assert "ckpt.data-00000-of-00002 is missing" in message
    assert "ckpt.data-00001-of-00002 is missing. If 'ckpt (1).data-00001-of-00002'" in message
    assert len(json.loads(cli("inspect", source, "--json").stdout)["tensors"]) == 2


@pytest.mark.parametrize("typed", ["ckpt", ".", "ckpt.data-00000-of-00001"])
def test_a_missing_index(tmp_path, checkpoint, refused, typed):
    formats.main_file(checkpoint(TENSORS)).unlink()
    assert "ckpt.index is missing" in refused(tmp_path / typed)


def test_an_older_save_does_not_stand_in_for_a_broken_one(tmp_path, refused):
    formats.bundle(tmp_path / "ckpt-1", TENSORS)
    formats.main_file(formats.bundle(tmp_path / "ckpt-2", TENSORS)).unlink()
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "ckpt-2"')
    assert "ckpt-2.index is missing" in refused(tmp_path)


@pytest.mark.parametrize("part", [formats.main_file, formats.data_file])
def test_cut_short(write, refused, part):
    source = write(filled({"w": 500}))
    content = part(source).read_bytes()
    part(source).write_bytes(content[: len(content) // 2])
    message = refused(source)
    assert f"{part(source)} is truncated: it has {len(content) // 2:,} bytes" in message
    is_table = write.format == "v1" or part(source).suffix == ".index"
    assert ("its end is missing" if is_table else "needs at least") in message


@pytest.mark.parametrize("part", [formats.main_file, formats.data_file])
@pytest.mark.parametrize("typed", ["model", "."])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LFS_POINTER, "git lfs pull"),
        (b"\n<!DOCTYPE html>" * 40, "HTML or XML"),
        (b'<?xml version="1.0"?>', "HTML or XML"),
        (b"", "empty"),
    ],
    ids=["lfs", "html", "xml", "empty"],
)
def test_a_stand_in_for_the_file(tmp_path, write, refused, part, typed, content, cause):
    file = part(write(TENSORS))
    file.write_bytes(content)
    message = refused(tmp_path / typed)
    assert cause in message
    assert file.name in message


@pytest.mark.parametrize(
    ("writer", "block_size", "named"),
    [
        (formats.bundle, 100, "damaged: 'c'"),
        (formats.v1, 400, "holds 'c', 'd',"),
        (formats.v1, 4000, "holds 'a', 'b', 'c', 'd',"),
    ],
)
def test_one_tensor_fails_its_checksum(tmp_path, refused, writer, block_size, named):
    tensors = filled(dict.fromkeys("abcd", 50))
    source = writer(tmp_path / "m", tensors, block_size=block_size)
    file = formats.data_file(source)
    file.write_bytes(file.read_bytes().replace(tensors["c"][:1].tobytes(), bytes(4)))
    message = refused(source)
    assert f"{file} is damaged" in message
    assert f"{named} fails its checksum." in message


def test_index_and_data_from_different_saves(tmp_path, checkpoint, refused):
    source = checkpoint(TENSORS)
    other = formats.bundle(tmp_path / "other", {name: -array for name, array in TENSORS.items()})
    formats.data_file(other).replace(formats.data_file(source))
    assert "probably come from different saves" in refused(source)
