"""What a command is, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lightconv.cli.console import Progress
from lightconv.cli.flags import Flags

Arguments = dict[str, Any]
"""What the user typed, under the names of the API's keywords. Flags not given are absent."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """A command's outcome, in each form that may be asked for."""

    data: object
    """What `--json` prints."""
    details: Iterable[str] = ()
    """The lines that were asked for, which `--quiet` does not hide."""
    summary: Iterable[str] = ()
    notices: Sequence[str] = ()
    has_failed: bool = False


@dataclass(frozen=True, kw_only=True)
class Command:
    """One verb of the command line."""

    name: str
    summary: str
    examples: Sequence[tuple[str, str]]
    """Command lines without the word `lightconv`, each with what it does."""
    declare: Callable[[Flags], None]
    run: Callable[[Arguments, Progress], Result]
