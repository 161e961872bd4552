"""Which layers are paired, and which of the pairs are sure."""

import random

import pytest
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

from lightconv.drafting.modules import Item, Listing, group
from lightconv.drafting.pairing import pair_modules
from lightconv.torch.layouts import kernel_axes

ARBITRARY, DEFINITION, FLOW = Listing.ARBITRARY, Listing.DEFINITION, Listing.FLOW


def state_dict(shapes, listing):
    """With kernels as `torch` would hand them over."""
    items = []
    for name, shape in shapes.items():
        axes = kernel_axes(len(shape)) if name.endswith("kernel") else range(len(shape))
        items.append(Item.of_model(name, tuple(shape[axis] for axis in axes)))
    return group(items, listing)


def pair(source, target, ours=ARBITRARY, theirs=ARBITRARY):
    """The source of each target, with a question mark if it is in doubt."""
    pairs = pair_modules(state_dict(source, ours), state_dict(target, theirs))
    return {found.target.name: found.source.name + "?" * bool(found.doubt) for found in pairs}


def test_numbers_pair_blocks_by_value_and_not_as_text():
    pairs = pair(*transformer(12))
    for block in range(12):
        assert pairs[f"blocks.{block}.norm2"] == f"encoder/layer_{block + 1}/ln_2"


def test_the_order_of_an_arbitrary_listing_changes_nothing():
    source, target = transformer(3)
    shuffled = dict(random.Random(0).sample(list(source.items()), len(source)))
    assert pair(shuffled, target) == pair(source, target)


def test_words_overrule_order():
    source = join(*(dense(name, 4, 4) for name in ("query", "key", "value")))
    target = join(*(torch_linear(name, 4, 4) for name in ("k_proj", "v_proj", "q_proj")))
    pairs = pair(source, target, FLOW, DEFINITION)
    assert pairs == {"k_proj": "key", "v_proj": "value", "q_proj": "query"}


def test_a_norm_follows_the_convolution_in_its_scope():
    source = join(
        conv("left/conv", 3, 2, 8),
        batch_norm("left/bn", 8),
        conv("right/conv", 1, 2, 8),
        batch_norm("right/bn", 8),
    )
    target = join(
        torch_conv("narrow.0", 1, 2, 8),
        torch_batch_norm("narrow.1", 8),
        torch_conv("wide.0", 3, 2, 8),
        torch_batch_norm("wide.1", 8),
    )
    assert pair(source, target)["narrow.1"] == "right/bn"


def test_a_layer_without_a_counter_is_the_first():
    source = join(*(dense(name, 4, 4) for name in ("dense_10", "dense_2", "dense")))
    target = join(*(torch_linear(f"net.{index}", 4, 4) for index in (0, 2, 4)))
    assert pair(source, target) == {"net.0": "dense", "net.2": "dense_2", "net.4": "dense_10"}


def test_twin_towers_are_in_doubt_though_both_sides_are_ordered():
    sizes = [(3, 5), (5, 2)] * 2
    source = join(*(dense(f"dense_{index}", *size) for index, size in enumerate(sizes)))
    names = ["user.0", "user.1", "item.0", "item.1"]
    target = join(*(torch_linear(name, *size) for name, size in zip(names, sizes, strict=True)))
    pairs = pair(source, target, FLOW, DEFINITION)
    assert list(pairs.values()) == ["dense_0?", "dense_1?", "dense_2?", "dense_3?"]


def test_a_settled_pair_between_two_layers_vouches_for_their_order():
    source = join(dense("dense_0", 4, 4), dense("dense_1", 4, 6), dense("dense_2", 4, 4))
    target = join(torch_linear("one", 4, 4), torch_linear("two", 4, 6), torch_linear("six", 4, 4))
    assert pair(source, target, FLOW, DEFINITION)["six"] == "dense_2"
    assert pair(source, target, FLOW, ARBITRARY)["six"].endswith("?")


@pytest.mark.parametrize(("listing", "mark"), [(FLOW, ""), (DEFINITION, "?")])
def test_only_a_flow_orders_layers_that_differ_in_a_word(listing, mark):
    source = join(dense("red", 4, 4), dense("blue", 4, 4))
    target = join(torch_linear("fc1", 4, 4), torch_linear("fc2", 4, 4))
    assert pair(source, target, listing)["fc1"] == "red" + mark


def test_numbers_that_run_backwards_elsewhere_are_not_trusted():
    sizes = [(2, 3), (3, 4), (4, 4), (4, 4)]
    source = join(*(dense(f"up_{index}", *size) for index, size in enumerate(sizes)))
    target = join(*(torch_linear(f"up.{3 - index}", *size) for index, size in enumerate(sizes)))
    pairs = pair(source, target)
    assert pairs["up.3"] == "up_0"
    assert pairs["up.0"].endswith("?")


def test_a_shallower_model_takes_the_first_blocks_in_doubt():
    pairs = pair(transformer(4)[0], transformer(2)[1])
    assert pairs["blocks.1.attn.key"] == "encoder/layer_2/attention/key?"
    assert all(source.endswith("?") for source in pairs.values())


def test_post_attention_is_no_part_of_the_attention():
    source = {"attention_norm/scale": (4,), "mlp_norm/scale": (4,)}
    target = {"input_norm.weight": (4,), "post_attention_norm.weight": (4,)}
    assert pair(source, target)["input_norm"] == "attention_norm/scale?"


def test_a_flat_name_may_have_its_inner_number_first():
    places = [(block, place) for block in range(3) for place in (1, 2)]
    source = join(*(dense(f"fc{place}_block{block}", 4, 4) for block, place in places))
    target = join(*(torch_linear(f"blocks.{block}.fc{place}", 4, 4) for block, place in places))
    assert pair(source, target)["blocks.0.fc2"] == "fc2_block0?"


def test_heads_that_a_graph_interleaves_are_guessed_by_their_counters():
    sizes = [(4, 6), (4, 6), (6, 2)] * 2
    source = join(*(dense(f"dense_{index}", *sizes[index]) for index in (0, 3, 1, 4, 2, 5)))
    names = [f"{head}.{index}" for head in ("left", "right") for index in range(3)]
    target = join(*(torch_linear(name, *size) for name, size in zip(names, sizes, strict=True)))
    pairs = pair(source, target, FLOW, DEFINITION)
    assert [name.rstrip("?") for name in pairs.values()] == [f"dense_{n}" for n in range(6)]
