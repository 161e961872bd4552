"""A second run, in which each pair gets the source's inputs, and each difference gets its cause."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from lightconv.comparing.between import Between, PairEnd
from lightconv.comparing.differences import (
    Allowance,
    Gap,
    is_rounding,
    jittered,
    layouts,
    worst,
)
from lightconv.comparing.lockstep import Moment, in_lockstep
from lightconv.comparing.pairing import LayerPair
from lightconv.comparing.result import ComparedLayer, Divergence
from lightconv.comparing.survey import compared
from lightconv.comparing.tape import Slot, evaluate
from lightconv.comparing.trial import Cause, Trial
from lightconv.comparing.within import Remedy, remedies_within, unexplained_within, with_remedies


class Diagnosis:
    """Its `divergences` are in the module's order, and none follows from an earlier one."""

    def __init__(
        self, pairs: Sequence[LayerPair], harmless: Mapping[LayerPair, bool], allowance: Allowance
    ) -> None:
        """Of the `harmless` pairs, only the inputs are compared, and only where that is True."""
        self._allowance = allowance
        self._ends: dict[Slot, PairEnd] = {}
        self._blamed = {op for pair in harmless for op in (*pair.module.ops, *pair.source.ops)}
        """The ops that need no further mention."""
        pairs = [pair for pair in pairs if harmless.get(pair, True)]
        pairs = [pair.inputs_only() if pair in harmless else pair for pair in pairs]
        self.divergences: list[Divergence] = []
        self.layers: list[ComparedLayer] = []
        for moment in in_lockstep(pairs, keeps_starts=True):
            if moment.is_comparable:
                self._examine(moment)
            for layer in (moment.pair.module, moment.pair.source):
                for slot in layer.inputs:
                    self._ends.setdefault(slot, PairEnd(moment.pair, is_output=False))
                for slot in layer.outputs:
                    self._ends.setdefault(slot, PairEnd(moment.pair, is_output=True))

    def _examine(self, moment: Moment) -> None:
        """Note how the pair compares, and let the module go on with the source's values."""
        module, source = moment.module, moment.source
        before = self._allowance.gap(module.inputs[0], source.inputs[0])
        gaps = self._allowance.gaps(module.outputs, source.outputs, before)
        if worst(gaps).agrees or _is_only_rounding(moment, gaps):
            layer = compared(moment.pair, before, worst(gaps))
            moment.feed_outputs(gaps)
        else:
            layer = self._explain(moment, before, gaps)
        if moment.pair.module.ops:
            self.layers.append(replace(layer, input_difference=None) if moment.is_lent else layer)

    def _explain(self, moment: Moment, closest: Gap, gaps: Sequence[Gap]) -> ComparedLayer:
        """For a pair whose outputs differ by `gaps`. `closest` is the gap of its inputs."""
        module, source, pair = moment.module, moment.source, moment.pair
        own = Trial(moment, self._allowance, module.given)
        fed, after = _fed(own)
        inputs = {
            slot: self._allowance.plain_gap(own.given[slot], fed.given[slot]) for slot in own.given
        }
        before = worst(list(inputs.values()))
        # A shortcut may have read an earlier pair's input before that was mended.
        is_consequence = self.divergences and replace(own, given=module.starts).gap().agrees
        found = [] if is_consequence else list(self._causes(own, fed, before, after))
        self.divergences += found

        if gaps[0].expected is None:  # It may be its own inputs that have the wrong shape.
            fitting = self._allowance.gaps(fed.outputs(), source.outputs, closest)
            gaps = [gap._replace(largest=math.inf) for gap in fitting]
        if after.agrees or any(divergence.place == "before" for divergence in found):
            for slot, gap in inputs.items():
                module.put(slot, gap.expected)
        moment.feed_outputs(gaps)
        return ComparedLayer(
            layer=pair.layer,
            module=pair.module.name,
            input_difference=before.largest,
            output_difference=after.largest,
            agrees=not found,
        )

    def _causes(self, own: Trial, fed: Trial, before: Gap, after: Gap) -> Iterator[Divergence]:
        """`after` is the gap of the outputs when the inputs are the same."""
        pair = own.moment.pair
        if not pair.module.ops:
            yield from self._between(own, before, "output" if pair.is_output else "before")
            return
        if after.agrees:
            yield from () if before.agrees else self._between(own, before, "before")
            return
        if remedies := remedies_within(own):
            yield from self._within(own, remedies)
        elif before.agrees:
            yield from self._new(pair, "in", after, unexplained_within(pair))
        else:
            yield from self._when_both_differ(own, fed, before, after)

    def _when_both_differ(
        self, own: Trial, fed: Trial, before: Gap, after: Gap
    ) -> Iterator[Divergence]:
        """The inputs differ, and the source's inputs do not make the outputs agree."""
        pair, between = own.moment.pair, Between(own, self._ends)
        if cause := between.shown():
            # The layer takes its inputs in a form of its own, as after another Flatten.
            yield from self._new(pair, "before", before, cause)
        elif remedies := remedies_within(fed):
            yield from self._between(with_remedies(own, remedies), before, "before")
            yield from self._within(fed, remedies)
        elif pair.are_alike and pair.is_equal:
            up_to_inputs = replace(own, moment=own.moment.inputs_only())
            yield from self._between(up_to_inputs, before, "before")
            yield from self._new(pair, "in", after, unexplained_within(pair))
        else:
            yield from self._new(pair, "around", own.gap(), between.unexplained())

    def _within(self, trial: Trial, remedies: Sequence[Remedy]) -> Iterator[Divergence]:
        """Each with the difference that it makes alone."""
        for remedy in remedies:
            gap = with_remedies(trial, [other for other in remedies if other is not remedy]).gap()
            yield from self._new(trial.moment.pair, "in", gap, remedy.cause)

    def _between(self, trial: Trial, gap: Gap, place: str) -> Iterator[Divergence]:
        between = Between(trial, self._ends)
        return self._new(trial.moment.pair, place, gap, between.shown() or between.unexplained())

    def _new(self, pair: LayerPair, place: str, gap: Gap, cause: Cause) -> Iterator[Divergence]:
        """Nothing if the same steps were to blame for an earlier pair, which they also feed."""
        if cause.ops and self._blamed.issuperset(cause.ops):
            return
        self._blamed.update(cause.ops)
        yield Divergence(
            layer=cause.layer or pair.layer,
            module=cause.module or ("" if pair.is_output else pair.module.name),
            place=place,
            difference=gap.largest,
            cause=cause.sentence,
        )


