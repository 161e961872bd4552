"""The tensors that XLNet's layers share."""

import numpy as np
import pytest
from support import manifests
from support.arrays import assert_same, values

CASE = manifests.cases()["xlnet/pretraining"]
BIAS = "model/transformer/r_w_bias"


def test_a_tied_bias_goes_to_every_layer(checkpoint, convert):
    tied = values((5, 6))
    found = convert(checkpoint(CASE.sources() | {BIAS: tied}), recipe="xlnet")
    for number in range(3):
        assert np.array_equal(found[f"transformer.layer.{number}.rel_attn.r_w_bias"], tied)


@pytest.mark.parametrize("layers", [2, 4])
def test_a_bias_for_another_depth_is_refused(checkpoint, refused, layers):
    source = checkpoint(CASE.sources() | {BIAS: values((layers, 5, 6))})
    assert "each of 3 layers" in refused(source, "--recipe", "xlnet")


def test_an_absent_bias_is_refused(checkpoint, refused):
    tensors = {name: array for name, array in CASE.sources().items() if name != BIAS}
    assert BIAS in refused(checkpoint(tensors), "--recipe", "xlnet")


def test_a_model_under_a_scope(checkpoint, convert):
    source = checkpoint({f"query/{name}": array for name, array in CASE.sources().items()})
    assert_same(convert(source, recipe="xlnet", options={"scope": "query"}), CASE.targets())
