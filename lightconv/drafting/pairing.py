"""Matching a source's modules with a target's, and telling what is certain from what is guessed.

All modules that could fill one another start in one pool. Clues then split the pools, until none
can split any further. Take two blocks that each hold a query, a key and a norm:

    shape    {q0 k0 q1 k1} {norm0 norm1}
    words    {q0 q1} {k0 k1} {norm0 norm1}
    order    {q0} {q1} {k0} {k1} {norm0} {norm1}

A pool that is down to one source and one target is a sure pair. What is left is guessed, the
clearest guesses first, and everything that follows from a guess is in doubt too.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

from lightconv.drafting import clues, names
from lightconv.drafting.clues import Order, Pool, pairs_in, split, split_open
from lightconv.drafting.modules import Module, StateDict

_REACH = 12
"""In a large pool, a source is compared only with targets this close to it in order."""
_WORDS, _PRECEDENT, _PRODUCERS = 2.0, 2.0, 1.5
"""How much more these signs count than the others, each of which adds at most 1."""
_LEADS = (1.0, 1.0, 0.5, 0.5, 0.25, 0.1, 0.0)
"""How far a guess must be ahead of its rivals, round by round. The last round takes any."""
_RIVALS = 3
"""How many alternatives are kept from either side of a guess."""

Clue = Callable[[list[Pool]], list[Pool]]


@dataclass(frozen=True, eq=False)
class Pair:
    """A source module and the target module that it fills."""

    source: Module
    target: Module
    doubt: str | None = None
    rivals: Sequence[Module] = ()
    """Some other sources that could fill the target."""


def pair_modules(source: StateDict, target: StateDict) -> list[Pair]:
    """Pair as many modules as their sizes allow. The result is in the target's order."""
    producers = source.producers | target.producers
    our_orders, their_orders = clues.orders_of(source), clues.orders_of(target)
    firmest_first: list[Clue] = [clues.by_words, clues.by_direction, clues.by_scopes]
    for ours, theirs in product(our_orders, their_orders):
        firmest_first.append(partial(clues.by_order, ours=ours, theirs=theirs))
    firmest_first.append(partial(clues.by_producers, producers=producers))
    certain = _follow(firmest_first, clues.by_shape(source, target))

    pools = clues.by_inner_number(certain, our_orders[0], their_orders[0])
    if len(pools) > len(certain):
        pools = _follow(firmest_first, pools)
    orders = clues.likeliest_orders(our_orders, their_orders, pools)
    for lead in _LEADS:
        if any(pool.is_open for pool in pools):
            pools = _Guesser(pools, orders=orders, producers=producers).settle(lead)

    target_of = pairs_in(pools)
    pairs = {pair.target: pair for pool in certain for pair in _judge(pool, target_of)}
    return [pairs[module] for module in target.modules if module in pairs]


def _follow(firmest_first: Sequence[Clue], pools: list[Pool]) -> list[Pool]:
    """Split until no clue can. Each is used only when the firmer ones have nothing to add."""
    step = 0
    while step < len(firmest_first) and any(pool.is_open for pool in pools):
        finer = firmest_first[step](pools)
        step = 0 if len(finer) > len(pools) else step + 1
        pools = finer
    return pools


def _judge(pool: Pool, target_of: Mapping[Module, Module]) -> Iterator[Pair]:
    """The pairs that came of one of the pools that the clues left."""
    for index, source in enumerate(pool.sources):
        if source not in target_of:
            continue
        nearby = pool.sources[max(index - _RIVALS, 0) : index + _RIVALS + 1]
        rivals = [module for module in nearby if module is not source]
        doubt = None
        if rivals:
            doubt = "other layers have the same shapes, and neither names nor order rule them out"
        elif not pool.is_pair:
            doubt = "the source would fit other layers of the model too"
        yield Pair(source, target_of[source], doubt, rivals)


