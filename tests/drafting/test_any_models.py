"""Whatever the two models are, a draft converts as it says, or is refused in plain words."""

import random

import pytest

import lightconv

SCOPES = ["", "dense", "dense_1", "dense_2", "b1", "b01", "attention", "query", "key", "value", "a"]
LEAVES = """kernel bias gamma beta moving_mean moving_variance w b W1 b1 recurrent_kernel
depthwise_kernel pointwise_kernel embeddings alpha Variable 0 weight""".split()  # noqa: SIM905
TORCH_LEAVES = """weight weight bias bias running_mean running_var in_proj_weight in_proj_bias
weight_ih_l0 weight_hh_l0 bias_ih_l0 bias_hh_l0 gamma num_batches_tracked""".split()  # noqa: SIM905
SHAPES = [(), (1,), (2,), (2,), (6,), (0,), (2, 2), (2, 2), (2, 6), (6, 2), (1, 2), (2, 1, 2)]
SHAPES += [(1, 1, 2, 2), (2, 2, 1, 1), (2, 2, 2), (3, 1, 2, 2), (2, 2, 3, 1), (2, 4), (8, 2)]


def shapes_of(rng, separator, leaves):
    shapes = {}
    for _ in range(rng.randrange(1, 12)):
        scope = [part for part in rng.choices(SCOPES, k=rng.randrange(3)) if part]
        for leaf in rng.sample(leaves, rng.randrange(1, 5)):
            shapes[separator.join([*scope, leaf])] = rng.choice(SHAPES)
    return shapes


@pytest.mark.parametrize("seed", range(60))
def test_random_models(drafted, seed):
    rng = random.Random(seed)
    source, target = shapes_of(rng, "/", LEAVES), shapes_of(rng, ".", TORCH_LEAVES)
    try:
        result = drafted(source, target if seed % 5 else None)
    except lightconv.PlanError as error:
        assert "not the same network" in str(error) or "no weight is left" in str(error)
    else:
        used = {name for pair in result.draft.pairs for name in pair.sources}
        assert used.isdisjoint(result.draft.unpaired_sources)