def _is_only_rounding(moment: Moment, gaps: Sequence[Gap]) -> bool:
    """Terms that cancel, or values that are quantized, make much of little."""
    source = moment.source
    disturbed = evaluate(source.layer.outputs, source.starts, disturb=jittered)
    each = zip(moment.module.outputs, gaps, source.outputs, disturbed, strict=False)
    return all(gap.agrees or is_rounding(found, gap, *theirs) for found, gap, *theirs in each)


def _fed(own: Trial) -> tuple[Trial, Gap]:
    """The trial with the source's inputs, in a layout with which it agrees or else the closest."""
    module, source = own.moment.module, own.moment.source
    gaps = own.allowance.gaps(module.inputs, source.inputs)
    given = dict(own.given)
    for slot, gap in zip(module.layer.inputs, gaps, strict=False):
        if gap.expected is not None and given[slot] is not None:
            given[slot] = gap.expected.to(given[slot])

    first, ours, theirs = module.layer.inputs[0], module.inputs[0], source.inputs[0]
    assert ours is not None
    assert theirs is not None
    closest = theirs if gaps[0].expected is None else gaps[0].expected
    tried = []
    for value in (closest, *layouts(theirs, ours.shape)):
        trial = replace(own, given={**given, first: value.to(ours)})
        tried.append((trial, trial.gap()))
        if tried[-1][1].agrees:
            return tried[-1]
    return tried[0]
