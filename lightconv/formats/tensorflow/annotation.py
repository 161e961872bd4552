"""Giving TensorFlow's tensors their roles, from the graphs that describe them.

Each step runs only when it is asked for. Without a graph, the tensors are known by their names.
One that does not parse might have contradicted them, so the user must give it up.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.role import Layer, Role
from lightconv.core.tensor import Tensor
from lightconv.errors import SourceError
from lightconv.formats.tensorflow import layer_classes, saved_model
from lightconv.formats.tensorflow.companions import describing_files
from lightconv.formats.tensorflow.graph_nodes import VARIABLE_OPS, GraphFile
from lightconv.formats.tensorflow.graph_roles import Readings, Tracer, keras_cell_settings
from lightconv.formats.tensorflow.object_graph import Graph
from lightconv.formats.tensorflow.object_state import EXPORTED
from lightconv.formats.tensorflow.wire import Field, Walker
from lightconv.locate.source import Source

_PARTITION = re.compile(r"/part_\d+$")
_SELF_EXPLANATORY = re.compile(
    r"Dense|Embedding|(?:Depthwise|Separable)?Conv\dD(?:Transpose)?|EinsumDense|PReLU"
    r"|LSTM|GRU|SimpleRNN|Bidirectional|MultiHeadAttention"
)


def trace_checkpoint(catalog: Catalog, source: Source) -> None:
    """Add what the files beside a checkpoint say: Keras's classes, and the graph's operations."""
    files = describing_files(source)
    objects = catalog.object_graph() if files else None
    objects = objects if isinstance(objects, Graph) else None
    if objects and "keras_metadata" in files:
        with _parsing(catalog, "keras_metadata.pb"), files["keras_metadata"].open() as handle:
            metadata = saved_model.keras_metadata(Walker(handle), objects)
            _set_layers(catalog, layer_classes.layers_by_key(metadata, objects))
    if "meta" in files:
        with _parsing(catalog, f"{source.stem}.meta"), files["meta"].open() as handle:
            walker = Walker(handle)
            _trace_variables(catalog, walker, saved_model.whole_file(walker))
    elif "saved_model" in files and _needs_operations(catalog):
        with _parsing(catalog, "saved_model.pb"), files["saved_model"].open() as handle:
            walker = Walker(handle)
            for meta_graph in saved_model.meta_graphs(walker):
                if objects:
                    _trace_objects(catalog, walker, meta_graph, objects)
                else:
                    _trace_variables(catalog, walker, meta_graph)


def trace_constants(catalog: Catalog, file: Blob) -> None:
    """Give the constants of a frozen graph the roles that its operations imply."""
    with _parsing(catalog, "operations"), file.open() as handle:
        walker = Walker(handle)
        tracer = Tracer(GraphFile(walker, saved_model.whole_file(walker)), catalog.tensors)
        readings = {}
        for function in [None, *tracer.functions.values()]:
            scope = f"{function.name}/" if function else ""
            body = tracer.body(function)
            for name in body.nodes:
                tensor = catalog.tensors.get(scope + name)
                if tensor and tensor.shape and not tensor.is_operand:
                    readings[tensor.name] = tracer.readings(body, name)
        _set_uses(catalog, tracer, readings)


@contextmanager
def _parsing(catalog: Catalog, name: str) -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        reason = f"it tells what the weights are for, and without it only names do: {error}"
        catalog.unread[name] = Unread(reason, prefix="")


def _needs_operations(catalog: Catalog) -> bool:
    """Whether any matrix or kernel, other than an optimizer's, has no config that explains it."""
    for key, tensor in catalog.tensors.items():
        is_slot = "/.OPTIMIZER_SLOT/" in key or "optimizer/_variables/" in key
        layer = tensor.role.layer if tensor.role else None
        if len(tensor.shape) > 1 and not is_slot and not (layer and _is_explained(layer)):
            return True
    return False


def _is_explained(layer: Layer) -> bool:
    may_follow_a_flatten = layer.kind == "Dense" and layer.flattened is None
    is_known = layer.settings and _SELF_EXPLANATORY.fullmatch(layer.kind)
    return bool(is_known) and not may_follow_a_flatten


