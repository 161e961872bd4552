"""`lightconv.convert`: locate, read, plan, move, install."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lightconv.api import arguments, metadata
from lightconv.api.pipeline import Like, Planned, load_recipe, plan_source
from lightconv.api.reports import Dropped, Input, Report, Step, Written
from lightconv.core.expression import sources
from lightconv.core.spelling import flag
from lightconv.core.text import quote
from lightconv.engine.job import Budget, Job, Progress, Sink
from lightconv.engine.schedule import Engine, scratch_needed
from lightconv.errors import UsageError
from lightconv.plan.build import Plan
from lightconv.plan.settings import Settings
from lightconv.plan.steps import operations
from lightconv.recipes.mapper import Output
from lightconv.recipes.model import Recipe
from lightconv.writer import header
from lightconv.writer.destination import Destination, stage_side_file, staged_shard
from lightconv.writer.header import Shard
from lightconv.writer.workspace import Workspace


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
    dequantize: bool = False,
    allow_doubts: bool = False,
    like: Like | None = None,
    check_settings: bool = True,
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
    A dry run needs no `output`. `like` and `check_settings` are as for `load`.
    """
    settings = Settings().overridden(
        options=options,
        ema=ema,
        include=include,
        exclude=exclude,
        unmatched=unmatched,
        dtype=dtype,
        dequantize=dequantize or None,
        allow_doubts=allow_doubts,
    )
    shard_size = arguments.size(max_shard_size, flag("max_shard_size"))
    budget = Budget.of(*arguments.resources(max_memory, threads))
    if output is None and not dry_run:
        raise UsageError(f"OUTPUT is missing. Only {flag('dry_run', True)} does without one.")
    return write_out(
        source,
        output,
        partial(load_recipe, recipe),
        settings,
        shard_size=shard_size,
        budget=budget,
        like=like,
        check_settings=check_settings,
        dry_run=dry_run,
        force=force,
        progress=progress,
    )


def write_out(
    source: arguments.PathLike,
    output: arguments.PathLike | None,
    recipe: Callable[[], Recipe | None],
    settings: Settings,
    *,
    shard_size: int,
    budget: Budget,
    like: Like | None = None,
    check_settings: bool = True,
    dry_run: bool = False,
    force: bool,
    progress: Progress | None,
) -> Report:
    """Plan and write, with arguments that have been checked. The output is checked first."""
    with arguments.system_errors():
        destination = None
        if output is not None:
            destination = Destination(arguments.path(output, "OUTPUT"), force, dry_run=dry_run)
        with destination.workspace if destination else Workspace() as workspace:
            scratch = partial(_unpacking_place, destination, source) if destination else None
            planned = plan_source(
                source,
                recipe(),
                settings,
                scratch or workspace.folder,
                like=like,
                check_settings=check_settings,
                needs_data=not dry_run,
                side_files=_wanted_beside_source(destination),
            )
            if destination is None:
                return _report(planned, output="", files=[], dry_run=True)

            if destination.is_folder:
                files = _lay_out_folder(planned, destination, shard_size)
            else:
                files = _lay_out_file(planned, destination)
            destination.check(files.ours, files.originals)
            destination.require_space(_space_needed(planned.plan, files))
            if not dry_run:
                _write(planned, files, destination, budget, progress)
            elif not force and _needs_force(destination):
                planned.plan.notices.append(
                    f"{quote(destination.path)} already exists, so a real run needs "
                    f"{flag('force', True)}."
                )
    home = destination.path if destination.is_folder else destination.path.parent
    paths = [str(home / name) for name in files.names]
    del files  # The headers of a large model are as large as its report.
    return _report(planned, output=str(destination.path), files=paths, dry_run=dry_run)


@dataclass(frozen=True)
class _Files:
    """What a conversion writes, replaces and must leave alone."""

    shards: Sequence[Shard]
    small: Mapping[str, bytes]
    """The content of every file that holds no weights."""
    ours: Collection[str]
    """The small files that may be replaced: these, and those of an earlier run."""
    originals: Sequence[Path]

    @property
    def names(self) -> list[str]:
        return [*(shard.name for shard in self.shards), *self.small]


