"""What `weights` and `torch` make of the constants that TFLite's operators read."""

import numpy as np
import pytest
from support.arrays import assert_same, values
from support.roles import maps_of_dense_layers, nodes_of, operations_of
from support.tflite_files import Model, int32s, scalar, sparse

import lightconv

KERNEL, BIAS = values((4, 3, 2, 5)), values(4, seed=1)
MATRIX = values((4, 6))
BIASES = {"first.bias": BIAS, "second.bias": BIAS}
STRIDES = {1: scalar("i", 3), 2: scalar("i", 2)}


@pytest.fixture
def graph():
    return Model().subgraph()


@pytest.fixture
def saved(graph, tmp_path):
    return lambda: graph.model.write(tmp_path / "model.tflite")


@pytest.fixture
def twin(saved, convert):
    return lambda **settings: convert(saved(), recipe="torch", **settings)


def layer(graph, kind, kernel, bias=None, *, data=None, **settings):
    """An operator whose weights have the meaningless names that today's converter gives."""
    weights = [array for array in (kernel, bias) if array is not None]
    indexes = [graph.constant(f"arith.constant{len(graph.tensors)}", array) for array in weights]
    return graph.apply(kind, graph.value() if data is None else data, *indexes, **settings)


@pytest.mark.parametrize("has_new_codes", [False, True])
def test_each_operator_gives_its_layout(graph, twin, has_new_codes):
    graph.model.has_new_codes = has_new_codes
    depthwise, slope = values((1, 3, 2, 6)), values((1, 1, 6))
    layer(graph, "CONV_2D", KERNEL, BIAS)
    layer(graph, "DEPTHWISE_CONV_2D", depthwise)
    layer(graph, "PRELU", slope)
    layer(graph, "FULLY_CONNECTED", MATRIX, BIAS)
    layer(graph, "BATCH_MATMUL", MATRIX)
    layer(graph, "BATCH_MATMUL", MATRIX, options={1: scalar("B", 1)})
    layer(graph, "EMBEDDING_LOOKUP", MATRIX)
    expected = {
        "conv.weight": KERNEL.transpose(0, 3, 1, 2),
        "conv.bias": BIAS,
        "depthwise_conv.weight": depthwise.transpose(3, 0, 1, 2),
        "prelu.weight": slope.ravel(),
        "dense.weight": MATRIX,
        "dense.bias": BIAS,
        "dense_1.weight": MATRIX.T,
        "dense_2.weight": MATRIX,
        "embedding.weight": MATRIX,
    }
    assert_same(twin(), expected)


def test_an_operator_past_the_old_fields_range_is_known(graph, twin):
    kernel = values((2, 3, 4, 5, 6))
    layer(graph, "CONV_3D", kernel)
    assert_same(twin(), {"conv.weight": kernel.transpose(4, 3, 0, 1, 2)})


def test_both_transposed_convolutions_have_their_inputs_first(graph, twin, saved):
    size = graph.constant("size", int32s([1, 8, 8, 4]))
    kernel, bias = graph.constant("up/Kernel", KERNEL), graph.constant("up/Bias", BIAS)
    up = graph.apply("TRANSPOSE_CONV", size, kernel, graph.value(), bias, options=STRIDES)
    options = int32s([1, 3, 2]).view("u1")
    mask = layer(graph, "Convolution2DTransposeBias", KERNEL, BIAS, name="mask/Out", custom=options)
    graph.outputs += [up, mask]
    expected = {f"{name}.weight": KERNEL.transpose(3, 0, 1, 2) for name in ("up", "mask")}
    assert_same(twin(), expected | {"up.bias": BIAS, "mask.bias": BIAS})
    assert [nodes_of(saved())[name].settings["stride"] for name in ("up", "mask")] == [(2, 3)] * 2


def test_a_role_reaches_through_densify_and_dequantize(graph, twin):
    dense = np.maximum(KERNEL, 0).astype("f2")
    stored, sparsity = sparse(dense, compressed=[3])
    kernel = graph.constant("stem/Kernel", stored, shape=dense.shape, sparsity=sparsity)
    graph.apply("CONV_2D", graph.value(), graph.apply("DEQUANTIZE", graph.apply("DENSIFY", kernel)))
    assert_same(twin(dequantize=True), {"stem.weight": dense.astype("f4").transpose(0, 3, 1, 2)})


@pytest.mark.parametrize(
    ("kind", "weight", "result", "name"),
    [
        ("CONV_2D", "stem/Kernel", "stem", "stem"),
        ("CONV_2D", "stem/Conv2D", "relu/Relu;other/Conv2D;stem/Conv2D1", "stem"),
        ("CONV_2D", "c", "relu/Relu;other/Conv2D;stem/convolution", "stem"),
        ("CONV_2D", "stem/weights_quant/FakeQuantWithMinMaxVars", "x/stem/Conv2D", "stem"),
        ("CONV_2D", "net/conv1d/conv1d/ExpandDims_1", "", "net.conv1d"),
        ("CONV_2D", "sep/separable_conv2d", "", "sep.pointwise"),
        ("DEPTHWISE_CONV_2D", "sep/separable_conv2d/depthwise", "", "sep.depthwise"),
        ("DEPTHWISE_CONV_2D", "bn/FusedBatchNormV3;mix/depthwise;other/depthwise", "", "mix"),
    ],
)
def test_a_layer_is_named_after_its_operation(graph, twin, kind, weight, result, name):
    graph.apply(kind, graph.value(), graph.constant(weight, KERNEL[:1]), name=result)
    assert list(twin()) == [f"{name}.weight"]


