"""What a command is, and what it gives back.

These are named tuples because importing `dataclasses` would make `--help` a fifth slower.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from lightconv.cli.console import Progress
from lightconv.cli.flags import Flags

Arguments = dict[str, Any]
"""What the user typed, under the names of the API's keywords. Flags not given are absent."""


class Result(NamedTuple):
    """A command's outcome, in each form that may be asked for."""

    data: object
    """What `--json` prints."""
    details: Iterable[str] = ()
    """The lines that were asked for, which `--quiet` does not hide."""
    summary: Iterable[str] = ()
    notices: Sequence[str] = ()
    has_failed: bool = False


class Command(NamedTuple):
    """One verb of the command line."""

    name: str
    summary: str
    examples: Sequence[tuple[str, str]]
    """Command lines without the word `lightconv`, each with what it does."""
    declare: Callable[[Flags], None]
    run: Callable[[Arguments, Progress], Result]
