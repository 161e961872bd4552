"""`lightconv.load`, for NumPy. tests/frameworks has PyTorch's half."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import formats, torch_files
from support.arrays import assert_same, filled

import lightconv

TENSORS = filled({"fc/kernel": (4, 4), "fc/bias": 4, "fc/kernel/Adam": (4, 4)})
PORTED = {"fc.weight": TENSORS["fc/kernel"].T, "fc.bias": TENSORS["fc/bias"]}


def test_it_gives_what_convert_writes(write, convert):
    source = write(TENSORS)
    settings = {"recipe": "torch", "dtype": "float16", "exclude": "fc/bias"}
    assert_same(lightconv.load(source, **settings), convert(source, **settings))


def test_nothing_is_written(checkpoint, tmp_path, cache):
    source = checkpoint(TENSORS)
    before = sorted(tmp_path.iterdir())
    loaded = lightconv.load(source, recipe="torch")
    assert_same(loaded, PORTED)
    assert loaded["fc.weight"].flags.writeable
    assert sorted(tmp_path.iterdir()) == before
    assert not list(cache.glob("*"))


def test_numpy_gets_bfloat16_as_float32(checkpoint):
    source = checkpoint({"w": np.uint16([0x3FC0])}, numbers={"w": 14})
    assert_same(lightconv.load(source, recipe="raw"), {"w": np.float32([1.5])})


def test_notices_are_warnings_that_point_at_the_caller(checkpoint):
    with pytest.warns(UserWarning, match='recipe="weights"') as caught:
        lightconv.load(checkpoint(TENSORS))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("kind", ["mapping", "model", "safetensors", "pytorch", "nested"])
def test_like(checkpoint, tmp_path, kind):
    def like(state):
        return {
            "mapping": lambda: state,
            "model": lambda: SimpleNamespace(state_dict=lambda: state),
            "safetensors": lambda: formats.safetensors(tmp_path / "like", state),
            "pytorch": lambda: torch_files.zipped(tmp_path / "like", state),
            "nested": lambda: torch_files.older(tmp_path / "like", {"epoch": 1, "model": state}),
        }[kind]()

    source = checkpoint(TENSORS)
    assert_same(lightconv.load(source, recipe="torch", like=like(PORTED)), PORTED)
    with pytest.raises(lightconv.PlanError) as raised:
        lightconv.load(source, recipe="torch", like=like(PORTED | filled({"head.bias": 2})))
    assert raised.value.problems == {"missing": ["head.bias"]}


def test_a_tied_weight_gets_all_its_names(checkpoint, tmp_path):
    like = torch_files.zipped(tmp_path / "like", {"head.weight": PORTED["fc.weight"], **PORTED})
    loaded = lightconv.load(checkpoint(TENSORS), recipe="torch", like=like)
    assert list(loaded) == ["head.weight", "fc.weight", "fc.bias"]
    assert loaded["head.weight"] is loaded["fc.weight"]


def test_pytorch_is_asked_for_by_name(checkpoint, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(lightconv.UsageError, match="needs PyTorch"):
        lightconv.load(checkpoint(TENSORS), framework="pt")
    with pytest.raises(lightconv.UsageError, match="one of np, pt"):
        lightconv.load(checkpoint(TENSORS), framework="torch")


def test_names_are_in_natural_order(checkpoint):
    source = checkpoint(filled({"block_10/w": 1, "block_2/w": 1}))
    assert list(lightconv.load(source, recipe="raw")) == ["block_2/w", "block_10/w"]
