"""What an output says of how it was made. It holds no path and no time, so bytes repeat."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from contextlib import suppress

from lightconv.core.text import quote
from lightconv.errors import SourceError
from lightconv.families import library
from lightconv.plan.settings import Settings
from lightconv.recipes.model import Recipe
from lightconv.version import VERSION

SCHEMA = "1"
_CUSTOM = "custom"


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
