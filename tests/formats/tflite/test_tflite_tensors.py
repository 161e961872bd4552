"""Which tensors a TFLite model has, under which names, and with which values."""

import io
import zipfile

import numpy as np
import pytest
from support import tflite_files
from support.arrays import assert_same, filled, values
from support.tflite_files import Model, packed, quantization, scalar, sparse

import lightconv

TENSORS = filled({"conv/Kernel": (4, 3, 3, 2), "conv/Bias": 4, "scalar": ()})


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.mark.parametrize("outside", [False, True], ids=["inside", "past the FlatBuffer"])
def test_every_plain_type_is_read(path, convert, outside):
    dtypes = ["float32", "float16", "float64", "int8", "uint8", "int16", "int32", "int64", "bool"]
    arrays = {dtype: values((3, 5), dtype) for dtype in dtypes} | TENSORS
    assert_same(convert(tflite_files.of_arrays(path, arrays, outside=outside)), arrays)


def test_empty_and_repeated_names_get_their_place(model, path, convert):
    first, second = model.subgraph(), model.subgraph()
    first.value("unique", (2,))  # It has no data, so it is no namesake.
    arrays = filled(dict.fromkeys(["unique", "twice#0.2", "twice#1.0", "#1.1"], 2))
    first.constant("unique", arrays["unique"])
    first.constant("twice", arrays["twice#0.2"])
    second.constant("twice", arrays["twice#1.0"])
    second.constant("", arrays["#1.1"])
    assert_same(convert(model.write(path)), arrays)


def test_a_shared_buffer_gives_each_tensor_its_own_shape(model, path, convert):
    arrays = {"matrix": values((2, 3)), "vector": values(6)}
    for name, array in arrays.items():
        model.subgraph().constant(name, array)
    assert len(model.buffers) == 2  # The first one is always empty.
    assert_same(convert(model.write(path)), arrays)


def test_strings_are_listed_and_not_written(model, path, convert):
    graph = model.subgraph()
    graph.constant("labels", values(20, "u1"), shape=(2,), dtype="string")
    graph.constant("w", values(2))
    assert list(convert(model.write(path))) == ["w"]
    assert [dropped.source for dropped in convert.report.dropped] == ["labels"]


@pytest.mark.parametrize("size", [1, 7, 600_001])
@pytest.mark.parametrize(("dtype", "bits"), [("int4", 4), ("uint4", 4), ("int2", 2)])
def test_packed_integers_get_a_byte_each(model, path, convert, dtype, bits, size):
    numbers = values(size, "u1" if dtype == "uint4" else "i1") >> (8 - bits)
    scheme = quantization([0.5])
    model.subgraph().constant(
        "w", packed(numbers, bits), shape=(size,), dtype=dtype, quantization=scheme
    )
    np.testing.assert_array_equal(convert(model.write(path))["w"], numbers, strict=True)
    assert_same(convert(path, dequantize=True), {"w": numbers.astype("f4") / 2})


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32"])
def test_dequantizing_goes_by_tensor_or_by_channel(model, path, convert, dtype):
    stored = values((2, 3, 4), dtype)
    scales, zero_points = np.float32([0.1, 0.2, 0.3]), np.array([1, -2, 3])
    graph = model.subgraph()
    graph.constant("whole", stored, quantization=quantization([0.1], [7]))
    graph.constant("channels", stored, quantization=quantization(scales, zero_points, axis=1))
    graph.constant("plain", stored, quantization={})
    graph.constant("half", values(3, "f2"))
    expected = {
        "whole": (stored.astype("i8") - 7).astype("f4") * np.float32(0.1),
        "channels": (stored - zero_points[:, None]).astype("f4") * scales[:, None],
        "plain": stored,
        "half": values(3, "f2").astype("f4"),
    }
    assert_same(convert(model.write(path), dequantize=True), expected)


def test_a_bias_may_carry_the_axis_of_its_depthwise_kernel(model, path, convert):
    scheme = quantization([1, 2], [0, 0], axis=3)
    model.subgraph().constant("bias", np.int32([5, 5]), quantization=scheme)
    assert_same(convert(model.write(path), dequantize=True), {"bias": np.float32([5, 10])})


def test_blockwise_integers_are_written_with_their_scales_and_never_guessed(
    model, path, convert, refused
):
    stored, scales = values((2, 64), "i1"), values((2, 2), "f2")
    graph = model.subgraph()
    details = {0: scalar("i", graph.constant("scales", scales)), 1: scalar("i", -1)}
    graph.constant("w", stored, quantization={4: scalar("B", 2), 5: details})
    assert "blockwise" in refused(model.write(path), "--dequantize")
    assert_same(convert(path), {"w": stored, "scales": scales})


