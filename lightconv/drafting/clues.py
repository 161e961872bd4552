"""Pools of modules that the evidence cannot yet tell apart, and the clues that split them.

The clues are shapes, words, scopes, what feeds a norm, and order. None of them guesses.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise, product

from lightconv.drafting import names
from lightconv.drafting.modules import MEAN, Listing, Module, StateDict

_MOST_WITNESSES = 32
_REVERSAL = 3
"""How many steps in the right order it takes to make up for one in the wrong order."""

Label = Callable[[Module], Hashable]
"""What a clue sees in a module. A source and its target should get the same label."""


@dataclass(frozen=True, eq=False)
class Pool:
    """Sources and targets, any of which may belong to any of the other side."""

    sources: list[Module] = field(default_factory=list)
    targets: list[Module] = field(default_factory=list)

    @property
    def is_balanced(self) -> bool:
        return len(self.sources) == len(self.targets)

    @property
    def has_both_sides(self) -> bool:
        return bool(self.sources and self.targets)

    @property
    def is_pair(self) -> bool:
        return len(self.sources) == len(self.targets) == 1

    @property
    def is_open(self) -> bool:
        """Whether there is still a choice to make."""
        return self.has_both_sides and not self.is_pair


def sort_by(pool: Pool, label: Label) -> list[Pool]:
    """One pool for each label, whether or not both sides have it."""
    pools: dict[Hashable, Pool] = defaultdict(Pool)
    for source in pool.sources:
        pools[label(source)].sources.append(source)
    for target in pool.targets:
        pools[label(target)].targets.append(target)
    return list(pools.values())


def split(
    pool: Pool, label: Label, accept: Callable[[Pool], bool] = lambda piece: piece.is_balanced
) -> list[Pool]:
    """Split off the pieces that `accept` takes, and keep all others together.

    By default a label counts only if as many sources have it as targets. That is the check on
    every clue: one that misleads is unlikely to come out even.
    """
    pieces = sort_by(pool, label)
    accepted = [piece for piece in pieces if accept(piece)]
    taken = {module for piece in accepted for module in (*piece.sources, *piece.targets)}
    rest = Pool(
        [source for source in pool.sources if source not in taken],
        [target for target in pool.targets if target not in taken],
    )
    return [*accepted, rest] if rest.sources or rest.targets else accepted


def split_open(pools: Iterable[Pool], splitter: Callable[[Pool], list[Pool]]) -> list[Pool]:
    """Apply `splitter` to the pools that still hold a choice."""
    return [piece for pool in pools for piece in (splitter(pool) if pool.is_open else [pool])]


def pairs_in(pools: Iterable[Pool]) -> dict[Module, Module]:
    """The target of each source that is settled."""
    return {pool.sources[0]: pool.targets[0] for pool in pools if pool.is_pair}


Census = frozenset[tuple[Pool, int]]
"""How many modules a scope has in each pool."""


def by_shape(source: StateDict, target: StateDict) -> list[Pool]:
    """The first pools: modules that could fill one another under some layout."""
    everything = Pool(list(source.modules), list(target.modules))
    pools = sort_by(everything, lambda module: (module.size, MEAN in module.items))
    pools = split_open(
        pools, lambda pool: split(pool, lambda module: module.is_norm, _has_both_sides)
    )
    pools = split_open(pools, lambda pool: split(pool, _axis_lengths))

    pools = split_open(pools, lambda pool: _split_by_axes(pool, presume=False))
    return split_open(pools, lambda pool: split(pool, lambda module: len(module.items) > 1))


def by_direction(pools: list[Pool]) -> list[Pool]:
    """Tell a matrix without a bias from its transpose, presuming the frameworks' usual layouts."""
    return split_open(pools, lambda pool: _split_by_axes(pool, presume=True))


def _split_by_axes(pool: Pool, *, presume: bool) -> list[Pool]:
    shapes = {}
    for module in (*pool.sources, *pool.targets):
        is_bare_matrix = len(module.items) == 1 and len(module.main.shape) == 2
        shapes[module] = module.kernel_shape if presume or not is_bare_matrix else None
    if all(shapes.values()):
        return split(pool, shapes.__getitem__, _has_both_sides)
    return split(pool, lambda module: shapes[module] or module)


