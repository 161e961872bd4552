"""Workers fill tiles together, and a tile's memory is reused only once it has been written."""

import time

import numpy as np
import pytest
from support.arrays import assert_same, values

from lightconv.core.dtypes import BY_NAME
from lightconv.engine.tiled import TileMemory
from lightconv.errors import OutputError
from lightconv.storage.disk import DiskFile

BYTE = BY_NAME["uint8"]
TRANSPOSE = '[[rule]]\nmatch = "{name}"\nto = "{name}"\npermute = [1, 0]'


def must_wait(place):
    return next(place.wait(), None) is not None


def test_a_tile_waits_for_every_earlier_one_that_it_overlaps():
    memory = TileMemory(256)
    first, second = (memory.place((128,), BYTE, 1) for _ in range(2))
    assert not np.shares_memory(first.array, second.array)
    assert not must_wait(second)

    large = memory.place((256,), BYTE, 1)
    first.vacated.set()
    assert must_wait(large)
    second.vacated.set()
    assert not must_wait(large)


@pytest.mark.parametrize("threads", [2, 5])
def test_a_slow_write_is_not_overtaken(checkpoint, recipe, convert, monkeypatch, threads):
    write = DiskFile.write

    def slow_write(*arguments):
        time.sleep(0.01)
        write(*arguments)

    monkeypatch.setattr(DiskFile, "write", slow_write)
    shapes = [(1500, 1100), (300, 200), (64, 20000), (700, 500), (20000, 64)]
    arrays = {f"w{number}": values(shape, seed=number) for number, shape in enumerate(shapes)}
    found = convert(
        checkpoint(arrays), recipe=recipe(TRANSPOSE), max_memory="3MiB", threads=threads
    )
    assert_same(found, {name: array.T for name, array in arrays.items()})


def test_a_failed_write_releases_the_workers_that_wait(checkpoint, recipe, convert, monkeypatch):
    def failing_write(_, offsets, data):
        if offsets[0]:  # Not the header.
            time.sleep(0.1)
            raise OutputError("the disk is gone")

    monkeypatch.setattr(DiskFile, "write", failing_write)
    source = checkpoint({"w": values((1500, 1100))})
    with pytest.raises(OutputError, match="the disk is gone"):
        convert(source, recipe=recipe(TRANSPOSE), max_memory="2MiB", threads=4)
