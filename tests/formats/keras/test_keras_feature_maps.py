"""The feature map behind a Flatten, in configs that record only the model's input shape."""

import pytest
from support.keras_files import layer, model

from lightconv.formats.keras import config

INPUT = layer("InputLayer", "in", batch_input_shape=[None, 9, 8, 3])
FLATTEN, DENSE = layer("Flatten", "flat"), layer("Dense", "fc", units=2)


def window(kind, size, stride=1, padding="valid", **settings):
    key = "pool_size" if "Pooling" in kind else "kernel_size"
    return layer(kind, "x", strides=[stride] * 2, padding=padding, **{key: [size] * 2}, **settings)


def flattened(entry):
    layers = (node.layer for node in config.parse(entry).descendants())
    return {layer.name: layer.flattened for layer in layers if layer.flattened}


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (window("Conv2D", 3, filters=5), (7, 6, 5)),
        (window("Conv2D", 3, 2, "same", filters=5), (5, 4, 5)),
        (window("Conv2D", 3, filters=5, dilation_rate=[2, 2]), (5, 4, 5)),
        (window("Conv2DTranspose", 3, 2, filters=5), (19, 17, 5)),
        (window("DepthwiseConv2D", 1, depth_multiplier=2), (9, 8, 6)),
        (window("MaxPooling2D", 2, 2), (4, 4, 3)),
        (layer("ZeroPadding2D", "x", padding=[[0, 1], [2, 2]]), (10, 12, 3)),
        (layer("UpSampling2D", "x", size=[2, 1]), (18, 8, 3)),
        (layer("Lambda", "x"), None),
        (window("Conv2D", 3, filters=5, data_format="channels_first"), None),
    ],
)
def test_the_shape_is_followed_through_a_layer(step, expected):
    assert flattened(model("net", INPUT, step, FLATTEN, DENSE)).get("fc") == expected


def test_the_map_reaches_the_first_dense_layer_and_no_further():
    norm, last = layer("BatchNormalization", "bn"), layer("Dense", "out")
    found = flattened(model("net", INPUT, FLATTEN, norm, DENSE, last))
    assert found == {"bn": (9, 8, 3), "fc": (9, 8, 3)}


def test_it_is_followed_out_of_one_nested_model_and_into_another():
    base = model("base", INPUT, window("Conv2D", 3, filters=5))
    assert flattened(model("net", base, FLATTEN, model("head", DENSE))) == {"head/fc": (7, 6, 5)}


def test_branches_of_a_functional_model():
    def after(entry, *sources):
        return {**entry, "inbound_nodes": [[[source, 0, 0, {}] for source in sources]]}

    entry = model(
        "net",
        {**INPUT, "inbound_nodes": []},
        after(window("Conv2D", 1, filters=4), "in"),
        after(layer("Concatenate", "both", axis=-1), "in", "x"),
        after(FLATTEN, "both"),
        after(layer("Dense", "aside", units=1), "x"),
        after(DENSE, "flat"),
        class_name="Functional",
    )
    assert flattened(entry) == {"fc": (9, 8, 7)}
