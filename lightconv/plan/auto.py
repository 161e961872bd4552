"""The recipe `auto`: the family that fits, or else a general one, and which families are near."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lightconv.core.catalog import Catalog
from lightconv.core.names import VARIABLE_SUFFIX
from lightconv.core.spelling import flag
from lightconv.core.text import examples, printable, quote
from lightconv.errors import LightconvError, PlanError
from lightconv.families import library
from lightconv.families.family import families
from lightconv.families.recognition import Relative, recognise, relatives
from lightconv.plan import chain, checkpoints
from lightconv.plan.filters import Filter
from lightconv.plan.selection import Selection
from lightconv.plan.settings import Settings
from lightconv.recipes.mapper import LacksOperands, Misfit, Refuse, Weights
from lightconv.recipes.model import Recipe

_MOST_SCOPES = 4
_OBJECT_BASED = "a TF2 object-based checkpoint, whose keys follow Python attributes"
_NAME_BASED = "a name-based checkpoint, whose keys are the variables' names, as in TF1"


def family(catalog: Catalog) -> Recipe | None:
    """The recipe of the family that fits, if one does. Raises PlanError if several do."""
    fitting = recognise(catalog)
    if len(fitting) > 1:
        raise PlanError(
            f"{catalog.label} fits several families: {', '.join(fitting)}. Choose one with "
            f"{flag('recipe')}, and leave the rest out with {flag('exclude')} or "
            f"{flag('unmatched', 'drop')}. {flag('recipe', 'raw')} writes them all as they are "
            "stored."
        )
    return library.builtin(fitting[0]) if fitting else None


def without_family(catalog: Catalog, settings: Settings) -> tuple[Recipe, list[str]]:
    """The recipe for a checkpoint that no family fits, and any notice which says so."""
    if "wrapper" in settings.options or checkpoints.is_of_pytorch_training(catalog):
        return library.builtin("weights"), []
    notice = (
        f"No model family fits, so tensors are written as stored ({flag('recipe', 'raw')}). Try "
        f"{flag('recipe', 'weights')} to drop training state, or {flag('recipe', 'torch')} for "
        "PyTorch's layouts."
    )
    return library.builtin("raw"), [" ".join([notice, *near_families(catalog)])]


@contextmanager
def offering_raw(recipe: Recipe) -> Iterator[None]:
    """Make any refusal by this family's recipe say how to do without the family."""
    try:
        yield
    except LightconvError as error:
        raw = flag("recipe", "raw")
        if raw not in str(error):
            way_out = f"In place of {quote(recipe.name)}, {raw} writes the tensors as stored."
            error.args = (f"{error}\n{way_out}",)
        raise


def near_families(catalog: Catalog) -> list[str]:
    """Sentences on each family that the checkpoint resembles, with any flags that convert it."""
    found = relatives(catalog)
    return [sentence for relative in found for sentence in _describe(catalog, relative)]


def _describe(catalog: Catalog, relative: Relative) -> Iterator[str]:
    name = relative.family
    for prefix in relative.scopes[:_MOST_SCOPES]:
        differences = _differences(catalog, library.builtin(name), prefix)
        place = f" under the scope {quote(prefix)}" if prefix else ""
        flags = relative.flags(prefix)
        if not differences:
            yield f"It holds the family {name}{place}: pass {flags} to convert that."
        else:
            yield (
                f"It is near the family {name}{place}, but {' and '.join(differences)}. "
                f"Pass {flags} to see all that differs."
            )
    if others := relative.scopes[_MOST_SCOPES:]:
        yield f"It has {name} under {examples(others)} too."


def _differences(catalog: Catalog, recipe: Recipe, prefix: str) -> list[str]:
    """Clauses on what a trial of the recipe leaves over, and on what it misses."""
    try:
        weights = Weights(
            catalog=catalog,
            tensors=Selection(catalog, recipe, Settings()).weights,
            options=recipe.resolve_options({"scope": prefix} if prefix else {}),
            scope=prefix,
        )
        decisions = chain.run(recipe, weights, Filter())
    except LightconvError:
        # This is only advice, and must not stop a conversion with another recipe.
        return ["that recipe refuses it"]
    if refused := decisions.of(Refuse):
        return [printable(refused[0].reason)]
    misfits = decisions.of(Misfit)
    clauses = [printable(misfit.problem) for misfit in misfits if not misfit.keys]
    if unknown := [*decisions.left, *(key for misfit in misfits for key in misfit.keys)]:
        clauses.append(f"that recipe does not cover {examples(unknown, 2)}")
    operands = [name for lack in decisions.of(LacksOperands) for name in lack.absent]
    if absent := [*decisions.missing, *operands]:
        clauses.append(f"the source lacks {examples(absent, 2)}")
    return clauses


def other_layout(catalog: Catalog, recipe: Recipe) -> str | None:
    """An explanation, if the recipe and the checkpoint name variables in different ways."""
    is_object_based = any(name.endswith(VARIABLE_SUFFIX) for name in catalog.tensors)
    known = next((families()[name] for name in recipe.ancestors if name in families()), None)
    if known:
        wants_objects = known.object_based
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
