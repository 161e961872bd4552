"""Causes that lie between two pairs, in ops without weights.

Values that both sides have are no cause. Of the others, one of the source's is grafted in place of
one of the module's. If the pair then agrees, the steps that led to those two are the difference.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, groupby, islice, product
from typing import NamedTuple

from torch import Tensor

from lightconv.comparing import functions
from lightconv.comparing.differences import layouts
from lightconv.comparing.lockstep import Stop, Values
from lightconv.comparing.pairing import LayerPair
from lightconv.comparing.tape import Op, Slot, ancestors, evaluate
from lightconv.comparing.trial import Cause, Trial
from lightconv.comparing.within import for_lone_norm, with_remedies
from lightconv.comparing.wording import op_text
from lightconv.core.text import quote

_MOST_STEPS = 48
"""How far back from a pair values are looked at."""
_MOST_GRAFTS = 400
_MOST_SHOWN = 10
_TOPICS: Mapping[str, tuple[Callable[[str], bool], Sequence[str]]] = {
    "pooling": (lambda name: "pool" in name or name in ("mean", "amax"), ["pad"]),
    "padding": (lambda name: name == "pad", []),
    "activation": (lambda name: name in functions.ACTIVATIONS, ["mul", "div"]),
    "resizing": (lambda name: name == "interpolate", []),
}
"""What to call a difference: which steps are of that kind, and which others may come with them."""


class PairEnd(NamedTuple):
    """What a slot is to an earlier pair: an input or an output."""

    pair: LayerPair
    is_output: bool


class Stretch:
    """One side's ops from the earlier pairs, or from the inputs, up to a pair."""

    def __init__(self, stop: Stop, ends: Mapping[Slot, PairEnd]) -> None:
        self.stop, self._ends = stop, ends
        self.ops = [op for op in ancestors(stop.layer.inputs, stop.starts) if op.operands]
        read = (slot for op in self.ops[-_MOST_STEPS:] for slot in op.operands)
        slots = list(dict.fromkeys([*read, *stop.layer.inputs]))
        values = zip(slots, evaluate(slots, stop.starts), strict=True)
        self.values: dict[Slot, Tensor] = {slot: one for slot, one in values if one is not None}
        self.shared: set[Slot] = set()
        """Those whose values the other side has too."""

    def is_start(self, slot: Slot) -> bool:
        return slot.op is None or slot in self.stop.starts

    def steps(self, slot: Slot) -> list[Op]:
        """The ops that compute it from shared values."""
        ops = ancestors([slot], self.shared.union(self.stop.starts))
        return [op for op in ops if op.operands and not functions.only_moves(op)]

    def moves(self, slot: Slot) -> list[Op]:
        """The moves that end in it."""
        if not slot.op or self.is_start(slot) or not functions.only_moves(slot.op):
            return []
        if slot.op.name == functions.REJOINED or not slot.op.operands:
            return []
        return [*self.moves(slot.op.operands[0]), slot.op]

    def origins(self, slot: Slot) -> list[Slot]:
        """The starts that it is computed from."""
        read = [one for op in ancestors([slot], self.stop.starts) for one in op.operands]
        return [one for one in dict.fromkeys([*read, slot]) if one.varies and self.is_start(one)]

    def name(self, slot: Slot) -> str:
        """What the source calls the latest value that it comes from."""
        origins = self.origins(slot)
        if not origins:
            return "a constant"
        origin = max(origins, key=lambda one: one.op.place if one.op else -1)
        if origin not in self._ends:
            return f"the input {quote(origin.name)}"
        pair, is_output = self._ends[origin]
        return quote(pair.layer) if is_output else f"the input of {quote(pair.layer)}"

    def text(self, ops: Sequence[Op]) -> str:
        """The steps in order, each with the source's layer that it is part of."""
        runs = []
        for layer, run in groupby(ops, key=lambda op: op.layer):
            *steps, last = dict.fromkeys(op_text(op, self.name) for op in run)
            runs += [*steps, f"{last} in {quote(layer)}" if layer else last]
        rest = f", and {len(runs) - _MOST_SHOWN} more steps" if len(runs) > _MOST_SHOWN else ""
        return ", then ".join(runs[:_MOST_SHOWN]) + rest if ops else "nothing there"


