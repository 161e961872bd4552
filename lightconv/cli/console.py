"""Results to stdout; progress, notices and errors to stderr."""

from __future__ import annotations

import errno
import io
import math
import os
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

from lightconv.core.text import printable
from lightconv.errors import LightconvError, MismatchError, OutputError, PlanError

if TYPE_CHECKING:
    from tqdm import tqdm

Progress = Callable[[int, int], object] | None

_WIDEST_COLUMN = 90
"""One very long name should not push every other row's next column off the screen."""


def set_up_streams() -> None:
    """Have stdout and stderr take any name, and give a file or a pipe the same bytes everywhere."""
    # Windows would use a legacy code page, in which a redirected recipe would not load.
    is_legacy = sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING")
    encoding = "utf-8" if is_legacy else None
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            newline = None if stream.isatty() else "\n"
            stream.reconfigure(encoding=encoding, errors="backslashreplace", newline=newline)


def show(lines: Iterable[str]) -> None:
    try:
        _send(lines, sys.stdout)
    except OSError as error:
        # A reader that has gone, as `head` does, has all that it wants.
        if not _is_closed_pipe(error):
            raise OutputError(f"cannot write to stdout: {error.strerror}.") from error


def show_json(content: object) -> None:
    import json  # These two would cost --help 12 ms.
    from dataclasses import fields

    def as_dict(record: Any) -> dict[str, object]:
        values = {field.name: getattr(record, field.name) for field in fields(record)}
        return {name: finite(it) if isinstance(it, float) else it for name, it in values.items()}

    show([json.dumps(content, default=as_dict)])


def notify(notices: Iterable[str]) -> None:
    with suppress(OSError):
        _send((f"note: {notice}" for notice in notices), sys.stderr)


def fail(
    kind: str, message: str, as_json: bool, details: Mapping[str, object] | None = None
) -> None:
    """Report a failure on stderr, and with `as_json` on stdout too, there with its `details`."""
    with suppress(OSError):
        _send(f"lightconv: error: {message}".split("\n"), sys.stderr)
    if as_json:
        with suppress(OutputError):
            show_json({"error": {"kind": kind, "message": message, **(details or {})}})


def details_of(error: LightconvError) -> dict[str, object]:
    """What an error holds beside its message, for `--json`."""
    if isinstance(error, MismatchError) and error.differences:
        found = [it._replace(largest=finite(it.largest))._asdict() for it in error.differences]
        return {"differences": found}
    if isinstance(error, PlanError) and error.problems:
        return {"problems": error.problems}
    return {}


def finite(number: float | None) -> float | None:
    """JSON has no infinity and no NaN, so they become null."""
    return number if number is not None and math.isfinite(number) else None


def _is_closed_pipe(error: OSError) -> bool:
    """Whether a write failed because its reader has gone."""
    if sys.platform == "win32" and error.errno == errno.EINVAL:
        return True
    return isinstance(error, BrokenPipeError)


def _send(lines: Iterable[str], stream: TextIO | None) -> None:
    if stream is None:
        return
    try:
        stream.writelines(f"{printable(line)}\n" for line in lines)
        stream.flush()
    except OSError:
        # Or Python would try to flush it again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Progress]:
    """Yield a callback that draws a bar on stderr, or None if that is no terminal."""
    if not (wanted and sys.stderr and sys.stderr.isatty()):
        yield None
        return
    with ExitStack() as cleanup:

        @cache
        def bar() -> tqdm[NoReturn]:
            from tqdm import tqdm  # It takes 50 ms, and only moving data needs it.

            # The delay keeps a quick job from flashing a bar.
            opened = tqdm(unit="B", unit_scale=True, unit_divisor=1024, leave=False, delay=0.2)
            return cleanup.enter_context(opened)

        def advance(done: int, total: int) -> None:
            bar().total = total
            bar().update(done - bar().n)

        yield advance


def table(rows: Iterable[Sequence[str]], numeric: Container[int] = ()) -> Iterator[str]:
    """Yield a line for each row. The columns numbered in `numeric` are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(_WIDEST_COLUMN, max(map(len, column))) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = [
            cell.rjust(width) if column in numeric else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        yield "  ".join(padded).rstrip()
