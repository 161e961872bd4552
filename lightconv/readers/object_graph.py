"""The object graph of a TF2 checkpoint: what each variable is called, and what owns it."""

from __future__ import annotations

from collections import deque

from google.protobuf.message import DecodeError

from lightconv import limits
from lightconv.readers import object_graph_pb2 as proto
from lightconv.text import decode_name


class Graph:
    def __init__(self, message: proto.ObjectGraph, label: str) -> None:
        self._nodes, self._label = message.nodes, label
        self.full_names = {
            decode_name(attribute.checkpoint_key): decode_name(attribute.full_name)
            for node in message.nodes
            for attribute in node.attributes
        }

    def paths(self, avoiding: str) -> dict[str, list[str]]:
        """Breadth first and in stored order, which is how TensorFlow chooses a key."""
        found: dict[str, list[str]] = {}
        visited = {0}
        queue: deque[tuple[int, list[str]]] = deque([(0, [])] if self._nodes else [])
        while queue:
            number, path = queue.popleft()
            limits.OBJECT_DEPTH.check(len(path), self._label)
            node = self._nodes[number]
            found.update((decode_name(value.checkpoint_key), path) for value in node.attributes)
            for child in node.children:
                name = decode_name(child.local_name)
                is_new = 0 <= child.node_id < len(self._nodes) and child.node_id not in visited
                if is_new and name != avoiding:
                    visited.add(child.node_id)
                    queue.append((child.node_id, [*path, name]))
        return found


def parse(data: bytes, label: str) -> Graph | None:
    try:
        return Graph(proto.ObjectGraph.FromString(data), label)
    except DecodeError:
        return None
