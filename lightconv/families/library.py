"""Finding a recipe: a built-in one by its name, or a user's file."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lightconv.families.family import Family, Part, families, providing
from lightconv.recipes import files
from lightconv.recipes.model import Library, Recipe

GENERAL = ("raw", "weights", "torch")
_SHARED = ("common",)
_GENERAL_FOLDER = Path(__file__).with_name("general")


def names() -> list[str]:
    """The names of the built-in recipes."""
    return [*GENERAL, *families()]


@cache
def builtin(name: str) -> Recipe:
    """The built-in recipe `name`. Its `text`, saved as a file, converts as it does."""
    family = families().get(name)
    file = family.recipe_file if family else _GENERAL_FOLDER / f"{name}.toml"
    recipe = files.builtin(file.read_text("utf-8"), name, _library())
    if name not in GENERAL:
        return recipe
    # These three are code, not rules, so a file gets their behaviour only by extending them.
    keeps_unmatched = name != "torch"
    text = f'format = 1\nextends = "{name}"\n'
    if keeps_unmatched:
        text += "keep_unmatched = true  # Without this, a tensor that no rule covers is an error.\n"
    return replace(recipe, text=text, keeps_unmatched=keeps_unmatched)


def from_text(text: str, name: str, parent_texts: tuple[str, ...] = ()) -> Recipe:
    """A recipe from its text, and from those of the files that it extends, nearest first."""
    return files.from_texts([text, *parent_texts], name, _library())


def load(given: str | os.PathLike[str]) -> Recipe:
    """A recipe by its name or path. The shared layers load too, so that they can be printed."""
    if isinstance(given, str) and given in _SHARED and not os.path.isfile(given):
        return builtin(given)
    return files.load(given, _library())


def entry_points(recipe: Recipe | None) -> Sequence[str]:
    """The files that the recipe's family prefers in a folder with several models."""
    if recipe and recipe.model_type:
        return families()[recipe.model_type].entry_points
    return ()


def _library() -> Library:
    return Library(
        names=names(),
        shared=[*_SHARED, *families()],
        recipe=builtin,
        computed_tables={
            family.name: _deferred(family, "tables", "compute") for family in providing("tables")
        },
        mappers={
            family.name: _deferred(family, "mapper", "mapper") for family in providing("mapper")
        },
        model_types=[family.name for family in providing("folder")],
    )


def _deferred(family: Family, part: Part, function: str) -> Callable[..., Any]:
    """A function of the family's code, which is imported only when it is called."""
    return lambda *arguments: getattr(family.module(part), function)(*arguments)
