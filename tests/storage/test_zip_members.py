"""A stored zip member is read where it lies, and no member escapes its checksum."""

import tracemalloc
import zipfile
from itertools import product

import numpy as np
import pytest
from support import formats, torch_files
from support.arrays import assert_same, filled

import lightconv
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
        monkeypatch.setattr("lightconv.locate.format._CHECKED_AT_ONCE", 0)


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


def npz_file(path):
    np.savez(path.with_suffix(".npz"), **filled({f"arr_{number}": 1 for number in range(3)}))
    return path.with_suffix(".npz")


def pytorch_file(path):
    return torch_files.zipped(path, filled({"a": 1, "b": 1}), big_endian=True)


def model_with_side_files(path):
    formats.safetensors(path, filled({"a": 1}))
    path.with_name("config.json").write_text("{}")
    return zipped(path.parent)


@pytest.mark.parametrize("writer", [npz_file, pytorch_file, model_with_side_files])
def test_any_flipped_bit_in_a_name_of_the_directory_is_damage(tmp_path, writer):
    path = writer(tmp_path / "model")
    sound = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        names = [name.encode() for name in archive.namelist()]
    for name in names:
        start = sound.rindex(name)
        for position, bit in product(range(start, start + len(name)), range(8)):
            content = bytearray(sound)
            content[position] ^= 1 << bit
            path.write_bytes(content)
            with pytest.raises(lightconv.DamagedError):
                lightconv.open(path)


def test_a_model_that_damage_has_disguised_is_named_in_its_folder(tmp_path, refused):
    path = npz_file(tmp_path / "model")
    before, _, after = path.read_bytes().rpartition(b".npy")
    path.write_bytes(before + b".npx" + after)
    assert "model.npz is damaged" in refused(tmp_path)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("name", ["m", "./m"])
def test_two_members_of_one_name_must_be_equal(tmp_path, convert, refused, name):
    model = formats.safetensors(tmp_path / "m", TENSORS)
    path = zipped(tmp_path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(name, model.read_bytes())
    assert_same(convert(path), TENSORS)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(name, formats.safetensors(model, filled({"other": 1})).read_bytes())
    assert "two members named" in refused(path, "--force")


@pytest.mark.parametrize("writer", [npz_file, pytorch_file])
def test_two_zips_in_one_file(tmp_path, refused, writer):
    path = writer(tmp_path / "model")
    path.write_bytes(path.read_bytes() * 2)
    assert "two zips are joined" in refused(path)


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