def test_the_models_own_name_is_left_out(graph, twin):
    for name in ("net/first/MatMul", "net/head/last/Tensordot/MatMul"):
        layer(graph, "FULLY_CONNECTED", MATRIX, name=name)
    assert sorted(twin()) == ["first.weight", "head.last.weight"]


def test_a_vector_that_is_added_next_is_the_bias(graph, twin):
    product = layer(graph, "FULLY_CONNECTED", MATRIX, shape=(1, 4), name="fc/MatMul")
    layer(graph, "ADD", BIAS, data=product)
    scaled = layer(graph, "MUL", BIAS, shape=(1, 4), name="norm/batchnorm/mul_1")
    layer(graph, "ADD", BIAS, data=scaled)
    assert sorted(twin()) == ["fc.bias", "fc.weight", "norm.bias", "norm.weight"]


def test_a_vector_that_is_added_after_an_activation_is_no_bias_of_the_layer(graph, twin):
    relu = {0: scalar("b", 1)}
    product = layer(graph, "FULLY_CONNECTED", MATRIX, shape=(1, 4), options=relu)
    layer(graph, "ADD", BIAS, data=product)
    assert sorted(twin()) == ["add.bias", "dense.weight"]


def test_a_tied_table_stays_a_table(graph, twin):
    table = graph.constant("words", MATRIX)
    graph.apply("BATCH_MATMUL", graph.value(), table)
    graph.apply("GATHER", table, graph.value())
    assert_same(twin(), {"embedding.weight": MATRIX})


