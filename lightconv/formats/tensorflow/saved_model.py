"""The files that describe a checkpoint: `saved_model.pb`, `keras_metadata.pb` and a `.meta`."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from lightconv.core.blob import Blob
from lightconv.core.spelling import flag, no_such_signature
from lightconv.core.text import examples
from lightconv.errors import PlanError, SourceError
from lightconv.formats.tensorflow.graphdef import (
    GraphFile,
    Signature,
    integers,
    map_entries,
    members,
)
from lightconv.formats.tensorflow.object_graph import ROOT, Objects
from lightconv.formats.tensorflow.wire import Field, Walker
from lightconv.locate.folder import Folder
from lightconv.locate.format import Source

if TYPE_CHECKING:
    from lightconv.graph.excerpt import Request

_DEFAULT_KEY, _DEFAULT_KEY_OF_HUB = "serving_default", "default"

_META_GRAPHS = 2
_GRAPH, _SIGNATURES, _OBJECT_GRAPH = 2, 5, 7
_SIGNATURE_INPUTS, _SIGNATURE_OUTPUTS = 1, 2
_TENSOR_NAME = 1
_OBJECTS, _CONCRETE_FUNCTIONS = 1, 2
_BOUND_INPUTS = 2
_CHILDREN, _USER_OBJECT = 1, 4
_CHILD_ID, _CHILD_NAME = 1, 2
_USER_METADATA = 3
_KERAS_OBJECTS, _KERAS_PATH, _KERAS_METADATA = 1, 3, 5


def describing_files(source: Source) -> dict[str, Blob]:
    """Those that exist of `meta`, `saved_model` and `keras_metadata`. This never raises.

    A file is unpacked only when it is opened, which can raise SourceError. For a mere listing,
    none is asked of a server.
    """
    if source.listing_only and not source.main.seeks_cheaply:
        return {}
    home = source.path.parent
    paths = {"meta": home / f"{source.stem}.meta"}
    if source.stem == "variables":
        above = home.parent if home.name else home / ".."
        paths["saved_model"] = above / "saved_model.pb"
        paths["keras_metadata"] = above / "keras_metadata.pb"
    files = {}
    for key, path in paths.items():
        with suppress(SourceError):
            if source.store.is_file(path):
                file = Folder(source.store, path.parent).deferred(path.name)
                file.check_crc32()
                files[key] = file
    return files


def meta_graphs(walker: Walker) -> Iterator[Field]:
    """The MetaGraphDefs of a `saved_model.pb`. A `.meta` file is one such itself."""
    return members(walker, walker.whole_file(), [_META_GRAPHS])


def graph_of(walker: Walker, meta_graph: Field) -> GraphFile | None:
    graph = walker.last(meta_graph, _GRAPH)
    return graph and GraphFile(walker, graph)


def _signatures(walker: Walker, meta_graph: Field) -> dict[str, Signature]:
    """By key. The ends of each are in the order of theirs."""

    def values(signature: Field, number: int) -> dict[str, str]:
        entries = map_entries(walker, signature, number)
        named = {
            key: walker.text(info and walker.last(info, _TENSOR_NAME)) for key, info in entries
        }
        return {key: named[key] for key in sorted(named) if named[key]}

    return {
        key: Signature(values(entry, _SIGNATURE_INPUTS), values(entry, _SIGNATURE_OUTPUTS), key)
        for key, entry in map_entries(walker, meta_graph, _SIGNATURES)
        if entry and not key.startswith("__")
    }


def signature(walker: Walker, meta_graph: Field) -> Signature:
    """The default signature, or else the first. It is empty if there is none."""
    listed = _signatures(walker, meta_graph)
    return listed.get(_DEFAULT_KEY) or listed.get(min(listed, default=""), Signature({}, {}))


def chosen(
    walker: Walker, meta_graphs: Sequence[Field], request: Request
) -> tuple[Field, Signature | None]:
    """The signature that a port is to have, if there is any, and the meta graph that has it.

    Raises PlanError if the key names none, or there are several and none is the default.
    """
    listed = {
        key: (meta_graph, one)
        for meta_graph in reversed(meta_graphs)
        for key, one in _signatures(walker, meta_graph).items()
    }
    defaults = list(listed) if len(listed) == 1 else [_DEFAULT_KEY, _DEFAULT_KEY_OF_HUB]
    for key in [request.signature] if request.signature else defaults:
        if key in listed:
            return listed[key]
    if request.signature:
        raise PlanError(no_such_signature(request.signature, sorted(listed)))
    if listed and not request.outputs:
        raise PlanError(
            f"{walker.file.label} has no default signature. Choose among "
            f"{examples(sorted(listed), 20)} with {flag('signature')}."
        )
    return meta_graphs[0], None


def keras_metadata(walker: Walker, checkpoint: Objects) -> Iterator[tuple[int, bytes]]:
    """The JSON on each layer in `keras_metadata.pb`, with the layer's node in the checkpoint."""
    for entry in members(walker, walker.whole_file(), [_KERAS_OBJECTS]):
        # A path is like `root.layer_with_weights-1.cell`.
        _, *path = walker.text(walker.last(entry, _KERAS_PATH)).split(".")
        node = checkpoint.node_at(path)
        if node is not None:
            yield node, walker.metadata(walker.last(entry, _KERAS_METADATA))


class SavedObjects:
    """The objects of a TF2 SavedModel, paired with those of its checkpoint by their paths."""

    def __init__(self, walker: Walker, meta_graph: Field, checkpoint: Objects) -> None:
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
        listed = self._object_graph and map_entries(walker, self._object_graph, _CONCRETE_FUNCTIONS)
        for name, function in listed or ():
            bound = integers(walker, members(walker, function, [_BOUND_INPUTS]))
            yield name, [self._checkpoint_nodes.get(number) for number in bound]

    def _paired_with(self, checkpoint: Objects) -> dict[int, int]:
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
                yield walker.text(walker.last(reference, _CHILD_NAME)), child
