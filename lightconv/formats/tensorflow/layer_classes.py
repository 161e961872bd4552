"""The Keras layer of each variable of a SavedModel, from the JSON that Keras 2 saves with it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from lightconv.core.role import Layer
from lightconv.formats.keras import config
from lightconv.formats.tensorflow.object_graph import Graph

_WRAPPER = re.compile(
    r"RNN|LSTM|GRU|SimpleRNN|ConvLSTM\dD|Bidirectional|TimeDistributed|MultiHeadAttention"
)
_INNER_LAYER = re.compile(r"cell|(?:forward_|backward_)?layer|_(?:query|key|value|output)_dense")
_DEEPEST_WRAPPER = 3


def layers_by_key(metadata: Iterable[tuple[int, bytes]], graph: Graph) -> dict[str, Layer]:
    """The layer that owns each variable. That of a cell's or a projection's is the outer one.

    `metadata` has the JSON of each layer and model, with its node in `graph`.
    """
    described = {node: entry for node, text in metadata if (entry := config.parse_json(text))}
    layers = {node: entry.layer for node, entry in described.items() if not entry.children}
    # Only a model's own config tells which of its layers follow a Flatten.
    for node, model in described.items():
        flattened = {member.name: member.layer.flattened for member in model.children}
        for child in graph.children(node).values() if flattened else ():
            if child in layers and described[child].name in flattened:
                layers[child] = replace(layers[child], flattened=flattened[described[child].name])

    by_key: dict[str, Layer] = {}
    for node, layer in layers.items():  # Outer layers come first.
        is_wrapper = _WRAPPER.fullmatch(described[node].class_name)
        for key in _variables(graph, node, depth=_DEEPEST_WRAPPER if is_wrapper else 0):
            by_key.setdefault(key, layer)
    return by_key


def _variables(graph: Graph, node: int, depth: int) -> Iterator[str]:
    """The keys of a layer's own variables, and of its inner layers' down to `depth`."""
    for name, child in graph.children(node).items():
        yield from graph.keys(child)
        if depth and _INNER_LAYER.fullmatch(name):
            yield from _variables(graph, child, depth - 1)
