"""The graph of a GraphDef: its functions, loops and branches, and what is left out."""

import random

import numpy as np
import pytest
from support import formats, graphs, tfjs_files
from support.arrays import assert_same, filled, values
from support.formats import constant, node
from support.graphs import operation
from support.roles import described, graph_of, nodes_of, roles_of

import lightconv
from lightconv.formats.operators import tensorflow as operators
from lightconv.graph import operations
from lightconv.graph.builder import Builder
from lightconv.graph.model import Use

IMAGE = operation("x", "Placeholder", _output_shapes=(1, 9, 8, 2))
KERNEL, SQUARE = values((3, 3, 2, 4)), values((4, 4))
CONV = [
    constant("f1", KERNEL),
    operation("conv", "Conv2D", "x", "f1", strides=[1, 2, 1, 1], padding="SAME"),
]
KEYS = """
strides ksize dilations padding axis num num_split block_size equation alpha fused_ops squeeze_dims
begin_mask data_format epsilon mode
"""


@pytest.fixture
def frozen(tmp_path):
    def write(*nodes, functions=None):
        path = tmp_path / "frozen.pb"
        path.write_bytes(graphs.graph_def([IMAGE, *nodes], functions))
        return path

    return write


def test_shapes_follow_through_arithmetic_on_shapes(frozen):
    bounds = [constant(name, np.int32([at])) for name, at in (("zero", 0), ("one", 1))]
    found = nodes_of(
        frozen(
            *CONV,
            *bounds,
            constant("rest", np.int32(-1)),
            node("shape", "Shape", "conv"),
            operation("batch", "StridedSlice", "shape", "zero", "one", "one", shrink_axis_mask=1),
            node("sizes", "Pack", "batch", "rest"),
            node("flat", "Reshape", "conv", "sizes"),
        )
    )
    assert found["conv"].settings["padding"] == ((1, 1), (1, 1))
    assert [node.shape for node in found.values()] == [(1, 9, 8, 2), (1, 5, 8, 4), (1, 160)]


@pytest.mark.parametrize(
    ("between", "bias", "producer"),
    [
        ([node("y", "Identity", "conv")], values(4), "f1"),
        ([node("y", "Identity", "conv")], values((1, 1, 1, 4)), "f1"),
        ([node("y", "Identity", "conv")], values((8, 1)), None),
        ([node("y", "Relu", "conv")], values(4), None),
        ([node("y", "Identity", "conv"), node("aside", "Relu", "conv")], values(4), None),
    ],
    ids=["vector", "shaped", "other-axis", "activation", "read-twice"],
)
def test_a_vector_is_a_kernels_bias_only_if_it_is_added_next(frozen, between, bias, producer):
    source = frozen(*CONV, *between, constant("b1", bias), node("sum", "Add", "y", "b1"))
    (role,) = roles_of(source, "b1")
    assert (role and role.producer) == producer
    assert ("b1" in nodes_of(source)["conv"].weights) == bool(producer)


def test_a_norm_in_both_branches_of_a_condition_has_its_producer(frozen):
    statistics = filled(dict.fromkeys(["gamma", "beta", "mean", "variance"], 4))
    norms = [node(f"bn{at}", "FusedBatchNorm", f"switch:{at}", *statistics) for at in (0, 1)]
    steps = [node("switch", "Switch", "conv", "training"), *norms, node("y", "Merge", "bn0", "bn1")]
    source = frozen(*CONV, *(constant(*pair) for pair in statistics.items()), *steps)
    assert [role.producer for role in roles_of(source, "mean")] == ["f1"]


def test_each_branch_takes_the_inputs_after_the_condition(frozen, convert):
    branch = (["a", "first", "second"], [node("y", "MatMul", "a", "first")], "y:product:0")
    other = (["a", "first", "second"], [node("y", "Gather", "second", "a")], "y:output:0")
    branches = {"then_branch": {"function": "then"}, "else_branch": {"function": "else"}}
    call = operation("cond", "If", "flag", "x", "W", "T", **branches)
    weights = [constant("W", SQUARE), constant("T", -SQUARE)]
    source = frozen(*weights, call, functions={"then": branch, "else": other})
    assert_same(convert(source, recipe="torch"), {"W": SQUARE.T, "T": -SQUARE})


def test_a_kernel_that_is_a_variable_of_a_loop_gets_its_layout(frozen, convert):
    def variable(name, start, following):
        return [
            node(f"{name}/enter", "Enter", start),
            node(f"{name}/merge", "Merge", f"{name}/enter", f"{name}/next"),
            node(f"{name}/switch", "Switch", f"{name}/merge", "go"),
            node(f"{name}/next", "NextIteration", following),
            node(f"{name}/exit", "Exit", f"{name}/switch"),
        ]

    source = frozen(
        constant("W", SQUARE),
        constant("rnn/zeros", np.zeros((1, 4), "f4")),
        *variable("w", "W", "w/switch:1"),
        *variable("h", "rnn/zeros", "step"),
        node("step", "MatMul", "h/switch:1", "w/switch:1"),
        node("y", "Relu", "h/exit"),
    )
    assert_same(convert(source, recipe="torch"), {"W": SQUARE.T})
    assert nodes_of(source)["step"].weights == ("W",)


def test_a_matrix_whose_rows_are_biases_stays_as_stored(frozen, convert):
    both = values((2, 4))
    steps = [operation("rows", "Unpack", "b", num=2), node("y", "BiasAdd", "x", "rows:1")]
    assert_same(convert(frozen(constant("b", both), *steps), recipe="torch"), {"b": both})


