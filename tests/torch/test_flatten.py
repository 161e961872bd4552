"""`torch` asks for a Flatten's order where it matters, and nowhere else."""

from itertools import pairwise

import numpy as np
import pytest
from support import keras_files
from support.arrays import assert_same, filled
from support.keras_files import layer

import lightconv

CHANNELS_FIRST = np.arange(12).reshape(2, 2, 3).transpose(2, 0, 1).ravel()


@pytest.fixture
def network(tmp_path):
    """A model file in which a convolution makes a map of this shape for the given layers."""

    def write(shape, *layers, **variables):
        *size, channels = shape
        window = {"kernel_size": [1, 1], "strides": [1, 1], "padding": "same"}
        config = keras_files.model(
            "net",
            layer("InputLayer", "image", batch_input_shape=[None, *size, 1]),
            layer("Conv2D", "conv", filters=channels, use_bias=False, **window),
            *layers,
        )
        variables["conv"] = {"kernel": (1, 1, 1, channels)}
        named = {
            name: {f"{name}/{leaf}:0": shape for leaf, shape in shapes.items()}
            for name, shapes in variables.items()
        }
        return keras_files.legacy(tmp_path / "model.h5", named, config)

    return write


def dense(name):
    return layer("Dense", name, units=2, use_bias=False)


@pytest.fixture
def flattening(network):
    return network((2, 2, 3), layer("Flatten", "flat"), dense("fc"), fc={"kernel": (12, 2)})


@pytest.mark.parametrize("flags", [[], ["--unmatched", "drop"], ["--include", "fc/*"]])
def test_the_question_gives_both_flags_and_the_usual_one(flattening, refused, flags):
    message = refused(flattening, "--recipe", "torch", *flags)
    assert (
        "--option flatten=channels_first if your model calls x.flatten(1), as is usual" in message
    )
    assert "--option flatten=channels_last" in message
    assert "'fc'" in message


@pytest.mark.parametrize(
    ("order", "rows"), [("channels_first", CHANNELS_FIRST), ("channels_last", range(12))]
)
def test_each_answer_gives_its_order(flattening, convert, order, rows):
    kernel = keras_files.datasets(flattening)["model_weights/fc/fc/kernel:0"]
    found = convert(flattening, recipe="torch", options={"flatten": order})
    np.testing.assert_array_equal(found["fc.weight"], kernel[rows].T)


def test_nothing_is_asked_about_a_layer_that_torch_does_not_write(flattening, convert, recipe):
    assert list(convert(flattening, recipe="torch", exclude="fc/*")) == ["conv.weight"]
    own = recipe('[[rule]]\nmatch = "fc/kernel"\nto = "w"', "torch")
    assert sorted(convert(flattening, recipe=own)) == ["conv.weight", "w"]


def test_a_renamed_layer_is_asked_about(flattening, refused, recipe):
    renaming = recipe('[[rule]]\nmatch = "{name}/"\nto = "net.{name}."\nuse = "torch"')
    assert "--option flatten=" in refused(flattening, "--recipe", renaming)


@pytest.mark.parametrize("shape", [(1, 1, 12), (3, 4, 1)])
def test_one_position_or_one_channel_has_no_order(network, convert, shape):
    source = network(shape, layer("Flatten", "flat"), dense("fc"), fc={"kernel": (12, 2)})
    assert "fc.weight" in convert(source, recipe="torch")


@pytest.mark.parametrize(
    ("between", "shapes", "leaves"),
    [
        (layer("LayerNormalization", "x", center=False), {"gamma": (12,)}, {"gamma": "weight"}),
        (layer("PReLU", "x"), {"alpha": (12,)}, {"alpha": "weight"}),
        (
            layer("Normalization", "x"),
            {"mean": (12,), "variance": (12,), "count": ()},
            {"mean": "mean", "variance": "variance"},
        ),
    ],
)
def test_a_layer_in_between_follows_the_order(network, convert, between, shapes, leaves):
    layers = [layer("Flatten", "flat"), between, dense("fc")]
    source = network((2, 2, 3), *layers, x=shapes, fc={"kernel": (12, 2)})
    stored = keras_files.datasets(source)
    found = convert(source, recipe="torch", options={"flatten": "channels_first"})
    for leaf, target in leaves.items():
        expected = stored[f"model_weights/x/x/{leaf}:0"][CHANNELS_FIRST]
        np.testing.assert_array_equal(found[f"x.{target}"], expected)


