"""Replacing a model folder leaves the old model or the new one, wherever it is cut short."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import formats
from support.arrays import assert_same, filled, load
from support.failures import contents, failing_at, os_error
from support.systems import IS_WINDOWS

import lightconv

OLD = filled({"a": 200, "b": 200})
NEW = {name: -array for name, array in OLD.items()}
SHARDED = ("--max-shard-size", "1000")
HANG_UP = "SIGBREAK" if IS_WINDOWS else "SIGHUP"
MOVES = 6
"""Two shards and an index leave, and as many arrive."""

# The command, which signals itself just after it has moved or removed so many files of the model.
SIGNALLED_COMMAND = """
import os, signal, sys
import pathlib  # Python 3.10's would take the counted functions for methods.
from lightconv import cli

name, left = sys.argv.pop(1), int(sys.argv.pop(1))
if name != "kill":
    signal.signal(signal.Signals[name], signal.SIG_DFL)

def counted(function):
    def call(path, *arguments, **settings):
        global left
        function(path, *arguments, **settings)
        if not str(path).endswith(".lock"):
            left -= 1
            if left == 0 and name == "kill":
                os._exit(9)
            if left == 0:
                signal.raise_signal(signal.Signals[name])
    return call

os.replace, os.unlink = counted(os.replace), counted(os.unlink)
sys.exit(cli.main())
"""


def run_signalled(name, after, *words):
    command = [sys.executable, "-c", SIGNALLED_COMMAND, name, after, *words]
    return subprocess.run([str(word) for word in command], capture_output=True, text=True)


@pytest.fixture
def new(tmp_path):
    return formats.bundle(tmp_path / "new", NEW)


@pytest.fixture
def folder(tmp_path, out):
    """The old model in two shards, beside a file of the user's."""
    folder = out.with_name("folder")
    lightconv.convert(formats.bundle(tmp_path / "old", OLD), folder, max_shard_size=1000)
    (folder / "notes.txt").write_text("mine")
    return folder


@pytest.mark.parametrize(
    ("name", "after"),
    [("SIGINT", 1), ("SIGTERM", 3), (HANG_UP, 4), ("SIGTERM", MOVES + 1)],
)
def test_a_signal_waits_until_the_new_model_is_whole(new, folder, name, after):
    names = set(contents(folder))
    done = run_signalled(name, after, new, folder, "--force", *SHARDED)
    assert_same(load(folder), NEW)
    assert set(contents(folder)) == names
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["out.safetensors", "folder"])
def test_a_signal_just_after_the_rename_does_not_deny_the_output(new, out, name):
    output = out.with_name(name)
    done = run_signalled("SIGTERM", 1, new, output)
    assert done.returncode == 0, done.stderr
    assert_same(load(output), NEW)
    assert list(out.parent.iterdir()) == [output]


def test_a_program_gets_its_ctrl_c_once_the_model_is_whole(new, folder, monkeypatch):
    replace = os.replace

    def interrupted_replace(*paths):
        signal.raise_signal(signal.SIGINT)
        replace(*paths)

    monkeypatch.setattr(os, "replace", interrupted_replace)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            lightconv.convert(new, folder, force=True)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert_same(load(folder), NEW)


def test_a_thread_may_replace_a_model(new, folder):
    with ThreadPoolExecutor() as pool:
        pool.submit(lightconv.convert, new, folder, force=True).result()
    assert_same(load(folder), NEW)


@pytest.mark.parametrize("flags", [(), SHARDED], ids=["to one file", "to shards"])
def test_any_rename_may_fail(new, folder, cli, monkeypatch, flags):
    before = contents(folder)
    for call in itertools.count():
        with monkeypatch.context() as patch:
            reached = failing_at(patch, os, "replace", call, os_error(errno.EIO))
            outcome = cli(new, folder, "--force", *flags)
        if not reached:
            break
        assert outcome.status == 1
        assert contents(folder) == before
    assert call > 0
    assert_same(load(folder), NEW)


@pytest.mark.parametrize("call", range(1, MOVES))
def test_what_cannot_be_put_back_is_kept_for_the_next_run(new, folder, cli, monkeypatch, call):
    before = contents(folder)
    with monkeypatch.context() as patch:
        failing_at(patch, os, "replace", call, os_error(errno.EIO), keeps_failing=True)
        assert "Nothing was deleted" in cli(new, folder, "--force", *SHARDED).stderr
        cli(new, folder)  # Its clean-up cannot rename either.
    assert set(before.values()) <= set(contents(folder).values())

    assert "already exists" in cli(new, folder).stderr
    assert contents(folder) == before


@pytest.mark.parametrize("after", range(1, MOVES))
def test_the_next_run_puts_back_what_a_killed_one_moved(new, folder, cli, after):
    before = contents(folder)
    assert run_signalled("kill", after, new, folder, "--force", *SHARDED).returncode == 9
    assert not (folder / "model.safetensors.index.json").exists()

    assert "already exists" in cli(new, folder).stderr
    assert contents(folder) == before


def test_a_run_killed_after_its_last_rename_stands(new, folder, cli):
    names = set(contents(folder))
    run_signalled("kill", MOVES, new, folder, "--force", *SHARDED)
    cli(new, folder)
    assert_same(load(folder), NEW)
    assert set(contents(folder)) == names


def test_weights_that_came_after_the_kill_are_left_alone(tmp_path, new, folder, cli):
    old_files = set(contents(folder).values())
    run_signalled("kill", 4, new, folder, "--force", *SHARDED)
    theirs = formats.safetensors(tmp_path / "theirs", filled({"c": 3}))
    shutil.copy(theirs, folder / "model-00001-of-00002.safetensors")
    cli(new, folder)
    assert (folder / "model-00001-of-00002.safetensors").read_bytes() == theirs.read_bytes()
    assert old_files <= set(contents(folder).values())
