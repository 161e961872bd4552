"""Control flow as TensorFlow stores it: loops, branches, and the flags that steer those."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from lightconv.formats.tensorflow.calls import ALIASES, parsed
from lightconv.formats.tensorflow.graphdef import Function, NodeDef, source_with_op
from lightconv.graph import operations as ops
from lightconv.graph.model import Node, Value

LOOP, CARRIED = "<loop>", "<carried>"
"""The operators that stand for a loop of TF1, and for one of its variables within it."""
FLAG_NAME = re.compile(r"(?:^|/)[^/]*(?:train|learning_phase)[^/]*$", re.IGNORECASE)

_COPIES = {*ALIASES, "NextIteration"}
_KEEP_TRUTH = (ops.Cast, ops.Identity, ops.Reshape, ops.Squeeze)
_MOST_STEPS = 8


def join_loops(nodes: dict[str, NodeDef]) -> None:
    """Give each loop of TF1 one node, which its `Exit`s read, so that no edge leads back.

    That node has the inputs of an `ops.Loop`.
    """
    source = partial(source_with_op, nodes)
    loops: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
    lasts: dict[str, str] = {}
    """By its `Switch`, the reference to a variable's last value."""
    for switch in [node for node in nodes.values() if node.op in ("Switch", "RefSwitch")]:
        merge, condition = source(switch, "Merge"), source(switch, "LoopCond")
        if not (merge and condition):
            continue
        start, following = source(merge, "Enter"), source(merge, "NextIteration")
        if not (start and following):
            continue
        # A loop of TF2 that was frozen hands its weights on from step to step.
        is_changed = _origin(following.name, nodes) != (switch.name, 1)
        nodes[merge.name] = replace(
            merge, op=CARRIED if is_changed else "Identity", inputs=(start.name,)
        )
        lasts[switch.name] = start.name
        if is_changed:
            lasts[switch.name] = f"{condition.name}{LOOP}:{len(loops[condition.name])}"
            loops[condition.name].append((start.name, merge.name, following.name))

    for name, variables in loops.items():
        inputs = [one for column in zip(*variables, strict=True) for one in column]
        nodes[name + LOOP] = NodeDef(name + LOOP, LOOP, (*inputs, name), None)
    for node in list(nodes.values()):
        if node.name in lasts:
            nodes[node.name] = replace(node, op="IdentityN", inputs=node.inputs[:1] * 2)
        elif node.op in ("Exit", "RefExit") and node.source(0) in lasts:
            nodes[node.name] = replace(node, op="Identity", inputs=(lasts[node.source(0)],))


def changed_by(body: Function, nodes: Mapping[str, NodeDef]) -> list[int]:
    """The places of the variables that a loop of TF2 changes. It only hands the others on."""
    pairs = enumerate(zip(body.arguments, body.results.values(), strict=False))
    return [at for at, (argument, result) in pairs if _origin(result, nodes) != (argument, 0)]


def _origin(reference: str, nodes: Mapping[str, NodeDef]) -> tuple[str, int]:
    """The node and the output that a value is only a copy of."""
    name, index = parsed(reference)
    for _ in range(_MOST_STEPS):
        if name in nodes and nodes[name].op in _COPIES and index < len(nodes[name].inputs):
            name, index = parsed(nodes[name].inputs[index])
    return name, index


@dataclass(frozen=True, eq=False, slots=True)
class Side:
    """One side of a branch."""

    condition: Value
    is_true: bool
    outer: Side | None
    depth: int
    is_dead: bool
    """Whether it is known never to run."""


def side_of(condition: Value, is_true: bool, outer: Side | None) -> Side:
    is_dead = truth_of(condition) is (not is_true) or bool(outer and outer.is_dead)
    return Side(condition, is_true, outer, outer.depth + 1 if outer else 1, is_dead)


def innermost(sides: Iterable[Side | None]) -> Side | None:
    return max(filter(None, sides), key=lambda side: side.depth, default=None)


def truth_of(condition: Value) -> bool | None:
    """None unless it is a constant."""
    match condition.numbers:
        case [int(number) | float(number)]:
            return bool(number)
    return None


class Flags:
    """Finds the inputs that tell a network whether it is training.

    Such a flag has one side that only training would want. Failing that, its name says what it is.
    """

    def __init__(self) -> None:
        self._shown: dict[str, bool] = {}
        self._named: dict[str, bool] = {}

    def at_inference(self) -> dict[str, bool]:
        """The value of each, by its name."""
        return self._named | self._shown

    def note_input(self, name: str) -> None:
        if FLAG_NAME.search(name):
            self._named[name] = False

    def note_branch(self, if_true: tuple[Side, Value], if_false: tuple[Side, Value]) -> None:
        """A norm that is spelt out chooses between a batch's mean and a stored one."""
        if flag := _flag_behind(if_true[0].condition):
            self.note_input(flag[0])
        for (side, result), (_, other) in ((if_true, if_false), (if_false, if_true)):
            if other.stored and _is_mean(result):
                self.note_training(side)

    def note_training(self, side: Side | None) -> None:
        """Something on this side draws at random, assigns, or uses a batch's statistics."""
        for _ in range(_MOST_STEPS):
            if side and (flag := _flag_behind(side.condition)):
                name, is_negated = flag
                self._shown.setdefault(name, side.is_true == is_negated)
                return
            side = side and side.outer


def is_for_training(node: Node) -> bool:
    operation = node.operation
    uses_batch = isinstance(operation, ops.BatchNorm) and operation.training
    return uses_batch or isinstance(operation, ops.Random)


def _flag_behind(condition: Value) -> tuple[str, bool] | None:
    """The name of the input that a condition is, and whether it is the opposite of that."""
    is_negated, node = False, condition.node
    for _ in range(_MOST_STEPS):
        if node and isinstance(node.operation, ops.Input):
            return node.name, is_negated
        if node and node.operation == ops.Elementwise("logical_not"):
            is_negated = not is_negated
        elif not (node and isinstance(node.operation, _KEEP_TRUTH)):
            break
        node = node.inputs[0].node if node.inputs else None
    return None


def _is_mean(value: Value) -> bool:
    node = value.node
    if node and node.inputs and isinstance(node.operation, ops.Squeeze | ops.Reshape):
        node = node.inputs[0].node
    return node is not None and node.operation.name == "mean"
