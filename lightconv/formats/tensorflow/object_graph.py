"""The object graph of a TF2 checkpoint: what each variable is called, and what owns it."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping

from google.protobuf.message import DecodeError

from lightconv.core import limits
from lightconv.core.tensor import Tensor
from lightconv.core.text import decode_name
from lightconv.formats.tensorflow import object_graph_pb2 as proto
from lightconv.formats.tensorflow import object_state

ROOT = 0


class Objects:
    """A parsed object graph. `catalog.ObjectGraph` documents its methods."""

    def __init__(self, message: proto.ObjectGraph, label: str) -> None:
        self._nodes = message.nodes
        self._label = label
        self._known_children: dict[int, dict[str, int]] = {}
        self.full_names = {
            decode_name(attribute.checkpoint_key): decode_name(attribute.full_name)
            for node in message.nodes
            for attribute in node.attributes
        }

    def __len__(self) -> int:
        return len(self._nodes)

    def training_state(self, tensors: Mapping[str, Tensor]) -> dict[str, str]:
        return object_state.find(tensors, self.full_names)

    def paths(self, keys: Collection[str], avoiding: str) -> dict[str, str]:
        parents = self._parents(avoiding)
        paths = {}
        total_length = 0
        for node in parents if self._nodes else ():
            wanted = [key for key in self.keys(node) if key in keys]
            if not wanted:
                continue
            path = self._path(node, parents)
            total_length += len(path) * len(wanted)
            limits.ALL_NAMES.check(total_length, self._label)
            paths.update(dict.fromkeys(wanted, path))
        return paths

    def has_attribute(self, attribute: str) -> bool:
        return any(True for _ in self._objects_with(attribute))

    def variables_beside(self, attribute: str) -> set[str]:
        held = {node for owner in self._objects_with(attribute) for node in owner.values()}
        return {key for node in held for key in self.keys(node)}

    def paired_lists(self, attribute: str, partner: str) -> dict[str, str | None]:
        pairs: dict[str, str | None] = {}
        # A list is read once, however many objects share it.
        lists = {owner[attribute]: owner.get(partner) for owner in self._objects_with(attribute)}
        partner_lists = {node: self._items(node) for node in set(lists.values())}
        for node, partner_node in lists.items():
            for position, key in self._items(node).items():
                pairs[key] = partner_lists[partner_node].get(position)
        return pairs

    def children(self, node: int) -> dict[str, int]:
        """The objects that a node holds, by their attribute names."""
        if node not in self._known_children:
            self._known_children[node] = dict(self._children(node)) if self._nodes else {}
        return self._known_children[node]

    def node_at(self, path: Iterable[str]) -> int | None:
        """The node that these attribute names lead to from the root, if they lead to any."""
        node = ROOT
        for name in path:
            if name not in self.children(node):
                return None
            node = self.children(node)[name]
        return node

    def keys(self, node: int) -> Iterator[str]:
        """The keys under which a node's values are saved. A variable has one."""
        for attribute in self._nodes[node].attributes if self._nodes else ():
            yield decode_name(attribute.checkpoint_key)

    def _parents(self, avoiding: str) -> dict[int, tuple[int, str]]:
        """Each reachable node's parent, and its name there. The root is its own parent.

        The walk is breadth first and in stored order, which is how TensorFlow chooses a key.
        """
        parents = {ROOT: (ROOT, "")}
        queue = deque([(ROOT, 0)] if self._nodes else [])
        while queue:
            node, depth = queue.popleft()
            limits.OBJECT_DEPTH.check(depth, self._label)
            for name, child in self._children(node):
                if child not in parents and name != avoiding:
                    parents[child] = (node, name)
                    queue.append((child, depth + 1))
        return parents

    def _path(self, node: int, parents: dict[int, tuple[int, str]]) -> str:
        names = []
        while node != ROOT:
            node, name = parents[node]
            names.append(name)
        path = "/".join(reversed(names))
        limits.NAME.check(len(path), self._label)
        return path

    def _objects_with(self, attribute: str) -> Iterator[dict[str, int]]:
        """The children, by name, of each object that has this attribute."""
        stored_name = attribute.encode()
        for number, node in enumerate(self._nodes):
            if any(child.local_name == stored_name for child in node.children):
                children = dict(self._children(number))
                if attribute in children:
                    yield children

    def _items(self, node: int | None) -> dict[str, str]:
        """The key of each variable in a list, by its position."""
        if node is None:
            return {}
        items = {}
        for position, child in self._children(node):
            if key := next(self.keys(child), None):
                items[position] = key
        return items

    def _children(self, node: int) -> Iterator[tuple[str, int]]:
        for child in self._nodes[node].children:
            if 0 <= child.node_id < len(self._nodes):
                yield decode_name(child.local_name), child.node_id


def parse(data: bytes, label: str) -> Objects | None:
    """The graph in `data`, or None if that is no protobuf message."""
    try:
        return Objects(proto.ObjectGraph.FromString(data), label)
    except DecodeError:
        return None