def test_what_only_trains_or_saves_is_not_listed(tmp_path):
    nodes = [
        IMAGE,
        *graphs.variables(["f1", "f1/Momentum"]),
        node("f1/Initializer", "RandomUniform", "size"),
        node("f1/Assign", "Assign", "f1", "f1/Initializer"),
        node("conv", "Conv2D", "x", "f1/read"),
        node("summary", "HistogramSummary", "tag", "conv"),
        node("gradients/conv_grad", "Conv2DBackpropFilter", "x", "size", "conv"),
        node("clipped", "Tanh", "gradients/conv_grad"),
        node("step", "ApplyMomentum", "f1", "f1/Momentum", "clipped"),
    ]
    (tmp_path / "ckpt.meta").write_bytes(graphs.meta_graph(nodes))
    source = formats.bundle(tmp_path / "ckpt", {"f1": KERNEL, "f1/Momentum": KERNEL})
    assert list(nodes_of(source)) == ["x", "conv"]


@pytest.mark.parametrize("has_index", [False, True])
def test_a_saved_model_whose_weights_are_constants(tmp_path, convert, has_index):
    ends = graphs.signature("serving_default", {"image": "x:0"}, {"b": "conv:0", "a": "y:0"})
    content = graphs.saved_model([IMAGE, *CONV, node("y", "Relu", "conv")], signatures=ends)
    (tmp_path / "saved_model.pb").write_bytes(content)
    if has_index:
        formats.bundle(tmp_path / "variables" / "variables", formats.object_graph({}))
    assert_same(convert(tmp_path, recipe="torch"), {"f1": KERNEL.transpose(3, 2, 0, 1)})
    graph = graph_of(tmp_path)
    assert (graph.inputs, graph.outputs) == (("image",), ("a", "b"))


@pytest.mark.parametrize("nodes", [[], [*CONV, node("W", "VarHandleOp")]], ids=["none", "some"])
def test_a_saved_model_whose_constants_are_not_its_weights(tmp_path, refused, nodes):
    (tmp_path / "saved_model.pb").write_bytes(graphs.saved_model([IMAGE, *nodes]))
    formats.bundle(tmp_path / "variables" / "variables", formats.object_graph({}))
    assert "holds no numeric tensor" in refused(tmp_path)


def test_the_second_block_lstm_has_pytorchs_gates(frozen, convert):
    stored = filled({"cell/kernel": (5, 8), "cell/bias": 8})
    cell = node("y", "BlockLSTMV2", "length", "x", "c", "h", "cell/kernel", *"ijk", "cell/bias")
    found = convert(frozen(*(constant(*pair) for pair in stored.items()), cell), recipe="torch")
    np.testing.assert_array_equal(found["cell.weight_ih_l0"], stored["cell/kernel"][:3].T)
    np.testing.assert_array_equal(found["cell.bias_ih_l0"], stored["cell/bias"])


def test_a_new_operator_is_one_row(frozen, monkeypatch):
    source = frozen(constant("W", values((2, 5))), node("y", "Toy", "x", "W"))
    assert nodes_of(source)["y"].settings == {"kind": "Toy", "other": "W"}
    row = operators.Row(operations.Linear(out_features=5), {1: operators.Slot("kernel", Use.DENSE)})
    monkeypatch.setitem(operators.OPERATORS, "Toy", row)
    assert nodes_of(source)["y"].shape == (1, 9, 8, 5)
    assert lightconv.load(source, recipe="torch")["W"].shape == (5, 2)


def test_calls_that_multiply_are_refused_at_once(frozen, monkeypatch):
    def call(name, function):
        return operation(name, "PartitionedCall", "a", f={"function": function})

    functions = {
        f"f{n}": (["a"], [call("p", f"f{n + 1}"), call("q", f"f{n + 1}")]) for n in range(40)
    }
    source = frozen(call("start", "f0"), functions=functions)
    monkeypatch.setattr(Builder, "add", None)
    with pytest.raises(lightconv.LimitError, match="graph's nodes"):
        graph_of(source)


def test_any_operands_and_attributes_give_a_graph(frozen):
    numbers = [np.int32(-7), np.int32([0, 0]), np.int32([[1, -9], [2, 3]]), np.float32("nan")]
    known = [constant(f"c{at}", array) for at, array in enumerate([*numbers, KERNEL, values(4)])]
    names = ["x", "x:3", "conv", *(f"c{at}" for at in range(6))]
    keys = KEYS.split()
    odd = [0, 1 << 40, 0.5, "x", "EXPLICIT", [], [0, 0, 0, 0], [5], True, (1, 2)]
    rng = random.Random(0)
    for kind in operators.OPERATORS:
        nodes = []
        for number in range(12):
            attributes = {rng.choice(keys): rng.choice(odd) for _ in range(5)}
            operands = rng.choices(names, k=rng.randrange(5))
            nodes.append(operation(f"n{number}", kind, *operands, **attributes))
            nodes.append(node(f"after{number}", "MatMul", f"n{number}", "W"))
        source = frozen(*CONV, constant("W", SQUARE), *known, *nodes)
        assert not described(source).unread
        assert "after11" in nodes_of(source)


def test_tensorflow_js_has_its_constants_in_the_shards(tmp_path):
    scheme = {"dtype": "uint8", "scale": 1, "min": -1}
    weights = [tfjs_files.entry("sizes", np.uint8([0, 7]), dtype="int32", quantization=scheme)]
    image = tfjs_files.node("x", "Placeholder")
    image["attr"]["shape"] = {"shape": {"dim": [{"size": size} for size in ("2", "3", "4")]}}
    topology = tfjs_files.graph_topology(
        ["sizes"], image, tfjs_files.node("y", "Reshape", "x", "sizes")
    )
    assert nodes_of(tfjs_files.model(tmp_path, weights, topology=topology))["y"].shape == (4, 6)
