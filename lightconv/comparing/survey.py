"""One run of the module beside the source, which tells the pairs that agree as they are."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace

from lightconv.comparing.differences import NO_FIT, Allowance, Gap, is_constant, worst
from lightconv.comparing.functions import only_moves
from lightconv.comparing.lockstep import in_lockstep
from lightconv.comparing.pairing import LayerPair, Pairs, paired
from lightconv.comparing.recording import StandIns
from lightconv.comparing.result import ComparedLayer
from lightconv.comparing.tape import Slot, Tape

Orders = Sequence[Sequence[str]]
"""The keys of the source's outputs, in each order in which a right module might return them."""


@dataclass(frozen=True)
class Survey:
    module: Tape
    source: Tape
    allowance: Allowance
    pairs: Pairs
    outputs: dict[str, str]
    """The source's key for each of the module's outputs that it has too."""
    gaps: dict[LayerPair, tuple[Gap, Gap]] = field(default_factory=dict)
    """Those of the inputs and of the outputs, for each pair that has values on both sides."""
    settled: set[Slot] = field(default_factory=set)
    """The module's values that agree, and not merely because they are all zero."""
    unchecked: set[Slot] = field(default_factory=set)
    """Its inputs of pairs for which one side had no values of its own."""
    has_stand_ins: bool = False
    """Whether the module only ran to its end with zeros for some results."""

    @property
    def score(self) -> tuple[int, bool, int, int]:
        """How well the module took its inputs."""
        agreeing = sum(after.agrees for _, after in self.gaps.values())
        unmoved = sum(before.agrees_unmoved for before, _ in self.gaps.values())
        return agreeing, self.module.failure is None, unmoved, len(self.module.ops)

    @property
    def differing(self) -> list[LayerPair]:
        return [pair for pair, (_, after) in self.gaps.items() if not after.agrees]

    @property
    def agrees_at_both_ends(self) -> bool:
        """Then the module has taken its inputs as it should."""
        ends = [after for pair, (_, after) in self.gaps.items() if pair.is_output]
        return bool(ends) and worst([*ends, next(iter(self.gaps.values()))[1]]).agrees

    def first_misshapen(self) -> StandIns:
        """The first op whose result has a wrong shape, with the right one."""
        for pair, (_, after) in self.gaps.items():
            ours, theirs = pair.module.outputs, pair.source.outputs
            is_plain = pair.module.ops and pair.are_alike and len(ours) == len(theirs) == 1
            if is_plain and after.largest == math.inf and ours[0].shape != theirs[0].shape:
                op = pair.module.ops[-1]
                return {(op.place, op.name): theirs[0].shape}
        return {}

    def layers(self) -> list[ComparedLayer]:
        """Those that agree."""
        return [
            compared(pair, before, after)
            for pair, (before, after) in self.gaps.items()
            if after.agrees and not pair.is_output
        ]

    def run(self, mended: Container[Slot] = ()) -> Survey:
        """The module goes on with the source's values where they agree, or are to be `mended`.

        So no rounding adds up.
        """
        survey = replace(self, gaps={}, settled=set(), unchecked=set())
        is_astray = False
        for moment in in_lockstep(self.pairs.pairs):
            if not moment.is_comparable:
                continue
            pair, module, source = moment.pair, moment.module, moment.source
            before = self.allowance.gap(module.inputs[0], source.inputs[0])
            if pair.module.inputs[0] in mended and not before.agrees:
                module.rerun([before.expected])
            gaps = self.allowance.gaps(module.outputs, source.outputs, before)
            after = worst(gaps)
            is_astray |= not after.agrees
            is_telling = not (is_astray and is_constant(source.inputs[0]))
            if moment.is_lent:
                survey.unchecked.add(pair.module.inputs[0])
                before = NO_FIT
            elif is_telling and not pair.is_output:  # A softmax hides much.
                survey.settled.update(pair.module.inputs[:1] * before.agrees)
                survey.settled.update(pair.module.outputs * after.agrees)
            if after.agrees or pair.module.outputs[0] in mended:
                moment.feed_outputs(gaps)
            survey.gaps[pair] = before._replace(expected=None), after._replace(expected=None)
        return survey


def surveyed(module: Tape, source: Tape, *, allowance: Allowance, orders: Orders) -> Survey:
    outputs = _same_outputs(module, source, allowance, orders)
    return Survey(module, source, allowance, paired(module, source, outputs), outputs).run()


def compared(pair: LayerPair, before: Gap, after: Gap) -> ComparedLayer:
    """For a pair whose outputs agree with no help, whatever the form of its inputs."""
    return ComparedLayer(
        layer=pair.layer,
        module=pair.module.name,
        input_difference=before.largest if before.agrees else None,
        output_difference=after.largest,
        agrees=True,
    )


def _same_outputs(
    module: Tape, source: Tape, allowance: Allowance, orders: Orders
) -> dict[str, str]:
    """By their keys, or else by their places. If neither tells, the nearest values decide."""
    ours, theirs = list(module.outputs), list(source.outputs)
    if not any(key.isdigit() for key in ours) and set(theirs) <= set(ours):
        return {key: key for key in theirs}

    def misfit(order: Sequence[str]) -> tuple[int, int, float]:
        gaps = allowance.gaps([*module.results.values()], [source.results[key] for key in order])
        ends = zip(module.outputs.values(), map(source.outputs.get, order), strict=True)
        unlike = sum(_last_step(one) != _last_step(other) for one, other in ends)
        return sum(not gap.agrees for gap in gaps), unlike, sum(gap.largest for gap in gaps)

    if len(ours) == len(theirs) and all(key[:1].isdigit() for key in ours):
        return dict(zip(ours, min(orders, key=misfit) if orders[1:] else theirs, strict=True))
    distances = {
        (key, other): allowance.gap(found, expected).largest
        for key, found in module.results.items()
        for other, expected in source.results.items()
    }
    nearest: dict[str, str] = {}
    for key, other in sorted(distances, key=distances.__getitem__):
        if key not in nearest and other not in nearest.values():
            nearest[key] = other
    return nearest


def _last_step(slot: Slot | None) -> str:
    while slot and slot.op and only_moves(slot.op) and slot.op.operands:
        slot = slot.op.operands[0]
    return slot.op.name if slot and slot.op else ""
