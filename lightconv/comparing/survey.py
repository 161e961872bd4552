"""One run of the module beside the source, which tells the pairs that agree as they are."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace

from lightconv.comparing.differences import Allowance, Gap, is_constant, worst
from lightconv.comparing.functions import only_moves
from lightconv.comparing.lockstep import in_lockstep
from lightconv.comparing.pairing import LayerPair, Pairs, paired
from lightconv.comparing.result import ComparedLayer
from lightconv.comparing.tape import Op, Slot, Tape, ancestors

Orders = Sequence[Sequence[str]]
"""The keys of the source's outputs, in each order in which a right module might return them."""
_MOST_RUNS = 6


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

    @property
    def score(self) -> tuple[int, bool, int]:
        """How well the module took its inputs."""
        agreeing = sum(after.agrees for _, after in self.gaps.values())
        return agreeing, self.module.failure is None, len(self.module.ops)

    @property
    def differing(self) -> list[LayerPair]:
        return [pair for pair, (_, after) in self.gaps.items() if not after.agrees]

    @property
    def do_outputs_agree(self) -> bool:
        ends = [after for pair, (_, after) in self.gaps.items() if pair.is_output]
        return bool(ends) and worst(ends).agrees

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
        survey = replace(self, gaps={}, settled=set())
        is_astray = False
        for moment in in_lockstep(self.pairs.pairs):
            if not moment.is_comparable:
                continue
            pair, module, source = moment.pair, moment.module, moment.source
            before = self.allowance.gap(module.inputs[0], source.inputs[0])
            if pair.module.inputs[0] in mended and not before.agrees:
                module.rerun([before.expected])
            gaps = self.allowance.gaps(module.outputs, source.outputs)
            after = worst(gaps)
            is_astray |= not after.agrees
            is_telling = not (is_astray and is_constant(source.inputs[0]))
            if is_telling and not pair.is_output:  # A softmax hides much.
                survey.settled.update(pair.module.inputs[:1] * before.agrees)
                survey.settled.update(pair.module.outputs * after.agrees)
            if after.agrees or pair.module.outputs[0] in mended:
                moment.feed_outputs(gaps)
            survey.gaps[pair] = before._replace(expected=None), after._replace(expected=None)
        return survey

    def harmless(self) -> list[LayerPair]:
        """Pairs that differ, though each way from them leads to a later pair that agrees.

        The module may have its channels in another order there, or a bias in another layer. After
        a true mistake everything differs, so those are mended in turn to see the pairs beyond.
        """
        unswapped = replace(self.pairs, pairs=[pair.by_values() for pair in self.pairs.pairs])
        start = replace(self, pairs=unswapped)
        survey = self if unswapped == self.pairs else start.run()
        mended: set[Slot] = set()
        harmless: list[LayerPair] = []
        for _ in range(_MOST_RUNS):
            felt = survey._felt(mended)
            astray = [one for one in survey.differing if one.module.outputs[0] not in mended]
            astray = [pair for pair in astray if not pair.is_output]
            harmless += [pair for pair in astray if pair.module.ops[-1] not in felt]
            mistaken = [pair for pair in astray if pair not in harmless]
            if all(pair.is_equal for pair in mistaken):
                break
            first, *others = mistaken
            is_before = not survey.gaps[first][0].agrees and first.module.inputs[0] not in mended
            mended.add(first.module.inputs[0] if is_before else first.module.outputs[0])
            mended.update(pair.module.outputs[0] for pair in others if pair.is_equal)
            survey = start.run(mended)
        return [pair for pair in self.pairs.pairs if pair in harmless and self._may_be_right(pair)]

    def _felt(self, mended: Iterable[Slot]) -> set[Op]:
        """The module's ops from which a difference reaches an output, a failure or a mending."""
        ends = [*self.module.outputs.values(), *mended]
        if self.module.failure:
            ends += [slot for op in self.module.ops[-1:] for slot in op.results]
        return set(ancestors(ends, self.settled))

    def _may_be_right(self, pair: LayerPair) -> bool:
        """Another kernel needs a later layer that makes up for it. Else these inputs hide it."""
        if pair.is_own or not pair.module.kernel:
            return True
        later = self.pairs.pairs[self.pairs.pairs.index(pair) + 1 :]
        return not all(other.is_equal for other in later)


def surveyed(module: Tape, source: Tape, allowance: Allowance, orders: Orders) -> Survey:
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
        results = dict(zip(theirs, source.results, strict=True))
        gaps = allowance.gaps(module.results, [results[key] for key in order])
        ends = zip(module.outputs.values(), map(source.outputs.get, order), strict=True)
        unlike = sum(_last_step(one) != _last_step(other) for one, other in ends)
        return sum(not gap.agrees for gap in gaps), unlike, sum(gap.largest for gap in gaps)

    if len(ours) == len(theirs) and all(key[:1].isdigit() for key in ours):
        return dict(zip(ours, min(orders, key=misfit) if orders[1:] else theirs, strict=True))
    distances = [
        (allowance.gap(found, expected).largest, at, other)
        for at, found in enumerate(module.results)
        for other, expected in enumerate(source.results)
    ]
    found: dict[str, str] = {}
    for _, at, other in sorted(distances):
        if ours[at] not in found and theirs[other] not in found.values():
            found[ours[at]] = theirs[other]
    return found


def _last_step(slot: Slot | None) -> str:
    while slot and slot.op and only_moves(slot.op) and slot.op.operands:
        slot = slot.op.operands[0]
    return slot.op.name if slot and slot.op else ""
