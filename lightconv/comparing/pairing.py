"""Which layer of the module stands for which of the source. Weights tell, and then places."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations

import torch

from lightconv.comparing import weights
from lightconv.comparing.functions import REJOINED
from lightconv.comparing.layers import TapedLayer, layers_of
from lightconv.comparing.tape import Op, Slot, Tape, value_of

_PARTS = (2, 3, 4)
"""How many dense layers one may stand for, as for attention's query, key and value."""
_Place = TapedLayer | str


@dataclass(frozen=True, eq=False)
class LayerPair:
    module: TapedLayer
    source: TapedLayer
    holds: Sequence[TapedLayer] = ()
    """The source's layers whose weights the module's holds, perhaps with a norm folded in."""
    is_own: bool = True
    """Whether its partner is one of them."""
    is_equal: bool = True
    """Whether all their weights are the same."""
    is_output: bool = False

    @property
    def layer(self) -> str:
        """The source's name for it."""
        return self.source.ops[0].layer if self.source.ops else self.source.name

    @property
    def are_alike(self) -> bool:
        """Whether both call the same function, which then takes the same layout."""
        return len({layer.ops[0].name for layer in (self.module, self.source) if layer.ops}) < 2

    def inputs_only(self) -> LayerPair:
        """A pair of no ops, at which the two layers' inputs are compared."""
        names = (self.module.name, self.module), (self.layer, self.source)
        module, source = (
            TapedLayer(name, [], one.inputs[:1], one.inputs[:1]) for name, one in names
        )
        return LayerPair(module, source)

    def by_values(self) -> LayerPair:
        """With the layer whose weights it holds, if it stands in the place of another."""
        if self.is_own or not self.holds:
            return self
        return replace(self, source=self.holds[0], is_own=True)


@dataclass(frozen=True)
class Pairs:
    pairs: list[LayerPair]
    """In the order in which the module runs them, and last the outputs."""
    only_in_module: list[str]
    only_in_source: list[str]


def paired(module: Tape, source: Tape, outputs: Mapping[str, str]) -> Pairs:
    """`outputs` has the source's key for those of the module's outputs that are to be compared."""
    index = _Index()
    (ours, our_ends), (theirs, their_ends) = layers_of(module), layers_of(source)
    divided = [
        _divide_fused(module, ours, theirs, index),
        _divide_fused(source, theirs, ours, index),
    ]
    if any(divided):
        (ours, our_ends), (theirs, their_ends) = layers_of(module), layers_of(source)

    holds = index.holders(ours, theirs)
    partners = _first_partners(ours, theirs, holds)
    ends = {our_ends[key]: their_ends[other] for key, other in outputs.items()}
    _mend_swaps(partners, ends)

    pairs = list(_with_folded_tails(partners, holds, index))
    pairs.sort(key=lambda pair: pair.module.ops[-1].place)
    covered = {op for pair in pairs for op in (*pair.module.ops, *pair.source.ops)}
    for key, other in outputs.items():
        ends_of_pair = replace(our_ends[key], name=key), replace(their_ends[other], name=other)
        pairs.append(LayerPair(*ends_of_pair, is_output=True))
    ours_left = (layer.name for layer in ours if layer.ops[0] not in covered)
    theirs_left = (layer.ops[0].layer for layer in theirs if layer.ops[0] not in covered)
    return Pairs(pairs, list(dict.fromkeys(ours_left)), list(dict.fromkeys(theirs_left)))


class _Index:
    """Looks layers up by their weights, each of which it reads once."""

    def __init__(self) -> None:
        self.fingerprint = cache(lambda weight: weights.fingerprint(value_of(weight)))
        self._directions = cache(weights.directions)

    def holders(
        self, layers: Iterable[TapedLayer], others: Sequence[TapedLayer]
    ) -> dict[TapedLayer, list[TapedLayer]]:
        """For each layer, the others with its values, or else with those times a scale."""
        by_kind = _by_kind(others)
        by_key: dict[Hashable, list[TapedLayer]] = defaultdict(list)
        for other in others:
            for key in self._keys(other):
                by_key[key].append(other)
        found = {}
        for layer in layers:
            equal = dict.fromkeys(other for key in self._keys(layer) for other in by_key[key])
            found[layer] = list(equal) or self._scaled(layer, by_kind[layer.kind])
        return found

    def are_equal(self, layer: TapedLayer, other: TapedLayer) -> bool:
        """Whether they have the same weights, biases of zeros aside."""
        one, two = (
            {found for found in map(self.fingerprint, each.weights) if found[1:] != (0, 0)}
            for each in (layer, other)
        )
        return one == two

    def _keys(self, layer: TapedLayer) -> list[Hashable]:
        prints = map(self.fingerprint, [layer.kernel] if layer.kernel else layer.weights)
        return [(layer.kind, found) for found in prints if found.is_telling]

    def _scaled(self, layer: TapedLayer, others: Sequence[TapedLayer]) -> list[TapedLayer]:
        if not (layer.kernel and others):
            return []
        own = self._directions(layer)
        return [other for other in others if weights.are_parallel(own, self._directions(other))]


def _by_kind(layers: Iterable[TapedLayer]) -> dict[Hashable, list[TapedLayer]]:
    grouped: dict[Hashable, list[TapedLayer]] = defaultdict(list)
    for layer in layers:
        grouped[layer.kind].append(layer)
    return grouped