def _has_both_sides(pool: Pool) -> bool:
    return pool.has_both_sides


def _axis_lengths(module: Module) -> Hashable:
    if module.is_norm:
        return None
    return "fused" if module.parts else tuple(sorted(module.main.long_axes))


def by_words(pools: list[Pool]) -> list[Pool]:
    """Split by the words that as many sources as targets have, such as `query`."""
    return split_open(pools, _split_by_words)


def _split_by_words(pool: Pool) -> list[Pool]:
    in_sources = Counter(word for module in pool.sources for word in module.words)
    in_targets = Counter(word for module in pool.targets for word in module.words)
    even = {word for word, count in in_sources.items() if in_targets[word] == count}
    return split(pool, lambda module: module.words & even)


def by_producers(pools: list[Pool], producers: Mapping[Module, Module]) -> list[Pool]:
    """Split norms by the modules that they follow, if that works out for every norm of a pool."""
    pool_of = {module: pool for pool in pools for module in (*pool.sources, *pool.targets)}

    def split_norms(pool: Pool) -> list[Pool]:
        pieces = sort_by(pool, lambda norm: pool_of[producers[norm]] if norm in producers else norm)
        return pieces if all(piece.is_balanced for piece in pieces) else [pool]

    return split_open(pools, split_norms)


def by_scopes(pools: list[Pool]) -> list[Pool]:
    """Split by the company that a module keeps.

    If `conv3_block1_0` holds a certain convolution and some norm of width 512, and so does
    `layer2.0.downsample`, then the two norms belong together, whatever the scopes are called.
    """
    pool_of = {
        module: pool
        for pool in pools
        if pool.has_both_sides
        for module in (*pool.sources, *pool.targets)
    }
    ours = _scopes_by_census((module for pool in pools for module in pool.sources), pool_of)
    theirs = _scopes_by_census((module for pool in pools for module in pool.targets), pool_of)

    company: dict[Module, list[int]] = defaultdict(list)
    for number, (census, scopes) in enumerate(ours.items()):
        if len(scopes) == len(theirs.get(census, ())):
            for scope in (*scopes, *theirs[census]):
                for module in scope:
                    company[module].append(number)
    return split_open(pools, lambda pool: split(pool, lambda module: tuple(company[module])))


def _scopes_by_census(
    modules: Iterable[Module], pool_of: Mapping[Module, Pool]
) -> dict[Census, list[tuple[Module, ...]]]:
    """A scope is the modules whose paths start alike. One that is all of a kind says nothing."""
    members: dict[names.Scope, list[Module]] = defaultdict(list)
    for module in modules:
        if module in pool_of:
            for prefix in module.scopes[1:]:
                members[prefix].append(module)

    scopes = defaultdict(list)
    for scope in dict.fromkeys(map(tuple, members.values())):
        census = Counter(pool_of[module] for module in scope)
        if len(census) > 1:
            scopes[frozenset(census.items())].append(scope)
    return scopes


@dataclass(frozen=True)
class Order:
    """One way to line up a model's modules."""

    place: Mapping[Module, int]
    """Every module, in this order, with its index."""
    listing: Listing | None
    """None for the order of the names, which counts only where they part at a number."""

    def sort(self, modules: Sequence[Module]) -> list[Module]:
        return sorted(modules, key=self.place.__getitem__)

    def compares(self, first: Module, second: Module) -> bool:
        """Whether this order says anything about the two."""
        return self.listing is not None or names.part_at_number(first.path, second.path)

    def ranks(self, modules: Sequence[Module]) -> bool:
        """Whether this order compares each of the sorted modules with the next."""
        return all(self.compares(first, second) for first, second in pairwise(modules))

    def is_binding(self, first: Module, second: Module) -> bool:
        """Whether the two are in this order by the network's nature, and not an author's whim."""
        return self.listing is Listing.FLOW or names.part_at_number(first.path, second.path)


