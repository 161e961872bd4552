"""Replaying two tapes side by side, from pair to pair, while the module is fed the source's values.

The source runs as it is. Neither side holds more than what its later ops still read.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor

from lightconv.comparing.differences import Gap, layouts
from lightconv.comparing.layers import TapedLayer
from lightconv.comparing.pairing import LayerPair
from lightconv.comparing.tape import Op, Replay, Slot, ancestors, evaluate

Values = dict[Slot, Tensor | None]


@dataclass
class Stop:
    """One network at one of its paired layers."""

    layer: TapedLayer
    replay: Replay
    values: Values
    """Those of the layer's inputs and outputs."""
    starts: Values = field(default_factory=dict)
    """The inputs and outputs of earlier pairs, from which this one's inputs are computed."""

    @property
    def inputs(self) -> list[Tensor | None]:
        return [self.values[slot] for slot in self.layer.inputs]

    @property
    def outputs(self) -> list[Tensor | None]:
        return [self.values[slot] for slot in self.layer.outputs]

    def put(self, slot: Slot, value: Tensor | None) -> None:
        if value is not None:
            self.values[slot] = self.replay.put(slot, value)

    def rerun(self, inputs: Sequence[Tensor | None]) -> None:
        """Go on as if the layer had been given these."""
        for slot, value in zip(self.layer.inputs, inputs, strict=False):
            self.put(slot, value)
        given = {slot: self.values[slot] for slot in self.layer.inputs}
        for slot, value in zip(
            self.layer.outputs, evaluate(self.layer.outputs, given), strict=True
        ):
            self.put(slot, value)


@dataclass
class Moment:
    """Both networks at one pair."""

    pair: LayerPair
    module: Stop
    source: Stop
    is_lent: bool = False
    """Whether one side has the other's inputs, so that those were not compared."""

    @property
    def is_comparable(self) -> bool:
        return self.module.inputs[0] is not None and self.source.outputs[0] is not None

    def feed_outputs(self, gaps: Sequence[Gap]) -> None:
        """Let the module go on with the source's outputs, as their gaps lay them out."""
        slots = self.module.layer.outputs
        for slot, gap, value in zip(slots, gaps, self.source.outputs, strict=False):
            if gap.expected is None and self.pair.are_alike:
                self.module.put(slot, value)
            elif gap.largest:
                self.module.put(slot, gap.expected)

    def inputs_only(self) -> Moment:
        pair = self.pair.inputs_only()
        module, source = (
            replace(self.module, layer=pair.module),
            replace(self.source, layer=pair.source),
        )
        return Moment(pair, module, source)

    def lend_inputs(self) -> None:
        """Where one side has lost its way, as after a layer with no twin, use the other's."""
        for lost, other in ((self.source, self.module), (self.module, self.source)):
            if lost.inputs[0] is None and other.inputs[0] is not None and lost.layer.ops:
                fitting = layouts(other.inputs[0], lost.layer.inputs[0].shape)
                self.is_lent = True
                lost.rerun([other.inputs[0] if self.pair.are_alike else next(fitting, None)])


def in_lockstep(pairs: Sequence[LayerPair], *, keeps_starts: bool = False) -> Iterator[Moment]:
    """Each pair with its values. What the caller puts into a `Stop` is what later ops read."""
    ours, theirs = [pair.module for pair in pairs], [pair.source for pair in pairs]
    # The module may write in place, so its ops keep their order. The source's follow suit.
    in_order = sorted(_as_needed(ours), key=lambda op: op.place)
    stops = _stops(ours, in_order, keeps_starts), _stops(theirs, _as_needed(theirs), keeps_starts)
    for pair, module, source in zip(pairs, *stops, strict=True):
        moment = Moment(pair, module, source)
        moment.lend_inputs()
        yield moment


def _as_needed(layers: Sequence[TapedLayer]) -> list[Op]:
    ops: list[Op] = []
    computed: set[Slot] = set()
    for layer in layers:
        further = ancestors(layer.outputs, computed)
        computed.update(slot for op in further for slot in op.results)
        ops += further
    return ops


def _stops(layers: Sequence[TapedLayer], ops: Sequence[Op], keeps_starts: bool) -> Iterator[Stop]:
    replay = Replay(ops, [slot for layer in layers for slot in (*layer.inputs, *layer.outputs)])
    starts = list(_starts(layers)) if keeps_starts else [[] for _ in layers]
    uses = Counter(slot for slots in starts for slot in slots)
    kept: Values = {}
    for layer, own in zip(layers, starts, strict=True):
        values = {slot: _safe(slot, replay.take(slot)) for slot in layer.inputs}
        values |= {slot: replay.take(slot) for slot in layer.outputs}
        yield Stop(layer, replay, values, {slot: kept[slot] for slot in own})
        uses.subtract(own)
        kept = {slot: value for slot, value in kept.items() if uses[slot]}
        kept |= {slot: _safe(slot, value) for slot, value in values.items() if uses[slot]}


def _safe(slot: Slot, value: Tensor | None) -> Tensor | None:
    return value.clone() if value is not None and slot.is_overwritten else value


def _starts(layers: Sequence[TapedLayer]) -> Iterator[list[Slot]]:
    """For each, the ends of earlier ones from which its inputs are computed."""
    passed: set[Slot] = set()
    for layer in layers:
        read = [slot for op in ancestors(layer.inputs, passed) for slot in op.reads]
        yield [slot for slot in dict.fromkeys([*read, *layer.inputs]) if slot in passed]
        passed.update(layer.inputs, layer.outputs)
