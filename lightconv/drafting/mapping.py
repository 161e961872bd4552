"""The whole mapping from a source's weights to a target's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from lightconv.drafting import doubts, layers, siblings
from lightconv.drafting.biases import fold_biases
from lightconv.drafting.classifiers import pair_classifiers
from lightconv.drafting.doubts import Overlap
from lightconv.drafting.fusing import fuse_like
from lightconv.drafting.layers import Layer, Model, Slot, Weight
from lightconv.drafting.pairing import Pair, pair_layers
from lightconv.drafting.supply import Port, Supply
from lightconv.drafting.tensors import learn_conventions, supply_layer

_SAME_NETWORK = 0.75
"""With a smaller share of kernels paired, nothing is sure."""
_RELATED_NETWORKS = 0.3
"""With a smaller share, there is no draft."""


@dataclass(frozen=True)
class ModelMapping:
    """The ports in the order of the network, and how well the two models fit."""

    ports: Sequence[Port]
    overlap: Overlap

    @property
    def merit(self) -> tuple[int, int]:
        """For comparing mappings of the same two models: kernels paired, then layers sure."""
        return self.overlap.paired, sum(not port.doubt for port in self.ports)

    @property
    def is_same_network(self) -> bool:
        return not self.overlap.falls_below(_SAME_NETWORK)

    @property
    def is_unrelated(self) -> bool:
        return not self.ports or self.overlap.falls_below(_RELATED_NETWORKS)


def map_models(source: Model, target: Model) -> ModelMapping:
    """Find a supply for every target weight that the source can fill."""
    source, target = fuse_like(source, target), fuse_like(target, source)
    pairs = pair_layers(source, target)
    regrouped = siblings.adopt_biases(pairs, source, target)
    if regrouped is not target:
        target = regrouped
        pairs = pair_layers(source, target)
    supplies = _supply_pairs(pairs)
    supplies |= pair_classifiers(supplies, source, target)
    supplies = fold_biases(supplies, source, target)
    _doubt_flattening(supplies, target)
    overlap = Overlap.of(supplies, source, target)
    coincidences = doubts.paired_by_elimination(supplies, source, target)

    strays = _pair_strays(supplies, source, target)
    written = _all(supplies.values()) + [supply for port in strays for supply in port.supplies]
    supplied = {supply.target for supply in written}
    used = {weight for supply in written for weight in supply.sources}
    dropped = {weight for weight in _weights(source.layers) if weight not in used}
    spare_sizes = {weight.size for weight in dropped}
    misplaced = siblings.doubt_vectors(supplies, source, target, dropped=dropped)

    ports = []
    for pair in _in_reading_order(supplies, source, target):
        doubt = pair.doubt
        if overlap.falls_below(_SAME_NETWORK):
            doubt = doubt or "much of the two models does not match"
        if pair in coincidences:
            doubt = doubt or "only the shapes agree, and other layers have no partner"
        doubt = doubt or misplaced.get(pair)
        constants = _constants(pair.target, supplied, spare_sizes)
        ports.append(Port([*supplies[pair], *constants], doubt, pair.rivals))
    return ModelMapping(ports + strays, overlap)


def _in_reading_order(pairs: Iterable[Pair], source: Model, target: Model) -> list[Pair]:
    """In the target's order, unless only the source has one."""
    leader = source if source.is_ordered and not target.is_ordered else target
    pair_of = {layer: pair for pair in pairs for layer in (pair.source, pair.target)}
    return [pair_of[layer] for layer in leader.layers if layer in pair_of]


def _supply_pairs(pairs: list[Pair]) -> dict[Pair, list[Supply]]:
    """Layers of one size may still fit under no layout, and are then no pair."""
    conventions = learn_conventions(pairs)
    supplies = {pair: supply_layer(pair.source, pair.target, conventions) for pair in pairs}
    return {pair: found for pair, found in supplies.items() if found}


def _doubt_flattening(supplies: dict[Pair, list[Supply]], target: Model) -> None:
    """TensorFlow flattens with the channels last, and PyTorch with the channels first."""
    kernels = [found[0] for found in supplies.values() if len(found[0].target.shape) > 2]
    if not any(kernel.operations for kernel in kernels):
        return
    for pair, channels in doubts.after_flatten(list(supplies), target).items():
        kernel, *others = supplies[pair]
        outputs, inputs = kernel.target.shape
        doubt = (
            "if this follows a Flatten, the model must flatten with channels last; or else add "
            f"reshape [{outputs}, -1, {channels}], permute [0, 2, 1], reshape [{outputs}, {inputs}]"
        )
        supplies[pair] = [replace(kernel, doubt=kernel.doubt or doubt), *others]


def _pair_strays(supplies: dict[Pair, list[Supply]], source: Model, target: Model) -> list[Port]:
    """Match what is left weight by weight, where a name such as `Variable_3` hid its layer."""
    written = _all(supplies.values())
    taken = {weight for supply in written for weight in (supply.target, *supply.sources)}
    alone = [layer.main for layer in source.layers if len(layer.weights) == 1 and not layer.parts]
    ours = [weight for weight in alone if weight not in taken]
    theirs = [weight for weight in _weights(target.layers) if weight not in taken]
    pairs = pair_layers(
        layers.singly(ours, source.listing),
        layers.singly(theirs, target.listing),
    )
    doubt = "its name does not tell which layer it belongs to"
    return [Port(found, doubt, pair.rivals) for pair, found in _supply_pairs(pairs).items()]


def _constants(target: Layer, supplied: set[Weight], spare_sizes: set[int]) -> list[Supply]:
    """A scale of one and a bias of zero, which change nothing, where the source has none."""
    constants = []
    for part in target.parts or [target]:
        for slot, weight in part.weights.items():
            is_scale = slot is Slot.MAIN and part.is_norm
            if weight not in supplied and (is_scale or slot in (Slot.BIAS, Slot.RECURRENT_BIAS)):
                doubt = "a dropped source would fit too" if weight.size in spare_sizes else None
                constants.append(Supply(weight, fill=int(is_scale), doubt=doubt))
    return constants


def _all(groups: Iterable[list[Supply]]) -> list[Supply]:
    return [supply for group in groups for supply in group]


def _weights(found: Iterable[Layer]) -> list[Weight]:
    parts = (part for layer in found for part in layer.parts or [layer])
    return [weight for part in parts for weight in part.weights.values()]