def _divide_fused(
    tape: Tape, layers: Sequence[TapedLayer], others: Sequence[TapedLayer], index: _Index
) -> bool:
    """Make several ops of each dense layer whose rows are several of the others. True if any is."""
    known = {index.fingerprint(other.kernel) for other in others if other.kernel}
    is_any = False
    for layer in layers:
        op = layer.ops[0]
        if op.name != "linear" or not layer.kernel or index.fingerprint(layer.kernel) in known:
            continue
        for count in _PARTS:
            rows = value_of(layer.kernel).chunk(count)
            # One part that is wrong must not hide the layer.
            found = sum(weights.fingerprint(part) in known for part in rows)
            if layer.kernel.shape[0] % count == 0 and len(op.operands) == 1 and 2 * found > count:
                at = tape.ops.index(op)
                tape.ops[at:at] = _in_parts(op, count)
                is_any = True
                break
    return is_any


def _in_parts(op: Op, count: int) -> list[Op]:
    """The dense layers that it is made of. It becomes the op that joins their results."""

    def share(weight: Slot | None, at: int) -> Slot | None:
        if weight is None:
            return None
        part = value_of(weight).chunk(count)[at]
        return Slot(tuple(part.shape), tensor=part, name=weight.name)

    *lead, width = op.results[0].shape or (0,)
    parts = []
    for at in range(count):
        kwargs = op.kwargs | {key: share(op.kwargs[key], at) for key in ("weight", "bias")}
        part = replace(op, kwargs=kwargs, place=op.place - 1 + (at + 1) / (count + 1))
        part.results = [Slot((*lead, width // count), part, varies=True)]
        parts.append(part)
    op.name, op.function = REJOINED, torch.cat
    op.rewire(([part.results[0] for part in parts], -1), {})
    return parts


def _first_partners(
    ours: Sequence[TapedLayer],
    theirs: Sequence[TapedLayer],
    holds: Mapping[TapedLayer, Sequence[TapedLayer]],
) -> dict[TapedLayer, TapedLayer]:
    """Of the layers whose weights one holds, that in the most similar place.

    A layer whose weights nothing holds goes to the one that stands in its place.
    """
    held = {other for others in holds.values() for other in others}
    alike, unheld = _by_kind(theirs), _by_kind(other for other in theirs if other not in held)
    partners: dict[TapedLayer, TapedLayer] = {}
    taken: set[TapedLayer] = set()
    # A shared weight may leave one of its calls over, which only the second round sees.
    for candidates in (unheld, alike):
        for layer in [layer for layer in ours if layer not in partners]:
            likeness = partial(_likeness, _feeders_in_source(layer, partners))
            by_values, by_place = (
                max((other for other in others if other not in taken), key=likeness, default=None)
                for others in (holds[layer], candidates[layer.kind])
            )
            is_misplaced = likeness(by_values) < likeness(by_place) == 1
            has_only_a_place = not by_values and likeness(by_place) > 0
            if partner := by_place if is_misplaced or has_only_a_place else by_values:
                partners[layer] = partner
                taken.add(partner)
    return {layer: partners[layer] for layer in ours if layer in partners}


def _feeders_in_source(layer: TapedLayer, partners: Mapping[TapedLayer, TapedLayer]) -> set[_Place]:
    """What feeds its place in the source, as far as its feeders have partners."""
    return {one if isinstance(one, str) else partners.get(one, one) for one in layer.feeders}


def _likeness(feeders: set[_Place], other: TapedLayer | None) -> float:
    """From 0 to 1: the share of their feeders that two places have in common."""
    if other is None:
        return 0
    return len(feeders.intersection(other.feeders)) / len(feeders.union(other.feeders))


def _mend_swaps(
    partners: dict[TapedLayer, TapedLayer], ends: Mapping[TapedLayer, TapedLayer]
) -> None:
    """Exchange the partners of two layers wherever more of the flow then matches the source's."""
    edges: dict[_Place, set[tuple[_Place, TapedLayer]]] = defaultdict(set)
    for layer in [*partners, *ends]:
        for feeder in layer.feeders:
            if isinstance(feeder, str) or feeder in partners:
                edges[feeder].add((feeder, layer))
                edges[layer].add((feeder, layer))

    def broken(*layers: TapedLayer) -> int:
        return sum(
            (feeder if isinstance(feeder, str) else partners[feeder])
            not in (partners.get(reader) or ends[reader]).feeders
            for feeder, reader in set().union(*(edges[layer] for layer in layers))
        )

    for suspects in _by_kind(filter(broken, partners)).values():
        for one, other in combinations(suspects, 2):
            before, former = broken(one, other), {one: partners[one], other: partners[other]}
            partners |= {one: former[other], other: former[one]}
            if broken(one, other) >= before:
                partners |= former


def _with_folded_tails(
    partners: Mapping[TapedLayer, TapedLayer],
    holds: Mapping[TapedLayer, Sequence[TapedLayer]],
    index: _Index,
) -> Iterator[LayerPair]:
    """Where one side may have folded its tail, or moved a bias into it, the pair includes both."""
    folded: set[Op] = set()
    for layer, other in partners.items():
        if layer.ops[0] in folded or other.ops[0] in folded:
            continue
        is_own, is_equal = other in holds[layer], index.are_equal(layer, other)
        pair = LayerPair(layer, other, holds[layer], is_own, is_equal)
        has_one_tail = bool(layer.tail) != bool(other.tail)
        if (is_own or has_one_tail) and not is_equal:
            folded.update(layer.tail, other.tail)
            pair = replace(pair, module=layer.with_tail(), source=other.with_tail())
        yield pair
