"""The part of a GraphDef that a port asks for, with its functions spelt out.

Unlike the whole graph, it assumes nothing: what is not understood is an `Unknown`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from lightconv.core import limits
from lightconv.core.spelling import flag, graph_listing, no_such_signature
from lightconv.core.text import did_you_mean, quote
from lightconv.errors import PlanError
from lightconv.formats.operators.compound import COMPOUND, Results, add_operator
from lightconv.formats.operators.tensorflow import Call
from lightconv.formats.tensorflow import calls, control
from lightconv.formats.tensorflow.calls import Body, Captures, Library, parsed
from lightconv.formats.tensorflow.control import Flags, Side
from lightconv.formats.tensorflow.graphdef import (
    VARIABLE_OPS,
    Function,
    GraphDef,
    NodeDef,
    Signature,
    is_gradient,
)
from lightconv.formats.tensorflow.leaves import Leaves
from lightconv.formats.tensorflow.pruning import FEEDS, Ends, leading_to, without_gradients
from lightconv.graph import operations as ops
from lightconv.graph.builder import Builder, in_running_order, literal
from lightconv.graph.excerpt import End, Excerpt, Request
from lightconv.graph.model import Node, Value

_PASS_ON = {*calls.ALIASES, "Enter", "RefEnter", "NextIteration", "RefNextIteration", "LoopCond"}
"""Each result is the operand in its place."""
_PASS_ON |= {"Print", "DebugIdentity", "DebugIdentityV2"}
_ASSIGNS = re.compile(r"Assign\w*|(?:Resource)?Scatter(?:Nd)?(?:Update|Add|Sub)|CountUpTo")


def excerpt(
    graph: GraphDef,
    leaves: Leaves,
    request: Request,
    signature: Signature | None = None,
    captures: Captures | None = None,
) -> Excerpt:
    """Raises PlanError if the request names no node, and SourceError if the graph is damaged."""
    if request.signature and not (signature and signature.key):
        raise PlanError(no_such_signature(request.signature, []))
    nodes, is_for_training = without_gradients(graph)
    ends = Ends(nodes, request, signature)
    nodes = _linked(leading_to(ends.roots, nodes).values())
    translator = partial(_Translator, graph, leaves, request, ends, captures or {})
    result = translator(flags=None)
    result.run(nodes)
    # Only the whole graph shows which inputs are training flags, and all else depends on them.
    if (flags := result.flags.at_inference()) or result.has_undecided:
        result = translator(flags=flags)
        result.run(nodes)
    return result.excerpt(is_for_training)


def _linked(listed: Iterable[NodeDef]) -> dict[str, NodeDef]:
    nodes = {node.name: node for node in listed}
    control.join_loops(nodes)
    ordered = in_running_order(nodes, lambda name: [*nodes[name].sources, *nodes[name].controls])
    return {name: nodes[name] for name in ordered}


@dataclass
class _Frame:
    """The main graph, or one call of a function."""

    body: Body
    scope: str = ""
    function: str = ""
    side: Side | None = None
    """The side of a branch that all of it lies on."""
    sides: dict[str, Side] = field(default_factory=dict)
    switches: dict[str, tuple[Side, Side]] = field(default_factory=dict)

    def side_of(self, reference: str) -> Side | None:
        name, index = parsed(reference)
        if name in self.switches:
            return self.switches[name][bool(index)]
        return self.sides.get(name, self.side)

    def side_of_node(self, node: NodeDef) -> Side | None:
        if not self.switches:
            return self.side
        return control.innermost([self.side, *map(self.side_of, (*node.inputs, *node.controls))])


class _Translator:
    def __init__(
        self,
        graph: GraphDef,
        leaves: Leaves,
        request: Request,
        ends: Ends,
        captures: Captures,
        flags: Mapping[str, bool] | None,
    ) -> None:
        """`flags` has each training flag's value at inference. With None, they are looked for."""
        self._graph, self._leaves, self._request, self._ends = graph, leaves, request, ends
        self._captures, self._decided = captures, flags
        self._builder = Builder(partial(limits.NODES.check, where=graph.label), request.follow)
        self._library = Library(graph, _linked)
        self.flags = Flags()
        self.has_undecided = False
        """Whether a value that the file settles was taken for an input, as it may be a flag."""
        self._fed: dict[str, dict[int, Value | None]] = {}
        for _, reference in ends.inputs:
            name, index = parsed(reference)
            self._fed.setdefault(name, {})[index] = None
        self._results: dict[str, Results] = {}
        self._calls: Counter[str] = Counter()
        self._placeholders: dict[str, Value] = {}
        self._fed_flags: dict[Value, bool] = {}
        self._untaken: dict[Node, Value] = {}
        self._assigned: dict[str, str] = {}

    def run(self, nodes: dict[str, NodeDef]) -> None:
        self._library.expect(nodes.values())
        self._calls.update(nodes.keys())  # The main graph's names are its own.
        self._run(_Frame(Body(self._builder, nodes, {}, self._undefined)))

    def excerpt(self, is_for_training: bool) -> Excerpt:
        ends, request = self._ends, self._request
        inputs = [End(name, self._fed_value(name, value)) for name, value in ends.inputs]
        outputs = [End(name, self._result(name, value)) for name, value in ends.outputs]
        has_own_ends = bool(ends.signature.outputs) and not request.outputs
        placeholders = [End(*pair) for pair in self._placeholders.items()]
        names = {end.value: end.name for end in (*placeholders, *inputs)}
        for name, results in self._results.items():
            for index, value in enumerate(() if control.LOOP in name else _values(results)):
                names.setdefault(value, _spelt(name, index))
        return Excerpt(
            nodes=self._builder.nodes,
            inputs=inputs or placeholders,
            outputs=outputs,
            are_inputs_stated=bool(request.inputs) or has_own_ends,
            are_outputs_stated=ends.are_outputs_stated,
            is_for_training=is_for_training,
            names=names | {end.value: end.name for end in outputs if has_own_ends},
            decided=list(self._decided or ()),
            flags=self._fed_flags,
            untaken=self._untaken,
            assigned=self._assigned,
        )

    # Ends.

    def _fed_value(self, called: str, reference: str) -> Value:
        name, index = parsed(reference)
        if value := self._fed[name][index]:
            return value
        raise self._no_such_node("inputs", called)

    def _result(self, called: str, reference: str) -> Value:
        name, index = parsed(reference)
        values = _values(self._results.get(name, []))
        if index < len(values):
            return values[index]
        raise self._no_such_node("outputs", called)

    def _no_such_node(self, setting: str, name: str) -> PlanError:
        known = [*self._ends.signature.inputs, *self._ends.signature.outputs, *self._results]
        return PlanError(
            f"{flag(setting)} names {quote(name)}, which is no value of the graph."
            f"{did_you_mean(name, known)} {graph_listing()} lists its nodes."
        )

    def _with_inputs(self, node: NodeDef, name: str, results: Results) -> Results:
        """A node's results, with an input in place of each that the caller feeds."""
        is_placeholder = bool(FEEDS.fullmatch(node.op))
        values = list(_values(results))
        for index in self._fed[name]:
            if index > len(values) + limits.RANK.most:
                continue
            values += [Value() for _ in range(index + 1 - len(values))]
            if is_placeholder:
                self._fed[name][index] = self._placeholders.get(_spelt(name, index))
                continue
            shape, dtype = self._leaves.stated(node, index)
            known = values[index].constant
            dtype = known.dtype if known and node.op == "Const" else dtype
            fed = self._fed[name][index] = self._builder.input(name, None, dtype)
            if node.op != "PlaceholderWithDefault":
                self._builder.learn(fed, values[index].shape)
            self._builder.learn(fed, shape)
            values[index] = self._unless_flag(fed, is_fed=True)
        return values

    def _inputs(self, node: NodeDef, name: str) -> list[Value]:
        attributes = self._graph.attributes(node)
        listed = attributes.get("output_types") or attributes.get("component_types")
        values = []
        for index in range(len(listed) if isinstance(listed, list) else 1):
            called = _spelt(name, index)
            value = self._builder.input(called, *self._leaves.stated(node, index))
            self._placeholders[called] = value
            is_fed = name in self._fed or not self._ends.inputs
            values.append(self._unless_flag(value, is_fed=is_fed))
        return values

    def _unless_flag(self, value: Value, *, is_fed: bool) -> Value:
        """An input, or its value at inference if it is a training flag."""
        assert value.node and isinstance(value.node.operation, ops.Input)
        name, dtype = value.node.name, str(value.node.operation.dtype)
        if dtype == "bool" and not value.shape:
            self.flags.note_input(name)
        if not self._decided or name not in self._decided:
            return value
        if is_fed:
            self._fed_flags[value] = self._decided[name]
        return literal((), (self._decided[name],), dtype)

    def _settled(self, name: str, value: Value) -> Value:
        """A variable or a default. It does not matter how a training flag was saved."""
        dtype = value.constant.dtype if value.constant else ""
        is_whole = "int" in dtype and control.FLAG_NAME.search(name) and value.numbers
        if value.shape or not (dtype == "bool" or is_whole):
            return value
        if self._decided is not None and name not in self._decided:
            return value
        self.has_undecided = True
        return self._unless_flag(self._builder.input(name, (), dtype), is_fed=False)

    # Nodes.

    def _run(self, frame: _Frame) -> None:
        for node in frame.body.nodes.values():
            name = calls.whole_name(node, frame.scope)
            if frame.function:
                self._calls[name] += 1
                name = f"{name}@{self._calls[name]}" if self._calls[name] > 1 else name
            side = frame.side_of_node(node)
            if side:
                frame.sides[node.name] = side
            results = self._translated(frame, node, name, side)
            if name in self._fed:
                results = self._with_inputs(node, name, results)
            frame.body.results[node.name] = self._results[name] = results

    def _translated(self, frame: _Frame, node: NodeDef, name: str, side: Side | None) -> Results:
        body = frame.body
        if node.op == "Const":
            value = self._leaves.constant(calls.key_of(node, frame.function), node)
            return [value or self._unknown(name, "constant")]
        if node.op in VARIABLE_OPS:
            value = self._leaves.variable_of(self._builder, node, body.nodes)
            return [self._settled(name, value) if value else self._unsaved(node, name)]
        if FEEDS.fullmatch(node.op):
            return self._inputs(node, name)
        if not all(map(body.is_ready, node.inputs)):
            return [self._unknown(name, "loop")]

        operands = [body.value(reference) for reference in node.inputs]
        if node.op == "PlaceholderWithDefault" and operands:
            return [self._settled(name, operands[0])]
        if node.op in _PASS_ON and node.op not in COMPOUND:
            return operands
        if _ASSIGNS.fullmatch(node.op):
            return self._assign(name, operands, side)
        if node.op in ("Switch", "RefSwitch") and len(operands) == 2:
            condition = operands[1]
            frame.switches[node.name] = (
                control.side_of(condition, False, side),
                control.side_of(condition, True, side),
            )
            return [operands[0], operands[0]]
        if node.op in ("Merge", "RefMerge"):
            return self._merge(frame, node, name, operands)
        if node.op == control.CARRIED:
            return [self._carried(name, operands[0])]
        if node.op == control.LOOP:
            return self._loop(name.rpartition("/LoopCond")[0] or name, operands)
        if node.op in ("Select", "SelectV2") and _is_decided_choice(operands):
            return [self._decided_branch(name, *operands)]
        if called := self._library.to_inline(node):
            return self._call(node.op, name, called, operands, side)
        return self._operator(node, name, operands, side)

    def _operator(
        self, node: NodeDef, name: str, operands: list[Value], side: Side | None
    ) -> Results:
        attributes = self._graph.attributes(node)
        recorded = calls.shapes_in(attributes.get("_output_shapes"))
        results = add_operator(self._builder, Call(name, node.op, operands, attributes, recorded))
        if side and isinstance(results, Node) and control.is_for_training(results):
            self.flags.note_training(side)
        return results

    def _assign(self, name: str, operands: list[Value], side: Side | None) -> Results:
        self.flags.note_training(side)
        variable = operands[0].constant if operands else None
        if variable and not (side and side.is_dead):
            self._assigned.setdefault(variable.name, name)
        return self._builder.add(name, ops.Unknown("state"), operands[1:])

    def _unknown(self, name: str, kind: str) -> Value:
        return self._builder.add(name, ops.Unknown(kind), []).output

    def _undefined(self, name: str) -> Value:
        return self._unknown(name, "gradient" if is_gradient(name) else "absent")

    def _unsaved(self, node: NodeDef, name: str) -> Value:
        shape, dtype = self._leaves.stated(node, 0)
        value = self._unknown(name, "variable")
        is_flag = dtype == "bool" and not shape and control.FLAG_NAME.search(name)
        return literal((), (False,), "bool") if is_flag else value

    # Calls, branches and loops.

    def _call(
        self, op: str, name: str, called: list[Function], given: list[Value], side: Side | None
    ) -> Results:
        inline = partial(self._inline, scope=calls.scope_within(name))
        if op not in (*calls.LOOPS, *calls.CONDITIONS):
            return inline(called[0], given, side)
        if len(called) != 2 or not given:
            return [self._unknown(name, op)]
        if op in calls.CONDITIONS:
            sides = [control.side_of(given[0], is_true, side) for is_true in (True, False)]
            if_true, if_false = map(inline, called, [given[1:]] * 2, sides)
            pairs = zip(if_true, if_false, strict=False)
            return [self._branch(name, (sides[0], one), (sides[1], other)) for one, other in pairs]

        body, condition = called
        changed = control.changed_by(body, self._library.nodes_of(body))
        starts = {at: given[at] for at in changed if at < len(given)}
        currents = {at: self._carried(name, start) for at, start in starts.items()}
        within = [currents.get(at, value) for at, value in enumerate(given)]
        results = inline(body, within, side)
        goes_on = [*inline(condition, within, side), Value()][0]
        followings = [results[at] for at in starts]
        loop = self._loop(name, [*starts.values(), *currents.values(), *followings, goes_on])
        lasts = dict(zip(starts, loop.outputs, strict=False))
        return [lasts.get(at, value) for at, value in enumerate(given)]

    def _inline(
        self, function: Function, given: Sequence[Value], side: Side | None, scope: str
    ) -> list[Value]:
        arguments = calls.arguments_of(function, given, self._captures, self._leaves.variable)
        with self._library.calling(function, scope) as nodes:
            body = Body(self._builder, nodes, arguments, self._undefined)
            self._run(_Frame(body, scope, function.name, side))
        return [body.value(reference) for reference in function.results.values()]

    def _merge(self, frame: _Frame, node: NodeDef, name: str, operands: list[Value]) -> Results:
        if len(operands) == 1:
            return operands
        pairs = zip(map(frame.side_of, node.inputs), operands, strict=True)
        by_truth = {side.is_true: (side, value) for side, value in pairs if side}
        conditions = {side.condition for side, _ in by_truth.values()}
        if not (len(operands) == len(by_truth) == 2 and len(conditions) == 1):
            return self._builder.add(name, ops.Unknown(node.op), operands)
        del frame.sides[node.name]
        if outer := by_truth[True][0].outer:
            frame.sides[node.name] = outer
        return [self._branch(name, by_truth[True], by_truth[False])]

    def _branch(
        self, name: str, if_true: tuple[Side, Value], if_false: tuple[Side, Value]
    ) -> Value:
        condition = if_true[0].condition
        if control.truth_of(condition) is not None:
            return self._decided_branch(name, condition, if_true[1], if_false[1])
        self.flags.note_branch(if_true, if_false)
        return self._builder.add(name, ops.Branch(), [condition, if_true[1], if_false[1]]).output

    def _decided_branch(
        self, name: str, condition: Value, if_true: Value, if_false: Value
    ) -> Value:
        taken, other = (if_true, if_false) if control.truth_of(condition) else (if_false, if_true)
        if taken.constant or taken is other:
            return taken
        node = self._builder.add(name, ops.Identity(), [taken])
        self._untaken[node] = other
        return node.output

    def _carried(self, name: str, start: Value) -> Value:
        return self._builder.add(name, ops.Carried(), [start], recorded=[start.shape]).output

    def _loop(self, name: str, inputs: list[Value]) -> Node:
        count = len(inputs) // 3
        shapes = [value.shape for value in inputs[2 * count : -1]]
        return self._builder.add(name, ops.Loop(), inputs, recorded=shapes)


def _is_decided_choice(operands: Sequence[Value]) -> bool:
    """Whether a `where` has one constant for its condition, and broadcasts nothing."""
    match operands:
        case [condition, one, other] if condition.shape == () and one.shape == other.shape:
            return control.truth_of(condition) is not None
    return False


def _spelt(name: str, index: int) -> str:
    return f"{name}:{index}" if index else name


def _values(results: Results) -> Sequence[Value]:
    return results.outputs if isinstance(results, Node) else results
