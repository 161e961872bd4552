"""`add`, `subtract` and `multiply` refuse to overflow, and go right up to a type's limits."""

import numpy as np
import pytest
from support import formats, torch_files
from support.arrays import assert_same

import lightconv

INTEGERS = ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]


@pytest.fixture
def rule(recipe):
    def write(*operations):
        steps = ", ".join(f"{{ {operation} }}" for operation in operations)
        return recipe(f'[[rule]]\nmatch = "w"\nto = "w"\nops = [{steps}]', extends="raw")

    return write


@pytest.mark.parametrize("size", [3, 300_000], ids=["whole", "tiled"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("name", ["add", "subtract", "multiply"])
def test_floats(checkpoint, rule, refused, size, dtype, name):
    largest = float(np.finfo(dtype).max)
    array = np.zeros(size, dtype)
    array[0] = np.nan
    array[-1] = -largest if name == "subtract" else largest
    recipe = rule(f"{name} = {largest}")
    message = refused(checkpoint({"w": array}), "--recipe", recipe, "--max-memory", "1MiB")
    assert f"'w' would overflow {dtype} in the recipe's `{name}`" in message


@pytest.mark.parametrize("operation", ["multiply = 2", f"add = {2.0**119}"])
def test_bfloat16_overflows_in_the_arithmetic_or_in_the_rounding(
    tmp_path, rule, refused, operation
):
    largest = torch_files.BFloat16(np.array([0x7F7F], "uint16"))
    source = torch_files.zipped(tmp_path / "m.pt", {"w": largest})
    assert "'w' would overflow bfloat16" in refused(source, "--recipe", rule(operation))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_reach_their_limits_and_no_further(checkpoint, rule, convert, refused, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    cases = [
        ("add = 1", most - 1, most, most),
        ("subtract = 1", least + 1, least, least),
        ("multiply = 2", most // 2, most - 1, most // 2 + 1),
    ]
    for operation, last_that_fits, result, too_far in cases:
        source = checkpoint({"w": np.array([last_that_fits], dtype)})
        assert_same(convert(source, recipe=rule(operation)), {"w": np.array([result], dtype)})
        source = checkpoint({"w": np.array([too_far], dtype)})
        assert f"overflow {dtype}" in refused(source, "--recipe", rule(operation), "--force")


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_a_later_step_of_a_chain(checkpoint, rule, refused, dtype):
    recipe = rule("add = 100", "multiply = 1", "multiply = 100", "multiply = 100", "multiply = 0")
    assert "overflow" in refused(checkpoint({"w": np.ones(2, dtype)}), "--recipe", recipe)


def test_what_was_not_finite_is_no_overflow(checkpoint, rule, convert):
    found = convert(
        checkpoint({"w": np.float32([np.inf, -np.inf, np.nan, 1])}), recipe=rule("multiply = 2")
    )
    np.testing.assert_array_equal(found["w"], [np.inf, -np.inf, np.nan, 2])


def test_load_and_verify_refuse_too(checkpoint, rule, out):
    source, recipe = checkpoint({"w": np.float16([60_000])}), rule("multiply = 2")
    formats.safetensors(out, {"w": np.float16([np.inf])})
    with pytest.raises(lightconv.CastError, match="'w' would overflow"):
        lightconv.load(source, recipe=recipe)
    with pytest.raises(lightconv.CastError, match="'w' would overflow"):
        lightconv.verify(source, out, recipe=recipe)
