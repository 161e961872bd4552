"""What may be written where: subfolders, dry runs, rivals and a changing working directory."""

import errno
import os
from pathlib import Path

import pytest
from support import formats
from support.arrays import assert_same, filled, load
from support.failures import contents, failing_at, os_error

import lightconv
from lightconv.writer.destination import Destination, stage_side_file

TENSORS = filled({"a": 200, "b": 200})


def install(folder, files, earlier=()):
    destination = Destination(folder, force=True)
    with destination.workspace as workspace:
        staged = workspace.folder() / "staged"
        staged.mkdir()
        for name, content in files.items():
            stage_side_file(staged / name, content, folder)
        destination.install(staged, {*files, *earlier})


def test_side_files_in_subfolders_come_and_go(tmp_path):
    folder = tmp_path / "folder"
    first = {"pool/config.json": b"1", "dense/deep/config.json": b"2"}
    install(folder, first)
    (folder / "pool" / "notes.txt").write_bytes(b"mine")
    install(folder, {"pool/config.json": b"3", "norm/config.json": b"4"}, earlier=first)
    assert contents(folder) == {
        "pool": None,
        "pool/config.json": b"3",
        "pool/notes.txt": b"mine",
        "norm": None,
        "norm/config.json": b"4",
    }


@pytest.mark.parametrize("call", range(3))
def test_a_failure_restores_subfolders(tmp_path, monkeypatch, call):
    folder = tmp_path / "folder"
    install(folder, {"old/config.json": b"1"})
    failing_at(monkeypatch, os, "replace", call, os_error(errno.EIO))
    with pytest.raises(lightconv.OutputError):
        install(folder, {"a/config.json": b"2", "b/config.json": b"3"}, ["old/config.json"])
    assert contents(folder) == {"old": None, "old/config.json": b"1"}


def test_a_file_in_a_subfolders_place_is_refused(tmp_path):
    (tmp_path / "pool").write_bytes(b"mine")
    with pytest.raises(lightconv.OutputError, match="is not a folder"):
        install(tmp_path, {"pool/config.json": b"1"})
    assert contents(tmp_path) == {"pool": b"mine"}


def test_an_earlier_name_cannot_reach_outside(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "precious").write_bytes(b"mine")
    with pytest.raises(lightconv.OutputError, match="outside"):
        install(tmp_path / "folder", {}, earlier=["../precious"])
    assert (tmp_path / "precious").read_bytes() == b"mine"


def test_a_dry_run_accepts_an_existing_output_and_works_elsewhere(out, cache):
    out.write_bytes(b"old")
    destination = Destination(out, force=False, dry_run=True)
    with destination.workspace as workspace:
        destination.check((), ())
        destination.require_space(1)
        assert workspace.folder().parent == cache
        assert contents(out.parent) == {out.name: b"old"}


def test_the_loser_of_two_runs_to_a_new_folder_is_told_so(checkpoint, out):
    folder = out.with_name("folder")

    def rival_finishes(*_):
        folder.mkdir(exist_ok=True)
        (folder / "model.safetensors").write_bytes(b"theirs")

    with pytest.raises(lightconv.OutputError, match="already exists: another run"):
        lightconv.convert(checkpoint(TENSORS), folder, progress=rival_finishes)
    assert contents(out.parent) == {"folder": None, "folder/model.safetensors": b"theirs"}


def test_two_forced_runs_leave_one_models_files(tmp_path, out, monkeypatch):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        formats.safetensors(tmp_path / name / "model.safetensors", TENSORS)
        (tmp_path / name / "config.json").write_text("{}")
        (tmp_path / name / f"{name}.txt").write_text(name)
    folder = out.with_name("folder")
    lightconv.convert(tmp_path / "first", folder)
    require_space = Destination.require_space

    def rival_comes_between_planning_and_writing(destination, needed):
        monkeypatch.setattr(Destination, "require_space", require_space)
        with pytest.raises(lightconv.OutputError, match="another lightconv is writing"):
            lightconv.convert(tmp_path / "second", folder, force=True)

    monkeypatch.setattr(Destination, "require_space", rival_comes_between_planning_and_writing)
    lightconv.convert(tmp_path / "first", folder, force=True)
    assert sorted(contents(folder)) == ["config.json", "first.txt", "model.safetensors"]


@pytest.mark.parametrize("name", ["out.safetensors", "new", "existing"])
def test_the_working_directory_may_change_midway(tmp_path, out, checkpoint, monkeypatch, name):
    checkpoint(TENSORS)
    (tmp_path / "existing").mkdir()
    monkeypatch.chdir(tmp_path)
    report = lightconv.convert(
        "ckpt", name, max_shard_size=1000, progress=lambda *_: os.chdir(out.parent)
    )
    assert_same(load(tmp_path / name), TENSORS)
    assert report.source == "ckpt"
    assert report.output == name
    assert not any(Path(file).is_absolute() for file in report.files)
    assert not list(tmp_path.rglob(".lightconv*"))
    assert not contents(out.parent)
