"""MultiHeadAttention, as one nn.MultiheadAttention and as four nn.Linear."""

import numpy as np
import pytest
from support.arrays import assert_same, filled

INPUTS = ("query", "key", "value")


def attention(width=6, heads=2, size=3, key_width=6, output="attention_output"):
    shapes = {f"x/{name}/kernel": (key_width, heads, size) for name in INPUTS}
    shapes["x/query/kernel"] = (width, heads, size)
    shapes |= {f"x/{name}/bias": (heads, size) for name in INPUTS}
    return filled(shapes | {f"x/{output}/kernel": (heads, size, width), f"x/{output}/bias": width})


def rows_by_head(kernel):
    return np.vstack([kernel[:, head].T for head in range(kernel.shape[1])])


def output_projection(stored, output="attention_output"):
    return np.vstack(list(stored[f"x/{output}/kernel"])).T, stored[f"x/{output}/bias"]


@pytest.mark.parametrize("output", ["attention_output", "out"], ids=["keras", "flax"])
def test_the_three_projections_are_packed(checkpoint, convert, output):
    stored = attention(output=output)
    weight, bias = output_projection(stored, output)
    expected = {
        "x.in_proj_weight": np.vstack([rows_by_head(stored[f"x/{n}/kernel"]) for n in INPUTS]),
        "x.in_proj_bias": np.concatenate([stored[f"x/{n}/bias"].ravel() for n in INPUTS]),
        "x.out_proj.weight": weight,
        "x.out_proj.bias": bias,
    }
    assert_same(convert(checkpoint(stored), recipe="torch"), expected)
    assert "num_heads=2" in convert.notices


def test_keys_of_another_width_are_not_packed(checkpoint, convert):
    stored = attention(key_width=4)
    found = convert(checkpoint(stored), recipe="torch")
    assert "x.in_proj_weight" not in found
    for name in INPUTS:
        expected = rows_by_head(stored[f"x/{name}/kernel"])
        np.testing.assert_array_equal(found[f"x.{name[0]}_proj_weight"], expected)


def test_heads_that_do_not_add_up_need_linear_layers(checkpoint, convert, refused):
    stored = attention(size=5)
    source = checkpoint(stored)
    message = refused(source, "--recipe", "torch")
    assert "do not add up" in message
    assert "--option attention=linear" in message

    expected = dict(
        zip(["x.output.weight", "x.output.bias"], output_projection(stored), strict=True)
    )
    for name in INPUTS:
        expected[f"x.{name}.weight"] = rows_by_head(stored[f"x/{name}/kernel"])
        expected[f"x.{name}.bias"] = stored[f"x/{name}/bias"].ravel()
    assert_same(convert(source, recipe="torch", options={"attention": "linear"}), expected)


def test_dense_layers_with_these_names_stay_dense_layers(checkpoint, convert):
    stored = filled({f"x/{name}/kernel": (4, 4) for name in (*INPUTS, "output")})
    expected = {name.replace("/", ".")[:-6] + "weight": array.T for name, array in stored.items()}
    assert_same(convert(checkpoint(stored), recipe="torch"), expected)


def test_a_projection_that_a_rule_took_leaves_the_others_unmatched(checkpoint, recipe, refused):
    rules = recipe('[[rule]]\nmatch = "x/key/kernel"\nto = "k"', "torch")
    message = refused(checkpoint(attention()), "--recipe", rules)
    assert "in_proj_weight also needs x/key/kernel" in message


def test_a_rule_renames_the_whole_layer(checkpoint, recipe, convert):
    rules = recipe('[[rule]]\nmatch = "x/"\nto = "blocks.0.attn."\nuse = "torch"', "torch")
    leaves = ["in_proj_bias", "in_proj_weight", "out_proj.bias", "out_proj.weight"]
    found = convert(checkpoint(attention()), recipe=rules)
    assert sorted(found) == [f"blocks.0.attn.{leaf}" for leaf in leaves]