def _wanted_beside_source(destination: Destination | None) -> Sequence[str]:
    if destination is None or not destination.is_folder:
        return ()
    from lightconv.api import side_files  # It takes 3 ms, and only a folder needs it.

    return side_files.wanted()


def _lay_out_file(planned: Planned, destination: Destination) -> _Files:
    plan = planned.plan
    facts = metadata.describe(plan.recipe, plan.settings, inherited=planned.catalog.metadata)
    shard = header.shard(destination.path.name, plan.outputs, facts)
    return _Files(shards=[shard], small={}, ours=(), originals=planned.source.originals)


def _lay_out_folder(planned: Planned, destination: Destination, shard_size: int) -> _Files:
    from lightconv.api import side_files

    plan, catalog = planned.plan, planned.catalog
    destination.lock(planned.source.originals)
    earlier = side_files.earlier_files(destination)
    beside = side_files.gather(planned, destination, earlier)
    facts = metadata.describe(
        plan.recipe,
        plan.settings,
        inherited=catalog.metadata,
        side_files=beside.files,
        digests=side_files.digests(beside.files),
    )
    shards = header.split(plan.outputs, shard_size, facts)
    small = dict(beside.files)
    if len(shards) > 1:
        small[header.INDEX_NAME] = header.index(shards)
    return _Files(
        shards=shards,
        small=small,
        ours={*small, *earlier},
        originals=[*planned.source.originals, *beside.originals],
    )


def _needs_force(destination: Destination) -> bool:
    if not destination.is_folder:
        return os.path.lexists(destination.location)
    return os.path.isdir(destination.location) and bool(os.listdir(destination.location))


def _unpacking_place(destination: Destination, source: arguments.PathLike) -> Path:
    destination.check((), [Path(source)])  # Unpacking is slow, so it should not be in vain.
    return destination.workspace.folder()


def _space_needed(plan: Plan, files: _Files) -> int:
    scratch = scratch_needed(output.expression for output in plan.outputs)
    weights = sum(shard.nbytes for shard in files.shards)
    return weights + sum(map(len, files.small.values())) + scratch


def _write(
    planned: Planned,
    files: _Files,
    destination: Destination,
    budget: Budget,
    progress: Progress | None,
) -> None:
    """Write every file under a temporary name, then put them all in place."""
    catalog, scratch = planned.catalog, destination.workspace.folder
    total = sum(shard.tensor_bytes for shard in files.shards)
    engine = Engine([catalog], budget, scratch, total=total, progress=progress)
    staged = scratch() / "staged"
    staged.mkdir()
    for shard in files.shards:
        with staged_shard(staged / shard.name, shard, destination.path) as file:
            engine.run(_jobs(shard, file))
    for name, content in files.small.items():
        stage_side_file(staged / name, content, destination.path)
    engine.finish()
    destination.install(staged, files.ours)


def _jobs(shard: Shard, sink: Sink) -> Iterator[Job]:
    offset = len(shard.header)
    for output in shard.outputs:
        yield Job(output.expression, sink, offset)
        offset += output.expression.nbytes


def _report(planned: Planned, *, output: str, files: list[str], dry_run: bool) -> Report:
    catalog, plan = planned.catalog, planned.plan
    return Report(
        source=catalog.label,
        format=catalog.format,
        recipe=plan.recipe.name,
        output=output,
        files=files,
        nbytes=sum(out.expression.nbytes for out in plan.outputs),
        dry_run=dry_run,
        tensors=[Written(out.name, out.sources, out.dtype.name, out.shape) for out in plan.outputs],
        dropped=[Dropped(name, reason) for name, reason in plan.dropped.items()],
        notices=plan.notices,
        steps=[_step(out) for out in plan.outputs] if dry_run else [],
    )


def _step(output: Output) -> Step:
    tensors = sources(output.expression)
    return Step(
        target=output.name,
        inputs=[Input(tensor.name, tensor.shape, tensor.aliases) for tensor in tensors],
        rule=output.origin,
        operations=operations(output),
    )