def test_a_fused_lstm_keeps_its_gates_apart(graph, twin):
    inputs = [-1] * 20
    inputs[2], inputs[13] = graph.constant("a", MATRIX), graph.constant("b", BIAS)
    graph.apply("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs)
    assert_same(twin(), {"lstm.input_to_forget_weights": MATRIX, "lstm.forget_gate_bias": BIAS})


def test_shuffled_weights_are_given_no_layout(graph, saved, refused):
    shuffled = {1: scalar("b", 1)}
    graph.apply("FULLY_CONNECTED", -1, graph.constant("fc/weights", MATRIX), options=shuffled)
    assert "fc/weights" in refused(saved(), "--recipe", "torch")


def test_a_flattened_feature_map_can_be_reordered(graph, twin):
    flat = graph.apply("RESHAPE", graph.apply("MAX_POOL_2D", graph.value(), shape=(1, 2, 1, 3)))
    layer(graph, "FULLY_CONNECTED", MATRIX, data=flat)
    expected = MATRIX.reshape(4, 2, 3).transpose(0, 2, 1).reshape(4, 6)
    assert_same(twin(options={"flatten": "channels_first"}), {"dense.weight": expected})


def test_only_operands_are_dropped(graph, saved, convert):
    graph.apply("PAD", graph.value(), graph.constant("paddings", int32s([[0, 1]])))
    graph.apply("MUL", graph.value(), graph.constant("scaling/mul/y", values(())))
    graph.apply("MUL", graph.value(), graph.constant("temperature", values(())))
    graph.apply("GATHER", graph.constant("token_ids", int32s([4, 5])), graph.value())
    assert sorted(convert(saved(), recipe="weights")) == ["temperature", "token_ids"]


def test_tensors_are_listed_as_operators_read_them(graph, saved):
    unread, second, first = (graph.constant(name, MATRIX) for name in ("unread", "b", "a"))
    widened = [graph.apply("DEQUANTIZE", index) for index in (unread, second, first)]
    graph.apply("FULLY_CONNECTED", graph.apply("FULLY_CONNECTED", -1, widened[2]), widened[1])
    with lightconv.open(saved()) as checkpoint:
        assert list(checkpoint) == ["a", "b", "unread"]


@pytest.mark.parametrize(
    ("result", "remark"),
    [
        ("bn/FusedBatchNormV3;stem/Conv2D", "A batch norm was folded into 'stem'"),
        ("stem/Output", "Any that followed 'stem' was folded"),
    ],
)
def test_torch_alone_tells_of_folded_batch_norms(graph, twin, saved, convert, result, remark):
    layer(graph, "CONV_2D", KERNEL, BIAS, name=result)
    twin()
    assert remark in convert.notices
    convert(saved(), recipe="raw")
    assert "batch norm" not in convert.notices


def test_names_may_show_that_no_batch_norm_was_folded(graph, twin, convert):
    layer(graph, "CONV_2D", KERNEL, BIAS, name="stem/BiasAdd;stem/Conv2D")
    twin()
    assert "batch norm" not in convert.notices
    assert "whatever the name suggests" not in convert.notices


def test_a_merged_bias_is_written_for_each_layer(graph, twin, saved, convert):
    bias = graph.constant("first/BiasAdd;second/BiasAdd", BIAS)
    for name in ("first", "second"):
        graph.apply("CONV_2D", graph.value(), graph.constant(f"{name}/Conv2D", KERNEL), bias)
    found = twin()
    assert_same({name: found[name] for name in ("first.bias", "second.bias")}, BIASES)
    assert sorted(twin(exclude="first/*")) == ["second.bias", "second.weight"]
    assert len(convert(saved(), recipe="raw")) == 3


@pytest.mark.parametrize(
    ("scopes", "layers"),
    [
        (["first", "second"], ["first", "second"]),
        (["dense", "dense_1"], ["dense", "dense_1"]),
        (["fc_1", "fc_2"], ["fc_1", "fc_2"]),
        (["shared", "shared"], ["shared"]),
        (["shared", "shared_1"], ["shared"]),
        (["gru_cell_1", "gru_cell_2"], ["gru_cell_1"]),
    ],
)
def test_a_merged_kernel_is_told_from_a_layer_that_is_called_twice(graph, twin, scopes, layers):
    kernel, bias = graph.constant(f"{scopes[0]}/MatMul", MATRIX), graph.constant("b", BIAS)
    for scope in scopes:
        product = graph.apply("FULLY_CONNECTED", -1, kernel, shape=(1, 4), name=f"{scope}/MatMul")
        graph.apply("ADD", product, bias, name=f"after_{scope}/Relu")
    leaves = {"weight": MATRIX, "bias": BIAS}
    assert_same(twin(), {f"{name}.{leaf}": leaves[leaf] for name in layers for leaf in leaves})


def test_the_gates_of_a_fused_lstm_each_get_a_merged_bias(graph, twin):
    inputs = [-1] * 20
    inputs[12] = inputs[15] = graph.constant("zeros", BIAS)
    graph.apply("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs)
    assert_same(twin(), {"lstm.input_gate_bias": BIAS, "lstm.output_gate_bias": BIAS})


def test_a_fused_lstm_tells_its_activation_and_clipping(graph, saved):
    options = {0: scalar("b", 1), 1: scalar("f", 10)}
    graph.apply("LSTM", -1, graph.constant("w", MATRIX), *[-1] * 18, options=options)
    (cell,) = operations_of(saved(), "w")
    assert (cell.function, cell.activation.function, cell.cell_clip) == ("lstm", "relu", 10.0)


def test_a_frozen_variable_or_a_mask_of_weights_is_no_operand(graph, saved, convert):
    graph.apply("ADD", graph.value(), graph.constant("shift/add/ReadVariableOp", int32s([4, 5])))
    graph.apply("MUL", graph.value(), graph.constant("gain/ReadVariableOp;mul/y", values(())))
    graph.apply("MUL", graph.value(), graph.apply("CAST", graph.constant("mask", MATRIX > 0)))
    assert len(convert(saved(), recipe="weights")) == 3


@pytest.mark.parametrize("scope", ["norm", "other"])
def test_a_layer_norms_vectors_are_one_layer_if_named_alike(graph, twin, scope):
    scaled = graph.apply("MUL", graph.value(), graph.constant("norm/mul/ReadVariableOp", BIAS))
    centred = graph.apply("MUL", graph.value(), scaled)
    graph.apply("ADD", centred, graph.constant(f"{scope}/add_1/ReadVariableOp", -BIAS))
    assert_same(twin(), {"norm.weight": BIAS, f"{scope}.bias": -BIAS})


def test_a_normalisations_epsilon_is_an_operand(graph, saved, convert):
    graph.apply("RSQRT", graph.apply("ADD", graph.value(), graph.constant("a", values(()))))
    graph.apply("ADD", graph.value(), graph.constant("offset", values(())))
    assert list(convert(saved(), recipe="weights")) == ["offset"]


def test_the_first_state_of_a_stateful_layer_is_no_weight(graph, saved, convert):
    for variable in ("stream/states1", "dense/kernel"):
        graph.apply("ASSIGN_VARIABLE", graph.value(variable), graph.constant(variable[0], MATRIX))
    assert list(convert(saved(), recipe="weights")) == ["d"]


@pytest.mark.parametrize(
    ("between", "shape", "expected"),
    [
        ("MUL", (1, 2, 1, 3), ((2, 3),)),
        ("TRANSPOSE", (1, 1, 2, 3), None),
        ("MEAN", (1, 1, 1, 3), ()),
        ("FULLY_CONNECTED", (1, 2, 3), ()),
    ],
)
def test_what_a_dense_layer_takes(graph, saved, between, shape, expected):
    feature_map = layer(graph, "CONV_2D", KERNEL, shape=(1, 2, 1, 3))
    axes = [graph.constant("axes", int32s([1, 2]))] if between == "MEAN" else []
    changed = graph.apply(between, feature_map, *axes, shape=shape)
    flat = graph.apply("RESHAPE", changed, shape=(1, 6))
    layer(graph, "FULLY_CONNECTED", MATRIX, data=flat)
    assert maps_of_dense_layers(saved()) == {4: expected}