def orders_of(state_dict: StateDict) -> list[Order]:
    """The order of the names, and that of the file if it means anything."""
    by_name = sorted(state_dict.modules, key=lambda module: names.sort_key(module.path))
    orders = [Order(_places(by_name), listing=None)]
    if state_dict.is_ordered:
        orders.append(Order(_places(state_dict.modules), state_dict.listing))
    return orders


def _places(modules: Sequence[Module]) -> dict[Module, int]:
    return {module: place for place, module in enumerate(modules)}


def likeliest_orders(
    our_orders: list[Order], their_orders: list[Order], pools: list[Pool]
) -> tuple[Order, Order]:
    """The two orders that agree best when each pool is paired by them. Files win a tie."""

    def agreement(orders: tuple[Order, Order]) -> int:
        ours, theirs = orders
        pairs: dict[Module, Module] = {}
        for pool in pools:
            if pool.is_balanced:
                pairs.update(zip(ours.sort(pool.sources), theirs.sort(pool.targets), strict=True))
        kernels = ours.sort([module for module in pairs if not module.is_norm])
        return sum(
            1 if theirs.place[pairs[first]] < theirs.place[pairs[second]] else -_REVERSAL
            for first, second in pairwise(kernels)
            if ours.compares(first, second)
        )

    return max(product(reversed(our_orders), reversed(their_orders)), key=agreement)


def by_order(pools: list[Pool], ours: Order, theirs: Order) -> list[Pool]:
    """Cut pools where both orders say that these modules come before those.

    A pool is cut only between its outermost target modules, so that blocks are settled before
    their insides, and can bear witness about them.

    Order often misleads. Keras lists parallel branches by depth, and a port may define a shortcut
    first or last. So an order is used in a scope only if, taken at its word, it would put no pair
    out of order in any scope of that kind.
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

    def _pair_on_trial(self, pools: list[Pool]) -> dict[Module, Module]:
        """The settled pairs, and those that would follow if both orders could be trusted."""
        pairs: dict[Module, Module] = {}
        for pool in pools:
            sources, targets = self._ours.sort(pool.sources), self._theirs.sort(pool.targets)
            if pool.is_balanced and self._ours.ranks(sources) and self._theirs.ranks(targets):
                pairs.update(zip(sources, targets, strict=True))
        return pairs

    def _find_shuffled_modules(self, pairs: Mapping[Module, Module]) -> set[names.Path]:
        """The templates of the target modules whose children the source has in another order."""
        shuffled = set()
        latest: dict[names.Scope, tuple[Module, Module]] = {}
        for source in self._ours.sort(list(pairs)):
            target = pairs[source]
            scopes = target.prefixes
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

    def _is_vouched_for(self, sources: Sequence[Module], targets: Sequence[Module]) -> bool:
        """Whether the first of two targets surely goes with the first of two sources.

        Modules that differ by a word, such as `left` and `right`, can be defined in any order.
        It takes a witness: a settled pair that lies between the two on both sides.
        """
        if self._ours.is_binding(*sources) and self._theirs.is_binding(*targets):
            return True
        start, stop = (bisect_right(self._places, self._ours.place[module]) for module in sources)
        between = self._settled[start : min(stop, start + _MOST_WITNESSES)]
        low, high = (self._theirs.place[module] for module in targets)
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


def _crosswise(sources: list[Module], targets: list[Module]) -> list[Pool]:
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


def _outermost_groups(modules: list[Module]) -> list[list[Module]]:
    depth = min(_depths(modules))
    return [list(group) for _, group in groupby(modules, lambda module: module.path[depth])]


def _depths(modules: Sequence[Module]) -> list[int]:
    return [names.shared_depth(first.path, second.path) for first, second in pairwise(modules)]


def _clear_cuts(modules: Sequence[Module], order: Order) -> set[int]:
    """The indexes at which the order puts all earlier modules before all later ones."""
    depths = _depths(modules)
    unknown = [
        depth
        for depth, (first, second) in zip(depths, pairwise(modules), strict=True)
        if not order.compares(first, second)
    ]
    limit = min(unknown, default=max(depths) + 1)
    return {index for index, depth in enumerate(depths, start=1) if depth < limit}
