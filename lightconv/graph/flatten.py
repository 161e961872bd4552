"""Which layers take a convolution's feature map flat, so that their weights follow its order.

TensorFlow keeps a map's channels last and PyTorch first, so the two flatten it differently.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from lightconv.graph import operations as ops
from lightconv.graph.model import Graph, Node, Segment, Value
from lightconv.graph.shapes import KEEP_SHAPE, UNSOUND, product

_MOST_SEGMENTS = 1024


class _Order(Enum):
    """How a value's elements lie, compared with those of its PyTorch twin."""

    PLAIN = auto()
    """Alike, and no weight went into it, as with an input or a dropout's mask."""
    LEARNED = auto()
    """Alike, and weights went into it."""
    MAP = auto()
    """A feature map, whose channels are last here and first there."""
    FRAMES = auto()
    """A sequence of such maps."""
    FLAT = auto()
    """Its last axis holds such maps, flattened."""
    UNKNOWN = auto()


class _Run(NamedTuple):
    """A part of a flat axis. Its length may be known only to the layer that takes it."""

    length: int | None
    channels: int


class _State(NamedTuple):
    order: _Order
    runs: tuple[_Run, ...] = ()


_PLAIN, _LEARNED, _MAP, _FRAMES, _, _UNKNOWN = map(_State, _Order)
_ALIKE = {_PLAIN, _LEARNED}
_MIX_FEATURES = (ops.Linear, ops.Matmul, ops.Einsum, ops.Embedding, ops.MultiheadAttention)
_KEEP_AXES = (ops.Pad, ops.Interpolate, ops.Blocks, ops.Tile, ops.Split, ops.GroupNorm)
_RESHAPES = (ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze)


class FeatureMaps:
    """Follows every feature map of a graph, once."""

    def __init__(self, graph: Graph) -> None:
        self._states: dict[Node, _State] = {}
        for node in graph.nodes:
            try:
                self._states[node] = _after(node, list(map(self._state, node.inputs)))
            except UNSOUND:
                self._states[node] = _UNKNOWN

    def taken_by(self, node: Node, features: int | None) -> tuple[Segment, ...] | None:
        """What the `features` of a node's first input are made of.

        It is empty if they hold no map whose order could matter, and None if that is unknown.
        """
        state = self._state(node.inputs[0]) if node.inputs else _UNKNOWN
        if isinstance(node.operation, ops.Unknown | ops.Matmul):
            return None  # Its weights may meet anything.
        if state.order is not _Order.FLAT:
            return None if state is _UNKNOWN else ()
        if isinstance(node.operation, ops.GroupNorm) or features is None:
            return None
        lengths = [run.length for run in state.runs]
        rest = features - sum(filter(None, lengths))
        if lengths.count(None) > 1 or rest < 0 or (rest and None not in lengths):
            return None
        segments = []
        for length, channels in state.runs:
            positions, odd = divmod(rest if length is None else length, channels)
            if odd:
                return None
            is_a_map = positions > 1 and channels > 1
            segments.append(
                Segment(positions, channels) if is_a_map else Segment(1, positions * channels)
            )
        return tuple(segments) if any(segment.positions > 1 for segment in segments) else ()

    def _state(self, value: Value) -> _State:
        if value.node:
            return self._states[value.node]
        return _LEARNED if value.stored and product(value.stored.shape) != 1 else _PLAIN


def _after(node: Node, inputs: Sequence[_State]) -> _State:
    """The state of a node's outputs."""
    operation = node.operation
    match operation:
        case ops.Window(channels_first=True) | ops.Recurrent(conv=ops.Conv(channels_first=True)):
            return _LEARNED
        case ops.Window():
            return _FRAMES if node.time_dims else _MAP
        case ops.Recurrent(conv=ops.Conv()):
            return _FRAMES if operation.return_sequences else _MAP
        case ops.Unknown(is_opaque=True):
            return _UNKNOWN
        case ops.Size():
            return _PLAIN
    if isinstance(operation, (*_MIX_FEATURES, ops.Recurrent)):
        return _LEARNED
    if _ALIKE.issuperset(inputs):
        if isinstance(operation, ops.Flatten) and operation.moves_channels_last:
            return _flattened(node, node.inputs[0].size(1))
        return _LEARNED if node.weights or _LEARNED in inputs else _PLAIN

    if isinstance(operation, ops.Cat):
        return _joined(node, inputs, operation.dim)
    if isinstance(operation, _RESHAPES):
        return _reshaped(node, inputs[0])
    if isinstance(operation, _KEEP_AXES):
        return _UNKNOWN if inputs[0].order is _Order.FLAT else inputs[0]
    if isinstance(operation, (*KEEP_SHAPE, ops.Elementwise, ops.Control)):
        return _combined(node, inputs)
    if isinstance(operation, ops.Reduce | ops.Permute | ops.Slice):
        return _rearranged(node, inputs[0])
    return _UNKNOWN


