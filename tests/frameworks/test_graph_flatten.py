"""Keras builds many ways to a dense layer, and each kind of graph must tell which is a Flatten."""

import keras as keras3
import pytest
import tensorflow as tf
import tf_keras as keras2
from support.roles import maps_of_dense_layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def heads(layers, image):
    """Values for dense layers, each with the positions and channels that it is flattened from."""

    def flat(value):
        return layers.Flatten()(value)

    mapped = layers.BatchNormalization()(layers.Conv2D(4, 3, activation="relu")(image))
    other = layers.SeparableConv2D(3, 3, activation="swish")(image)
    pooled = layers.GlobalAveragePooling2D()(mapped)
    gate = layers.Conv2D(4, 1)(layers.GlobalMaxPooling2D(keepdims=True)(mapped))
    steps = layers.Conv1D(5, 2)(layers.Reshape((8, 24))(image))
    return [
        (layers.Dropout(0.5)(flat(layers.MaxPooling2D()(mapped))), ((9, 4),)),
        (flat(layers.Multiply()([gate, mapped])), ((36, 4),)),
        (flat(layers.Concatenate()([mapped, other])), ((36, 7),)),
        (flat(layers.DepthwiseConv2D(3, depth_multiplier=2)(mapped)), ((16, 8),)),
        (flat(layers.Conv2DTranspose(2, 2)(mapped)), ((49, 2),)),
        (flat(layers.MaxPooling1D()(steps)), ((3, 5),)),
        (pooled, ()),
        (flat(gate), ()),
        (layers.Concatenate()([pooled, layers.GlobalMaxPooling1D()(steps)]), ()),
        (flat(layers.Conv2D(1, 3)(image)), ()),
        (layers.GRU(30)(steps), ()),
        (flat(layers.Permute((3, 1, 2))(mapped)), ()),
        (layers.Concatenate()([flat(mapped), flat(other)]), ((36, 4), (36, 3))),
        (layers.Concatenate()([pooled, flat(other)]), ((1, 4), (36, 3))),
        (layers.LayerNormalization()(flat(other)), None),
    ]


@pytest.mark.parametrize("form", ["export", "frozen", "tflite"])
@pytest.mark.parametrize("keras", [keras2, keras3], ids=["keras2", "keras3"])
def test_each_dense_layer_tells_its_map(tmp_path, keras, form):
    image = keras.Input((8, 8, 3), batch_size=1)
    cases = dict(enumerate(heads(keras.layers, image), start=2))
    outputs = [keras.layers.Dense(units)(value) for units, (value, _) in cases.items()]
    model = keras.Model(image, outputs)
    source = tmp_path / "model"
    if form == "export":
        model.export(str(source))
    elif form == "tflite":
        source.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    else:
        call = tf.function(model).get_concrete_function(tf.TensorSpec(image.shape))
        graph = convert_variables_to_constants_v2(call).graph.as_graph_def()
        for node in graph.node:
            node.attr.pop("_output_shapes", None)
        source.write_bytes(graph.SerializeToString())
    found = maps_of_dense_layers(source)
    assert {units: found[units] for units in cases} == {n: case[1] for n, case in cases.items()}
