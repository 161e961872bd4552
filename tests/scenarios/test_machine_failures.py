"""Whatever happens to the machine, OUTPUT is the old one or a whole new one."""

import errno
import itertools
import json
import os
import random
import shutil
import subprocess
import threading
import time
from importlib import import_module

import pytest
from support import formats, process
from support.arrays import assert_same, filled, load
from support.failures import contents, failing_at, os_error
from support.systems import IS_WINDOWS, windows_lacks

import lightconv
from lightconv.engine import readers
from lightconv.storage import system

TENSORS = filled({"a/kernel": (200, 300), "b/kernel": (300, 200), "b/bias": 200})
SLOWLY = ("--force", "--recipe", "torch", "--max-memory", "1MiB", "--threads", "2")


@pytest.mark.parametrize(
    ("owner", "name", "code"),
    [
        (system, "write_at", errno.ENOSPC),
        (system, "reserve", errno.ENOSPC),
        (system, "read_at", errno.EIO),
        (os, "replace", errno.EACCES),
    ],
    ids=["write", "reserve", "read", "rename"],
)
def test_every_call_may_fail(write, cli, out, monkeypatch, owner, name, code):
    source = write(TENSORS)
    out.write_bytes(b"old")
    for call in itertools.count():
        with monkeypatch.context() as patch:
            reached = failing_at(patch, owner, name, call, os_error(code))
            status, _, stderr = cli(source, out, "--force")
        if not reached:
            break
        assert status == 1
        assert contents(out.parent) == {out.name: b"old"}
        assert os.strerror(code) in stderr
        assert ("model" if name == "read_at" else out.name) in stderr
    assert call > 0
    assert status == 0


def test_a_failing_fsync(checkpoint, refused, monkeypatch):
    failing_at(monkeypatch, os, "fsync", 0, OSError(errno.EIO, "Input/output error"))
    assert "cannot write" in refused(checkpoint(TENSORS))


def test_a_folder_that_cannot_be_written(checkpoint, refused, monkeypatch):
    source = checkpoint(TENSORS)
    failing_at(
        monkeypatch, type(source), "mkdir", 0, PermissionError(errno.EACCES, "Permission denied")
    )
    assert "Choose a folder you can write to" in refused(source)


def test_an_output_that_cannot_fit_is_refused_first(checkpoint, refused, out, monkeypatch):
    usage = shutil.disk_usage(out.parent)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    reached = failing_at(monkeypatch, system, "reserve", 0, AssertionError)
    assert "KiB of disk space" in refused(checkpoint(TENSORS))
    assert not reached


def test_short_reads_and_writes(checkpoint, convert, monkeypatch):
    read_at, write_at = system.read_at, system.write_at
    monkeypatch.setattr(system, "read_at", lambda file, data, at: read_at(file, data[:999], at))
    monkeypatch.setattr(system, "write_at", lambda file, data, at: write_at(file, data[:777], at))
    assert_same(convert(checkpoint(TENSORS)), TENSORS)


@pytest.mark.parametrize("error", [RuntimeError("bug"), MemoryError()], ids=repr)
@pytest.mark.parametrize("call", [0, 3, 9])
def test_a_failing_worker(checkpoint, cli, out, monkeypatch, error, call):
    failing_at(monkeypatch, readers, "normalise", call, error)
    threads = threading.active_count()
    status, _, stderr = cli(checkpoint(TENSORS), out, *SLOWLY)
    assert status == 1
    assert len(stderr.splitlines()) == 1
    assert not contents(out.parent)
    assert threading.active_count() == threads


def test_two_runs_aimed_at_one_output(checkpoint, out):
    source, refusals = checkpoint(TENSORS), []

    def second_run(*_):
        if not refusals:
            refusals.append(process.run(source, out, "--force", text=True))

    lightconv.convert(source, out, progress=second_run)
    assert refusals[0].returncode == 1
    assert "another lightconv is writing" in refusals[0].stderr
    assert_same(load(out), TENSORS)


def test_a_file_that_appears_meanwhile_is_not_replaced(checkpoint, out):
    with pytest.raises(lightconv.OutputError, match="already exists"):
        lightconv.convert(checkpoint(TENSORS), out, progress=lambda *_: out.write_bytes(b"theirs"))
    assert out.read_bytes() == b"theirs"


