"""Reasons to doubt a pair that show only once the whole of both models is paired."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from lightconv.drafting import layouts
from lightconv.drafting.layers import Layer, Model, Slot
from lightconv.drafting.pairing import Pair

_FEW = 2
"""A new head leaves this many kernels unpaired, which is much of a small model."""


@dataclass(frozen=True)
class Overlap:
    """How many kernels each model has, and how many of them found a partner."""

    sources: int
    targets: int
    paired: int

    @classmethod
    def of(cls, pairs: Collection[Pair], source: Model, target: Model) -> Overlap:
        return cls(
            sources=sum(not layer.is_norm for layer in source.layers),
            targets=sum(not layer.is_norm for layer in target.layers),
            paired=sum(not pair.target.is_norm for pair in pairs),
        )

    def falls_below(self, share: float) -> bool:
        """Whether even the smaller model, which may be a part of the other, has less paired."""
        smaller = min(self.sources, self.targets)
        if smaller - self.paired <= _FEW and self.paired:
            return False
        return self.paired < share * smaller


def paired_by_elimination(pairs: Collection[Pair], source: Model, target: Model) -> set[Pair]:
    """The pairs that may be two unrelated layers of one shape, such as an old head and a new.

    Being the last of a shape proves a pair only if every layer has a partner. Otherwise it takes
    a word in common, or a name that is one of a series.
    """
    if len(pairs) == len(source.layers) == len(target.layers):
        return set()
    ours = Counter(pair.source.template for pair in pairs)
    theirs = Counter(pair.target.template for pair in pairs)
    return {
        pair
        for pair in pairs
        if not pair.source.words & pair.target.words
        and ours[pair.source.template] == theirs[pair.target.template] == 1
        and _could_be_in_a_head(pair.target)
    }


def _could_be_in_a_head(layer: Layer) -> bool:
    """Heads, which are what people replace, seldom have a window or a batch norm."""
    return len(layer.main.long_axes) <= 2 and Slot.MEAN not in layer.weights


def after_flatten(pairs: Sequence[Pair], target: Model) -> dict[Pair, int]:
    """The dense layers that seem to read a flattened feature map, with its likely channels."""
    widths = layouts.widths(target, is_source=False)
    kernels = [pair for pair in pairs if not pair.target.is_norm and pair.target in widths]
    channels = {widths[pair.target] for pair in kernels if _is_convolution(pair.target)}
    explained = channels | {layer.size for layer in target.layers if layer.is_norm}
    dense_widths = set(widths.values())

    found = {}
    for previous, pair in pairwise([*kernels[-1:], *kernels]):
        inputs = pair.target.size // widths[pair.target]
        if len(pair.target.main.shape) != 2 or layouts.is_table(pair.target):
            continue
        if _is_convolution(previous.target) and target.is_ordered:
            width = widths[previous.target]
            candidates = [width] if inputs != width else []
        else:
            candidates = [] if inputs in dense_widths | explained else sorted(channels)
        if dividing := [width for width in candidates if width > 1 and inputs % width == 0]:
            found[pair] = dividing[-1]
    return found


def _is_convolution(layer: Layer) -> bool:
    return len(layer.main.shape) > 2 and layer.main.leaf == "weight"
