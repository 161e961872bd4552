"""`lightconv.verify`: check a source's checksums, and that an output is what it converts to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lightconv.api import arguments, metadata
from lightconv.api.pipeline import load_recipe, plan_source
from lightconv.api.reading import read_safetensors, read_source
from lightconv.api.reports import Verification
from lightconv.core import expression
from lightconv.core.catalog import Catalog
from lightconv.core.folding import abridged
from lightconv.core.text import count, listing, printable, quote
from lightconv.engine.comparison import TensorComparison
from lightconv.engine.job import Budget
from lightconv.engine.schedule import Engine
from lightconv.errors import Difference, MismatchError, PlanError, UsageError
from lightconv.plan.build import Plan
from lightconv.plan.settings import Settings
from lightconv.recipes.mapper import Output
from lightconv.recipes.model import Recipe
from lightconv.version import VERSION
from lightconv.writer.workspace import Workspace


def verify(
    source: arguments.PathLike,
    output: arguments.PathLike | None = None,
    *,
    recipe: arguments.PathLike | None = None,
    options: arguments.OptionValues | None = None,
    ema: bool | None = None,
    include: arguments.Globs | None = None,
    exclude: arguments.Globs | None = None,
    unmatched: str | None = None,
    dtype: str | None = None,
    dequantize: bool | None = None,
    allow_doubts: bool | None = None,
    max_memory: int | str | None = None,
    threads: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Verification:
    """Check every checksum of `source`; with `output`, compare every tensor bit for bit.

    The recipe and settings come from the output's metadata, and a keyword that is not None
    overrides them. Raises `MismatchError`, whose `differences` name each tensor that is wrong.
    """
    target = None if output is None else arguments.path(output, "OUTPUT")
    budget = Budget.of(*arguments.resources(max_memory, threads))
    given = {
        "ema": ema,
        "include": include,
        "exclude": exclude,
        "unmatched": unmatched,
        "dtype": dtype,
        "dequantize": dequantize,
        "allow_doubts": allow_doubts,
    }
    overrides = {key: value for key, value in given.items() if value is not None}
    if target is None and (overrides or recipe or options):
        raise UsageError("a recipe and its settings describe an OUTPUT, and none was given.")

    workspace = Workspace(target.parent if target else None, or_cache=True)
    with arguments.system_errors(), workspace:
        stored = plan = None
        if target is None:
            _, catalog = read_source(source, workspace.folder)
            catalog.require_whole()
        else:
            stored = read_safetensors(target, workspace.folder)
            stored.require_whole()
            chosen, settings = _how_it_was_made(stored, recipe, options, overrides)
            with _as_mismatch(stored):
                planned = plan_source(source, chosen, settings, workspace.folder)
            catalog, plan = planned.catalog, planned.plan
        pairs, differences = _pair(plan, stored) if plan and stored else ([], [])
        # Comparing a tensor checks it too.
        read = {entry.name for out, _ in pairs for entry in expression.sources(out.expression)}
        rest = [
            tensor
            for name, tensor in catalog.tensors.items()
            if name not in read and not tensor.dtype.packed_bits  # Those are only ever listed.
        ]
        total = sum(tensor.nbytes for tensor in rest) + sum(out.nbytes for out, _ in pairs)
        engine = Engine([catalog], budget, workspace.folder, total=total, progress=progress)
        engine.run(comparison.job for _, comparison in pairs)
        engine.check(rest)
        engine.finish()

    notices = list(catalog.notices)
    if not catalog.has_checksums:
        notices.append(f"{catalog.label} has no checksums, so damage to its values cannot be seen.")
    differences += _value_differences(pairs)
    if differences and stored and plan:
        lines = [f"{difference.name}: {difference.problem}" for difference in differences]
        listed = listing(abridged(lines))
        raise MismatchError(
            f"{stored.label} is not what {catalog.label} converts to with the recipe "
            f"{quote(plan.recipe.name)}, in {count(len(lines), 'tensor')}:{listed}\n"
            + " ".join([_advice(stored), *notices]),
            differences,
        )
    return Verification(
        catalog.label,
        catalog.format,
        catalog.has_checksums,
        len(catalog.tensors),
        str(target) if target else None,
        plan.recipe.name if plan else None,
        len(pairs),
        notices,
    )


def _advice(stored: Catalog) -> str:
    version = stored.metadata.get("lightconv.version", VERSION)
    advice = "Convert again, or pass the settings that it was made with."
    if version == VERSION:
        return advice
    return f"It was written by lightconv {printable(version)}, and this is {VERSION}. {advice}"


@contextmanager
def _as_mismatch(stored: Catalog) -> Iterator[None]:
    """An earlier version's output is a mismatch if this version refuses to make it."""
    try:
        yield
    except PlanError as refusal:
        if not metadata.is_earlier(stored):
            raise
        raise MismatchError(
            f"{stored.label} cannot be made again. {_advice(stored)}\n{refusal}"
        ) from None


def _how_it_was_made(
    stored: Catalog,
    recipe: arguments.PathLike | None,
    options: arguments.OptionValues | None,
    overrides: Mapping[str, Any],
) -> tuple[Recipe | None, Settings]:
    """The recipe and settings in an output's metadata, with the caller's in their place."""
    chosen = (
        metadata.recipe(stored.metadata, stored.label) if recipe is None else load_recipe(recipe)
    )
    settings = metadata.settings(stored.metadata, stored.label)
    if metadata.is_earlier(stored):
        settings = metadata.migrated(settings, stored, chosen)
    kept = {k: v for k, v in settings.options.items() if chosen is None or k in chosen.options}
    given = Settings().overridden(options=options).options
    return chosen, settings.overridden(**overrides, options={**kept, **given})


def _pair(
    plan: Plan, stored: Catalog
) -> tuple[list[tuple[Output, TensorComparison]], list[Difference]]:
    """The tensors whose values can be compared, and what is wrong with the others."""
    pairs, differences = [], []
    outputs = plan.outputs
    if metadata.is_earlier(stored):
        outputs = list(filter(metadata.was_written_earlier, outputs))
    for output in outputs:
        found = stored.tensors.get(output.name)
        if found is None:
            differences.append(Difference(output.name, "missing from the output"))
        elif (found.dtype, found.shape) != (output.dtype, output.shape):
            problem = (
                f"is {found.dtype.name} {list(found.shape)}, "
                f"should be {output.dtype.name} {list(output.shape)}"
            )
            differences.append(Difference(output.name, problem))
        else:
            pairs.append((output, TensorComparison(output.expression, expression.stored(found))))
    planned = {output.name for output in outputs}
    extra = [name for name in stored.tensors if name not in planned]
    return pairs, differences + [Difference(name, "extra in the output") for name in extra]


def _value_differences(pairs: list[tuple[Output, TensorComparison]]) -> Iterator[Difference]:
    for output, found in pairs:
        if found.differing:
            values = count(found.differing, "differing value")
            problem = f"{values}, largest difference {found.largest:.6g}"
            yield Difference(output.name, problem, found.largest)
