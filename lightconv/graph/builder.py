"""Making a graph node by node. Each value knows at once its shape and the tensor that it is."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from lightconv.graph import operations as ops
from lightconv.graph import shapes
from lightconv.graph.model import (
    MOST_NUMBERS,
    Constant,
    Dims,
    Form,
    Graph,
    ModelCall,
    Node,
    Numbers,
    Stored,
    Value,
    Weight,
)

Key = TypeVar("Key", bound=Hashable)

INPUTS_FOR_A_NODE = 16
"""In a graph's size, so many inputs count as a further node."""

LARGEST_SIZE = 1 << 48
_NOT_REPEATABLE = (ops.Einsum, ops.Slice, ops.Arange)
"""They cannot be hashed, or their results depend on more than their inputs' shapes."""
_NO_WEIGHTS: Mapping[str, Weight] = {}


class Builder:
    """Nothing that a file claims makes it raise: a shape that does not follow stays unknown.

    `count` is told the number of values so far, and may raise to stop a graph that is too large.
    `follow` sees each new node.
    """

    def __init__(
        self, count: Callable[[int], None], follow: Callable[[Node], None] | None = None
    ) -> None:
        self.nodes: list[Node] = []
        self.model: ModelCall | None = None
        """The nested model whose nodes are being added."""
        self._count, self._follow = count, follow
        self._values = 0
        self._settled: dict[Hashable, tuple[Sequence[Dims | None], ops.Operation]] = {}
        self._shared: dict[Hashable, Dims] = {}

    def input(self, name: str, shape: Dims | None = None, dtype: str | None = None) -> Value:
        return self.add(name, ops.Input(dtype=dtype), [], recorded=[shape]).output

    def add(
        self,
        name: str,
        operation: ops.Operation,
        inputs: Sequence[Value],
        *,
        weights: Mapping[str, Weight] | None = None,
        recorded: Sequence[Dims | None] = (),
        activation: ops.Activation | None = None,
        time_dims: int = 0,
        unread: Mapping[str, object] | None = None,
        keywords: tuple[str, ...] = (),
    ) -> Node:
        """Append a node. `recorded` has the shapes that the file states for its outputs."""
        node = Node(name, operation, list(inputs), [], weights or _NO_WEIGHTS)
        node.activation, node.time_dims, node.unread = activation, time_dims, unread or None
        node.keywords, node.model = keywords, self.model
        self.nodes.append(node)
        for value in inputs:
            value.readers.append(node)
        inferred = self._inferred(node, recorded[0] if recorded else None)
        self.output(node, max(len(inferred), len(recorded), 1) - 1)
        for told in (inferred, recorded):
            for value, shape in zip(node.outputs, told, strict=False):
                self.learn(value, shape)
        if activation and activation.function == "glu":
            node.output.shape = shapes.halved(node.output.shape, -1)
        if inputs and activation is None:
            _pass_on(node)
        if self._follow:
            self._follow(node)
        return node

    def control(self, name: str, step: str, *inputs: Value) -> Value:
        """Append one step of the loop or the branch that is called `name`."""
        return self.add(f"{name}/{step}", ops.Control(step), inputs).output

    def output(self, node: Node, index: int) -> Value:
        """Any output of a node. Only its readers may show how many it has."""
        lacking = index + 1 - len(node.outputs)
        if lacking > 0:
            self._values += lacking
            self._count(self._values)
            node.outputs += [Value(None, node) for _ in range(lacking)]
        return node.outputs[index]

    def learn(self, value: Value, shape: Dims | None) -> None:
        """Take the sizes that `shape` tells, over those that were inferred."""
        if shape is None or len(shape) > MOST_NUMBERS or shape == value.shape:
            return
        if value.shape is None and shape in self._shared:
            value.shape = self._shared[shape]
            return
        known = value.shape if value.shape and len(value.shape) == len(shape) else shape
        sizes = (old if new is None else new for old, new in zip(known, shape, strict=True))
        sound = tuple(size if _is_size(size) else None for size in sizes)
        value.shape = self._shared.setdefault(sound, sound)  # A large graph has few shapes.

    def _inferred(self, node: Node, recorded: Dims | None) -> Sequence[Dims | None]:
        """A large graph repeats few operations, so each is settled once and then shared."""
        given = tuple(value.shape for value in node.inputs)
        is_repeatable = None not in given and not isinstance(node.operation, _NOT_REPEATABLE)
        key = (node.operation, given, node.time_dims, recorded) if is_repeatable else None
        try:
            if key is None or key not in self._settled:
                self._settled[key] = _infer(node, recorded), node.operation
            inferred, node.operation = self._settled[key]
        except shapes.UNSOUND:
            return ()
        return inferred

    def graph(self, outputs: Iterable[Value], inputs: Sequence[Value] = ()) -> Graph:
        return Graph(self.nodes, list(outputs), inputs=inputs)


