"""Comparing a plan with a target that is a file, a mapping or a live model."""

from dataclasses import dataclass

import numpy as np
import pytest

from lightconv import PlanError, UsageError
from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import FLOAT32
from lightconv.core.expression import fill
from lightconv.core.tensor import Span, Tensor, whole
from lightconv.plan.target import Target, require_like
from lightconv.recipes.mapper import Output


def problems(shapes, target):
    outputs = [Output(name, fill(0, FLOAT32, shape)) for name, shape in shapes.items()]
    try:
        require_like(outputs, target)
    except PlanError as error:
        return error.problems
    return {}


@dataclass
class Parameter:
    address: int
    shape: tuple = (2,)

    def data_ptr(self):
        return self.address

    def stride(self):
        return (1,)


class Model:
    def __init__(self, **parameters):
        self.state_dict = lambda: parameters


def test_a_mapping_holds_shapes_or_things_with_one():
    target = Target.of_object({"a": (2, 3), "b": np.zeros(4), "c": [1]})
    expected = {"missing": ["c"], "extra": ["d"], "different": ["a"]}
    assert problems({"a": (3, 2), "b": (4,), "d": ()}, target) == expected


@pytest.mark.parametrize("names", [["embed"], ["head"], ["embed", "head"]])
def test_any_name_of_tied_weights_fills_them(names):
    target = Target.of_object(Model(embed=Parameter(64), head=Parameter(64)))
    assert problems(dict.fromkeys(names, (2,)), target) == {}


def test_tied_weights_are_missed_once():
    target = Target.of_object(Model(embed=Parameter(64), head=Parameter(64)))
    assert problems({}, target) == {"missing": ["embed"]}


def test_tensors_without_memory_are_not_tied():
    target = Target.of_object(Model(a=Parameter(0), b=Parameter(0)))
    assert problems({"a": (2,)}, target) == {"missing": ["b"]}


def test_a_pytorch_checkpoint_gives_its_state_dict_and_its_ties():
    offsets = {"state_dict/embed": 0, "state_dict/head": 0, "state_dict/fc": 8, "optimizer/0": 16}
    catalog = Catalog("pytorch", "model.pt")
    for name, offset in offsets.items():
        catalog.tensors[name] = Tensor(name, FLOAT32, (2,), whole((2,), Span("file", offset, 8)))
    assert problems({"head": (2,)}, Target.of_catalog(catalog)) == {"missing": ["fc"]}


@pytest.mark.parametrize("model", [3, {"a": None}])
def test_what_has_no_shapes_is_wrong_usage(model):
    with pytest.raises(UsageError):
        Target.of_object(model)
