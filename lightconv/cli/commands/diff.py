"""`lightconv diff`."""

from __future__ import annotations

from collections.abc import Iterator

import lightconv
from lightconv.cli.command import SOURCE_HELP, Arguments, Command, Flags, Result
from lightconv.cli.console import Progress, table
from lightconv.core.folding import fold
from lightconv.core.text import count


def _declare(flags: Flags) -> None:
    flags.path("first", SOURCE_HELP)
    flags.path("second", "another, of any format")
    flags.add("--atol", help="the absolute tolerance (default: 0)", metavar="X", type=float)
    flags.add(
        "--rtol", help="the tolerance relative to SECOND (default: 0)", metavar="X", type=float
    )
    flags.filters()
    flags.resources()


def _run(arguments: Arguments, progress: Progress) -> Result:
    result = lightconv.diff(**arguments, progress=progress)
    summary = [
        ("same", count(result.same, "tensor")),
        ("different", f"{len(result.different):,}"),
        ("only in first", f"{len(result.only_in_first):,} ({result.first})"),
        ("only in second", f"{len(result.only_in_second):,} ({result.second})"),
    ]
    if result.not_compared:
        summary.append(("not compared", f"{len(result.not_compared):,}"))
    return Result(
        data=result,
        details=_details(result),
        summary=table(summary),
        notices=result.notices,
        has_failed=result.differs,
    )


def _details(result: lightconv.Diff) -> Iterator[str]:
    yield from table(
        (
            f"~ {change.name}",
            change.reason,
            "" if change.largest is None else f"largest difference {change.largest:.6g}",
            ", ".join(change.aliases),
        )
        for change in result.different
    )
    yield from (f"- {pattern}" for pattern in fold(result.only_in_first))
    yield from (f"+ {pattern}" for pattern in fold(result.only_in_second))
    weights = [value for value in result.not_compared if value.is_weight]
    yield from table((f"? {weight.name}", weight.reason) for weight in weights)
    if result.differs:
        yield ""


COMMAND = Command(
    name="diff",
    summary="compare two sources of any formats; the exit status is 1 if they may differ",
    examples=[
        ("diff pretrained/ finetuned/", "which layers did fine-tuning change?"),
        ("diff full.safetensors half.safetensors --rtol 1e-3", "is the cast within rounding?"),
    ],
    declare=_declare,
    run=_run,
)
