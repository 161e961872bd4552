"""Keras 3's quantized layers. tests/frameworks has Keras judge them too."""

import h5py
import numpy as np
import pytest
from support import keras_files
from support.arrays import assert_same, values
from support.keras_files import catalog_of, layer, model

from lightconv.core.quantization import Unknown

RANDOM = np.random.default_rng(0)


def codes(*shape):
    return RANDOM.integers(-127, 128, shape, "i1")


def scales(*shape):
    return RANDOM.uniform(50, 500, shape).astype("f4")


def dequantized(convert, path):
    return convert(path, recipe="raw", dequantize=True)


@pytest.mark.parametrize("rows", [20, 3000], ids=["whole", "in tiles"])
def test_a_dense_kernel_is_divided_by_column_and_a_table_by_row(tmp_path, convert, rows):
    kernel, by_column, by_row, bias = codes(rows, 700), scales(700), scales(rows), values((700,))
    objects = {"layers/dense": [kernel, bias, by_column], "layers/embedding": [kernel, by_row]}
    path = keras_files.positional(tmp_path / "a.h5", objects)
    expected = {
        "dense_at_0.weight": (kernel / by_column).T,
        "dense_at_0.bias": bias,
        "embedding_at_0.weight": kernel / by_row[:, None],
    }
    assert_same(convert(path, recipe="torch", dequantize=True), expected)
    assert_same(convert(path, recipe="weights"), keras_files.datasets(path))


@pytest.mark.parametrize("size", [5, 90], ids=["whole", "in tiles"])
def test_an_einsums_scale_is_laid_out_as_its_result(tmp_path, convert, size):
    kernel, scale = codes(size, size, size), scales(1, 1, size, size)
    objects = {"layers/einsum_dense": [kernel, scale]}
    entry = model("net", layer("EinsumDense", "x", equation="abc,dce->abed"))
    folder = keras_files.keras_folder(tmp_path / "m", objects, entry)
    expected = kernel / scale[0, 0].T[:, None, :]
    assert_same(dequantized(convert, folder), {"layers/einsum_dense/vars/0": expected})


def test_a_compressed_bfloat16_scale_in_an_h5(tmp_path, convert):
    kernel = codes(30, 4)
    halves = (scales(4).view("u4") >> 16).astype("u2")
    variables = {"fc/kernel": (1,), "fc/kernel_scale": (1,)}
    path = keras_files.legacy(tmp_path / "a.h5", {"fc": variables}, version="3.9.0")
    with h5py.File(path, "a") as file:
        del file["fc/fc"]
        file["fc/fc/kernel"] = kernel
        file.create_dataset("fc/fc/kernel_scale", data=halves.view("V2"), compression="gzip")
    scale = (halves.astype("u4") << 16).view("f4")
    assert_same(dequantized(convert, path), {"fc/fc/kernel": kernel / scale})


def pairs_of_int4(*shape):
    low, high = RANDOM.integers(-7, 8, (2, *shape), "i1")
    return (low & 15) | (high << 4)


@pytest.mark.parametrize(
    ("key", "weights"),
    [
        ("layers/dense", [pairs_of_int4(40, 8), scales(8)]),
        ("layers/embedding", [pairs_of_int4(4, 2), scales(4)]),
        ("layers/dense", [codes(40, 4), scales(1, 8), codes(1, 8), scales(40)]),
        ("layers/dense", [(8,), codes(4, 40).view("u1"), scales(8, 1), codes(8, 1), scales(40)]),
        ("layers/einsum_dense", [codes(20, 20), scales(1, 20)]),
        ("head", [codes(40, 8), scales(8)]),
    ],
    ids=["int4", "small int4", "grouped int4", "GPTQ", "either axis", "unrecorded class"],
)
def test_what_has_no_sure_formula_is_refused(tmp_path, convert, refused, key, weights):
    path = keras_files.positional(tmp_path / "a.h5", {key: weights})
    schemes = [tensor.quantization for tensor in catalog_of(path).tensors.values()]
    assert [type(scheme) for scheme in schemes if scheme] == [Unknown]
    assert "no formula" in refused(path, "--recipe", "raw", "--dequantize")
    assert_same(convert(path, recipe="raw"), keras_files.datasets(path))


def test_the_config_outweighs_the_values(tmp_path, convert):
    kernel, scale = pairs_of_int4(40, 8), scales(8)
    entry = model("net", layer("Dense", "fc", use_bias=False, dtype="int8_from_float32"))
    folder = keras_files.keras_folder(tmp_path / "m", {"layers/dense": [kernel, scale]}, entry)
    assert_same(dequantized(convert, folder), {"layers/dense/vars/0": kernel / scale})


def test_float8_keeps_its_kernel_and_has_only_state_beside_it(tmp_path, convert):
    path = keras_files.positional(tmp_path / "a.h5", {"layers/dense": [(2, 3), *[(), (16,)] * 3]})
    kernel = keras_files.datasets(path)["layers/dense/vars/0"]
    assert_same(convert(path, recipe="torch"), {"dense_at_0.weight": kernel.T})
