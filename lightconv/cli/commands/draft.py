"""`lightconv draft`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import lightconv
from lightconv.cli.command import SOURCE_HELP, Arguments, Command, Flags, Result
from lightconv.cli.console import Progress, table
from lightconv.core.folding import fold
from lightconv.core.text import count, examples

if TYPE_CHECKING:
    from lightconv import Draft


def _declare(flags: Flags) -> None:
    flags.path("source", SOURCE_HELP)
    flags.add(
        "--like",
        help="the weights of the model to fill: a PyTorch or safetensors file, or a folder",
        metavar="TARGET",
        is_path=True,
    )
    flags.add(
        "-o", "--output", help="write here, and not to stdout", metavar="FILE.toml", is_path=True
    )
    flags.switch("--force", "replace an existing file")
    flags.source_settings()


def _run(arguments: Arguments, progress: Progress) -> Result:
    draft = lightconv.draft(**arguments)
    rows = list(_account(draft, is_skeleton="like" not in arguments))
    if "output" in arguments:
        summary = table([("wrote", arguments["output"]), *rows])
        return Result(data=draft, summary=summary, notices=draft.notices)
    # Stdout holds the recipe alone, so that it can be redirected.
    account = [f"{label.capitalize()}: {text}." for label, text in rows]
    lines = draft.recipe.removesuffix("\n").split("\n")
    return Result(data=draft, details=lines, notices=[*account, *draft.notices])


def _account(draft: Draft, *, is_skeleton: bool) -> Iterator[tuple[str, str]]:
    yield "rules", f"{draft.rules:,}, of which {draft.doubtful_rules:,} marked `doubt`"
    if not is_skeleton:
        unsure = sum(not pair.sure for pair in draft.pairs)
        yield "filled", f"{count(len(draft.pairs), 'tensor')}, of which {unsure:,} in doubt"
    if draft.unpaired_targets:
        yield "unfilled", _some(draft.unpaired_targets)
    if draft.unpaired_sources:
        yield "dropped", _some(draft.unpaired_sources)


def _some(names: list[str]) -> str:
    return f"{count(len(names), 'tensor')}: {examples(fold(names))}"


COMMAND = Command(
    name="draft",
    summary="write a recipe that fills a PyTorch model",
    examples=[
        ("draft ckpt-150000 --like model.pt -o my.toml", "work out the mapping, and mark doubts"),
        ("draft ckpt-150000", "print a skeleton to fill in"),
    ],
    declare=_declare,
    run=_run,
)
