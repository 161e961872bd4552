"""Results to stdout; progress, notices and errors to stderr."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from lightconv.core.text import printable
from lightconv.errors import Difference, OutputError
from lightconv.storage import system


def show(lines: Iterable[str]) -> None:
    try:
        _send(lines, sys.stdout)
    except OSError as error:
        # A reader that has gone, as `head` does, has all that it wants.
        if not system.is_closed_pipe(error):
            raise OutputError(f"cannot write to stdout: {error.strerror}.") from error


def show_json(content: object) -> None:
    import json
    from dataclasses import fields

    def as_dict(record: Any) -> dict[str, object]:
        return {field.name: getattr(record, field.name) for field in fields(record)}

    show([json.dumps(content, default=as_dict)])


def notify(notices: Iterable[str]) -> None:
    with suppress(OSError):
        _send((f"note: {notice}" for notice in notices), sys.stderr)


def fail(kind: str, message: str, as_json: bool, differences: Sequence[Difference] = ()) -> None:
    with suppress(OSError):
        _send(f"lightconv: error: {message}".split("\n"), sys.stderr)
    if as_json:
        error: dict[str, object] = {"kind": kind, "message": message}
        if differences:
            error["differences"] = [_as_json(difference) for difference in differences]
        with suppress(OutputError):
            show_json({"error": error})


def _as_json(difference: Difference) -> dict[str, object]:
    largest = None if difference.largest == math.inf else difference.largest  # JSON has none.
    return {"name": difference.name, "problem": difference.problem, "largest": largest}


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
def progress_bar(wanted: bool) -> Iterator[Callable[[int, int], object] | None]:
    if not (wanted and sys.stderr and sys.stderr.isatty()):
        yield None
        return
    from tqdm import tqdm

    # The delay keeps a quick job from flashing a bar.
    with tqdm(unit="B", unit_scale=True, unit_divisor=1024, leave=False, delay=0.2) as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield advance
