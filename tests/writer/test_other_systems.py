"""Windows, macOS and network drives, each by a stand-in for the system call that differs."""

import errno
import io
import os
import shutil
import stat
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import formats
from support.arrays import assert_same, filled, load
from support.failures import contents, os_error
from support.systems import windows_lacks

import lightconv
from lightconv.cli import console
from lightconv.storage import disk, system

TENSORS = filled({"a": 200, "b": 200})
OTHERS = filled({"c": 3})


def pretend(monkeypatch, platform):
    """Only lightconv is deceived. Locks stay this machine's own."""
    monkeypatch.setattr(system, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(system, "try_lock", lambda file: True)


def refuse_as_windows(monkeypatch, open_file=None):
    """An open file cannot be moved, replaced or removed. A read-only one can only be moved."""
    replace, unlink = os.replace, os.unlink

    def require_removable(path, dir_fd=None):
        try:
            mode = os.lstat(path, dir_fd=dir_fd).st_mode
        except FileNotFoundError:
            return
        if path == open_file or not mode & stat.S_IWUSR:
            raise os_error(errno.EACCES)

    def windows_replace(origin, target):
        if origin == open_file:
            raise os_error(errno.EACCES)
        require_removable(target)
        replace(origin, target)

    def windows_unlink(path, *, dir_fd=None):
        require_removable(path, dir_fd)
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "replace", windows_replace)
    monkeypatch.setattr(os, "unlink", windows_unlink)


@pytest.mark.parametrize("name", ["out.safetensors", "existing"])
def test_attribute_files_that_macos_adds(checkpoint, out, monkeypatch, name):
    replace = os.replace

    def attributes_of(path):
        return Path(path).with_name(f"._{Path(path).name}")

    def create(path, mode):
        attributes_of(path).touch()
        return io.FileIO(path, mode)

    def replace_with_attributes(origin, target):
        replace(origin, target)
        if attributes_of(origin).exists():
            replace(attributes_of(origin), attributes_of(target))

    out.with_name("existing").mkdir()
    (out.with_name("existing") / ".DS_Store").touch()
    monkeypatch.setattr(disk, "FileIO", create)
    monkeypatch.setattr(os, "replace", replace_with_attributes)
    report = lightconv.convert(checkpoint(TENSORS), out.with_name(name))
    assert_same(load(Path(report.files[0])), TENSORS)


