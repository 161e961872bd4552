"""Judging a lone vector by its siblings: the kernels in the smallest scope around it that has any.

A vector's shape says little, and pools compare only whole layers. So the pools may give a lone
vector any layer of its size, while its true source is a part of some layer and was no candidate.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from lightconv.drafting import names
from lightconv.drafting.hosts import hosts_of
from lightconv.drafting.layers import Layer, Model, Slot, Weight
from lightconv.drafting.pairing import Pair

_APART = "the layers around it have partners in only one of the two models"
_RIVAL = "a dropped source of this size lies as close to the sources of the layers around it"


def adopt_biases(pairs: Collection[Pair], source: Model, target: Model) -> Model:
    """Move each lone `bias` of the target into the one kernel beside it whose source has one spare.

    `block.bias` beside `block.conv.weight` is the convolution's bias, kept by the module above.
    The result is `target` itself if there is no such bias.
    """
    biases = [layer for layer in target.layers if _is_lone(layer) and layer.main.leaf == "bias"]
    if not biases:
        return target

    # A spare bias has another reading if a batch norm can absorb it, or it has a lone rival.
    hosts = hosts_of(source, target)
    absorbed = {host for norm, host in hosts.items() if Slot.MEAN in norm.weights}
    ours = _Siblings(source)
    contested = {(ours.scope_of(layer), layer.size) for layer in source.layers if _is_lone(layer)}

    lacking: dict[tuple[names.Path, int], list[Pair]] = defaultdict(list)
    for pair in pairs:
        spare = pair.source.weights.get(Slot.BIAS)
        if spare and not pair.target.is_norm and pair.target.weights.keys() == {Slot.MAIN}:
            lacking[names.module_of(pair.target.path), spare.size].append(pair)

    completed: dict[Layer, Layer] = {}
    adopted = set()
    for bias in biases:
        candidates = lacking[names.module_of(bias.path), bias.size]
        if len(candidates) != 1:
            continue
        donor, kernel = candidates[0].source, candidates[0].target
        is_contested = any((scope, bias.size) in contested for scope in _scopes(donor))
        is_taken = kernel in completed or donor in absorbed or kernel in absorbed
        if not (is_contested or is_taken or donor.parts or kernel.parts):
            completed[kernel] = replace(kernel, weights={**kernel.weights, Slot.BIAS: bias.main})
            adopted.add(bias)
    if not adopted:
        return target
    layers = [completed.get(layer, layer) for layer in target.layers if layer not in adopted]
    return Model(layers, target.listing)


def doubt_vectors(
    pairs: Collection[Pair], source: Model, target: Model, *, dropped: Collection[Weight]
) -> dict[Pair, str]:
    """The pairs of vectors that their siblings speak against, each with the reason."""
    ours, theirs = _Siblings(source), _Siblings(target)
    our_paired_scopes = _scopes_of_all(pair.source for pair in pairs if not pair.source.is_norm)
    homes = {theirs.scope_of(pair.target) for pair in pairs if pair.target.is_norm}
    origins: dict[names.Scope, set[names.Scope]] = defaultdict(set)
    for pair in pairs:
        if not pair.target.is_norm:
            for scope in homes.intersection(_scopes(pair.target)):
                origins[scope].update(_scopes(pair.source))
    spare = set(_dropped_vectors(source, dropped))

    doubts = {}
    rival_depths: dict[tuple[names.Scope, int], int] = {}
    for pair in pairs:
        if not pair.target.is_norm:
            continue
        home = theirs.scope_of(pair.target)
        if (ours.scope_of(pair.source) in our_paired_scopes) != (home in origins):
            doubts[pair] = _APART
        elif _is_lone(pair.target) and home in origins:
            size = pair.target.size
            if (home, size) not in rival_depths:
                shared = (scope for scope in origins[home] if (scope, size) in spare)
                rival_depths[home, size] = max((scope.depth for scope in shared), default=-1)
            depth = max(scope.depth for scope in _scopes(pair.source) if scope in origins[home])
            rival_depth = rival_depths[home, size]
            if rival_depth > depth or (rival_depth == depth and not _are_namesakes(pair)):
                doubts[pair] = _RIVAL
    return doubts


class _Siblings:
    """Finds the scope that holds a vector's siblings."""

    def __init__(self, model: Model) -> None:
        self._with_kernels = _scopes_of_all(layer for layer in model.layers if not layer.is_norm)

    def scope_of(self, vector: Layer) -> names.Scope:
        found = (scope for scope in _scopes(vector) if scope in self._with_kernels)
        return max(found, default=names.WHOLE_MODEL)


def _is_lone(layer: Layer) -> bool:
    return layer.is_norm and len(layer.weights) == 1


def _are_namesakes(pair: Pair) -> bool:
    """Whether both stand alone and end in a common word, as `cls` and `cls_token` do."""
    ours, theirs = (
        names.words_of(layer.path[len(names.module_of(layer.path)) :])
        for layer in (pair.source, pair.target)
    )
    return _is_lone(pair.source) and bool(ours & theirs - {"bias"})


def _dropped_vectors(
    source: Model, dropped: Collection[Weight]
) -> Iterator[tuple[names.Scope, int]]:
    """Each scope that holds a dropped vector, with that vector's size."""
    for layer in source.layers:
        for weight in layer.weights.values():
            if weight in dropped and len(weight.long_axes) <= 1:
                yield from ((scope, weight.size) for scope in _scopes(layer))


def _scopes(layer: Layer) -> list[names.Scope]:
    """The whole model, and every smaller scope that holds the layer."""
    return [names.WHOLE_MODEL, *layer.scopes]


def _scopes_of_all(layers: Iterable[Layer]) -> set[names.Scope]:
    return {scope for layer in layers for scope in _scopes(layer)}
