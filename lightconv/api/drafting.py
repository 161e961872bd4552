"""`lightconv.draft`: work out a recipe from a source and the model that is to load it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lightconv.api import arguments
from lightconv.api.pipeline import Like
from lightconv.api.reading import read_model, read_source
from lightconv.core.catalog import Catalog
from lightconv.core.spelling import flag
from lightconv.core.text import examples, quote
from lightconv.drafting.recipe import Draft, Pairing, draft_alone, draft_like
from lightconv.drafting.source import Source, stack_options
from lightconv.errors import OutputError, PlanError, SourceError, UsageError
from lightconv.families import library
from lightconv.plan.selection import Selection
from lightconv.plan.settings import Settings
from lightconv.plan.target import Target
from lightconv.storage import system
from lightconv.storage.disk import unwritable
from lightconv.writer.workspace import Workspace

__all__ = ["Draft", "Pairing", "draft"]


def draft(
    source: arguments.PathLike,
    output: arguments.PathLike | None = None,
    *,
    like: Like | None = None,
    ema: bool = False,
    include: arguments.Globs = (),
    exclude: arguments.Globs = (),
    dequantize: bool = False,
    force: bool = False,
) -> Draft:
    """Draft a recipe that turns `source` into the tensors of the model `like`.

    Only names, shapes and order are read. `like` is a path, a model with `state_dict()`, or such
    a dict; without it, the draft is a skeleton to fill in. With an `output`, which ends in `.toml`,
    the recipe is also written there. Raises `PlanError` if the two are not the same network.
    """
    settings = Settings().overridden(
        ema=ema, include=include, exclude=exclude, dequantize=dequantize or None
    )
    path = None if output is None else arguments.path(output, flag("output"))
    with arguments.system_errors(), Workspace() as workspace:
        if path:
            _check_output(path, force)
        _, catalog = read_source(source, workspace.folder, listing_only=True)
        selection = _select(catalog, settings)
        target, is_safetensors = (
            (None, False) if like is None else _read_like(like, workspace.folder)
        )
        shapes = target.shapes if target else {}
        options = stack_options(catalog, selection, shapes)
        if options:
            selection = _select(catalog, settings.overridden(options=options))
        weights = Source(catalog, selection, shapes, options)
        if target is None:
            result = draft_alone(weights, preface=_preface(catalog.label, settings))
        else:
            preface = _preface(f"{catalog.label} for {target.label}", settings)
            result = draft_like(weights, target, is_safetensors=is_safetensors, preface=preface)
        if path:
            _save(result.recipe, path, force)
    notices = [*catalog.notices, *result.notices]
    if options:
        notices.append(f"Divided the layers that are stacked in {quote(options['scan'])}.")
    if selection.unread:
        notices.append(
            f"No rule is drafted for {examples(list(selection.unread))}: absent or unreadable."
        )
    return replace(result, notices=notices)


def _select(catalog: Catalog, settings: Settings) -> Selection:
    if catalog.lacks_weights:
        raise SourceError(catalog.lacks_weights)
    selection = Selection(catalog, library.builtin("torch"), settings)
    if selection.shadows.are_alone and not settings.ema:
        raise PlanError(
            f"{catalog.label} holds only the EMA shadows of its weights. Pass {flag('ema', True)}."
        )
    if not any(map(selection.filter.admits, selection.weights)):
        raise PlanError(f"{catalog.label}: no weight is left. Check the source and any filters.")
    return selection


def _read_like(like: Like, scratch: Callable[[], Path]) -> tuple[Target, bool]:
    """The model, and whether it is given as safetensors."""
    if isinstance(like, str | os.PathLike):
        catalog = read_model(arguments.path(like, flag("like")), scratch)
        return Target.of_catalog(catalog), catalog.format == "safetensors"
    return Target.of_object(like), False


def _preface(subject: str, settings: Settings) -> list[str]:
    """A recipe cannot hold the settings that choose its tensors, so it names them."""
    flags = [f"--{name}" for name in ("ema", "dequantize") if getattr(settings, name)]
    flags += [f"--include {shlex.quote(glob)}" for glob in settings.include]
    flags += [f"--exclude {shlex.quote(glob)}" for glob in settings.exclude]
    reminder = [f"Convert with the same flags: {' '.join(flags)}"] if flags else []
    return [f"Drafted by lightconv from {subject}.", *reminder]


def _check_output(path: Path, force: bool) -> None:
    # The suffix also keeps a slip of the hand, with --force, from replacing a model.
    if path.suffix != ".toml":
        raise UsageError(f"a recipe's file name ends in .toml, and {quote(path)} does not.")
    if not os.path.isdir(path.parent):
        raise OutputError(f"the folder {quote(path.parent)} does not exist. Create it first.")
    if os.path.lexists(path) and not force:
        raise OutputError(
            f"{quote(path)} already exists. Pass {flag('force', True)} to replace it."
        )


def _save(recipe: str, path: Path, force: bool) -> None:
    """Write the file whole or not at all."""
    with Workspace(path.parent, path) as workspace:
        staged = workspace.folder() / path.name
        try:
            staged.write_bytes(recipe.encode())
            _check_output(path, force)
            system.replace_file(staged, path)
        except OSError as error:
            raise unwritable(path, error) from error
