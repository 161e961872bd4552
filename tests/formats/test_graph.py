import cProfile
import json
import pstats
import struct

import numpy as np
import pytest
from support import formats
from support.arrays import DTYPES, assert_same, values
from support.formats import constant, field, node

import lightconv


@pytest.fixture
def graph(tmp_path):
    return lambda *nodes, **functions: formats.graph_of(tmp_path / "g.pb", nodes, functions)


@pytest.mark.parametrize("typed", [False, True])
def test_every_dtype(tmp_path, convert, typed):
    tensors = {dtype: values((3, 4), dtype) for dtype in DTYPES} | {"empty": np.zeros(0, "i4")}
    assert_same(convert(formats.graph(tmp_path / "g", tensors, typed)), tensors)


@pytest.mark.parametrize("max_memory", [None, 256])
@pytest.mark.parametrize("dtype", ["float32", "int64", "complex64", "float16", "bool"])
def test_the_last_value_repeats(graph, convert, dtype, max_memory):
    given = values(2, dtype)
    source = graph(
        constant("two", given, typed=True, shape=(3, 50)),
        constant("none", given[:0], typed=True, shape=(4,)),
    )
    expected = {"two": given[[0] + [1] * 149].reshape(3, 50), "none": np.zeros(4, dtype)}
    assert_same(convert(source, max_memory=max_memory), expected)


def test_packed_and_unpacked_values_mix(graph, convert):
    floats = b"\x2d" + struct.pack("<f", 1) + field(5, struct.pack("<2f", 2, 3))
    integers = field(7, -1) + field(7, b"\x05\x06")
    source = graph(
        constant("f", np.zeros(3, "f4"), values=floats),
        constant("i", np.zeros(3, "i4"), values=integers),
    )
    assert_same(convert(source), {"f": np.float32([1, 2, 3]), "i": np.int32([-1, 5, 6])})


def test_too_many_values(graph, refused):
    assert "too many" in refused(graph(constant("w", values(5), typed=True, shape=(3,))))


def test_constants_inside_functions(graph, convert):
    source = graph(constant("k", values(2)), step=[constant("k", values(3))])
    assert_same(convert(source), {"k": values(2), "step/k": values(3)})


def test_weights_keeps_float_arrays_and_what_is_dequantized(graph, convert):
    kept = {"w": values((2, 2)), "q": values(4, "u1"), "low": np.float32(-1), "high": np.float32(1)}
    source = graph(
        *(constant(name, array) for name, array in kept.items()),
        constant("axis", np.int32([0, 1])),
        constant("epsilon", np.float32(1e-3)),
        node("q/read", "Identity", "q"),
        node("d", "Dequantize", "q/read", "low:0", "high", "^axis"),
    )
    assert_same(convert(source, recipe="weights"), kept)
    assert {d.source: d.reason for d in convert.report.dropped} == dict.fromkeys(
        ["axis", "epsilon"], "operation constant"
    )


def test_weights_keeps_frozen_scalars_and_integers(graph, convert):
    kept = {
        "attn/gamma": np.float32(0.5),
        "beta": np.float32(2),
        "perm": np.int32([1, 0]),
        "kernel": values((1, 1, 2, 2), "u1"),
    }
    source = graph(
        *(constant(name, array) for name, array in kept.items()),
        constant("add/y", np.float32(1e-3)),
        constant("shape", np.int32([2])),
        node("attn/gamma/read", "Identity", "attn/gamma"),
        node("perm/read", "Identity", "perm"),
        node("mul", "Mul", "attn/gamma/read", "beta"),
        node("add", "AddV2", "mul", "add/y"),
        node("turned", "Transpose", "add", "perm/read"),
        node("flat", "Reshape", "turned", "shape"),
        node("conv", "QuantizedConv2D", "flat", "kernel"),
    )
    assert_same(convert(source, recipe="weights"), kept)


@pytest.mark.parametrize(
    ("listed", "shape"),
    [
        (field(5, bytes(range(16))), (2,)),
        (field(13, b"\x01\x02"), (2,)),
        (field(6, bytes(8)), (0,)),
    ],
    ids=["as-float32", "as-float16", "no-elements"],
)
def test_values_that_would_be_overlooked_are_not_taken_for_zeros(graph, refused, listed, shape):
    source = graph(constant("w", np.zeros(2, "f8"), shape=shape, values=listed))
    assert "the values of 'w' do not fit its dtype and shape" in refused(source)


def test_a_graph_whose_values_tensorflow_js_took_is_not_read_as_zeros(tmp_path, refused, convert):
    kernel = np.float32([[1, 2], [3, 4]])
    weights = [{"name": "kernel", "dtype": "float32", "shape": [2, 2]}]
    manifest = tmp_path / "weights_manifest.json"
    manifest.write_text(json.dumps([{"paths": ["shard"], "weights": weights}]))
    (tmp_path / "shard").write_bytes(kernel.tobytes())
    formats.graph_of(tmp_path / "web_model.pb", [formats.constant("kernel", kernel, values=b"")])
    assert "Pass the weights_manifest.json" in refused(tmp_path)
    assert_same(convert(manifest), {"kernel": kernel})

    formats.graph(tmp_path / "web_model.pb", {"kernel": -kernel})
    assert_same(convert(tmp_path), {"kernel": -kernel})


def test_a_function_s_constant_that_collides_with_a_node(graph, convert, refused):
    nodes = constant("w", values(2)), constant("f/c", values(3))
    source = graph(*nodes, f=[constant("c", values(4))])
    assert "f/c  (a collision" in refused(source)
    assert_same(convert(source, exclude="f/c"), {"w": values(2)})


def test_filled_bounds_count_together(graph, refused):
    nodes = [constant("bound", values(1), typed=True, shape=(1 << 20,))]
    for name in map(str, range(100)):
        nodes.append(constant(name, values(2, "u1")))
        nodes.append(node(f"{name}/real", "Dequantize", name, "bound", "bound"))
    assert "past the limit" in refused(graph(*nodes))


def test_many_readers_of_one_chain_of_identities_follow_it_once(graph):
    def calls(count):
        chain = [node(f"c{link + 1}", "Identity", f"c{link}") for link in range(count)]
        readers = [node(f"d{n}", "Dequantize", *[f"c{count}"] * 3) for n in range(count)]
        profile = cProfile.Profile()
        profile.runcall(lightconv.open, graph(constant("c0", values(2)), *chain, *readers))
        return pstats.Stats(profile).total_calls

    calls(1)  # So that imports do not count.
    assert calls(800) < 5 * calls(200)
