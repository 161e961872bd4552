"""Treating a query, key and value as one layer, where the other model has them fused."""

from __future__ import annotations

from collections import Counter, defaultdict

from lightconv.drafting import names
from lightconv.drafting.layers import Layer, Model

_PARTS = ("query", "key", "value")
_MOST_MENTIONS = 8
"""Of these words in one name, the last so many are tried. Each costs a copy of the name."""


def fuse_like(model: Model, other: Model) -> Model:
    """Replace each triple by one layer, if `other` has spare layers of the three's joint size."""
    spare = Counter(layer.size for layer in other.layers)
    spare.subtract(layer.size for layer in model.layers)
    split_there = {fused.size for fused in _triples(other)}

    replacements: dict[Layer, Layer] = {}
    for fused in _triples(model):
        if spare[fused.size] > 0 and fused.size not in split_there:
            replacements.update(dict.fromkeys(fused.parts, fused))
    layers = dict.fromkeys(replacements.get(layer, layer) for layer in model.layers)
    return Model(list(layers), model.listing)


def _triples(model: Model) -> list[Layer]:
    """A fused layer for every three whose names differ only in query, key and value."""
    siblings: dict[names.Path, dict[str, Layer]] = defaultdict(dict)
    for layer in model.layers:
        meanings = [names.meaning_of(str(token)) for token in layer.path]
        depths = [depth for depth, meaning in enumerate(meanings) if meaning in _PARTS]
        for depth in depths[-_MOST_MENTIONS:]:
            path = (*layer.path[:depth], "qkv", *layer.path[depth + 1 :])
            siblings[path][meanings[depth]] = layer

    triples = []
    for path, found in siblings.items():
        if len(found) == len(_PARTS) and not found["query"].is_norm:
            parts = tuple(found[part] for part in _PARTS)
            triples.append(Layer(parts[0].name, path, parts[0].weights, parts))
    return triples
