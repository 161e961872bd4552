"""A Keras config, of any version or from TensorFlow.js, as a tree of layers.

A config is only ever looked at as data, so a Lambda's code stays a string. Nothing here raises:
what has an unexpected form is left out, and the layers concerned are then known by name alone.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from lightconv.core.names import join
from lightconv.core.role import Layer

Settings = Mapping[str, Any]

_DEEPEST = 64
_OWN_PACKAGES = ("keras", "tf_keras", "tensorflow")
_CELLS = {"LSTMCell": "LSTM", "GRUCell": "GRU", "SimpleRNNCell": "SimpleRNN"}
_OF_A_WRAPPER = {"layer", "name", "trainable", "dtype", "batch_input_shape"}
_KERAS_1_CLASSES = {"Convolution2D": "Conv2D", "Convolution3D": "Conv3D"}
_KERAS_1_CLASSES |= {"TimeDistributedDense": "Dense"}
_KERAS_1_SETTINGS = {
    "bias": "use_bias",
    "border_mode": "padding",
    "inner_activation": "recurrent_activation",
    "nb_filter": "filters",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "filter_length": "kernel_size",
    "pool_length": "pool_size",
    "p": "rate",
}
_KERAS_1_WINDOWS = [("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3")]


class Release(NamedTuple):
    """The Keras that saved a model. What some layers compute depends on it."""

    version: tuple[int, ...] = (2, 15)
    backend: str = ""
    """Empty for TensorFlow's own Keras 2, and where the file does not tell."""

    @property
    def is_3(self) -> bool:
        return self.version >= (3,)


_USUAL_KERAS_3 = Release((3, 15))


@dataclass(frozen=True, eq=False, slots=True)
class Config:
    """A layer or a model in a config."""

    layer: Layer
    name: str
    """Its own name, without those of the models around it."""
    class_name: str
    """As written. `layer.kind` differs for a wrapper, which stands for what it wraps."""
    fields: Settings
    """All that its entry holds, such as `inbound_nodes` or `compile_config`, unchecked."""
    children: tuple[Config, ...] = ()
    time_dims: int = 0
    """How many TimeDistributed wrap it."""

    @property
    def identity(self) -> tuple[str, str]:
        """The name and class of what has its weights. Two that agree may be one shared layer."""
        return str(self.layer.settings.get("name", self.name)), self.layer.kind

    def descendants(self) -> Iterator[Config]:
        """Every layer and model within, depth first."""
        for child in self.children:
            yield child
            yield from child.descendants()


class _Serialized(NamedTuple):
    """One `{"class_name": …, "config": …}`, whichever version wrote it."""

    class_name: str
    settings: Settings
    """Under today's keys, and with tuples as lists."""
    fields: Settings

    @property
    def name(self) -> str:
        return str(self.settings.get("name") or self.fields.get("name", ""))


def interned(entry: dict[str, Any]) -> dict[str, Any]:
    """For `json.loads`. A large config is mostly repeats of a few words, such as `float32`."""
    for key, value in entry.items():
        if isinstance(value, str):
            entry[key] = sys.intern(value)
    return entry


def parse_json(text: str | bytes) -> Config | None:
    """The model that `text` describes, or None if it is no config."""
    try:
        value = json.loads(text)
        # Many a script hands the text of `to_json()` to `json.dump`.
        return parse(json.loads(value) if isinstance(value, str) else value)
    except (ValueError, RecursionError):
        return None


def parse(value: object, **saved_by: object) -> Config | None:
    """The model in `{"class_name": …, "config": …}`, or None if that is not its form.

    The model's own name is no part of its layers' names. `saved_by` has the `keras_version` and
    the `backend`, for a file that keeps them elsewhere.
    """
    entry = _read({**saved_by, **value} if isinstance(value, dict) else None)
    return _config(entry, "", depth=0) if entry else None


def release_of(model: Config | None) -> Release:
    """The Keras that saved a model. Without a version, only Keras 3's inputs have `batch_shape`."""
    stated = str(model.fields.get("keras_version")) if model else ""
    if model and (numbers := re.match(r"([123])\.(\d{1,3})", stated)):
        backend = "" if stated.endswith("-tf") else str(model.fields.get("backend") or "")
        return Release(tuple(map(int, numbers.groups())), backend)
    layers = model.descendants() if model else ()
    is_3 = any("batch_shape" in one.layer.settings for one in layers)
    return _USUAL_KERAS_3 if is_3 else Release()


