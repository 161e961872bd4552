"""Checkpoints that a family almost fits, and the option `scope`."""

import pytest
from support import models
from support.arrays import assert_same, filled
from support.formats import SUFFIX


def under(scope, tensors):
    return {scope + name: tensor for name, tensor in tensors.items()}


def test_the_notice_gives_the_flags_for_each_scope(checkpoint, convert):
    convert(checkpoint(filled(under("query/", models.bert()) | under("a/doc/", models.bert()))))
    assert convert.report.recipe == "raw"
    assert "--recipe bert --option scope=query/" in convert.notices
    assert "--recipe bert --option scope=a/doc/" in convert.notices


@pytest.mark.parametrize("scope", ["query/", "query"])
def test_a_scope_picks_one_model(checkpoint, convert, scope):
    tensors = filled(models.bert())
    expected = convert(checkpoint(tensors))
    source = checkpoint(under("query/", tensors) | filled(under("query2/", models.bert())))
    assert_same(convert(source, recipe="bert", options={"scope": scope}), expected)
    assert "outside the scope 'query/'" in convert.notices


def test_an_added_rule_reaches_outside_the_scope(checkpoint, recipe, convert):
    source = checkpoint(filled(under("query/", models.bert()) | {"proj": 2}))
    rules = recipe('[[rule]]\nmatch = "proj"\nto = "head"', "bert")
    assert "head" in convert(source, recipe=rules, options={"scope": "query/"})


def test_a_missing_tensor_is_named_with_its_scope(checkpoint, refused):
    shapes = under("query/", models.bert())
    del shapes["query/bert/pooler/dense/bias"]
    message = refused(checkpoint(filled(shapes)), "--recipe", "bert", "--option", "scope=query/")
    assert "\n  query/bert/pooler/dense/bias\n" in message


def test_a_misspelt_scope(checkpoint, refused):
    source = checkpoint(filled(under("query/", models.bert())))
    assert "Did you mean 'query/'" in refused(source, "--recipe", "bert", "--option", "scope=qeury")


@pytest.mark.parametrize(
    ("family", "names"),
    [
        ("detectron-caffe2", ["conv1_gn_s", "conv1_w", "res2_0_branch2a_w"]),
        ("t5", ["encoder/block_000/self_attention/q", "shared/embedding"]),
    ],
)
def test_the_notice_says_what_differs(checkpoint, convert, family, names):
    convert(checkpoint(filled(dict.fromkeys(names, (1, 1, 1, 1)))))
    assert convert.report.recipe == "raw"
    assert f"near the family {family}" in convert.notices
    assert f"'{names[0]}'" in convert.notices


def test_one_common_name_is_no_resemblance(checkpoint, convert):
    convert(checkpoint(filled({"shared/embedding": (2, 3), "fc/kernel": (3, 2)})))
    assert convert.notices.endswith("for PyTorch's layouts.")


@pytest.mark.parametrize(
    ("family", "suffix", "layout"),
    [("bert", SUFFIX, "a TF2 object-based"), ("kmax-deeplab", "", "a name-based")],
)
def test_the_other_layout_is_named(checkpoint, refused, family, suffix, layout):
    source = checkpoint(filled({f"model/dense/kernel{suffix}": (2, 3)}))
    assert f"This is {layout} checkpoint" in refused(source, "--recipe", family)
