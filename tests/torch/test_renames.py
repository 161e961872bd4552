"""A rule with `use = "torch"` renames a layer whole, however far into it the rule matches."""

import pytest
from support.arrays import filled

INPUTS = ("query", "key", "value")
ATTENTION = {f"net/x/{name}/kernel": (6, 2, 3) for name in INPUTS}
ATTENTION["net/x/attention_output/kernel"] = (2, 3, 6)
PACKED = ["in_proj_weight", "out_proj.weight"]
CELL = {"net/x/lstm_cell/kernel": (3, 8), "net/x/lstm_cell/recurrent_kernel": (2, 8)}
LSTM = ["weight_hh_l0", "weight_ih_l0"]


@pytest.mark.parametrize(
    ("shapes", "match", "to", "scope", "leaves"),
    [
        (ATTENTION, "{p:**}/", "{p:dots}.", "net.x.", PACKED),
        (ATTENTION, "{p:**}/", "a.{p}.b.", "a.net/x.b.", PACKED),
        (ATTENTION, "net/x/{p}/", "attn.{p}.", "attn.", PACKED),
        (CELL, "{p:**}/", "{p:dots}.", "net.x.", LSTM),
        (CELL, "net/x/lstm_cell/", "decoder.lstm_cell.", "decoder.lstm_cell.", LSTM),
    ],
)
def test_a_scope_within_the_layer(checkpoint, recipe, convert, shapes, match, to, scope, leaves):
    rules = recipe(f'[[rule]]\nmatch = "{match}"\nto = "{to}"\nuse = "torch"', "torch")
    found = convert(checkpoint(filled(shapes)), recipe=rules)
    assert sorted(found) == [scope + leaf for leaf in leaves]


def test_four_linear_layers_keep_one_name_each(checkpoint, recipe, convert):
    rules = recipe('[[rule]]\nmatch = "{p:**}/"\nto = "{p:dots}."\nuse = "torch"', "torch")
    found = convert(checkpoint(filled(ATTENTION)), recipe=rules, options={"attention": "linear"})
    assert found.keys() == {f"net.x.{name}.weight" for name in (*INPUTS, "output")}
