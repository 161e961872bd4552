"""The variables of a TF1 checkpoint that its graph shows to be training state."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from lightconv.core import limits
from lightconv.core.tensor import Tensor
from lightconv.errors import SourceError
from lightconv.formats.operators.tensorflow import OPERATORS
from lightconv.formats.tensorflow import object_graph_pb2 as proto
from lightconv.formats.tensorflow import saved_model
from lightconv.formats.tensorflow.graphdef import (
    OPTIMIZER_STEP,
    UPKEEP,
    VARIABLE_OPS,
    NodeDef,
    is_gradient,
)
from lightconv.formats.tensorflow.object_graph import Objects
from lightconv.formats.tensorflow.object_state import RECURRENT_STATE, UNNAMED, recurrent_layers
from lightconv.formats.tensorflow.wire import Walker
from lightconv.locate.format import Source

Body = Mapping[str, NodeDef]
"""All the nodes of a main graph. The network has lost those that train it."""

_LOADING = re.compile(r"(?:.*/)?(?:save(?:_\d+)?/[^/]+|Assign)")


class Tf1Objects(Objects):
    """What stands for the object graph of a TF1 checkpoint, which has no objects."""

    def __init__(self, source: Source) -> None:
        super().__init__(proto.ObjectGraph(), source.label)
        self._source = source

    def training_state(self, tensors: Mapping[str, Tensor]) -> dict[str, str]:
        state: dict[str, str] = {}
        with suppress(SourceError):  # All that it would have shown to be state is then written.
            for body in _bodies(self._source):
                state.update(_of_optimizers(body, tensors))
                state.update(_of_recurrent_layers(body, tensors))
        return state


def _bodies(source: Source) -> Iterator[Body]:
    files = saved_model.describing_files(source)
    file = files.get("meta") or files.get("saved_model")
    if file is None:
        return
    with file.open() as handle:
        walker = Walker(handle)
        whole = walker.whole_file()
        for meta_graph in [whole] if "meta" in files else saved_model.meta_graphs(walker):
            graph = saved_model.graph_of(walker, meta_graph)
            body: dict[str, NodeDef] = {}
            for node in graph.nodes() if graph else ():
                limits.NODES.check(len(body), file.label)
                body[node.name] = node
            yield body


def _of_optimizers(body: Body, tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, str]]:
    """Slots, and the single numbers that serve only to train."""
    steps = [node for node in body.values() if OPTIMIZER_STEP.fullmatch(node.op)]
    trained = {step.source(0) for step in steps}
    for step in steps:
        for name in _sources([step]):
            if name in tensors and f"{step.source(0)}/" in name and name not in trained:
                yield name, "optimizer slot"

    read = set(_sources(body.values()))
    in_network = _behind(body, [node for node in body.values() if _is_result(body, node, read)])
    in_training = _behind(body, steps)
    counted = {node.source(0) for node in body.values() if node.op.startswith("AssignAdd")}
    for name, tensor in tensors.items():
        if tensor.shape or name in in_network or name in trained:
            continue
        if name in counted and not tensor.dtype.is_float:
            yield name, "training counter"
        elif name in in_training:
            yield name, "optimizer setting"


def _of_recurrent_layers(body: Body, tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, str]]:
    """Keras gives a stateful layer's state no name. Unlike a weight, each call overwrites it."""
    layers = recurrent_layers(tensors)
    for node in body.values():
        if node.op in ("Assign", "AssignVariableOp") and not _LOADING.fullmatch(node.name):
            unnamed = UNNAMED.fullmatch(node.source(0))
            if unnamed and unnamed[0] in tensors and unnamed["layer"] in layers:
                yield unnamed[0], RECURRENT_STATE


def _is_result(body: Body, node: NodeDef, read: set[str]) -> bool:
    """Whether it is a layer, a gradient, or a value that was computed for the user to fetch."""
    row = OPERATORS.get(node.op)
    if (row and row.weights) or "MatMul" in node.op or is_gradient(node.name):
        return True
    if node.name in read or UPKEEP.fullmatch(node.op):
        return False
    source = body.get(node.source(0))
    only_reads = node.op in ("Identity", "ReadVariableOp")
    return not (only_reads and source and source.op in VARIABLE_OPS)


def _behind(body: Body, nodes: Iterable[NodeDef]) -> set[str]:
    """The names of all that these nodes are computed from."""
    reached: set[str] = set()
    pending = list(_sources(nodes))
    while pending:
        node = body.get(pending.pop())
        if node and node.name not in reached and not UPKEEP.fullmatch(node.op):
            reached.add(node.name)
            pending += _sources([node])
    return reached


def _sources(nodes: Iterable[NodeDef]) -> Iterator[str]:
    return (source for node in nodes for source in node.sources)
