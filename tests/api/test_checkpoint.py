"""`lightconv.open`."""

import numpy as np
import pytest
from support import formats
from support.arrays import assert_same, filled, values

import lightconv


def test_open(checkpoint):
    tensors = {"w": values((2, 3)), "half": np.uint16([0x3FC0]), "text": np.array(b"x", object)}
    with lightconv.open(checkpoint(tensors, numbers={"half": 14})) as opened:
        w = opened["w"]
        assert len(opened) == 3
        assert w.name == "w"
        assert w.dtype == "float32"
        assert w.shape == (2, 3)
        assert w.nbytes == 24
        assert_same(
            {n: opened[n].numpy() for n in ("w", "half")},
            {"w": tensors["w"], "half": np.float32([1.5])},
        )
        assert opened.get("nothing") is None
        with pytest.raises(lightconv.LightconvError, match="Did you mean 'half'"):
            opened["hlaf"]
        with pytest.raises(lightconv.LightconvError, match="string"):
            opened["text"].numpy()
    with pytest.raises(lightconv.LightconvError, match="closed"):
        w.numpy()


def test_numpy_reads_a_tensor_as_an_array(checkpoint):
    tensors = filled({"w": (2, 3)})
    with lightconv.open(checkpoint(tensors)) as opened:
        assert_same({"w": np.asarray(opened["w"])}, tensors)
        assert np.asarray(opened["w"], "float64").dtype == np.float64


def test_a_checkpoint_equals_itself(checkpoint):
    with lightconv.open(checkpoint(filled({"a": 2, "b": 2}))) as opened:
        assert opened == opened
        assert opened["a"] in {opened["a"]}
        assert opened["a"] != opened["b"]


def test_a_layer_name_is_a_key_beside_the_stored_one(checkpoint):
    graph = formats.object_graph({"variables/0": ["stem/kernel", "variables/0"]})
    key = "variables/0" + formats.SUFFIX
    with lightconv.open(checkpoint({key: values(2)} | graph)) as opened:
        assert opened["stem/kernel"] == opened[key]
        assert "stem/kernel" in opened
        assert "stem/kernel" not in list(opened)
        assert repr(opened[key]) == f"<Tensor {key!r} ('stem/kernel') float32 [2]>"


def test_reprs_are_short(checkpoint, out):
    source = checkpoint(filled({f"w{n}": 4 for n in range(50)}))
    assert repr(lightconv.open(source)).endswith("(bundle): 50 tensors, 800 B>")
    assert repr(lightconv.convert(source, out)).endswith("50 tensors, 800 B, 0 dropped, 1 notice>")
