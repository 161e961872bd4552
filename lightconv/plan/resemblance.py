"""Saying which family a checkpoint is near, and what keeps a recipe from fitting it."""

from __future__ import annotations

from collections.abc import Iterator

from lightconv.core.catalog import Catalog
from lightconv.core.names import VARIABLE_SUFFIX
from lightconv.core.spelling import flag
from lightconv.core.text import examples, printable, quote
from lightconv.errors import LightconvError
from lightconv.families import library
from lightconv.families.family import families
from lightconv.families.recognition import Relative, relatives
from lightconv.plan import chain
from lightconv.plan.filters import Filter
from lightconv.plan.selection import Selection
from lightconv.plan.settings import Settings
from lightconv.recipes import options, scope
from lightconv.recipes.mapper import Weights
from lightconv.recipes.model import Recipe

_MOST_SCOPES = 4
_OBJECT_BASED = "a TF2 object-based checkpoint, whose keys follow Python attributes"
_NAME_BASED = "a name-based checkpoint, whose keys are the variables' names, as in TF1"


def near_families(catalog: Catalog) -> list[str]:
    """Sentences on each family that the checkpoint resembles, with any flags that convert it."""
    found = relatives(catalog)
    return [sentence for relative in found for sentence in _describe(catalog, relative)]


def _describe(catalog: Catalog, relative: Relative) -> Iterator[str]:
    family = relative.family
    for prefix in relative.scopes[:_MOST_SCOPES]:
        differences = _differences(catalog, library.builtin(family), prefix)
        place = f" under the scope {quote(prefix)}" if prefix else ""
        flags = relative.flags(prefix)
        if not differences:
            yield f"It holds the family {family}{place}: pass {flags} to convert that."
        else:
            yield (
                f"It is near the family {family}{place}, but {' and '.join(differences)}. "
                f"Pass {flags} to see all that differs."
            )
    if others := relative.scopes[_MOST_SCOPES:]:
        yield f"It has {family} under {examples(others)} too."


def _differences(catalog: Catalog, recipe: Recipe, prefix: str) -> list[str]:
    """Clauses on what a trial of the recipe leaves over, and on what it misses."""
    try:
        weights = Weights(
            catalog=catalog,
            tensors=Selection(catalog, recipe, Settings()).weights,
            options=options.resolve(recipe, {scope.KEY: prefix} if prefix else {}),
            scope=prefix,
        )
        ledger = chain.run(recipe, weights, Filter())
    except LightconvError:
        # This is only advice, and must not stop a conversion with another recipe.
        return ["that recipe refuses it"]
    if ledger.refused:
        return [printable(ledger.refused[0].reason)]
    clauses = [printable(misfit.problem) for misfit in ledger.misfits if not misfit.keys]
    if unknown := [*ledger.left, *(key for misfit in ledger.misfits for key in misfit.keys)]:
        clauses.append(f"that recipe does not cover {examples(unknown, 2)}")
    operands = [name for lack in ledger.lacking_operands for name in lack.absent]
    if absent := [*ledger.missing, *operands]:
        clauses.append(f"the source lacks {examples(absent, 2)}")
    return clauses


def other_layout(catalog: Catalog, recipe: Recipe) -> str | None:
    """An explanation, if the recipe and the checkpoint name variables in different ways."""
    is_object_based = any(name.endswith(VARIABLE_SUFFIX) for name in catalog.tensors)
    family = next((families()[name] for name in recipe.ancestors if name in families()), None)
    if family:
        wants_objects = family.object_based
    elif any("layer_with_weights-" in rule.match.text for rule in recipe.rules):
        wants_objects = True
    elif recipe.model_type:
        wants_objects = False
    else:
        return None
    if wants_objects == is_object_based:
        return None
    found, wanted = (_NAME_BASED, _OBJECT_BASED) if wants_objects else (_OBJECT_BASED, _NAME_BASED)
    return (
        f"This is {found}. The recipe is for the other layout: {wanted}. Use the model's release "
        f"in that layout if it has one, or {flag('recipe', 'torch')}, or a recipe of your own."
    )
