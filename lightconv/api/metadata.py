"""What an output says of how it was made. It holds no path and no time, so bytes repeat."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping

from lightconv.api import arguments
from lightconv.errors import SourceError
from lightconv.plan.model import Settings
from lightconv.recipes import library
from lightconv.recipes.families import BUILTIN
from lightconv.recipes.model import Recipe
from lightconv.text import quote
from lightconv.version import VERSION

SCHEMA = "1"
_CUSTOM = "custom"


def describe(recipe: Recipe, settings: Settings, side_files: Collection[str]) -> dict[str, str]:
    metadata = {
        "format": "pt",  # Hugging Face's loaders refuse a file without it.
        "lightconv.schema": SCHEMA,
        "lightconv.version": VERSION,
        "lightconv.recipe": recipe.name if recipe.is_builtin else _CUSTOM,
        "lightconv.settings": json.dumps(settings._asdict(), sort_keys=True),
    }
    if not recipe.is_builtin:
        metadata["lightconv.recipe_text"] = recipe.text
    if side_files:
        metadata["lightconv.files"] = ",".join(sorted(side_files))
    return metadata


def side_files(metadata: Mapping[str, str]) -> list[str]:
    return metadata.get("lightconv.files", "").split(",")


def recipe(metadata: Mapping[str, str], label: str) -> Recipe | None:
    """None for another tool's output."""
    if not _is_ours(metadata, label):
        return None
    name = metadata.get("lightconv.recipe", "")
    if name == _CUSTOM:
        return library.from_text(
            metadata.get("lightconv.recipe_text", ""), f"the recipe in {label}"
        )
    if name not in BUILTIN:
        raise SourceError(
            f"{label} was made with the unknown recipe {quote(name)}. Upgrade lightconv."
        )
    return library.builtin(name)


def settings(metadata: Mapping[str, str], label: str) -> Settings:
    if not _is_ours(metadata, label):
        return Settings()
    try:
        return checked_settings(**json.loads(metadata.get("lightconv.settings", "")))
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise SourceError(
            f"{label} is damaged: its settings do not parse. Convert again."
        ) from None


def checked_settings(
    options: arguments.OptionValues | None,
    ema: bool,
    include: arguments.Globs,
    exclude: arguments.Globs,
    unmatched: str,
    dtype: str | None,
) -> Settings:
    return Settings(
        arguments.options(options),
        bool(ema),
        arguments.globs(include),
        arguments.globs(exclude),
        arguments.choice(unmatched, arguments.UNMATCHED, "--unmatched"),
        None if dtype is None else arguments.choice(dtype, arguments.DTYPES, "--dtype"),
    )


def _is_ours(metadata: Mapping[str, str], label: str) -> bool:
    schema = metadata.get("lightconv.schema")
    if schema not in (None, SCHEMA):
        raise SourceError(f"{label} has metadata of schema {quote(schema)}. Upgrade lightconv.")
    return schema is not None
