"""A lone vector is right where its siblings show its source, and otherwise in doubt."""

import pytest
from numpy.testing import assert_array_equal

BLOCKS = range(3)


def each_block(shapes):
    return {name.format(block): shape for block in BLOCKS for name, shape in shapes.items()}


SOURCE = each_block(
    {
        "main/layer_{}/attention/mix/up/kernel": (8, 6),
        "main/layer_{}/attention/mix/up/bias": (6,),
    }
)
TARGET = each_block({"blocks.{}.attention.mix.up.weight": (6, 8)})
LONE = each_block({"blocks.{}.attention.mix.bias": (6, 1)})
OTHER_KERNELS = each_block({"other/layer_{}/attention/dense/kernel": (5, 7)})
OTHER_NORMS = each_block(
    {"other/layer_{}/attention/norm/gamma": (6,), "other/layer_{}/attention/norm/beta": (6,)}
)
OTHER_VECTORS = each_block({"other/layer_{}/attention/bias": (6,)})


@pytest.mark.parametrize("decoys", [{}, OTHER_NORMS, OTHER_VECTORS], ids=["none", "norms", "lone"])
def test_a_lone_bias_comes_from_the_source_of_the_kernel_beside_it(drafted, decoys):
    result = drafted(SOURCE | OTHER_KERNELS | decoys, TARGET | LONE)
    for block in BLOCKS:
        bias = result.source[f"main/layer_{block}/attention/mix/up/bias"]
        assert_array_equal(result.output[f"blocks.{block}.attention.mix.bias"], bias[:, None])
    assert not result.unsure


@pytest.mark.parametrize("decoys", [OTHER_NORMS, OTHER_VECTORS], ids=["norms", "lone"])
def test_a_lone_vector_from_a_network_that_is_otherwise_dropped_is_in_doubt(drafted, decoys):
    kernels = {name: shape for name, shape in SOURCE.items() if name.endswith("kernel")}
    result = drafted(kernels | OTHER_KERNELS | decoys, TARGET | LONE)
    assert result.unsure == LONE.keys()


def test_a_norm_from_a_network_that_is_otherwise_dropped_is_in_doubt(drafted):
    norms = each_block({"blocks.{}.norm.weight": (6,), "blocks.{}.norm.bias": (6,)})
    result = drafted(SOURCE | OTHER_KERNELS | OTHER_NORMS, TARGET | norms)
    assert result.unsure == norms.keys()


def test_a_lone_vector_is_in_doubt_if_a_dropped_one_lies_nearer(drafted):
    shifts = each_block({"blocks.{}.attention.mix.shift": (6,)})
    result = drafted(SOURCE | each_block({"main/layer_{}/offsets": (6,)}), TARGET | shifts)
    assert result.unsure == shifts.keys()


def test_a_lone_bias_is_in_doubt_if_two_kernels_have_one_spare(drafted):
    second = each_block(
        {
            "main/layer_{}/attention/mix/gate/kernel": (4, 6),
            "main/layer_{}/attention/mix/gate/bias": (6,),
        }
    )
    gates = each_block({"blocks.{}.attention.mix.gate.weight": (6, 4)})
    result = drafted(SOURCE | second | OTHER_VECTORS, TARGET | gates | LONE)
    assert result.unsure == LONE.keys()


def test_a_lone_bias_keeps_a_lone_source_in_the_same_place(drafted):
    result = drafted(SOURCE | each_block({"main/layer_{}/attention/mix/bias": (6,)}), TARGET | LONE)
    bias = result.source["main/layer_1/attention/mix/bias"]
    assert_array_equal(result.output["blocks.1.attention.mix.bias"], bias[:, None])


def test_a_lone_vector_among_its_siblings_is_sure_beside_a_second_network(drafted):
    source = SOURCE | each_block({"main/layer_{}/attention/norm/scale": (8,)})
    second = OTHER_KERNELS | each_block({"other/layer_{}/norm/scale": (8,)})
    result = drafted(
        source | second, TARGET | each_block({"blocks.{}.attention.norm.weight": (8,)})
    )
    scale = result.source["main/layer_2/attention/norm/scale"]
    assert_array_equal(result.output["blocks.2.attention.norm.weight"], scale)
    assert not result.unsure
