"""What a draft learns from a graph's edges."""

import pytest
from numpy.testing import assert_array_equal
from support import graphs, keras_files
from support.arrays import filled
from support.formats import constant, node
from support.graphs import operation
from support.keras_files import layer
from support.networks import batch_norm, conv, join, torch_batch_norm, torch_conv

import lightconv

WINDOW = {"kernel_size": [1, 1], "strides": [1, 1], "padding": "same", "filters": 4}


@pytest.fixture
def follow(convert, tmp_path):
    def run(source, like):
        draft = lightconv.draft(source, tmp_path / "draft.toml", like=like)
        return draft, convert(source, recipe=tmp_path / "draft.toml", allow_doubts=True)

    return run


@pytest.fixture
def normalizing(tmp_path):
    """A Keras file with a convolution, the given layers, and a batch norm."""

    def write(*between, activation="linear"):
        config = keras_files.model(
            "net",
            layer("InputLayer", "image", batch_input_shape=[None, 5, 5, 2]),
            layer("Conv2D", "conv", use_bias=True, activation=activation, **WINDOW),
            *between,
            layer("BatchNormalization", "bn", axis=[3]),
        )
        layers = {"conv": conv("conv", 1, 2, 4, bias=True), "bn": batch_norm("bn", 4)}
        named = {name: {f"{n}:0": s for n, s in shapes.items()} for name, shapes in layers.items()}
        source = keras_files.legacy(tmp_path / "model.h5", named, config)
        stored = keras_files.datasets(source)
        return source, {name.rpartition("/")[2][:-2]: array for name, array in stored.items()}

    return write


TWIN = torch_conv("conv", 1, 2, 4) | torch_batch_norm("bn", 4)


def test_a_fold_is_sure_where_the_norm_follows_directly(normalizing, follow):
    source, stored = normalizing()
    draft, output = follow(source, TWIN)
    assert_array_equal(output["bn.running_mean"], stored["moving_mean"] - stored["bias"])
    assert not draft.doubtful_rules


@pytest.mark.parametrize("is_a_layer", [True, False])
def test_no_bias_is_folded_across_an_activation(normalizing, follow, is_a_layer):
    relu = layer("Activation", "relu", activation="relu")
    source, stored = normalizing(relu) if is_a_layer else normalizing(activation="relu")
    draft, output = follow(source, TWIN)
    assert_array_equal(output["bn.running_mean"], stored["moving_mean"])
    assert "needs biases in 'conv'" in draft.notices[0]
    assert [pair.target for pair in draft.pairs if not pair.sure] == ["conv.weight"]


def frozen(folder, steps):
    """A chain of convolutions, from the names of each one's kernel and bias."""
    stored = filled({name: (3, 3, 4, 4) for name, _ in steps} | {name: 4 for _, name in steps})
    nodes, data = [node("x", "Placeholder")], "x"
    nodes += [constant(name, stored[name]) for name in sorted(stored)]
    for place, (kernel, bias) in enumerate(steps):
        settings = {"strides": [1, 1, 1, 1], "padding": "SAME"}
        nodes.append(operation(f"conv{place}", "Conv2D", data, kernel, **settings))
        nodes.append(operation(f"add{place}", "Add", f"conv{place}", bias))
        nodes.append(operation(data := f"relu{place}", "Relu", f"add{place}"))
    (folder / "frozen.pb").write_bytes(graphs.graph_def(nodes))
    return folder / "frozen.pb", stored


def test_a_model_may_keep_each_bias_apart_from_its_kernel(tmp_path, follow):
    source, stored = frozen(tmp_path, [("f1", "b1"), ("f2", "b2")])
    draft, output = follow(source, {name: array.T.shape for name, array in stored.items()})
    assert_array_equal(output["b2"], stored["b2"])
    assert draft.unpaired_sources == []


def test_the_flow_orders_kernels_and_tells_whose_each_bias_is(tmp_path, follow):
    """The names count neither the kernels nor the biases as data meets them."""
    steps = [("red", "b3"), ("blue", "b1"), ("green", "b2")]
    source, stored = frozen(tmp_path, steps)
    like = join(*(torch_conv(f"net.{place}", 3, 4, 4, bias=True) for place in range(3)))
    draft, output = follow(source, like)
    for place, (kernel, bias) in enumerate(steps):
        assert_array_equal(output[f"net.{place}.weight"], stored[kernel].transpose(3, 2, 0, 1))
        assert_array_equal(output[f"net.{place}.bias"], stored[bias])
    assert not draft.doubtful_rules
    assert "[layers]" not in draft.recipe
