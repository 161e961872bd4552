"""The recipe `auto`: the family that fits, or else `raw`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lightconv.core.catalog import Catalog
from lightconv.core.spelling import flag
from lightconv.core.text import quote
from lightconv.errors import LightconvError, PlanError
from lightconv.families import library
from lightconv.families.recognition import recognise
from lightconv.plan import resemblance
from lightconv.recipes.model import Recipe


def family(catalog: Catalog) -> Recipe | None:
    """The recipe of the family that fits, if one does. Raises PlanError if several do."""
    families = recognise(catalog)
    if len(families) > 1:
        raise PlanError(
            f"{catalog.label} fits several families: {', '.join(families)}. Choose one with "
            f"{flag('recipe')}, and leave the rest out with {flag('exclude')} or "
            f"{flag('unmatched', 'drop')}. {flag('recipe', 'raw')} writes them all as they are "
            "stored."
        )
    return library.builtin(families[0]) if families else None


def without_family(catalog: Catalog) -> tuple[Recipe, list[str]]:
    """The recipe for a checkpoint that no family fits, and the notice which says so."""
    notice = (
        f"No model family fits, so tensors are written as stored ({flag('recipe', 'raw')}). Try "
        f"{flag('recipe', 'weights')} to drop training state, or {flag('recipe', 'torch')} for "
        "PyTorch's layouts."
    )
    return library.builtin("raw"), [" ".join([notice, *resemblance.near_families(catalog)])]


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