@pytest.mark.parametrize("name", ["desktop.ini", "Thumbs.db"])
def test_a_folder_that_only_explorer_wrote_to_is_empty(checkpoint, out, name):
    (out.parent / name).touch()
    lightconv.convert(checkpoint(TENSORS), out.parent)
    assert_same(load(out.parent), TENSORS)


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_a_source_that_is_tagged_while_it_is_read(tmp_path, monkeypatch, platform):
    source = formats.safetensors(tmp_path / "m", TENSORS)
    monkeypatch.setattr(system, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(system, "at_any_length", Path)
    with lightconv.open(source) as opened:
        time.sleep(0.02)  # File times advance in ticks of a few milliseconds.
        source.chmod(0o444)  # Like an extended attribute, this moves only st_ctime.
        assert_same({name: tensor.numpy() for name, tensor in opened.items()}, TENSORS)


def test_a_drive_that_numbers_every_file_zero(tmp_path, out, cli, monkeypatch):
    real_stat = Path.stat

    def stat_without_inode(path, **settings):
        status = real_stat(path, **settings)
        if path.suffix != ".safetensors":
            return status
        fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
        return SimpleNamespace(**fields | {"st_ino": 0})

    source = formats.safetensors(tmp_path / "source.safetensors", TENSORS)
    out.write_bytes(b"old")
    monkeypatch.setattr(Path, "stat", stat_without_inode)
    assert cli(source, out, "--force").status == 0
    assert_same(load(out), TENSORS)
    same_file = tmp_path / ".." / tmp_path.name / source.name
    assert "is a file of the source" in cli(source, same_file, "--force").stderr


@pytest.mark.parametrize("name", ["out.safetensors", "folder"])
def test_read_only_weights_are_replaced_on_windows(checkpoint, out, monkeypatch, name):
    output = out.with_name(name)
    (weights,) = lightconv.convert(checkpoint(OTHERS), output).files
    os.chmod(weights, 0o444)
    refuse_as_windows(monkeypatch)
    lightconv.convert(checkpoint(TENSORS), output, force=True)
    assert_same(load(output), TENSORS)
    assert not list(out.parent.rglob(".lightconv*"))


def test_an_open_shard_on_windows_keeps_the_old_model(checkpoint, out, refused, monkeypatch):
    folder = out.with_name("folder")
    lightconv.convert(checkpoint(TENSORS), folder, max_shard_size=1000)
    refuse_as_windows(monkeypatch, open_file=folder / "model-00002-of-00002.safetensors")
    assert "cannot write" in refused(checkpoint(OTHERS), "--force", output=folder)
    assert_same(load(folder), TENSORS)


def test_windows_does_not_write_the_output_twice(checkpoint, convert, monkeypatch):
    zeros_written = []

    class WindowsFile(io.FileIO):
        def truncate(self, size):
            zeros_written.append(size)
            return super().truncate(size)

    monkeypatch.delattr(os, "posix_fallocate", raising=False)
    monkeypatch.setattr(disk, "FileIO", WindowsFile)
    assert_same(convert(checkpoint(TENSORS)), TENSORS)
    assert sum(zeros_written) == 0


@windows_lacks("fcntl to stand in for that of macOS")
@pytest.mark.parametrize("is_supported", [True, False])
def test_macos_flushes_the_drive_where_it_can(checkpoint, convert, out, monkeypatch, is_supported):
    import fcntl

    flushed, synced = [], []

    def control(descriptor, command):
        assert command == fcntl.F_FULLFSYNC
        if not is_supported:
            raise os_error(errno.ENOTSUP)
        flushed.append(os.fstat(descriptor).st_ino)

    pretend(monkeypatch, "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    convert(checkpoint(TENSORS))
    made_durable = flushed if is_supported else synced
    assert out.stat().st_ino in made_durable
    assert out.parent.stat().st_ino in made_durable


def test_a_wrong_figure_of_free_space_can_be_overruled(checkpoint, convert, refused, monkeypatch):
    wrapped = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: wrapped)
    assert "LIGHTCONV_SKIP_SPACE_CHECK=1" in refused(checkpoint(TENSORS))
    monkeypatch.setenv("LIGHTCONV_SKIP_SPACE_CHECK", "1")
    assert_same(convert(checkpoint(TENSORS)), TENSORS)


def test_a_closed_pipe_on_windows_is_no_error(tmp_path, monkeypatch):
    class ClosedPipe(io.TextIOWrapper):
        def writelines(self, lines):
            raise os_error(errno.EINVAL)

    with ClosedPipe((tmp_path / "pipe").open("wb")) as pipe:
        pretended = SimpleNamespace(platform="linux", stdout=pipe)
        monkeypatch.setattr(console, "sys", pretended)
        with pytest.raises(lightconv.OutputError, match="cannot write to stdout"):
            console.show(["line"])
        pretended.platform = "win32"
        console.show(["line"])


def test_verify_works_in_the_cache_if_the_outputs_folder_refuses(tmp_path, out, cache, monkeypatch):
    formats.bundle(tmp_path / "tree" / "m", TENSORS)
    archive = shutil.make_archive(str(tmp_path / "zoo"), "gztar", tmp_path / "tree")
    lightconv.convert(archive, out)
    mkdir = Path.mkdir

    def mkdir_elsewhere(path, *arguments, **settings):
        if path.parent == out.parent:
            raise os_error(errno.EACCES)
        mkdir(path, *arguments, **settings)

    monkeypatch.setattr(os, "access", lambda *_: True)
    monkeypatch.setattr(Path, "mkdir", mkdir_elsewhere)
    assert lightconv.verify(archive, out).compared == len(TENSORS)
    assert list(out.parent.iterdir()) == [out]
    assert not contents(cache)
