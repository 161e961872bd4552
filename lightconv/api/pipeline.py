"""The steps that the verbs share: locate, read, plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from lightconv.api import arguments
from lightconv.api.reading import read_model, read_source
from lightconv.core.catalog import Catalog
from lightconv.core.folding import abridged
from lightconv.core.spelling import flag
from lightconv.families import library
from lightconv.locate.format import Source
from lightconv.plan import auto
from lightconv.plan.build import Plan, build
from lightconv.plan.settings import Settings
from lightconv.plan.target import Target, require_like
from lightconv.porting.recipe import RECIPE as PORT
from lightconv.recipes.model import Recipe


class HasStateDict(Protocol):
    """A model, such as a `torch.nn.Module`."""

    def state_dict(self) -> Mapping[str, Any]: ...


Like = arguments.PathLike | Mapping[str, Any] | HasStateDict


@dataclass(frozen=True)
class Planned:
    """A source that was found and read, and what it converts to."""

    source: Source
    catalog: Catalog
    plan: Plan
    target: Target | None


def load_recipe(recipe: arguments.PathLike | None) -> Recipe | None:
    """Return the recipe of this name or path, or None for `auto`."""
    if recipe is None:
        return None
    arguments.path(recipe, flag("recipe"))
    return None if recipe == "auto" else library.load(recipe)


def plan_source(
    source: arguments.PathLike,
    recipe: Recipe | None,
    settings: Settings,
    scratch: Callable[[], Path],
    *,
    like: Like | None = None,
    check_settings: bool = True,
    needs_data: bool = True,
    side_files: Sequence[str] = (),
) -> Planned:
    """Locate `source`, read its list of tensors, and plan every output. No tensor data moves.

    With no `recipe`, the family that fits is taken. Without `needs_data`, a missing or short
    shard is a notice and not an error. With `like`, the outputs must be that model's,
    and if it is live, the source must not contradict its settings.
    """
    found, catalog = read_source(
        source, scratch, side_files=side_files, entry_points=library.entry_points(recipe)
    )
    if needs_data:
        catalog.require_data()
    if recipe is PORT:
        from lightconv.porting.plan import plan_port  # Only a port needs the twins.

        plan = plan_port(catalog, settings)
    elif recipe is None and (family := auto.family(catalog)):
        with auto.offering_raw(family):
            plan = build(catalog, family, settings)
    else:
        plan = build(catalog, recipe, settings)
    plan.notices.extend(f"This will not convert: {fault}" for fault in abridged(catalog.faults))
    target = None
    if like is not None:
        target = read_target(like, scratch)
        require_like(plan.outputs, target)
        if check_settings and hasattr(like, "named_modules"):
            from lightconv.porting.contradictions import require_settings

            require_settings(plan.outputs, like, catalog, target.label)
    return Planned(source=found, catalog=catalog, plan=plan, target=target)


def read_target(like: Like, scratch: Callable[[], Path]) -> Target:
    """The names and shapes of the model that is to load the result."""
    if isinstance(like, str | os.PathLike):
        return Target.of_catalog(read_model(arguments.path(like, flag("like")), scratch))
    return Target.of_object(like)
