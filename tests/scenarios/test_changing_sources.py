"""A source that is changed, replaced or lost sight of while it is in use."""

import os
import sys
import time

import pytest
from support import formats
from support.arrays import assert_same, filled
from support.systems import IS_WINDOWS

import lightconv

TENSORS = filled({"a": (200, 300), "b": (300, 200)})
NEGATED = {name: -array for name, array in TENSORS.items()}


def by_rename(path, content):
    path.with_name("download").write_bytes(content)
    os.replace(path.with_name("download"), path)


def by_removal(path, content):
    """On Linux the new file often gets the inode of the old one."""
    if IS_WINDOWS:  # NTFS never gives it. The disk below Wine would, unless it is kept in use.
        os.link(path, path.with_name("kept"))
    path.unlink()
    path.write_bytes(content)


def by_overwriting(path, content):
    path.write_bytes(content)


@pytest.fixture(params=[by_rename, by_removal, by_overwriting])
def swap(request, tmp_path):
    """Gives a safetensors file other values, and keeps its size and modification time."""
    if sys.platform in ("darwin", "win32") and request.param is by_overwriting:
        pytest.skip("this system has no time that moves only with the content, and cannot be set")
    content = formats.safetensors(tmp_path / "negated", NEGATED).read_bytes()

    def run(path):
        before = path.stat()
        time.sleep(0.02)  # File times advance in ticks of a few milliseconds.
        request.param(path, content)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    return run


def test_a_source_swapped_between_two_shards(tmp_path, out, swap):
    source = formats.safetensors(tmp_path / "m", TENSORS)
    swapped = []

    def swap_once(done, total):
        if done and not swapped:
            swap(source)
            swapped.append(True)

    with pytest.raises(lightconv.SourceError, match="changed while it was being read"):
        lightconv.convert(source, out.with_name("folder"), max_shard_size=1000, progress=swap_once)
    assert not list(out.parent.iterdir())


def test_a_source_swapped_while_it_is_open(tmp_path, swap):
    source = formats.safetensors(tmp_path / "m", TENSORS)
    with lightconv.open(source) as opened:
        opened["a"].numpy()
        swap(source)
        with pytest.raises(lightconv.SourceError, match="changed while it was being read"):
            opened["b"].numpy()


@pytest.mark.parametrize("size", [100, 10**7], ids=["shrinks", "grows"])
def test_a_source_that_changes_size_while_it_is_read(write, out, size):
    source = write(TENSORS)
    with pytest.raises(lightconv.SourceError, match="while it was being read"):
        lightconv.convert(
            source,
            out,
            max_memory="64KiB",
            progress=lambda *_: os.truncate(formats.data_file(source), size),
        )
    assert not list(out.parent.iterdir())


def test_the_working_directory_may_change_after_open(tmp_path, out, write, monkeypatch):
    source = write(TENSORS)
    monkeypatch.chdir(tmp_path)
    with lightconv.open(source.name) as opened:
        os.chdir(out.parent)
        assert_same({name: tensor.numpy() for name, tensor in opened.items()}, TENSORS)
        assert opened.source == source.name
