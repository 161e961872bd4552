"""Following the feature maps of convolutions to the dense layers that take them flat.

A format describes each operation as a `Step`. In the shapes here, the batch axis is left out and
a size that is unknown is 0.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from math import prod
from typing import Generic, NamedTuple, TypeVar

from lightconv.core.layout import Shape

Key = TypeVar("Key", bound=Hashable)
"""Whatever a format knows a value by."""


class Order(Enum):
    """What is known of the order of a value's elements."""

    PLAIN = auto()
    """Neither a convolution nor a weight went into it, as with an input or a dropout's mask."""
    LEARNED = auto()
    """Weights went into it, and it is the same in every framework."""
    CHANNELS_LAST = auto()
    CHANNELS_FIRST = auto()
    FLATTENED = auto()
    """A channels-last map whose axes were joined."""
    UNKNOWN = auto()


class Action(Enum):
    """What an operation does to the order of its inputs."""

    ELEMENTWISE = auto()
    POOL = auto()
    RESHAPE = auto()
    ADD_AXIS = auto()
    REDUCE = auto()
    CONCATENATE = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Step(Generic[Key]):
    """The operation that gives one value."""

    action: Action | Order
    """An order, if the result has that one whatever the inputs are."""
    inputs: Sequence[Key] = ()
    shape: Shape = ()
    """Of the result, and empty if not even its rank is known."""
    axes: Sequence[int] = ()
    """Those that it adds, joins along or removes. The batch axis is 0."""


class _Value(NamedTuple):
    order: Order
    shape: Shape = ()
    """Of the channels-last map that it is, or that it was flattened from."""


_UNKNOWN, _LEARNED, _PLAIN = _Value(Order.UNKNOWN), _Value(Order.LEARNED), _Value(Order.PLAIN)
_NO_MAPS = {Order.PLAIN, Order.LEARNED}


class FeatureMaps(Generic[Key]):
    """Asks for the step of a value only if it is needed, and only once."""

    def __init__(self, step_of: Callable[[Key], Step[Key]]) -> None:
        self._step_of = step_of
        self._values: dict[Key, _Value] = {}

    def behind(self, key: Key) -> Shape | None:
        """The channels-last map in a value. It is empty if there is none, and None if unknown."""
        pending: list[tuple[Key, Step[Key] | None]] = [(key, None)]
        while pending:
            current, step = pending.pop()
            if step:
                self._values[current] = _result(step, [self._values[at] for at in step.inputs])
            elif current not in self._values:
                self._values[current] = _PLAIN  # The way back of a loop brings nothing new.
                step = self._step_of(current)
                pending += [(current, step), *((source, None) for source in step.inputs)]
        value = self._values[key]
        return None if value.order is Order.UNKNOWN else value.shape


def flattened(feature_map: Shape | None, inputs: int) -> Shape | None:
    """`Role.flattened` for a dense layer with so many inputs, from the map that is behind them."""
    if not feature_map:
        return feature_map
    channels = feature_map[-1]
    if channels in (1, inputs):
        return ()
    if prod(feature_map) == inputs:
        return feature_map
    if not channels or inputs % channels or prod(feature_map) % max(inputs, 1):
        return None
    return (inputs // channels, channels)


def _result(step: Step[Key], inputs: Sequence[_Value]) -> _Value:
    if isinstance(step.action, Order):
        return _Value(step.action, step.shape if step.action is Order.CHANNELS_LAST else ())
    orders = {value.order for value in inputs}
    if step.action is Action.POOL:
        is_map = orders == {Order.CHANNELS_LAST}
        channels = step.shape[-1] or (inputs[0].shape[-1] if is_map else 0)
        return _Value(Order.CHANNELS_LAST, (*step.shape[:-1], channels))
    if orders <= _NO_MAPS:
        return _LEARNED if Order.LEARNED in orders else _PLAIN
    match step.action:
        case Action.ELEMENTWISE:
            return _combined(step, inputs)
        case Action.CONCATENATE if Order.CHANNELS_LAST in orders:
            return _concatenated(step, [value.shape or (0,) for value in inputs])
        case Action.RESHAPE | Action.ADD_AXIS:
            return _reshaped(step, inputs[0])
        case Action.REDUCE:
            return _reduced(step, inputs[0])
    return _UNKNOWN


def _combined(step: Step[Key], inputs: Sequence[_Value]) -> _Value:
    orders = {value.order for value in inputs}
    maps = [value.shape for value in inputs if value.order is Order.CHANNELS_LAST]
    if maps:
        channels = max(shape[-1] for shape in maps)
        if channels == 1 and (Order.UNKNOWN in orders or not all(shape[-1] for shape in maps)):
            channels = 0  # It may be broadcast.
        return _map(step, (*[0] * (len(maps[0]) - 1), channels))
    if Order.CHANNELS_FIRST in orders:
        return _Value(Order.CHANNELS_FIRST)
    # A weight for each element of a flat map, such as a batch norm's, ties down their order.
    others = {value for value in inputs if value != _PLAIN}
    return others.pop() if len(others) == 1 else _UNKNOWN


def _concatenated(step: Step[Key], shapes: Sequence[Shape]) -> _Value:
    rank = max(map(len, shapes))
    channels = [shape[-1] for shape in shapes]
    joins_channels = list(step.axes) in ([-1], [rank]) and all(channels)
    return _map(step, (*[0] * (rank - 1), sum(channels) if joins_channels else 0))


def _reshaped(step: Step[Key], value: _Value) -> _Value:
    if value.order is Order.CHANNELS_FIRST:
        return _LEARNED if len(step.shape) == 1 else value
    if value.order is not Order.CHANNELS_LAST:
        return value
    *positions, channels = value.shape
    if len(step.shape) > 1 and step.shape[-1] == channels > 0:
        return _map(step, value.shape)
    adds_a_position = any(axis < -1 or 0 < axis <= len(value.shape) for axis in step.axes)
    if step.action is Action.ADD_AXIS and adds_a_position:
        return _map(step, (*positions, 0, channels))
    is_in_one_order = prod(positions) == 1 or channels == 1
    return _LEARNED if is_in_one_order else _Value(Order.FLATTENED, value.shape)


def _reduced(step: Step[Key], value: _Value) -> _Value:
    """What is left of a map has no order to tell if it has only positions, or only channels."""
    if value.order is Order.FLATTENED:
        return _UNKNOWN
    if step.shape and sum(size != 1 for size in step.shape) <= 1:
        return _LEARNED
    if value.order is not Order.CHANNELS_LAST:
        return _LEARNED if len(step.axes) > 1 else value
    if not step.axes:
        return _map(step, ()) if step.shape[-1:] == value.shape[-1:] else _UNKNOWN
    rank = len(value.shape)
    removed = {axis % (rank + 1) for axis in step.axes}
    left = tuple(size for axis, size in enumerate(value.shape, 1) if axis not in removed)
    return _LEARNED if rank in removed or len(left) == 1 else _map(step, left)


def _map(step: Step[Key], inferred: Shape) -> _Value:
    """A channels-last map, of the recorded shape if that tells its channels."""
    return _Value(Order.CHANNELS_LAST, step.shape if any(step.shape[-1:]) else inferred)
