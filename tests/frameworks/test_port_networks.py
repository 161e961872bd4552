"""Whole networks: their structure in the written code, their ends, and stacks of random layers."""

import os
import random as chance

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from ports import (
    KERASES,
    assert_equal,
    code_of,
    inputs_for,
    interpreted,
    judged_by_keras,
    outputs_of,
    ported,
    predicted,
    random,
    randomise,
)

import lightconv
from lightconv.porting import names

SEEDS = range(int(os.environ.get("LIGHTCONV_STACKS", "12")))
every_file = pytest.mark.parametrize(
    ("version", "name"),
    [(version, f"model.{kind}") for version in KERASES for kind in ("h5", "keras")],
)


def encoder(k, name, filters=3):
    L = k.layers
    x = k.Input((9, 6, 4))
    y = L.BatchNormalization()(L.Conv2D(filters, 3, padding="same")(x))
    return k.Model(x, L.Conv2D(4, 1)(y), name=name)


@every_file
def test_nested_and_shared_models_are_classes(version, name, tmp_path):
    k = KERASES[version]
    a, b = k.Input((9, 6, 4)), k.Input((9, 6, 4))
    tower = encoder(k, "tower")
    head = k.Sequential(
        [k.Input((9, 6, 4)), k.layers.Flatten(), k.layers.Dense(2, name="fc")], name="head"
    )
    first, second = tower(a), tower(b)
    stages = encoder(k, "stage_2", 5)(encoder(k, "stage_1")(second))
    module = judged_by_keras(k.Model([a, b], [first, head(stages)]), tmp_path / name)
    held = {name: type(child).__name__ for name, child in module.named_children()}
    assert held == {"tower": "Tower", "stage_1": "Stage", "stage_2": "Stage", "head": "Head"}
    assert "head.fc.weight" in module.state_dict()


@every_file
def test_a_layer_that_two_models_share_stays_one(version, name, tmp_path):
    k = KERASES[version]
    x, shared = k.Input((5,)), k.layers.Dense(5, name="shared")
    inner = k.Sequential([k.Input((5,)), shared, k.layers.Dense(5, name="own")], name="inner")
    module = judged_by_keras(k.Model(x, shared(inner(x))), tmp_path / name)
    if name.endswith("keras"):  # An .h5 file holds a copy for each model.
        assert len(module.state_dict()) == 4


@every_file
def test_a_model_under_time_distributed(version, name, tmp_path):
    k, L = KERASES[version], KERASES[version].layers
    x = k.Input((None, 9, 6, 4))
    frames = L.TimeDistributed(encoder(k, "frame"))(x)
    y = L.GRU(3)(L.TimeDistributed(L.GlobalMaxPooling2D())(frames))
    judged_by_keras(k.Model(x, [frames, y]), tmp_path / name)
    assert "class Frame(" in code_of(tmp_path / name)


def test_a_shared_layer_whose_padding_differs_between_its_calls(tmp_path):
    odd, even = keras.Input((9, 7, 4)), keras.Input((6, 8, 4))
    shared = keras.layers.Conv2D(2, 3, strides=2, padding="same")
    judged_by_keras(keras.Model([odd, even], [shared(odd), shared(even)]), tmp_path / "model.keras")
    (notice,) = lightconv.port(tmp_path / "model.keras", tmp_path / "again").notices
    assert "its own copy" in notice


def test_resnet50_is_short_and_can_be_exported(tmp_path):
    model = keras.applications.ResNet50(weights=None, input_shape=(64, 48, 3))
    module = judged_by_keras(model, tmp_path / "model.keras", tolerance=2e-4)
    assert len(code_of(tmp_path / "model.keras").splitlines()) < 150
    assert "conv4.block6.conv_2.weight" in module.state_dict()
    images = torch.from_numpy(random((2, 64, 48, 3)))
    exported = torch.export.export(module, (images,)).module()
    torch.testing.assert_close(exported(images), module(images))


