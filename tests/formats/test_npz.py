"""NumPy's .npz as a source. NumPy writes the files."""

import argparse
import io
import os
import zipfile

import numpy as np
import pytest
from support import torch_files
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


def test_keys_that_are_equal_only_as_paths(save, convert, monkeypatch):
    keys = ["a/b", "a//b", "./a/b", "/a/b", "a\\b", "a%2Fb", "a/../a/b", "a/b.npy/c", "a/", ""]
    tensors = {key: values(2, seed=seed) for seed, key in enumerate(keys)}
    with monkeypatch.context() as patch:
        patch.setattr("os.sep", "/")  # Or zipfile on Windows would write the backslash as a slash.
        source = save(tensors)
    assert_same(convert(source), tensors)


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


def with_header(path, header, data=b""):
    """An `.npz` of a sound `w`, and of `odd`, which has this header."""
    np.savez(path, w=values(2))
    with zipfile.ZipFile(path, "a") as archive:
        start = b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little")
        archive.writestr("odd.npy", start + header.encode("latin-1") + data)
    return path


def header_of(kind="'<f4'", shape="(1,)", order="False"):
    return f"{{'descr': {kind}, 'fortran_order': {order}, 'shape': {shape}, }}\n"


def test_one_byte_floats_are_float8_e5m2(tmp_path, out):
    source = with_header(tmp_path / "m.npz", header_of("'<f1'", "(2,)"), b"\x3c\xc0")
    lightconv.convert(source, out)
    assert load_bits(out, "odd") == ("F8_E5M2", b"\x3c\xc0")


@pytest.mark.parametrize(
    "header",
    [header_of(shape="(1L,)"), header_of() + " " * 9000, header_of().replace("'", '"')],
    ids=["python 2", "padded", "other quotes"],
)
def test_headers_of_other_writers(tmp_path, convert, header):
    source = with_header(tmp_path / "m.npz", header, values(1).tobytes())
    assert_same(convert(source), {"w": values(2), "odd": values(1)})


@pytest.mark.parametrize(
    "kind",
    ["'<c4'", "'<f16'", str([(f"field{n}", "<f4") for n in range(900)])],
    ids=["complex32", "long double", "many fields"],
)
def test_a_type_that_is_not_read_is_no_damage(tmp_path, convert, refused, kind):
    source = with_header(tmp_path / "m.npz", header_of(kind, "(0,)"))
    assert "is damaged" not in refused(source)
    assert_same(convert(source, exclude="odd"), {"w": values(2)})


@pytest.mark.parametrize(
    "header",
    [
        *(header_of(kind) for kind in ("()", "''", "None", "{[]}", "'f4,,'")),
        *(header_of(shape=shape) for shape in ("(True,)", "1", "(1.0,)", "(-1,)", "((1,),)")),
        header_of(order="'no'"),
        *("", "{", "\0", "[]", "(" * 5000, "-" * 9000 + "1"),
    ],
    ids=lambda header: ascii(header[:60]),
)
def test_a_senseless_header_is_damage(tmp_path, refused, header):
    assert "is damaged" in refused(with_header(tmp_path / "m.npz", header, bytes(4)))


def test_a_key_of_many_scopes(save, convert):
    tensors = {"scope/" * 100 + "w": values(2)}
    assert_same(convert(save(tensors)), tensors)


@pytest.mark.parametrize("step", [1, -1])
def test_a_key_that_collides_with_a_nested_one(save, convert, refused, step):
    source = save(dict([("a/b", values(2)), ("a", {"b": values(3), "c": values(4)})][::step]))
    assert "a/b  (a collision" in refused(source)
    assert_same(convert(source, exclude="a/b"), {"a/c": values(4)})


def test_checksums_of_zero_are_damage(tmp_path, refused):
    np.savez(tmp_path / "m.npz", w=values(2))
    assert "is damaged" in refused(torch_files.without_checksums(tmp_path / "m.npz"))


@pytest.mark.parametrize(("dtype", "flipped"), [("<i8", "<m8"), ("<u4", "<U4")])
def test_a_flipped_bit_does_not_make_numbers_times_or_text(tmp_path, refused, dtype, flipped):
    source = tmp_path / "m.npz"
    np.savez(source, w=values(2), odd=values(9000, dtype))
    source.write_bytes(source.read_bytes().replace(dtype.encode(), flipped.encode(), 1))
    assert "odd" in refused(source)
