"""Loops that run recurrent cells over a sequence. Any other becomes one node that has no twin."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from lightconv.core.expression import Unfit
from lightconv.graph import operations as ops
from lightconv.graph.builder import Builder, literal
from lightconv.graph.model import Node, Use, Value
from lightconv.graph.shapes import UNSOUND
from lightconv.porting.lifting.cells import Cell, Cells
from lightconv.porting.lifting.constants import Constants
from lightconv.porting.lifting.formulas import (
    SPREAD,
    become,
    beside_number,
    is_filled,
    number_of,
    operands_of,
)
from lightconv.porting.lifting.sizes import Size, Sizes, number_in

_OF_ONE_STEP = (ops.Dropout, ops.Matmul, ops.AddBias, ops.Activation)
"""What TF1's wrappers add before and after a cell. Each can take all steps at once."""
_DEEPEST = 16


class _Mask(NamedTuple):
    """Which steps count: those that a sequence of truths marks, or the first of each sample."""

    value: Value
    is_lengths: bool


def lift_loop(
    loop: Node, needed: Collection[Value], builder: Builder, constants: Constants, sizes: Sizes
) -> dict[Value, Value]:
    """What takes the place of each of its outputs that is `needed`, made with `builder`."""
    lifter = _Lifter(loop, builder, constants, sizes)
    try:
        return lifter.results([value for value in loop.outputs if value in needed])
    except (Unfit, *UNSOUND):
        become(loop, ops.Unknown("loop"), *lifter.taken())
        return {}


