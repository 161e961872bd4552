"""The steps that the verbs share: locate, read, plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lightconv.api import arguments
from lightconv.api.reading import read_source
from lightconv.core.catalog import Catalog
from lightconv.families import library
from lightconv.locate.source import Source
from lightconv.plan.build import build
from lightconv.plan.model import Plan
from lightconv.plan.settings import Settings
from lightconv.recipes.model import Recipe


@dataclass(frozen=True)
class Planned:
    """A source that was found and read, and what it converts to."""

    source: Source
    catalog: Catalog
    plan: Plan


def load_recipe(recipe: arguments.PathLike | None) -> Recipe | None:
    """Return the recipe of this name or path, or None for `auto`."""
    if recipe is None:
        return None
    if not isinstance(recipe, str | os.PathLike):
        raise arguments.wrong_type(recipe, "--recipe", "a name or a path")
    return None if recipe == "auto" else library.load(recipe)


def plan_source(
    source: arguments.PathLike,
    recipe: Recipe | None,
    settings: Settings,
    scratch: Callable[[], Path],
    *,
    needs_data: bool = True,
    side_files: Sequence[str] = (),
) -> Planned:
    """Locate `source`, read its list of tensors, and plan every output. No tensor data moves.

    With no `recipe`, the family that fits is taken. Without `needs_data`, a missing or short
    shard is a notice and not an error.
    """
    found, catalog = read_source(source, scratch, side_files=side_files)
    if needs_data:
        catalog.require_data()
    plan = build(catalog, recipe, settings)
    plan.notices.extend(f"This will not convert: {fault}" for fault in catalog.faults)
    return Planned(source=found, catalog=catalog, plan=plan)
