"""What a recipe may refer to by name. `families` supplies it, so the language knows no family."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from lightconv.recipes.mapper import Mapper, Weights
from lightconv.recipes.model import Recipe, TableMaker


@dataclass(frozen=True, kw_only=True)
class Library:
    """The built-in recipes, and the built-in code that a recipe's keys can name."""

    names: Collection[str]
    """The recipes that `extends` takes."""
    shared: Collection[str] = ()
    """The files of layers and tables that `imports` takes."""
    recipe: Callable[[str], Recipe]
    """Loads one of `names` or of `shared`."""
    computed_tables: Mapping[str, TableMaker] = field(default_factory=dict)
    mappers: Mapping[str, Callable[[Weights], Mapper]] = field(default_factory=dict)
    model_types: Collection[str] = ()
