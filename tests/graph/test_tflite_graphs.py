"""The graph of a TFLite model, and what the converter did that it must undo."""

import numpy as np
import pytest
from support.arrays import assert_same, values
from support.roles import nodes_of
from support.tflite_files import Model, int32s, scalar

KERNEL, BIAS, MATRIX = values((4, 3, 2, 5)), values(4, seed=1), values((4, 4))


@pytest.fixture
def graph():
    return Model().subgraph()


@pytest.fixture
def saved(graph, tmp_path):
    return lambda: graph.model.write(tmp_path / "model.tflite")


def given(graph, *shape, name="image"):
    graph.inputs.append(graph.value(name, shape))
    return graph.inputs[-1]


@pytest.mark.parametrize(
    ("kind", "shape", "dilations"),
    [("CONV_2D", (4, 3, 2, 5), (4, 5)), ("DEPTHWISE_CONV_2D", (1, 3, 2, 5), (5, 6))],
)
def test_options_have_the_width_before_the_height(graph, saved, kind, shape, dilations):
    across, down = dilations
    options = {1: scalar("i", 3), 2: scalar("i", 2), across: scalar("i", 4), down: scalar("i", 1)}
    kernel = graph.constant("stem/Kernel", values(shape))
    graph.outputs.append(graph.apply(kind, given(graph, 1, 8, 9, 5), kernel, options=options))
    stem = nodes_of(saved())["stem"]
    assert (stem.settings["stride"], stem.settings["dilation"]) == ((2, 3), (1, 4))
    assert (stem.settings["padding"], stem.shape[1:3]) == (((0, 1), (1, 1)), (4, 3))


@pytest.mark.parametrize("added", [BIAS, BIAS.reshape(1, 1, 4)], ids=["vector", "shaped"])
def test_a_bias_that_is_added_after_a_reshape_replaces_the_zeros(graph, saved, convert, added):
    weights = [graph.constant("dil/Conv1D", KERNEL), graph.constant("zeros", np.zeros(4, "f4"))]
    mapped = graph.apply("CONV_2D", given(graph, 1, 1, 6, 5), *weights, shape=(1, 1, 6, 4))
    steps = graph.apply("RESHAPE", mapped, shape=(1, 6, 4))
    relu = {0: scalar("b", 1)}
    graph.outputs.append(graph.apply("ADD", steps, graph.constant("c", added), options=relu))
    found = convert(saved(), recipe="torch")
    assert_same(found, {"dil.weight": KERNEL.transpose(0, 3, 1, 2), "dil.bias": BIAS})
    operations = [node.operation for node in nodes_of(saved()).values()]
    assert operations == ["input", "conv", "reshape", "relu", "identity"]


@pytest.mark.parametrize(("own", "shape"), [(-BIAS, (1, 6, 4)), (0 * BIAS, (1, 4, 6))])
def test_a_bias_stays_apart_where_joining_would_change_the_result(
    graph, saved, convert, own, shape
):
    weights = [graph.constant("c/Conv2D", KERNEL), graph.constant("own", own + 0)]
    mapped = graph.apply("CONV_2D", graph.value(), *weights, shape=(1, 1, 6, 4))
    added = values(shape[-1], seed=2)
    graph.apply("ADD", graph.apply("RESHAPE", mapped, shape=shape), graph.constant("x", added))
    found = convert(saved(), recipe="torch")
    assert_same(
        {name: found[name] for name in ("c.bias", "add.bias")},
        {"c.bias": own + 0, "add.bias": added},
    )


def test_a_dense_layer_flattens_a_map_by_itself(graph, saved, convert):
    mapped = graph.apply("MAX_POOL_2D", graph.value(), shape=(1, 2, 1, 2))
    graph.apply("FULLY_CONNECTED", mapped, graph.constant("fc/MatMul", MATRIX), shape=(1, 4))
    found = convert(saved(), recipe="torch", options={"flatten": "channels_first"})
    assert_same(found, {"fc.weight": MATRIX[:, [0, 2, 1, 3]]})


