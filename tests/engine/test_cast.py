"""--dtype rounds as PyTorch does, and refuses to overflow."""

import numpy as np
import pytest
from support.arrays import assert_same, load_bits, values

import lightconv


@pytest.mark.parametrize(
    ("single", "expected"),
    [
        (0x3F808000, 0x3F80),  # A tie, down to even.
        (0x3F818000, 0x3F82),  # A tie, up to even.
        (0x3F808001, 0x3F81),
        (0x80000000, 0x8000),
        (0x00008001, 0x0001),
        (0x7F7F7FFF, 0x7F7F),
        (0xFF800000, 0xFF80),
        (0x7F800001, 0x7FC0),  # Truncating this NaN would give infinity,
        (0xFFFFFFFF, 0x7FC0),  # and rounding this one zero.
    ],
)
def test_bfloat16_rounding(checkpoint, out, single, expected):
    lightconv.convert(checkpoint({"w": np.uint32([single]).view("f4")}), out, dtype="bfloat16")
    dtype, data = load_bits(out, "w")
    assert dtype == "BF16"
    assert data == expected.to_bytes(2, "little")


def test_float64_goes_through_float32(checkpoint, convert):
    # Just above a tie in float16; in float32 it becomes the tie, which rounds down to even.
    source = checkpoint({"w": np.float64(1 + 2**-11 + 2**-40)})
    assert_same(convert(source, dtype="float16"), {"w": np.float16(1)})


def test_only_real_floats_are_cast(checkpoint, convert):
    others = {dtype: values(3, dtype) for dtype in ("int64", "bool", "complex64")}
    special = np.float32([np.inf, -np.inf, 65519.9, 1e-9])
    found = convert(checkpoint({**others, "w": special, "nan": np.float32("nan")}), dtype="float16")
    assert np.isnan(found.pop("nan"))
    assert_same(found, {**others, "w": np.float16([np.inf, -np.inf, 65504, 0])})


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.float32(-65520), "float16"),
        (np.float32(3.4e38), "bfloat16"),
        (np.float64(1e39), "float32"),
        (np.float64(1e300), "bfloat16"),
    ],
)
def test_overflow_is_found_beside_a_nan(checkpoint, refused, value, dtype):
    source = checkpoint({"big": np.array([np.nan, np.inf, value], value.dtype)})
    assert "'big' holds" in refused(source, "--dtype", dtype)


def test_what_is_cut_away_cannot_overflow(checkpoint, recipe, convert):
    rules = recipe('[[rule]]\nmatch = "w"\nto = "w"\nops = [{ cut = { axis = 1, start = 1 } }]')
    source = checkpoint({"w": np.float32([[1e9, 1]] * 50)})
    for memory in (None, 512):
        assert_same(
            convert(source, recipe=rules, dtype="float16", max_memory=memory),
            {"w": np.ones((50, 1), "f2")},
        )


def test_float16_rounding_around_every_value_and_every_tie(checkpoint, convert):
    halves = np.arange(0x7C00, dtype="u2").view("f2").astype("f4")
    points = np.concatenate([halves[1:-1], (halves[:-1] + halves[1:]) / 2]).view("u4")
    beside = np.concatenate([points - 1, points, points + 1]).view("f4")
    positive = np.concatenate([beside, np.float32([0, 1e-45, 1e-20, 65504])])
    single = np.stack([positive, -positive])
    assert_same(convert(checkpoint({"w": single}), dtype="float16"), {"w": single.astype("f2")})
