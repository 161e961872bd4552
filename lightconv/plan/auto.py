"""The recipe `auto`: the family that fits, or else `raw`."""

from __future__ import annotations

from lightconv.core.catalog import Catalog
from lightconv.errors import PlanError
from lightconv.families import library
from lightconv.families.recognition import recognise, suggest
from lightconv.plan import resemblance
from lightconv.recipes.model import Recipe

_NO_FAMILY = (
    "{reason}, so tensors are written as stored (--recipe raw). Try "
    "--recipe weights to drop training state, or --recipe torch for PyTorch's layouts."
)


def choose(catalog: Catalog) -> tuple[Recipe, list[str]]:
    """The recipe, and notices on the choice. Raises PlanError if several families fit."""
    recipe = library.builtin(_fitting_family(catalog) or "raw")
    if recipe.keeps_unmatched:
        return recipe, [_no_family_notice(catalog)]
    return recipe, resemblance.better_families(catalog, recipe)


def _fitting_family(catalog: Catalog) -> str | None:
    families = recognise(catalog.tensors)
    if len(families) > 1:
        raise PlanError(
            f"{catalog.label} fits several families: {', '.join(families)}. Choose one with "
            "--recipe, and leave the rest out with --exclude or --unmatched drop."
        )
    return families[0] if families else None


def _no_family_notice(catalog: Catalog) -> str:
    could_be_asked_for = suggest(catalog)
    reason = (
        "`auto` applies no model family to this" if could_be_asked_for else "No model family fits"
    )
    return " ".join([_NO_FAMILY.format(reason=reason), *resemblance.near_families(catalog)])
