"""Workers fill tiles together, and a tile's memory is reused only once it has been drained."""

import time

import numpy as np
import pytest
from support.arrays import assert_same, values

from lightconv.engine.buffers import Buffers
from lightconv.engine.job import Budget
from lightconv.engine.permuting import Staging
from lightconv.engine.tile_memory import TileMemory
from lightconv.engine.tiling import Region
from lightconv.errors import OutputError
from lightconv.storage.disk import DiskFile

TRANSPOSE = '[[rule]]\nmatch = "{name}"\nto = "{name}"\npermute = [1, 0]'


def tile_of(memory, length, fills=1):
    staging = Staging((length,), 0, np.dtype("u1"))
    return memory.next_tile(Region.whole((length,)), staging, fills=fills, drains=1)


def fills(tile):
    """Whether it can be filled without waiting. If so, that is done."""
    return next(tile.fill(tile.region, lambda target: None), None) is None


def drains(tile):
    return next(tile.drain(tile.region, lambda values: None, Buffers()), None) is None


def test_a_tile_waits_for_every_earlier_one_that_it_overlaps():
    memory = TileMemory(Budget(threads=2, chunk=16, tile=128))
    first, second = tile_of(memory, 128), tile_of(memory, 128)
    assert not np.shares_memory(first.array, second.array)
    assert fills(first)
    assert fills(second)

    large, small = tile_of(memory, 256), tile_of(memory, 8)
    assert drains(first)
    assert not fills(large)
    assert drains(second)
    assert fills(large)
    assert not fills(small)
    assert drains(large)
    assert fills(small)


def test_a_small_tile_takes_the_slot_that_is_free():
    memory = TileMemory(Budget(threads=2, chunk=16, tile=128))
    assert fills(tile_of(memory, 128))  # It is never drained.
    for _ in range(3):
        tile = tile_of(memory, 128)
        assert fills(tile)
        assert drains(tile)


def test_a_tile_is_drained_only_after_its_last_fill():
    tile = tile_of(TileMemory(Budget(threads=2, chunk=16, tile=128)), 256, fills=2)
    assert fills(tile)
    assert not drains(tile)
    assert fills(tile)
    assert drains(tile)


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
    def failing_write(_, offsets, *rest):
        if offsets[0]:  # Not the header.
            time.sleep(0.1)
            raise OutputError("the disk is gone")

    monkeypatch.setattr(DiskFile, "write", failing_write)
    source = checkpoint({"w": values((1500, 1100))})
    with pytest.raises(OutputError, match="the disk is gone"):
        convert(source, recipe=recipe(TRANSPOSE), max_memory="2MiB", threads=4)
