"""What a drafted recipe writes: layouts, joins, cuts and constants."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.networks import (
    batch_norm,
    conv,
    dense,
    join,
    torch_batch_norm,
    torch_conv,
    torch_linear,
    transformer,
)

PARTS = ("query", "key", "value")


@pytest.mark.parametrize(
    ("name", "shape", "wanted", "expected"),
    [
        ("x/kernel", (3, 5, 2, 4), (4, 2, 3, 5), lambda k: k.transpose(3, 2, 0, 1)),
        ("x/kernel", (3, 2, 4), (4, 2, 3), lambda k: k.T),
        ("x/kernel", (2, 4), (4, 2, 1, 1), lambda k: k.T[..., None, None]),
        ("x/kernel", (1, 1, 2, 4), (4, 2), lambda k: k[0, 0].T),
        ("x/kernel", (3, 3, 4, 1), (4, 1, 3, 3), lambda k: k.transpose(2, 3, 0, 1)),
        (
            "x/depthwise_kernel",
            (3, 3, 4, 2),
            (8, 1, 3, 3),
            lambda k: k.reshape(3, 3, 1, 8).transpose(3, 2, 0, 1),
        ),
        ("x/Kernel", (4, 3, 3, 2), (4, 2, 3, 3), lambda k: k.transpose(0, 3, 1, 2)),
        ("x/Kernel", (1, 3, 3, 4), (4, 1, 3, 3), lambda k: k.transpose(3, 0, 1, 2)),
        ("x_w", (4, 2, 3, 3), (4, 2, 3, 3), lambda k: k),
        (
            "x/kernel",
            (18, 4),
            (4, 2, 3, 3),
            lambda k: k.reshape(3, 3, 2, 4).transpose(3, 2, 0, 1),
        ),
    ],
)
def test_a_kernel_gets_the_one_layout_that_fits(drafted, name, shape, wanted, expected):
    result = drafted({name: shape}, {"y.weight": wanted})
    assert_array_equal(result.output["y.weight"], expected(result.source[name]))
    assert not result.unsure


def test_square_kernels_are_transposed_as_the_others_are(drafted):
    result = drafted(*transformer(2))
    kernel = result.source["encoder/layer_2/attention/key/kernel"]
    assert_array_equal(result.output["blocks.1.attn.key.weight"], kernel.T)
    assert not result.unsure


def test_square_kernels_stay_where_the_model_keeps_inputs_first(drafted):
    source = join(dense("wide", 4, 6), dense("square", 4, 4))
    target = {"wide.weight": (4, 6), "wide.bias": (6,)} | torch_linear("square", 4, 4)
    result = drafted(source, target)
    assert_array_equal(result.output["square.weight"], result.source["square/kernel"])
    assert not result.unsure


def test_a_square_matrix_of_its_own_kind_is_in_doubt(drafted):
    source = dense("wide", 4, 6) | {"mix/w": (4, 4)}
    result = drafted(source, torch_linear("wide", 4, 6) | {"mix.weight": (4, 4)})
    assert result.unsure == {"mix.weight"}


def test_a_square_matrix_is_in_doubt_where_the_model_has_both_layouts(drafted):
    source = join(dense("wide", 4, 6), dense("tall", 4, 2), dense("square", 4, 4))
    target = {"wide.weight": (4, 6), "wide.bias": (6,)}
    target |= torch_linear("tall", 4, 2) | torch_linear("square", 4, 4)
    assert drafted(source, target).unsure == {"square.weight"}


def test_a_square_embedding_is_not_transposed(drafted):
    source = dense("wide", 4, 6) | {"position/embeddings": (4, 4)}
    result = drafted(source, torch_linear("wide", 4, 6) | {"pos.weight": (4, 4)})
    assert_array_equal(result.output["pos.weight"], result.source["position/embeddings"])


def test_a_separable_convolution_fills_two_layers(drafted):
    source = {
        "s/depthwise_kernel": (3, 3, 2, 1),
        "s/pointwise_kernel": (1, 1, 2, 5),
        "s/bias": (5,),
    }
    result = drafted(source, {"dw.weight": (2, 1, 3, 3)} | torch_conv("pw", 1, 2, 5, bias=True))
    assert_array_equal(result.output["pw.bias"], result.source["s/bias"])


def test_a_batch_norm_without_a_scale_gets_ones_and_a_counter(drafted):
    source = batch_norm("bn", 3)
    del source["bn/gamma"]
    result = drafted(source, torch_batch_norm("norm", 3) | {"norm.num_batches_tracked": ()})
    assert_array_equal(result.output["norm.weight"], np.ones(3))
    assert result.output["norm.num_batches_tracked"].dtype == np.int64
    assert not result.unsure


def test_a_bias_that_the_model_lacks_goes_into_the_running_mean(drafted):
    source, target = {}, {}
    for block in range(3):
        source |= conv(f"b{block}/conv", 3, 4, 4, bias=True) | batch_norm(f"b{block}/bn", 4)
        target |= torch_conv(f"net.{block}.0", 3, 4, 4) | torch_batch_norm(f"net.{block}.1", 4)
    result = drafted(source, target)
    for block in range(3):
        mean = result.source[f"b{block}/bn/moving_mean"] - result.source[f"b{block}/conv/bias"]
        assert_array_equal(result.output[f"net.{block}.1.running_mean"], mean)
    # No graph shows that there is no activation between the two.
    assert result.unsure == {f"net.{block}.1.running_mean" for block in range(3)}


def test_a_mean_is_in_doubt_if_it_is_unclear_whose_bias_it_takes(drafted):
    source = join(conv("x", 3, 2, 4, bias=True), conv("y", 1, 2, 4, bias=True), batch_norm("z", 4))
    target = join(torch_conv("x", 3, 2, 4), torch_conv("y", 1, 2, 4), torch_batch_norm("z", 4))
    assert drafted(source, target).unsure == {"z.running_mean"}


def test_heads_of_query_key_and_value_are_joined(drafted):
    source = {"attention/output/kernel": (2, 3, 6), "attention/output/bias": (6,)}
    for part in PARTS:
        source |= {f"attention/{part}/kernel": (6, 2, 3), f"attention/{part}/bias": (2, 3)}
    target = {"mha.in_proj_weight": (18, 6), "mha.in_proj_bias": (18,)}
    result = drafted(source, target | torch_linear("mha.out_proj", 6, 6))

    kernels = [result.source[f"attention/{part}/kernel"].reshape(6, 6).T for part in PARTS]
    biases = [result.source[f"attention/{part}/bias"].ravel() for part in PARTS]
    output = result.source["attention/output/kernel"].reshape(6, 6).T
    assert_array_equal(result.output["mha.in_proj_weight"], np.concatenate(kernels))
    assert_array_equal(result.output["mha.in_proj_bias"], np.concatenate(biases))
    assert_array_equal(result.output["mha.out_proj.weight"], output)
    assert not result.unsure


def test_a_fused_source_is_divided_in_doubt(drafted):
    target = join(*(torch_linear(f"attn.{part[0]}_proj", 4, 4) for part in PARTS))
    result = drafted(dense("attn/fused", 4, 12), target)
    kernel, bias = result.source["attn/fused/kernel"], result.source["attn/fused/bias"]
    assert_array_equal(result.output["attn.k_proj.weight"], kernel[:, 4:8].T)
    assert_array_equal(result.output["attn.v_proj.bias"], bias[8:])
    assert result.unsure == target.keys()


def recurrent(suffix, inputs, units, gates):
    shapes = {"weight_ih": (gates * units, inputs), "weight_hh": (gates * units, units)}
    shapes |= dict.fromkeys(("bias_ih", "bias_hh"), (gates * units,))
    return {f"rnn.{name}_{suffix}": shape for name, shape in shapes.items()}


def test_both_directions_of_an_lstm(drafted):
    cell = {"kernel": (3, 8), "recurrent_kernel": (2, 8), "bias": (8,)}
    source = {
        f"bi/{way}/{leaf}": shape for way in ("forward", "backward") for leaf, shape in cell.items()
    }
    result = drafted(source, recurrent("l0", 3, 2, 4) | recurrent("l0_reverse", 3, 2, 4))
    backward = result.source["bi/backward/recurrent_kernel"]
    assert_array_equal(result.output["rnn.weight_hh_l0_reverse"], backward.T)
    assert_array_equal(result.output["rnn.bias_ih_l0"], result.source["bi/forward/bias"])
    assert_array_equal(result.output["rnn.bias_hh_l0"], np.zeros(8))
    assert not result.unsure


def test_a_gru_has_its_first_two_gates_swapped(drafted):
    source = {"gru/kernel": (4, 6), "gru/recurrent_kernel": (2, 6), "gru/bias": (2, 6)}
    result = drafted(source, recurrent("l0", 4, 2, 3))
    rows = [2, 3, 0, 1, 4, 5]
    assert_array_equal(result.output["rnn.weight_ih_l0"], result.source["gru/kernel"].T[rows])
    assert_array_equal(result.output["rnn.bias_hh_l0"], result.source["gru/bias"][1, rows])


@pytest.mark.parametrize("layer", ["l0", "l1"])
@pytest.mark.parametrize(
    ("name", "unsure"),
    [("lstm_cell", ["bias_ih"]), ("cell", ["bias_ih", "weight_ih", "weight_hh"])],
)
def test_a_tf1_lstm_cell_is_divided_and_gets_its_forget_bias(drafted, name, unsure, layer):
    """By itself, `torch` takes a cell with a name of its own for a dense layer."""
    result = drafted(dense(name, 4, 4), recurrent(layer, 3, 1, 4))
    rows = [0, 2, 1, 3]
    kernel, bias = result.source[f"{name}/kernel"], result.source[f"{name}/bias"]
    assert_array_equal(result.output[f"rnn.weight_hh_{layer}"], kernel[3:].T[rows])
    assert_array_equal(result.output[f"rnn.bias_ih_{layer}"], bias[rows] + np.float32([0, 1, 0, 0]))
    assert result.unsure == {f"rnn.{leaf}_{layer}" for leaf in unsure}


def test_a_background_class_is_cut_in_doubt(drafted):
    source = dense("hidden", 2, 3) | dense("logits", 3, 101)
    result = drafted(source, torch_linear("hidden", 2, 3) | torch_linear("fc", 3, 100))
    assert_array_equal(result.output["fc.weight"], result.source["logits/kernel"].T[1:])
    assert result.unsure == {"fc.weight", "fc.bias"}


def test_a_dense_layer_after_a_flatten_is_in_doubt(drafted):
    source = conv("conv", 3, 2, 4) | dense("fc", 36, 5)
    result = drafted(source, torch_conv("conv", 3, 2, 4) | torch_linear("fc", 36, 5))
    assert result.unsure == {"fc.weight"}
    assert "reshape [5, -1, 4], permute [0, 2, 1], reshape [5, 36]" in result.draft.recipe


def test_variables_without_names_find_their_layers(drafted):
    source = {"Variable": (4, 6), "Variable_1": (6,), "Variable_2": (6, 2), "Variable_3": (2,)}
    result = drafted(source, torch_linear("fc1", 4, 6) | torch_linear("fc2", 6, 2))
    assert_array_equal(result.output["fc2.weight"], result.source["Variable_2"].T)
    assert_array_equal(result.output["fc2.bias"], result.source["Variable_3"])


def test_a_depthwise_kernel_keeps_its_bias(drafted):
    source = {"dw/depthwise_kernel": (3, 3, 2, 1), "dw/bias": (2,)}
    result = drafted(source, torch_conv("conv", 3, 1, 2, bias=True))
    assert_array_equal(result.output["conv.bias"], result.source["dw/bias"])
    assert not result.unsure


def test_fewer_keys_than_queries_are_joined(drafted):
    source = join(dense("attn/q", 4, 4), dense("attn/k", 4, 2), dense("attn/v", 4, 2))
    result = drafted(source, torch_linear("attn.qkv", 4, 8))
    kernels = [result.source[f"attn/{part}/kernel"].T for part in "qkv"]
    assert_array_equal(result.output["attn.qkv.weight"], np.concatenate(kernels))


def test_a_square_matrix_without_a_bias_may_be_a_table(drafted):
    source = {"fc/w": (4, 6), "fc/b": (6,), "places/w": (4, 4)}
    result = drafted(source, torch_linear("fc", 4, 6) | {"places.weight": (4, 4)})
    assert result.unsure == {"places.weight"}