def _combined(node: Node, inputs: Sequence[_State]) -> _State:
    for state in (_FRAMES, _MAP):  # What meets a map is laid out as one.
        if state in inputs:
            return state
    # A value for each element of a flat map ties down their order, unless it is a mere mask.
    others = {
        state
        for state, value in zip(inputs, node.inputs, strict=True)
        if state is not _PLAIN or _is_input_of_features(value)
    }
    is_bare_bias = isinstance(node.operation, ops.AddBias)
    return others.pop() if len(others) == 1 and not is_bare_bias else _UNKNOWN


def _is_input_of_features(value: Value) -> bool:
    is_input = value.node is not None and isinstance(value.node.operation, ops.Input)
    return is_input and (value.size(-1) or 1) > 1


def _joined(node: Node, inputs: Sequence[_State], dim: int | None) -> _State:
    if _MAP in inputs or _FRAMES in inputs:
        return _combined(node, inputs)
    if _UNKNOWN in inputs or dim is None:
        return _UNKNOWN
    if dim not in (-1, (node.output.rank or 2) - 1):
        return inputs[0] if len(set(inputs)) == 1 else _UNKNOWN
    runs: list[_Run] = []
    for state, value in zip(inputs, node.inputs, strict=True):
        runs += state.runs or [_Run(value.size(-1), 1)]
    return _State(_Order.FLAT, tuple(runs)) if len(runs) <= _MOST_SEGMENTS else _UNKNOWN


def _reshaped(node: Node, state: _State) -> _State:
    given, result = node.inputs[0], node.output
    channels, length = given.size(-1), result.size(-1)
    if state.order is _Order.FLAT:
        stays = channels == length or (
            result.rank == 2 == given.rank and None in (channels, length)
        )
        return state if stays else _UNKNOWN
    if state not in (_MAP, _FRAMES):
        return state
    if isinstance(node.operation, ops.Flatten) and node.operation.moves_channels_last:
        return _UNKNOWN
    if channels and length == channels and (result.rank or 0) > 2:
        adds_time = given.rank == 4 and result.rank == 5 and isinstance(node.operation, ops.Reshape)
        return _FRAMES if adds_time or (state is _FRAMES and given.rank == result.rank) else _MAP
    if state is _FRAMES and not node.time_dims:
        frame = product((given.shape or (None,))[2:])
        if length is None or frame is None or length > frame:
            return _UNKNOWN
    return _flattened(node, channels)


def _flattened(node: Node, channels: int | None) -> _State:
    """The state of a map with so many channels, once they share the last axis with positions."""
    given, result = node.inputs[0], node.output
    length = result.size(-1)
    if length is None and result.rank is None and given.shape:
        length = product(given.shape[1:])
    if channels == 1 or (channels and channels == length) or given.rank == 2:
        return _LEARNED
    if not channels or (length and length % channels):
        return _UNKNOWN
    return _State(_Order.FLAT, (_Run(length, channels),))


def _rearranged(node: Node, state: _State) -> _State:
    """A twin spells out a move of the channels, and then has the source's order."""
    given, result = node.inputs[0], node.output
    if given.rank is None or result.rank is None or state is _UNKNOWN:
        return _UNKNOWN
    last = given.rank - 1
    match node.operation:
        case ops.Permute(dims=dims):
            keeps_last = dims[-1] in (-1, last)
        case ops.Reduce(dims=dims):
            keeps_last = {-1, last}.isdisjoint(dims or ())
        case ops.Slice(index=index):
            reaches_last = ... in index or sum(entry is not None for entry in index) > last
            is_whole = index[-1] in (..., slice(None))
            keeps_last = not reaches_last or is_whole or (state is _MAP and result.rank > last)
    if state.order is _Order.FLAT:
        return state if keeps_last else _UNKNOWN
    has_positions = any(size != 1 for size in (result.shape or ())[1:-1])
    return state if keeps_last and has_positions else _LEARNED
