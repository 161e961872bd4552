"""The process that runs h5py: what it imports, what disturbs it, and what is said when it ends."""

import os
import subprocess
import sys
import time
from contextlib import closing

import pytest
from support import keras_files, process
from support.arrays import values

import lightconv
from lightconv.errors import DamagedError, SourceError
from lightconv.formats.keras import hdf5_library
from lightconv.storage import system
from lightconv.storage.local import LocalFile

ARRAY = values((6,))
LEAVE_A_MARK = "open(__file__ + '.ran', 'w').close()"

# A program that survives Ctrl-C, as a notebook does, and gets one in the middle of an answer.
INTERRUPTED_PROGRAM = """
import signal, sys, time
from lightconv.formats.keras.hdf5_library import Library
from lightconv.storage.local import LocalFile

arrived = []
signal.signal(signal.SIGINT, lambda *_: arrived.append(True))

def take(entry):
    if not arrived:
        print("listing", flush=True)
    while not arrived:
        time.sleep(0.01)

Library().list_entries(LocalFile(sys.argv[1]), take)
"""


@pytest.fixture
def model(tmp_path):
    return keras_files.plain(tmp_path / "model.h5", {"w": ARRAY}, compression="gzip")


@pytest.fixture
def library():
    with closing(hdf5_library.Library()) as library:
        yield library


@pytest.fixture
def on_opening(tmp_path, monkeypatch):
    """Has the worker run a statement before it opens a file, and gives each step a second."""

    def alter(statement):
        source = hdf5_library._WORKER.read_text("utf-8")
        opening = 'file = OpenFile(request["size"])'
        source = source.replace(opening, f"{statement}\n{' ' * 16}{opening}")
        source = source.replace("_MEMORY = ", "_PROCESSOR_SECONDS = _WALL_SECONDS = 1\n_MEMORY = ")
        (tmp_path / "worker.py").write_text(source, "utf-8")
        monkeypatch.setattr(hdf5_library, "_WORKER", tmp_path / "worker.py")

    return alter


@pytest.fixture
def on_start_up(tmp_path, monkeypatch):
    """Has Python run some code before the worker, as it does a `sitecustomize`."""

    def alter(code):
        launcher = tmp_path / "launcher.py"
        run_worker = f"runpy.run_path({str(hdf5_library._WORKER)!r}, run_name='__main__')"
        launcher.write_text(f"import os, runpy, sys\n{code}\n{run_worker}", "utf-8")
        monkeypatch.setattr(hdf5_library, "_WORKER", launcher)

    return alter


def read(library, model):
    return library.read(LocalFile(model), "w", (0,), ARRAY.shape)


@pytest.mark.parametrize(
    "fault",
    [
        "os.abort()",
        "faulthandler._read_null()",
        "while True: pass",
        "while True: ParentFile(1).read(1)",
    ],
)
def test_a_crash_or_a_loop_in_the_library_is_damage(model, library, on_opening, fault):
    on_opening(fault)
    with pytest.raises(DamagedError, match="crashed on it, or made no progress"):
        read(library, model)


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ("os.kill(os.getpid(), 9)", "(signal|status) 9. Another program stopped it"),
        ("os.kill(os.getpid(), signal.SIGTERM)", "(signal|status) 15. Another program stopped it"),
        ("raise MemoryError", "ran out of memory"),
    ],
    ids=["killed", "terminated", "no memory"],
)
def test_what_the_file_did_not_cause_is_not_damage(model, library, on_opening, event, cause):
    on_opening(event)
    with pytest.raises(SourceError, match=cause) as raised:
        read(library, model)
    assert "damaged" not in str(raised.value)


def test_a_child_that_was_killed_while_idle_is_replaced(model, library):
    read(library, model)
    library._child._process.kill()
    library._child._process.wait()
    assert read(library, model) == ARRAY.tobytes()


def test_every_child_ends_with_close(model, monkeypatch):
    start, started = hdf5_library._start_worker, []

    def recorded():
        started.append(start())
        return started[-1]

    monkeypatch.setattr(hdf5_library, "_start_worker", recorded)
    with lightconv.open(model) as opened:
        opened["w"].numpy()
        assert started[-1].poll() is None
    assert all(child.poll() is not None for child in started)


def test_a_slow_disk_does_not_count_against_the_child(model, library, on_opening, monkeypatch):
    read_at, delays = system.read_at, [1.5]

    def slow_at_first(*arguments):
        time.sleep(delays.pop() if delays else 0)
        return read_at(*arguments)

    on_opening("pass")
    monkeypatch.setattr(system, "read_at", slow_at_first)
    assert read(library, model) == ARRAY.tobytes()


def test_ctrl_c_does_not_reach_the_child(tmp_path):
    # More entries than a pipe holds, so the child cannot have finished.
    many = keras_files.plain(tmp_path / "many.h5", {f"w{n}": ARRAY for n in range(1000)})
    command = [sys.executable, "-c", INTERRUPTED_PROGRAM, many]
    with process.in_own_terminal(command, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        process.signal_terminal(program, "SIGINT")
        assert program.wait(60) == 0


@pytest.mark.parametrize(
    "code",
    [
        "print('{\"kind\": \"done\"}', 'half a line', sep='\\n', end='', flush=True)",
        "sys.addaudithook(lambda event, _: event == 'import' and os.write(1, b'importing'))",
    ],
    ids=["before the worker", "during imports"],
)
def test_what_is_printed_is_no_answer(model, library, on_start_up, code):
    on_start_up(code)
    assert read(library, model) == ARRAY.tobytes()


def test_a_warning_is_no_damage(model, library, on_opening, monkeypatch):
    on_opening("import warnings; warnings.warn('old', DeprecationWarning)")
    monkeypatch.setenv("PYTHONWARNINGS", "error")
    assert read(library, model) == ARRAY.tobytes()


def test_a_broken_h5py_is_not_called_absent(model, library, tmp_path, monkeypatch):
    (tmp_path / "h5py.py").write_text("raise ImportError('DLL load failed')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SourceError, match=r"could not be started .*ImportError: DLL load failed"):
        read(library, model)


def test_a_python_that_does_not_start(model, library, on_start_up):
    on_start_up("sys.exit(7)")
    with pytest.raises(SourceError, match=r"could not be started .*ended with status 7"):
        read(library, model)


def test_the_child_imports_nothing_from_the_working_folder(model, library, tmp_path, monkeypatch):
    for name in ("h5py", "json", "sitecustomize"):
        (tmp_path / f"{name}.py").write_text(LEAVE_A_MARK)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", ".", str(tmp_path), *sys.path])
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([".", str(tmp_path)]))
    assert read(library, model) == ARRAY.tobytes()
    assert not list(tmp_path.glob("*.ran"))


def test_python_m_imports_nothing_from_the_working_folder(model, tmp_path, out):
    for name in ("h5py", "numpy", "argparse", "json"):
        (tmp_path / f"{name}.py").write_text(LEAVE_A_MARK)
    process.run(model.name, out, cwd=tmp_path, check=True)
    assert not list(tmp_path.glob("*.ran"))


def test_dependencies_beside_lightconv_are_found(model, library, tmp_path, monkeypatch):
    (tmp_path / "h5py.py").write_text("raise ImportError('the one beside lightconv')")
    monkeypatch.setattr(hdf5_library, "_INSTALLATION", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SourceError, match="the one beside lightconv"):
        read(library, model)