def test_a_run_of_blocks_with_a_mask_is_a_loop(tmp_path):
    L = tf_keras.layers
    tokens = tf_keras.Input((7,), dtype="int32")
    x = L.Embedding(7, 4, mask_zero=True)(tokens)
    for number in range(4):
        attended = L.MultiHeadAttention(2, 3, name=f"layer{number}_attention")(x, x)
        x = L.LayerNormalization(name=f"layer{number}_norm")(L.Add()([x, attended]))
        x = L.Add()([x, L.Dense(4, name=f"layer{number}_fc")(x)])
    module = judged_by_keras(tf_keras.Model(tokens, x), tmp_path / "model.h5")
    assert "x = block(x, mask)" in code_of(tmp_path / "model.h5")
    assert "blocks.layer3.attention.query.weight" in module.state_dict()


def segmenter(path):
    L = keras.layers
    image, extra = keras.Input((None, None, 3), name="image"), keras.Input((7, 2), name="notes")
    features = L.Conv2D(4, 3, strides=2, padding="same", name="down")(L.Rescaling(0.5)(image))
    mask = L.Softmax(name="mask")(L.Dense(2)(L.Conv2DTranspose(3, 2, 2, name="up")(features)))
    model = randomise(keras.Model([image, extra], [mask, L.GRU(2, return_sequences=True)(extra)]))
    model.save(path)
    return model


def test_channels_first_moves_the_maps_and_not_the_sequences(tmp_path):
    model = segmenter(tmp_path / "model.keras")
    image, notes = inputs_for(model)
    mask, sequence = predicted(model, [image, notes])
    module = ported(tmp_path / "model.keras", channels_first=True)
    assert_equal(
        module, [image.transpose(0, 3, 1, 2), notes], [mask.transpose(0, 3, 1, 2), sequence]
    )


def test_a_network_can_be_cut_anywhere(tmp_path):
    model = segmenter(tmp_path / "model.keras")
    image = inputs_for(model)[0]
    layers = [model.get_layer(name).output for name in ("down", "up", "mask")]
    down, up, mask = predicted(keras.Model(model.inputs[0], layers), [image])
    assert_equal(ported(tmp_path / "model.keras", outputs="up,down"), [image], [up, down])
    assert_equal(
        ported(tmp_path / "model.keras", inputs=["down"], outputs=["mask"]), [down], [mask]
    )


@pytest.mark.parametrize("version", KERASES)
def test_a_stateful_layer_keeps_its_state(version, tmp_path):
    k = KERASES[version]
    x = k.Input((7, 5), batch_size=2)
    cells = [k.layers.LSTM(3, stateful=True), k.layers.GRU(3, stateful=True)]
    cells.append(k.layers.SimpleRNN(2, activation="elu", stateful=True))
    module = judged_by_keras(k.Model(x, [cell(x) for cell in cells]), tmp_path / "model.h5")
    first, second = (outputs_of(module, [random((2, 7, 5))[:, :1]]) for _ in range(2))
    assert not np.allclose(first[0], second[0])


def test_a_model_of_float64_stays_so(tmp_path):
    x = keras.Input((5,), dtype="float64")
    model = keras.Model(x, keras.layers.Dense(3, "tanh", dtype="float64")(x))
    judged_by_keras(model, tmp_path / "model.keras", tolerance=1e-12)


def test_training_updates_a_batch_norm_and_every_weight_as_keras_would(tmp_path):
    L = keras.layers
    x = keras.Input((9, 6, 4))
    norm = L.BatchNormalization(momentum=0.8, name="norm")
    model = keras.Model(x, L.SpatialDropout2D(0.5)(L.PReLU()(norm(L.Conv2D(8, 2)(x)))))
    module = judged_by_keras(model, tmp_path / "model.keras").train()
    images = random((3, 9, 6, 4))
    model(images, training=True)
    result = module(torch.from_numpy(images))
    result.sum().backward()
    np.testing.assert_allclose(module.norm.running_mean, norm.moving_mean, atol=1e-6)
    assert all(parameter.grad is not None for parameter in module.parameters())
    assert 0 < (result == 0).all(dim=(1, 2)).sum() < 24