@pytest.mark.parametrize("command", [["draft"], ["--recipe", "torch", "--dry-run"]])
def test_what_cannot_be_dequantized_can_be_excluded(model, path, cli, command):
    graph = model.subgraph()
    graph.constant("w", values(4, "i1"), quantization={4: scalar("B", 1), 5: {}})
    graph.constant("fc/bias", values(4))
    assert "'w' cannot be dequantized" in cli(*command, model.write(path)).stderr
    assert "fc.bias" in cli(*command, path, "--exclude", "w").stdout


def test_integers_of_a_custom_quantization_are_not_written_bare(model, path, refused):
    model.subgraph().constant("w", values(4, "i1"), quantization={4: scalar("B", 1), 5: {}})
    assert "its scales cannot be read" in refused(model.write(path))


@pytest.mark.parametrize(
    "layout",
    [
        {"compressed": [2]},
        {"compressed": [0, 1, 2], "index_type": "u1"},
        {"compressed": [1], "index_type": "<u2"},
        {"compressed": [2], "traversal": [2, 0, 1]},
        {"compressed": [2], "blocks": {2: 4}},
        {"compressed": [2], "blocks": {0: 2, 2: 4}},
        {"compressed": [1], "blocks": {0: 2, 2: 2}, "traversal": [1, 2, 0, 4, 3]},
    ],
    ids=str,
)
@pytest.mark.parametrize("share", [0, 0.15, 1])
def test_sparse_tensors_are_made_dense(model, path, convert, layout, share):
    shape = (4, 3, 8)
    dense = np.where(values(shape, "u1", seed=1) < 256 * share, values(shape, "f2"), np.float16(0))
    stored, sparsity = sparse(dense, **layout)
    model.subgraph().constant("w", stored, shape=shape, sparsity=sparsity)
    assert_same(convert(model.write(path)), {"w": dense})


def test_a_sparse_tensor_may_span_many_batches(model, path, convert):
    dense = values((40_000, 8), "i1")
    dense[dense < 0] = 0
    dense[10_000:30_000] = 0
    stored, sparsity = sparse(dense, compressed=[1])
    model.subgraph().constant("w", stored, shape=dense.shape, sparsity=sparsity)
    assert_same(convert(model.write(path)), {"w": dense})


def test_a_model_with_appended_metadata_is_no_archive(path, convert):
    content = tflite_files.of_arrays(path, TENSORS).read_bytes()
    path.write_bytes(content + zipped({"labels.txt": "cat\n", "other.tflite": content}))
    assert_same(convert(path), TENSORS)
    assert_same(convert(path.parent), TENSORS)


def test_the_models_of_a_task_are_named_and_read(tmp_path, path, convert, refused):
    content = tflite_files.of_arrays(path, TENSORS).read_bytes() + zipped({"labels.txt": "cat\n"})
    task = tmp_path / "hands.task"
    task.write_bytes(b"\0\0" + zipped({"detector.tflite": content, "landmarks.tflite": content}))
    assert str(task / "landmarks.tflite") in refused(task)
    assert_same(convert(task / "landmarks.tflite"), TENSORS)

    task.write_bytes(b"\0\0" + zipped({"detector.tflite": content, "geometry.binarypb": "x"}))
    assert_same(convert(task), TENSORS)


def test_content_decides_the_format(tmp_path):
    with lightconv.open(tflite_files.of_arrays(tmp_path / "model.bin", TENSORS)) as checkpoint:
        assert checkpoint.format == "tflite"


@pytest.mark.parametrize("reader", ["floats", "integers", "dequantize"])
def test_uint8_is_signed_only_where_an_operator_on_floats_reads_it(tmp_path, convert, reader):
    graph = Model().subgraph()
    kernel = graph.constant("w", np.uint8([[129, 3]]), quantization=quantization([0.5], [0]))
    if reader == "dequantize":
        kernel = graph.apply("DEQUANTIZE", kernel)
    graph.apply("FULLY_CONNECTED", -1, kernel, dtype="uint8" if reader == "integers" else "float32")
    found = convert(graph.model.write(tmp_path / "model.tflite"), dequantize=True)
    assert_same(found, {"w": np.float32([[-63.5 if reader == "floats" else 64.5, 1.5]])})
