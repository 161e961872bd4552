"""What a command is: the flags that it declares, some of them shared, and what it gives back.

These are named tuples because importing `dataclasses` would make `--help` a fifth slower.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from lightconv.cli.console import Progress
from lightconv.core.text import quote
from lightconv.errors import UsageError

SOURCE_HELP = "a model's file, folder, archive or URL, or a checkpoint's prefix"

Arguments = dict[str, Any]
"""What the user typed, under the names of the API's keywords. Flags not given are absent."""


class Flags:
    """The arguments of one command, as they are declared."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._parser = parser
        self.names = ["--help"]
        self.paths: list[argparse.Action] = []
        """The arguments that a shell should complete with the names of files."""

    def path(self, name: str, help: str, *, optional: bool = False) -> None:
        """Add a positional argument."""
        count: dict[str, Any] = {"nargs": "?"} if optional else {}
        self.paths.append(self._parser.add_argument(name, metavar=name.upper(), help=help, **count))

    def add(self, *names: str, help: str, is_path: bool = False, **settings: Any) -> None:
        """Add a flag. One that is not given is left out, so that the API's own default applies."""
        action = self._parser.add_argument(*names, help=help, default=argparse.SUPPRESS, **settings)
        self.names += names
        if is_path:
            self.paths.append(action)

    def switch(self, name: str, help: str, *, negatable: bool = False) -> None:
        action = argparse.BooleanOptionalAction if negatable else "store_true"
        self.add(name, help=help, action=action)

    def filters(self) -> None:
        self.add("--include", help="only these names; repeatable", metavar="GLOB", action="append")
        self.add("--exclude", help="not these names; repeatable", metavar="GLOB", action="append")

    def ema(self, *, negatable: bool = False) -> None:
        self.switch("--ema", "take moving averages for their variables", negatable=negatable)

    def dtype(self) -> None:
        self.add("--dtype", help="cast floating-point tensors", metavar="float32|float16|bfloat16")

    def source_settings(self, *, negatable: bool = False) -> None:
        """The flags that choose a source's tensors and values, before any recipe sees them."""
        self.ema(negatable=negatable)
        self.switch("--dequantize", "turn quantized weights into float32", negatable=negatable)
        self.filters()

    def settings(self, *, negatable: bool = False) -> None:
        """Every flag that affects the tensors of an output."""
        self.add(
            "--recipe",
            help="a built-in recipe or a TOML file (default: auto)",
            metavar="NAME|FILE",
            is_path=True,
        )
        self.add(
            "--option",
            help="an option of the recipe; repeatable",
            metavar="KEY=VALUE",
            dest="options",
            action=_AddOption,
        )
        self.source_settings(negatable=negatable)
        self.add(
            "--unmatched",
            help="for tensors that no rule covers (default: error)",
            metavar="error|keep|drop",
        )
        self.switch("--allow-doubts", "follow rules that are still marked `doubt`")
        self.dtype()

    def resources(self) -> None:
        self.add("--max-memory", help="tensor data held at once (default: 32MiB)", metavar="SIZE")
        self.add(
            "--threads",
            help="workers (default: the usable cores, as memory allows)",
            metavar="N",
            type=int,
        )


class _AddOption(argparse.Action):
    """Gathers each KEY=VALUE into one dict."""

    def __call__(
        self, parser: object, parsed: argparse.Namespace, pair: Any, flag: str | None = None
    ) -> None:
        key, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"--option takes KEY=VALUE, not {quote(pair)}.")
        options = vars(parsed).setdefault(self.dest, {})
        if options.setdefault(key, value) != value:
            raise UsageError(f"--option {quote(key)} is given twice. Join its values with commas.")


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
