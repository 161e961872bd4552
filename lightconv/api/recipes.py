"""`lightconv.describe_recipe` and `lightconv.list_recipes`."""

from __future__ import annotations

from lightconv.api import arguments
from lightconv.api.reports import RecipeInfo
from lightconv.core.spelling import flag, from_recipe
from lightconv.families import library
from lightconv.recipes.model import Option


def describe_recipe(recipe: arguments.PathLike) -> RecipeInfo:
    """A built-in recipe, or a recipe file, which this also checks."""
    arguments.path(recipe, flag("recipe"))
    with arguments.system_errors():
        found = library.load(recipe)
    options = {key: _help(option) for key, option in found.options.items()}
    notes = from_recipe(found.notes.strip())
    return RecipeInfo(found.name, found.description, options, notes, found.text)


def list_recipes() -> list[RecipeInfo]:
    """The built-in recipes."""
    return list(map(describe_recipe, library.names()))


def _help(option: Option) -> str:
    choices = f" ({', '.join(option.choices)})" if option.choices else ""
    return option.help + choices + (f"; default {option.default}" if option.default else "")
