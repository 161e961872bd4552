"""The layers of a tape: its ops that have weights, and what feeds each of them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from lightconv.comparing import functions
from lightconv.comparing.tape import Op, Slot, Tape, ancestors

_MOST_FEEDERS = 16
"""A residual stream is fed by every layer so far. The latest tell its place well enough."""


@dataclass(eq=False)
class TapedLayer:
    """One call of a layer. An output of the network is one that has no ops."""

    name: str
    ops: list[Op]
    inputs: list[Slot]
    outputs: list[Slot]
    tail: list[Op] = field(default_factory=list)
    """The ops after it that only scale and shift each channel, so they could be folded into it."""
    feeders: list[TapedLayer | str] = field(default_factory=list)
    """The nearest layers before it, those of a tail aside, and the names of such inputs."""

    @property
    def kernel(self) -> Slot | None:
        return kernel_of(self.ops[0]) if self.ops else None

    @property
    def weights(self) -> list[Slot]:
        return [weight for op in self.ops for weight in op.weights]

    @property
    def kind(self) -> tuple[object, ...]:
        """What two layers must share to stand for each other."""
        name = self.ops[0].name
        size = math.prod((self.kernel or self.weights[0]).shape)
        if name == functions.RECURRENT:
            return name, len(self.inputs[0].shape), size
        if self.kernel:
            return "kernel", size
        return "scale" if name in (*functions.NORMS, *functions.ARITHMETIC) else name, size

    def with_tail(self) -> TapedLayer:
        ops = [*self.ops, *self.tail]
        return TapedLayer(self.name, ops, self.inputs, ops[-1].results)


def kernel_of(op: Op) -> Slot | None:
    matrices = [weight for weight in op.weights if len(weight.shape) > 1]
    if op.name not in functions.OUTPUT_AXES or not matrices:
        return None
    return max(matrices, key=lambda weight: math.prod(weight.shape))


def layers_of(tape: Tape) -> tuple[list[TapedLayer], dict[str, TapedLayer]]:
    """Those that lead to the outputs, or to the failure, in running order. Then the outputs."""
    ends = {key: TapedLayer("", [], [slot], [slot]) for key, slot in tape.outputs.items()}
    ops = tape.ops if tape.failure else ancestors(tape.outputs.values())
    readers: dict[Slot, list[Op | None]] = defaultdict(list)
    for op in ops:
        for slot in op.operands:
            readers[slot].append(op)
    for slot in tape.outputs.values():
        readers[slot].append(None)

    layers: list[TapedLayer] = []
    taken: set[Op] = set()
    for op in ops:
        if op.weights and op.operands and op.results and op not in taken:
            layers.append(_layer_from(op, readers))
            taken.update(layers[-1].ops)
    _find_feeders(ops, layers, ends.values())
    return layers, ends


def _layer_from(first: Op, readers: Mapping[Slot, Sequence[Op | None]]) -> TapedLayer:
    """With the arithmetic after it that is its own, such as a bias which is added separately."""
    name = (kernel_of(first) or first.weights[0]).name
    ops, tail = [first], list(_scales_and_shifts(first, readers))
    has_bias = first.kwargs.get("bias") is not None
    for at, op in enumerate(tail):
        if functions.only_moves(op):
            continue
        is_bias = op.name == "add" and bool(op.weights) and not has_bias
        is_own = op.name in functions.ARITHMETIC and name in (one.name for one in op.weights)
        if not (is_bias or is_own):
            break
        ops, has_bias = [first, *tail[: at + 1]], has_bias or is_bias
    return TapedLayer(name, ops, first.operands, ops[-1].results, tail[len(ops) - 1 :])


def _scales_and_shifts(op: Op, readers: Mapping[Slot, Sequence[Op | None]]) -> Iterator[Op]:
    """Those that follow it in a row while nothing else reads, with any moves between them."""
    moves: list[Op] = []
    while len(op.results) == 1 and len(after := readers.get(op.results[0], ())) == 1 and after[0]:
        op = after[0]
        constants = [slot.shape for slot in op.reads if not slot.varies]
        are_vectors = all(math.prod(shape) == max(shape, default=1) for shape in constants)
        if len(op.operands) > 1:
            return
        if functions.only_moves(op):
            moves.append(op)
        elif op.name == "batch_norm" or (op.name in functions.ARITHMETIC and are_vectors):
            yield from [*moves, op]
            moves = []
        else:
            return


def _find_feeders(
    ops: Sequence[Op], layers: Sequence[TapedLayer], ends: Iterable[TapedLayer]
) -> None:
    """A tail is passed through, so that the feeders are the same whether or not it is folded."""
    tails = {op for layer in layers for op in layer.tail}
    sources = {layer.ops[0]: layer for layer in layers if layer.ops[0] not in tails}
    fed_by: dict[Slot, list[TapedLayer | str]] = {}

    def feeders(slots: Sequence[Slot]) -> list[TapedLayer | str]:
        found = {one for slot in slots for one in fed_by.get(slot, [slot.name])}
        return sorted(found, key=_turn)[-_MOST_FEEDERS:]

    for op in ops:
        own: list[TapedLayer | str] = [sources[op]] if op in sources else feeders(op.operands)
        fed_by |= dict.fromkeys(op.results, own)
    for layer in [*layers, *ends]:
        layer.feeders = feeders(layer.inputs)


def _turn(feeder: TapedLayer | str) -> tuple[float, str]:
    return (-1, feeder) if isinstance(feeder, str) else (feeder.ops[0].place, "")
