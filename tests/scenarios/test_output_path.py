"""An OUTPUT that cannot or must not be written."""

import os

import pytest
from support import formats
from support.arrays import assert_same, filled

TENSORS = filled({"a/kernel": (4, 4), "a/bias": 4})


def test_exists(write, refused, convert, out):
    out.write_bytes(b"old")
    assert "--force" in refused(write(TENSORS))
    assert_same(convert(write(TENSORS)), TENSORS)


@pytest.mark.parametrize("part", [formats.main_file, formats.data_file])
def test_is_a_file_of_the_source(write, refused, out, part):
    source = write(TENSORS)
    os.link(part(source), out)
    assert "file of the source" in refused(source, "--force")


@pytest.mark.parametrize("name", ["m.safetensor", "m.SafeTensors", "m.saftensors", "m.pt", "m.bin"])
def test_has_a_wrong_extension(checkpoint, refused, out, name):
    assert "m.safetensors'?" in refused(checkpoint(TENSORS), output=out.with_name(name))


def test_has_no_folder(checkpoint, refused, out):
    assert "does not exist" in refused(checkpoint(TENSORS), output=out / "m.safetensors")
