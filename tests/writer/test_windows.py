"""The rules that only Windows has for files: open ones, reserved names and long paths."""

import os
import sys
import tarfile
from io import BytesIO
from pathlib import Path

import pytest
from support import formats
from support.arrays import assert_same, filled, load
from support.systems import only_windows

import lightconv
from lightconv.locate.folder import Folder
from lightconv.storage import system
from lightconv.storage.local import LocalStore

pytestmark = only_windows

TENSORS = filled({"a": 200, "b": 200})
OTHERS = filled({"c": 3})
MAX_PATH = 260


@pytest.mark.parametrize("name", ["out.safetensors", "folder"])
def test_a_file_that_a_scanner_has_open_is_waited_for(checkpoint, out, monkeypatch, name):
    output = out.with_name(name)
    (weights,) = lightconv.convert(checkpoint(OTHERS), output).files
    with open(weights, "rb") as scanned:
        monkeypatch.setattr(system.time, "sleep", lambda _: scanned.close())
        lightconv.convert(checkpoint(TENSORS), output, force=True)
    assert_same(load(output), TENSORS)
    assert not list(out.parent.rglob(".lightconv*"))


@pytest.mark.parametrize("name", ["out.safetensors", "folder"])
def test_a_file_that_stays_open_is_kept(checkpoint, out, refused, monkeypatch, name):
    output = out.with_name(name)
    (weights,) = lightconv.convert(checkpoint(OTHERS), output).files
    monkeypatch.setattr(system.time, "sleep", lambda _: None)
    with open(weights, "rb"):
        assert "Close any program" in refused(checkpoint(TENSORS), "--force", output=output)


@pytest.mark.parametrize("name", ["NUL", "model:v2.safetensors", "what?.safetensors", 'out"'])
def test_an_output_that_cannot_have_its_name(checkpoint, out, refused, name):
    message = refused(checkpoint(TENSORS), output=out.parent / name)
    assert "Windows allows no file named" in message


@pytest.mark.parametrize("name", ["nul", "config.json:Zone.Identifier", "config.json.", "a*/b"])
def test_a_side_file_that_cannot_have_its_name_is_left(tmp_path, out, name):
    with tarfile.open(tmp_path / "model.tar", "w") as archive:
        archive.add(formats.safetensors(tmp_path / "m", TENSORS), "model.safetensors")
        for side_file in ("config.json", name):
            member = tarfile.TarInfo(side_file)
            member.size = 2
            archive.addfile(member, BytesIO(b"{}"))
    report = lightconv.convert(tmp_path / "model.tar", out.parent)
    assert f"Not carried over (Windows allows no such name): '{name}'." in report.notices
    assert sorted(os.listdir(out.parent)) == ["config.json", "model.safetensors"]


def test_two_spellings_of_an_output_share_a_lock(checkpoint, out):
    source = checkpoint(TENSORS)

    def second_run(*_):
        lightconv.convert(source, out.with_stem("OUT"))

    with pytest.raises(lightconv.OutputError, match="another lightconv is writing"):
        lightconv.convert(source, out, progress=second_run)


@pytest.mark.parametrize("name", ["out.safetensors", "out"])
def test_no_path_that_we_make_is_too_long(tmp_path, name):
    """Wine has no MAX_PATH, and Windows can be told to lift it, so the paths are watched."""
    folder = tmp_path / ("f" * (MAX_PATH - len(str(tmp_path)) - 24))
    folder.mkdir()
    source = folder / "model.ckpt"
    formats.bundle(Path(rf"\\?\{source}"), TENSORS)
    used = []

    def watch(event, arguments):
        if event in ("open", "os.mkdir", "os.rename") and str(folder) in str(arguments[0]):
            used.append(os.fspath(arguments[0]))

    sys.addaudithook(watch)
    for _ in range(2):
        lightconv.convert(source, folder / name, force=True)
    too_long = [path for path in used if len(path) >= MAX_PATH]
    assert too_long
    assert all(path.startswith("\\\\?\\") for path in too_long)
    assert_same(load(folder / name), TENSORS)


def test_a_long_path_on_a_share():
    names = "\\".join(["folder"] * 50)
    assert str(system.at_any_length(Path(rf"\\nas\share\{names}"))) == rf"\\?\UNC\nas\share\{names}"


@pytest.mark.parametrize("shard", ["C:m", "./C:m", "sub/C:m", "C:/m", "\\m"])
def test_a_drive_in_a_shards_name_leads_nowhere(tmp_path, shard):
    with pytest.raises(lightconv.SourceError, match="not in its folder"):
        Folder(LocalStore(), tmp_path).has(shard)
