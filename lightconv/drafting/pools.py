"""Pools of layers that the evidence so far cannot tell apart, and the one way to split them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from lightconv.drafting.layers import Layer

Label = Callable[[Layer], Hashable]
"""What a clue sees in a layer. A source and its target should get the same label."""


@dataclass(frozen=True, eq=False)
class Pool:
    """Sources and targets, any of which may belong to any of the other side."""

    sources: list[Layer] = field(default_factory=list)
    targets: list[Layer] = field(default_factory=list)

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
    taken = {layer for piece in accepted for layer in (*piece.sources, *piece.targets)}
    rest = Pool(
        [source for source in pool.sources if source not in taken],
        [target for target in pool.targets if target not in taken],
    )
    return [*accepted, rest] if rest.sources or rest.targets else accepted


def split_open(pools: Iterable[Pool], splitter: Callable[[Pool], list[Pool]]) -> list[Pool]:
    """Apply `splitter` to the pools that still hold a choice."""
    return [piece for pool in pools for piece in (splitter(pool) if pool.is_open else [pool])]


def pairs_in(pools: Iterable[Pool]) -> dict[Layer, Layer]:
    """The target of each source that is settled."""
    return {pool.sources[0]: pool.targets[0] for pool in pools if pool.is_pair}
