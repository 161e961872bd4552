"""`lightconv convert`, which is also the short form."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator

import lightconv
from lightconv.cli.command import Arguments, Command, Result
from lightconv.cli.console import Progress
from lightconv.cli.flags import SOURCE_HELP, Flags
from lightconv.cli.table import table
from lightconv.core.folding import fold
from lightconv.core.text import byte_size, count

_LONGEST_EXAMPLE = 48


def _declare(flags: Flags) -> None:
    flags.path("source", SOURCE_HELP)
    flags.path("output", "a .safetensors file or a folder; a dry run needs none", optional=True)
    flags.settings()
    flags.add(
        "--like",
        help="require the names and shapes of this safetensors or PyTorch model",
        metavar="PATH",
        is_path=True,
    )
    flags.add("--max-shard-size", help="for a folder (default: 5GB)", metavar="SIZE")
    flags.resources()
    flags.switch("--dry-run", "print the plan, and move no tensor data")
    flags.switch("--force", "replace an existing OUTPUT")


def _run(arguments: Arguments, progress: Progress) -> Result:
    started = time.perf_counter()
    report = lightconv.convert(**arguments, progress=progress)
    seconds = time.perf_counter() - started
    summary = [
        ("source", f"{report.source} ({report.format})"),
        ("recipe", report.recipe),
        _outcome(report, seconds),
        *_dropped(report),
    ]
    details = _plan(report) if report.dry_run else ()
    return Result(data=report, details=details, summary=table(summary), notices=report.notices)


def _outcome(report: lightconv.Report, seconds: float) -> tuple[str, str]:
    contents = f"{count(len(report.tensors), 'tensor')}, {byte_size(report.nbytes)}"
    if len(report.files) > 1:
        contents += f", {count(len(report.files), 'file')}"
    if report.output:
        contents = f"{report.output}: {contents}"
    if report.dry_run:
        return "would write", contents
    return "wrote", f"{contents}, in {seconds:.1f} s"


def _dropped(report: lightconv.Report) -> Iterator[tuple[str, str]]:
    """A row for each reason, with an example."""
    if not report.dropped:
        yield "dropped", "nothing"
    for number, (reason, names) in enumerate(_by_reason(report).items()):
        example = names[0]
        if len(example) > _LONGEST_EXAMPLE:
            example = example[: _LONGEST_EXAMPLE - len("...")] + "..."
        elif len(names) > 1:
            example += ", ..."
        yield "" if number else "dropped", f"{len(names):,} x {reason} ({example})"


def _by_reason(report: lightconv.Report) -> dict[str, list[str]]:
    names = defaultdict(list)
    for dropped in report.dropped:
        names[dropped.reason].append(dropped.source)
    return names


def _plan(report: lightconv.Report) -> Iterator[str]:
    from lightconv.cli.steps import step_rows  # Not needed for --help.

    yield from table(step_rows(report))
    yield from table(
        ("dropped", pattern, f"({reason})")
        for reason, names in _by_reason(report).items()
        for pattern in fold(names)
    )
    yield ""


COMMAND = Command(
    name="convert",
    summary="write a model as safetensors; the word `convert` can be left out",
    examples=[
        ("ckpt-150000 model.safetensors", "a known family is told from its names"),
        ("model.h5 model.safetensors --recipe torch", "any model, in PyTorch's names and layouts"),
        ("uncased_L-12_H-768_A-12.zip bert/", "a folder for transformers' from_pretrained"),
        ("ckpt-150000 --recipe my.toml --dry-run", "see what each rule does, and write nothing"),
    ],
    declare=_declare,
    run=_run,
)