def test_a_call_with_training_true_uses_each_batchs_statistics(tmp_path):
    x = tf_keras.Input((9, 6, 4))
    model = tf_keras.Model(x, tf_keras.layers.BatchNormalization()(x, training=True))
    judged_by_keras(model, tmp_path / "model.h5")


def test_ema_takes_the_averages(tmp_path):
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(3)])
    model.compile(keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.5), "mse")
    for seed in range(3):
        model.train_on_batch(random((4, 5), seed), random((4, 3), seed))
    model.save(tmp_path / "model.keras")
    inputs = [random((2, 5))]
    assert_equal(ported(tmp_path / "model.keras"), inputs, predicted(model, inputs))
    model.optimizer.finalize_variable_values(model.trainable_variables)
    assert_equal(ported(tmp_path / "model.keras", ema=True), inputs, predicted(model, inputs))


def test_keras_3_int8_weights_are_dequantized(tmp_path):
    model = randomise(keras.Sequential([keras.Input((5,)), keras.layers.Dense(8)]))
    inputs = [random((2, 5))]
    expected = predicted(model, inputs)
    model.quantize("int8")
    model.save(tmp_path / "model.keras")
    assert_equal(ported(tmp_path / "model.keras"), inputs, expected, tolerance=0.02)


def test_no_attribute_of_a_module_is_given_to_a_layer():
    own = [name for name in dir(torch.nn.ModuleDict()) if not name.startswith("_")]
    own = [name for name in own if name != "smart_apply"]  # transformers adds this to the class.
    assert [name for name in own if names.attributes().give(name, "layer") == name] == []


def test_odd_names_give_a_module_that_works(tmp_path):
    odd = [
        "forward",
        "class",
        'a"b',
        "c\nd",
        "'''",
        "1st",
        "training",
        "é",
        "層",
        "self",
        "x" * 300,
    ]
    odd += ["torch", "_v1", "_m0", "a b", "a_b", "a.b", "{0}", "\\", "weight"]
    inputs = [keras.Input((3,), name=name + "!") for name in odd]
    inputs += [keras.Input((3,), name=name) for name in ("nn", "F", "x", "len", "LSTM")]
    layers = [keras.layers.Dense(3, name=name) for name in odd]
    summed = keras.layers.Add()(inputs)
    inner = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)], name='Model"""')
    model = keras.Model(inputs, [*(layer(summed) for layer in layers), inner(summed)])
    judged_by_keras(model, tmp_path / "model.keras")


