"""Which nodes of a GraphDef a port needs, told from their names and edges alone."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from lightconv.core import limits
from lightconv.formats.tensorflow.calls import parsed
from lightconv.formats.tensorflow.graphdef import (
    OPTIMIZER_STEP,
    UPKEEP,
    GraphDef,
    NodeDef,
    Signature,
    is_gradient,
)
from lightconv.graph.excerpt import Request

FEEDS = re.compile(r"Placeholder(?:V2)?|IteratorGetNext(?:Sync)?|QueueDequeue\w*")
"""The operators that stand for inputs."""

_GIVES_NO_RESULT = re.compile(rf"{UPKEEP.pattern}|Exit|Switch")


class Ends:
    """What each end is called, with the reference to its value."""

    def __init__(
        self, nodes: Mapping[str, NodeDef], request: Request, signature: Signature | None
    ) -> None:
        self.signature = signature = signature or Signature({}, {})
        self.inputs = [(name, signature.inputs.get(name, name)) for name in request.inputs]
        self.outputs = [(name, signature.outputs.get(name, name)) for name in request.outputs]
        self.inputs = self.inputs or list(signature.inputs.items())
        self.are_outputs_stated = bool(self.outputs or signature.outputs)
        self.roots = [parsed(value)[0] for _, value in (*self.inputs, *self.outputs)]
        """The nodes of the main graph that have to run."""
        # An output within a function is found on the way to the graph's own.
        if not self.outputs or any(root not in nodes for root in self.roots):
            own = list(signature.outputs.items())
            own = own or [(name, name) for name in _results(nodes, self.roots)]
            self.roots += [parsed(value)[0] for _, value in own]
            self.outputs = self.outputs or own


def without_gradients(graph: GraphDef) -> tuple[dict[str, NodeDef], bool]:
    """The nodes of the main graph, and whether any of the file's trains it."""
    nodes: dict[str, NodeDef] = {}
    is_for_training = False
    for node in graph.nodes():
        is_step = "Apply" in node.op and OPTIMIZER_STEP.fullmatch(node.op)
        if is_step or is_gradient(node.name):
            is_for_training = True
        else:
            limits.NODES.check(len(nodes), graph.label)
            nodes[node.name] = node
    return nodes, is_for_training


def leading_to(roots: Iterable[str], nodes: Mapping[str, NodeDef]) -> dict[str, NodeDef]:
    """The nodes that run for the sake of these, in their stored order."""
    reached: set[str] = set()
    pending = list(roots)
    while pending:
        name = pending.pop()
        if name in nodes and name not in reached:
            reached.add(name)
            pending += [*nodes[name].sources, *nodes[name].controls]
    return {name: node for name, node in nodes.items() if name in reached}


def _results(nodes: Mapping[str, NodeDef], fed: Iterable[str]) -> list[str]:
    """The nodes that depend on an input and that nothing reads, unless they keep up variables."""
    readers: dict[str, list[str]] = defaultdict(list)
    # A group that nothing waits for, such as a training step, does not count as a reader.
    awaited = {name for node in nodes.values() if node.op != "NoOp" for name in node.controls}
    read: set[str] = set()
    for name, node in nodes.items():
        for source in node.sources:
            readers[source].append(name)
        if "Summary" not in node.op and (node.op != "NoOp" or name in awaited):
            read.update(node.sources, node.controls)
    pending = [*fed, *(name for name, node in nodes.items() if FEEDS.fullmatch(node.op))]
    live: set[str] = set()
    while pending:
        name = pending.pop()
        live.add(name)
        pending += readers.pop(name, [])
    return [
        name
        for name, node in nodes.items()
        if name in live and name not in read and not _GIVES_NO_RESULT.fullmatch(node.op)
    ]
