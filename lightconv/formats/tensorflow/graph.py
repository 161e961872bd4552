"""The network of a GraphDef, with its functions spelt out and without what only trains it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from lightconv.core import limits
from lightconv.core.tensor import Tensor
from lightconv.formats.operators.tensorflow import OPERATORS, Call, add_call, unfused
from lightconv.formats.tensorflow.graphdef import (
    GRADIENT,
    UPKEEP,
    VARIABLE_OPS,
    Function,
    GraphDef,
    NodeDef,
    Signature,
)
from lightconv.graph import operations as ops
from lightconv.graph.builder import INPUTS_FOR_A_NODE, Builder, constant, in_running_order
from lightconv.graph.lifting import lift
from lightconv.graph.model import Graph, Node, Value

Captures = Mapping[str, Sequence[str | None]]
"""By function, the stored names of the variables that are its last arguments."""

_ALIASES = {"Identity", "IdentityN", "ReadVariableOp", "DisableCopyOnRead", "Snapshot"}
_ALIASES |= {"StopGradient", "PreventGradient", "RefIdentity", "EnsureShape", "CheckNumerics"}
_INPUTS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault", "IteratorGetNext")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_LOOPS, _CONDITIONS = ("While", "StatelessWhile"), ("If", "StatelessIf")
_CALLED = {
    **dict.fromkeys(_CALLS, ("f",)),
    **dict.fromkeys(_LOOPS, ("body",)),
    **dict.fromkeys(_CONDITIONS, ("then_branch", "else_branch")),
}
"""The attributes that name the functions which an operator runs for its results."""
_IGNORED_FUNCTION = re.compile(r"__traced_(?:save|restore)_|__backward_|_grad_\d+")
_PARTITION = re.compile(r"/part_\d+$")
_CALL_STEP = re.compile(r"(?:^|(?<=/))(?:(?:Stateful)?PartitionedCall|while|cond)(?:_\d+)?$")
_DEEPEST_CALL = 64
_LATER_RESULTS = {"output_true": 1, "value_index": 1, "indices": 1, "idx": 1, "backprop": 1}
_LATER_RESULTS |= {"batch_mean": 1, "batch_variance": 2, "flow": 1, "output_h": 1, "output_c": 2}
"""In a function, a result goes by its name. One that is not here counts as its node's first."""


