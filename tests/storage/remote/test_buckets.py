"""Protocols other than HTTP, for which fsspec's file system in memory stands in."""

import shutil
import sys

import fsspec
import pytest
from support import formats
from support.arrays import assert_same, filled

import lightconv

TENSORS = filled({"a": (30, 40), "b": 5})


@pytest.fixture
def bucket():
    files = fsspec.filesystem("memory")
    yield files
    files.store.clear()


@pytest.fixture
def upload(bucket, tmp_path):
    def run(folder="run [1]*"):
        for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
            name = path.relative_to(tmp_path).as_posix()
            bucket.pipe_file(f"/bucket/{folder}/{name}", path.read_bytes())
        return f"memory://bucket/{folder}"

    return run


@pytest.mark.parametrize("typed", ["", "/", "/model"])
def test_every_format(write, upload, convert, typed):
    write(TENSORS)
    url = upload()
    assert_same(convert(url + typed), TENSORS)
    assert convert.report.source == f"{url}/model"


def test_an_archive(tmp_path, upload, convert):
    formats.bundle(tmp_path / "tree" / "ckpt", TENSORS)
    shutil.make_archive(tmp_path / "zoo", "gztar", tmp_path / "tree")
    assert_same(convert(f"{upload()}/zoo.tar.gz"), TENSORS)


def test_file_systems_are_not_chained(cli):
    assert "chains file systems" in cli("inspect", "memory://a::memory://b").stderr


def test_a_wrong_prefix_lists_what_is_there(checkpoint, upload, refused):
    checkpoint(TENSORS)
    url = upload()
    assert f"{url}/ckpt" in refused(f"{url}/model")


def test_a_file_that_is_replaced(tmp_path, upload, bucket):
    content = formats.safetensors(tmp_path / "m", TENSORS).read_bytes()
    with lightconv.open(upload("f")) as opened:
        bucket.pipe_file("/bucket/f/m", content + b" ")
        with pytest.raises(lightconv.SourceError, match="changed while it was being read"):
            opened["a"].numpy()


def test_a_failed_read_is_tried_again(checkpoint, upload, bucket, convert, monkeypatch):
    checkpoint(TENSORS)
    cat_file, failures = type(bucket).cat_file, [ConnectionError()] * 2

    def falter(*arguments, **keywords):
        if failures:
            raise failures.pop()
        return cat_file(*arguments, **keywords)

    monkeypatch.setattr(type(bucket), "cat_file", falter)
    assert_same(convert(upload()), TENSORS)


def test_a_missing_package_is_named(refused, monkeypatch):
    def not_installed(protocol):
        raise ImportError(protocol)

    monkeypatch.setattr(sys.modules["fsspec"], "get_filesystem_class", not_installed)
    assert "pip install '.[remote]' gcsfs" in refused("gs://bucket/ckpt")
