"""Which free sizes of a graph are equal, or follow from each other.

The rules are those of `graph/shapes.py`, run with an unknown in place of each free size.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lightconv.graph import operations as ops
from lightconv.graph import shapes
from lightconv.graph.builder import LARGEST_SIZE
from lightconv.graph.model import MOST_NUMBERS, Node, Value
from lightconv.porting.lifting.polynomials import Polynomial, unknown

Size = int | Polynomial

_GIVEN_SIZES = {
    ops.Reshape: "shape",
    ops.Expand: "shape",
    ops.Tile: "repeats",
    ops.Interpolate: "size",
}
"""The setting that a second input fills in."""


class Sizes:
    def __init__(self) -> None:
        self._shapes: dict[Value, Sequence[Size | None]] = {}
        self._elements: dict[Value, Sequence[Size | None]] = {}

    def shape(self, value: Value) -> tuple[Size, ...] | None:
        """None if not even its rank is known."""
        if value.shape is None:
            return None
        return _merged(value.shape, self._shapes.get(value), (value, "axis"))

    def elements(self, value: Value) -> tuple[Size, ...] | None:
        """Those of a few whole numbers. None if there may be more, or they are fractions."""
        count = None if value.shape is None else shapes.product(value.shape)
        if count is None or count > MOST_NUMBERS:
            return None
        numbers = value.numbers or (None,) * count
        if len(numbers) != count or any(isinstance(number, float) for number in numbers):
            return None
        return _merged(numbers, self._elements.get(value), (value, "element"))

    def follow(self, node: Node) -> None:
        """Note what a new node's outputs have of its inputs. A size may turn out to be a number."""
        if not node.inputs:
            return
        with suppress(*shapes.UNSOUND):
            if isinstance(node.operation, ops.ConvTranspose) and len(node.inputs) > 1:
                self._follow_transposed(node, node.operation)
            elif any(None in (value.shape or ()) for value in node.outputs):
                self._follow_shapes(node)
        is_size = isinstance(node.operation, ops.Size)
        with suppress(*shapes.UNSOUND):
            if is_size or any(value in self._elements for value in node.inputs):
                self._follow_elements(node)

    def _follow_shapes(self, node: Node) -> None:
        given: list[Any] = list(map(self.shape, node.inputs))
        setting = _GIVEN_SIZES.get(type(node.operation))
        derived: Sequence[Any]
        if isinstance(node.operation, ops.Carried):
            derived = given
        elif setting and len(node.inputs) > 1:
            stated: Any = {setting: self.elements(node.inputs[1])}
            filled_in = replace(node, operation=replace(node.operation, **stated))
            derived = shapes.of_outputs(filled_in, given)
        else:
            derived = shapes.of_outputs(node, given)
        for value, shape in zip(node.outputs, derived, strict=False):
            if shape and value.shape and len(shape) == len(value.shape):
                self._shapes[value] = shape
                self._learn(value)

    def _follow_transposed(self, node: Node, window: ops.ConvTranspose) -> None:
        """Its result has the size that it is told, and not always the usual one."""
        usual, told = node.output.shape or (), self.elements(node.inputs[1])
        others = (0, 1 if window.channels_first else len(usual) - 1)
        node.output.shape = tuple(size if at in others else None for at, size in enumerate(usual))
        self._shapes[node.output] = told or ()
        self._learn(node.output)

    def _learn(self, value: Value) -> None:
        sizes = _numbers(self.shape(value) or ())
        value.shape = tuple(None if size is None or size < 0 else size for size in sizes)

    def _follow_elements(self, node: Node) -> None:
        if isinstance(node.operation, ops.Cast) and "int" not in str(node.operation.dtype):
            return
        stand_ins: list[Any] = [(self.shape(one), self.elements(one)) for one in node.inputs]
        given = [Value(shape, numbers=numbers) for shape, numbers in stand_ins]
        elements: Any = shapes.numbers(node.operation, given)
        if elements and len(elements) <= MOST_NUMBERS:
            self._elements[node.output] = elements
            node.output.numbers = _numbers(elements)


def _merged(
    known: Sequence[Any], derived: Sequence[Size | None] | None, name: object
) -> tuple[Size, ...]:
    """Each number that is known, or else what was derived, or else an unknown of its own."""
    if derived is None or len(derived) != len(known):
        derived = [None] * len(known)
    sizes: list[Any] = [derived[at] if size is None else size for at, size in enumerate(known)]
    return tuple(
        size if isinstance(size, Polynomial) or number_in(size) is not None else unknown((name, at))
        for at, size in enumerate(sizes)
    )


def number_in(size: Size | None) -> int | None:
    number = size.number if isinstance(size, Polynomial) else size
    return None if number is None or abs(number) >= LARGEST_SIZE else int(number)


def _numbers(sizes: Iterable[Size | None]) -> tuple[int | None, ...]:
    return tuple(map(number_in, sizes))