class _Guesser:
    """Scores a source against a target, in the light of the pairs that are settled."""

    def __init__(
        self, pools: list[Pool], *, orders: tuple[Order, Order], producers: Mapping[Module, Module]
    ) -> None:
        self._pools = pools
        self._target_of = pairs_in(pools)
        self._ours, self._theirs = orders
        self._producers = producers
        self._pool_of = {
            module: pool for pool in pools for module in (*pool.sources, *pool.targets)
        }
        self._target_place = {
            module: place for line in _lines(self._theirs) for place, module in enumerate(line)
        }
        self._expected_places = self._expect_places()
        self._times_seen = Counter(form for source in self._target_of for form in _forms(source))
        self._seen_together = Counter(
            forms
            for source, target in self._target_of.items()
            for forms in product(_forms(source), _forms(target))
        )

    def settle(self, lead: float) -> list[Pool]:
        """Pair the modules that are each other's best choice, and ahead of the next by `lead`."""
        return split_open(self._pools, lambda pool: self._settle_pool(pool, lead))

    def _score_pool(self, pool: Pool) -> dict[tuple[Module, Module], float]:
        sources, targets = self._ours.sort(pool.sources), self._theirs.sort(pool.targets)
        # A model may define its modules in any order, so words such as `stem` count for more.
        depth = min(names.shared_depth(targets[0].path, other.path) for other in targets)
        targets.sort(key=lambda target: names.usual_place(target.path[depth]))

        scores = {}
        for ours, source in enumerate(sources):
            for theirs in range(max(ours - _REACH, 0), min(ours + _REACH + 1, len(targets))):
                same_turn = 1 / (1 + abs(ours - theirs))
                scores[source, targets[theirs]] = same_turn + self._score(source, targets[theirs])
        return scores

    def _settle_pool(self, pool: Pool, lead: float) -> list[Pool]:
        scores = self._score_pool(pool)
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        choices = defaultdict(list)
        for pair in ranked:
            for module in pair:
                choices[module].append(pair)

        chosen: dict[Module, tuple[Module, Module]] = {}
        for pair in ranked:
            rivals = [other for module in pair for other in choices[module][:2] if other != pair]
            is_ahead = not lead or all(scores[pair] - scores[rival] >= lead for rival in rivals)
            if is_ahead and chosen.keys().isdisjoint(pair):
                chosen.update(dict.fromkeys(pair, pair))
        return split(pool, lambda module: chosen.get(module, module))

    def _score(self, source: Module, target: Module) -> float:
        return (
            _WORDS * _likeness(source.words, target.words)
            + _PRECEDENT * self._precedent(source, target)
            + _PRODUCERS * self._producers_agree(source, target)
            + self._nearness(source, target)
        )

    def _precedent(self, source: Module, target: Module) -> float:
        """How regularly settled sources with such a name went to targets with such a name."""
        general, special = _forms(source)
        form = special if self._times_seen[special] else general
        agreeing = sum(self._seen_together[form, theirs] for theirs in _forms(target)) / 2
        return agreeing / (self._times_seen[form] + 2)  # One precedent is no rule yet.

    def _producers_agree(self, source: Module, target: Module) -> float:
        """For two norms, 1 if the modules before them are a pair, and -1 if they cannot be."""
        if source not in self._producers:
            return 0
        producer = self._producers[source]
        if target in self._producers:
            pool = self._pool_of[producer]
            return pool.is_pair if pool is self._pool_of[self._producers[target]] else -1
        # The target's producer is unknown, but it should be in the target's module.
        partner = self._target_of.get(producer)
        return partner is not None and names.module_of(partner.path) == names.module_of(target.path)

    def _nearness(self, source: Module, target: Module) -> float:
        """How close the target is to where the source's settled neighbours would put it."""
        place = self._target_place[target]
        return sum(0.5 / (1 + abs(place - other)) for other in self._expected_places[source])

    def _expect_places(self) -> dict[Module, list[int]]:
        """Where each source's target would be, counting from the settled pair on either side."""
        expected = defaultdict(list)
        for line in _lines(self._ours):
            for step in (1, -1):
                place = None
                for module in line[::step]:
                    if module in self._target_of:
                        place = self._target_place[self._target_of[module]]
                    elif place is not None and self._pool_of[module].targets:
                        place += step
                        expected[module].append(place)
        return expected


def _lines(order: Order) -> Iterator[Sequence[Module]]:
    """Norms and other modules apart, since Keras counts each kind of module by itself."""
    modules = list(order.place)
    yield [module for module in modules if module.is_norm]
    yield [module for module in modules if not module.is_norm]


def _forms(module: Module) -> tuple[Hashable, Hashable]:
    """What recurs of a name from block to block: its words, and perhaps its last number."""
    return module.template, (module.template, names.numbers_of(module.path)[-1:])


def _likeness(ours: frozenset[str], theirs: frozenset[str]) -> float:
    return len(ours & theirs) / (len(ours | theirs) or 1)