class Translator:
    """Translates one GraphDef. Its methods raise SourceError if that is damaged or too large.

    `tensors` are the source's, by the names of their nodes unless they are in `captures`.
    """

    def __init__(
        self, graph: GraphDef, tensors: Mapping[str, Tensor], captures: Captures | None = None
    ) -> None:
        self._graph, self._tensors, self._captures = graph, tensors, captures or {}
        self._builder = Builder(partial(limits.NODES.check, where=graph.label))
        self._bodies: dict[str, dict[str, NodeDef]] = {}
        self._sizes: dict[str, int] = {}
        self._stack: list[str] = []
        self._steps = self._inlined = self._scope_bytes = 0
        self._reached: set[str] = set()
        self.unsaved: list[str] = []
        """The variables of the graph that are not among the tensors."""

    @cached_property
    def _functions(self) -> dict[str, Function]:
        functions = self._graph.functions()
        return {one.name: one for one in functions if not _IGNORED_FUNCTION.search(one.name)}

    def translate(self, signature: Signature | None = None) -> Graph:
        """The graph. Without a signature, its outputs are the results that nothing reads."""
        nodes = self._linked(self._graph.nodes())
        self._count(sum(map(self._size_of_call, nodes.values())))
        body = _Body(self._builder, nodes, {})
        self._run(body, scope="", function="")
        if signature and signature.outputs:
            named = {key: body.value(value) for key, value in signature.outputs.items()}
            for key, value in signature.inputs.items():
                source = body.value(value).node
                if source and isinstance(source.operation, ops.Input):
                    source.name = key
        else:
            named = self._results(body)
        named = self._add_other_functions(named)
        outputs = [self._named(name, value) for name, value in named.items()]
        return lift(self._builder.graph(outputs), is_zero=lambda name: False)

    def _results(self, body: _Body) -> dict[str, Value]:
        """What nothing reads, if it depends on an input or is computed by a layer."""
        read = {
            source
            for node in body.nodes.values()
            if "Summary" not in node.op
            for source in node.sources
        }
        live: set[Node | None] = set()
        for node in self._builder.nodes:
            is_start = node.weights or isinstance(node.operation, ops.Input | ops.Matmul)
            if is_start or any(value.node in live for value in node.inputs):
                live.add(node)
        results = {}
        for name, definition in body.nodes.items():
            if name in read or name not in body.results or UPKEEP.fullmatch(definition.op):
                continue
            value = body.value(name)
            if value.node in live and not _is_plumbing(value, definition):
                results[name] = value
        return results

    def _add_other_functions(self, outputs: dict[str, Value]) -> dict[str, Value]:
        """Add the functions that reach weights which nothing else has, the largest first.

        A module without a signature has no other. Its outputs are then those of the first.
        """
        holders = {name: list(filter(None, keys)) for name, keys in self._captures.items()}
        for key, tensor in self._tensors.items():
            if not tensor.is_operand:
                holders.setdefault(key.partition("/")[0], []).append(key)
        for name in sorted(holders, key=lambda name: -len(holders[name])):
            keys = [key for key in holders[name] if key in self._tensors]
            is_needed = any(self._tensors[key].shape for key in set(keys) - self._reached)
            if name in self._functions and is_needed:
                function = self._functions[name]
                self._count(self._size(name))
                results = self._inline(function, [], scope="")
                outputs = outputs or dict(zip(function.results, results, strict=True))
        return outputs

    def _named(self, name: str, value: Value) -> Value:
        if value.node and value.node.name == name and value is value.node.output:
            return value
        return self._builder.add(name, ops.Identity(), [value]).output

    def _count(self, steps: int) -> None:
        """Calls within calls can stand for any number of nodes, so they are counted first."""
        self._steps += steps
        limits.NODES.check(self._steps, self._graph.label)

    def _size(self, name: str, depth: int = 0) -> int:
        if name not in self._sizes and depth < _DEEPEST_CALL:
            self._sizes[name] = 0  # A function may call itself.
            nodes = self._body_of(self._functions[name]).values()
            self._sizes[name] = sum(self._size_of_call(node, depth + 1) for node in nodes)
        return self._sizes.get(name, 0)

    def _size_of_call(self, node: NodeDef, depth: int = 0) -> int:
        within = [self._size(function.name, depth) for function in self._called_by(node)]
        return _own_size(node) + sum(within)

    def _called_by(self, node: NodeDef) -> list[Function]:
        if node.op not in _CALLED:  # TF1 calls a function as if it were an operator.
            return [self._functions[node.op]] if node.op in self._functions else []
        attributes = self._graph.attributes(node)
        names = [str(attributes.get(key)) for key in _CALLED[node.op]]
        return [self._functions[name] for name in names if name in self._functions]

    def _body_of(self, function: Function) -> dict[str, NodeDef]:
        if function.name not in self._bodies:
            self._bodies[function.name] = self._linked(self._graph.nodes(function))
        return self._bodies[function.name]

    def _linked(self, listed: Iterable[NodeDef]) -> dict[str, NodeDef]:
        """The nodes in running order, without gradients, and with each loop of TF1 opened."""
        nodes: dict[str, NodeDef] = {}
        of_gradients: set[str] = set()
        for node in listed:
            limits.NODES.check(len(nodes), self._graph.label)
            if "gradient" in node.name and GRADIENT.search(node.name):
                of_gradients.add(node.name)
            else:
                nodes[node.name] = node
        _open_loops(nodes)

        ordered: dict[str, NodeDef] = {}
        for name in in_running_order(nodes, lambda name: nodes[name].sources):
            node = nodes[name]
            # A loop also takes the lists in which it keeps values for its gradient.
            if of_gradients and node.op not in _LOOPS and not of_gradients.isdisjoint(node.sources):
                of_gradients.add(name)
            # An optimizer's step stays, to show that what it reads is no result.
            if name not in of_gradients or UPKEEP.fullmatch(node.op):
                ordered[name] = node
        return ordered

    def _run(self, body: _Body, scope: str, function: str) -> None:
        for name, node in body.nodes.items():
            if UPKEEP.fullmatch(node.op):
                # TF1's assignments give their variable back.
                is_defined = not body.results.keys().isdisjoint(node.sources[:1])
                body.results[name] = [body.value(node.inputs[0]) if is_defined else Value()]
            elif node.op == "Const" or node.op in VARIABLE_OPS:
                body.results[name] = [self._stored(node, function)]
            elif node.op in _INPUTS:
                body.results[name] = self._input(node)
            else:
                full_name = name if name.startswith(scope) else scope + name
                operands = [body.value(source) for source in node.inputs if body.is_ready(source)]
                body.results[name] = self._apply(node, full_name, operands)

    def _stored(self, node: NodeDef, function: str) -> Value:
        # TensorFlow.js puts a function's name before those of its nodes itself.
        is_whole = not function or node.name.startswith(f"{function}/")
        key = node.name if is_whole else f"{function}/{node.name}"
        tensor = self._tensors.get(key)
        if node.op == "Const":
            shape, numbers = self._graph.constant(node, tensor)
            self._reached.add(key)
            return constant(shape, numbers, key if tensor and not tensor.is_operand else "")
        if tensor:
            return self._variable(key)
        if (whole := _PARTITION.sub("", key)) in self._tensors:
            return replace(self._variable(whole), shape=None)
        self.unsaved.append(key)
        return Value()

    def _variable(self, key: str) -> Value:
        self._reached.add(key)
        return constant(self._tensors[key].shape, None, key)

    def _input(self, node: NodeDef) -> Node:
        attributes = self._graph.attributes(node)
        stated = attributes.get("output_shapes") or attributes.get("_output_shapes")
        # Before TensorFlow 1.2, an empty shape stood for any.
        shapes = stated or [attributes.get("shape") or None]
        dtype = attributes.get("dtype")
        operation = ops.Input(dtype=dtype if isinstance(dtype, str) else None)
        return self._builder.add(node.name, operation, [], recorded=_shapes(shapes))

    def _apply(self, node: NodeDef, name: str, operands: list[Value]) -> Node | list[Value]:
        is_open_merge = node.op in ("Merge", "RefMerge") and len(operands) == 1
        if operands and (node.op in _ALIASES or is_open_merge):
            return operands
        called = self._called_by(node)
        may_inline = len(self._stack) < _DEEPEST_CALL
        if called and may_inline and not any(one.name in self._stack for one in called):
            return self._call(node.op, name, called, operands)

        attributes = self._graph.attributes(node)
        recorded = _shapes(attributes.get("_output_shapes"))
        first, later = unfused(Call(name, node.op, operands, attributes, recorded))
        result = add_call(self._builder, first, OPERATORS.get(node.op))
        for call in later:
            call.operands = [result.output, *call.operands]
            result = add_call(self._builder, call, OPERATORS.get(call.kind))
        return result

    def _call(self, op: str, name: str, called: list[Function], given: list[Value]) -> list[Value]:
        control = partial(self._builder.control, name)
        scope = _CALL_STEP.sub("", name) if _CALL_STEP.search(name) else f"{name}/"
        if op in _LOOPS:
            results = self._inline(called[0], [control("enter", value) for value in given], scope)
            return [control("exit", value) for value in results]
        if op in _CONDITIONS:  # Its first input is its condition.
            branches = [self._inline(function, given[1:], scope) for function in called]
            return [control("merge", *values) for values in zip(*branches, strict=False)]
        return self._inline(called[0], given, scope)

    def _inline(self, function: Function, given: Sequence[Value], scope: str) -> list[Value]:
        arguments = dict(zip(function.arguments, given, strict=False))
        captured = self._captures.get(function.name, ())
        for argument, key in zip(reversed(function.arguments), reversed(captured), strict=False):
            if key and key in self._tensors:
                arguments[argument] = self._variable(key)
            arguments.setdefault(argument, Value())
        body = _Body(self._builder, self._body_of(function), arguments)
        # Functions that call each other escape `_size`, so the work is counted as well.
        self._inlined += sum(map(_own_size, body.nodes.values()))
        limits.NODES.check(self._inlined, self._graph.label)
        self._scope_bytes += len(scope) * len(body.nodes)
        limits.ALL_NAMES.check(self._scope_bytes, self._graph.label)
        self._stack.append(function.name)
        self._run(body, scope, function.name)
        self._stack.pop()
        return [body.value(value) for value in function.results.values()]