def test_each_part_of_a_concatenation_gets_its_own_order(tmp_path, convert):
    def after(entry, *sources):
        return keras_files.called(entry, *[[[name, 0, 0] for name in sources]] * bool(sources))

    config = keras_files.functional(
        "net",
        after(layer("InputLayer", "image", batch_input_shape=[None, 2, 2, 3])),
        after(layer("InputLayer", "extra", batch_input_shape=[None, 5])),
        after(layer("MaxPooling2D", "pool", pool_size=[1, 1]), "image"),
        after(layer("Flatten", "flat"), "pool"),
        after(layer("Concatenate", "all"), "flat", "extra", "flat"),
        after(dense("fc"), "all"),
        outputs=[["fc", 0, 0]],
    )
    source = keras_files.legacy(tmp_path / "m.h5", {"fc": {"fc/kernel:0": (29, 2)}}, config)
    (kernel,) = keras_files.datasets(source).values()
    found = convert(source, recipe="torch", options={"flatten": "channels_first"})
    rows = [*CHANNELS_FIRST, *range(12, 17), *CHANNELS_FIRST + 17]
    np.testing.assert_array_equal(found["fc.weight"], kernel[rows].T)


def without_a_graph(checkpoint, channels, *sizes, **others):
    """Convolutions through these `channels`, and a dense layer for each pair of `sizes`."""
    shapes = {f"conv{n}/kernel": (3, 3, *pair) for n, pair in enumerate(pairwise(channels))}
    shapes |= {f"fc{n}/kernel": pair for n, pair in enumerate(sizes)}
    return checkpoint(filled(shapes | {f"lstm/{leaf}": shape for leaf, shape in others.items()}))


@pytest.mark.parametrize(
    ("channels", "sizes"),
    [
        pytest.param([1, 4], [(8, 2)], id="two positions"),
        pytest.param([1, 8, 2], [(8, 2)], id="as many as an earlier convolution's channels"),
        pytest.param([3, 8, 3], [(12, 2)], id="as many channels as the input"),
        pytest.param([1, 4], [(19, 2)], id="joined with other features"),
        pytest.param([1, 4], [(16, 16), (16, 2)], id="square"),
        pytest.param([1, 4], [(16, 4), (4, 16)], id="autoencoder"),
    ],
)
def test_without_a_graph_the_sizes_raise_the_question(
    checkpoint, convert, refused, channels, sizes
):
    source = without_a_graph(checkpoint, channels, *sizes)
    assert "--option flatten=channels_last" in refused(source, "--recipe", "torch")
    # The sizes are reason to ask, and never reason to move a value.
    assert "graph" in refused(source, "--recipe", "torch", "--option", "flatten=channels_first")
    found = convert(source, recipe="torch", options={"flatten": "channels_last"})
    np.testing.assert_array_equal(
        found["fc0.weight"], lightconv.load(source, recipe="raw")["fc0/kernel"].T
    )


@pytest.mark.parametrize(
    ("channels", "sizes"),
    [
        pytest.param([], [(64, 2)], id="no convolution"),
        pytest.param([1, 4, 16], [(16, 2)], id="pooled"),
        pytest.param([1, 4], [(4, 32), (32, 16), (16, 2)], id="pooled, then wider"),
        pytest.param([3, 4, 1], [(16, 2)], id="one channel"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"flatten": "channels_first"}])
def test_sizes_that_show_no_map_raise_none(checkpoint, convert, channels, sizes, options):
    source = without_a_graph(checkpoint, channels, *sizes)
    assert "fc0.weight" in convert(source, recipe="torch", options=options)


def test_only_the_first_of_a_run_of_layers_is_suspected(checkpoint, convert, refused):
    source = without_a_graph(checkpoint, [1, 4], (64, 8), (8, 2))
    assert "may feed 'fc0', and" in refused(source, "--recipe", "torch")
    assert list(convert(source, recipe="torch", include="fc1/*")) == ["fc1.weight"]


def test_a_recurrent_layer_may_take_a_map_or_explain_a_size(checkpoint, convert, refused):
    source = without_a_graph(checkpoint, [1, 4], (8, 2), kernel=(4, 32), recurrent_kernel=(8, 32))
    assert "fc0.weight" in convert(source, recipe="torch")
    source = without_a_graph(checkpoint, [1, 4], kernel=(16, 8), recurrent_kernel=(2, 8))
    assert "may feed 'lstm'" in refused(source, "--recipe", "torch")


def test_a_skeleton_answers_with_a_doubt(flattening, tmp_path, refused, convert):
    drafted = tmp_path / "draft.toml"
    assert lightconv.draft(flattening, drafted).doubtful_rules == 1
    assert "Flatten" in refused(flattening, "--recipe", drafted)
    found = convert(flattening, recipe=drafted, allow_doubts=True)
    assert_same(found, convert(flattening, recipe="torch", options={"flatten": "channels_last"}))
