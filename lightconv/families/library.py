"""Finding a recipe: a built-in one by its name, or a user's file."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from lightconv.families.computed import COMPUTED_TABLES
from lightconv.families.recognition import BUILTIN, GENERAL
from lightconv.recipes import files
from lightconv.recipes.library import Library
from lightconv.recipes.model import Recipe

_FOLDER = Path(__file__).with_name("builtin")


@cache
def builtin(name: str) -> Recipe:
    """The built-in recipe `name`. Its `text`, saved as a file, converts as it does."""
    recipe = files.builtin((_FOLDER / f"{name}.toml").read_text("utf-8"), name, LIBRARY)
    if name not in GENERAL:
        return recipe
    # These three are code, not rules, so a file gets their behaviour only by extending them.
    keeps_unmatched = name != "torch"
    text = f'format = 1\nextends = "{name}"\n'
    if keeps_unmatched:
        text += "keep_unmatched = true  # Without this, a tensor that no rule covers is an error.\n"
    return replace(recipe, text=text, keeps_unmatched=keeps_unmatched)


LIBRARY = Library(
    names=BUILTIN,
    recipe=builtin,
    computed_tables=COMPUTED_TABLES,
    model_types=("albert", "bert", "gpt2", "t5"),
)


def from_text(text: str, name: str, parent_texts: tuple[str, ...] = ()) -> Recipe:
    return files.from_texts([text, *parent_texts], name, LIBRARY)


def load(given: str | os.PathLike[str]) -> Recipe:
    return files.load(given, LIBRARY)
