from support import models
from support.arrays import assert_same, filled


def test_only_stars_and_question_marks_are_special(checkpoint, convert):
    source = checkpoint(filled({"a/b/w": 1, "a/b/x": 1, "_[m]_w": 1, "m": 1}))
    assert sorted(convert(source, include=["a*", "_[m]_?", "A*"], exclude="*x")) == [
        "_[m]_w",
        "a/b/w",
    ]
    assert "--include 'A*' matches nothing" in convert.notices


def test_an_excluded_twin_does_not_steer_conditions(checkpoint, convert):
    plain = filled(models.bert())
    expected = convert(checkpoint(plain))
    twin = filled({f"module/{name}": shape for name, shape in models.bert().items()})
    assert_same(convert(checkpoint(plain | twin), exclude="module/*"), expected)
    assert_same(convert(checkpoint(plain | twin), include="bert/*"), expected)


def test_excluding_the_mark_of_a_variant_leaves_the_rest_as_it_was(checkpoint, recipe, convert):
    rules = '[[rule]]\nmatch = "w"\nto = "gated"\nif_present = "gate"\n'
    rules += '[[rule]]\nmatch = "w"\nto = "plain"'
    source = checkpoint(filled({"w": 1, "gate": 1}))
    assert list(convert(source, recipe=recipe(rules), exclude="gate")) == ["gated"]


def test_an_exclude_that_lifts_a_requirement_is_not_idle(checkpoint, convert):
    shapes = {name: shape for name, shape in models.bert().items() if "pooler" not in name}
    convert(checkpoint(filled(shapes)), exclude=["bert/pooler/*", "typo"])
    assert "'bert/pooler/*' matches nothing" not in convert.notices
    assert "'typo' matches nothing" in convert.notices
