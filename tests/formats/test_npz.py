"""NumPy's .npz as a source. NumPy writes the files."""

import io
import os
import zipfile

import numpy as np
import pytest
from support.arrays import DTYPES, assert_same, load_bits, values

import lightconv


@pytest.fixture(params=[np.savez, np.savez_compressed])
def save(request, tmp_path):
    def write(tensors):
        request.param(tmp_path / "model.npz", **tensors)
        return tmp_path / "model.npz"

    return write


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_every_dtype_and_rank(save, convert):
    tensors = {f"block/{dtype}": values((2, 3), dtype) for dtype in DTYPES}
    tensors |= {"scalar": values(()), "empty": values((0, 3))}
    assert_same(convert(save(tensors)), tensors)
    assert convert.report.format == "npz"


def test_keys_that_are_equal_only_as_paths(save, convert):
    keys = ["a/b", "a//b", "./a/b", "/a/b", "a\\b", "a%2Fb", "a/../a/b", "a/b.npy/c", "a/", ""]
    tensors = {key: values(2, seed=seed) for seed, key in enumerate(keys)}
    assert_same(convert(save(tensors)), tensors)


@pytest.mark.parametrize("shape", [(2, 3, 4), (70, 50, 30)], ids=["small", "tiled"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">c8"])
def test_byte_order_and_fortran_order(save, convert, shape, order, dtype):
    array = values(shape, dtype[1:])
    found = convert(save({"w": array.astype(dtype, order=order)}), max_memory="1MiB")
    assert_same(found, {"w": array})


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_each_header_in_a_zip64(tmp_path, convert, monkeypatch, version):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 8)
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:  # noqa: SIM117
        with archive.open("w.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array(member, values(9), version)
    monkeypatch.undo()
    assert_same(convert(tmp_path / "m"), {"w": values(9)})


def test_objects_are_never_unpickled(save, tmp_path, convert):
    objects = np.array([Trap(tmp_path / "made")], object)
    source = save({"w": values(2), "objects": objects, "text": np.array(["a"])})
    assert_same(convert(source), {"w": values(2)})
    assert not (tmp_path / "made").exists()
    assert "Skipped 'objects'" in convert.notices


def test_two_bytes_of_no_type_are_bfloat16(save, out):
    bits = values(4, "uint16")
    report = lightconv.convert(save({"w": bits.view("V2")}), out)
    assert load_bits(out, "w") == ("BF16", bits.tobytes())
    assert "for bfloat16" in report.notices[0]


def test_a_shape_that_the_member_cannot_hold(tmp_path, refused):
    header = io.BytesIO()
    claim = {"descr": "<f4", "fortran_order": False, "shape": (1 << 40,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:
        archive.writestr("w.npy", header.getvalue())
    assert "the size of 'w' does not match its shape" in refused(tmp_path / "m")
