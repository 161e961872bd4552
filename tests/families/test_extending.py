"""A user's recipe can extend a family's."""

import numpy as np
import pytest
from support import models
from support.arrays import filled

VALUE_HEAD = """
[[rule]]
match = "value_head/w"
to = "value.weight"
permute = [1, 0]
"""
NO_FINAL_NORM = """
[[rule]]
match = "model/ln_f/*"
drop = "unused"
"""


@pytest.fixture
def tensors():
    """A GPT-2 with a head of its own in place of the final norm."""
    shapes = models.gpt2() | {"value_head/w": (8, 3)}
    del shapes["model/ln_f/b"], shapes["model/ln_f/g"]
    return filled(shapes)


def test_the_family_still_requires_its_weights(checkpoint, recipe, refused, tensors):
    assert "model/ln_f/g" in refused(checkpoint(tensors), "--recipe", recipe(VALUE_HEAD, "gpt2"))


def test_new_rules_apply_beside_those_of_the_family(checkpoint, recipe, convert, tensors):
    found = convert(checkpoint(tensors), recipe=recipe(VALUE_HEAD + NO_FINAL_NORM, "gpt2"))
    assert np.array_equal(found["value.weight"], tensors["value_head/w"].T)
    assert np.array_equal(found["h.1.mlp.c_fc.weight"], tensors["model/h1/mlp/c_fc/w"][0])
