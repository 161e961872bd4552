"""Checking the user's `--option` values against those that a recipe declares."""

from __future__ import annotations

from collections.abc import Mapping

from lightconv.core.text import did_you_mean, printable, quote
from lightconv.errors import RecipeError
from lightconv.recipes.model import Recipe


def resolve(recipe: Recipe, given: Mapping[str, str]) -> dict[str, list[str]]:
    """The values of each option that was given or has a default."""
    for key in given:
        if key not in recipe.options:
            known = ", ".join(map(printable, recipe.options))
            hint = f" Its options are {known}." if known else " It has none."
            raise RecipeError(
                f"the recipe {quote(recipe.name)} has no option {quote(key)}."
                f"{did_you_mean(key, recipe.options) or hint}"
            )
    resolved = {}
    for key, option in recipe.options.items():
        text = given.get(key, option.default)
        if text is None:
            continue
        values = (
            [part.strip() for part in text.split(",") if part.strip()] if option.many else [text]
        )
        choices = {choice.casefold(): choice for choice in option.choices}
        for value in values:
            if choices and value.casefold() not in choices:
                raise RecipeError(
                    f"the option {quote(key)} takes {printable(', '.join(option.choices))}, "
                    f"not {quote(value)}.{did_you_mean(value, option.choices)}"
                )
        resolved[key] = [choices.get(value.casefold(), value) for value in values]
    return resolved