def test_of_a_cell_only_the_matrices_for_its_inputs_follow_a_map(graph, saved, convert):
    mapped = graph.apply("MAX_POOL_2D", graph.value(), shape=(1, 3, 2, 2))
    inputs = [graph.apply("RESHAPE", mapped, shape=(1, 3, 4)), *[-1] * 19]
    inputs[2], inputs[6] = graph.constant("a", MATRIX), graph.constant("b", -MATRIX)
    graph.apply("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs)
    found = convert(saved(), recipe="torch", options={"flatten": "channels_first"})
    expected = {"input_to_forget": MATRIX[:, [0, 2, 1, 3]], "recurrent_to_forget": -MATRIX}
    assert_same(found, {f"lstm.{name}_weights": matrix for name, matrix in expected.items()})


@pytest.mark.parametrize(
    ("first", "scopes", "layers"),
    [
        ("x", ["dense_1", "dense_1_2", "dense_2_1"], ["dense", "dense_1", "dense_2"]),
        ("keras_tensor", ["stem_1", "head_1"], ["stem", "head"]),
        ("input_2", ["stem_1", "head_1"], ["stem_1", "head_1"]),
        ("keras_tensor_5", ["dense_1", "dense_2"], ["dense_1", "dense_2"]),
        ("keras_tensor", ["stem_1", "head"], ["stem_1", "head"]),
    ],
)
def test_numbers_that_tracing_added_are_taken_off(graph, saved, convert, first, scopes, layers):
    data = given(graph, 1, 4, name=first)
    for number, scope in enumerate(scopes):
        kernel = graph.constant(f"sequential_1/{scope}/MatMul", MATRIX + number)
        data = graph.apply("FULLY_CONNECTED", data, kernel)
    expected = {f"{name}.weight": MATRIX + number for number, name in enumerate(layers)}
    assert_same(convert(saved(), recipe="torch"), expected)


@pytest.mark.parametrize("state", [0 * MATRIX[:1] + 0, MATRIX[:1]], ids=["zeros", "learned"])
def test_a_loop_takes_a_kernel_and_a_first_state(graph, saved, convert, state):
    body = graph.model.subgraph()
    previous, kernel = given(body, 1, 4), given(body, 4, 4)
    body.outputs += [body.apply("FULLY_CONNECTED", previous, kernel, name="cell/MatMul"), kernel]
    starts = [graph.constant("state", state), graph.constant("w", MATRIX)]
    graph.outputs.append(graph.apply("WHILE", *starts, options={1: scalar("i", 1)}))
    found = convert(saved(), recipe="torch", unmatched="keep")
    assert_same(found, {"cell.weight": MATRIX} | ({"state": state} if state.any() else {}))
    assert nodes_of(saved())["cell"].weights == ("w",)


def test_each_branch_takes_the_inputs_after_the_condition(graph, saved, convert):
    for kind in ("FULLY_CONNECTED", "EMBEDDING_LOOKUP"):
        branch = graph.model.subgraph()
        data, *matrices = (given(branch) for _ in range(3))
        branch.apply(kind, data, matrices[kind != "FULLY_CONNECTED"])
    weights = [graph.constant("a", MATRIX), graph.constant("b", -MATRIX)]
    options = {0: scalar("i", 1), 1: scalar("i", 2)}
    graph.apply("IF", graph.value(), graph.value(), *weights, options=options)
    found = convert(saved(), recipe="torch")
    assert_same(found, {"dense.weight": MATRIX, "embedding.weight": -MATRIX})


@pytest.mark.parametrize("recipe", ["weights", "torch"])
def test_the_mean_of_one_channel_is_a_weight(graph, saved, convert, recipe):
    mean = values((1, 1, 1, 1))
    centred = graph.apply("SUB", given(graph, 1, 6, 6, 1), graph.constant("norm/sub/y", mean))
    padded = graph.apply("PAD", centred, graph.constant("p", int32s([[0, 0]] * 4)))
    graph.outputs.append(
        graph.apply("MUL", padded, graph.constant("mul/y", np.array(2, "f4")), name="mul/z")
    )
    (found,) = convert(saved(), recipe=recipe).values()
    np.testing.assert_array_equal(found, mean)
    by_operation = {node.operation: node for node in nodes_of(saved()).values()}
    assert (by_operation["sub"].weights, by_operation["mul"].settings) == (
        ("norm/sub/y",),
        {"other": 2},
    )
