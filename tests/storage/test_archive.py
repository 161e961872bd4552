import gzip
import io
import shutil
import struct
import tarfile
import tracemalloc
import zipfile
from pathlib import PureWindowsPath

import numpy as np
import pytest
from support import formats
from support.arrays import assert_same, filled

import lightconv
from lightconv.formats import table
from lightconv.locate.search import Searcher
from lightconv.storage.local import LocalFile
from lightconv.storage.zip_archive import ZipArchive

TENSORS = filled({"w": (40, 50), "b": 3})


@pytest.fixture(params=["zip", "tar", "gztar"])
def pack(request, tmp_path):
    def run():
        archive = shutil.make_archive(str(tmp_path / "zoo"), request.param, tmp_path / "tree")
        shutil.rmtree(tmp_path / "tree")
        return tmp_path.joinpath(archive).rename(tmp_path / "download")

    (tmp_path / "tree").mkdir()
    return run


def test_every_format(tmp_path, pack, write, convert, cache):
    write(TENSORS, tmp_path / "tree" / "model" / "weights")
    assert_same(convert(pack()), TENSORS)
    assert convert.report.source == str(tmp_path / "download" / "model" / "weights")
    assert not cache.exists()


@pytest.mark.parametrize("pack", ["zip", "gztar"], indirect=True)
def test_only_what_is_needed_is_unpacked_and_then_removed(tmp_path, pack, cache):
    formats.bundle(tmp_path / "tree" / "model.ckpt", TENSORS)
    formats.graph(tmp_path / "tree" / "frozen.pb", TENSORS)
    archive = pack()
    for listing_only, files in ((True, 1), (False, 2)):
        with lightconv.open(archive, listing_only=listing_only) as opened:
            assert len(list(cache.glob("*/*"))) == files
            assert opened.notices == ["Took 'model.ckpt' and not 'frozen.pb' beside it."]
            if not listing_only:
                assert_same({name: tensor.numpy() for name, tensor in opened.items()}, TENSORS)
        assert not list(cache.iterdir())


def test_a_path_inside_chooses_among_several(tmp_path, pack, refused, convert):
    formats.bundle(tmp_path / "tree" / "m" / "small" / "ckpt", TENSORS)
    formats.bundle(tmp_path / "tree" / "m" / "large" / "ckpt", filled({"other": 1}))
    archive = pack()
    assert str(archive / "m" / "small" / "ckpt") in refused(archive)
    assert_same(convert(archive / "m" / "small"), TENSORS)


@pytest.mark.parametrize("share", [0.3, 0.6])
def test_cut_short(tmp_path, pack, refused, share):
    formats.bundle(tmp_path / "tree" / "ckpt", TENSORS)
    archive = pack()
    archive.write_bytes(archive.read_bytes()[: int(archive.stat().st_size * share)])
    assert "download is truncated" in refused(archive)


def tar_of(path, *members):
    with tarfile.open(path, "w") as archive:
        for name, content, kind in members:
            member = tarfile.TarInfo(name)
            member.type = kind
            member.size, member.linkname = (
                (len(content), "") if kind == tarfile.REGTYPE else (0, content)
            )
            archive.addfile(member, io.BytesIO(content) if member.size else None)
    return path


def test_no_member_lands_outside(tmp_path, out, refused, convert):
    content = formats.pickled(tmp_path / "source", TENSORS).read_bytes()
    assert "leads outside" in refused(
        tar_of(tmp_path / "a", ("../../escaped", content, tarfile.REGTYPE))
    )
    absolute = tar_of(tmp_path / "b", ((tmp_path / "escaped").as_posix(), content, tarfile.REGTYPE))
    assert "no checkpoint" in refused(
        tar_of(tmp_path / "c", ("link", str(tmp_path / "source"), tarfile.SYMTYPE))
    )
    inside = (tmp_path / "escaped").as_posix().lstrip("/").replace(":", "%3A")
    assert_same(convert(absolute / inside), TENSORS)
    assert not list(tmp_path.parent.rglob("escaped"))


def test_damage_is_noticed_where_the_format_has_no_checksum(tmp_path, refused):
    content = formats.pickled(tmp_path / "m", TENSORS).read_bytes()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("m", content)
    packed = gzip.compress(tar_of(tmp_path / "t", ("m", content, tarfile.REGTYPE)).read_bytes(), 0)
    for whole in (packed, (tmp_path / "a.zip").read_bytes()):
        (tmp_path / "bad").write_bytes(whole.replace(TENSORS["b"].tobytes(), bytes(12)))
        assert "CRC" in refused(tmp_path / "bad")


