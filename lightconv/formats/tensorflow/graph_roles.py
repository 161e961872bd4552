"""The roles of a graph's weights, found by following each one to the operations that read it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from lightconv.core.layout import Shape
from lightconv.core.role import Role, Use
from lightconv.core.tensor import Tensor
from lightconv.core.text import decode_name
from lightconv.formats.operators import feature_maps
from lightconv.formats.operators.feature_maps import FeatureMaps
from lightconv.formats.tensorflow import graph_cells, graph_readers
from lightconv.formats.tensorflow.graph_nodes import Body, Function, GraphFile, Node
from lightconv.formats.tensorflow.graph_steps import TELLING_OPS, Steps
from lightconv.formats.tensorflow.wire import Field

Readings = list[Role]
"""What the readers of one value make of it.

A role without a use has the settings that hold if the value is the `kernel` of a Keras cell.
"""

# These give their first input back, in the same layout.
_CARRIERS = {"Identity", "ReadVariableOp", "DisableCopyOnRead", "Snapshot", "StopGradient", "Cast"}
_CARRIERS |= {"Enter", "RefEnter", "Switch", "RefSwitch", "Dequantize", "QuantizeAndDequantizeV2"}
_CARRIERS |= {f"FakeQuantWithMinMax{kind}" for kind in ("Args", "Vars", "VarsPerChannel")}
_CALLS = {
    **dict.fromkeys(["PartitionedCall", "StatefulPartitionedCall"], ("f",)),
    **dict.fromkeys(["While", "StatelessWhile"], ("body",)),
    **dict.fromkeys(["If", "StatelessIf"], ("then_branch", "else_branch")),
}
"""The attributes that name the functions which an operation calls."""

GRADIENT = re.compile(r"(?:^|/)(?:gradients(?:_\d+)?|gradient_tape)/")
_IGNORED_FUNCTION = re.compile(r"__traced_(?:save|restore)_|__backward_|_grad_\d+")
_DEEPEST_CALL = 64
_MOST_READINGS, _MOST_MAPS = 16, 3
_REARRANGED_PRODUCT = Role(use=Use.EINSUM)
_CONVOLUTIONS = (Use.CONVOLUTION, Use.TRANSPOSED_CONVOLUTION)


class _Form(Enum):
    """How a value in the graph relates to the stored tensor that it comes from."""

    SAME = auto()
    TRANSPOSED = auto()
    REARRANGED = auto()

    def then(self, change: _Form) -> _Form:
        if _Form.REARRANGED in (self, change):
            return _Form.REARRANGED
        return _Form.SAME if self is change else _Form.TRANSPOSED

    def role_before(self, role: Role) -> Role | None:
        """The role of the stored tensor, if this form of it has `role`."""
        if self is _Form.SAME:
            return role
        if self is _Form.TRANSPOSED and role.use is Use.DENSE:
            return replace(role, outputs_first=not role.outputs_first)
        # Keras 3 computes most einsums as a batched product with the reshaped kernel.
        return _REARRANGED_PRODUCT if role.settings.get("is_batched") else None


@dataclass(kw_only=True)
class TracedBody(Body):
    """A body, with what has been found of its feature maps."""

    maps: FeatureMaps[str]


class Tracer:
    """Follows values through a graph and its functions.

    A function is read only when a weight reaches it, and then only once. Of the main graph and
    of the functions being read, the nodes are kept without their attributes.
    `weights` are by the names of their nodes, and tell the channels where no shapes are recorded.
    """

    def __init__(self, graph: GraphFile, weights: Mapping[str, Tensor]) -> None:
        self._graph = graph
        self._weights = weights
        self.functions = {function.name: function for function in graph.functions()}
        self._arguments: dict[str, Sequence[Readings]] = {}
        self._calls: dict[Field, Sequence[str]] = {}
        self._depth = 0
        self._ops: dict[str, set[str]] = {}

    def body(self, function: Function | None = None) -> TracedBody:
        """The nodes of a function, or else of the main graph, without those of gradients."""
        nodes = (node for node in self._graph.nodes(function) if not GRADIENT.search(node.name))
        body = Body.of(nodes, self._graph.walker.file.label)
        steps = Steps(self._graph, body, {} if function else self._weights, self._ops_within)
        return TracedBody(body.nodes, body.readers, maps=FeatureMaps(steps))

    def readings(self, body: TracedBody, name: str) -> Readings:
        """What the operations make of the value that the node or argument `name` gives."""
        found: Readings = []
        if as_keras_cell := graph_cells.keras_cell(self._graph, body, name):
            found.append(Role(settings=as_keras_cell))
        pending, seen = [(name, _Form.SAME)], {name}
        while pending:
            value, form = pending.pop()
            for node, position in body.readers.get(value, ()):
                change = self._carries(body, node) if position == 0 else None
                if change is None:
                    for role in self._read_by(body, node, position):
                        _add(found, form.role_before(role))
                elif node.name not in seen:
                    seen.add(node.name)
                    pending.append((node.name, form.then(change)))
        return found

    def of_arguments(self, function_name: str) -> Sequence[Readings]:
        """The readings of each argument of a function, or none if the graph lacks it."""
        function = self.functions.get(function_name)
        if function is None or _IGNORED_FUNCTION.search(function_name):
            return ()
        if function_name not in self._arguments and self._depth < _DEEPEST_CALL:
            self._arguments[function_name] = ()  # A function may call itself.
            self._depth += 1
            body = self.body(function)
            self._arguments[function_name] = [self.readings(body, a) for a in function.arguments]
            self._depth -= 1
        return self._arguments.get(function_name, ())

    def role(self, readings: Iterable[Role], shape: Shape) -> Role | None:
        """The one role that the readings of a tensor agree on, or None if they do not."""
        roles = [role for role in readings if role is not _REARRANGED_PRODUCT or len(shape) == 3]
        roles = [role for role in roles if role.use]
        for winner in (Use.TABLE, Use.LSTM):  # A table may be tied to the output's kernel.
            if chosen := [role for role in roles if role.use is winner]:
                return chosen[0]
        if len({_layout(role) for role in roles}) != 1:
            return None
        role = roles[0]
        if len(shape) == 2:
            inputs = shape[role.outputs_first]
            # Of a layer's own function the input is unknown, but its model's may show it.
            maps = {feature_maps.flattened(role.flattened, inputs) for role in roles} - {None}
            return replace(role, flattened=maps.pop() if len(maps) == 1 else None)
        if len(shape) == 3 and "strides" in role.settings:
            return replace(role, settings=_without_height(role))
        return replace(role, flattened=None)

    def _carries(self, body: Body, node: Node) -> _Form | None:
        """The form in which `node` gives its first input back, or None if it does not give it."""
        if node.op in _CARRIERS:
            return _Form.SAME
        if node.op == "Reshape":  # tf.tensordot reshapes a matrix to the shape that it has.
            return _Form.SAME if "Tensordot" in node.name else _Form.REARRANGED
        if node.op not in ("ExpandDims", "Transpose"):
            return None
        operand = self._graph.constant_integers(body.nodes.get(node.source(1)))
        if node.op == "ExpandDims":  # A Conv1D is run as a Conv2D of height 1.
            return _Form.SAME if operand in ([0], [1]) else _Form.REARRANGED
        if operand == [1, 0]:
            return _Form.TRANSPOSED
        return _Form.SAME if operand and operand == sorted(operand) else _Form.REARRANGED

    def _read_by(self, body: TracedBody, node: Node, position: int) -> Iterator[Role]:
        if role := graph_readers.reading(self._graph, body, node, position):
            if role.use in (Use.DENSE, Use.EINSUM) and position == 1:
                role = replace(role, flattened=body.maps.behind(node.source(0)))
            yield role
        # A conditional's first input is its condition.
        argument = position - node.op.endswith("If")
        for function_name in self._called_by(node):
            arguments = self.of_arguments(function_name)
            if 0 <= argument < len(arguments):
                yield from arguments[argument]

    def _ops_within(self, node: Node, depth: int = 0) -> set[str]:
        """The operations of the functions that a node calls, and of those that they call."""
        ops: set[str] = set()
        for name in self._called_by(node) if depth < _DEEPEST_CALL else ():
            if name in self.functions and name not in self._ops:
                within = self._ops[name] = set()
                for member in self._graph.nodes(self.functions[name]):
                    within.update([member.op], self._ops_within(member, depth + 1))
            ops |= self._ops.get(name, set()) & TELLING_OPS
        return ops

    def _called_by(self, node: Node) -> Sequence[str]:
        if node.op not in _CALLS:
            return [node.op]  # TF1 calls a function as if it were an operation.
        # A call may take every weight of the model, so it is parsed only for the first.
        if node.record not in self._calls:
            attributes = self._graph.attributes(node)
            names = [attributes[key].function.name for key in _CALLS[node.op]]
            self._calls[node.record] = list(map(decode_name, names))
        return self._calls[node.record]


def keras_cell_settings(readings: Readings) -> Mapping[str, object]:
    """What the graph shows of the Keras cell whose `kernel` has these readings."""
    return next((role.settings for role in readings if role.use is None), {})


def _add(readings: Readings, role: Role | None) -> None:
    """Keep a few readings, among them one of every layout. An unrolled cell has thousands."""
    if role is None:
        return
    alike = [known.flattened for known in readings if _layout(known) == _layout(role)]
    is_new = not alike or (role.flattened not in alike and len(alike) < _MOST_MAPS)
    if is_new and len(readings) < _MOST_READINGS:
        readings.append(role)


def _layout(role: Role) -> tuple[object, ...]:
    """What two readings must share to agree. A convolution may be tied to its transpose."""
    use = Use.CONVOLUTION if role.use in _CONVOLUTIONS else role.use
    return use, role.outputs_first, role.settings.get("equation")


def _without_height(role: Role) -> dict[str, object]:
    """The settings of a Conv1D, from those of the Conv2D that computes it."""
    return {
        key: value[-1:] if isinstance(value, list) else value
        for key, value in role.settings.items()
    }
