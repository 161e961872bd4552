"""Reading runs of a file on disk, one by one or through the gaps between them."""

import os

import pytest
from support.arrays import values
from support.systems import windows_lacks

from lightconv import SourceError
from lightconv.storage.local import LocalFile

CONTENT = values(300_000, "uint8").tobytes()

needs_preadv = windows_lacks("preadv")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").write_bytes(CONTENT)
    return tmp_path / "data"


def read(handle, offsets, length):
    buffer = bytearray(len(offsets) * length)
    handle.read_runs(offsets, length, memoryview(buffer))
    return buffer


def expected(offsets, length):
    return b"".join(CONTENT[offset : offset + length] for offset in offsets)


@pytest.mark.parametrize("count", [1, 2, 512, 513, 1500])
@pytest.mark.parametrize(("length", "gap"), [(7, 0), (7, 20), (7, 150), (100, 1)])
@pytest.mark.parametrize("has_preadv", [True, False])
def test_runs_up_to_the_last_byte(path, monkeypatch, count, length, gap, has_preadv):
    if not has_preadv:
        monkeypatch.delattr(os, "preadv", raising=False)
    step = length + gap
    offsets = range(len(CONTENT) - count * step + gap, len(CONTENT), step)
    with LocalFile(path).open() as handle:
        assert read(handle, offsets, length) == expected(offsets, length)


@needs_preadv
@pytest.mark.parametrize(
    ("length", "gap", "calls"),
    [(1000, 3000, 1), (1000, 5000, 8), (8000, 20_000, 8), (20_000, 100, 8)],
)
def test_only_narrow_gaps_are_read_through(path, monkeypatch, length, gap, calls):
    preadv, made = os.preadv, []
    monkeypatch.setattr(os, "preadv", lambda *call: made.append(call) or preadv(*call))
    offsets = range(0, 8 * (length + gap), length + gap)
    with LocalFile(path).window(11, 290_000, "member").open() as handle:
        found = read(handle, offsets, length)
    assert found == expected([11 + offset for offset in offsets], length)
    assert len(made) == calls


@needs_preadv
def test_a_system_that_gives_less_than_is_asked(path, monkeypatch):
    preadv = os.preadv
    monkeypatch.setattr(
        os, "preadv", lambda file, targets, at: preadv(file, targets[:-1] or targets, at)
    )
    offsets = range(5, 9000, 300)
    with LocalFile(path).open() as handle:
        assert read(handle, offsets, 100) == expected(offsets, 100)


def test_a_file_that_is_cut_within_the_last_run(path):
    with (
        pytest.raises(SourceError, match="truncated to 699 bytes"),
        LocalFile(path).open() as handle,
    ):
        os.truncate(path, 699)
        read(handle, range(0, 900, 300), 100)
