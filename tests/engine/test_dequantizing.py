"""The formulas of TFLite and TensorFlow.js. tests/frameworks/ has TensorFlow judge its own."""

import numpy as np
import pytest
from support.arrays import values
from support.engines import AMPLE, TINY, Model, assert_same_bits

from lightconv.core import expression as ex
from lightconv.core.dtypes import BY_NAME
from lightconv.core.quantization import (
    HalfPrecision,
    Mode,
    Range,
    ScaleAndMinimum,
    Unknown,
    ZeroPoint,
)
from lightconv.engine.schedule import read_arrays


@pytest.fixture(params=[AMPLE, TINY], ids=["whole", "tiled"])
def dequantized(request, tmp_path):
    def dequantized(array, scheme, **how):
        model = Model(tmp_path)
        expression = ex.dequantize(ex.stored(model.add(array, **how)), scheme)
        return read_arrays(model.engine(request.param), [expression])[0]

    return dequantized


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32"])
@pytest.mark.parametrize("zero_point", [0, -77, 2**24 + 1])
def test_tflite_subtracts_exactly_and_multiplies_in_float32(dequantized, dtype, zero_point):
    array = values((9, 31), dtype)
    found = dequantized(array, ZeroPoint(scales=[0.0123], zero_points=[zero_point]))
    assert_same_bits(found, (array.astype("i8") - zero_point).astype("f4") * np.float32(0.0123))


def test_a_scale_for_each_channel_and_one_zero_point_for_all(dequantized):
    array, scales = values((9, 31), "int8"), values(9)
    found = dequantized(array, ZeroPoint(scales=scales.tolist(), zero_points=[3], axis=0))
    assert_same_bits(found, (array.astype("f4") - 3) * scales[:, None])


def test_int4_gets_its_sign_first(dequantized):
    found = dequantized(np.int8([15, 7, 8]), ZeroPoint(scales=[0.5], zero_points=[0]), dtype="int4")
    assert_same_bits(found, np.float32([-0.5, 3.5, -4]))


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_tfjs_computes_in_float64(dequantized, dtype):
    array = values(300, dtype)
    found = dequantized(array, ScaleAndMinimum(scale=0.0123, minimum=-1.7))
    assert_same_bits(found, (array.astype("f8") * 0.0123 - 1.7).astype("f4"))


def test_float16_is_widened(dequantized):
    array = values(300, "float16")
    assert_same_bits(dequantized(array, HalfPrecision()), array.astype("f4"))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (Mode.MIN_COMBINED, [-62.5, 65.5, 192.5]),
        (Mode.MIN_FIRST, [-63, 65, 192]),
        (Mode.SCALED, [-128 * 192.5 / 127, 0, 192.5]),
    ],
)
def test_the_modes_of_a_dequantize_node(dequantized, mode, expected):
    scheme = Range(mode=mode, minimums=[-62.5], maximums=[192.5])
    assert dequantized(np.int8([-128, 0, 127]), scheme).tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("dtype", "scheme", "reason"),
    [
        ("int8", ZeroPoint(scales=[1, 2], zero_points=[0], axis=0), "2 channels, not 3"),
        ("int8", ZeroPoint(scales=[], zero_points=[0]), "0 channels, not 1"),
        ("int8", ZeroPoint(scales=[1], zero_points=[0], axis=1), "no axis 1"),
        ("int8", Unknown(scheme="blockwise"), "no formula for its blockwise"),
        ("float32", ScaleAndMinimum(scale=1, minimum=0), "holds float32"),
        ("int8", Range(mode=Mode.MIN_FIRST, minimums=[0], maximums=[1], axis=0), "MIN_FIRST"),
    ],
)
def test_a_quantization_that_does_not_fit_its_tensor(dtype, scheme, reason):
    with pytest.raises(ex.Unfit, match=reason):
        ex.dequantize(ex.fill(0, BY_NAME[dtype], [3]), scheme)
