"""A layout follows from the operation that reads a tensor, wherever the graph is kept."""

import json

import numpy as np
import pytest
from support import formats, graphs
from support.arrays import assert_same, filled, values
from support.formats import SUFFIX, constant, field, node
from support.graphs import operation
from support.roles import nodes_of

SQUARE = values((4, 4))
KERNEL = values((3, 2, 4, 4))


@pytest.fixture(params=["frozen", "meta", "saved_model"])
def described(request, tmp_path):
    """Write tensors and the nodes that read `NAME/read`, in each kind of source."""

    def write(tensors, *nodes, functions=None):
        nodes = [node("x", "Placeholder"), *nodes]
        if request.param == "frozen":
            nodes += [constant(name, array) for name, array in tensors.items()]
            nodes += [node(f"{name}/read", "Identity", name) for name in tensors]
            (tmp_path / "frozen.pb").write_bytes(graphs.graph_def(nodes, functions))
            return tmp_path / "frozen.pb"
        nodes += graphs.variables(tensors)
        if request.param == "meta":
            (tmp_path / "ckpt.meta").write_bytes(graphs.meta_graph(nodes, functions))
            return formats.bundle(tmp_path / "ckpt", tensors)
        (tmp_path / "saved_model.pb").write_bytes(graphs.saved_model(nodes, functions))
        formats.bundle(tmp_path / "variables" / "variables", tensors)
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("stored", "reader", "expected"),
    [
        (SQUARE, operation("y", "MatMul", "x", "s/W1/read"), SQUARE.T),
        (SQUARE, operation("y", "MatMul", "x", "s/W1/read", transpose_b=True), SQUARE),
        (SQUARE, operation("y", "MatMul", "s/W1/read", "x"), SQUARE),
        (SQUARE, operation("y", "GatherV2", "s/W1/read", "x", "axis"), SQUARE),
        (SQUARE, operation("y", "Einsum", "x", "s/W1/read", equation="...c,cd->...d"), SQUARE.T),
        (SQUARE, operation("y", "Einsum", "x", "s/W1/read", equation="abc,dc->abd"), SQUARE),
        (KERNEL, operation("y", "Conv2D", "x", "s/W1/read"), KERNEL.transpose(3, 2, 0, 1)),
        (
            KERNEL,
            operation("y", "Conv2DBackpropInput", "size", "s/W1/read", "x"),
            KERNEL.transpose(3, 2, 0, 1),
        ),
        (
            KERNEL,
            operation("y", "DepthwiseConv2dNative", "x", "s/W1/read"),
            KERNEL.reshape(3, 2, 1, 16).transpose(3, 2, 0, 1),
        ),
    ],
    ids=[
        "dense",
        "transposed",
        "left",
        "table",
        "einsum",
        "einsum-transposed",
        "conv",
        "deconv",
        "depthwise",
    ],
)
def test_a_tensor_keeps_its_name_and_gets_its_layout(described, convert, stored, reader, expected):
    assert_same(convert(described({"s/W1": stored}, reader), recipe="torch"), {"s.W1": expected})


def test_a_gather_beats_a_product_and_the_name(described, convert):
    readers = [node("y", "MatMul", "x", "t/kernel/read"), node("z", "Gather", "t/kernel/read", "x")]
    found = convert(described({"t/kernel": SQUARE}, *readers), recipe="torch")
    assert_same(found, {"t.weight": SQUARE})


def test_gradients_do_not_count(described, convert):
    forward = node("y", "MatMul", "x", "W/read")
    backward = operation("gradients/y_grad/MatMul", "MatMul", "x", "W/read", transpose_b=True)
    assert_same(
        convert(described({"W": SQUARE}, forward, backward), recipe="torch"), {"W": SQUARE.T}
    )


def test_where_readers_disagree_the_name_decides(described, convert, refused):
    def tied(name):
        decoder = operation("z", "MatMul", "x", f"{name}/read", transpose_b=True)
        return described({name: SQUARE}, decoder, node("y", "MatMul", "x", f"{name}/read"))

    assert_same(convert(tied("fc/kernel"), recipe="torch"), {"fc.weight": SQUARE.T})
    assert "does not tell its layout" in refused(tied("W"), "--recipe", "torch")


