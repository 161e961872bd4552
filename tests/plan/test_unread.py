"""Weights that a reader could not give stop every plan, until the user gives them up."""

import numpy as np
import pytest
from support import formats
from support.arrays import values

from lightconv import PlanError
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.dtypes import FLOAT32
from lightconv.core.tensor import Tensor
from lightconv.families import library
from lightconv.plan.build import build
from lightconv.plan.settings import Settings

TENSOR = Unread("a sparse tensor")
LAYER = Unread("a layer with no weights in the file", prefix="second/")
SHARD = Unread("an absent shard", prefix="")


def plan(unread, recipe="raw", **settings):
    catalog = Catalog("npz", "model")
    catalog.tensors = {"first/bias": Tensor("first/bias", FLOAT32, (2,))}
    catalog.unread = {"second": unread}
    return build(catalog, library.builtin(recipe), Settings(**settings))


@pytest.mark.parametrize("recipe", ["raw", "weights", "torch"])
@pytest.mark.parametrize(
    ("unread", "settings"),
    [
        (TENSOR, {}),
        (TENSOR, {"unmatched": "keep"}),
        (LAYER, {"include": "*/bias"}),
        (LAYER, {"include": ["first/bias", "second/bias"]}),
        (LAYER, {"exclude": "second/kernel"}),
        (SHARD, {"include": "first/*"}),
    ],
)
def test_they_stop_a_plan_that_may_need_them(recipe, unread, settings):
    with pytest.raises(PlanError, match=unread.reason) as raised:
        plan(unread, recipe, **settings)
    assert raised.value.problems == {"unread": ["second"]}


@pytest.mark.parametrize(
    ("unread", "settings"),
    [
        (TENSOR, {"include": "*/bias"}),
        (LAYER, {"include": "first/*"}),
        (LAYER, {"exclude": "second/*"}),
        (SHARD, {"exclude": "second"}),
        (SHARD, {"unmatched": "drop"}),
    ],
)
def test_they_are_dropped_with_the_reason_once_given_up(unread, settings):
    planned = plan(unread, **settings)
    assert planned.dropped == {"second": unread.reason}
    assert planned.notices == []


@pytest.mark.parametrize("name", ["a*", "a?", "it's", "-a", "a\nb"])
def test_a_name_that_is_no_glob_of_itself_is_not_offered_as_one(tmp_path, refused, name):
    source = formats.pickled(tmp_path / "m", {"ab": values(2), name: np.zeros(1, "V1")})
    assert "pass --exclude with a glob" in refused(source)
