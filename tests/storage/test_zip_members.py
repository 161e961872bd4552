"""A stored zip member is read where it lies, and no member escapes its checksum."""

import tracemalloc
import zipfile

import numpy as np
import pytest
from support import formats
from support.arrays import assert_same, filled

import lightconv
from lightconv.formats import zip_checks
from lightconv.storage.local import LocalFile
from lightconv.storage.opening import open_archive

TENSORS = filled({"w": (400, 500), "b": 3})
METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]


def zipped(folder, method=zipfile.ZIP_STORED):
    files = list(folder.iterdir())
    with zipfile.ZipFile(folder / "a.zip", "w", method) as archive:
        for file in files:
            archive.write(file, file.name)
    return folder / "a.zip"


@pytest.fixture(params=["small", "large"])
def member_size(request, monkeypatch):
    """A large member is checked along with its tensors, and a small one at once."""
    if request.param == "large":
        monkeypatch.setattr(zip_checks, "_CHECKED_AT_ONCE", 0)


def test_a_stored_member_needs_no_scratch(tmp_path, write, cache, member_size):
    write(TENSORS)
    with lightconv.open(zipped(tmp_path)) as opened:
        assert_same({name: tensor.numpy() for name, tensor in opened.items()}, TENSORS)
        assert not cache.exists()


def test_a_stored_member_is_checked(tmp_path, refused, cli, member_size):
    formats.safetensors(tmp_path / "m", TENSORS)
    archive = zipped(tmp_path)
    archive.write_bytes(archive.read_bytes().replace(TENSORS["b"].tobytes(), bytes(12)))
    assert "checksum" in refused(archive)
    assert "checksum" in refused(archive, "--include", "w")
    assert cli("verify", archive).status == 1
    with pytest.raises(lightconv.DamagedError), lightconv.open(archive) as opened:
        opened["b"].numpy()


def test_a_failed_checksum_explains_a_header_that_does_not_parse(tmp_path, refused, member_size):
    formats.safetensors(tmp_path / "m", TENSORS)
    archive = zipped(tmp_path)
    archive.write_bytes(archive.read_bytes().replace(b'"shape"', b'"shope"'))
    assert "CRC-32" in refused(archive)


def test_a_name_that_is_damaged_in_the_directory(tmp_path, refused):
    formats.safetensors(tmp_path / "model", TENSORS)
    archive = zipped(tmp_path)
    before, _, after = archive.read_bytes().rpartition(b"model")
    archive.write_bytes(before + b"modem" + after)
    assert "disagrees with the directory" in refused(archive)


def test_a_damaged_length_in_the_directory_hides_no_member(tmp_path, refused):
    np.savez(tmp_path / "a.npz", **TENSORS)
    content = bytearray((tmp_path / "a.npz").read_bytes())
    comment_length = content.index(b"PK\1\2") + 32
    content[comment_length] = 255
    (tmp_path / "a.npz").write_bytes(content)
    assert "fewer members" in refused(tmp_path / "a.npz")


def test_an_encrypted_member(tmp_path, refused):
    formats.safetensors(tmp_path / "m", TENSORS)
    archive = zipped(tmp_path)
    content = bytearray(archive.read_bytes())
    content[content.rindex(b"PK\1\2") + 8] |= 1
    archive.write_bytes(content)
    assert "is encrypted" in refused(archive)


@pytest.mark.parametrize("method", METHODS)
def test_every_method(tmp_path, convert, method):
    formats.safetensors(tmp_path / "m", TENSORS)
    assert_same(convert(zipped(tmp_path, method)), TENSORS)


@pytest.mark.parametrize("method", METHODS)
def test_a_member_is_never_held_whole(tmp_path, method):
    size = 32 << 20
    (tmp_path / "zeros").write_bytes(bytes(size))
    path = zipped(tmp_path, method)
    archive = open_archive(LocalFile(path), path, lambda: tmp_path)
    tracemalloc.start()
    streamed = sum(map(len, archive.stream(path / "zeros")))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert streamed == size
    assert peak < size / 3  # LZMA keeps a dictionary, here of 8 MiB.


def test_a_window_ends_where_its_member_ends(tmp_path):
    (tmp_path / "file").write_bytes(b"0123456789")
    window = LocalFile(tmp_path / "file").window(2, 4, "window")
    with window.as_file() as file:
        assert file.read() == b"2345"
    with window.open() as handle, pytest.raises(lightconv.DamagedError, match="truncated"):
        handle.read_runs([0, 3], 2, memoryview(bytearray(4)))