def test_a_product_with_one_hot_rows_does_not_make_a_table_dense(described, convert):
    readers = [node("hot", "OneHot", "x"), node("y", "MatMul", "hot", "t/embeddings/read")]
    found = convert(described({"t/embeddings": SQUARE}, *readers), recipe="torch")
    assert_same(found, {"t.weight": SQUARE})


def test_a_reshaped_kernel_of_a_batched_product_is_no_conv1d(described, refused):
    readers = [node("r", "Reshape", "e/kernel/read", "shape"), node("y", "BatchMatMulV2", "x", "r")]
    source = described(filled({"e/kernel": (3, 2, 2)}), *readers)
    assert "einsum" in refused(source, "--recipe", "torch")


def test_a_conv1d_is_followed_through_its_added_axis(described, convert):
    kernel = values((2, 3, 4))
    readers = [
        constant("wide/dim", np.int32(0), values=b""),  # An optimized graph stores no zeros.
        node("wide", "ExpandDims", "W/read", "wide/dim"),
        operation("y", "Conv2D", "x", "wide", strides=[1, 1, 2, 1]),
    ]
    source = described({"W": kernel}, *readers)
    assert_same(convert(source, recipe="torch"), {"W": kernel.T})
    assert nodes_of(source)["y"].settings["stride"] == (1, 2)


def test_a_transpose_on_the_way_counts(described, convert):
    readers = [
        constant("t/perm", np.array([1, 0], "i4")),
        node("t", "Transpose", "W/read", "t/perm"),
        node("y", "MatMul", "x", "t"),
    ]
    assert_same(convert(described({"W": SQUARE}, *readers), recipe="torch"), {"W": SQUARE})


def test_a_weight_is_followed_through_nested_calls(described, convert):
    inner = [node("r", "ReadVariableOp", "b"), node("y", "MatMul", "a", "r:value:0")]
    outer = [operation("call", "PartitionedCall", "q", "p", f={"function": "inner"})]
    outer.append(operation("again", "PartitionedCall", "p", "q", f={"function": "outer"}))
    functions = {"inner": (["a", "b"], inner), "outer": (["p", "q"], outer)}
    call = operation("call", "StatefulPartitionedCall", "W/read", "x", f={"function": "outer"})
    found = convert(described({"W": SQUARE}, call, functions=functions), recipe="torch")
    assert_same(found, {"W": SQUARE.T})


def test_a_cell_with_a_name_of_its_own_is_known_by_its_gates(described, convert):
    stored = filled({"encoder/kernel": (5, 8), "encoder/bias": 8})
    cell = [
        node("joined", "ConcatV2", "x", "state"),
        node("enter", "Enter", "encoder/kernel/read"),
        node("product", "MatMul", "joined", "enter"),
        node("biased", "BiasAdd", "product", "encoder/bias/read"),
        operation("split", "Split", "axis", "biased", num_split=4),
        node("input", "Sigmoid", "split"),
        constant("forget/y", np.float32(0.5), typed=True),
        node("forget", "Add", "split:2", "forget/y"),
        node("output", "Sigmoid", "split:3"),
    ]
    found = convert(described(stored, *cell), recipe="torch")
    i, g, f, o = np.split(stored["encoder/bias"], 4)
    np.testing.assert_array_equal(found["encoder.bias_ih_l0"], np.concatenate([i, f + 0.5, g, o]))


def test_one_line_points_to_the_strides_and_padding(described, convert):
    reader = operation("y", "Conv2D", "x", "f1/read", strides=[1, 2, 2, 1], padding="SAME")
    source = described({"f1": KERNEL}, reader)
    convert(source, recipe="torch")
    assert convert.notices.count("\n") == 0
    assert "`lightconv inspect SOURCE --graph` lists" in convert.notices
    settings = nodes_of(source)["y"].settings
    assert (settings["stride"], settings["padding"]) == ((2, 2), "same")


def test_without_a_graph_nothing_points_to_one(checkpoint, convert):
    convert(checkpoint({"conv2d/kernel": KERNEL}), recipe="torch")
    assert "--graph" not in convert.notices


