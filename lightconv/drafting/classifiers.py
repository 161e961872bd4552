"""A classifier with one class too many. TF-Slim's models put a background class first."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from lightconv.drafting.layers import Layer, Model, Slot
from lightconv.drafting.pairing import Pair
from lightconv.drafting.supply import Supply
from lightconv.drafting.tensors import learn_conventions, supply_layer

_FEWEST_CLASSES = 100
"""With fewer, one more class is as likely to mean another task."""
_DOUBT = "the source has one more class, which is taken to be a background class at the start"


def pair_classifiers(
    pairs: Collection[Pair], source: Model, target: Model
) -> dict[Pair, list[Supply]]:
    """Pair the layers that are left and would fit but for the source's first output."""
    paired = {layer for pair in pairs for layer in (pair.source, pair.target)}
    spare = {_dimensions(layer): layer for layer in _classifiers(source) if layer not in paired}

    found = {}
    for layer in _classifiers(target):
        classes, inputs = _dimensions(layer)
        if layer not in paired and (larger := spare.pop((classes + 1, inputs), None)):
            widened = _with_one_more_class(layer)
            conventions = learn_conventions([*pairs, Pair(larger, widened)])
            wanted = {weight.name: weight for weight in layer.weights.values()}
            supplies = [
                replace(
                    supply,
                    target=wanted[supply.target.name],
                    operations=[*supply.operations, {"cut": {"axis": 0, "start": 1}}],
                )
                for supply in supply_layer(larger, widened, conventions)
            ]
            if supplies:
                found[Pair(larger, layer, _DOUBT)] = supplies
    return found


def _classifiers(model: Model) -> list[Layer]:
    return [
        layer
        for layer in model.layers
        if layer.weights.keys() == {Slot.MAIN, Slot.BIAS}
        and len(layer.main.long_axes) == 2
        and layer.weights[Slot.BIAS].size >= _FEWEST_CLASSES
    ]


def _dimensions(layer: Layer) -> tuple[int, int]:
    classes = layer.weights[Slot.BIAS].size
    return classes, layer.size // classes


def _with_one_more_class(layer: Layer) -> Layer:
    weights = {
        slot: replace(weight, shape=(weight.shape[0] + 1, *weight.shape[1:]))
        for slot, weight in layer.weights.items()
    }
    return replace(layer, weights=weights)
