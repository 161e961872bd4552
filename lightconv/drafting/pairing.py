"""Matching a source's layers with a target's, and telling what is certain from what is guessed.

All layers that could fill one another start in one pool. Clues then split the pools, until none
can split any further. Take two blocks that each hold a query, a key and a norm:

    shape    {q0 k0 q1 k1} {norm0 norm1}
    words    {q0 q1} {k0 k1} {norm0 norm1}
    order    {q0} {q1} {k0} {k1} {norm0} {norm1}

A pool that is down to one source and one target is a sure pair. What is left is guessed, the
clearest guesses first, and everything that follows from a guess is in doubt too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

from lightconv.drafting import clues
from lightconv.drafting.guessing import Guesser
from lightconv.drafting.hosts import hosts_of
from lightconv.drafting.layers import Layer, Model
from lightconv.drafting.order import by_inner_number, by_order, likeliest_orders, orders_of
from lightconv.drafting.pools import Pool, pairs_in

_LEADS = (1.0, 1.0, 0.5, 0.5, 0.25, 0.1, 0.0)
"""How far a guess must be ahead of its rivals, round by round. The last round takes any."""
_MOST_RIVALS = 3


@dataclass(frozen=True, eq=False)
class Pair:
    """A source layer and the target layer that it fills."""

    source: Layer
    target: Layer
    doubt: str | None = None
    rivals: Sequence[Layer] = ()
    """Some other sources that could fill the target."""


def pair_layers(source: Model, target: Model) -> list[Pair]:
    """Pair as many layers as their sizes allow. The result is in the target's order."""
    hosts = hosts_of(source, target)
    steps = (
        [clues.by_words, clues.by_direction, clues.by_scopes]
        + [
            partial(by_order, ours=ours, theirs=theirs)
            for ours, theirs in product(orders_of(source), orders_of(target))
        ]
        + [partial(clues.by_hosts, hosts=hosts)]
    )

    def follow_clues(pools: list[Pool]) -> list[Pool]:
        """Use each clue only when the firmer ones before it have nothing to add."""
        step = 0
        while step < len(steps) and any(pool.is_open for pool in pools):
            finer = steps[step](pools)
            step = 0 if len(finer) > len(pools) else step + 1
            pools = finer
        return pools

    certain = follow_clues(clues.by_shape(source, target))
    pools = follow_clues(by_inner_number(certain, orders_of(source)[0], orders_of(target)[0]))
    orders = likeliest_orders(source, target, pools)
    for lead in _LEADS:
        if any(pool.is_open for pool in pools):
            pools = Guesser(pools, orders=orders, hosts=hosts).settle(lead)

    source_of = {theirs: ours for ours, theirs in pairs_in(pools).items()}
    pool_of = {layer: pool for pool in certain for layer in pool.targets}
    return [
        _judge(source_of[layer], layer, pool_of[layer])
        for layer in target.layers
        if layer in source_of
    ]


def _judge(source: Layer, target: Layer, pool: Pool) -> Pair:
    if pool.is_pair:
        return Pair(source, target)
    rivals = [layer for layer in pool.sources[: _MOST_RIVALS + 1] if layer is not source]
    if rivals:
        doubt = "other layers have the same shapes, and neither names nor order rule them out"
    else:
        doubt = "the source would fit other layers of the model too"
    return Pair(source, target, doubt, rivals[:_MOST_RIVALS])
