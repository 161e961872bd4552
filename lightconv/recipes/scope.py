"""The option `scope`, by which a recipe's rules reach a model that was built under a scope."""

from __future__ import annotations

from collections.abc import Collection

from lightconv.core.spelling import option
from lightconv.core.text import did_you_mean, examples
from lightconv.errors import PlanError
from lightconv.recipes.mapper import Options
from lightconv.recipes.model import Option, Recipe

KEY = "scope"
OPTION = Option(help="The scope that holds the model, such as query/; what lies outside is dropped")
OUTSIDE = "outside the scope"


def chosen(recipe: Recipe, options: Options, names: Collection[str]) -> str:
    """The start that the model's names share, or nothing. Raises PlanError if no name has it."""
    # A recipe may declare an option of this name for a purpose of its own.
    typed = "".join(options.get(KEY, ())) if recipe.options.get(KEY) is OPTION else ""
    if not typed:
        return ""
    for scope in (f"{typed}/", typed):
        if any(name.startswith(scope) for name in names):
            return scope
    tops = list(dict.fromkeys(name.partition("/")[0] + "/" for name in names if "/" in name))
    hint = did_you_mean(typed, tops) or f" The names are like {examples(list(names))}."
    raise PlanError(f"no tensor lies under {option(scope=typed)}.{hint}")
