"""Operations that join, combine and rearrange, judged by NumPy, and the sources that they read."""

import numpy as np
import pytest
from support.arrays import assert_same, filled, values

import lightconv

STORED = filled({"a": (4, 6), "b": (4, 6), "row": 6})
A, B, ROW = STORED.values()


def rule(ops, match="a", to="y"):
    return f'[[rule]]\nmatch = "{match}"\nto = "{to}"\nops = [{ops}]\n'


@pytest.fixture
def source(checkpoint):
    return checkpoint(STORED)


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        ('{ concat = { axis = -1, with = ["b", "a"] } }', np.concatenate([A, B, A], -1)),
        ('{ stack = { axis = 1, with = ["b"] } }', np.stack([A, B], 1)),
        ('{ add = "row" }', A + ROW),
        ('{ subtract = "b" }, { permute = [1, 0] }', (A - B).T),
        ("{ multiply = 0.1 }, { add = 2 }", A * np.float32(0.1) + 2),
        ("{ reorder = { axis = -1, parts = [1, 0, 2] } }", A[:, [2, 3, 0, 1, 4, 5]]),
        ("{ repeat = { axis = 0, times = 3 } }", np.repeat(A, 3, 0)),
        ("{ flip = 1 }", A[:, ::-1]),
        ('{ add = { from = "b", ops = [{ flip = 0 }, { multiply = "row" }] } }', A + B[::-1] * ROW),
    ],
)
def test_operations_agree_with_numpy_and_verify(source, recipe, convert, out, ops, expected):
    found = convert(source, recipe=recipe(rule(ops)), unmatched="drop")
    assert_same(found, {"y": expected})
    assert lightconv.verify(source, out).compared == 1


def test_operands_are_reported_as_sources_and_not_as_dropped(source, recipe, convert):
    dropping = '[[rule]]\nmatch = "b"\ndrop = "spare"\n'
    convert(source, recipe=recipe(dropping + rule('{ add = "b" }, { add = "row" }')))
    assert convert.report.tensors[0].sources == ("a", "b", "row")
    assert convert.report.dropped == []


def test_an_operand_is_not_kept_again(source, recipe, convert):
    found = convert(source, recipe=recipe("keep_unmatched = true\n" + rule('{ add = "b" }')))
    assert sorted(found) == ["row", "y"]


def test_a_rule_of_the_same_file_still_writes_an_operand(source, recipe, convert):
    rules = rule('{ add = "row" }') + rule("", match="{x:b|row}", to="{x}")
    assert sorted(convert(source, recipe=recipe(rules))) == ["b", "row", "y"]


def test_a_filtered_operand_is_read_with_a_notice(source, recipe, convert):
    found = convert(source, recipe=recipe(rule('{ add = "b" }')), include="a")
    assert_same(found, {"y": A + B})
    assert "read as operands: 'b'" in convert.notices


def test_operands_in_a_layer_are_relative_to_its_scope(checkpoint, recipe, convert):
    stored = filled({"x/q": 2, "x/k": 2, "z/q": 2, "z/k": 2})
    rules = """
    rule = [{ match = "{name}/", to = "{name}.", use = "joined" }]
    layers.joined = [{ match = "q", to = "qk", ops = [{ concat = { axis = 0, with = ["k"] } }] }]
    """
    expected = {f"{at}.qk": np.concatenate([stored[f"{at}/q"], stored[f"{at}/k"]]) for at in "xz"}
    assert_same(convert(checkpoint(stored), recipe=recipe(rules)), expected)


@pytest.mark.parametrize("unmatched", ["error", "keep", "drop"])
def test_an_absent_operand_is_a_missing_tensor(source, recipe, out, unmatched):
    path = recipe(rule('{ concat = { axis = 0, with = ["b", "c"] } }, { add = "row" }'))
    with pytest.raises(lightconv.PlanError, match="rule 1, line 3") as error:
        lightconv.convert(source, out, recipe=path, unmatched=unmatched)
    assert error.value.problems == {"missing": ["c"]}


def test_shapes_that_do_not_fit_name_every_tensor(source, recipe, refused):
    path = recipe(rule('{ concat = { axis = 0, with = ["b", "row"] } }'))
    message = refused(source, "--recipe", path)
    assert "a [4, 6], with b [4, 6], with row [6]" in message
    assert "unmatched" not in message


def test_dtypes_that_do_not_fit_are_shown(checkpoint, recipe, refused):
    source = checkpoint({"a": values(2), "b": values(2, "int32")})
    message = refused(source, "--recipe", recipe(rule('{ add = "b" }')))
    assert "a float32 [2], with b int32 [2]" in message


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ("{ add = true }", "an operand is a source's name"),
        ('{ add = "{x}" }', "`match` has no placeholder 'x'"),
        ('{ add = { form = "b" } }', "Did you mean 'from'"),
        ("{ concat = { axis = 0 } }", "'with' is missing"),
        ("{ reorder = { axis = 0, parts = [0, 0] } }", "each part once"),
        ("{ repeat = { axis = 0, times = 0 } }", "`times` must be from 1"),
        ("{ flip = 0, squeeze = 0 }", "is one operation"),
        ('{ add = { from = "b", ops = [' * 9 + "] } }" * 9, "operands nest past the limit"),
    ],
)
def test_mistakes_give_their_line(source, recipe, refused, ops, message):
    found = refused(source, "--recipe", recipe(rule(ops)))
    assert "rule 1, line 6" in found
    assert message in found
