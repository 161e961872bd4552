import gzip
import io
import shutil
import tarfile
import zipfile

import pytest
from support import formats
from support.arrays import assert_same, filled

import lightconv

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
    inside = absolute.joinpath(*filter(None, (tmp_path / "escaped").as_posix().split("/")))
    if inside.is_relative_to(absolute):  # A Windows drive letter starts the path anew.
        assert_same(convert(inside), TENSORS)
    assert not list(tmp_path.parent.rglob("escaped"))


def test_damage_is_noticed_where_the_format_has_no_checksum(tmp_path, refused):
    content = formats.pickled(tmp_path / "m", TENSORS).read_bytes()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("m", content)
    packed = gzip.compress(tar_of(tmp_path / "t", ("m", content, tarfile.REGTYPE)).read_bytes(), 0)
    for whole in (packed, (tmp_path / "a.zip").read_bytes()):
        (tmp_path / "bad").write_bytes(whole.replace(TENSORS["b"].tobytes(), bytes(12)))
        assert "CRC" in refused(tmp_path / "bad")