@pytest.fixture
def model(tmp_path):
    return formats.pickled(tmp_path / "m", TENSORS).read_bytes()


def zip_of(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("method", [zipfile.ZIP_LZMA, zipfile.ZIP_BZIP2])
def test_a_stream_that_does_not_decompress_is_damage(tmp_path, model, refused, method):
    archive = zip_of(tmp_path / "a", {"m": model}, method)
    content = archive.read_bytes()
    archive.write_bytes(content[:35] + b"\xff" * 10 + content[45:])
    assert "is damaged" in refused(archive)


def test_a_size_that_the_stored_bytes_cannot_hold(tmp_path, model, refused):
    archive = zip_of(tmp_path / "a", {"m": model})
    content = bytearray(archive.read_bytes())
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, 2**26)
    archive.write_bytes(content)
    assert "claims 67,108,864 bytes" in refused(archive)


@pytest.mark.parametrize(("inner", "outer"), [(b"signed", None), (b"", b"signed")])
def test_bytes_may_follow_a_tar(tmp_path, model, convert, inner, outer):
    archive = tar_of(tmp_path / "a", ("m", model, tarfile.REGTYPE))
    content = archive.read_bytes() + inner
    archive.write_bytes(gzip.compress(content) + outer if outer else content)
    assert_same(convert(archive), TENSORS)


def test_zeros_amid_a_tar_are_not_its_end(tmp_path, model, refused):
    archive = tar_of(tmp_path / "a", ("m", model, tarfile.REGTYPE))
    archive.write_bytes(archive.read_bytes() * 2)
    assert "after its end mark" in refused(archive)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_tar_without_magic(tmp_path, model, convert, compress):
    header = bytearray(b"m".ljust(512, b"\0"))
    header[124:135] = b"%011o" % len(model)
    header[148:156] = b"%06o\0 " % (sum(header) + 8 * ord(" "))
    (tmp_path / "a").write_bytes(compress(header + model + bytes(2048)))
    assert_same(convert(tmp_path / "a"), TENSORS)


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.SYMTYPE])
@pytest.mark.parametrize("typed", ["best", "."])
def test_a_link_stands_for_its_member(tmp_path, model, convert, kind, typed):
    archive = tar_of(tmp_path / "a", ("m", model, tarfile.REGTYPE), ("best", "m", kind))
    assert_same(convert(archive / typed), TENSORS)


def test_memory_does_not_multiply_with_depth(tmp_path):
    def peak(separator):
        names = [separator.join([str(number), *"d" * 60]) for number in range(300)]
        archive = zip_of(tmp_path / "a", dict.fromkeys(names, b""))
        tracemalloc.start()
        ZipArchive(LocalFile(archive), archive, lambda: tmp_path)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak("/") < 2 * peak("_")


def test_a_folder_named_like_a_windows_drive(tmp_path, model):
    file = LocalFile(zip_of(tmp_path / "a", {"C:/models/m": model}))
    root = PureWindowsPath("D:/downloads/a")
    archive = ZipArchive(file, root, lambda: tmp_path)
    found = Searcher(archive, table(), lambda: tmp_path).resolve(root)
    assert found.path == root / "C%3A" / "models" / "m"


def test_keys_that_differ_only_in_case(tmp_path, convert):
    tensors = filled({"W": 2, "w": 3, "Über/b": 4, "über/b": 5, "a//B": 6, "a//b": 7})
    with (tmp_path / "m.npz").open("wb") as file:
        np.savez(file, **tensors)
    assert_same(convert(tmp_path / "m.npz"), tensors)


@pytest.mark.parametrize("names", [("Model", "model"), ("A/model", "a/model")])
def test_models_that_differ_only_in_case_are_two(tmp_path, refused, convert, names):
    versions = [filled({"other": 1}), TENSORS]
    contents = [formats.pickled(tmp_path / "m", tensors).read_bytes() for tensors in versions]
    archive = tar_of(tmp_path / "a", *zip(names, contents, [tarfile.REGTYPE] * 2, strict=True))
    message = refused(archive)
    assert "several checkpoints" in message
    for listed, tensors in zip(message.splitlines()[1:], versions, strict=True):
        assert_same(convert(listed.strip()), tensors)