class _Lifter:
    """Its methods raise Unfit where the loop is not what they look for."""

    def __init__(self, loop: Node, builder: Builder, constants: Constants, sizes: Sizes) -> None:
        self._loop, self._builder, self._constants, self._sizes = loop, builder, constants, sizes
        count = len(loop.inputs) // 3
        starts, currents, followings = (loop.inputs[at * count :][:count] for at in range(3))
        self._starts = dict(zip(currents, starts, strict=True))
        self._followings = dict(zip(currents, followings, strict=True))
        self._currents = dict(zip(loop.outputs, currents, strict=False))
        self._within = _depending_on(currents, loop)
        self._counters = set(filter(self._counts_from_zero, currents))
        self._news = dict(self._followings)
        """Each variable's value after a step that counts."""
        self._masks: dict[Value, _Mask] = {}
        """Those of the variables that stay as they are at any other step."""
        for current, following in self._followings.items():
            mask, new, old = self._unmasked(following)
            if mask and old is current:
                self._masks[current], self._news[current] = mask, new
        self._cells = Cells(constants, self._news)
        self._layers: dict[Value, Node] = {}
        """By the new value of its first state."""
        self._lasts: dict[Value, Value] = {}
        self._length: Size | None = None
        self._mask: _Mask | None = None

    def taken(self) -> list[Value]:
        """All that it reads from outside, numbers aside."""
        nodes = filter(None, dict.fromkeys(value.node for value in self._within))
        read = dict.fromkeys(value for node in nodes for value in node.inputs)
        outside = (value for value in read if value not in self._within)
        tensors = (value for value in outside if not operands_of(value, "empty_list"))
        return [value for value in tensors if number_of(value) is None]

    def results(self, outputs: list[Value]) -> dict[Value, Value]:
        currents = sorted(map(self._currents.__getitem__, outputs), key=self._counters.__contains__)
        results = {current: self._last(current) for current in currents}
        if not (self._layers and self._goes_to_the_end(self._loop.inputs[-1])):
            raise Unfit("it may stop early")
        return {output: results[self._currents[output]] for output in outputs}

    def _counts_from_zero(self, current: Value) -> bool:
        is_incremented = beside_number(self._followings[current], "add") == (current, 1)
        return is_incremented and number_of(self._starts[current]) == 0

    def _add(self, operation: ops.Operation, *inputs: Value) -> Value:
        return self._builder.add(self._loop.name, operation, inputs).output

    def _swapped(self, sequence: Value) -> Value:
        """With its steps first, if its batch was, and the other way round."""
        return self._add(ops.Permute(dims=(1, 0, *range(2, sequence.rank or 0))), sequence)

    def _last(self, current: Value) -> Value:
        """What a variable holds in the end."""
        if current in self._counters:
            if not self._layers or (self._mask and self._mask.is_lengths):
                raise Unfit("its steps are not those of a sequence")
            return self._count(next(iter(self._layers.values())).output)
        if operands := operands_of(self._followings[current], "set_item"):
            return self._listed(current, *operands)
        for state in [current, *self._news]:
            if current not in self._lasts and self._cells.giving(state):
                self._steps(self._news[state])
        return self._lasts[current]

    def _count(self, steps: Value) -> Value:
        return self._add(ops.Slice(index=(1,)), self._add(ops.Size(), steps))

    def _listed(self, current: Value, listed: Value, place: Value, item: Value) -> Value:
        """A list gets each step's output in its place, or has one place that each overwrites."""
        steps = self._swapped(self._outputs(item))
        (length,) = operands_of(self._starts[current], "empty_list")
        stated = self._sizes.elements(length)
        if listed is current and place in self._counters and stated == (self._length,):
            return steps
        if listed is current and number_of(place) == 0 and stated == (1,):
            return self._add(ops.Stack(dim=0), self._add(ops.Slice(index=(-1,)), steps))
        raise Unfit("it fills the list in another way")

    def _outputs(self, item: Value) -> Value:
        """A step that is masked gives zeros, or the output before it."""
        mask, new, old = self._unmasked(item)
        steps = self._steps(new)
        if mask != self._mask:
            raise Unfit("it masks its outputs and its states differently")
        if mask is None or old is None:
            return steps
        if is_filled(old, 0):
            counts = self._add(ops.Unsqueeze(dim=2), self._truths(steps))
            return self._add(ops.Elementwise("mul"), steps, counts)
        is_layers = new in self._layers and self._news.get(old) is new
        if is_layers and self._masks.get(old) == mask and is_filled(self._starts[old], 0):
            return steps
        raise Unfit("a masked step gives something else")

    def _steps(self, value: Value, depth: int = 0) -> Value:
        """What a value of one step is at all of them, with the batch first."""
        if value in self._layers:
            return self._layers[value].output
        if depth > _DEEPEST:
            raise Unfit("it has too many cells")
        if sequence := self._sequence(value):
            length, *_ = self._sizes.shape(sequence) or ()
            if self._length not in (None, length):
                raise Unfit("its sequences may differ in length")
            self._length = length
            return self._swapped(sequence)
        states = (state for state, new in self._news.items() if new is value)
        if cell := next(filter(None, map(self._cells.giving, states)), None):
            return self._layer(value, cell, depth)
        node = value.node
        if not (node and isinstance(node.operation, _OF_ONE_STEP) and _is_of_rows(node)):
            raise Unfit("it is no cell's output")
        x, *others = node.inputs
        if not self._within.keys().isdisjoint(others):
            raise Unfit("it joins two values of a step")
        inputs = [self._steps(x, depth + 1), *others]
        if inputs[0].rank != 3:
            raise Unfit("it is of a feature map")
        return self._builder.add(node.name, node.operation, inputs, weights=node.weights).output

    def _layer(self, value: Value, cell: Cell, depth: int) -> Value:
        x = self._steps(cell.x, depth + 1)
        masks = set(map(self._masks.get, cell.states))
        if len(masks) > 1 or (self._layers and masks != {self._mask}):
            raise Unfit("its states are not masked alike")
        self._mask = masks.pop()
        starts = [self._starts[state] for state in cell.states]
        given = [] if all(is_filled(start, 0) for start in starts) else starts
        truths = [self._truths(x)] if self._mask else []
        layer = self._layers[value] = self._builder.add(
            self._loop.name,
            replace(cell.operation, return_sequences=True, return_state=True),
            [x, *given, *truths],
            weights={
                part: self._constants.weight(tensor, Use.LSTM)
                for part, tensor in cell.weights.items()
            },
            keywords=("mask",) * len(truths),
        )
        self._lasts |= zip(cell.states, layer.outputs[1:], strict=True)
        return layer.output

    def _sequence(self, item: Value) -> Value | None:
        """The value from which each step takes this item, if there is one."""
        match operands_of(item, "index_select"):
            case [whole, place] if item.node and item.node.operation == ops.IndexSelect(dim=0):
                if place in self._counters and whole not in self._within and (whole.rank or 0) >= 3:
                    return whole
        return None

    # Masks.

    def _unmasked(self, value: Value) -> tuple[_Mask | None, Value, Value | None]:
        """Its mask, what it is at a step that counts, and what at any other."""
        match operands_of(value, "where"):
            case [condition, if_true, if_false]:
                for _ in range(_DEEPEST):
                    condition = next(iter(operands_of(condition, *SPREAD)), condition)
                truths = self._sequence(condition)
                if truths and truths.rank == 3 and truths.size(-1) == 1:
                    return _Mask(truths, is_lengths=False), if_true, if_false
                match operands_of(condition, "ge"):
                    case [time, lengths] if time in self._counters and lengths not in self._within:
                        return _Mask(lengths, is_lengths=True), if_false, if_true
        return None, value, None

    def _truths(self, steps: Value) -> Value:
        """The mask, with a row for each sample."""
        assert self._mask is not None
        if not self._mask.is_lengths:
            return self._swapped(self._add(ops.Squeeze(dims=(2,)), self._mask.value))
        zero, one = (literal((), (number,), "int32") for number in (0, 1))
        times = self._add(ops.Arange(), zero, self._count(steps), one)
        lengths = self._add(ops.Reshape(shape=(-1, 1)), self._mask.value)
        return self._add(ops.Elementwise("lt"), times, lengths)

    # The number of steps.

    def _goes_to_the_end(self, condition: Value, depth: int = 0) -> bool:
        if (both := operands_of(condition, "logical_and")) and depth < _DEEPEST:
            return all(self._goes_to_the_end(one, depth + 1) for one in both)
        time, bound = operands_of(condition, "lt")
        return time in self._counters and self._is_enough(bound, depth)

    def _is_enough(self, bound: Value, depth: int) -> bool:
        """Whether so many steps leave out none that counts. More than there are would fail."""
        if bound in self._within or depth > _DEEPEST:
            return False
        for stated in self._sizes.elements(bound) or ():
            if (surplus := number_in(stated - (self._length or 0))) is not None:
                return surplus >= 0
        if self._mask and operands_of(bound, "amax") == [self._mask.value]:
            return self._mask.is_lengths
        is_enough = partial(self._is_enough, depth=depth + 1)
        if lesser := operands_of(bound, "minimum"):
            return all(map(is_enough, lesser))
        return any(map(is_enough, operands_of(bound, "maximum")))


def _is_of_rows(node: Node) -> bool:
    """Whether it does the same with a further axis before its last."""
    settings = ("noise_shape", "transposes_input", "channels_first")
    is_last = getattr(node.operation, "dim", None) in (None, -1)
    return is_last and not any(getattr(node.operation, name, None) for name in settings)


def _depending_on(currents: list[Value], loop: Node) -> dict[Value, None]:
    """The values that may differ from step to step."""
    found = dict.fromkeys(currents)
    pending = list(currents)
    while pending:
        for reader in pending.pop().readers:
            new = [] if reader is loop else [one for one in reader.outputs if one not in found]
            found |= dict.fromkeys(new)
            pending += new
    return found