class Between:
    """The search for what differs before one pair."""

    def __init__(self, trial: Trial, ends: Mapping[Slot, PairEnd]) -> None:
        moment = trial.moment
        self._trial, self._ends = replace(trial, given=moment.module.starts), ends
        self._ours, self._theirs = Stretch(moment.module, ends), Stretch(moment.source, ends)
        for slot, other in product(self._ours.values, self._theirs.values):
            if trial.allowance.gap(self._ours.values[slot], self._theirs.values[other]).agrees:
                self._ours.shared.add(slot)
                self._theirs.shared.add(other)

    def shown(self) -> Cause | None:
        """A cause without which the pair agrees, or None."""
        return self._in_lone_norm() or self._exchanged_layers() or self._grafted()

    def unexplained(self) -> Cause:
        """What both sides do from the earlier pairs up to this one's outputs."""
        ours, theirs = (
            [op for op in (*side.ops, *side.stop.layer.ops) if not functions.only_moves(op)]
            for side in (self._ours, self._theirs)
        )
        start = self._theirs.name(self._theirs.stop.layer.inputs[0])
        sentence = f"No cause was shown. After {start} the {self._both(ours, theirs)}"
        return Cause(sentence, ops=[*ours, *theirs])

    def _is_output(self, slot: Slot) -> bool:
        return slot in self._ends and self._ends[slot].is_output

    def _agrees_with(self, values: Values) -> bool:
        return replace(self._trial, given={**self._trial.given, **values}).gap().agrees

    def _in_lone_norm(self) -> Cause | None:
        """A batch norm that the source has folded into the layer after it, as TFLite does."""
        norms = [op for op in self._ours.ops if op.name == "batch_norm" and op.weights]
        for remedy in (remedy for op in norms for remedy in for_lone_norm(op)):
            if with_remedies(self._trial, [remedy]).gap().agrees:
                return replace(remedy.cause, module=remedy.op.weights[0].name, ops=[remedy.op])
        return None

    def _exchanged_layers(self) -> Cause | None:
        """Two layers that are fed alike and feed this one, as attention's query and key do."""
        starts = self._ours.stop.starts
        outputs = list(filter(self._is_output, starts))
        outputs.sort(key=lambda slot: slot.op.place if slot.op else -1)
        for one, other in islice(combinations(outputs, 2), _MOST_GRAFTS):
            exchanged = {one: starts[other], other: starts[one]}
            if one.shape == other.shape and self._agrees_with(exchanged):
                return _misplaced(self._ends[one].pair, self._ends[other].pair)
        return None

    def _grafted(self) -> Cause | None:
        """The graft that takes the fewest steps to explain. Of equal ones, the latest."""
        ours, theirs = (
            {slot: len(side.steps(slot)) for slot in reversed(side.values)}
            for side in (self._ours, self._theirs)
        )
        candidates = sorted(product(ours, theirs), key=lambda two: ours[two[0]] + theirs[two[1]])
        grafts = (
            (slot, other, value)
            for slot, other in candidates
            for value in self._fitted(slot, other)
        )
        for slot, other, value in islice(grafts, _MOST_GRAFTS):
            if self._agrees_with({slot: value}):
                return self._cause(slot, other)
        return None

    def _fitted(self, slot: Slot, other: Slot) -> Iterator[Tensor]:
        """The source's value in each layout that might replace the module's."""
        own, value = self._ours.values[slot], self._theirs.values[other]
        value = value.to(own) if own.is_floating_point() else value.to(own.device)
        are_shared = self._are_shared(slot, other)
        if own.numel() != value.numel():
            yield from [value] if own.ndim == value.ndim and not are_shared else ()
            return
        # Of two values that both sides have, one can only be the other in another order.
        gap = self._trial.allowance.plain_gap
        if not are_shared or gap(own.flatten().sort().values, value.flatten().sort().values).agrees:
            every = layouts(value, own.shape)
            yield from (layout.contiguous() for layout in every if not gap(own, layout).agrees)

    def _are_shared(self, slot: Slot, other: Slot) -> bool:
        return slot in self._ours.shared and other in self._theirs.shared

    def _both(self, ours: Sequence[Op], theirs: Sequence[Op]) -> str:
        return (
            f"source does {self._theirs.text(theirs)}, and the module does {self._ours.text(ours)}."
        )

    def _cause(self, slot: Slot, other: Slot) -> Cause:
        ours, theirs = self._ours.steps(slot), self._theirs.steps(other)
        blamed = [*ours, *theirs]
        owner = next((op.weights[0].name for op in ours if op.weights), "")
        if not blamed:
            return self._cause_without_steps(slot, other)
        if not theirs and all(map(functions.is_training, ours)):
            sentence = (
                f"The {ours[0].name} before it is in training mode. Call eval() on the model, and "
                "give a function training=self.training."
            )
            return Cause(sentence, owner, ops=blamed)
        if _may_lie_in_moves(ours, theirs):
            both = self._both(_with_moves(self._ours, ours), _with_moves(self._theirs, theirs))
            return Cause(f"The {both}", owner, ops=blamed)
        origins = [*self._ours.origins(slot), *self._theirs.origins(other)]
        topic = _topic(blamed, follows_input=all(origin.op is None for origin in origins))
        opening = f"The {topic} differs: the" if topic else "The"
        return Cause(f"{opening} {self._both(ours, theirs)}", owner, ops=blamed)

    def _cause_without_steps(self, slot: Slot, other: Slot) -> Cause:
        """The two read different values, or the same ones in another order."""
        if not self._are_shared(slot, other):
            origins = [*self._ours.origins(slot), *self._theirs.origins(other)]
            pairs = [self._ends[one].pair for one in origins if self._is_output(one)]
            if self._trial.moment.pair.is_output and len(pairs) == 2:
                return _misplaced(*pairs)
            names = self._theirs.name(other), self._ours.name(slot)
            return Cause("The source reads {} there, and the module reads {}.".format(*names))
        ours, theirs = self._ours.moves(slot), self._theirs.moves(other)
        is_flattened = len(slot.shape) == 2 and any(len(op.operands[0].shape) > 2 for op in ours)
        topic = "Flatten order" if is_flattened else "order of the axes"
        return Cause(f"The {topic} differs: the {self._both(ours, theirs)}", ops=[*ours, *theirs])