class _Body:
    """The values of the main graph, or of one call of a function."""

    def __init__(
        self, builder: Builder, nodes: Mapping[str, NodeDef], arguments: Mapping[str, Value]
    ) -> None:
        self._builder = builder
        self.nodes = nodes
        self.results: dict[str, Node | list[Value]] = {
            name: [value] for name, value in arguments.items()
        }

    def is_ready(self, reference: str) -> bool:
        """Whether it is no edge back to an earlier node."""
        name = reference.partition(":")[0]
        return name in self.results or name not in self.nodes

    def value(self, reference: str) -> Value:
        """The value `node`, `node:2` or `node:result:2`. One that nothing defines is an input."""
        name, *path = reference.split(":")
        if name not in self.results:
            self.results[name] = [Value() if GRADIENT.search(name) else self._builder.input(name)]
        is_numbered = bool(path) and path[-1].isdecimal() and len(path[-1]) < 10
        index = int(path[-1]) if is_numbered else 0
        results = self.results[name]
        if isinstance(results, list):
            return results[index] if index < len(results) else Value()
        if len(path) > 1:
            index += _LATER_RESULTS.get(path[0], 0)
        return self._builder.output(results, index)


def _own_size(node: NodeDef) -> int:
    return 1 + len(node.inputs) // INPUTS_FOR_A_NODE


