"""Real TensorFlow writes random files, and its own reader is the judge."""

import random
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from support import formats
from support.arrays import DTYPES, assert_same, random_boxes, values

import lightconv

V1_DTYPES = [dtype for dtype in DTYPES if dtype not in ("uint32", "uint64")]
# TensorFlow cannot read these back once it has sliced them.
UNSLICED = ("float16", "uint16", "uint32", "uint64")


def random_tensors(generator, dtypes):
    def shape():
        return [generator.choice([0, *range(1, 8), 70]) for _ in range(generator.randrange(4))]

    return {
        f"scope_{generator.randrange(3)}/é{number}": values(
            shape(), generator.choice(dtypes), number
        )
        for number in range(generator.randint(4, 12))
    }


def random_shards(generator, tensors):
    """For each shard, the names, slice specifications and data of what it holds."""
    shards = [[] for _ in range(generator.randint(1, 4))]
    for name, array in tensors.items():
        boxes = random_boxes(generator, array.shape)
        if len(boxes) == 1 or not array.size or array.dtype.name in UNSLICED:
            generator.choice(shards).append((name, "", tf.constant(array)))
            continue
        for box in boxes:
            spec = " ".join(map(str, array.shape)) + " " + ":".join(f"{a},{b}" for a, b in box)
            generator.choice(shards).append((name, spec, tf.constant(formats.part_of(array, box))))
    return [[list(column) for column in zip(*shard, strict=True)] for shard in shards if shard]


def restored(pattern, tensors):
    dtypes = [tf.as_dtype(array.dtype) for array in tensors.values()]
    found = tf.raw_ops.RestoreV2(
        prefix=str(pattern),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        dtypes=dtypes,
    )
    return {name: tensor.numpy() for name, tensor in zip(tensors, found, strict=True)}


@pytest.mark.parametrize("seed", range(40))
def test_bundles(tmp_path, convert, seed):
    generator = random.Random(seed)
    tensors, parts = random_tensors(generator, [*DTYPES, "bfloat16"]), []
    for names, specs, data in random_shards(generator, tensors):
        parts.append(str(tmp_path / "parts" / str(len(parts))))
        tf.raw_ops.SaveV2(
            prefix=parts[-1], tensor_names=names, shape_and_slices=specs, tensors=data
        )
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=str(tmp_path / "m"))
    found = convert(tmp_path / "m", max_memory=generator.choice([None, 4096]))
    assert_same(found, restored(tmp_path / "m", tensors))


@pytest.mark.parametrize("seed", range(30))
def test_v1_checkpoints(tmp_path, convert, seed):
    generator = random.Random(seed)
    tensors = random_tensors(generator, V1_DTYPES)
    shards = random_shards(generator, tensors)
    for number, (names, specs, data) in enumerate(shards):
        path = str(tmp_path / f"m-{number:05}-of-{len(shards):05}")
        tf.raw_ops.SaveSlices(filename=path, tensor_names=names, shapes_and_slices=specs, data=data)
    found = convert(tmp_path / "m", max_memory=generator.choice([None, 4096]))
    assert_same(found, restored(tmp_path / f"m-?????-of-{len(shards):05}", tensors))


@pytest.mark.parametrize("seed", range(20))
def test_graphs(tmp_path, convert, seed):
    generator = random.Random(seed)
    graph = tf.compat.v1.GraphDef()
    for name, array in random_tensors(generator, [*DTYPES, "bfloat16"]).items():
        # From a list, TensorFlow writes typed fields, and leaves the rest to the fill rule.
        given = (
            array.ravel()[: generator.randint(1, 5)].tolist()
            if generator.random() < 0.5 and array.size
            else array
        )
        message = tf.make_tensor_proto(given, array.dtype, array.shape)
        graph.node.add(name=name, op="Const").attr["value"].tensor.CopyFrom(message)
    (tmp_path / "g.pb").write_bytes(graph.SerializeToString())
    expected = {node.name: tf.make_ndarray(node.attr["value"].tensor) for node in graph.node}
    assert_same(convert(tmp_path / "g.pb"), expected)


def test_a_constant_inside_a_function(tmp_path, convert):
    inner = tf.function(lambda x: x * tf.constant([1.5, 2.5], name="k"))
    graph = tf.function(lambda x: inner(x)).get_concrete_function(tf.zeros(2)).graph.as_graph_def()
    (tmp_path / "g.pb").write_bytes(graph.SerializeToString())
    assert_same(
        convert(tmp_path / "g.pb"),
        {f"{graph.library.function[0].signature.name}/k": np.float32([1.5, 2.5])},
    )


def test_an_index_of_several_blocks(tmp_path, convert):
    tensors = {
        f"{number * 7919 % 10007}/{'long' * 5}": np.int32(number) for number in range(10_000)
    }
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "m"),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )
    assert (tmp_path / "m.index").stat().st_size > 1 << 18
    assert_same(convert(tmp_path / "m"), tensors)


def test_the_sharding_policy_strings_and_variants(tmp_path, convert):
    weights, iterator = values((6, 10, 3)), iter(tf.data.Dataset.range(5))
    saved = tf.train.Checkpoint(
        w=tf.Variable(weights), text=tf.Variable(["a", "", "b" * 200]), iterator=iterator
    )
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=100)
    tf.train.Checkpoint(w=saved.w).write(
        str(tmp_path / "cut"), tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    )
    saved.write(str(tmp_path / "whole"))
    for name in ("cut", "whole"):
        assert_same(convert(tmp_path / name, recipe="weights"), {"w": weights})
        assert lightconv.verify(tmp_path / name).has_checksums
    assert "variant" in [tensor.dtype for tensor in lightconv.open(tmp_path / "whole").values()]


@pytest.mark.parametrize(
    "name",
    [
        "float8_e5m2",
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e5m2fnuz",
        "float8_e4m3b11fnuz",
        "int4",
        "uint4",
        "int2",
    ],
)
def test_narrow_types(tmp_path, name):
    every = np.arange(256, dtype="u1").view(getattr(ml_dtypes, name))
    every = every if "float" in name else np.arange(-2, 2).astype(every.dtype)
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "m"),
        tensor_names=["w"],
        shape_and_slices=[""],
        tensors=[tf.constant(every)],
    )
    tensor = lightconv.open(tmp_path / "m")["w"]
    assert tensor.dtype == name
    assert np.array_equal(tensor.numpy(), every.astype("f4"), equal_nan=True)


@pytest.mark.parametrize(
    ("writer", "settings"),
    [
        (formats.bundle, {"big_endian": True, "shards": 2}),
        (formats.bundle, {"compress": formats.snappy, "block_size": 50}),
        (formats.v1, {"compress": formats.snappy}),
    ],
)
def test_tensorflow_reads_what_the_other_tests_write(tmp_path, writer, settings):
    tensors = {dtype: values((4, 70), dtype) for dtype in V1_DTYPES}
    slices = {"float32": [[(0, -1), (0, 65)], [(0, 4), (65, 5)]]}
    assert_same(
        restored(writer(tmp_path / "m", tensors, slices=slices, **settings), tensors), tensors
    )


@pytest.mark.parametrize("order", [("tensorflow", "{ours}"), ("{ours}", "tensorflow")], ids=str)
def test_imports_beside_tensorflow(order):
    modules = ("bundle", "object_graph", "state")
    ours = ", ".join(f"lightconv.formats.tensorflow.{module}" for module in modules)
    subprocess.run(
        [sys.executable, "-c", f"import {', '.join(order).format(ours=ours)}"], check=True
    )
