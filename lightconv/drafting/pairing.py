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

from collections.abc import Callable, Iterator, Mapping, Sequence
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
_RIVALS = 3
"""How many alternatives are kept from either side of a guess."""

Clue = Callable[[list[Pool]], list[Pool]]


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
    our_orders, their_orders = orders_of(source), orders_of(target)
    firmest_first: list[Clue] = [clues.by_words, clues.by_direction, clues.by_scopes]
    for ours, theirs in product(our_orders, their_orders):
        firmest_first.append(partial(by_order, ours=ours, theirs=theirs))
    firmest_first.append(partial(clues.by_hosts, hosts=hosts))
    certain = _follow(firmest_first, clues.by_shape(source, target))

    pools = by_inner_number(certain, our_orders[0], their_orders[0])
    if len(pools) > len(certain):
        pools = _follow(firmest_first, pools)
    orders = likeliest_orders(our_orders, their_orders, pools)
    for lead in _LEADS:
        if any(pool.is_open for pool in pools):
            pools = Guesser(pools, orders=orders, hosts=hosts).settle(lead)

    target_of = pairs_in(pools)
    pairs = {pair.target: pair for pool in certain for pair in _judge(pool, target_of)}
    return [pairs[layer] for layer in target.layers if layer in pairs]


def _follow(firmest_first: Sequence[Clue], pools: list[Pool]) -> list[Pool]:
    """Split until no clue can. Each is used only when the firmer ones have nothing to add."""
    step = 0
    while step < len(firmest_first) and any(pool.is_open for pool in pools):
        finer = firmest_first[step](pools)
        step = 0 if len(finer) > len(pools) else step + 1
        pools = finer
    return pools


def _judge(pool: Pool, target_of: Mapping[Layer, Layer]) -> Iterator[Pair]:
    """The pairs that came of one of the pools that the clues left."""
    for index, source in enumerate(pool.sources):
        if source not in target_of:
            continue
        nearby = pool.sources[max(index - _RIVALS, 0) : index + _RIVALS + 1]
        rivals = [layer for layer in nearby if layer is not source]
        doubt = None
        if rivals:
            doubt = "other layers have the same shapes, and neither names nor order rule them out"
        elif not pool.is_pair:
            doubt = "the source would fit other layers of the model too"
        yield Pair(source, target_of[source], doubt, rivals)
