"""A family's own code, as a link between a recipe's rules and `keep`."""

from dataclasses import replace

import pytest

from lightconv import PlanError
from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import FLOAT32
from lightconv.core.expression import fill
from lightconv.core.tensor import Tensor
from lightconv.families import library
from lightconv.plan.build import build
from lightconv.plan.settings import Settings
from lightconv.recipes.mapper import Misfit, Missing, Output

RULES = """format = 1
keep_unmatched = true
rule = [{ match = "a", to = "rule.a", ops = [{ add = "b" }] }]
"""


def plan(*further, **settings):
    class TakesTheFirst:
        def __init__(self, weights):
            self.weights = weights

        def map(self, left):
            return [Output(f"code.{left[0]}", self.weights.value(left[0])), *further]

    catalog = Catalog("bundle", "model")
    catalog.tensors = {name: Tensor(name, FLOAT32, (2,)) for name in "abcd"}
    recipe = replace(library.from_text(RULES, "r.toml"), mapper=TakesTheFirst)
    return build(catalog, recipe, Settings(**settings))


def test_each_link_gets_what_the_earlier_ones_left():
    assert [output.name for output in plan().outputs] == ["rule.a", "code.c", "d"]


def test_a_constant_gives_way_to_a_rules_output():
    constants = [Output(name, fill(0, FLOAT32, ())) for name in ("rule.a", "counter")]
    shapes = {output.name: output.shape for output in plan(*constants).outputs}
    assert shapes["rule.a"] == (2,)
    assert shapes["counter"] == ()


def test_a_problem_with_the_whole_model_is_printed_whole():
    with pytest.raises(PlanError, match=r"\nThe config says 3 layers\.$"):
        plan(Misfit((), "The config says 3 layers."))


def test_what_the_code_misses_can_be_excluded():
    with pytest.raises(PlanError, match="head"):
        plan(Missing("head"))
    assert plan(Missing("head"), exclude="head").notices == []
