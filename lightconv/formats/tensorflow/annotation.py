"""The graphs beside a checkpoint, and the roles that they give its variables."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.role import Layer
from lightconv.core.tensor import Tensor
from lightconv.errors import PlanError
from lightconv.formats.keras import config
from lightconv.formats.keras import graph as keras_graph
from lightconv.formats.keras.config import Config
from lightconv.formats.keras.layers import add_operations
from lightconv.formats.roles import add_evidence
from lightconv.formats.tensorflow import saved_model
from lightconv.formats.tensorflow.calls import Captures, Library, parsed
from lightconv.formats.tensorflow.constants import ConstantReader
from lightconv.formats.tensorflow.graph import Translator
from lightconv.formats.tensorflow.graphdef import GraphFile, NodeDef, Signature
from lightconv.formats.tensorflow.leaves import CONSTANT_SUFFIX, Constants, Leaves
from lightconv.formats.tensorflow.object_graph import ROOT, Objects
from lightconv.formats.tensorflow.object_state import copies
from lightconv.formats.tensorflow.saved_model import SavedObjects
from lightconv.formats.tensorflow.wire import Field, Walker
from lightconv.graph import operations as ops
from lightconv.graph.excerpt import End, Excerpt, Request
from lightconv.graph.model import Graph, Value
from lightconv.graph.model import Signature as Ends
from lightconv.locate.format import Source

_WRAPPER = re.compile(
    r"RNN|LSTM|GRU|SimpleRNN|ConvLSTM\dD|Bidirectional|TimeDistributed|MultiHeadAttention"
)
_INNER_LAYER = re.compile(r"cell|(?:forward_|backward_)?layer|_(?:query|key|value|output)_dense")
_DEEPEST_WRAPPER = 3
_PLAIN_MODELS = ("Functional", "Model", "Sequential")
_WRAPPED_MODEL = re.compile(r"__inference__wrapped_model_\d+")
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

    def networks(self, request: Request) -> Iterator[Graph | Excerpt]:
        """The config, if the signature does no more than to call the model, and the operators."""
        from lightconv.formats.tensorflow.excerpt import excerpt  # Only a port needs it.

        if not self._operators:
            return
        with self._files[self._operators].open() as handle:
            walker = Walker(handle)
            meta_graphs = self._meta_graphs(walker)
            if not meta_graphs:
                return
            meta_graph, signature = saved_model.chosen(walker, meta_graphs, request)
            graph = saved_model.graph_of(walker, meta_graph)
            if graph is None:
                return
            if layers := self._layers_of(graph, signature):
                yield layers
            saved = self._objects and SavedObjects(walker, meta_graph, self._objects)
            if saved and not signature and not request.outputs:
                raise PlanError(
                    f"{self._catalog.label} has no signature, so it does not tell which of its "
                    "functions is the network. Save it again with `signatures=`."
                )
            leaves = Leaves(graph, self._catalog.tensors, self._constants_of(graph))
            yield excerpt(graph, leaves, request, signature, self._captures(saved))

    def _layers_of(self, graph: GraphFile, signature: Signature | None) -> Graph | None:
        """The graph of the Keras config, unless the signature may compute something else."""
        described = self._keras_objects()
        if ROOT not in described or (signature and not _only_calls_the_model(graph, signature)):
            return None
        model = described[ROOT]
        # A subclass lists its layers as well, and may have a `call` of its own.
        models = [one for one in (model, *model.descendants()) if one.children]
        if any(one.layer.kind not in _PLAIN_MODELS for one in models):
            return None
        layers = self._of_keras(described)
        return (
            layers if layers and (not signature or _take_ends(layers, model, signature)) else None
        )

    def _constants_of(self, graph: GraphFile) -> Constants:
        """A graph's constants are no part of its checkpoint, so each is listed when it is read."""
        reader, tensors = ConstantReader(graph), self._catalog.tensors

        def read(key: str, node: NodeDef) -> Tensor:
            name = f"{key}{CONSTANT_SUFFIX}"
            if name not in tensors:
                tensors[name] = reader.tensor(name, node)._replace(is_operand=True)
            return tensors[name]

        return read

    def _meta_graphs(self, walker: Walker) -> list[Field]:
        is_meta = self._operators == "meta"
        return [walker.whole_file()] if is_meta else list(saved_model.meta_graphs(walker))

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
            for meta_graph in self._meta_graphs(walker):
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


def _only_calls_the_model(graph: GraphFile, signature: Signature) -> bool:
    """Whether it is the signature that Keras 2 makes when it is given none."""
    library = Library(graph, lambda nodes: {node.name: node for node in nodes})
    names = {parsed(value)[0] for value in signature.outputs.values()}
    called = [
        one for node in graph.nodes() if node.name in names for one in library.to_inline(node)
    ]
    nodes = [node for wrapper in called for node in library.nodes_of(wrapper).values()]
    inner = [function.name for node in nodes for function in library.to_inline(node)]
    return len(called) == len(inner) == 1 and bool(_WRAPPED_MODEL.fullmatch(inner[0]))


def _take_ends(graph: Graph, model: Config, signature: Signature) -> bool:
    """Give a config's graph the ends of that signature, if its keys tell which is which."""

    def paired(keys: Collection[str], values: Sequence[Value], side: str) -> list[End]:
        if len(keys) == len(values) == 1:
            return [End(key, values[0]) for key in keys]
        by_name = {value.node.name: value for value in values if value.node}
        has_own_keys = isinstance(model.layer.settings.get(f"{side}_layers"), dict)
        if has_own_keys or len(by_name) < len(values) or by_name.keys() != set(keys):
            return []
        return [End(key, by_name[key]) for key in keys]

    inputs = paired(signature.inputs, graph.inputs, "input")
    outputs = paired(signature.outputs, graph.outputs, "output")
    graph.inputs, graph.outputs = ([end.value for end in ends] for ends in (inputs, outputs))
    graph.signatures = {signature.key: Ends(inputs, outputs)}
    return bool(inputs and outputs)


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
