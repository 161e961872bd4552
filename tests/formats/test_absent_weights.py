"""Weights that TensorFlow's files lack or hide stop a conversion until the user gives them up."""

import numpy as np
import pytest
from support import formats, graphs
from support.arrays import assert_same, filled, values
from support.formats import SUFFIX, constant, field, node

KERNEL = values((2, 3))
FROZEN = [constant("w", KERNEL), node("w/read", "Identity", "w")]


def resource(name):
    return node(name, "Placeholder") + field(5, field(1, "dtype") + field(2, field(6, 20)))


@pytest.fixture
def graph(tmp_path):
    return lambda *nodes: formats.graph_of(tmp_path / "g.pb", nodes)


def test_a_renamed_v1_shard(tmp_path, refused, convert):
    source = formats.v1(tmp_path / "m-00000-of-00002.ckpt", {"w": KERNEL})
    assert "one shard of several" in refused(source)
    assert_same(convert(source, unmatched="drop"), {"w": KERNEL})


@pytest.mark.parametrize(
    "lost", [node("v", "VariableV2"), resource("v"), node("v", "ImmutableConst")]
)
@pytest.mark.parametrize("recipe", ["raw", "weights"])
def test_a_graph_that_is_frozen_in_part(graph, refused, convert, lost, recipe):
    source = graph(*FROZEN, lost)
    assert "absent or unreadable" in refused(source, "--recipe", recipe)
    assert_same(convert(source, recipe=recipe, exclude="v"), {"w": KERNEL})


def test_a_function_of_tf2_that_was_never_frozen(graph, refused):
    assert "never frozen" in refused(graph(resource("v"), constant("k", KERNEL)))


def test_a_vocabulary_is_no_variable(graph, convert):
    source = graph(*FROZEN, resource("words"), node("ids", "LookupTableFindV2", "words"))
    assert_same(convert(source), {"w": KERNEL})


def test_integers_that_no_formula_covers_do_not_pass_for_weights(graph, refused, convert):
    stored = {"q": values((2, 3), "u1"), "low": np.float32(-1), "high": np.float32(1)}
    constants = [constant(name, array) for name, array in stored.items()]
    source = graph(*constants, node("y", "QuantizedMatMul", "x", "q", "a", "b", "low", "high"))
    assert_same(convert(source, recipe="weights"), stored)
    assert "no formula" in refused(source, "--dequantize")


def test_folded_variables_and_masks_are_no_operands(graph, convert):
    kept = {"gain/mul/ReadVariableOp": np.float32(2), "Const": KERNEL > 0}
    source = graph(
        *(constant(name, array) for name, array in kept.items()),
        constant("while/time", np.int32(0)),
        node("gain/mul", "Mul", "x", "gain/mul/ReadVariableOp"),
        node("mask", "Cast", "Const"),
        node("while/Enter", "Enter", "while/time"),
    )
    assert_same(convert(source, recipe="weights"), kept)


def test_arrays_that_python_serialized(checkpoint, refused, convert):
    key = "arrays/.ATTRIBUTES/py_state"
    source = checkpoint({"w": KERNEL, key: np.array(b"\x93NUMPY", object)})
    assert "serialized object" in refused(source)
    assert_same(convert(source, exclude=key), {"w": KERNEL})


@pytest.mark.parametrize("layer", ["batch_normalization", "norm", "layer_normalization_1"])
def test_a_norm_that_only_the_optimizer_holds(checkpoint, refused, convert, layer):
    key = "optimizer/_trainable_variables/0"
    objects = formats.object_graph({key: [f"net/{layer}/gamma", key]})
    source = checkpoint({key + SUFFIX: values(3)} | objects)
    if not layer.startswith("layer"):
        assert f"net/{layer}/moving_mean" in refused(source, "--recipe", "weights")
    excluded = None if layer.startswith("layer") else "**/moving_*"
    assert list(convert(source, recipe="weights", exclude=excluded)) == [key]


def test_statistics_that_a_saver_left_out(tmp_path, checkpoint, refused):
    saved = filled({"bn/gamma": 2, "bn/beta": 2})
    nodes = graphs.variables([*saved, "bn/moving_mean", "critic/moving_mean"])
    (tmp_path / "ckpt.meta").write_bytes(graphs.meta_graph(nodes))
    message = refused(checkpoint(saved), "--recipe", "torch")
    assert "bn/moving_mean" in message
    assert "critic" not in message


def test_a_graph_that_does_not_parse(tmp_path, checkpoint, refused, convert):
    source = checkpoint({"fc/kernel": KERNEL})
    (tmp_path / "ckpt.meta").write_bytes(graphs.meta_graph(graphs.variables(["fc/kernel"]))[:-9])
    assert "ckpt.meta" in refused(source, "--recipe", "torch", "--include", "fc/*")
    assert_same(convert(source, recipe="torch", exclude="ckpt.meta"), {"fc.weight": KERNEL.T})
    assert_same(convert(source, recipe="weights"), {"fc/kernel": KERNEL})


def test_a_name_that_means_two_models(tmp_path, checkpoint, refused, convert):
    checkpoint({"w": KERNEL})
    (tmp_path / "ckpt").mkdir()
    assert_same(convert(tmp_path / "ckpt"), {"w": KERNEL})
    formats.bundle(tmp_path / "ckpt" / "other", {"w": -KERNEL})
    assert "ckpt.index" in refused(tmp_path / "ckpt")
    assert_same(convert(tmp_path / "ckpt.index"), {"w": KERNEL})
