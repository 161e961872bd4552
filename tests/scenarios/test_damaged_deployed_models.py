"""Cut and flip TFLite and TensorFlow.js models, which have no checksums, as test_damage.py does."""

import numpy as np
import pytest
from scenarios.test_damage import cuts, flips, is_converted
from support import tfjs_files
from support.arrays import filled, values
from support.tfjs_files import entries, entry, graph_topology, keras_topology, node
from support.tflite_files import Model, int32s, packed, quantization, scalar, sparse

import lightconv

ARRAYS = filled({"a/kernel": (1, 1, 2, 3), "a/bias": 3})


def tflite(folder, *, outside):
    graph = Model().subgraph()
    dense = np.maximum(values((2, 1, 1, 4), "f2"), 0)
    stored, sparsity = sparse(dense, compressed=[3], blocks={3: 2})
    kernel = graph.constant("a/Conv2D", stored, shape=dense.shape, sparsity=sparsity)
    inputs = graph.value(), graph.apply("DENSIFY", kernel), graph.constant("b", values(2))
    features = graph.apply("CONV_2D", *inputs, shape=(1, 3, 1, 2), options={1: scalar("i", 2)})
    flat = graph.apply("RESHAPE", features, graph.constant("shape", int32s([1, 6])))
    narrow, scheme = packed(values((2, 6), "i1"), 4), quantization([0.5, 2], [0, 1])
    matrix = graph.constant("", narrow, shape=(2, 6), dtype="int4", quantization=scheme)
    graph.apply("FULLY_CONNECTED", flat, matrix)
    return graph.model.write(folder / "m.tflite", outside=outside)


def tfjs(folder, topology):
    scheme = {"dtype": "uint8", "scale": 0.5, "min": -1}
    quantized = entry("q", values(3, "u1"), dtype="float32", quantization=scheme)
    groups = entries(ARRAYS), [tfjs_files.strings("s", ["ab", ""]), quantized]
    return tfjs_files.model(folder, *groups, topology=topology, shard_size=14)


FUSED = node("a/Relu", "_FusedConv2D", "x", *ARRAYS, fused_ops=["BiasAdd"], strides=[1, 2, 2, 1])
MODELS = {
    "tflite": lambda folder: tflite(folder, outside=False),
    "tflite-outside": lambda folder: tflite(folder, outside=True),
    "tfjs-layers": lambda folder: tfjs(folder, keras_topology(a=("Conv2D", {"strides": [2, 2]}))),
    "tfjs-graph": lambda folder: tfjs(folder, graph_topology(ARRAYS, FUSED)),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_cut_is_refused_or_loses_only_padding(tmp_path, out, name):
    source = MODELS[name](tmp_path)
    assert is_converted(source, out)
    undamaged = out.read_bytes()
    for file in sorted(tmp_path.iterdir()):
        original = file.read_bytes()
        for damage, content in cuts(original):
            file.write_bytes(content)
            if is_converted(source, out):
                assert name == "tflite", f"{file.name}: {damage}"
                assert out.read_bytes() == undamaged, damage
        file.write_bytes(original)


@pytest.mark.filterwarnings("ignore::UserWarning")  # `load` warns of each notice.
@pytest.mark.parametrize("name", MODELS)
def test_a_flipped_bit_gives_a_model_or_a_message(tmp_path, name):
    source = MODELS[name](tmp_path)
    original = source.read_bytes()
    settings = {"recipe": "torch", "options": {"flatten": "channels_first"}}
    assert lightconv.load(source, **settings)
    refusals = 0
    for damage, content in flips(original):
        source.write_bytes(content)
        print(damage)  # The last one shows in the report of a failure.
        try:
            lightconv.load(source, unmatched="keep", **settings)
        except lightconv.LightconvError:
            refusals += 1
    assert refusals
