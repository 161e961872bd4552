"""The graphs beside a checkpoint, and the roles that they give its variables."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.role import Layer
from lightconv.core.tensor import Tensor
from lightconv.formats.keras import config
from lightconv.formats.keras import graph as keras_graph
from lightconv.formats.keras.config import Config
from lightconv.formats.keras.layers import add_operations
from lightconv.formats.roles import add_evidence
from lightconv.formats.tensorflow import saved_model
from lightconv.formats.tensorflow.graph import Captures, Translator
from lightconv.formats.tensorflow.object_graph import ROOT, Objects
from lightconv.formats.tensorflow.object_state import copies
from lightconv.formats.tensorflow.saved_model import SavedObjects
from lightconv.formats.tensorflow.wire import Walker
from lightconv.graph import operations as ops
from lightconv.graph.model import Graph
from lightconv.locate.format import Source

_WRAPPER = re.compile(
    r"RNN|LSTM|GRU|SimpleRNN|ConvLSTM\dD|Bidirectional|TimeDistributed|MultiHeadAttention"
)
_INNER_LAYER = re.compile(r"cell|(?:forward_|backward_)?layer|_(?:query|key|value|output)_dense")
_DEEPEST_WRAPPER = 3
_STATISTICS = ("moving_mean", "moving_variance")


class Companions:
    """The files that describe a checkpoint. A SavedModel of Keras 2 has two graphs.

    Its config has whole layers, and is preferred. Its operators show what custom layers do.
    """

    def __init__(self, catalog: Catalog, source: Source) -> None:
        self._catalog = catalog
        self._files = saved_model.describing_files(source)
        self._names = {key: f"{key}.pb" for key in self._files} | {"meta": f"{source.stem}.meta"}
        objects = catalog.object_graph() if self._files else None
        self._objects = objects if isinstance(objects, Objects) and objects else None
        self._operators = next((key for key in ("meta", "saved_model") if key in self._files), "")
        self._configs = next(filter(self._files.get, ("keras_metadata", "saved_model")), "")

    def graph(self) -> Graph | None:
        """Raises SourceError if a file does not parse."""
        return self._of_keras(self._keras_objects()) or next(self._of_operators(), None)

    def describe(self) -> None:
        catalog = self._catalog
        if self._configs:
            with catalog.reading_graph(self._names[self._configs]):
                described = self._keras_objects()
                self._set_layers(described)
                if graph := self._of_keras(described):
                    add_evidence(catalog, graph)
        is_needed = self._operators == "meta" or not all(
            map(_is_explained, catalog.tensors.values())
        )
        if self._operators and is_needed:
            with catalog.reading_graph(self._names[self._operators]):
                for graph in self._of_operators():
                    add_evidence(catalog, graph)

    def _of_operators(self) -> Iterator[Graph]:
        if not self._operators:
            return
        with self._files[self._operators].open() as handle:
            walker = Walker(handle)
            is_meta = self._operators == "meta"
            for meta_graph in [walker.whole_file()] if is_meta else saved_model.meta_graphs(walker):
                if graph := saved_model.graph_of(walker, meta_graph):
                    saved = self._objects and SavedObjects(walker, meta_graph, self._objects)
                    translator = Translator(graph, self._catalog.tensors, self._captures(saved))
                    yield translator.translate(saved_model.signature(walker, meta_graph))
                    self._report_unsaved(translator.unsaved if not saved else [])

    def _captures(self, saved: SavedObjects | None) -> Captures:
        """Where an export holds each variable twice, its functions may read either copy."""
        objects = self._objects
        if not (saved and objects):
            return {}
        originals = copies(self._catalog.tensors, objects.full_names)

        def key_of(node: int | None) -> str | None:
            key = None if node is None else next(objects.keys(node), None)
            return key and originals.get(key, key)

        return {function: list(map(key_of, nodes)) for function, nodes in saved.captures()}

    def _report_unsaved(self, names: list[str]) -> None:
        """A saver that is given only the trainable variables leaves out half of each batch norm."""
        for name in names:
            layer, _, leaf = name.rpartition("/")
            is_saved = any(f"{layer}/{part}" in self._catalog.tensors for part in ("gamma", "beta"))
            if is_saved and leaf in _STATISTICS:
                reason = "in the graph, but the checkpoint was saved without it"
                self._catalog.unread[name] = Unread(reason)

    def _keras_objects(self) -> dict[int, Config]:
        """The config of each layer and model, by its object. Outer ones come first."""
        if not (self._objects and self._configs):
            return {}
        texts = _keras_metadata(self._files[self._configs], self._configs, self._objects)
        return {node: entry for node, text in texts if (entry := config.parse_json(text))}

    def _set_layers(self, described: Mapping[int, Config]) -> None:
        """The layer of a cell's or a projection's variable is the outer one."""
        layers: dict[str, Layer] = {}
        for node, entry in described.items():
            for key in () if entry.children else self._variables(node, entry).values():
                layers.setdefault(key, entry.layer)

        tensors = self._catalog.tensors
        renamed: dict[tuple[Layer, str], Layer] = {}
        for key, layer in layers.items():
            role = tensors[key].role
            if role and role.layer:
                name = role.layer.name
                named = renamed.setdefault((layer, name), replace(layer, name=name))
                tensors[key] = tensors[key]._replace(role=replace(role, layer=named))
        add_operations(renamed.values(), described.get(ROOT))

    def _of_keras(self, described: Mapping[int, Config]) -> Graph | None:
        model, objects = described.get(ROOT), self._objects
        if not (model and objects):
            return None
        weights: dict[str, dict[str, Tensor]] = {}
        pending = [(ROOT, model)]
        while pending:
            node, entry = pending.pop()
            held = [child for child in objects.children(node).values() if child in described]
            by_name = {described[child].name: child for child in held}
            for member in entry.children:
                if member.name in by_name and member.children:
                    pending.append((by_name[member.name], member))
                elif member.name in by_name:
                    keys = self._variables(by_name[member.name], member, described)
                    tensors = {part: self._catalog.tensors[key] for part, key in keys.items()}
                    weights[member.layer.name] = tensors
        return keras_graph.translate(model, weights, self._catalog.label)

    def _variables(
        self, node: int, entry: Config, sublayers: Mapping[int, Config] | None = None
    ) -> dict[str, str]:
        """By their paths, the keys of a layer's variables, with those of what it wraps.

        With `sublayers`, those of any of them that it holds count too.
        """
        assert self._objects is not None
        depth = _DEEPEST_WRAPPER if _WRAPPER.fullmatch(entry.class_name) else 0
        keys: dict[str, str] = {}
        pending, seen = [("", node, depth)], {node}
        for path, holder, depth in pending:  # It grows meanwhile.
            for name, child in self._objects.children(holder).items():
                listed = filter(self._catalog.tensors.__contains__, self._objects.keys(child))
                if key := next(listed, None):
                    keys[path + name] = key
                is_inner = depth > 0 and _INNER_LAYER.fullmatch(name)
                if (is_inner or child in (sublayers or ())) and child not in seen:
                    seen.add(child)
                    pending.append(("" if name == "layer" else f"{path}{name}/", child, depth - 1))
        return keys


def _keras_metadata(file: Blob, kind: str, objects: Objects) -> Iterator[tuple[int, bytes]]:
    with file.open() as handle:
        walker = Walker(handle)
        if kind == "keras_metadata":
            yield from saved_model.keras_metadata(walker, objects)
            return
        for meta_graph in saved_model.meta_graphs(walker):
            yield from SavedObjects(walker, meta_graph, objects).keras_metadata()


def _is_explained(tensor: Tensor) -> bool:
    """Whether operators could tell no more of it: it is no kernel, or a config has told all."""
    is_slot = "/.OPTIMIZER_SLOT/" in tensor.name or "optimizer/_variables/" in tensor.name
    if len(tensor.shape) < 2 or is_slot:
        return True
    role = tensor.role
    operation = role.layer.operation if role and role.layer else None
    if role is None or role.operation is None or isinstance(operation, ops.Unknown | None):
        return False
    return not isinstance(operation, ops.Linear) or role.flattened is not None