def test_a_stub_holds_its_weights_and_the_module_works_once_it_is_written(tmp_path):
    class Gain(keras.layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight(shape=(shape[-1],))

        def call(self, x):
            return x * self.gain

    L = keras.layers
    x = keras.Input((9, 6, 4))
    y = L.Lambda(lambda x: x + 1, name="more")(Gain(name="gain")(L.Conv2D(3, 2)(x)))
    model = randomise(keras.Model(x, L.Conv2D(2, 2)(L.BatchNormalization()(y))))
    model.save(tmp_path / "model.keras")
    module, inputs = ported(tmp_path / "model.keras", unknown="stub"), inputs_for(model)
    with pytest.raises(NotImplementedError):
        outputs_of(module, inputs)
    module.gain.forward = lambda x: x * module.gain.weight_0
    module.more.forward = lambda x: x + 1
    assert_equal(module, inputs, predicted(model, inputs))


def random_step(L, draw, x):
    """A function that applies one new layer, or a few, to a tensor of the rank of `x`."""
    rank, pick = len(x.shape) - 2, draw.choice
    width = pick([2, 3, 5])
    window = {"padding": "same", "strides": pick([1, 1, 2])}
    size, activation = pick([1, 2, 3]), pick([None, "relu", "tanh", "swish"])

    def of_rank(kind, *given, **settings):
        return lambda x: getattr(L, kind.format(rank))(*given, **settings)(x)

    steps = [
        of_rank("Dense", width, activation=activation),
        of_rank("BatchNormalization"),
        of_rank("LayerNormalization"),
        of_rank("Dropout", 0.2),
        of_rank("LeakyReLU"),
        lambda x: L.Add()(
            [x, L.Dense(x.shape[-1], "tanh")(L.Dense(width)(L.LayerNormalization()(x)))]
        ),
        lambda x: L.Concatenate()([x, L.Dense(2)(x)]),
    ]
    if rank == 0:
        return pick([*steps, of_rank("RepeatVector", 5), lambda x: L.Reshape((1, 1, -1))(x)])

    def squeezed(x):
        gate = L.Dense(x.shape[-1], "sigmoid")(of_rank("GlobalAveragePooling{}D")(x))
        return L.Multiply()([x, gate])

    def residual(x):
        y = L.BatchNormalization()(of_rank("Conv{}D", width, size, padding="same")(x))
        return L.ReLU()(L.Add()([x, of_rank("Conv{}D", x.shape[-1], 3, padding="same")(y)]))

    steps += 2 * [of_rank("Conv{}D", width, size, activation=activation, **window), residual]
    steps += [
        squeezed,
        of_rank("SeparableConv{}D", width, size, **window),
        of_rank("Conv{}DTranspose", width, size, padding="same"),
        of_rank("MaxPooling{}D", 3, **window),
        of_rank("AveragePooling{}D", size, **window),
        of_rank("ZeroPadding{}D", 1),
        of_rank("GlobalMaxPooling{}D"),
        of_rank(
            "Permute", (2, 1, 3)[: rank + 1] if pick([0, 1]) else (rank + 1, *range(1, rank + 1))
        ),
        lambda x: L.Reshape((-1, x.shape[-1]))(x),
    ]
    if rank == 1:
        steps += [
            lambda x: L.Bidirectional(L.GRU(2, return_sequences=True))(x),
            of_rank("LSTM", width, return_sequences=True, activation=activation),
            lambda x: L.Add()([x, L.MultiHeadAttention(2, 2)(x, x)]),
            lambda x: L.Reshape((x.shape[1], 1, x.shape[2]))(x),
        ]
    return pick(steps)


def random_stack(k, draw, x, depth=0):
    """Returns the values on the way. Some steps are repeated, and some are a nested model."""
    values = []
    for _ in range(draw.randint(2, 7 - 2 * depth)):
        if depth < 2 and draw.random() < 0.15:
            inner = k.Input(x.shape[1:])
            nested = k.Model(inner, random_stack(k, draw, inner, depth + 1)[-1])
            x = nested(x)
            x = nested(x) if x.shape[1:] == inner.shape[1:] else x
        else:
            rank, step = len(x.shape), random_step(k.layers, draw, x)
            for _ in range(draw.choice([1, 1, 1, 3])):
                x = step(x) if len(x.shape) == rank else x
        values.append(x)
    return values


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_stack_of_layers(seed, tmp_path):
    draw = chance.Random(seed)
    k, is_lite = (keras, tf_keras)[seed % 2], seed % 6 == 1
    x = k.Input(draw.choice([(9, 6, 4), (7, 5)]), batch_size=2 if is_lite else None)
    *earlier, last = random_stack(k, draw, x)
    model = k.Model(x, [last, draw.choice(earlier)])
    judged_by_keras(model, tmp_path / draw.choice(["model.h5", "model.keras"]), tolerance=2e-4)
    if is_lite and "GRU" not in model.to_json() and "LSTM" not in model.to_json():
        path = tmp_path / "model.tflite"
        path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
        inputs = inputs_for(model)
        assert_equal(ported(path), inputs, interpreted(path, inputs), tolerance=2e-4)
