"""The fixed order in which an excerpt's operators become layers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from lightconv.core.expression import Expr, Unfit
from lightconv.graph import operations as ops
from lightconv.graph.builder import Builder, in_running_order
from lightconv.graph.excerpt import End, Excerpt
from lightconv.graph.lifting import lift
from lightconv.graph.model import Graph, Node, Value
from lightconv.graph.shapes import UNSOUND
from lightconv.porting.lifting import activations, dropout, loops, windows
from lightconv.porting.lifting.constants import Constants
from lightconv.porting.lifting.formulas import become, operands_of
from lightconv.porting.lifting.norms import Norms
from lightconv.porting.lifting.reshapes import Reshapes
from lightconv.porting.lifting.sizes import Sizes


class Lifter:
    """It follows a graph while that is built, and then lifts the excerpt."""

    def __init__(self, stored: Callable[[str], Expr]) -> None:
        """`stored` gives the real values under a stored name, or raises Unfit."""
        self.constants, self._sizes = Constants(stored), Sizes()
        self.left_out: list[str] = []
        """The inputs that only set a dropout's rate, and that the caller does not feed."""

    def follow(self, node: Node) -> None:
        self._sizes.follow(node)
        self.constants.follow(node)

    def lift(self, excerpt: Excerpt) -> None:
        """Change it in place. It then has only the nodes that its outputs need."""
        _each(excerpt, dropout.lift_dropout)
        for branch, untaken in excerpt.untaken.items():
            dropout.follow_training(branch, untaken)
        self._leave_out_dropouts(excerpt)
        _tidy(excerpt)
        _each(excerpt, Norms(self.constants, self._sizes).lift)
        _each(excerpt, lambda node: activations.lift_activation(node, self.constants))
        _each(excerpt, lambda node: windows.lift_window(node, self._sizes))
        self._lift_reshapes(excerpt)
        if self._lift_loops(excerpt):
            self._lift_reshapes(excerpt)
        _detach_constants(excerpt)
        _tidy(excerpt)
        _lift_products(excerpt)
        _tidy(excerpt)

    def _leave_out_dropouts(self, excerpt: Excerpt) -> None:
        fed = {end.value for end in excerpt.inputs}
        for node in excerpt.nodes:
            operands = operands_of(node.output, "dropout")
            rate = operands[1].node if len(operands) > 1 else None
            if rate and isinstance(rate.operation, ops.Input) and rate.output not in fed:
                self.left_out.append(rate.name)
                become(node, ops.Identity(), operands[0])
            elif isinstance(node.operation, ops.Dropout) and node.operation.p == 0:
                become(node, ops.Identity(), operands[0])

    def _lift_reshapes(self, excerpt: Excerpt) -> None:
        reshapes = Reshapes(self.constants, self._sizes)
        _each(excerpt, reshapes.lift)
        excerpt.nodes += reshapes.added
        _tidy(excerpt)

    def _lift_loops(self, excerpt: Excerpt) -> bool:
        """Returns whether any has become a layer."""
        builder = Builder(lambda count: None, self.follow)
        outputs = {end.value for end in excerpt.outputs}
        results: dict[Value, Value] = {}
        for node in excerpt.nodes:
            if isinstance(node.operation, ops.Loop):
                needed = [value for value in node.outputs if value.readers or value in outputs]
                results |= loops.lift_loop(node, needed, builder, self.constants, self._sizes)
        if results:
            excerpt.nodes += builder.nodes
            self._replace(excerpt, results)
        return bool(results)

    def _replace(self, excerpt: Excerpt, replaced: Mapping[Value, Value]) -> None:
        """Let other values stand for these. What then reads only constants is folded."""
        for node in excerpt.nodes:
            node.inputs = [replaced.get(value, value) for value in node.inputs]
        _stand_in(excerpt, replaced)
        _tidy(excerpt)
        for node in excerpt.nodes:
            if not node.output.constant:
                self.constants.follow(node)


def _tidy(excerpt: Excerpt) -> None:
    """Put the nodes in order, bypass copies, and drop what the outputs do not need."""

    def needs(node: Node) -> list[Node]:
        return [value.node for value in node.inputs if value.node]

    ordered = list(in_running_order(excerpt.nodes, needs))
    originals: dict[Value, Value] = {}
    for node in ordered:
        node.inputs = [originals.get(value, value) for value in node.inputs]
        if node.operation == ops.Identity() and len(node.inputs) == 1:
            originals[node.output] = node.inputs[0]
    _stand_in(excerpt, originals)

    outputs = {end.value for end in excerpt.outputs}
    excerpt.nodes = Graph(ordered, list(outputs)).needed()
    _link_readers(excerpt.nodes)
    for node in excerpt.nodes:
        # A batch norm also gives its statistics, for the sake of its gradient.
        while isinstance(node.operation, ops.BatchNorm) and _is_spare(node, outputs):
            node.outputs.pop()


def _stand_in(excerpt: Excerpt, replaced: Mapping[Value, Value]) -> None:
    """Hand each value's name, shape and place among the outputs to the one that replaces it."""
    excerpt.outputs = [End(name, replaced.get(value, value)) for name, value in excerpt.outputs]
    for old, new in replaced.items():
        if new.shape is None:
            new.shape = old.shape
        if old in excerpt.names:
            excerpt.names.setdefault(new, excerpt.names[old])


def _link_readers(nodes: Sequence[Node]) -> None:
    for node in nodes:
        for value in (*node.inputs, *node.outputs):
            value.readers = []
    for node in nodes:
        for value in node.inputs:
            value.readers.append(node)


def _is_spare(node: Node, outputs: set[Value]) -> bool:
    return len(node.outputs) > 1 and not (node.outputs[-1].readers or node.outputs[-1] in outputs)


def _each(excerpt: Excerpt, step: Callable[[Node], None]) -> None:
    for node in excerpt.nodes:
        # A file may claim anything, and then the step does not apply.
        with suppress(Unfit, *UNSOUND):
            step(node)


def _lift_products(excerpt: Excerpt) -> None:
    """A layer that takes its bias also takes the name of the sum."""
    additions = [node for node in excerpt.nodes if node.operation.name in ("add", "add_bias")]
    graph = Graph(excerpt.nodes, [end.value for end in excerpt.outputs])
    excerpt.nodes = lift(graph, is_zero=lambda name: False).nodes
    for addition in additions:
        if addition.operation == ops.Identity():
            value = addition.output
            while value.node and not value.node.weights:
                value = value.node.inputs[0]
                excerpt.names.pop(value, None)
            if addition.output in excerpt.names:
                excerpt.names[addition.inputs[0]] = excerpt.names[addition.output]


def _detach_constants(excerpt: Excerpt) -> None:
    for node in excerpt.nodes:
        for value in node.outputs:
            if value.constant:
                value.node = None
