"""What a frozen graph's operations tell of a dense layer's inputs, and of a cell."""

import numpy as np
import pytest
from support import graphs
from support.arrays import values
from support.formats import constant, node
from support.graphs import operation
from support.roles import maps_of_dense_layers, operations_of

from lightconv.graph.model import TF1_LSTM_GATES
from lightconv.graph.operations import Activation, Recurrent

CONVOLUTION = [constant("filter", values((3, 3, 1, 4))), node("map", "Conv2D", "x", "filter")]
AXES = [constant("axes", np.int32([1, 2])), constant("last", np.int32(3))]
AXES += [constant("rows", np.int32([-1, 24])), constant("nchw", np.int32([0, 3, 1, 2]))]


def flat(source):
    return node("in", "Reshape", source, "rows")


@pytest.fixture
def frozen(tmp_path):
    def write(*nodes):
        path = tmp_path / "frozen.pb"
        path.write_bytes(graphs.graph_def([node("x", "Placeholder"), *AXES, *nodes]))
        return path

    return write


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([node("pool", "MaxPool", "map"), flat("pool")], ((6, 4),)),
        ([node("both", "ConcatV2", "map", "map", "last"), flat("both")], ((3, 8),)),
        ([node("both", "ConcatV2", "map", "x", "last"), flat("both")], None),
        ([flat("x")], ()),
        ([node("rows", "Gather", "filter", "x"), flat("rows")], ()),
        ([node("mean", "Mean", "map", "axes"), flat("mean")], ()),
        ([operation("first", "Conv2D", "x", "filter", data_format="NCHW"), flat("first")], ()),
        ([node("turned", "Transpose", "map", "nchw"), flat("turned")], ()),
        ([node("turned", "Transpose", "map", "x"), flat("turned")], None),
        ([node("row", "Reshape", "map", "rows"), node("in", "Mul", "row", "filter")], None),
        ([operation("pool", "AvgPool", "x", _output_shapes=(1, 2, 2, 5)), flat("pool")], None),
    ],
    ids=[
        "map",
        "joined",
        "mixed",
        "input",
        "table",
        "mean",
        "nchw",
        "transposed",
        "transposed-anyhow",
        "weighted",
        "other-size",
    ],
)
def test_what_a_dense_layer_takes(frozen, nodes, expected):
    dense = [constant("W", values((24, 2))), node("y", "MatMul", "in", "W")]
    assert maps_of_dense_layers(frozen(*CONVOLUTION, *nodes, *dense)) == {2: expected}


def test_a_long_way_back_that_ends_in_a_loop(frozen):
    chain = [node(f"n{step}", "Relu", f"n{step + 1}") for step in range(3000)]
    ends = [node("n3000", "Merge", "map", "n0"), flat("n0")]
    dense = [constant("W", values((24, 2))), node("y", "MatMul", "in", "W")]
    assert maps_of_dense_layers(frozen(*CONVOLUTION, *chain, *ends, *dense)) == {2: ((6, 4),)}


@pytest.mark.parametrize(
    ("attributes", "clips"),
    [({"cell_clip": -1.0}, {}), ({"cell_clip": 2.0}, {"cell_clip": 2.0}), ({}, {"cell_clip": 3.0})],
)
def test_a_block_cell_clips_unless_it_says_not_to(frozen, attributes, clips):
    cell = operation("cell", "LSTMBlockCell", "x", "c", "h", "W", **attributes)
    source = frozen(constant("W", values((5, 8))), cell)
    told = {"activation": Activation("tanh"), "forget_bias": 1.0, "gates": TF1_LSTM_GATES, **clips}
    assert operations_of(source, "W") == [Recurrent("lstm", **told)]


def test_a_cell_with_relu_and_a_bound_that_is_fed(frozen):
    source = frozen(
        constant("W", values((5, 8))),
        constant("one", np.float32(1)),
        node("joined", "ConcatV2", "x", "h", "axes"),
        node("product", "MatMul", "joined", "W"),
        node("biased", "BiasAdd", "product", "b"),
        operation("split", "Split", "axes", "biased", num_split=4),
        node("input", "Sigmoid", "split"),
        node("candidate", "Relu", "split:1"),
        node("forget", "Add", "one", "split:2"),
        node("output", "Sigmoid", "split:3"),
        node("update", "Mul", "input", "candidate"),
        node("state", "Add", "kept", "update"),
        node("clipped", "Minimum", "state", "x"),
    )
    (cell,) = operations_of(source, "W")
    assert (cell.function, cell.forget_bias, cell.activation) == ("lstm", 1.0, Activation("relu"))
    assert np.isnan(cell.cell_clip)