def _may_lie_in_moves(ours: Sequence[Op], theirs: Sequence[Op]) -> bool:
    """Whether they are the same steps, which read other shapes or even have the same settings."""
    if [op.name for op in ours] != [op.name for op in theirs]:
        return False
    shapes = [[slot.shape for op in ops for slot in op.operands] for ops in (ours, theirs)]
    return shapes[0] != shapes[1] or list(map(op_text, ours)) == list(map(op_text, theirs))


def _with_moves(side: Stretch, ops: Sequence[Op]) -> list[Op]:
    """Also the moves before each."""
    moves = {move for op in ops for slot in op.operands for move in side.moves(slot)}
    return sorted({*moves, *ops}, key=lambda op: op.place)


def _topic(ops: Sequence[Op], *, follows_input: bool) -> str:
    only_scales = all(op.name in functions.ARITHMETIC and len(op.operands) == 1 for op in ops)
    if follows_input and only_scales:
        return "input's scale"
    for topic, (is_of_kind, companions) in _TOPICS.items():
        others = [op.name for op in ops if not is_of_kind(op.name)]
        if len(others) < len(ops) and set(others) <= set(companions):
            return topic
    return ""


def _misplaced(pair: LayerPair, other: LayerPair) -> Cause:
    return Cause(
        f"It holds the weights of {quote(pair.source.name)}, and its result goes where the source "
        f"has that of another layer, {quote(other.source.name)}. Their weights or their places "
        "are swapped.",
        module=pair.module.name,
        layer=other.layer,
    )
