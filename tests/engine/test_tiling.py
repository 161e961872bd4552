"""What a tensor that is too large for one block still gets: long runs, checksums, empty cuts."""

from statistics import mean

import numpy as np
import pytest
from support import formats
from support.arrays import assert_same, values

import lightconv
from lightconv.storage import disk, system


def rule(steps):
    return f'[[rule]]\nmatch = "w"\nto = "w"\nops = [{steps}]'


def record_lengths(monkeypatch, name, *, only=lambda offset, length: True):
    """The list to which each call of `system.read_at` or `system.write_at` adds its length.

    Calls for which `only` is false are left out.
    """
    real, lengths = getattr(system, name), []

    def recorded(file, data, offset):
        if only(offset, len(data)):
            lengths.append(len(data))
        return real(file, data, offset)

    monkeypatch.setattr(system, name, recorded)
    return lengths


@pytest.mark.parametrize("shape", [(2048, 2048), (64, 1 << 16), (1 << 16, 64)], ids=str)
def test_a_transpose_reads_and_writes_in_long_runs(tmp_path, recipe, convert, monkeypatch, shape):
    # Whole rows or whole columns at a time would, for one of these shapes, make runs of 128 bytes.
    array = values(shape)
    source = formats.safetensors(tmp_path / "m", {"w": array})
    monkeypatch.setattr(system, "read_through_gaps", lambda *arguments: False)
    # Windows and macOS fill their cache by plain reads, which are not those of the tiles.
    monkeypatch.setattr(system, "start_reading", lambda *arguments: True)
    reads, writes = record_lengths(monkeypatch, "read_at"), record_lengths(monkeypatch, "write_at")
    rules = recipe(rule("{ permute = [1, 0] }"))
    assert_same(convert(source, recipe=rules, max_memory="4MiB", threads=1), {"w": array.T})
    assert mean(reads) >= 1024
    assert mean(writes) >= 2048
    assert sum(reads) < 1.01 * array.nbytes


def test_the_writes_of_a_transpose_begin_at_multiples_of_their_length(
    tmp_path, recipe, convert, monkeypatch
):
    array = values((8192, 1024))
    source = formats.safetensors(tmp_path / "m", {"w": array})
    aligned = record_lengths(
        monkeypatch, "write_at", only=lambda offset, length: length >= 4096 and offset % length == 0
    )
    rules = recipe(rule("{ permute = [1, 0] }"))
    assert_same(convert(source, recipe=rules, max_memory="2MiB", threads=1), {"w": array.T})
    assert sum(aligned) >= array.nbytes * 3 / 4


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2048, 2048), [1, 0]), ((8192, 2048), [1, 0]), ((3, 3, 1024, 1024), [3, 2, 0, 1])],
    ids=str,
)
def test_a_weight_of_a_usual_size_is_written_in_whole_chunks(
    tmp_path, recipe, convert, monkeypatch, shape, axes
):
    array = values(shape)
    source = formats.safetensors(tmp_path / "m", {"w": array})
    writes = record_lengths(monkeypatch, "write_at")
    found = convert(source, recipe=recipe(rule(f"{{ permute = {axes} }}")))
    assert_same(found, {"w": array.transpose(axes)})
    assert mean(writes) > 512 << 10


def test_no_half_written_row_is_sent_to_the_disk(tmp_path, recipe, convert, monkeypatch):
    array = values((16384, 1024))
    source = formats.safetensors(tmp_path / "m", {"w": array})
    writes, lacking = record_lengths(monkeypatch, "write_at"), []
    monkeypatch.setattr(disk, "_WRITE_BACK_EVERY", 1)
    monkeypatch.setattr(
        disk.DiskFile, "_write_back", lambda _, end, **how: lacking.append(end - sum(writes))
    )
    convert(source, recipe=recipe(rule("{ permute = [1, 0] }")), max_memory="4MiB", threads=1)
    assert max(lacking) <= 0


def test_long_reads_land_on_the_start_of_a_cache_line(checkpoint, convert, monkeypatch):
    addresses, read_at = [], system.read_at

    def recorded(file, data, offset):
        if len(data) == 1 << 20:
            addresses.append(np.frombuffer(data, "u1").ctypes.data)
        return read_at(file, data, offset)

    monkeypatch.setattr(system, "read_at", recorded)
    convert(checkpoint({"w": values((2048, 1024))}))
    assert {address % 64 for address in addresses} == {0}


@pytest.mark.parametrize("memory", [1, 7, 100, 1000, "8GiB"])
def test_any_memory_gives_the_same_values(checkpoint, recipe, convert, memory):
    array = values((24, 32))
    rules = recipe(rule("{ permute = [1, 0] }"))
    assert_same(convert(checkpoint({"w": array}), recipe=rules, max_memory=memory), {"w": array.T})


@pytest.mark.parametrize("before", ["", "{ permute = [1, 0] }, { reshape = [1000, 300] },"])
@pytest.mark.parametrize("axis", [0, 1])
def test_an_empty_cut_of_a_large_tensor(write, recipe, convert, axis, before):
    array = values((1000, 300))
    rules = recipe(rule(f"{before} {{ cut = {{ axis = {axis}, start = 2, stop = 2 }} }}"))
    assert_same(convert(write({"w": array}), recipe=rules), {"w": array.take([], axis)})


def zero_the_last_row(source, array):
    file = formats.data_file(source)
    file.write_bytes(file.read_bytes().replace(array[-1].tobytes(), bytes(array[-1].nbytes)))


@pytest.mark.parametrize("steps", ["", "{ permute = [1, 0] }", "{ cut = { axis = 0, stop = 2 } }"])
@pytest.mark.parametrize("writer", [formats.bundle, formats.v1])
def test_a_tensor_that_gives_a_byte_is_checked_whole(tmp_path, recipe, refused, writer, steps):
    array = values((64, 64))
    source = writer(tmp_path / "m", {"a": values(2000, seed=1), "w": array})
    zero_the_last_row(source, array)
    rules = recipe(rule(steps))
    for memory in ("4KiB", "1MiB"):
        message = refused(source, "--recipe", rules, "--include", "w", "--max-memory", memory)
        assert "'w' fails its checksum" in message.replace(",", "")


def test_verify_checks_the_source_of_an_empty_cut(checkpoint, recipe, convert, out):
    array = np.arange(64 * 64, dtype="f4").reshape(64, 64)
    source = checkpoint({"w": array})
    convert(source, recipe=recipe(rule("{ cut = { axis = 0, stop = 0 } }")))
    zero_the_last_row(source, array)
    with pytest.raises(lightconv.DamagedError, match="fails its checksum"):
        lightconv.verify(source, out, max_memory="4KiB")