def _is_plumbing(value: Value, definition: NodeDef) -> bool:
    """Whether it is an input, a shape, or a part of a loop or branch that goes unused."""
    operation = value.node.operation if value.node else None
    if operation in (ops.Control("exit"), ops.Control("merge")):
        return definition.op not in _ALIASES and not definition.op.endswith("Merge")
    return isinstance(operation, ops.Input | ops.Control | ops.Size) or "Iterator" in definition.op


def _open_loops(nodes: dict[str, NodeDef]) -> None:
    """Let each `Exit` read the end of its loop's body, and take away the edge back from there."""

    def source(node: NodeDef | None, op: str) -> NodeDef | None:
        sources = map(nodes.get, node.sources if node else ())
        return next((one for one in sources if one and one.op.removeprefix("Ref") == op), None)

    for node in [node for node in nodes.values() if node.op in ("Exit", "RefExit")]:
        if end := source(source(source(node, "Switch"), "Merge"), "NextIteration"):
            nodes[node.name] = replace(node, inputs=(end.name,))
    for node in [node for node in nodes.values() if node.op in ("Merge", "RefMerge")]:
        if end := source(node, "NextIteration"):
            kept = [value for value in node.inputs if value.partition(":")[0] != end.name]
            nodes[node.name] = replace(node, inputs=tuple(kept))


def _shapes(attribute: object) -> list[tuple[int | None, ...] | None]:
    listed = attribute if isinstance(attribute, list) else []
    return [shape if isinstance(shape, tuple) else None for shape in listed]
