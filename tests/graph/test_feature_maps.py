"""The feature map behind a Flatten, in configs that record only the model's input shape."""

import pytest
from support.keras_files import layer, model

from lightconv.formats.keras import config
from lightconv.formats.keras.graph import translate
from lightconv.graph.flatten import FeatureMaps

INPUT = layer("InputLayer", "in", batch_input_shape=[None, 9, 8, 3])
FLATTEN, DENSE = layer("Flatten", "flat"), layer("Dense", "fc", units=2)


def window(kind, size, stride=1, padding="valid", **settings):
    key = "pool_size" if "Pooling" in kind else "kernel_size"
    return layer(kind, "x", strides=[stride] * 2, padding=padding, **{key: [size] * 2}, **settings)


CONV = layer("Conv2D", "conv", filters=3, kernel_size=[1, 1], padding="same", strides=[1, 1])


def all_flattened(entry):
    """By name, the positions and channels of each part of a layer's inputs."""
    graph = translate(config.parse(entry), {}, "model")
    maps = FeatureMaps(graph)
    layers = [node for node in graph.nodes if node.inputs]
    return {node.name: maps.taken_by(node, node.inputs[0].size(-1)) for node in layers}


def flattened(entry):
    return {name: shape for name, shape in all_flattened(entry).items() if shape}


def after(entry, *sources):
    return {**entry, "inbound_nodes": [[[source, 0, 0, {}] for source in sources]]}


def each_frame(entry):
    return layer("TimeDistributed", entry["config"]["name"], layer=entry)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (window("Conv2D", 3, filters=5), ((7 * 6, 5),)),
        (window("Conv2D", 3, 2, "same", filters=5), ((5 * 4, 5),)),
        (window("Conv2D", 3, filters=5, dilation_rate=[2, 2]), ((5 * 4, 5),)),
        (window("Conv2DTranspose", 3, 2, filters=5), ((19 * 17, 5),)),
        (window("DepthwiseConv2D", 1, depth_multiplier=2), ((9 * 8, 6),)),
        (window("MaxPooling2D", 2, 2), ((4 * 4, 3),)),
        (layer("ZeroPadding2D", "x", padding=[[0, 1], [2, 2]]), ((10 * 12, 3),)),
        (layer("UpSampling2D", "x", size=[2, 1]), ((18 * 8, 3),)),
        (layer("Lambda", "x"), None),
        (layer("Permute", "x", dims=[3, 1, 2]), ()),
        (layer("Permute", "x", dims=[2, 1, 3]), ((8 * 9, 3),)),
        (layer("Reshape", "x", target_shape=[8, 27]), None),
        (layer("Reshape", "x", target_shape=[-1, 3]), ((9 * 8, 3),)),
        (window("Conv2D", 3, filters=5, data_format="channels_first"), ()),
        (window("Conv2D", 3, filters=1), ()),
        (window("MaxPooling2D", 8, 8), ()),
        (layer("GlobalAveragePooling2D", "x"), ()),
        (layer("Dense", "x", units=4), ()),
    ],
)
def test_the_shape_is_followed_through_a_layer(step, expected):
    assert all_flattened(model("net", INPUT, CONV, step, FLATTEN, DENSE))["fc"] == expected


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([], ()),
        ([layer("Embedding", "x", output_dim=4)], ()),
        ([layer("Permute", "x", dims=[3, 1, 2])], ()),
        ([CONV, layer("LSTM", "x", return_sequences=True)], ()),
        ([layer("Block", "x")], None),
    ],
)
def test_without_a_convolutions_map_the_order_cannot_matter(steps, expected):
    assert all_flattened(model("net", INPUT, *steps, FLATTEN, DENSE))["fc"] == expected


def test_a_channels_first_flatten_moves_the_channels_to_the_end():
    conv = window("Conv2D", 1, filters=9, data_format="channels_first")
    flatten = layer("Flatten", "flat", data_format="channels_first")
    flatten["build_config"] = {"input_shape": [None, 9, 8, 3]}
    assert flattened(model("net", INPUT, conv, flatten, DENSE)) == {"fc": ((8 * 3, 9),)}


@pytest.mark.parametrize(
    ("flatten", "expected"), [(each_frame(FLATTEN), ((9 * 8, 3),)), (FLATTEN, None)]
)
@pytest.mark.parametrize("frames", [5, None])
def test_the_frames_of_a_sequence_are_flattened_one_by_one(flatten, expected, frames):
    video = layer("InputLayer", "in", batch_input_shape=[None, frames, 9, 8, 1])
    entry = model("net", video, each_frame(CONV), flatten, layer("LSTM", "lstm"), DENSE)
    found = all_flattened(entry)
    assert (found["lstm"], found["fc"]) == (expected, ())


def test_a_group_norm_does_not_pass_the_map_on():
    entry = model("net", INPUT, CONV, FLATTEN, layer("GroupNormalization", "norm"), DENSE)
    found = all_flattened(entry)
    assert (found["norm"], found["fc"]) == (None, None)


def test_the_map_reaches_the_first_dense_layer_and_no_further():
    norm, last = layer("BatchNormalization", "bn"), layer("Dense", "out")
    found = flattened(model("net", INPUT, CONV, FLATTEN, norm, DENSE, last))
    assert found == {"bn": ((9 * 8, 3),), "fc": ((9 * 8, 3),)}


def test_it_is_followed_out_of_one_nested_model_and_into_another():
    base = model("base", INPUT, window("Conv2D", 3, filters=5))
    assert flattened(model("net", base, FLATTEN, model("head", DENSE))) == {
        "head/fc": ((7 * 6, 5),)
    }


def test_branches_of_a_functional_model():
    entry = model(
        "net",
        {**INPUT, "inbound_nodes": []},
        after(window("Conv2D", 1, filters=4), "in"),
        after(layer("Concatenate", "both", axis=-1), "in", "x"),
        after(FLATTEN, "both"),
        after(layer("Dense", "aside", units=1), "x"),
        after(DENSE, "flat"),
        after(layer("Concatenate", "more", axis=-1), "flat", "fc"),
        after(layer("Dense", "last", units=1), "more"),
        class_name="Functional",
    )
    found = all_flattened(entry)
    assert (found["aside"], found["fc"]) == ((), ((9 * 8, 7),))
    assert found["last"] == ((9 * 8, 7), (1, 2))
