"""Streaming statistics agree with NumPy's on the whole array."""

import numpy as np
import pytest
from support.arrays import DTYPES, values
from support.engines import AMPLE, TINY, Model

from lightconv.core.expression import permute, stored
from lightconv.engine.statistics import Statistics, statistics


def statistics_of(array, folder, budget=TINY, **how):
    model = Model(folder)
    (found,) = statistics(model.engine(budget), [stored(model.add(array, **how))])
    return found


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("budget", [AMPLE, TINY], ids=["whole", "tiled"])
def test_every_dtype(tmp_path, dtype, budget):
    array = values((20, 30), dtype)
    found = statistics_of(array, tmp_path, budget, streamed=True)
    wide = np.abs(array.astype("c16")) if dtype == "complex64" else array.astype("f8")
    assert found.min == wide.min()
    assert found.max == wide.max()
    assert found.mean == pytest.approx(wide.mean(), rel=1e-12)
    assert found.std == pytest.approx(wide.std(), rel=1e-12)


def test_values_that_are_not_finite_are_counted_and_left_out(tmp_path):
    array = np.float32([np.nan] * 40 + [1, np.inf, 3, -np.inf])
    assert statistics_of(array, tmp_path) == Statistics(min=1, max=3, mean=2, std=1, nonfinite=42)


@pytest.mark.parametrize("array", [np.float32([]), np.float32([np.nan])], ids=["empty", "nan"])
def test_without_a_finite_value(tmp_path, array):
    nothing = Statistics(min=None, max=None, mean=None, std=None, nonfinite=array.size)
    assert statistics_of(array, tmp_path) == nothing


def test_a_small_spread_around_a_large_mean(tmp_path):
    assert statistics_of(1e15 + np.float64([0, 1] * 50), tmp_path).std == pytest.approx(0.5)


@pytest.mark.parametrize("size", [1.5e308, 1e-300])
def test_values_whose_squares_float64_cannot_hold(tmp_path, size):
    found = statistics_of(np.float64([size] * 50 + [-size] * 50), tmp_path)
    assert abs(found.mean) < size * 1e-15
    assert found.std == pytest.approx(size, abs=0)


def test_bfloat16_counts_by_its_values(tmp_path):
    assert statistics_of(np.uint16([0x3F80, 0x4040]), tmp_path, dtype="bfloat16").mean == 2


def test_threads_do_not_change_the_last_digit(tmp_path):
    model = Model(tmp_path)
    matrix = permute(stored(model.add(values((60, 70)))), [1, 0])
    assert len({statistics(model.engine(TINY), [matrix])[0] for _ in range(4)}) == 1
