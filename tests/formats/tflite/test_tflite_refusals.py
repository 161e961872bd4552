"""TFLite files that claim what cannot be."""

import struct
import tracemalloc

import numpy as np
import pytest
from support.arrays import values
from support.tflite_files import Model, flatbuffer, int32s, scalar, sparse

DENSE = np.float32([[7, 0, 8], [0, 0, 9]])


@pytest.fixture
def graph():
    return Model().subgraph()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({0: int32s([5])}, "does not match its shape"),
        ({0: int32s([3])}, "does not match its shape"),
        ({0: int32s([-4])}, "negative"),
        ({0: int32s([1] * 33)}, "past the limit"),
        ({0: int32s([1 << 30] * 2)}, "past the limit"),
        ({1: scalar("b", 99)}, "unknown type 99"),
        ({2: scalar("I", 2)}, "a buffer that the model does not list"),
        ({3: "x" * 5000}, "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_impossible_tensor(graph, path, refused, fields, cause):
    graph.tensors[graph.constant("w", values(4))] |= fields
    assert cause in refused(graph.model.write(path))


@pytest.mark.parametrize("cause", ["external file", "not in the file", "custom operator"])
def test_weights_that_are_not_read_must_be_given_up(graph, path, refused, convert, cause):
    graph.constant("kept", DENSE)
    if cause == "custom operator":
        graph.apply("Compiled", graph.value(), name="lost", custom=np.zeros(5000, "u1"))
    else:
        kernel = graph.value("lost", (2, 3))
        graph.apply("FULLY_CONNECTED", graph.value(), kernel)
    if cause == "external file":
        graph.tensors[kernel][10] = scalar("I", 1)
    assert cause in refused(graph.model.write(path))
    assert list(convert(path, exclude="lost")) == ["kept"]


def test_a_kernel_that_is_an_input_or_a_result_is_not_missed(graph, path, convert):
    graph.inputs.append(graph.value())
    graph.apply(
        "FULLY_CONNECTED", graph.constant("kept", DENSE), graph.inputs[0], graph.value(shape=(0,))
    )
    graph.apply("BATCH_MATMUL", graph.value(), graph.apply("Small", custom=np.zeros(99, "u1")))
    assert list(convert(graph.model.write(path))) == ["kept"]


def test_a_buffer_past_the_end_of_the_file(graph, path, refused):
    graph.constant("w", values(4))
    path.write_bytes(graph.model.write(path, outside=True).read_bytes()[:-1])
    assert "is truncated" in refused(path)


def test_an_operator_that_reads_no_tensor_of_its_subgraph(graph, path, refused):
    graph.apply("ADD", 5)
    assert "a tensor that its subgraph does not have" in refused(graph.model.write(path))


@pytest.mark.parametrize(
    ("segments", "indices"),
    [
        ([0, 2, 3], [0, 3, 2]),
        ([0, 2, 3], [0, 2, -1]),
        ([0, 2, 3], [2, 2, 2]),
        ([0, 4, 3], [0, 2, 2]),
        ([1, 2, 3], [0, 2, 2]),
        ([0, 2, 2], [0, 2, 2]),
        ([0, 2, 9], [0, 2, 2]),
        ([0, 3], [0, 1, 2]),
        ([0, 1, 2], [0, 2]),
    ],
    ids=str,
)
def test_wrong_indexes_of_a_sparse_tensor(graph, path, refused, segments, indices):
    stored, sparsity = sparse(DENSE, compressed=[1])
    sparsity[2][1] |= {3: {0: int32s(segments)}, 5: {0: int32s(indices)}}
    graph.constant("w", stored, shape=DENSE.shape, sparsity=sparsity)
    assert "the sparse tensor 'w'" in refused(graph.model.write(path))


def test_a_sparse_tensor_that_would_fill_the_disk(graph, path, refused):
    stored, sparsity = sparse(DENSE, compressed=[0, 1])
    graph.constant("w", stored, shape=(1 << 20, 1 << 20), sparsity=sparsity)
    assert "past the limit" in refused(graph.model.write(path))


def test_a_long_list_is_refused_before_it_is_read(path, refused):
    path.write_bytes(flatbuffer({2: [{0: np.zeros(1_000_001, "<u4")}]}))
    tracemalloc.start()
    try:
        message = refused(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "1,000,001, past the limit" in message
    assert peak < 50 << 20


def test_a_list_that_names_one_subgraph_over_and_over(path, refused):
    many = 1000
    content = bytearray(flatbuffer({2: [{}] * many + [{0: [{}] * many}]}))
    first = content.index(struct.pack("<I", many + 1)) + 4
    last = first + 4 * many
    large_subgraph = last + struct.unpack_from("<I", content, last)[0]
    for slot in range(first, last, 4):
        struct.pack_into("<I", content, slot, large_subgraph - slot)
    path.write_bytes(content)
    assert "what its tables refer to" in refused(path)
