"""What an output says of how it was made. It holds no path and no time, so bytes repeat.

For the outputs of earlier versions, `migrated` fills in what they left unsaid.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from contextlib import suppress

from lightconv.core.catalog import Catalog
from lightconv.core.text import quote
from lightconv.errors import SourceError
from lightconv.families import library
from lightconv.plan.selection import SCALES
from lightconv.plan.settings import Settings
from lightconv.porting.recipe import RECIPE as PORT
from lightconv.recipes.mapper import Output
from lightconv.recipes.model import Recipe
from lightconv.version import VERSION

SCHEMA = "1"
_CUSTOM = "custom"

_EARLIER_VERSIONS = ("0.1.0", "0.2.0")
"""They assumed what is now asked, and recorded only what the user gave."""


def describe(
    recipe: Recipe,
    settings: Settings,
    *,
    inherited: Mapping[str, str],
    side_files: Collection[str] = (),
    digests: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """An output's metadata: the source's own, which is `inherited`, and how it was converted."""
    metadata = {key: inherited[key] for key in inherited if not key.startswith("lightconv.")}
    metadata |= {
        "format": "pt",  # Hugging Face's loaders refuse a file without it.
        "lightconv.schema": SCHEMA,
        "lightconv.version": VERSION,
        "lightconv.recipe": recipe.name if recipe.is_builtin else _CUSTOM,
        "lightconv.settings": settings.to_json(),
    }
    if not recipe.is_builtin:
        metadata["lightconv.recipe_text"] = recipe.text
    if recipe.parent_texts:
        metadata["lightconv.recipe_parents"] = json.dumps(recipe.parent_texts)
    if side_files:
        metadata["lightconv.files"] = ",".join(
            sorted(name for name in side_files if name.isprintable())
        )
    if digests:
        metadata["lightconv.file_digests"] = json.dumps(digests, sort_keys=True)
    return metadata


def side_files(metadata: Mapping[str, str]) -> list[str]:
    return metadata.get("lightconv.files", "").split(",")


def file_digests(metadata: Mapping[str, str]) -> dict[str, object]:
    """The SHA-256 that an output claims for each file that it carried over."""
    try:
        digests = json.loads(metadata.get("lightconv.file_digests", "{}"))
    except (ValueError, RecursionError):
        return {}
    return digests if isinstance(digests, dict) else {}


def recipe(metadata: Mapping[str, str], label: str) -> Recipe | None:
    """None for another tool's output."""
    if not _is_ours(metadata, label):
        return None
    name = metadata.get("lightconv.recipe", "")
    if name == _CUSTOM:
        text = metadata.get("lightconv.recipe_text", "")
        return library.from_text(text, f"the recipe in {label}", _parent_texts(metadata, label))
    if name == PORT.name:
        return PORT
    if name not in library.names():
        raise SourceError(
            f"{label} was made with the unknown recipe {quote(name)}. Upgrade lightconv."
        )
    return library.builtin(name)


def _parent_texts(metadata: Mapping[str, str], label: str) -> tuple[str, ...]:
    """Of the files that the recipe extends, nearest first."""
    with suppress(ValueError, RecursionError):
        texts = json.loads(metadata.get("lightconv.recipe_parents", "[]"))
        if isinstance(texts, list) and all(isinstance(text, str) for text in texts):
            return tuple(texts)
    raise SourceError(f"{label} is damaged: its recipe's parents do not parse. Convert again.")


def settings(metadata: Mapping[str, str], label: str) -> Settings:
    """Those that an output was made with, or the defaults for another tool's."""
    if not _is_ours(metadata, label):
        return Settings()
    try:
        return Settings.from_json(metadata.get("lightconv.settings", ""))
    except ValueError:
        raise SourceError(
            f"{label} is damaged: its settings do not parse. Convert again."
        ) from None


def _is_ours(metadata: Mapping[str, str], label: str) -> bool:
    schema = metadata.get("lightconv.schema")
    if schema not in (None, SCHEMA):
        raise SourceError(f"{label} has metadata of schema {quote(schema)}. Upgrade lightconv.")
    return schema is not None


def is_earlier(stored: Catalog) -> bool:
    """Whether one of the earlier versions wrote this output."""
    return stored.metadata.get("lightconv.version") in _EARLIER_VERSIONS


def migrated(settings: Settings, stored: Catalog, recipe: Recipe | None) -> Settings:
    """The settings in an earlier output, with the defaults of its day."""
    is_cityscapes = any("pixel_decoder._stages.4." in name for name in stored.tensors)
    defaults = {
        ("weights", "wrapper"): "none",
        ("torch", "flatten"): "channels_last",
        ("torch", "forget_bias"): "default",
        ("torch", "twin"): "custom",
        ("torch", "depthwise"): ",".join([*_depthwise_layers(stored), "none"]),
        ("kmax-deeplab", "dataset"): "cityscapes" if is_cityscapes else "ade20k",
    }
    options = dict(settings.options)
    for (home, key), value in defaults.items():
        # A user's recipe may have an option of that name with a meaning of its own.
        if recipe and recipe.options.get(key) == library.builtin(home).options[key]:
            is_list = recipe.options[key].many and key in options
            options[key] = f"{options[key]},{value}" if is_list else options.get(key, value)
    dequantize = bool(settings.dequantize)
    return settings.overridden(options=options, dequantize=dequantize, allow_doubts=True)


def was_written_earlier(output: Output) -> bool:
    """Whether the earlier versions wrote such a tensor. They left out quantized ones' scales."""
    return output.origin != SCALES


def _depthwise_layers(stored: Catalog) -> list[str]:
    """The earlier versions took some layers for depthwise ones by name, as the shapes show."""
    return [
        name.removesuffix(".weight")
        for name, tensor in stored.tensors.items()
        if name.endswith(".weight") and len(tensor.shape) > 2 and tensor.shape[1] == 1
    ]
