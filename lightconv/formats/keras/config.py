"""A Keras config, of any version or from TensorFlow.js, as a tree of layers.

A config is only ever looked at as data, so a Lambda's code stays a string. Nothing here raises:
what has an unexpected form is left out, and the layers concerned are then known by name alone.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from lightconv.core.role import Layer
from lightconv.formats.keras import entries
from lightconv.formats.keras.entries import Entry, Settings
from lightconv.formats.keras.feature_maps import Shape, flattened_inputs

_DEEPEST = 64
_CELLS = {"LSTMCell": "LSTM", "GRUCell": "GRU", "SimpleRNNCell": "SimpleRNN"}


@dataclass(frozen=True, eq=False)
class Node:
    """A layer or a model in a config."""

    layer: Layer
    name: str
    """Its own name, without those of the models around it."""
    class_name: str
    """As written. `layer.kind` differs for a wrapper, which stands for what it wraps."""
    children: tuple[Node, ...] = ()
    compiled_with: object = None
    """The `compile_config` of a model in a `.keras`, unchecked."""

    @property
    def identity(self) -> tuple[str, str]:
        """The name and class of what has its weights. Nodes that agree may be one shared layer."""
        return str(self.layer.settings.get("name", self.name)), self.layer.kind

    def descendants(self) -> Iterator[Node]:
        """Every layer and model within, depth first."""
        for child in self.children:
            yield child
            yield from child.descendants()


def parse_json(text: str | bytes) -> Node | None:
    """The model that `text` describes, or None if it is no config."""
    try:
        return parse(json.loads(text))
    except (ValueError, RecursionError):
        return None


def parse(value: object) -> Node | None:
    """The model in `{"class_name": …, "config": …}`, or None if that is not its form.

    The model's own name is no part of its layers' names.
    """
    entry = entries.read(value)
    return _node(entry, "", flattened_inputs(entry), depth=0) if entry else None


def describe(value: object, name: str) -> Layer:
    """The single layer in `{"class_name": …, "config": …}`, under the given name."""
    entry = entries.read(value)
    kind, settings = _unwrapped(entry) if entry else ("", {})
    return Layer(name=name, kind=kind, settings=settings)


def held_layers(layer: Layer) -> dict[str, Node]:
    """By name, the layers and models whose configs a custom layer has among its settings."""
    held = filter(None, map(entries.read, layer.settings.values()))
    return {
        entry.name: _node(entry, entries.joined(layer.name, entry.name), {}, depth=0)
        for entry in held
        if entry.name
    }


def _node(entry: Entry, name: str, flattened: Mapping[str, Shape], depth: int) -> Node:
    kind, settings = _unwrapped(entry)
    members = replace(entry, settings=settings).members if depth < _DEEPEST else []
    children = [
        _node(member, entries.joined(name, member.name), flattened, depth + 1) for member in members
    ]
    return Node(
        layer=Layer(name=name, kind=kind, settings=settings, flattened=flattened.get(name)),
        name=entry.name,
        class_name=entry.class_name,
        children=tuple(children),
        compiled_with=entry.fields.get("compile_config"),
    )


def _unwrapped(entry: Entry, depth: int = 0) -> tuple[str, Settings]:
    """The class and settings that decide what the weights mean.

    `TimeDistributed(Dense)` is a `Dense` and `RNN(LSTMCell)` an `LSTM`. A `Bidirectional` stays
    one, and has its inner layer's settings beside its own.
    """
    kind, settings = entry.class_name, entry.settings
    wrapped = entries.read(settings.get("cell" if kind == "RNN" else "layer"))
    if wrapped is None or depth > _DEEPEST:
        return kind, settings
    inner_kind, inner = _unwrapped(wrapped, depth + 1)
    if kind == "Bidirectional":
        layer = {"class_name": inner_kind, "config": inner}
        return kind, {**inner, **settings, "layer": layer}
    if kind == "TimeDistributed":
        return inner_kind, inner
    if kind == "RNN" and inner_kind in _CELLS:
        return _CELLS[inner_kind], {**settings, **inner}
    return kind, settings