def test_a_flatten_of_a_recorded_shape_is_reordered(described, convert):
    kernel = values((24, 5))
    readers = [
        operation("map", "MaxPool", "x", _output_shapes=(1, 2, 3, 4)),
        node("flat", "Reshape", "map", "shape"),
        node("y", "MatMul", "flat", "W/read"),
    ]
    source = described({"W": kernel}, *readers)
    found = convert(source, recipe="torch", options={"flatten": "channels_first"})
    rows = np.arange(24).reshape(2, 3, 4).transpose(2, 0, 1).ravel()
    assert_same(found, {"W": kernel[rows].T})


def test_an_average_takes_its_variables_role(tmp_path, convert):
    nodes = [*graphs.variables(["W"]), node("y", "MatMul", "x", "W/read")]
    (tmp_path / "ckpt.meta").write_bytes(graphs.meta_graph(nodes))
    stored = filled({"W": (3, 3), "W/ExponentialMovingAverage": (3, 3)})
    found = convert(formats.bundle(tmp_path / "ckpt", stored), recipe="torch", ema=True)
    assert_same(found, {"W": stored["W/ExponentialMovingAverage"].T})


def test_a_graph_that_does_not_parse_can_be_given_up(tmp_path, convert):
    source = formats.bundle(tmp_path / "ckpt", {"fc/kernel": SQUARE})
    reader = operation("y", "Conv2D", "x", "fc/kernel/read", strides=[1, 1, 1, 1], padding="SAME")
    whole = graphs.meta_graph([*graphs.variables(["fc/kernel"]), reader])
    cut = [whole[:length] for length in range(0, len(whole), 11)]
    flipped = [
        whole[:at] + bytes([whole[at] ^ 0x82]) + whole[at + 1 :] for at in range(0, len(whole), 3)
    ]
    for damaged in cut + flipped:
        (tmp_path / "ckpt.meta").write_bytes(damaged)
        assert_same(convert(source, recipe="torch", exclude="ckpt.meta"), {"fc.weight": SQUARE.T})


@pytest.fixture
def exported(tmp_path):
    """A TF2 SavedModel whose one object, `layer_with_weights-0`, holds a `kernel`."""
    path = "layer_with_weights-0/kernel"
    graph = formats.object_graph({path: ["mine/kernel", path]})
    formats.bundle(tmp_path / "variables" / "variables", {path + SUFFIX: KERNEL} | graph)

    def write(functions=None, captures=b"", metadata=""):
        root = field(1, field(1, 1) + field(2, "layer_with_weights-0"))
        layer = field(1, field(1, 2) + field(2, "kernel")) + field(4, field(3, metadata))
        objects = field(1, root) + field(1, layer) + field(1, b"") + captures
        (tmp_path / "saved_model.pb").write_bytes(graphs.saved_model([], functions, objects))
        return tmp_path

    return write


DEPTHWISE = json.dumps({"class_name": "DepthwiseConv2D", "config": {"name": "mine"}})


def test_a_captured_variable_has_the_role_of_its_argument(exported, convert):
    body = [node("r", "ReadVariableOp", "k"), node("y", "DepthwiseConv2dNative", "x", "r:value:0")]
    captures = field(2, field(1, "call") + field(2, field(2, 2)))
    source = exported({"call": (["x", "k"], body)}, captures)
    assert convert(source, recipe="torch")["mine.weight"].shape == (16, 1, 3, 2)


def test_a_class_in_the_saved_model_gives_the_role(exported, convert):
    found = convert(exported(metadata=DEPTHWISE), recipe="torch")
    assert found["mine.weight"].shape == (16, 1, 3, 2)


def test_a_class_in_keras_metadata_gives_the_role(exported, convert):
    source = exported()
    entry = field(3, "root.layer_with_weights-0") + field(5, DEPTHWISE)
    (source / "keras_metadata.pb").write_bytes(field(1, entry))
    assert convert(source, recipe="torch")["mine.weight"].shape == (16, 1, 3, 2)


def test_inspect_gives_the_layer_name(exported, cli):
    listing = json.loads(cli("inspect", exported(), "--json").stdout)
    assert ["mine/kernel"] in [tensor["aliases"] for tensor in listing["tensors"]]
