"""`diff`, from Python and the command line."""

import json

import numpy as np
import pytest
from support import formats
from support.arrays import filled, values

import lightconv

TENSORS = filled({"block_2/w": (3, 4), "block_10/w": (300, 400), "bias": 4})


@pytest.fixture
def pair(tmp_path):
    def write(first, second):
        return formats.bundle(tmp_path / "a", first), formats.pickled(tmp_path / "b", second)

    return write


def test_one_model_in_two_formats_is_the_same(write, tmp_path, cli):
    other = formats.bundle(tmp_path / "other", TENSORS)
    status, stdout, _ = cli("diff", write(TENSORS), other, "--json")
    assert status == 0
    assert json.loads(stdout)["same"] == 3


def test_every_kind_of_difference(pair, cli):
    tuned = TENSORS["block_10/w"] + values((300, 400), seed=1)
    second = {"block_2/w": TENSORS["block_2/w"].T, "block_10/w": tuned, "head": values(2)}
    status, stdout, _ = cli("diff", *pair(TENSORS, second), "--json", "--max-memory", "1MiB")
    result = json.loads(stdout)
    assert status == 1
    assert result["only_in_first"] == ["bias"]
    assert result["only_in_second"] == ["head"]
    assert result["same"] == 0
    reshaped, changed = result["different"]
    assert reshaped["reason"] == "shape [3, 4] against [4, 3]"
    assert reshaped["largest"] is None
    assert changed["largest"] == np.abs(tuned.astype("f8") - TENSORS["block_10/w"]).max()


@pytest.mark.parametrize(
    ("tolerance", "differs"),
    [({}, True), ({"atol": 0.4}, True), ({"atol": 0.5}, False), ({"rtol": 0.25}, False)],
)
def test_tolerances(pair, tolerance, differs):
    sources = pair({"w": np.float32([1.5, np.nan])}, {"w": np.float32([2, np.nan])})
    assert lightconv.diff(*sources, **tolerance).differs is differs


def test_a_nan_against_a_number_is_valid_json(pair, cli):
    sources = pair({"w": np.float32([np.nan])}, {"w": np.float32([1])})
    (change,) = json.loads(cli("diff", *sources, "--atol", "9", "--json").stdout)["different"]
    assert change["largest"] is None


def test_a_dtype_differs_unless_there_is_a_tolerance(pair):
    sources = pair({"w": np.float32([1.5])}, {"w": np.float16([1.5])})
    (change,) = lightconv.diff(*sources).different
    assert change.reason == "dtype float32 against float16"
    assert lightconv.diff(*sources, rtol=1e-3).same == 1


def test_keys_that_training_moved_are_paired_by_layer_name(tmp_path):
    def keras(name, key, array):
        graph = formats.object_graph({key: ["fc/kernel", key]})
        return formats.bundle(tmp_path / name, {key + formats.SUFFIX: array} | graph)

    fresh = keras("fresh", "variables/0", np.float32([1]))
    trained = keras("trained", "optimizer/_trainable_variables/0", np.float32([3]))
    (change,) = lightconv.diff(fresh, trained).different
    assert change.aliases == ("fc/kernel",)
    assert change.largest == 2


def test_lone_names_are_folded(pair, cli):
    blocks = filled({f"block_{n}/w": 1 for n in range(12)})
    assert "- block_{0..11}/w\n" in cli("diff", *pair(blocks, filled({"w": 1}))).stdout


def test_nothing_to_compare_is_no_agreement(pair):
    with pytest.raises(lightconv.SourceError, match="no numeric tensor"):
        lightconv.diff(*pair(TENSORS, TENSORS), include="typo")


def test_a_glob_is_idle_only_if_neither_source_has_a_match(pair):
    sources = pair(TENSORS, TENSORS | filled({"head": 2}))
    (notice,) = lightconv.diff(*sources, exclude=["head", "typo"]).notices
    assert "'typo' matches nothing" in notice
