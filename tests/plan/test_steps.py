"""What an output says of its sources, its rule and its operations."""

import pytest

from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import FLOAT32
from lightconv.core.tensor import Tensor
from lightconv.families import library
from lightconv.plan import steps
from lightconv.plan.build import build
from lightconv.plan.settings import Settings


def planned(ops):
    catalog = Catalog("bundle", "model")
    catalog.tensors = {name: Tensor(name, FLOAT32, (4, 4)) for name in "ab"}
    text = f'format = 1\nrule = [{{ match = "a", to = "y", ops = [{ops}] }}]'
    return build(catalog, library.from_text(text, "r.toml"), Settings(unmatched="drop")).outputs[0]


@pytest.mark.parametrize(
    ("ops", "words"),
    [
        ("", ()),
        ("{ permute = [1, 0] }", ("permute [1, 0]",)),
        ("{ chunk = { axis = -1, part = 1, of = 2 } }", ("cut axis 1 from 2 to 4",)),
        ("{ flatten = [0, 1] }, { flip = 0 }", ("reshape [16]", "flip axis 0")),
        ("{ multiply = 0.5 }", ("multiply 0.5",)),
        ("{ reorder = { axis = 0, parts = [1, 0] } }", ("reorder axis 0 as [1, 0]",)),
        ("{ repeat = { axis = 0, times = 2 } }", ("repeat axis 0, 2 times",)),
        (
            '{ concat = { axis = 0, with = [{ from = "b", permute = [1, 0] }] } }',
            ("concat on axis 0 with b (permute [1, 0])",),
        ),
    ],
)
def test_operations_in_words(ops, words):
    assert steps.operations(planned(ops)) == words


def test_an_output_knows_its_rule():
    output = planned('{ add = "b" }')
    assert output.origin == "r.toml, rule 1, line 2"
