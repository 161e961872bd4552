"""What `weights` and `torch` make of TensorFlow.js's layers models and graph models."""

import numpy as np
from support import tfjs_files
from support.arrays import assert_same, filled, values
from support.keras_files import layer, model
from support.roles import nodes_of
from support.tfjs_files import entries, entry, graph_topology, keras_topology, node

import lightconv

TO_TORCH = (3, 2, 0, 1)


def graph_model(folder, arrays, *nodes):
    return tfjs_files.model(folder, entries(arrays), topology=graph_topology(arrays, *nodes))


def test_a_layers_class_decides_its_layout(tmp_path, convert):
    arrays = filled({"net/stem/kernel": (3, 3, 2, 4), "net/mix/kernel": (3, 3, 4, 1)})
    topology = keras_topology(
        stem=("Conv2D", {"kernel_size": [3, 3], "strides": [2, 2]}), mix=("DepthwiseConv2D", {})
    )
    found = convert(tfjs_files.model(tmp_path, entries(arrays), topology=topology), recipe="torch")
    expected = {
        "stem.weight": arrays["net/stem/kernel"].transpose(TO_TORCH),
        "mix.weight": arrays["net/mix/kernel"].transpose(2, 3, 0, 1),
    }
    assert_same(found, expected)
    assert nodes_of(tmp_path)["stem"].settings["stride"] == (2, 2)


def test_a_model_saved_in_the_browser_has_its_config_at_the_top(tmp_path, convert):
    table = values((5, 3))
    topology = keras_topology(words=("Embedding", {}))["model_config"]
    source = tfjs_files.model(tmp_path, entries({"words/kernel": table}), topology=topology)
    assert_same(convert(source, recipe="torch"), {"words.weight": table})


def test_fused_operations_become_layers(tmp_path, convert):
    shapes = [(6,), (6, 4), (4,), (3, 3, 4, 1), (1, 1, 4), (4,), (3, 3, 2, 4)]
    arrays = filled({f"unknown_{at}": shape for at, shape in enumerate(shapes)})
    names = list(arrays)
    bias_then_prelu = {"fused_ops": ["BiasAdd", "Prelu"], "strides": [1, 2, 2, 1]}
    only_bias = {"fused_ops": ["BiasAdd"]}
    transposed = only_bias | {"transpose_b": True}
    source = graph_model(
        tmp_path,
        arrays,
        node("m/head/BiasAdd", "_FusedMatMul", "m/mix/Relu", names[1], names[0], **transposed),
        node("m/mix/Relu", "FusedDepthwiseConv2dNative", "m/stem/add", *names[3:1:-1], **only_bias),
        node("m/stem/add", "_FusedConv2D", "image", *names[6:3:-1], **bias_then_prelu),
    )
    expected = {
        "stem.weight": arrays["unknown_6"].transpose(TO_TORCH),
        "stem.bias": arrays["unknown_5"],
        "stem_1.weight": arrays["unknown_4"].ravel(),
        "mix.weight": arrays["unknown_3"].transpose(2, 3, 0, 1),
        "mix.bias": arrays["unknown_2"],
        "head.weight": arrays["unknown_1"],
        "head.bias": arrays["unknown_0"],
    }
    assert_same(convert(source, recipe="torch"), expected)
    assert nodes_of(tmp_path)["stem"].settings["stride"] == (2, 2)
    assert "batch norm" not in convert.notices


def test_unfused_operations_become_layers_too(tmp_path, convert):
    statistics = [f"norm/ReadVariableOp_{at}" for at in range(4)]
    arrays = filled({"fc/weights": (3, 4), "fc/biases": 4} | dict.fromkeys(statistics, 4))
    source = graph_model(
        tmp_path,
        arrays,
        node("fc/weights/read", "Identity", "fc/weights"),
        node("tower/fc/MatMul", "MatMul", "x", "fc/weights/read"),
        node("tower/fc/add", "AddV2", "tower/fc/MatMul", "fc/biases"),
        node("norm/FusedBatchNormV3", "FusedBatchNormV3", "tower/fc/add", *statistics, epsilon=0.5),
    )
    leaves = ["norm.weight", "norm.bias", "norm.running_mean", "norm.running_var"]
    expected = {leaf: arrays[name] for leaf, name in zip(leaves, statistics, strict=True)}
    expected |= {"fc.weight": arrays["fc/weights"].T, "fc.bias": arrays["fc/biases"]}
    assert_same(convert(source, recipe="torch"), expected)
    assert nodes_of(source)["norm"].settings["eps"] == 0.5


def test_a_folded_batch_norm_is_reported_by_torch_alone(tmp_path, convert):
    arrays = filled({"stem/Conv2D_weights": (1, 1, 2, 3), "stem/Conv2D_bn_offset": 3})
    fused = node("relu/Relu", "_FusedConv2D", "x", *arrays, fused_ops=["BiasAdd", "Relu"])
    source = graph_model(tmp_path, arrays, fused)
    assert sorted(convert(source, recipe="torch")) == ["stem.bias", "stem.weight"]
    assert "A batch norm was folded into 'stem'" in convert.notices
    convert(source, recipe="raw")
    assert "batch norm" not in convert.notices


