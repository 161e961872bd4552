"""The whole network of a GraphDef, as far as it can be understood, for its roles and its listing.

Its functions are spelt out, and what only trains it is left out. A port reads `excerpt` instead.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from lightconv.core import limits
from lightconv.core.tensor import Tensor
from lightconv.formats.operators.tensorflow import OPERATORS, Call, add_call, unfused
from lightconv.formats.tensorflow import calls
from lightconv.formats.tensorflow.calls import ALIASES, Body, Captures, Library, shapes_in
from lightconv.formats.tensorflow.graphdef import (
    UPKEEP,
    VARIABLE_OPS,
    Function,
    GraphDef,
    NodeDef,
    Signature,
    is_gradient,
    source_with_op,
)
from lightconv.graph import operations as ops
from lightconv.graph.builder import Builder, constant, in_running_order
from lightconv.graph.lifting import lift
from lightconv.graph.model import Graph, Node, Value

_INPUTS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault", "IteratorGetNext")


class Translator:
    """Translates one GraphDef. Its methods raise SourceError if that is damaged or too large.

    `tensors` are the source's, by the names of their nodes unless they are in `captures`.
    """

    def __init__(
        self, graph: GraphDef, tensors: Mapping[str, Tensor], captures: Captures | None = None
    ) -> None:
        self._graph, self._tensors, self._captures = graph, tensors, captures or {}
        self._builder = Builder(partial(limits.NODES.check, where=graph.label))
        self._library = Library(graph, self._linked)
        self._reached: set[str] = set()
        self.unsaved: list[str] = []
        """The variables of the graph that are not among the tensors."""

    def translate(self, signature: Signature | None = None) -> Graph:
        """The graph. Without a signature, its outputs are the results that nothing reads."""
        nodes = self._linked(self._graph.nodes())
        self._library.expect(nodes.values())
        body = Body(self._builder, nodes, {}, self._undefined)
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

    def _results(self, body: Body) -> dict[str, Value]:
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
            if name in self._library.functions and is_needed:
                function = self._library.functions[name]
                self._library.expect(self._library.nodes_of(function).values())
                results = self._inline(function, [], scope="")
                outputs = outputs or dict(zip(function.results, results, strict=True))
        return outputs

    def _named(self, name: str, value: Value) -> Value:
        if value.node and value.node.name == name and value is value.node.output:
            return value
        return self._builder.add(name, ops.Identity(), [value]).output

    def _undefined(self, name: str) -> Value:
        return Value() if is_gradient(name) else self._builder.input(name)

    def _linked(self, listed: Iterable[NodeDef]) -> dict[str, NodeDef]:
        """The nodes in running order, without gradients, and with each loop of TF1 opened."""
        nodes: dict[str, NodeDef] = {}
        of_gradients: set[str] = set()
        for node in listed:
            limits.NODES.check(len(nodes), self._graph.label)
            if is_gradient(node.name):
                of_gradients.add(node.name)
            else:
                nodes[node.name] = node
        _open_loops(nodes)

        ordered: dict[str, NodeDef] = {}
        for name in in_running_order(nodes, lambda name: nodes[name].sources):
            node = nodes[name]
            # A loop also takes the lists in which it keeps values for its gradient.
            reads_one = of_gradients and not of_gradients.isdisjoint(node.sources)
            if reads_one and node.op not in calls.LOOPS:
                of_gradients.add(name)
            # An optimizer's step stays, to show that what it reads is no result.
            if name not in of_gradients or UPKEEP.fullmatch(node.op):
                ordered[name] = node
        return ordered

    def _run(self, body: Body, scope: str, function: str) -> None:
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
                operands = [body.value(source) for source in node.inputs if body.is_ready(source)]
                body.results[name] = self._apply(node, calls.whole_name(node, scope), operands)

    def _stored(self, node: NodeDef, function: str) -> Value:
        key = calls.key_of(node, function)
        tensor = self._tensors.get(key)
        if node.op == "Const":
            shape, numbers = self._graph.constant(node, tensor)
            self._reached.add(key)
            return constant(shape, numbers, key if tensor and not tensor.is_operand else "")
        if variable := self._variable(key):
            return variable
        if whole := self._variable(calls.PARTITION.sub("", key)):
            return replace(whole, shape=None)
        self.unsaved.append(key)
        return Value()

    def _variable(self, key: str) -> Value | None:
        if key not in self._tensors:
            return None
        self._reached.add(key)
        return constant(self._tensors[key].shape, None, key)

    def _input(self, node: NodeDef) -> Node:
        attributes = self._graph.attributes(node)
        stated = attributes.get("output_shapes") or attributes.get("_output_shapes")
        # Before TensorFlow 1.2, an empty shape stood for any.
        shapes = stated or [attributes.get("shape") or None]
        dtype = attributes.get("dtype")
        operation = ops.Input(dtype=dtype if isinstance(dtype, str) else None)
        return self._builder.add(node.name, operation, [], recorded=shapes_in(shapes))

    def _apply(self, node: NodeDef, name: str, operands: list[Value]) -> Node | list[Value]:
        is_open_merge = node.op in ("Merge", "RefMerge") and len(operands) == 1
        if operands and (node.op in ALIASES or is_open_merge):
            return operands
        if called := self._library.to_inline(node):
            return self._call(node.op, name, called, operands)

        attributes = self._graph.attributes(node)
        recorded = shapes_in(attributes.get("_output_shapes"))
        first, later = unfused(Call(name, node.op, operands, attributes, recorded))
        result = add_call(self._builder, first, OPERATORS.get(node.op))
        for call in later:
            call.operands = [result.output, *call.operands]
            result = add_call(self._builder, call, OPERATORS.get(call.kind))
        return result

    def _call(self, op: str, name: str, called: list[Function], given: list[Value]) -> list[Value]:
        control = partial(self._builder.control, name)
        scope = calls.scope_within(name)
        if op in calls.LOOPS:
            results = self._inline(called[0], [control("enter", value) for value in given], scope)
            return [control("exit", value) for value in results]
        if op in calls.CONDITIONS:  # Its first input is its condition.
            branches = [self._inline(function, given[1:], scope) for function in called]
            return [control("merge", *values) for values in zip(*branches, strict=False)]
        return self._inline(called[0], given, scope)

    def _inline(self, function: Function, given: Sequence[Value], scope: str) -> list[Value]:
        arguments = calls.arguments_of(function, given, self._captures, self._variable)
        with self._library.calling(function, scope) as nodes:
            body = Body(self._builder, nodes, arguments, self._undefined)
            self._run(body, scope, function.name)
        return [body.value(value) for value in function.results.values()]


def _is_plumbing(value: Value, definition: NodeDef) -> bool:
    """Whether it is an input, a shape, or a part of a loop or branch that goes unused."""
    operation = value.node.operation if value.node else None
    if operation in (ops.Control("exit"), ops.Control("merge")):
        return definition.op not in ALIASES and not definition.op.endswith("Merge")
    return isinstance(operation, ops.Input | ops.Control | ops.Size) or "Iterator" in definition.op


def _open_loops(nodes: dict[str, NodeDef]) -> None:
    """Let each `Exit` read the end of its loop's body, and take away the edge back from there."""
    source = partial(source_with_op, nodes)
    for node in [node for node in nodes.values() if node.op in ("Exit", "RefExit")]:
        if end := source(source(source(node, "Switch"), "Merge"), "NextIteration"):
            nodes[node.name] = replace(node, inputs=(end.name,))
    for node in [node for node in nodes.values() if node.op in ("Merge", "RefMerge")]:
        if end := source(node, "NextIteration"):
            kept = [value for value in node.inputs if value.partition(":")[0] != end.name]
            nodes[node.name] = replace(node, inputs=tuple(kept))
