"""`lightconv.convert`: locate, read, plan, move, install."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from lightconv import formats
from lightconv.api import arguments, metadata, side_files
from lightconv.api.outputs import read_safetensors
from lightconv.api.reports import Dropped, Report, Written
from lightconv.api.spelling import respell, respelling_errors
from lightconv.core.catalog import Catalog
from lightconv.core.text import quote
from lightconv.engine.job import Budget, Job, Sink
from lightconv.engine.schedule import Engine, scratch_needed
from lightconv.errors import UsageError
from lightconv.families import library
from lightconv.locate.source import locate
from lightconv.plan.build import build
from lightconv.plan.like import require_like
from lightconv.plan.model import Plan, Settings
from lightconv.recipes.model import Recipe
from lightconv.storage.workspace import Workspace
from lightconv.writer import header
from lightconv.writer.destination import Destination
from lightconv.writer.header import Shard
from lightconv.writer.staging import stage_side_file, staged_shard


@respelling_errors
def convert(
    source: arguments.PathLike,
    output: arguments.PathLike | None = None,
    *,
    recipe: arguments.PathLike | None = "auto",
    options: arguments.OptionValues | None = None,
    ema: bool = False,
    include: arguments.Globs = (),
    exclude: arguments.Globs = (),
    unmatched: str = "error",
    dtype: str | None = None,
    like: arguments.PathLike | None = None,
    max_shard_size: int | str = "5GB",
    max_memory: int | str | None = None,
    threads: int | None = None,
    dry_run: bool = False,
    force: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> Report:
    """Convert `source` to a `.safetensors` file or a model folder, whole or not at all.

    Each keyword is the command-line flag of that name. `progress` is called on this thread with
    the bytes done and the total. Every failure that a user can cause is a `LightconvError`.
    A dry run needs no `output`.
    """
    typed = arguments.path(source, "SOURCE")
    settings = metadata.checked_settings(options, ema, include, exclude, unmatched, dtype)
    shard_size = arguments.size(max_shard_size, "--max-shard-size")
    budget = Budget.of(*arguments.resources(max_memory, threads))
    target_model = None if like is None else arguments.path(like, "--like")
    if output is None and not dry_run:
        raise UsageError("OUTPUT is missing. Only --dry-run does without one.")
    with arguments.system_errors():
        if output is None:
            with Workspace() as workspace:
                catalog = formats.read(locate(typed, workspace.folder))
                plan = _plan(catalog, _load_recipe(recipe), settings, target_model, workspace)
            return _report(catalog, plan, output="", files=[], dry_run=True)

        destination = Destination(arguments.path(output, "OUTPUT"), force, dry_run=dry_run)
        chosen = _load_recipe(recipe)
        with destination.workspace as workspace:
            wanted = side_files.WANTED if destination.is_folder else ()
            found = locate(typed, partial(_unpacking_place, destination, typed), side_files=wanted)
            catalog = formats.read(found)
            if not dry_run:
                catalog.require_data()
            plan = _plan(catalog, chosen, settings, target_model, workspace)

            beside = side_files.gather(plan, catalog, found, destination, settings.dtype)
            facts = metadata.describe(
                plan.recipe,
                settings,
                inherited=catalog.metadata,
                side_files=beside.written,
                digests=side_files.digests(beside.written),
            )
            shards = _shards(plan, facts, destination, shard_size)
            small_files = dict(beside.written)
            if len(shards) > 1:
                small_files[header.INDEX_NAME] = header.index(shards)

            ours = {*small_files, *beside.earlier}
            destination.check(ours, [*found.originals, *beside.originals])
            destination.require_space(_space_needed(plan, shards, small_files))
            if not dry_run:
                total = sum(output.nbytes for output in plan.outputs)
                engine = Engine(catalog.tensors.values(), budget, workspace.folder, total, progress)
                staged = _stage(shards, small_files, engine, destination)
                engine.check(spans=catalog.unchecked)
                destination.install(staged, ours)
            elif not force and _needs_force(destination):
                plan.notices.append(
                    f"{quote(destination.path)} already exists, so a real run needs --force."
                )
    home = destination.path if destination.is_folder else destination.path.parent
    names = [*(shard.name for shard in shards), *small_files]
    files = [str(home / name) for name in names]
    return _report(catalog, plan, output=str(destination.path), files=files, dry_run=dry_run)


def _load_recipe(recipe: arguments.PathLike | None) -> Recipe | None:
    """None stands for the family that fits."""
    if recipe is None:
        return None
    if not isinstance(recipe, str | os.PathLike):
        raise arguments.wrong_type(recipe, "--recipe", "a name or a path")
    return None if recipe == "auto" else library.load(recipe)


def _plan(
    catalog: Catalog,
    recipe: Recipe | None,
    settings: Settings,
    target_model: Path | None,
    workspace: Workspace,
) -> Plan:
    plan = build(catalog, recipe, settings)
    plan.notices.extend(f"This will not convert: {fault}" for fault in catalog.faults)
    if target_model is not None:
        require_like(plan.outputs, read_safetensors(target_model, workspace.folder))
    return plan


def _needs_force(destination: Destination) -> bool:
    if not destination.is_folder:
        return os.path.lexists(destination.location)
    return os.path.isdir(destination.location) and bool(os.listdir(destination.location))


def _unpacking_place(destination: Destination, archive: Path) -> Path:
    destination.check((), [archive])  # Unpacking is slow, so it should not be in vain.
    return destination.workspace.folder()


def _shards(
    plan: Plan, facts: Mapping[str, str], destination: Destination, shard_size: int
) -> list[Shard]:
    if destination.is_folder:
        return header.split(plan.outputs, shard_size, facts)
    return [header.shard(destination.path.name, plan.outputs, facts)]


def _space_needed(plan: Plan, shards: Sequence[Shard], small_files: Mapping[str, bytes]) -> int:
    scratch = max(scratch_needed(output.tensor, output.layout) for output in plan.outputs)
    return sum(shard.nbytes for shard in shards) + sum(map(len, small_files.values())) + scratch


def _stage(
    shards: Sequence[Shard],
    small_files: Mapping[str, bytes],
    engine: Engine,
    destination: Destination,
) -> Path:
    staged = destination.workspace.folder() / "staged"
    staged.mkdir()
    for shard in shards:
        with staged_shard(staged / shard.name, shard, destination.path) as file:
            engine.run(_jobs(shard, file))
    for name, content in small_files.items():
        stage_side_file(staged / name, content, destination.path)
    return staged


def _jobs(shard: Shard, sink: Sink) -> Iterator[Job]:
    offset = len(shard.header)
    for output in shard.outputs:
        yield Job(output.tensor, output.layout, output.dtype, sink, offset)
        offset += output.nbytes


def _report(
    catalog: Catalog, plan: Plan, *, output: str, files: list[str], dry_run: bool
) -> Report:
    return Report(
        source=catalog.label,
        format=catalog.format,
        recipe=plan.recipe.name,
        output=output,
        files=files,
        nbytes=sum(out.nbytes for out in plan.outputs),
        dry_run=dry_run,
        tensors=[Written(out.name, out.sources, out.dtype.name, out.shape) for out in plan.outputs],
        dropped=[Dropped(name, reason) for name, reason in plan.dropped.items()],
        notices=[respell(notice) for notice in plan.notices],
    )
