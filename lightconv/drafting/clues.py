"""Evidence from shapes, words and scopes. Each function splits pools, and none of them guesses."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping

from lightconv.drafting import layouts, names
from lightconv.drafting.layers import Layer, Model, Slot
from lightconv.drafting.pools import Pool, sort_by, split, split_open

Census = frozenset[tuple[Pool, int]]
"""How many layers a scope has in each pool."""


def by_shape(source: Model, target: Model) -> list[Pool]:
    """The first pools: layers that could fill one another under some layout."""
    everything = Pool(list(source.layers), list(target.layers))
    pools = sort_by(everything, lambda layer: (layer.size, Slot.MEAN in layer.weights))
    pools = split_open(pools, lambda pool: split(pool, _is_norm, _has_both_sides))
    pools = split_open(pools, lambda pool: split(pool, _axis_lengths))

    pools = split_open(pools, lambda pool: _split_by_axes(pool, presume=False))
    return split_open(pools, lambda pool: split(pool, lambda layer: len(layer.weights) > 1))


def by_direction(pools: list[Pool]) -> list[Pool]:
    """Tell a matrix without a bias from its transpose, presuming the frameworks' usual layouts."""
    return split_open(pools, lambda pool: _split_by_axes(pool, presume=True))


def _split_by_axes(pool: Pool, *, presume: bool) -> list[Pool]:
    shapes = {}
    for side, is_source in ((pool.sources, True), (pool.targets, False)):
        for layer in side:
            is_bare_matrix = len(layer.weights) == 1 and len(layer.main.shape) == 2
            is_known = presume or not is_bare_matrix
            shapes[layer] = layouts.torch_shape(layer, is_source=is_source) if is_known else None
    if all(shapes.values()):
        return split(pool, shapes.__getitem__, _has_both_sides)
    return split(pool, lambda layer: shapes[layer] or layer)


def _is_norm(layer: Layer) -> bool:
    return layer.is_norm


def _has_both_sides(pool: Pool) -> bool:
    return pool.has_both_sides


def _axis_lengths(layer: Layer) -> Hashable:
    if layer.is_norm:
        return None
    return "fused" if layer.parts else tuple(sorted(layer.main.long_axes))


def by_words(pools: list[Pool]) -> list[Pool]:
    """Split by the words that as many sources as targets have, such as `query`."""
    return split_open(pools, _split_by_words)


def _split_by_words(pool: Pool) -> list[Pool]:
    in_sources = Counter(word for layer in pool.sources for word in layer.words)
    in_targets = Counter(word for layer in pool.targets for word in layer.words)
    even = {word for word, count in in_sources.items() if in_targets[word] == count}
    return split(pool, lambda layer: layer.words & even)


def by_hosts(pools: list[Pool], hosts: Mapping[Layer, Layer]) -> list[Pool]:
    """Split norms by the layers that they follow, if that works out for every norm of a pool."""
    pool_of = {layer: pool for pool in pools for layer in (*pool.sources, *pool.targets)}

    def split_norms(pool: Pool) -> list[Pool]:
        pieces = sort_by(pool, lambda norm: pool_of[hosts[norm]] if norm in hosts else norm)
        return pieces if all(piece.is_balanced for piece in pieces) else [pool]

    return split_open(pools, split_norms)


def by_scopes(pools: list[Pool]) -> list[Pool]:
    """Split by the company that a layer keeps.

    If `conv3_block1_0` holds a certain convolution and some norm of width 512, and so does
    `layer2.0.downsample`, then the two norms belong together, whatever the scopes are called.
    """
    pool_of = {
        layer: pool
        for pool in pools
        if pool.has_both_sides
        for layer in (*pool.sources, *pool.targets)
    }
    ours = _scopes_by_census((layer for pool in pools for layer in pool.sources), pool_of)
    theirs = _scopes_by_census((layer for pool in pools for layer in pool.targets), pool_of)

    company: dict[Layer, list[int]] = defaultdict(list)
    for number, (census, scopes) in enumerate(ours.items()):
        if len(scopes) == len(theirs.get(census, ())):
            for scope in (*scopes, *theirs[census]):
                for layer in scope:
                    company[layer].append(number)
    return split_open(pools, lambda pool: split(pool, lambda layer: tuple(company[layer])))


def _scopes_by_census(
    layers: Iterable[Layer], pool_of: Mapping[Layer, Pool]
) -> dict[Census, list[tuple[Layer, ...]]]:
    """A scope is the layers whose paths start alike. One that is all of a kind says nothing."""
    members: dict[names.Scope, list[Layer]] = defaultdict(list)
    for layer in layers:
        if layer in pool_of:
            for start in layer.scopes:
                members[start].append(layer)

    scopes = defaultdict(list)
    for scope in dict.fromkeys(map(tuple, members.values())):
        census = Counter(pool_of[layer] for layer in scope)
        if len(census) > 1:
            scopes[frozenset(census.items())].append(scope)
    return scopes