def _trace_variables(catalog: Catalog, walker: Walker, meta_graph: Field) -> None:
    """In TF1, a variable is saved under the name of its node."""
    graph = saved_model.graph_of(walker, meta_graph)
    if graph is None:
        return
    tracer = Tracer(GraphFile(walker, graph), catalog.tensors)
    body = tracer.body()
    readings: dict[str, Readings] = defaultdict(list)
    for name, node in body.nodes.items():
        key = name if name in catalog.tensors else _PARTITION.sub("", name)
        if node.op in VARIABLE_OPS and key in catalog.tensors:
            readings[key] += tracer.readings(body, name)
        elif node.op in VARIABLE_OPS and _is_unsaved_statistic(name, catalog):
            catalog.unread[name] = Unread("in the graph, but the checkpoint was saved without it")
    catalog.order = catalog.order or list(readings)
    _set_uses(catalog, tracer, readings)


def _is_unsaved_statistic(name: str, catalog: Catalog) -> bool:
    """A saver that is given only the trainable variables leaves out half of each batch norm."""
    layer, _, leaf = name.rpartition("/")
    is_saved = any(f"{layer}/{part}" in catalog.tensors for part in ("gamma", "beta"))
    return is_saved and leaf in ("moving_mean", "moving_variance")


def _trace_objects(catalog: Catalog, walker: Walker, meta_graph: Field, objects: Graph) -> None:
    """In TF2, each function lists the variables that it captures as its last arguments."""
    saved = saved_model.SavedObjects(walker, meta_graph, objects)
    _set_layers(catalog, layer_classes.layers_by_key(saved.keras_metadata(), objects))
    graph = saved_model.graph_of(walker, meta_graph)
    if graph is None or not _needs_operations(catalog):
        return
    tracer = Tracer(GraphFile(walker, graph), weights={})
    readings: dict[str, Readings] = defaultdict(list)
    for function_name, captured in saved.captures():
        arguments = tracer.of_arguments(function_name) if captured else ()
        for node, found in zip(reversed(captured), reversed(arguments), strict=False):
            for key in objects.keys(node) if node is not None else ():
                readings[key] += found
    # Where an export holds each variable twice, its functions may read either copy.
    exported = {objects.full_names[key]: key for key in readings if key.startswith(EXPORTED)}
    for key, name in objects.full_names.items():
        if name in exported and key not in readings:
            readings[key] = readings[exported[name]]
    _set_uses(catalog, tracer, readings)


def _set_layers(catalog: Catalog, layers: Mapping[str, Layer]) -> None:
    renamed: dict[tuple[Layer, str], Layer] = {}
    for key, layer in layers.items():
        tensor = catalog.tensors.get(key)
        if tensor and tensor.role and tensor.role.layer:
            name = tensor.role.layer.name
            named = renamed.setdefault((layer, name), replace(layer, name=name))
            catalog.tensors[key] = tensor._replace(role=replace(tensor.role, layer=named))


def _set_uses(catalog: Catalog, tracer: Tracer, readings: Mapping[str, Readings]) -> None:
    cell_kernels = _keras_cell_kernels(catalog)
    for key, found in readings.items():
        tensor = catalog.tensors.get(key)
        if tensor is None or (tensor.role and tensor.role.use):
            continue
        role = tracer.role(found, tensor.shape)
        if key in cell_kernels and (settings := keras_cell_settings(found)):
            has_gates = tensor.shape[-1:] != cell_kernels[key].shape[:1]
            settings = settings if has_gates else {"activation": settings["activation"]}
            role = replace(role or Role(), settings=settings)
        if role:
            known = tensor.role or Role()
            role = replace(role, layer=known.layer, part=known.part, variable=known.variable)
            catalog.tensors[key] = tensor._replace(role=role)


def _keras_cell_kernels(catalog: Catalog) -> dict[str, Tensor]:
    """The key of each `kernel` that has a `recurrent_kernel` beside it, with the latter."""
    names = {key: (*tensor.aliases, key)[0] for key, tensor in catalog.tensors.items()}
    recurrent = {
        name.removesuffix("recurrent_kernel") + "kernel": catalog.tensors[key]
        for key, name in names.items()
        if name.endswith("recurrent_kernel")
    }
    return {key: recurrent[name] for key, name in names.items() if name in recurrent}
