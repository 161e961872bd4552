"""Replaying two tapes side by side, from pair to pair, while the module is fed the source's values.

The source runs as it is. Neither side holds more than what its later ops still read.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from lightconv.comparing.differences import Gap, layouts
from lightconv.comparing.functions import CONVOLUTIONS, NORMS
from lightconv.comparing.layers import TapedLayer
from lightconv.comparing.pairing import LayerPair
from lightconv.comparing.tape import Op, Replay, Slot, ancestors, evaluate, mapped, value_of

Values = dict[Slot, Tensor | None]
_NAME_TELLS = (*CONVOLUTIONS, *NORMS, "linear")
"""What these compute follows from their arguments alone."""


@dataclass
class Stop:
    """One network at one of its paired layers."""

    layer: TapedLayer
    replay: Replay
    values: Values
    """Those of the layer's inputs and outputs."""
    starts: Values
    """The inputs and outputs of earlier pairs, from which this one's inputs are computed."""

    @property
    def inputs(self) -> list[Tensor | None]:
        return [self.values[slot] for slot in self.layer.inputs]

    @property
    def given(self) -> Values:
        """Its inputs, from which the layer can be run again."""
        return {slot: self.values[slot] for slot in self.layer.inputs}

    @property
    def outputs(self) -> list[Tensor | None]:
        return [self.values[slot] for slot in self.layer.outputs]

    def finish(self) -> None:
        """Run the layer."""
        self.values |= {slot: self.replay.take(slot) for slot in self.layer.outputs}

    def put(self, slot: Slot, value: Tensor | None) -> None:
        if value is not None:
            self.values[slot] = self.replay.put(slot, value)

    def rerun(self, inputs: Sequence[Tensor | None]) -> None:
        """Go on as if the layer had been given these."""
        for slot, value in zip(self.layer.inputs, inputs, strict=False):
            self.put(slot, value)
        outputs = evaluate(self.layer.outputs, self.given)
        for slot, value in zip(self.layer.outputs, outputs, strict=True):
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
        needed = self.module.inputs[0], self.source.inputs[0], self.source.outputs[0]
        return all(value is not None for value in needed)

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
    module_side = _Side(ours, in_order, keeps_starts)
    source_side = _Side(theirs, _as_needed(theirs), keeps_starts)
    for pair in pairs:
        module, source = module_side.enter(pair.module), source_side.enter(pair.source)
        module.finish()
        if _is_same_call(module, source):  # Then one run serves both.
            source.values = dict(zip(pair.source.inputs, module.inputs, strict=True))
            results = map(Slot.protected, pair.module.outputs, module.outputs)
            source.replay.spare(pair.source.ops[0], list(results))
        source.finish()
        moment = Moment(pair, module, source)
        moment.lend_inputs()
        yield moment
        module_side.leave(module)
        source_side.leave(source)


def _is_same_call(module: Stop, source: Stop) -> bool:
    """Whether each layer is one op, with the same settings, weights and inputs, bit for bit."""
    if len(module.layer.ops) != 1 or len(source.layer.ops) != 1:
        return False
    (ours,), (theirs,) = module.layer.ops, source.layer.ops
    if ours.name != theirs.name or ours.name not in _NAME_TELLS or ours.args or theirs.args:
        return False
    settings = [
        {**mapped(op.kwargs, Slot, lambda slot: slot.varies), "momentum": None}
        for op in (ours, theirs)
    ]
    if settings[0] != settings[1]:
        return False
    each = (
        [stop.values[slot] if slot.varies else value_of(slot) for slot in op.reads]
        for stop, op in ((module, ours), (source, theirs))
    )
    return all(map(_is_identical, *each))


def _is_identical(one: Tensor | None, other: Tensor | None) -> bool:
    if one is None or other is None or (one.dtype, one.device) != (other.dtype, other.device):
        return False
    return one is other or bool(one.equal(other))


def _as_needed(layers: Sequence[TapedLayer]) -> list[Op]:
    ops: list[Op] = []
    computed: set[Slot] = set()
    for layer in layers:
        further = ancestors(layer.outputs, computed)
        computed.update(slot for op in further for slot in op.results)
        ops += further
    return ops


class _Side:
    """One network's replay. With `keeps_starts`, it also holds what later stops begin from."""

    def __init__(self, layers: Sequence[TapedLayer], ops: Sequence[Op], keeps_starts: bool) -> None:
        ends = [slot for layer in layers for slot in (*layer.inputs, *layer.outputs)]
        self._replay = Replay(ops, ends)
        self._starts = dict(zip(layers, _starts(layers), strict=True)) if keeps_starts else {}
        self._uses = Counter(slot for slots in self._starts.values() for slot in slots)
        self._kept: Values = {}

    def enter(self, layer: TapedLayer) -> Stop:
        """Run up to the layer."""
        inputs = {slot: slot.protected(self._replay.take(slot)) for slot in layer.inputs}
        starts = {slot: self._kept[slot] for slot in self._starts.get(layer, ())}
        return Stop(layer, self._replay, inputs, starts)

    def leave(self, stop: Stop) -> None:
        self._uses.subtract(stop.starts.keys())
        self._kept = {slot: value for slot, value in self._kept.items() if self._uses[slot]}
        for slot, value in stop.values.items():
            if self._uses[slot]:
                self._kept[slot] = slot.protected(value)


def _starts(layers: Sequence[TapedLayer]) -> Iterator[list[Slot]]:
    """For each, the ends of earlier ones from which its inputs are computed."""
    passed: set[Slot] = set()
    for layer in layers:
        read = [slot for op in ancestors(layer.inputs, passed) for slot in op.reads]
        yield [slot for slot in dict.fromkeys([*read, *layer.inputs]) if slot in passed]
        passed.update(layer.inputs, layer.outputs)
