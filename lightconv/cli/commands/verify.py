"""`lightconv verify`."""

from __future__ import annotations

import lightconv
from lightconv.cli.command import SOURCE_HELP, Arguments, Command, Flags, Result
from lightconv.cli.console import Progress, table
from lightconv.core.text import count


def _declare(flags: Flags) -> None:
    flags.path("source", SOURCE_HELP)
    flags.path("output", "its metadata gives the settings, and flags override them", optional=True)
    flags.settings(negatable=True)
    flags.resources()


def _run(arguments: Arguments, progress: Progress) -> Result:
    result = lightconv.verify(**arguments, progress=progress)
    outcome = "all checksums match" if result.has_checksums else "well formed"
    rows = [
        ("source", f"{result.source} ({result.format})"),
        ("checked", f"{count(result.checked, 'tensor')}: {outcome}"),
    ]
    if result.output:
        same = f"{count(result.compared, 'tensor')} identical"
        recipe = str(result.recipe).removeprefix("the recipe ")  # A custom one is "in OUTPUT".
        rows.append(("output", f"{result.output}: {same} (recipe {recipe})"))
    return Result(data=result, summary=table(rows), notices=result.notices)


COMMAND = Command(
    name="verify",
    summary="check a source's checksums, and compare an output with it",
    examples=[
        ("verify ckpt-150000", "is this download intact?"),
        ("verify ckpt-150000 model.safetensors", "is this output what the source converts to?"),
        ("verify ckpt-150000 theirs.safetensors --recipe torch", "check another tool's result"),
    ],
    declare=_declare,
    run=_run,
)
