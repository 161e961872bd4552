"""Finding the layer whose output a norm takes: its host."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from itertools import pairwise

from lightconv.drafting import names
from lightconv.drafting.layers import Layer, Model


def hosts_by_name(model: Model, width_of: Mapping[Layer, int]) -> dict[Layer, Layer]:
    """For each norm, the one layer of its width that is named most like it, if there is one.

    That is the only one in the smallest scope that has any, as with `stem/conv` for `stem/bn`,
    or else the only one there with the same numbers, as with `conv2` for `bn2`.
    """
    candidates: dict[Hashable, list[Layer]] = defaultdict(list)
    for layer in model.layers:
        if not layer.is_norm and layer in width_of:
            for scope in _scopes(layer):
                candidates[width_of[layer], scope].append(layer)
                candidates[width_of[layer], scope, names.numbers_of(layer.path)].append(layer)

    hosts = {}
    for norm in model.layers:
        if not norm.is_norm:
            continue
        scope = next((scope for scope in _scopes(norm) if (norm.size, scope) in candidates), ())
        found = candidates.get((norm.size, scope), [])
        if len(found) > 1:
            found = candidates.get((norm.size, scope, names.numbers_of(norm.path)), [])
        if len(found) == 1:
            hosts[norm] = found[0]
    return hosts


def hosts_by_order(model: Model, width_of: Mapping[Layer, int]) -> dict[Layer, Layer]:
    """For each norm that comes right after a layer of its width, that layer."""
    if not model.is_ordered:
        return {}
    return {
        layer: previous
        for previous, layer in pairwise(model.layers)
        if layer.is_norm and not previous.is_norm and width_of.get(previous) == layer.size
    }


def _scopes(layer: Layer) -> Iterator[names.Path]:
    """From the smallest to the whole model."""
    return (layer.path[:depth] for depth in reversed(range(len(layer.path))))
