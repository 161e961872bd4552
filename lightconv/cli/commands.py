"""What each command does, and how its result reads."""

from __future__ import annotations

import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import lightconv
from lightconv.api.spelling import keeping_flags
from lightconv.cli import arguments, console
from lightconv.core.text import byte_size, count, printable

_WIDEST_COLUMN = 90


class Result(NamedTuple):
    data: object
    """For --json."""
    details: Iterable[str] = ()
    """What was asked for, which --quiet does not hide."""
    summary: Iterable[str] = ()
    notices: Sequence[str] = ()


@keeping_flags()
def run(parsed: Namespace) -> None:
    flags = vars(parsed)
    command, as_json, quiet = (
        flags.pop("command"),
        flags.pop("json", False),
        flags.pop("quiet", False),
    )
    if "option" in flags:
        flags["options"] = arguments.options(flags.pop("option"))
    if command in ("convert", "verify"):
        with console.progress_bar(wanted=not quiet) as progress:
            result = (_convert if command == "convert" else _verify)(**flags, progress=progress)
    else:
        result = _inspect(**flags) if command == "inspect" else _recipes(**flags)
    if as_json:
        console.show_json(result.data)
    else:
        console.show([*result.details, *(() if quiet else result.summary)])
    if not quiet:
        console.notify(result.notices)


def _convert(**flags: Any) -> Result:
    started = time.perf_counter()
    report = lightconv.convert(**flags)
    seconds = time.perf_counter() - started
    files = f", {count(len(report.files), 'file')}" if len(report.files) > 1 else ""
    contents = f"{count(len(report.tensors), 'tensor')}, {byte_size(report.nbytes)}{files}"
    rows = [
        ("source", f"{report.source} ({report.format})"),
        ("recipe", report.recipe),
        ("would write", f"{report.output}: {contents}" if report.output else contents)
        if report.dry_run
        else ("wrote", f"{report.output}: {contents}, in {seconds:.1f} s"),
    ]
    reasons: dict[str, list[str]] = defaultdict(list)
    for dropped in report.dropped:
        reasons[dropped.reason].append(dropped.source)
    for number, (reason, names) in enumerate(reasons.items()):
        example = names[0] if len(names[0]) <= 48 else f"{names[0][:45]}..."
        more = ", ..." if len(names) > 1 and example == names[0] else ""
        rows.append(("" if number else "dropped", f"{len(names):,} x {reason} ({example}{more})"))
    if not reasons:
        rows.append(("dropped", "nothing"))
    return Result(report, _plan(report) if report.dry_run else (), _table(rows), report.notices)


def _plan(report: lightconv.Report) -> Iterator[str]:
    yield from _table(
        [
            (
                one.target,
                one.dtype,
                str(list(one.shape)),
                f"<- {', '.join(one.sources) or 'constant'}",
            )
            for one in report.tensors
        ]
    )
    yield from _table([("dropped", one.source, f"({one.reason})") for one in report.dropped])
    yield ""


def _verify(**flags: Any) -> Result:
    result = lightconv.verify(**flags)
    outcome = "all checksums match" if result.has_checksums else "well formed"
    rows = [
        ("source", f"{result.source} ({result.format})"),
        ("checked", f"{count(result.checked, 'tensor')}: {outcome}"),
    ]
    if result.output:
        same = f"{count(result.compared, 'tensor')} identical"
        rows.append(("output", f"{result.output}: {same} (recipe {result.recipe})"))
    return Result(result, (), _table(rows), result.notices)


def _inspect(source: str) -> Result:
    with lightconv.open(source, listing_only=True) as checkpoint:
        tensors, recipe = list(checkpoint.values()), checkpoint.recipe
    data = {
        "source": checkpoint.source,
        "format": checkpoint.format,
        "recipe": recipe,
        "tensors": [{"name": t.name, "dtype": t.dtype, "shape": t.shape} for t in tensors],
        "notices": checkpoint.notices,
    }
    size = byte_size(sum(tensor.nbytes for tensor in tensors))
    summary = [
        ("source", f"{checkpoint.source} ({checkpoint.format})"),
        ("holds", f"{count(len(tensors), 'tensor')}, {size}"),
        ("recipe", recipe or "no family fits; try raw, weights or torch"),
    ]
    listing = _table((t.name, t.dtype, str(list(t.shape))) for t in tensors)
    return Result(data, listing, ["", *_table(summary)], checkpoint.notices)


def _recipes(name: str | None) -> Result:
    if name is None:
        recipes = lightconv.list_recipes()
        return Result({"recipes": recipes}, _table((one.name, one.description) for one in recipes))
    recipe = lightconv.describe_recipe(name)
    # With the explanation as comments, the whole of it can be saved as a recipe file.
    about = [f"{recipe.name}: {recipe.description}", "", *recipe.notes.splitlines(), ""]
    about += [f"--option {key}=...  {help}" for key, help in recipe.options.items()] or [
        "No options."
    ]
    comments = [f"# {line}".rstrip() for line in about]
    return Result(recipe, [*comments, "", *recipe.text.expandtabs(4).splitlines()])


def _table(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(_WIDEST_COLUMN, max(map(len, column))) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
