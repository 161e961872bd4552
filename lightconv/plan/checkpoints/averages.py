"""Pairing a set of moving averages with the weights that it follows."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from lightconv.core.tensor import Tensor
from lightconv.plan.checkpoints.contents import Named

Pairs = dict[str, str]
"""The stored name of each average, with that of its weight."""

_DEEPEST_PART = 3
"""The levels of a model at which the part may begin that has averages."""
_SEPARATORS = re.compile(r"[./_]")
_WITHOUT_GRADIENTS = ("running_mean", "running_var", "num_batches_tracked")


class Model:
    """The plain weights, by their names in the model."""

    def __init__(self, tensors: Named) -> None:
        self._tensors = tensors

    def pair_by_name(self, averages: Named, key: str) -> Pairs | None:
        """Find the one part of the model that has a weight for each of these averages.

        They were saved under `key`, as in `generator_ema`, which decides between equal parts.
        A scalar needs no weight, since it may be the decay. None if there is no such part.
        """
        if not any(tensor.shape for tensor in averages.values()):
            return None
        fitting = {start: pairs for start in self._starts if (pairs := self._pair(averages, start))}
        if len(fitting) > 1:
            words = set(_SEPARATORS.split(key))
            fitting = {
                start: pairs
                for start, pairs in fitting.items()
                if words.issuperset(_SEPARATORS.split(start)[:-1])
            }
        return fitting[max(fitting, key=len)] if fitting else None

    def pair_by_order(self, averages: Sequence[Tensor]) -> Pairs | None:
        """For a list in the order of the parameters. Buffers and frozen weights are not in it.

        None unless the shapes leave only one way to pass over those.
        """
        weights = [t for name, t in self._tensors.items() if not name.endswith(_WITHOUT_GRADIENTS)]
        earliest = _earliest(averages, weights)
        return earliest if earliest == _earliest(averages[::-1], weights[::-1]) else None

    def _pair(self, averages: Named, start: str) -> Pairs | None:
        pairs = {}
        for name, average in averages.items():
            weight = self._weight(start + name)
            if weight and weight.shape == average.shape:
                pairs[average.name] = weight.name
            elif average.shape:
                return None
        return pairs

    def _weight(self, name: str) -> Tensor | None:
        """A buffer's name can have no dots, so some libraries remove or replace them."""
        if name in self._tensors:
            return self._tensors[name]
        namesakes = self._without_separators.get(_SEPARATORS.sub("", name), [])
        return namesakes[0] if len(namesakes) == 1 else None

    @cached_property
    def _without_separators(self) -> Mapping[str, list[Tensor]]:
        namesakes = defaultdict(list)
        for name, tensor in self._tensors.items():
            namesakes[_SEPARATORS.sub("", name)].append(tensor)
        return namesakes

    @cached_property
    def _starts(self) -> list[str]:
        """What the names in each of its outer parts begin with, and in the whole."""
        starts = {""}
        for name in self._tensors:
            ends = [separator.end() for separator in re.finditer(r"[./]", name)]
            starts.update(name[:end] for end in ends[:_DEEPEST_PART])
        return sorted(starts)


def _earliest(averages: Sequence[Tensor], weights: Sequence[Tensor]) -> Pairs | None:
    """Give each average in turn the next weight of its shape."""
    left, pairs = iter(weights), {}
    for average in averages:
        weight = next((weight for weight in left if weight.shape == average.shape), None)
        if weight is None:
            return None
        pairs[average.name] = weight.name
    return pairs
