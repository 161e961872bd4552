"""Evidence from order: the numbers in names, and the order in which a file lists its layers.

Order often misleads. Keras lists parallel branches by depth, and a port may define a shortcut
first or last. So an order is used in a module only if, taken at its word, it would put no pair
out of order in any module of that kind.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, product

from lightconv.drafting import names
from lightconv.drafting.layers import Layer, Listing, Model
from lightconv.drafting.pools import Pool, pairs_in, split_open

_MOST_WITNESSES = 32
_REVERSAL = 3
"""How many steps in the right order it takes to make up for one in the wrong order."""


@dataclass(frozen=True)
class Order:
    """One way to line up a model's layers."""

    place: Mapping[Layer, int]
    """Every layer, in this order, with its index."""
    listing: Listing | None
    """None for the order of the names, which counts only where they part at a number."""

    def sort(self, layers: Sequence[Layer]) -> list[Layer]:
        return sorted(layers, key=self.place.__getitem__)

    def compares(self, first: Layer, second: Layer) -> bool:
        """Whether this order says anything about the two."""
        return self.listing is not None or names.part_at_number(first.path, second.path)

    def ranks(self, layers: Sequence[Layer]) -> bool:
        """Whether this order compares each of the sorted layers with the next."""
        return all(self.compares(first, second) for first, second in pairwise(layers))

    def is_binding(self, first: Layer, second: Layer) -> bool:
        """Whether the two are in this order by the network's nature, and not an author's whim."""
        return self.listing is Listing.FLOW or names.part_at_number(first.path, second.path)


def orders_of(model: Model) -> list[Order]:
    """The order of the names, and that of the file if it means anything."""
    by_name = sorted(model.layers, key=lambda layer: names.sort_key(layer.path))
    orders = [Order(_places(by_name), listing=None)]
    if model.is_ordered:
        orders.append(Order(_places(model.layers), model.listing))
    return orders


def _places(layers: Sequence[Layer]) -> dict[Layer, int]:
    return {layer: place for place, layer in enumerate(layers)}


def likeliest_orders(
    our_orders: list[Order], their_orders: list[Order], pools: list[Pool]
) -> tuple[Order, Order]:
    """The two orders that agree best when each pool is paired by them. Files win a tie."""

    def agreement(orders: tuple[Order, Order]) -> int:
        ours, theirs = orders
        pairs: dict[Layer, Layer] = {}
        for pool in pools:
            if pool.is_balanced:
                pairs.update(zip(ours.sort(pool.sources), theirs.sort(pool.targets), strict=True))
        kernels = ours.sort([layer for layer in pairs if not layer.is_norm])
        return sum(
            1 if theirs.place[pairs[first]] < theirs.place[pairs[second]] else -_REVERSAL
            for first, second in pairwise(kernels)
            if ours.compares(first, second)
        )

    return max(product(reversed(our_orders), reversed(their_orders)), key=agreement)


def by_order(pools: list[Pool], ours: Order, theirs: Order) -> list[Pool]:
    """Cut pools where both orders say that these layers come before those.

    A pool is cut only between its outermost target modules, so that blocks are settled before
    their insides, and can bear witness about them.
    """
    return split_open(pools, _Alignment(pools, ours, theirs).cut)


