"""Spelling out the calls of a GraphDef: its functions, and the values within one call."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

from lightconv.core import limits
from lightconv.formats.tensorflow.graphdef import Function, GraphDef, NodeDef
from lightconv.graph.builder import INPUTS_FOR_A_NODE, Builder
from lightconv.graph.model import Dims, Node, Value

Captures = Mapping[str, Sequence[str | None]]
"""By function, the stored names of the variables that are its last arguments."""
Link = Callable[[Iterable[NodeDef]], dict[str, NodeDef]]
"""Puts the nodes of one function in running order."""

ALIASES = {"Identity", "IdentityN", "ReadVariableOp", "DisableCopyOnRead", "Snapshot"}
ALIASES |= {"StopGradient", "PreventGradient", "RefIdentity", "EnsureShape", "CheckNumerics"}
LOOPS, CONDITIONS = ("While", "StatelessWhile"), ("If", "StatelessIf")
PARTITION = re.compile(r"/part_(\d{1,6})$")

_CALLED = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), ("f",)),
    **dict.fromkeys(LOOPS, ("body", "cond")),
    **dict.fromkeys(CONDITIONS, ("then_branch", "else_branch")),
}
"""The attributes that name the functions which an operator runs."""
_IGNORED_FUNCTION = re.compile(r"__traced_(?:save|restore)_|__backward_|_grad_\d+")
_CALL_STEP = re.compile(
    r"(?:^|(?<=/))(?:(?:Stateful)?PartitionedCall|while|cond)(?:_\d+)?(?:@\d+)?$"
)
_DEEPEST_CALL = 64
_LATER_RESULTS = {"output_true": 1, "value_index": 1, "indices": 1, "idx": 1, "backprop": 1}
_LATER_RESULTS |= {"batch_mean": 1, "batch_variance": 2, "flow": 1, "output_h": 1, "output_c": 2}
"""In a function, a result goes by its name. One that is not here counts as its node's first."""


class Library:
    """The functions of one GraphDef. Its methods raise LimitError if their calls are too many."""

    def __init__(self, graph: GraphDef, link: Link) -> None:
        self._graph, self._link = graph, link
        self._bodies: dict[str, dict[str, NodeDef]] = {}
        self._sizes: dict[str, int] = {}
        self._stack: list[str] = []
        self._expected = self._inlined = self._scope_bytes = 0

    @cached_property
    def functions(self) -> dict[str, Function]:
        functions = self._graph.functions()
        return {one.name: one for one in functions if not _IGNORED_FUNCTION.search(one.name)}

    def expect(self, nodes: Iterable[NodeDef]) -> None:
        """Calls within calls can stand for any number of nodes, so they are counted first."""
        self._expected += sum(map(self._size_of_call, nodes))
        limits.NODES.check(self._expected, self._graph.label)

    def to_inline(self, node: NodeDef) -> list[Function]:
        """The functions that a node runs. None of them if that would never end."""
        called = self._called_by(node)
        is_endless = any(function.name in self._stack for function in called)
        return [] if is_endless or len(self._stack) >= _DEEPEST_CALL else called

    def nodes_of(self, function: Function) -> dict[str, NodeDef]:
        if function.name not in self._bodies:
            self._bodies[function.name] = self._link(self._graph.nodes(function))
        return self._bodies[function.name]

    @contextmanager
    def calling(self, function: Function, scope: str) -> Iterator[dict[str, NodeDef]]:
        """Its nodes, for as long as one call of it is being spelt out."""
        nodes = self.nodes_of(function)
        # Functions that call each other escape `expect`, so the work is counted as well.
        self._inlined += sum(map(_own_size, nodes.values()))
        limits.NODES.check(self._inlined, self._graph.label)
        self._scope_bytes += len(scope) * len(nodes)
        limits.ALL_NAMES.check(self._scope_bytes, self._graph.label)
        self._stack.append(function.name)
        yield nodes
        self._stack.pop()

    def _size(self, name: str, depth: int) -> int:
        if name not in self._sizes and depth < _DEEPEST_CALL:
            self._sizes[name] = 0  # A function may call itself.
            nodes = self.nodes_of(self.functions[name]).values()
            self._sizes[name] = sum(self._size_of_call(node, depth + 1) for node in nodes)
        return self._sizes.get(name, 0)

    def _size_of_call(self, node: NodeDef, depth: int = 0) -> int:
        within = [self._size(function.name, depth) for function in self._called_by(node)]
        return _own_size(node) + sum(within)

    def _called_by(self, node: NodeDef) -> list[Function]:
        if node.op not in _CALLED:  # TF1 calls a function as if it were an operator.
            return [self.functions[node.op]] if node.op in self.functions else []
        attributes = self._graph.attributes(node)
        names = [str(attributes.get(key)) for key in _CALLED[node.op]]
        return [self.functions[name] for name in names if name in self.functions]


class Body:
    """The values of the main graph, or of one call of a function."""

    def __init__(
        self,
        builder: Builder,
        nodes: Mapping[str, NodeDef],
        arguments: Mapping[str, Value],
        undefined: Callable[[str], Value],
    ) -> None:
        """`undefined` gives the value of a name that nothing defines."""
        self._builder, self._undefined = builder, undefined
        self.nodes = nodes
        self.results: dict[str, Node | list[Value]] = {
            name: [value] for name, value in arguments.items()
        }

    def is_ready(self, reference: str) -> bool:
        """Whether it is no edge back to an earlier node."""
        name = reference.partition(":")[0]
        return name in self.results or name not in self.nodes

    def value(self, reference: str) -> Value:
        name, index = parsed(reference)
        if name not in self.results:
            self.results[name] = [self._undefined(name)]
        results = self.results[name]
        if isinstance(results, list):
            return results[index] if index < len(results) else Value()
        return self._builder.output(results, index)


def parsed(reference: str) -> tuple[str, int]:
    """The node and the output that `node`, `node:2` or `node:result:2` stands for."""
    name, *path = reference.split(":")
    is_numbered = bool(path) and path[-1].isdecimal() and len(path[-1]) < 10
    index = int(path[-1]) if is_numbered else 0
    return name, index + (_LATER_RESULTS.get(path[0], 0) if len(path) > 1 else 0)


def arguments_of(
    function: Function,
    given: Sequence[Value],
    captures: Captures,
    variable: Callable[[str], Value | None],
) -> dict[str, Value]:
    """By name. The caller's handles do not tell which variables they are, and `captures` does."""
    arguments = dict(zip(function.arguments, given, strict=False))
    captured = captures.get(function.name, ())
    for argument, key in zip(reversed(function.arguments), reversed(captured), strict=False):
        arguments[argument] = (variable(key) if key else None) or arguments.get(argument, Value())
    return arguments


def scope_within(call: str) -> str:
    """What the names of a function's nodes begin with, in the call of this name."""
    return _CALL_STEP.sub("", call) if _CALL_STEP.search(call) else f"{call}/"


def whole_name(node: NodeDef, scope: str) -> str:
    return node.name if node.name.startswith(scope) else scope + node.name


def key_of(node: NodeDef, function: str) -> str:
    """The stored name of a constant or a variable."""
    # TensorFlow.js puts a function's name before those of its nodes itself.
    return whole_name(node, f"{function}/") if function else node.name


def shapes_in(attribute: object) -> list[Dims | None]:
    listed = attribute if isinstance(attribute, list) else []
    return [shape if isinstance(shape, tuple) else None for shape in listed]


def _own_size(node: NodeDef) -> int:
    return 1 + len(node.inputs) // INPUTS_FOR_A_NODE
