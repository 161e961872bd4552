"""One entry of a Keras config, `{"class_name": …, "config": …}`, whichever version wrote it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Settings = Mapping[str, Any]

_OWN_PACKAGES = ("keras", "tf_keras", "tensorflow")
_KERAS_1_CLASSES = {"Convolution2D": "Conv2D", "Convolution3D": "Conv3D"}
_KERAS_1_SETTINGS = {
    "bias": "use_bias",
    "border_mode": "padding",
    "inner_activation": "recurrent_activation",
    "nb_filter": "filters",
    "subsample": "strides",
}


@dataclass(frozen=True)
class Entry:
    class_name: str
    settings: Settings
    """Under today's keys, and with tuples as lists."""
    fields: Settings
    """All that the entry holds, such as `inbound_nodes`."""

    @property
    def name(self) -> str:
        return str(self.settings.get("name") or self.fields.get("name", ""))

    @property
    def members(self) -> list[Entry]:
        """The layers of a model."""
        layers = self.settings.get("layers")
        return list(filter(None, map(read, layers))) if isinstance(layers, list) else []


def read(value: object) -> Entry | None:
    """The entry that `value` is, or None if it has another form."""
    fields: Settings = value if isinstance(value, dict) else {}
    match fields:
        case {"class_name": str(class_name), "config": list(layers)}:
            # A Sequential before Keras 2.2.3.
            return Entry(class_name=class_name, settings={"layers": layers}, fields=fields)
        case {"class_name": str(class_name), "config": dict(settings)}:
            package = str(fields.get("module", "keras")).partition(".")[0]
            is_custom = package not in _OWN_PACKAGES or ">" in str(fields.get("registered_name"))
            if is_custom and ">" not in class_name:
                # Many projects have a `MultiHeadAttention` of their own, with other weights.
                class_name = f"Custom>{class_name}"
            class_name = _KERAS_1_CLASSES.get(class_name, class_name)
            return Entry(class_name=class_name, settings=_modernised(settings), fields=fields)
    return None


def joined(outer: str, name: str) -> str:
    """The full name of a layer within the model `outer`. The outermost model's name is empty."""
    return f"{outer}/{name}" if outer else name


def _modernised(settings: Settings) -> Settings:
    modern = {new: settings[old] for old, new in _KERAS_1_SETTINGS.items() if old in settings}
    if "nb_row" in settings:
        modern["kernel_size"] = [settings["nb_row"], settings.get("nb_col")]
    if settings.get("dim_ordering") == "th":
        modern["data_format"] = "channels_first"
    for key, value in settings.items():
        match value:
            case {"class_name": "__tuple__", "items": items}:
                modern[key] = items
            case {"class_name": "__tuple__", "config": {"value": items}}:
                modern[key] = items
    return {**settings, **modern}
