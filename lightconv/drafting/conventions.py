"""Choosing a kernel's layout where its shape fits several."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from lightconv.drafting.layers import Layer, Weight
from lightconv.drafting.layouts import (
    AS_STORED,
    TABLE,
    Operation,
    expected_layout,
    is_table,
    readings,
)


class Conventions:
    """Which layouts a pair of models uses, as shown by the tensors whose shapes leave no choice.

    A square matrix fits both as stored and transposed. If every other `kernel` that becomes a
    `weight` can only be transposed, then so is this one.
    """

    def __init__(self, kernels: Iterable[tuple[Layer, Weight]]) -> None:
        self._fits: dict[Hashable, Counter[frozenset[str]]] = defaultdict(Counter)
        for layer, target in kernels:
            fitting = frozenset(readings(layer.main.shape, target.shape))
            self._fits[_kind(layer, target)][fitting] += 1
            self._fits[len(layer.main.shape), is_table(layer)][fitting] += 1

    def choose(self, layer: Layer, target: Weight) -> tuple[list[Operation], str | None]:
        """The operations for a kernel that has some reading, and a doubt if it has several."""
        options = readings(layer.main.shape, target.shape)
        peers = self._fits[_kind(layer, target)]
        others = self._fits[len(layer.main.shape), is_table(layer)]
        expected = expected_layout(layer) or (TABLE if is_table(layer) else None)

        def support(layout: str) -> tuple[int, bool, int]:
            return _count(peers, layout), layout == expected, _count(others, layout)

        best = max(options, key=support)
        chosen = options[best]
        rivals = [name for name, other in options.items() if other.axis_order != chosen.axis_order]
        is_known_table = best == TABLE == layer.main.layout
        if is_known_table or all(_rules_out(peers, best, rival) for rival in rivals):
            return chosen.operations, None
        if best in (AS_STORED, TABLE):
            return chosen.operations, "the matrix would also fit transposed"
        if len(layer.main.long_axes) == 2:
            return chosen.operations, "the matrix would also fit without transposing"
        return chosen.operations, "the kernel would also fit with its axes in another order"


def _kind(layer: Layer, target: Weight) -> Hashable:
    """Kernels of one kind are presumed to be stored alike."""
    weight = layer.main
    leaves = [leaf.rpartition("_")[2] for leaf in (weight.leaf, target.leaf)]
    # A `w` with no bias may be a table, whatever the others of its name are.
    is_bare = len(layer.weights) == 1 and weight.leaf != "kernel" and len(weight.shape) == 2
    is_unexplained = is_bare and weight.layout is None
    ranks = len(weight.shape), len(target.shape)
    return *leaves, ranks, weight.layout, is_table(layer), is_unexplained


def _count(fits: Counter[frozenset[str]], layout: str) -> int:
    return sum(count for fitting, count in fits.items() if layout in fitting)


def _rules_out(fits: Counter[frozenset[str]], layout: str, rival: str) -> bool:
    """Whether some kernel fits `layout` and not `rival`, and none the other way round."""
    verdicts = {layout in fitting for fitting in fits if (layout in fitting) != (rival in fitting)}
    return verdicts == {True}
