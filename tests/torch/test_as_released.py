"""What `torch` has learnt since version 0.1.0 does not change what programs got from that."""

from pathlib import Path

import numpy as np
import pytest
from support import keras_files
from support.arrays import filled

import lightconv

RELEASE = Path(__file__).parents[1] / "data" / "release-0.1.0"
SHAPES = {
    "fc/kernel": (2, 3),
    "lstm/kernel": (3, 8),
    "lstm/recurrent_kernel": (2, 8),
    "vector/alpha": (3,),
    "shared/alpha": (1, 1, 3),
    "norm/scale": (3,),
}
ALL_LAYERS = {"fc.weight", "lstm.weight_ih_l0", "lstm.weight_hh_l0"}
ALL_LAYERS |= {"vector.weight", "shared.weight", "norm.weight"}


@pytest.fixture
def source(checkpoint):
    return checkpoint(filled(SHAPES))


def test_dropping_leaves_out_what_the_release_left(source, convert):
    found = convert(source, recipe="torch", unmatched="drop")
    assert sorted(found) == ["fc.weight", "norm.scale", "vector.alpha"]
    assert "Left 3 tensors unmatched" in convert.notices
    assert "--option layers=all" in convert.notices


def test_keeping_writes_what_the_release_left_as_stored(source, convert):
    found = convert(source, recipe="torch", unmatched="keep")
    np.testing.assert_array_equal(found["lstm/kernel"], filled(SHAPES)["lstm/kernel"])


def test_what_was_an_error_is_converted_and_vectors_keep_their_names(source, convert):
    renamed = {"vector.weight", "norm.weight"}
    assert set(convert(source, recipe="torch")) == ALL_LAYERS - renamed | {
        "vector.alpha",
        "norm.scale",
    }
    assert "--option layers=all" in convert.notices


@pytest.mark.parametrize("unmatched", ["error", "keep", "drop"])
def test_the_option_converts_all(source, convert, unmatched):
    found = convert(source, recipe="torch", unmatched=unmatched, options={"layers": "all"})
    assert set(found) == ALL_LAYERS
    assert "layers=all" not in convert.notices


def test_a_rule_that_uses_torch_converts_all(source, recipe, convert):
    rules = recipe('[[rule]]\nmatch = "fc/"\nto = "fc."\nuse = "torch"', "torch")
    assert set(convert(source, recipe=rules, unmatched="drop")) == ALL_LAYERS


def test_a_later_format_converts_all(tmp_path, convert):
    source = keras_files.plain(tmp_path / "weights.h5", filled(SHAPES))
    assert set(convert(source, recipe="torch", unmatched="drop")) == ALL_LAYERS


def test_verify_names_a_gathered_table_that_the_release_transposed():
    output = RELEASE / "faulty" / "gathered-table.safetensors"
    with pytest.raises(lightconv.MismatchError, match=r"0\.1\.0, which had a fault") as raised:
        lightconv.verify(RELEASE / "sources" / "graphs" / "gather.pb", output)
    assert [difference.name for difference in raised.value.differences] == ["lookup.weight"]