def describe(value: object, name: str) -> Layer:
    """The single layer in `{"class_name": …, "config": …}`, under the given name."""
    entry = _read(value)
    kind, settings, _ = _unwrapped(entry) if entry else ("", {}, 0)
    return Layer(name=name, kind=kind, settings=settings)


def held_layers(layer: Layer) -> dict[str, Config]:
    """By name, the layers and models whose configs a custom layer has among its settings."""
    held = filter(None, map(_read, layer.settings.values()))
    return {one.name: _config(one, join(layer.name, one.name), 0) for one in held if one.name}


def untupled(value: object) -> Any:
    """The items of a tuple as Keras serializes it, or else `value` itself."""
    match value:
        case {"class_name": "__tuple__" | "TensorShape", "items": items}:
            return items
        case {"class_name": "__tuple__", "config": {"value": items}}:
            return items
    return value


def _read(value: object) -> _Serialized | None:
    fields: Settings = value if isinstance(value, dict) else {}
    match fields:
        case {"class_name": str(class_name), "config": list(layers)}:
            return _Serialized(class_name, {"layers": layers}, fields)  # Before Keras 2.2.3.
        case {"class_name": str(class_name), "config": dict(settings)}:
            package = str(fields.get("module", "keras")).partition(".")[0]
            is_custom = package not in _OWN_PACKAGES or ">" in str(fields.get("registered_name"))
            if is_custom and ">" not in class_name:
                # Many projects have a `MultiHeadAttention` of their own, with other weights.
                class_name = f"Custom>{class_name}"
            class_name = _KERAS_1_CLASSES.get(class_name, class_name)
            return _Serialized(class_name, _modernised(settings), fields)
    return None


def _modernised(settings: Settings) -> Settings:
    is_modern = _KERAS_1_SETTINGS.keys().isdisjoint(settings) and "dim_ordering" not in settings
    nested = [value for value in settings.values() if isinstance(value, dict)]
    if is_modern and all(untupled(value) is value for value in nested):
        return settings  # A copy would double the memory of a large config.
    modern = {_KERAS_1_SETTINGS.get(key, key): untupled(value) for key, value in settings.items()}
    for keys in _KERAS_1_WINDOWS:
        if keys[0] in modern:
            modern["kernel_size"] = [modern.pop(key, None) for key in keys]
    if settings.get("dim_ordering") == "th":
        modern["data_format"] = "channels_first"
    return modern


def _config(entry: _Serialized, name: str, depth: int) -> Config:
    kind, settings, time_dims = _unwrapped(entry)
    listed = settings.get("layers")
    members = map(_read, listed) if isinstance(listed, list) and depth < _DEEPEST else ()
    children = [_config(one, join(name, one.name), depth + 1) for one in members if one]
    return Config(
        layer=Layer(name=name, kind=kind, settings=settings),
        name=entry.name,
        class_name=entry.class_name,
        fields=entry.fields,
        children=tuple(children),
        time_dims=time_dims,
    )


def _unwrapped(entry: _Serialized, depth: int = 0) -> tuple[str, Settings, int]:
    """The class and settings that decide what the weights mean, and the time axes around them.

    `TimeDistributed(Dense)` is a `Dense` and `RNN(LSTMCell)` an `LSTM`. A `Bidirectional` stays
    one, and has its inner layer's settings beside its own.
    """
    kind, settings = entry.class_name, entry.settings
    wrapped = _read(settings.get("cell" if kind == "RNN" else "layer"))
    if wrapped is None or depth > _DEEPEST:
        return kind, settings, 0
    inner_kind, inner, time_dims = _unwrapped(wrapped, depth + 1)
    if kind == "Bidirectional":
        layer = {"class_name": inner_kind, "config": inner}
        return kind, {**inner, **settings, "layer": layer}, 0
    if kind == "TimeDistributed":
        others = {key: settings[key] for key in settings.keys() - _OF_A_WRAPPER}
        return inner_kind, {**others, **inner} if others else inner, time_dims + 1
    if kind == "SpectralNormalization":  # In training, it overwrites the kernel itself.
        return inner_kind, inner, time_dims
    if kind == "RNN" and inner_kind in _CELLS:
        return _CELLS[inner_kind], {**settings, **inner}, 0
    return kind, settings, 0
