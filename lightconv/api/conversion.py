"""`lightconv.convert`: locate, read, plan, move, install."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from lightconv import readers
from lightconv.api import arguments, metadata
from lightconv.api.outputs import read_safetensors
from lightconv.api.reports import Dropped, Report, Written
from lightconv.catalog import Catalog
from lightconv.disk import require_space
from lightconv.engine.job import Budget, Job, Sink
from lightconv.engine.schedule import Engine, scratch_needed
from lightconv.errors import SourceError
from lightconv.hub import folder
from lightconv.locate.source import Source, locate
from lightconv.plan.build import build
from lightconv.plan.like import require_like
from lightconv.plan.model import Plan, Settings
from lightconv.recipes import library
from lightconv.text import quote
from lightconv.writer import header
from lightconv.writer.destination import Destination
from lightconv.writer.header import Shard
from lightconv.writer.staging import stage_side_file, staged_shard


def convert(
    source: arguments.PathLike,
    output: arguments.PathLike,
    *,
    recipe: arguments.PathLike = "auto",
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
    """
    typed = arguments.path(source, "SOURCE")
    settings = metadata.checked_settings(options, ema, include, exclude, unmatched, dtype)
    shard_size = arguments.size(max_shard_size, "--max-shard-size")
    budget = Budget.of(*arguments.resources(max_memory, threads))
    with arguments.system_errors():
        destination = Destination(arguments.path(output, "OUTPUT"), force)
        chosen = None if recipe == "auto" else library.load(recipe)
        with destination.workspace as workspace:
            shipped = folder.SHIPPED if destination.is_folder else ()
            found = locate(typed, partial(_unpacking_place, destination, typed), side_files=shipped)
            catalog = readers.read(found)
            if not dry_run:
                catalog.require_data()
            plan = build(catalog, chosen, settings)
            plan.notices.extend(f"This will not convert: {fault}" for fault in catalog.faults)
            if like is not None:
                model = read_safetensors(arguments.path(like, "--like"), workspace.folder)
                require_like(plan.outputs, model)

            shards, side_files = _lay_out(plan, settings, catalog, found, destination, shard_size)
            ours = {*side_files, *_earlier_side_files(destination)}
            destination.check(ours, found.originals)
            plan.notices.extend(_foreign_side_files(destination, ours))
            needed = _space_needed(plan, shards, side_files)
            require_space(workspace.folder(), needed, f"writing {quote(destination.path)}")
            if not dry_run:
                total = sum(output.nbytes for output in plan.outputs)
                engine = Engine(catalog.tensors.values(), budget, workspace.folder, total, progress)
                staged = _stage(shards, side_files, engine, destination)
                engine.check(spans=catalog.unchecked)
                destination.install(staged, ours)
    names = [*(shard.name for shard in shards), *side_files]
    return _report(catalog, plan, destination, names, dry_run)


def _unpacking_place(destination: Destination, archive: Path) -> Path:
    destination.check((), [archive])  # Unpacking is slow, so it should not be in vain.
    return destination.workspace.folder()


def _lay_out(
    plan: Plan,
    settings: Settings,
    catalog: Catalog,
    found: Source,
    destination: Destination,
    shard_size: int,
) -> tuple[list[Shard], dict[str, bytes]]:
    """The files of weights, and the content of all others."""
    side_files = {}
    if destination.is_folder and plan.recipe.model_type:
        side_files = folder.described(plan, plan.recipe.model_type, found.side_files)
    elif destination.is_folder and catalog.format == "safetensors" and plan.recipe.keeps_unmatched:
        side_files = folder.carried_over(found.side_files)
    facts = metadata.describe(plan.recipe, settings, side_files)
    if not destination.is_folder:
        return [header.shard(destination.path.name, plan.outputs, facts)], side_files
    shards = header.split(plan.outputs, shard_size, facts)
    if len(shards) > 1:
        side_files[header.INDEX_NAME] = header.index(shards)
    return shards, side_files


def _earlier_side_files(destination: Destination) -> list[str]:
    """Those that an earlier conversion put in the folder, and that must go with its weights."""
    if destination.holds_model:
        with suppress(SourceError):
            earlier = read_safetensors(destination.path, destination.workspace.folder)
            return [
                name for name in metadata.side_files(earlier.metadata) if name in folder.SIDE_FILES
            ]
    return []


def _foreign_side_files(destination: Destination, ours: set[str]) -> Iterator[str]:
    for name in folder.SIDE_FILES if destination.is_folder else ():
        if name not in ours and (destination.path / name).exists():
            yield f"Left {quote(destination.path / name)} alone. Check that it suits the new model."


def _space_needed(plan: Plan, shards: Sequence[Shard], side_files: Mapping[str, bytes]) -> int:
    scratch = max(scratch_needed(output.tensor, output.layout) for output in plan.outputs)
    return sum(shard.nbytes for shard in shards) + sum(map(len, side_files.values())) + scratch


def _stage(
    shards: Sequence[Shard],
    side_files: Mapping[str, bytes],
    engine: Engine,
    destination: Destination,
) -> Path:
    staged = destination.workspace.folder() / "staged"
    staged.mkdir()
    for shard in shards:
        with staged_shard(staged / shard.name, shard, destination.path) as file:
            engine.run(_jobs(shard, file))
    for name, content in side_files.items():
        stage_side_file(staged / name, content, destination.path)
    return staged


def _jobs(shard: Shard, sink: Sink) -> Iterator[Job]:
    offset = len(shard.header)
    for output in shard.outputs:
        yield Job(output.tensor, output.layout, output.dtype, sink, offset)
        offset += output.nbytes


def _report(
    catalog: Catalog, plan: Plan, destination: Destination, names: list[str], dry_run: bool
) -> Report:
    home = destination.path if destination.is_folder else destination.path.parent
    return Report(
        catalog.label,
        catalog.format,
        plan.recipe.name,
        str(destination.path),
        [str(home / name) for name in names],
        sum(output.nbytes for output in plan.outputs),
        dry_run,
        [Written(out.name, out.sources, out.dtype.name, out.shape) for out in plan.outputs],
        [Dropped(name, reason) for name, reason in plan.dropped.items()],
        plan.notices,
    )