def constant(shape: tuple[int, ...] | None, numbers: Numbers | None, name: str = "") -> Value:
    """A value that no node computes. With a `name`, it is that weight of the source."""
    stored = Stored(name, shape) if name and shape is not None else None
    return Value(shape=shape, numbers=numbers, stored=stored)


def literal(shape: tuple[int, ...], numbers: Numbers, dtype: str) -> Value:
    """A constant whose elements a config spells out."""
    return Value(shape=shape, numbers=numbers, constant=Constant(dtype))


def in_running_order(keys: Iterable[Key], needs: Callable[[Key], Iterable[Key]]) -> Iterator[Key]:
    """`keys` in their order, except that each comes after those of them that it needs.

    In a circle, the key at which it was entered comes last.
    """
    waiting = dict.fromkeys(keys)
    for start in list(waiting):
        pending = [(start, False)]
        while pending:
            key, is_ready = pending.pop()
            if is_ready:
                yield key
            elif key in waiting:
                del waiting[key]
                pending.append((key, True))
                pending += [(other, False) for other in needs(key) if other in waiting][::-1]


def _is_size(size: object) -> bool:
    return isinstance(size, int) and 0 <= size < LARGEST_SIZE


def _infer(node: Node, recorded: Dims | None) -> Sequence[Dims | None]:
    """Settle the node's operation, and return the shapes of its outputs."""
    if not node.inputs:
        return ()
    steps = slice(1, 1 + node.time_dims)
    given = [value.shape for value in node.positional or node.inputs]
    time = (given[0] or ())[steps]
    if node.time_dims:
        given = [shape and (shape[0], *shape[steps.stop :]) for shape in given]
    if isinstance(node.operation, ops.Window):
        given[0] = given[0] or (None,) * (len(node.operation.stride) + 2)
        time = time or (None,) * node.time_dims
    elif isinstance(node.operation, ops.Recurrent) and not (node.operation.conv or node.time_dims):
        given[0] = given[0] or (None, None, None)
    if given[0]:
        node.operation = shapes.settled(node.operation, given[0], recorded)
    inferred = shapes.of_outputs(node, given)
    return [shape and (shape[0], *time, *shape[1:]) for shape in inferred] if time else inferred


def _pass_on(node: Node) -> None:
    """Let the outputs know the numbers and the stored tensor that they come from."""
    if isinstance(node.operation, ops.Size) or any(value.numbers for value in node.inputs):
        with suppress(*shapes.UNSOUND):
            numbers = shapes.numbers(node.operation, node.inputs) or ()
            is_small = all(abs(number or 0) < LARGEST_SIZE for number in numbers)
            node.output.numbers = numbers if is_small and 0 < len(numbers) <= MOST_NUMBERS else None
    stored = node.inputs[0].stored
    change = stored and _change_of_form(node)
    if stored is None or change is None:
        return
    if Form.SAME in (stored.form, change):
        form = change if stored.form is Form.SAME else stored.form
    elif stored.form is change is Form.TRANSPOSED:
        form = Form.SAME
    else:
        form = Form.CUT if Form.CUT in (stored.form, change) else Form.REARRANGED
    is_rounded = stored.is_rounded or isinstance(node.operation, ops.FakeQuantize)
    for value in node.outputs:
        value.stored = stored._replace(form=form, is_rounded=is_rounded)


def _change_of_form(node: Node) -> Form | None:
    """The form in which a node gives its first input back, or None if it computes with it."""
    match node.operation:
        case ops.Cast(dtype=str(dtype)) if "float" not in dtype:
            return None
        case ops.Identity() | ops.Cast() | ops.FakeQuantize() | ops.Control("enter" | "switch"):
            return Form.SAME
        case ops.Unsqueeze(dim=None | 0 | 1):  # A Conv1D is run as a Conv2D of height 1.
            return Form.SAME
        case ops.Permute(dims=dims) if list(dims) == sorted(dims):
            return Form.SAME
        case ops.Permute(dims=(1, 0)):
            return Form.TRANSPOSED
        case ops.Reshape() if node.output.shape == node.inputs[0].shape:
            return Form.SAME
        case ops.Reshape() | ops.Permute() | ops.Unsqueeze():
            return Form.REARRANGED
        case ops.Split() | ops.Slice() | ops.Squeeze() | ops.Unbind():
            return Form.CUT
    return None
