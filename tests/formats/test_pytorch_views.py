"""Views of one storage give the right values, and cost no more than the storage and themselves."""

import random
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support import torch_files
from support.arrays import assert_same
from support.engines import MemoryBlob, Model, assert_same_bits

from lightconv.core.dtypes import BY_NAME
from lightconv.core.expression import stored
from lightconv.core.tensor import Span
from lightconv.engine.schedule import read_arrays
from lightconv.formats.pytorch import strides
from lightconv.formats.pytorch.records import Storage, Strided

FLAT = np.arange(1 << 20, dtype="int32")


def placed(owner, views, scratch):
    """The blob that holds `owner`, and a tensor for each of its views."""
    blob, dtype, size = MemoryBlob(), BY_NAME[owner.dtype.name], owner.itemsize
    blob.content += b"pad" + owner.tobytes()
    gatherer = strides.Gatherer(Span(blob, 3, owner.nbytes), lambda: scratch)
    storage = Storage("0", dtype, owner.size)
    tensors = []
    for view in views:
        offset = (view.ctypes.data - owner.ctypes.data) // size
        steps = tuple(step // size for step in view.strides)
        strided = Strided(storage, dtype, offset, view.shape, steps)
        tensors.append(strides.place("w", strided, gatherer, big_endian=False))
    return blob, tensors


def read(owner, views, scratch):
    """Require the right values, and return the blob that they were read from."""
    blob, tensors = placed(owner, views, scratch)
    found = read_arrays(Model(scratch).engine(), list(map(stored, tensors)))
    for array, view in zip(found, views, strict=True):
        assert_same_bits(array, view)
    return blob


FAMILIES = {
    "blocks of columns": lambda: np.split(FLAT.reshape(512, -1), 128, axis=1),
    "transposed blocks": lambda: [part.T for part in np.split(FLAT.reshape(512, -1), 128, axis=1)],
    "columns of a tall matrix": lambda: list(FLAT.reshape(-1, 128).T),
    "interleaved": lambda: [FLAT[start::256] for start in range(256)],
    "within a flat buffer": lambda: np.split(FLAT[77:1_000_077].reshape(500, -1), 200, axis=1),
    "of three axes": lambda: np.split(FLAT.reshape(4, 128, -1)[:, :100], 128, axis=2),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_narrow_views_read_their_storage_a_few_times(tmp_path, family):
    blob = read(FLAT, FAMILIES[family](), tmp_path)
    assert blob.bytes_read < 8 * FLAT.nbytes
    assert len(blob.reads) < 8 * FLAT.nbytes // 4096


def test_a_view_that_overlaps_itself_is_read_in_long_runs(tmp_path):
    view = as_strided(FLAT, [2] * 18, [4 * (20_000 + axis) for axis in range(18)])
    assert len(read(FLAT, [view], tmp_path).reads) < 100


def test_a_few_views_need_no_scratch_file(tmp_path):
    matrix = FLAT.reshape(512, -1)
    blob = read(FLAT, [matrix[:, :9], matrix[:, 9:99]], tmp_path / "absent")
    assert blob.bytes_read == matrix[:, :99].nbytes


@pytest.mark.parametrize("seed", range(40))
def test_any_views_of_one_storage_in_small_steps(tmp_path, monkeypatch, seed):
    small = {"CHUNK": 256, "_READ_COST": 32, "_NARROW": 64, "_MANY_ROWS": 2, "_TILE": 512}
    small |= {"_TILE_ROWS": 4, "_LOOP_COST": 9 * seed, "_SMALL": 512}
    for name, value in small.items():
        monkeypatch.setattr(strides, name, value)
    rng = random.Random(seed)
    owner = np.arange(3000).astype(rng.choice(["uint8", "int16", "float32", "complex128"]))
    pitch, views = rng.randrange(3, 60), []
    while len(views) < 30:
        shape = [rng.choice([1, 2, 3, 7, 40]) for _ in range(rng.randrange(1, 4))]
        steps = [rng.choice([0, 1, 1, 2, pitch, pitch, 7 * pitch]) for _ in shape]
        room = owner.size - sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
        if room > 0:
            start = rng.choice([rng.randrange(room), room - 1])
            views.append(as_strided(owner[start:], shape, [n * owner.itemsize for n in steps]))
    read(owner, views, tmp_path)


@pytest.mark.parametrize("row", [1, 100, 1 << 20])
def test_an_expanded_tensor_is_never_held_whole(tmp_path, row):
    view = np.broadcast_to(FLAT[:row], ((1 << 24) // row, row))
    _, (tensor,) = placed(FLAT, [view], tmp_path)
    tracemalloc.start()
    try:
        assert sum(map(len, tensor.boxes[0].payload())) == view.nbytes
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("write", [torch_files.zipped, torch_files.older])
def test_columns_convert_and_leave_no_scratch_file(tmp_path, convert, write):
    tensors = {f"w{n}": part for n, part in enumerate(FAMILIES["blocks of columns"]())}
    assert_same(convert(write(tmp_path / "m.pt", tensors)), tensors)