def test_operands_are_dropped_even_if_they_are_quantized(tmp_path, convert):
    scheme = {"dtype": "uint8", "scale": 1, "min": -1}
    weights = [
        entry("shape", np.uint8([0, 5]), dtype="int32", quantization=scheme),
        entry("mul/y", np.array(2, "f4")),
        entry("offset", values(4)),
    ]
    topology = graph_topology(
        ["shape", "mul/y", "offset"],
        node("flat", "Reshape", "x", "shape"),
        node("mul", "Mul", "flat", "mul/y"),
        node("sub", "Sub", "mul", "offset"),
    )
    source = tfjs_files.model(tmp_path, weights, topology=topology)
    assert list(convert(source, recipe="torch")) == ["offset"]
    assert convert(source, recipe="raw").keys() > {"shape", "mul/y", "offset"}


def test_weights_are_listed_as_the_operations_read_them(tmp_path):
    arrays = filled({"unread": 2, "second": (2, 2), "first": (2, 2)})
    nodes = [node("b", "MatMul", "a", "second"), node("a", "MatMul", "x", "first")]
    with lightconv.open(graph_model(tmp_path, arrays, *nodes)) as checkpoint:
        assert list(checkpoint) == ["first", "second", "unread"]


def test_a_graph_that_does_not_parse_stops_only_what_needs_it(tmp_path, convert, refused):
    arrays = filled({"fc/kernel": (2, 3)})
    source = tfjs_files.model(tmp_path / "m", entries(arrays), topology={"node": [{"op": 3}]})
    assert "modelTopology" in refused(source, "--recipe", "torch")
    assert_same(convert(source, recipe="raw"), arrays)
    found = convert(source, recipe="torch", exclude=["modelTopology"])
    assert_same(found, {"fc.weight": arrays["fc/kernel"].T})


def test_a_model_from_a_keras_file_has_its_weights_by_position(tmp_path, convert):
    """The converter leaves out the groups that have no weights, such as the first model's."""
    cell, head = "layers/simple_rnn/cell/vars", "layers/sequential_1/layers/dense/vars"
    arrays = filled({f"{cell}/0": (3, 2), f"{cell}/1": (2, 2), "optimizer/vars/0": ()})
    codes = values((2, 4), "u1")
    quantization = {"dtype": "uint8", "scale": 0.5, "min": -2.0}
    kernel = entry(f"{head}/0", codes, dtype="float32", quantization=quantization)
    config = model(
        "net",
        model("augment", layer("Dropout", "drop")),
        layer("SimpleRNN", "rnn", use_bias=False),
        model("head", layer("Dense", "fc", use_bias=False)),
    )
    weights = [*entries(arrays), kernel]
    source = tfjs_files.model(tmp_path, weights, topology={"model_config": config})
    expected = {
        "rnn.weight_ih_l0": arrays[f"{cell}/0"].T,
        "rnn.weight_hh_l0": arrays[f"{cell}/1"].T,
        "head.fc.weight": (codes * np.float32(0.5) - 2).T,
    }
    assert_same(convert(source, recipe="torch", dequantize=True), expected)


def test_merged_vectors_are_written_for_each_place(tmp_path, convert):
    arrays = filled({"a/kernel": (4, 4), "b/kernel": (4, 4), "ones": 4, "zeros": 4})
    source = graph_model(
        tmp_path,
        arrays,
        node("a/MatMul", "MatMul", "x", "a/kernel"),
        node("a/act/BiasAdd", "BiasAdd", "a/MatMul", "zeros"),
        node("b/BiasAdd", "_FusedMatMul", "x", "b/kernel", "zeros", fused_ops=["BiasAdd"]),
        node("c/FusedBatchNormV3", "FusedBatchNormV3", "x", "ones", "zeros", "zeros", "ones"),
    )
    expected = {"a.weight": arrays["a/kernel"].T, "b.weight": arrays["b/kernel"].T}
    expected |= dict.fromkeys(["a.bias", "b.bias", "c.bias", "c.running_mean"], arrays["zeros"])
    expected |= dict.fromkeys(["c.weight", "c.running_var"], arrays["ones"])
    assert_same(convert(source, recipe="torch"), expected)


def test_a_kernel_tells_the_channels_of_a_flattened_map(tmp_path, convert):
    arrays = filled({"conv/kernel": (1, 1, 1, 3), "fc/kernel": (6, 2)})
    source = graph_model(
        tmp_path,
        arrays,
        node("conv/Conv2D", "Conv2D", "x", "conv/kernel"),
        node("flat", "Reshape", "conv/Conv2D", "shape"),
        node("fc/MatMul", "MatMul", "flat", "fc/kernel"),
    )
    found = convert(source, recipe="torch", options={"flatten": "channels_first"})
    np.testing.assert_array_equal(found["fc.weight"], arrays["fc/kernel"][[0, 3, 1, 4, 2, 5]].T)
