"""Choosing among the layers that the clues could not tell apart, by adding up weak signs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import product

from lightconv.drafting import names
from lightconv.drafting.layers import Layer
from lightconv.drafting.order import Order
from lightconv.drafting.pools import Pool, pairs_in, split, split_open

_REACH = 12
"""In a large pool, a source is compared only with targets this close to it in order."""
_WORDS, _PRECEDENT, _HOSTS = 2.0, 2.0, 1.5
"""How much more these signs count than the others, each of which adds at most 1."""


class Guesser:
    """Scores a source against a target, in the light of the pairs that are settled."""

    def __init__(
        self, pools: list[Pool], *, orders: tuple[Order, Order], hosts: Mapping[Layer, Layer]
    ) -> None:
        self._pools = pools
        self._target_of = pairs_in(pools)
        self._ours, self._theirs = orders
        self._hosts = hosts
        self._pool_of = {layer: pool for pool in pools for layer in (*pool.sources, *pool.targets)}
        self._target_place = {
            layer: place for line in _lines(self._theirs) for place, layer in enumerate(line)
        }
        self._expected_places = self._expect_places()
        self._times_seen = Counter(form for source in self._target_of for form in _forms(source))
        self._seen_together = Counter(
            forms
            for source, target in self._target_of.items()
            for forms in product(_forms(source), _forms(target))
        )

    def settle(self, lead: float) -> list[Pool]:
        """Pair the layers that are each other's best choice, and ahead of the next by `lead`."""
        return split_open(self._pools, lambda pool: self._settle_pool(pool, lead))

    def _score_pool(self, pool: Pool) -> dict[tuple[Layer, Layer], float]:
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
            for layer in pair:
                choices[layer].append(pair)

        chosen: dict[Layer, tuple[Layer, Layer]] = {}
        for pair in ranked:
            rivals = [other for layer in pair for other in choices[layer][:2] if other != pair]
            is_ahead = not lead or all(scores[pair] - scores[rival] >= lead for rival in rivals)
            if is_ahead and chosen.keys().isdisjoint(pair):
                chosen.update(dict.fromkeys(pair, pair))
        return split(pool, lambda layer: chosen.get(layer, layer))

    def _score(self, source: Layer, target: Layer) -> float:
        return (
            _WORDS * _likeness(source.words, target.words)
            + _PRECEDENT * self._precedent(source, target)
            + _HOSTS * self._hosts_agree(source, target)
            + self._nearness(source, target)
        )

    def _precedent(self, source: Layer, target: Layer) -> float:
        """How regularly settled sources with such a name went to targets with such a name."""
        general, special = _forms(source)
        form = special if self._times_seen[special] else general
        agreeing = sum(self._seen_together[form, theirs] for theirs in _forms(target)) / 2
        return agreeing / (self._times_seen[form] + 2)  # One precedent is no rule yet.

    def _hosts_agree(self, source: Layer, target: Layer) -> float:
        """For two norms, 1 if the layers before them are a pair, and -1 if they cannot be."""
        if source not in self._hosts:
            return 0
        host = self._hosts[source]
        if target in self._hosts:
            pool = self._pool_of[host]
            return pool.is_pair if pool is self._pool_of[self._hosts[target]] else -1
        # The target's host is unknown, but it should be in the target's module.
        partner = self._target_of.get(host)
        return partner is not None and names.module_of(partner.path) == names.module_of(target.path)

    def _nearness(self, source: Layer, target: Layer) -> float:
        """How close the target is to where the source's settled neighbours would put it."""
        place = self._target_place[target]
        return sum(0.5 / (1 + abs(place - other)) for other in self._expected_places[source])

    def _expect_places(self) -> dict[Layer, list[int]]:
        """Where each source's target would be, counting from the settled pair on either side."""
        expected = defaultdict(list)
        for line in _lines(self._ours):
            for step in (1, -1):
                place = None
                for layer in line[::step]:
                    if layer in self._target_of:
                        place = self._target_place[self._target_of[layer]]
                    elif place is not None and self._pool_of[layer].targets:
                        place += step
                        expected[layer].append(place)
        return expected


def _lines(order: Order) -> Iterator[Sequence[Layer]]:
    """Norms and other layers apart, since Keras counts each kind of layer by itself."""
    layers = list(order.place)
    yield [layer for layer in layers if layer.is_norm]
    yield [layer for layer in layers if not layer.is_norm]


def _forms(layer: Layer) -> tuple[Hashable, Hashable]:
    """What recurs of a name from block to block: its words, and perhaps its last number."""
    return layer.template, (layer.template, names.numbers_of(layer.path)[-1:])


def _likeness(ours: frozenset[str], theirs: frozenset[str]) -> float:
    return len(ours & theirs) / (len(ours | theirs) or 1)
