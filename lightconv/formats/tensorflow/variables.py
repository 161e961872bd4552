"""What a checkpoint tells beyond its tensors, and the names of TF2's variables.

A key cannot serve as a name: training a Keras 3 model moves every weight's key under the optimizer.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from lightconv.core import limits
from lightconv.core.catalog import Annotator, Catalog, ObjectGraph
from lightconv.core.dtypes import STRING
from lightconv.core.names import VARIABLE_SUFFIX, without_suffix
from lightconv.core.role import Layer, Origin, Role, Variable
from lightconv.core.tensor import stored_bytes
from lightconv.locate.format import Source

if TYPE_CHECKING:
    from lightconv.graph.excerpt import Excerpt, Request
    from lightconv.graph.model import Graph

_POSITIONAL = re.compile(
    r"(?:^|/)(?:layer(?:_with_weights)?-|_operations/|\w*variables/)\d+(?:/|$)"
)
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


class CheckpointAnnotator(Annotator):
    """For bundles and V1 checkpoints. Its methods import what they need, which `raw` does not."""

    def __init__(self, catalog: Catalog, source: Source) -> None:
        self._catalog, self._source = catalog, source

    def object_graph(self) -> ObjectGraph | None:
        return self._objects

    def name_layers(self) -> None:
        """Give each variable of a TF2 checkpoint its layer and its other names."""
        tensors = self._catalog.tensors
        keys = {key: None for key in tensors if key.endswith(VARIABLE_SUFFIX)}
        for key, role in _roles(keys, self._objects).items() if keys else ():
            assert role.variable is not None
            names = dict.fromkeys(filter(None, [role.variable.name, role.variable.full_name]))
            tensors[key] = tensors[key]._replace(role=role, aliases=tuple(names))

    def graph(self) -> Graph | None:
        from lightconv.formats.tensorflow.annotation import Companions

        return Companions(self._catalog, self._source).graph()

    def networks(self, request: Request) -> Iterator[Graph | Excerpt]:
        from lightconv.formats.tensorflow.annotation import Companions

        self._catalog.name_layers()
        return Companions(self._catalog, self._source).networks(request)

    def describe(self) -> None:
        from lightconv.formats.tensorflow.annotation import Companions

        Companions(self._catalog, self._source).describe()

    @cached_property
    def _objects(self) -> ObjectGraph | None:
        tensor = self._catalog.tensors.get(_OBJECT_GRAPH)
        if tensor is None:
            from lightconv.formats.tensorflow.tf1_state import Tf1Objects

            return Tf1Objects(self._source)
        from lightconv.formats.tensorflow import object_graph

        if tensor.dtype != STRING or tensor.shape or self._catalog.faults:
            return None
        content = bytearray()
        for chunk in stored_bytes(tensor):
            content += chunk
            limits.METADATA.check(len(content), self._catalog.label)
        return object_graph.parse(bytes(content), self._catalog.label)


def _roles(keys: Collection[str], graph: ObjectGraph | None) -> dict[str, Role]:
    """What the graph, or else the key itself, says of each variable."""
    paths = graph.paths(keys, avoiding="_trainable_variables") if graph else {}
    full_names = graph.full_names if graph else {}
    # Of Keras 2's layers, only EinsumDense has this attribute.
    einsum_keys = graph.variables_beside("partial_output_shape") if graph else set()
    usual_origin = _usual_origin(graph)
    layers: dict[str, Layer] = {}
    found = {}
    for key in keys:
        variable = _variable(
            path=paths[key] if key in paths else _path_in(key),
            full_name=full_names.get(key, ""),
            is_stranded=key in full_names and key not in paths,
            usual_origin=usual_origin,
        )
        scope, _, leaf = variable.name.rpartition("/")
        if scope not in layers:
            layers[scope] = Layer(name=scope, kind="EinsumDense" if key in einsum_keys else "")
        found[key] = Role(layer=layers[scope], part=leaf, variable=variable)
    return found


def _variable(*, path: str, full_name: str, is_stranded: bool, usual_origin: Origin) -> Variable:
    scope, slash, leaf = path.rpartition("/")
    if leaf.isdigit() and full_name:
        readable_path = f"{path}/{full_name.rpartition('/')[2]}"
    else:
        readable_path = scope + slash + (leaf.removeprefix("_") or leaf)
    # A position in a list of layers, or in an optimizer's, says less than the layer's own name.
    is_positional = is_stranded or _POSITIONAL.search(path)
    # Keras 3 says `_kernel` in a plain convolution. Only Keras 2 says `layer_with_weights`.
    is_plain = leaf == "_kernel" or "layer_with_weights-" in path
    return Variable(
        name=full_name if is_positional and full_name else readable_path,
        path=readable_path,
        full_name=full_name,
        origin=Origin.PLAIN if is_plain else usual_origin,
    )


def _path_in(key: str) -> str:
    """A key spells a dot in an attribute's name as `..`, and a slash as `.S`."""
    return re.sub(r"\.[.S]", lambda escape: "/" if escape[0] == ".S" else ".", without_suffix(key))


def _usual_origin(graph: ObjectGraph | None) -> Origin:
    """What a `kernel` of this source can be. Only a SavedModel of Keras 2 rules out Keras 3."""
    return Origin.PLAIN if graph and graph.has_attribute("keras_api") else Origin.KERAS_3
