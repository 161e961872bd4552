"""Peak memory on inputs several times the budget. Speed is measured in benchmarks/."""

import os
import shutil
import sys
import tarfile
import time
import tracemalloc
from functools import partial

import numpy as np
import pytest
from support import formats, process
from support.arrays import load
from support.systems import windows_lacks

import lightconv
from lightconv.storage import disk, system

pytestmark = pytest.mark.skipif(
    sys.platform == "darwin", reason="the bounds were not measured there"
)

WRITERS = formats.WRITERS | {"pickle-2": partial(formats.pickled, protocol=2)}


@pytest.fixture(scope="module")
def matrix():
    return np.arange(8192 * 4096, dtype="f4").reshape(8192, 4096) % 60_000  # 128 MiB


@pytest.fixture(autouse=True)
def free_the_disk(tmp_path, out):
    yield
    shutil.rmtree(tmp_path)
    shutil.rmtree(out.parent)


@pytest.mark.parametrize("name", WRITERS)
def test_one_large_tensor_transposed_and_cast(tmp_path, out, matrix, name):
    source = WRITERS[name](tmp_path / "m", {"e/kernel": matrix})
    done, peak, _ = process.measured(source, out, "--recipe", "torch", "--dtype", "float16")
    assert done.returncode == 0, done.stderr
    assert peak <= 100
    assert np.array_equal(load(out)["e.weight"], matrix.astype("f2").T)


@pytest.mark.parametrize(
    ("flags", "most"),
    [
        ([], 64),
        (["--recipe", "torch"], 72),
        (["--recipe", "torch", "--threads", "16"], 90),
        (["--recipe", "torch", "--max-memory", "4MiB"], 52),
    ],
    ids=str,
)
def test_the_budget_holds(checkpoint, out, matrix, flags, most):
    source = checkpoint({"e/kernel": matrix})
    for words in ([source, out, *flags], ["verify", source, out, *flags]):
        done, peak, _ = process.measured(*words)
        assert done.returncode == 0, done.stderr
        assert peak <= most


def test_matrices_joined_shifted_and_transposed(checkpoint, recipe, out, matrix):
    bias = matrix[0, :3072]
    parts = {"q": matrix[:, :1024], "k": matrix[:, 1024:2048], "v": matrix[:, 2048:3072]}
    source = checkpoint({**parts, "bias": bias})
    rules = recipe(
        '[[rule]]\nmatch = "q"\nto = "qkv"\nops = [{ concat = { axis = 1, with = ["k", "v"] } }, '
        '{ add = "bias" }, { permute = [1, 0] }]'
    )
    for words in ([source, out, "--recipe", rules], ["verify", source, out]):
        done, peak, _ = process.measured(*words)
        assert done.returncode == 0, done.stderr
        assert peak <= 80
    assert np.array_equal(load(out)["qkv"], (matrix[:, :3072] + bias).T)


@pytest.mark.parametrize("cores", [1, 96])
def test_more_cores_do_not_raise_memory(checkpoint, out, matrix, monkeypatch, cores):
    source = checkpoint({"e/kernel": matrix})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    lightconv.convert(source, recipe="torch", dry_run=True)  # So that imports are not counted.
    tracemalloc.start()
    try:
        lightconv.convert(source, out, recipe="torch")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak <= 32 << 20


def test_an_archive_into_shards(tmp_path, out, matrix):
    formats.bundle(tmp_path / "tree" / "m", {"a": matrix[:7000], "b": matrix[7000:]})
    with tarfile.open(archive := tmp_path / "zoo.tgz", "w:gz", compresslevel=0) as file:
        file.add(tmp_path / "tree", "tree")
    folder = out.with_name("folder")
    for words in ([archive, folder, "--max-shard-size", "50MB"], ["verify", archive, folder]):
        done, peak, _ = process.measured(*words)
        assert done.returncode == 0, done.stderr
        assert peak <= 64


@windows_lacks("limit on the address space to set")
def test_an_address_space_smaller_than_the_output(tmp_path, out):
    import resource

    source = formats.graph_of(
        tmp_path / "g", [formats.constant("w", np.ones(1, "f4"), typed=True, shape=(1 << 27,))]
    )
    done = process.run(
        source, out, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 29,) * 2)
    )
    assert done.returncode == 0, done.stderr
    assert out.stat().st_size > 1 << 29


def test_a_slow_disk_holds_the_writers_back(checkpoint, convert, matrix, monkeypatch):
    written, backlogs, synced, write_at = [], [], [0], system.write_at

    def slow_sync(_):
        covered = sum(written)
        time.sleep(0.05)
        backlogs.append(sum(written) - synced[-1])
        synced.append(covered)

    def counted_write(file, data, offset):
        written.append(len(data))
        return write_at(file, data, offset)

    monkeypatch.setattr(disk, "SYNC_EVERY", 4 << 20)
    monkeypatch.setattr(os, "fsync", slow_sync)
    monkeypatch.setattr(system, "write_at", counted_write)
    convert(checkpoint({"w": matrix[:4096]}), threads=2)
    assert synced[-1] > 64 << 20
    assert max(backlogs) < 20 << 20
