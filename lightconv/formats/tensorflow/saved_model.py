"""What `saved_model.pb`, `keras_metadata.pb` and a `.meta` file hold beside their graph."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from lightconv.core.text import decode_name
from lightconv.formats.tensorflow.graph_nodes import integers, members
from lightconv.formats.tensorflow.object_graph import ROOT, Graph
from lightconv.formats.tensorflow.wire import Field, Walker, message_at

_META_GRAPHS = 2
_GRAPH, _OBJECT_GRAPH = 2, 7
_OBJECTS, _CONCRETE_FUNCTIONS = 1, 2
_MAP_KEY, _MAP_VALUE = 1, 2
_BOUND_INPUTS = 2
_CHILDREN, _USER_OBJECT = 1, 4
_CHILD_ID, _CHILD_NAME = 1, 2
_USER_METADATA = 3
_KERAS_OBJECTS, _KERAS_PATH, _KERAS_METADATA = 1, 3, 5


def whole_file(walker: Walker) -> Field:
    return message_at(0, walker.source.size)


def meta_graphs(walker: Walker) -> Iterator[Field]:
    """The MetaGraphDefs of a `saved_model.pb`. A `.meta` file is one such itself."""
    return members(walker, whole_file(walker), [_META_GRAPHS])


def graph_of(walker: Walker, meta_graph: Field) -> Field | None:
    return walker.last(meta_graph, _GRAPH)


def keras_metadata(walker: Walker, checkpoint: Graph) -> Iterator[tuple[int, bytes]]:
    """The JSON on each layer in `keras_metadata.pb`, with the layer's node in the checkpoint."""
    for entry in members(walker, whole_file(walker), [_KERAS_OBJECTS]):
        # A path is like `root.layer_with_weights-1.cell`.
        _, *path = decode_name(walker.name(walker.last(entry, _KERAS_PATH))).split(".")
        node = checkpoint.node_at(path)
        if node is not None:
            yield node, walker.metadata(walker.last(entry, _KERAS_METADATA))


class SavedObjects:
    """The objects of a TF2 SavedModel, paired with those of its checkpoint by their paths."""

    def __init__(self, walker: Walker, meta_graph: Field, checkpoint: Graph) -> None:
        self._walker = walker
        self._object_graph = walker.last(meta_graph, _OBJECT_GRAPH)
        self._objects = list(members(walker, self._object_graph, [_OBJECTS]))
        self._checkpoint_nodes = self._paired_with(checkpoint) if self._objects else {}

    def keras_metadata(self) -> Iterator[tuple[int, bytes]]:
        """As the function of this name. Before TensorFlow 2.5, the JSON was kept here."""
        for number, node in self._checkpoint_nodes.items():
            path = [_USER_OBJECT, _USER_METADATA]
            for metadata in members(self._walker, self._objects[number], path):
                yield node, self._walker.metadata(metadata)

    def captures(self) -> Iterator[tuple[str, list[int | None]]]:
        """Each function's name, and the checkpoint's nodes that are its last arguments."""
        walker = self._walker
        for entry in members(walker, self._object_graph, [_CONCRETE_FUNCTIONS]):
            name = decode_name(walker.name(walker.last(entry, _MAP_KEY)))
            bound = integers(walker, members(walker, entry, [_MAP_VALUE, _BOUND_INPUTS]))
            yield name, [self._checkpoint_nodes.get(number) for number in bound]

    def _paired_with(self, checkpoint: Graph) -> dict[int, int]:
        paired = {ROOT: ROOT}
        queue = deque([ROOT])
        while queue:
            number = queue.popleft()
            counterparts = checkpoint.children(paired[number])
            for name, child in self._children(number):
                if child not in paired and name in counterparts:
                    paired[child] = counterparts[name]
                    queue.append(child)
        return paired

    def _children(self, number: int) -> Iterator[tuple[str, int]]:
        walker = self._walker
        for reference in members(walker, self._objects[number], [_CHILDREN]):
            child = next(integers(walker, [walker.last(reference, _CHILD_ID)]), ROOT)
            if 0 <= child < len(self._objects):
                yield decode_name(walker.name(walker.last(reference, _CHILD_NAME))), child