class _Alignment:
    """A source's order and a target's, with what the pools say of them."""

    def __init__(self, pools: list[Pool], ours: Order, theirs: Order) -> None:
        self._ours, self._theirs = ours, theirs
        settled = pairs_in(pools)
        self._settled = [(source, settled[source]) for source in ours.sort(list(settled))]
        self._places = [ours.place[source] for source, _ in self._settled]
        self._shuffled = self._find_shuffled_modules(self._pair_on_trial(pools))

    def _pair_on_trial(self, pools: list[Pool]) -> dict[Layer, Layer]:
        """The settled pairs, and those that would follow if both orders could be trusted."""
        pairs: dict[Layer, Layer] = {}
        for pool in pools:
            sources, targets = self._ours.sort(pool.sources), self._theirs.sort(pool.targets)
            if pool.is_balanced and self._ours.ranks(sources) and self._theirs.ranks(targets):
                pairs.update(zip(sources, targets, strict=True))
        return pairs

    def _find_shuffled_modules(self, pairs: Mapping[Layer, Layer]) -> set[names.Path]:
        """The templates of the target modules whose children the source has in another order."""
        shuffled = set()
        latest: dict[names.Scope, tuple[Layer, Layer]] = {}
        for source in self._ours.sort(list(pairs)):
            target = pairs[source]
            scopes = target.starts
            for earlier_source, earlier in {latest[scope] for scope in scopes if scope in latest}:
                if (
                    self._theirs.place[earlier] > self._theirs.place[target]
                    and self._ours.compares(earlier_source, source)
                    and self._theirs.compares(earlier, target)
                ):
                    shuffled.add(target.template[: names.shared_depth(earlier.path, target.path)])
            latest.update(dict.fromkeys(scopes, (source, target)))
        return shuffled

    def cut(self, pool: Pool) -> list[Pool]:
        if not pool.is_balanced:
            return [pool]
        sources, targets = self._ours.sort(pool.sources), self._theirs.sort(pool.targets)
        depths = _depths(targets)
        outermost = min(depths)
        if targets[0].template[:outermost] in self._shuffled:
            return [pool]
        if self._ours.listing is None and _crosswise(sources, targets):
            return [pool]

        cuts = [
            cut
            for cut in sorted(_clear_cuts(sources, self._ours) & _clear_cuts(targets, self._theirs))
            if depths[cut - 1] == outermost
            and self._is_vouched_for(sources[cut - 1 : cut + 1], targets[cut - 1 : cut + 1])
        ]
        bounds = pairwise([0, *cuts, len(sources)])
        return [Pool(sources[start:stop], targets[start:stop]) for start, stop in bounds]

    def _is_vouched_for(self, sources: Sequence[Layer], targets: Sequence[Layer]) -> bool:
        """Whether the first of two targets surely goes with the first of two sources.

        Modules that differ by a word, such as `left` and `right`, can be defined in any order.
        It takes a witness: a settled pair that lies between the two on both sides.
        """
        if self._ours.is_binding(*sources) and self._theirs.is_binding(*targets):
            return True
        start, stop = (bisect_right(self._places, self._ours.place[layer]) for layer in sources)
        between = self._settled[start : min(stop, start + _MOST_WITNESSES)]
        low, high = (self._theirs.place[layer] for layer in targets)
        return any(low < self._theirs.place[witness] < high for _, witness in between)


def by_inner_number(pools: list[Pool], ours: Order, theirs: Order) -> list[Pool]:
    """A guess: group by a later number of flat names, if it counts more things than the first."""

    def regroup(pool: Pool) -> list[Pool]:
        if not pool.is_balanced:
            return [pool]
        sources = ours.sort(pool.sources)
        pieces = _crosswise(sources, theirs.sort(pool.targets))
        return pieces if len(pieces) > len(_outermost_groups(sources)) else [pool]

    return split_open(pools, regroup)


def _crosswise(sources: list[Layer], targets: list[Layer]) -> list[Pool]:
    """Another reading of flat names, in which a later number is the outer one. Empty if none fits.

    Of `conv1_0`, `conv1_1`, `conv2_0` and `conv2_1`, either number may count the blocks.
    """
    blocks = _outermost_groups(targets)
    depth = min(_depths(sources))
    later = {source: names.later_numbers(source.path, depth) for source in sources}
    for column in range(1, min(map(len, later.values())) + 1):
        by_number = defaultdict(list)
        for source in sources:
            by_number[later[source][-column]].append(source)
        groups = [by_number[number] for number in sorted(by_number)]
        is_other_reading = [source for group in groups for source in group] != sources
        if is_other_reading and list(map(len, groups)) == list(map(len, blocks)):
            return [Pool(group, block) for group, block in zip(groups, blocks, strict=True)]
    return []


def _outermost_groups(layers: list[Layer]) -> list[list[Layer]]:
    depth = min(_depths(layers))
    return [list(group) for _, group in groupby(layers, lambda layer: layer.path[depth])]


def _depths(layers: Sequence[Layer]) -> list[int]:
    return [names.shared_depth(first.path, second.path) for first, second in pairwise(layers)]


def _clear_cuts(layers: Sequence[Layer], order: Order) -> set[int]:
    """The indexes at which the order puts all earlier layers before all later ones."""
    depths = _depths(layers)
    unknown = [
        depth
        for depth, (first, second) in zip(depths, pairwise(layers), strict=True)
        if not order.compares(first, second)
    ]
    limit = min(unknown, default=max(depths) + 1)
    return {index for index, depth in enumerate(depths, start=1) if depth < limit}
