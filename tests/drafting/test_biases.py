"""A bias goes where the network adds it, and one that has no place is never lost in silence."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import batch_norm, conv, dense, join, torch_batch_norm, torch_conv

WIDTHS = {"first": (2, 3), "second": (3, 4)}
FOLDED = join(*(conv(f"{name}/conv", 3, *sizes, bias=True) for name, sizes in WIDTHS.items()))


def twin(norm=torch_batch_norm, bias=False):
    return join(
        *(
            torch_conv(f"{name}.conv", 3, inputs, outputs, bias) | norm(f"{name}.bn", outputs)
            for name, (inputs, outputs) in WIDTHS.items()
        )
    )


def bare_norm(name, width):
    return {f"{name}.running_mean": (width,), f"{name}.running_var": (width,)}


def normalized(output, name, x, eps):
    deviation = np.sqrt(output[f"{name}.running_var"] + np.float32(eps))
    scaled = (x - output[f"{name}.running_mean"]) / deviation * output.get(f"{name}.weight", 1)
    return scaled + output.get(f"{name}.bias", 0)


@pytest.mark.parametrize("eps", [1e-5, 1e-3])
def test_an_identity_norm_adds_the_bias_whatever_its_eps(drafted, eps):
    result, x = drafted(FOLDED, twin()), np.float32([1, 2, 30, 400])
    found = normalized(result.output, "second.bn", x, eps)
    assert_allclose(found, x + result.source["second/conv/bias"], rtol=3e-7)
    assert result.draft.unpaired_sources == result.draft.unpaired_targets == []
    assert "2 batch norms" in result.draft.notices[0]


def test_an_identity_norm_without_a_shift_has_the_bias_in_its_mean(drafted):
    result, x = drafted(FOLDED, twin(bare_norm)), np.float32([1, 2, 30, 400])
    found = normalized(result.output, "second.bn", x, eps=0)
    assert_allclose(found, x + result.source["second/conv/bias"], rtol=3e-7)


def test_a_bias_that_its_layer_takes_is_not_added_again(drafted):
    result = drafted(FOLDED, twin(bias=True))
    assert_array_equal(result.output["first.conv.bias"], result.source["first/conv/bias"])
    assert_array_equal(result.output["first.bn.bias"], np.zeros(3))


def test_an_identity_norm_is_in_doubt_where_only_names_place_it(drafted):
    assert drafted(FOLDED, twin()).unsure == {name for name in twin() if ".bn." in name}


def test_a_norm_that_the_source_may_hold_in_another_form_gets_no_identity(drafted):
    result = drafted(FOLDED | {"mul/y": (4,), "add/y": (4,), "sub/y": (4,)}, twin())
    assert "second.bn.weight" in result.draft.unpaired_targets
    assert "needs biases in 'second.conv'" in result.draft.notices[0]


def test_a_bias_without_a_place_stops_the_conversion(models, refused, cli, tmp_path):
    _, source, like = models(dense("fc", 4, 6), {"out.weight": (6, 4)})
    recipe = tmp_path / "my.toml"
    assert "needs biases in 'out'" in cli("draft", source, "--like", like, "-o", recipe).stderr
    assert "the model needs a bias" in refused(source, "--recipe", recipe)


def test_a_shift_without_a_place_is_in_doubt(drafted):
    result = drafted(batch_norm("bn", 3), bare_norm("bn", 3))
    assert sorted(result.draft.unpaired_sources) == ["bn/beta", "bn/gamma"]
    assert result.draft.doubtful_rules


def test_zeros_are_in_doubt_while_a_source_of_their_size_is_dropped(drafted):
    source = conv("a", 3, 2, 4) | {"elsewhere/gamma": (4,), "elsewhere/beta": (4,)}
    assert drafted(source, torch_conv("a", 3, 2, 4, bias=True)).unsure == {"a.bias"}


def test_zeros_are_in_doubt_where_only_some_parts_of_a_fused_layer_have_a_bias(drafted):
    source = join(dense("a/query", 4, 4), {"a/key/kernel": (4, 4)}, dense("a/value", 4, 4))
    result = drafted(source, {"a.in_proj_weight": (12, 4), "a.in_proj_bias": (12,)})
    assert result.unsure == {"a.in_proj_bias"}
