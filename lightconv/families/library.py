"""Finding a recipe: a built-in one by its name or by a checkpoint's names, or a user's file."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from pathlib import Path

from lightconv.core import limits
from lightconv.core.text import did_you_mean, printable, quote
from lightconv.errors import RecipeError
from lightconv.families.recognition import BUILTIN, GENERAL
from lightconv.recipes import syntax
from lightconv.recipes.model import Recipe
from lightconv.recipes.pattern import Invalid

_FOLDER = Path(__file__).with_name("builtin")


@cache
def builtin(name: str) -> Recipe:
    """The built-in recipe `name`. Its `text`, saved as a file, converts as it does."""
    recipe = syntax.parse((_FOLDER / f"{name}.toml").read_text("utf-8"), name, _parent)
    recipe = replace(recipe, ancestors=(name, *recipe.ancestors))
    if name not in GENERAL:
        return recipe
    # These three are code, not rules, so a file gets their behaviour only by extending them.
    keeps_unmatched = name != "torch"
    text = f'format = 1\nextends = "{name}"\n'
    if keeps_unmatched:
        text += "keep_unmatched = true  # Without this, a tensor that no rule covers is an error.\n"
    return replace(recipe, text=text, keeps_unmatched=keeps_unmatched)


def _parent(name: str) -> Recipe:
    # A chain of files could not be rebuilt from an output's metadata, which holds one text.
    if name not in BUILTIN:
        hint = did_you_mean(name, BUILTIN) or " `lightconv recipes` lists them."
        raise Invalid(f"`extends` takes a built-in recipe, and {quote(name)} is none.{hint}")
    return builtin(name)


def from_text(text: str, name: str) -> Recipe:
    return syntax.parse(text, name, _parent)


def load(given: str | os.PathLike[str]) -> Recipe:
    """A built-in name wins over a file of the same name, which can be given as `./name`."""
    if isinstance(given, str) and given in BUILTIN:
        return builtin(given)
    name = os.fspath(given)
    if not os.path.exists(name) or os.path.isdir(name):
        near = BUILTIN if not name.lower().endswith(".toml") else _files_beside(Path(name))
        hint = did_you_mean(name, near) or " `lightconv recipes` lists the built-in ones."
        raise RecipeError(f"there is no recipe or recipe file {quote(name)}.{hint}")
    try:
        with open(name, encoding="utf-8-sig") as file:
            text = file.read(limits.RECIPE_SIZE.most + 1)
    except UnicodeDecodeError as error:
        line = Path(name).read_text("utf-8", "replace").partition("\ufffd")[0].count("\n") + 1
        raise RecipeError(
            f"{printable(name)}, line {line}: the text is not UTF-8. Save the file as UTF-8."
        ) from error
    except OSError as error:
        raise RecipeError(f"cannot read {printable(name)}: {error.strerror}.") from error
    return from_text(text, os.path.join(".", name) if name in BUILTIN else name)


def _files_beside(path: Path) -> Collection[str]:
    return [str(other) for other in path.parent.glob("*.toml")]
