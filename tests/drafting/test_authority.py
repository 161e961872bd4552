"""A draft writes what `torch` writes, and is never sure of what `torch` refuses."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import formats, keras_files
from support.arrays import assert_same, filled, values
from support.keras_files import layer
from support.networks import batch_norm, conv, dense, join, torch_batch_norm, torch_conv

import lightconv

INPUTS = ("query", "key", "value")
GRU = {"gru/kernel": (3, 6), "gru/recurrent_kernel": (2, 6)}
CUDNN_GRU = join(
    dense("gru/gates", 5, 4),
    dense("gru/candidate/input_projection", 3, 2),
    dense("gru/candidate/hidden_projection", 2, 2),
)


def attention(size):
    shapes = {f"x/{name}/kernel": (6, 2, size) for name in INPUTS}
    return shapes | {"x/attention_output/kernel": (2, size, 6)}


def shapes_of(arrays):
    return {name: array.shape for name, array in arrays.items()}


@pytest.fixture
def follow(convert, tmp_path):
    """Draft and convert. Returns the draft and the output."""

    def run(source, like=None, **settings):
        recipe = tmp_path / "draft.toml"
        draft = lightconv.draft(source, recipe, like=like, force=True)
        return draft, convert(source, recipe=recipe, allow_doubts=True, **settings)

    return run


@pytest.mark.parametrize(
    "shapes",
    [
        {"x/kernel": (3, 3, 4, 1)},
        {"x/depthwise_kernel": (3, 3, 2, 2), "x/pointwise_kernel": (1, 1, 4, 5), "x/bias": (5,)},
        dense("rnn/lstm_cell", 5, 8),
        GRU | {"gru/bias": (2, 6)},
        GRU | {"gru/bias": (12,)},
        CUDNN_GRU,
        attention(3),
        {"bn/beta": (3,), "bn/moving_mean": (3,), "bn/moving_variance": (3,)},
    ],
    ids=["one filter", "separable", "tf1", "gru", "cudnn", "tf1 cudnn", "attention", "no scale"],
)
def test_skeleton_renaming_and_operations_all_agree_with_torch(checkpoint, convert, follow, shapes):
    source = checkpoint(filled(shapes))
    expected = convert(source, recipe="torch", options={"forget_bias": "1"})
    draft, output = follow(source)
    assert_same(output, expected)
    assert draft.recipe.count('use = "torch"') == draft.rules == 1

    renamed = {f"net.{name}": array for name, array in expected.items()}
    draft, output = follow(source, shapes_of(renamed))
    assert_same(output, renamed)
    assert draft.recipe.count('use = "torch"') == draft.rules == 1

    other_leaves = {
        name.replace("_l0", "_l1") if "_l0" in name else name.replace(".weight", ".w"): array
        for name, array in expected.items()
    }
    assert_same(follow(source, shapes_of(other_leaves))[1], other_leaves)


@pytest.mark.parametrize("leaf", ["weight", "w"])
def test_a_theano_kernel_is_flipped(tmp_path, follow, leaf):
    config = keras_files.model("net", layer("Conv2D", "c"))
    variables = {"c": {"c/kernel:0": (3, 2, 4, 5)}}
    source = keras_files.legacy(tmp_path / "m.h5", variables, config, backend="theano")
    kernel = values((3, 2, 4, 5), seed="c/kernel:0")[::-1, ::-1].transpose(3, 2, 0, 1)
    assert_array_equal(follow(source, {f"y.{leaf}": (5, 4, 3, 2)})[1][f"y.{leaf}"], kernel)


def test_a_gru_that_resets_first_and_has_no_bias_is_in_doubt(tmp_path, follow):
    config = keras_files.model("net", layer("GRU", "gru", units=2, reset_after=False))
    variables = {"gru": {f"{name}:0": shape for name, shape in GRU.items()}}
    source = keras_files.legacy(tmp_path / "m.h5", variables, config)
    draft, _ = follow(source, {"rnn.weight_ih_l0": (6, 3), "rnn.weight_hh_l0": (6, 2)})
    assert [pair.sure for pair in draft.pairs] == [False, False]
    assert "reset_after=False" in draft.recipe


def test_a_skeleton_doubts_what_may_be_a_table(drafted):
    result = drafted({"embedding/weights": (5, 3)}, None)
    assert_array_equal(result.output["embedding.weight"], result.source["embedding/weights"])
    assert result.draft.doubtful_rules == 1


def test_what_may_be_a_transposed_convolution_of_flax_is_in_doubt(tmp_path):
    source = formats.pickled(tmp_path / "m", filled({"ConvTranspose_0/kernel": (2, 2, 3, 3)}))
    assert not lightconv.draft(source, like={"up.weight": (3, 3, 2, 2)}).pairs[0].sure


def test_heads_that_do_not_add_up_are_sure_only_as_linear_layers(checkpoint, convert, follow):
    source = checkpoint(filled(attention(5)))
    expected = convert(source, recipe="torch", options={"attention": "linear"})
    draft, output = follow(source, shapes_of(expected))
    assert_same(output, expected)
    assert not draft.doubtful_rules
    draft, _ = follow(source, {"x.in_proj_weight": (30, 6), "x.out_proj.weight": (6, 10)})
    assert [pair.sure for pair in draft.pairs] == [False, False]


def test_a_model_that_keeps_the_axis_for_heads_gets_the_stored_kernels(drafted):
    result = drafted(attention(3), {n.replace("/", "."): s for n, s in attention(3).items()})
    assert_array_equal(result.output["x.key.kernel"], result.source["x/key/kernel"])


def test_the_answer_on_a_forget_bias_can_be_changed(checkpoint, convert, follow):
    source = checkpoint(filled(dense("rnn/lstm_cell", 5, 8)))
    draft, output = follow(source, options={"forget_bias": "0"})
    assert draft.doubtful_rules == 1
    assert_same(output, convert(source, recipe="torch", options={"forget_bias": "0"}))


def test_a_norm_within_its_convolutions_scope_gets_its_own_name(drafted):
    source, target = {}, {}
    for block in range(3):
        source |= conv(f"conv{block}", 3, 2, 4) | batch_norm(f"conv{block}/BatchNorm", 4)
        target |= torch_conv(f"net.{block}.0", 3, 2, 4) | torch_batch_norm(f"net.{block}.1", 4)
    result = drafted(source | {"conv1/unused": (7,)}, target)
    assert_array_equal(result.output["net.2.1.bias"], result.source["conv2/BatchNorm/beta"])
    assert result.draft.unpaired_sources == ["conv1/unused"]
    assert result.draft.rules == 3


def test_a_kernel_and_its_norm_in_one_scope(drafted):
    source = conv("unit", 3, 2, 4) | batch_norm("unit", 4)
    result = drafted(source, torch_conv("conv", 3, 2, 4) | torch_batch_norm("bn", 4))
    assert_array_equal(result.output["bn.weight"], result.source["unit/gamma"])
    assert np.shape(result.output["conv.weight"]) == (4, 2, 3, 3)
