"""Comparing two expressions counts the values that differ, and finds the largest difference."""

import numpy as np
import pytest
from support.arrays import DTYPES, values
from support.engines import AMPLE, TINY, Model

from lightconv.core.expression import stored
from lightconv.engine.comparison import TensorComparison, Tolerance

EXACT = Tolerance()


@pytest.fixture(params=[AMPLE, TINY], ids=["whole", "tiled"])
def compare(request, tmp_path):
    def compare(first, second, tolerance=EXACT, **how):
        model = Model(tmp_path)
        comparison = TensorComparison(
            stored(model.add(first, **how)), stored(model.add(second)), tolerance
        )
        engine = model.engine(request.param)
        engine.run([comparison.job])
        engine.finish()
        return comparison

    return compare


@pytest.mark.parametrize("how", [{}, {"column_major": True}, {"streamed": True}], ids=str)
@pytest.mark.parametrize(("atol", "rtol"), [(0, 0), (2e-4, 0), (0, 2e-4), (1e-4, 1e-4)])
def test_tolerances_are_numpy_s(compare, how, atol, rtol):
    first = values((20, 30))
    second = first.astype("f2")
    found = compare(first, second, Tolerance(atol=atol, rtol=rtol), **how)
    wide_first, wide_second = first.astype("f8"), second.astype("f8")
    differs = ~np.isclose(wide_first, wide_second, atol=atol, rtol=rtol)
    assert found.differing == differs.sum()
    assert found.largest == np.abs(wide_first - wide_second).max()


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_dtype_against_another(compare, dtype):
    second = np.float16([1, 0, 0] * 20)
    assert compare(np.array([1, 0, 1] * 20, dtype), second).differing == 20


@pytest.mark.parametrize(
    ("first", "second", "difference"),
    [
        (np.int64(2**62 + 1), np.int64(2**62), 1),
        (np.uint64(2**63), np.int64(2**63 - 1), 1),
        (np.uint64(2**64 - 1), np.int64(-1), 2.0**64),
        (np.int64(2**53 + 1), np.float64(2**53), 1),
        (np.int64(2**40 + 5), np.float64(2**40 + 5), 0),
        (np.int64(-(2**63)), np.float32(-(2**63)), 0),
        (np.int64(-1), np.float32(-1), 0),
        (np.int64(0), np.float64(1e-300), 1e-300),
        (np.int8(-128), np.int8(127), 255),
        (np.float32("nan"), np.float16("nan"), 0),
        (np.float32("inf"), np.float16("inf"), 0),
        (np.float32(0), np.float32(-0.0), 0),
        (np.float32("nan"), np.float32(1), np.inf),
        (np.float32("inf"), np.float32("-inf"), np.inf),
        (np.complex64(3 + 4j), np.int64(0), 5),
    ],
    ids=str,
)
def test_edges(compare, first, second, difference):
    found = compare(np.array(first), np.array(second))
    assert found.differing == (difference > 0)
    assert found.largest == difference


def test_no_tolerance_hides_an_infinity(compare):
    found = compare(np.float32([1, np.inf]), np.float32([np.inf] * 2), Tolerance(rtol=1))
    assert found.differing == 1


def test_bit_for_bit_tells_the_zeros_apart_but_not_the_nans(compare):
    first, second = np.uint32([0, 0x7FC00000]), np.uint32([0x80000000, 0xFFC00001])
    assert compare(first.view("f4"), second.view("f4"), None).differing == 1
