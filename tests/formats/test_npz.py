"""NumPy's .npz as a source. NumPy writes the files."""

import argparse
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
    assert {dropped.source for dropped in convert.report.dropped} == {"objects", "text"}


def test_arrays_among_objects_are_read(save, convert):
    a, b = values(2), values(3, "int16")
    settings = {"rate": 0.1, "arguments": argparse.Namespace(name="run")}
    saved = {"params": {"fc": {"w": a}}, "layers": np.array([a, b], object), "settings": settings}
    saved |= {"none": None, "when": np.datetime64("2020-01-01")}
    assert_same(convert(save(saved)), {"params/fc/w": a, "layers/0": a, "layers/1": b})


@pytest.mark.parametrize(
    "value",
    [
        np.zeros(2, "i4,f4"),
        np.zeros(2, "V1"),
        np.array([[0.5], [1.5, 2.5]], object),
        argparse.Namespace(w=values(2)),
    ],
    ids=["records", "untyped", "floats", "object"],
)
def test_what_may_hold_weights_must_be_given_up(save, convert, refused, value):
    source = save({"w": values(2), "odd": value})
    assert "odd  (" in refused(source)
    assert_same(convert(source, exclude="odd"), {"w": values(2)})


def test_an_array_among_objects_has_its_checksum_checked(tmp_path, refused):
    source = tmp_path / "m.npz"
    np.savez(source, params={"w": values(5000), "b": values(3, seed=1)})
    source.write_bytes(source.read_bytes().replace(values(3, seed=1).tobytes(), bytes(12)))
    assert "CRC-32" in refused(source)


def test_two_bytes_of_no_type_are_bfloat16(save, out):
    bits = values(4, "uint16")
    lightconv.convert(save({"w": bits.view("V2")}), out)
    assert load_bits(out, "w") == ("BF16", bits.tobytes())


def test_a_shape_that_the_member_cannot_hold(tmp_path, refused):
    header = io.BytesIO()
    claim = {"descr": "<f4", "fortran_order": False, "shape": (1 << 40,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:
        archive.writestr("w.npy", header.getvalue())
    assert "the size of 'w' does not match its shape" in refused(tmp_path / "m")