def wait_until_writing(child, folder):
    while child.poll() is None and not any("staged" in names for _, names, _ in os.walk(folder)):
        time.sleep(0.001)


@pytest.mark.parametrize("name", process.TERMINAL_SIGNALS)
def test_signals(tmp_path, out, name):
    # With this little memory the job would take minutes, so the signal is what ends it.
    source = formats.graph_of(
        tmp_path / "g", [formats.constant("w", TENSORS["b/bias"][:1], typed=True, shape=(1 << 26,))]
    )
    out.write_bytes(b"old")
    with process.in_own_terminal(
        [*process.COMMAND, source, out, "--force", "--json", "--max-memory", "64"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as child:
        wait_until_writing(child, out.parent)
        process.signal_terminal(child, name)
        stdout, _ = child.communicate(timeout=60)
    assert child.returncode == 130
    assert json.loads(stdout)["error"]["kind"] == "interrupted"
    assert contents(out.parent) == {out.name: b"old"}


@windows_lacks("limit on open files to set")
@pytest.mark.parametrize("most_open", [5, 6])
def test_too_few_open_files(checkpoint, out, most_open):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_open, most_open))

    tensors = filled({f"w{number}": 70_000 for number in range(30)})
    done = process.run(
        checkpoint(tensors, shards=30), out, "--threads", 4, preexec_fn=limit, text=True
    )
    # Whether the limit is reached may depend on how the threads take turns.
    if done.returncode == 0:
        assert_same(load(out), tensors)
        out.unlink()
    else:
        assert "ulimit -n" in done.stderr
    assert not contents(out.parent)


@pytest.mark.parametrize("name", ["out.safetensors", "folder"])
def test_killed_at_random_moments(tmp_path, out, name):
    output, generator = out.with_name(name), random.Random(0)
    versions = [TENSORS, {name: -array for name, array in TENSORS.items()}]
    old, new = (formats.bundle(tmp_path / str(n), tensors) for n, tensors in enumerate(versions))
    for _ in range(int(os.environ.get("LIGHTCONV_KILLS", 6))):
        lightconv.convert(old, output, force=True, max_shard_size=1000)
        assert not list(out.parent.rglob(".lightconv*"))
        command = [*process.COMMAND, new, output, "--force", "--quiet", "--max-shard-size", "1000"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            wait_until_writing(child, out.parent)
            time.sleep(generator.random() ** 2 * 0.03)
            child.kill()
            child.communicate()  # On Windows that was a launcher, and Python ends just after it.
        if (
            output.is_file()
            or name != "folder"
            or (output / "model.safetensors.index.json").exists()
        ):
            found = load(output)
            assert_same(found, versions[int(found["b/bias"][0] != TENSORS["b/bias"][0])])


@windows_lacks("umask")
def test_a_new_file_gets_ordinary_permissions(checkpoint, out):
    folder = out.with_name("folder")
    for output in (out, folder):
        process.run(checkpoint(TENSORS), output, umask=0o027, check=True)
    assert out.stat().st_mode & 0o777 == 0o640
    assert folder.stat().st_mode & 0o777 == 0o750
    assert (folder / "model.safetensors").stat().st_mode & 0o777 == 0o640


def test_the_portable_paths(write, convert, monkeypatch):
    for name in (
        "preadv",
        "pwrite",
        "posix_fallocate",
        "posix_fadvise",
        "sched_getaffinity",
        "O_DIRECTORY",
    ):
        monkeypatch.delattr(os, name, raising=False)
    found = convert(write(TENSORS), recipe="torch", max_memory="1MiB", threads=2)
    assert_same(
        found,
        {name.replace("/", ".").replace("kernel", "weight"): a.T for name, a in TENSORS.items()},
    )
    assert system.usable_cores() == os.cpu_count()


def test_a_file_system_without_locks(checkpoint, convert, monkeypatch):
    module, name = ("msvcrt", "locking") if IS_WINDOWS else ("fcntl", "flock")
    error = os_error(errno.ENOLCK)
    reached = failing_at(monkeypatch, import_module(module), name, 0, error, keeps_failing=True)
    assert_same(convert(checkpoint(TENSORS)), TENSORS)
    assert reached
