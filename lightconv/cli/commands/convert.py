"""`lightconv convert`, which is also the short form."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import lightconv
from lightconv.cli.command import SOURCE_HELP, Arguments, Command, Flags, Result
from lightconv.cli.console import Progress, table
from lightconv.core.folding import fold, natural_key, split_numbers
from lightconv.core.text import byte_size, count

_LONGEST_EXAMPLE = 48


_LONGEST_UNFOLDED = 100

Row = tuple[str, ...]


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
        *dropped_rows(report),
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


def dropped_rows(report: lightconv.Report) -> Iterator[tuple[str, str]]:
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
    yield from table(_step_rows(report))
    yield from table(
        ("dropped", pattern, f"({reason})")
        for reason, names in _by_reason(report).items()
        for pattern in fold(names)
    )
    yield ""


class _Line(NamedTuple):
    """One output of a dry run."""

    tensor: lightconv.Written
    step: lightconv.Step

    @property
    def names(self) -> list[str]:
        """The target, and then each source's stored name and its layer name, if it has one."""
        names = [self.tensor.target]
        for source in self.step.inputs:
            names += [source.name, *source.aliases[:1]]
        return names

    @property
    def kind(self) -> Hashable:
        """All that the line says, but for the numbers in its names."""
        return self.row(["0".join(split_numbers(name)[0]) for name in self.names])

    def row(self, names: Sequence[str]) -> Row:
        """The cells, with `names` in place of its own."""
        target, *rest = names
        sources = []
        for source in self.step.inputs:
            name = rest.pop(0)
            layer_name = f" ({rest.pop(0)})" if source.aliases else ""
            sources.append(f"{name}{layer_name} {list(source.shape)}")
        return (
            target,
            self.tensor.dtype,
            str(list(self.tensor.shape)),
            f"<- {', '.join(sources) or 'constant'}",
            ", ".join(self.step.operations) or "as stored",
            f"({self.step.rule})" if self.step.rule else "",
        )


def _step_rows(report: lightconv.Report) -> Iterator[Row]:
    """Yield each output with its sources, its operations and its rule, in natural order.

    In a long plan, those that differ only in their numbers share a row:

        layers.{0..11}.weight  float32  [8, 4]  <- layer_{1..12}/kernel [4, 8]  permute [1, 0]
    """
    lines = [_Line(tensor, step) for tensor, step in zip(report.tensors, report.steps, strict=True)]
    lines.sort(key=lambda line: natural_key(line.tensor.target))
    if len(lines) <= _LONGEST_UNFOLDED:
        yield from (line.row(line.names) for line in lines)
        return
    by_kind = defaultdict(list)
    for line in lines:
        by_kind[line.kind].append(line)
    for alike in by_kind.values():
        if patterns := _patterns(alike):
            yield alike[0].row(patterns)
        else:
            yield from (line.row(line.names) for line in alike)


def _patterns(alike: Sequence[_Line]) -> list[str] | None:
    """One pattern for each of the lines' names, or None if that would hide which goes with which.

    Patterns pair up in the order in which they count, so every name must rise with the target.
    """
    patterns = []
    for names in zip(*(line.names for line in alike), strict=True):
        distinct = sorted(set(names), key=natural_key)
        folded = fold(distinct)
        if len(folded) > 1 or (len(distinct) > 1 and distinct != list(names)):
            return None
        patterns += folded
    return patterns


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
