"""The commands and their flags."""

from __future__ import annotations

import argparse
import glob
import os
from collections.abc import Sequence
from typing import Any, NoReturn

from lightconv.cli import console
from lightconv.core.text import did_you_mean, nearest, printable, quote
from lightconv.errors import UsageError
from lightconv.version import VERSION

_COMMANDS = {
    "convert": "write a checkpoint as safetensors; the word `convert` can be left out",
    "inspect": "list the tensors, and name the recipe that fits",
    "verify": "check a source's checksums, and compare an output with it",
    "recipes": "list the recipes, or print one",
}
_USAGE = """lightconv SOURCE OUTPUT [flags]
       lightconv inspect SOURCE [--json]
       lightconv verify SOURCE [OUTPUT] [flags]
       lightconv recipes [NAME]"""
_DESCRIPTION = "Convert TensorFlow and Caffe2 checkpoints to safetensors, without either framework."
_SOURCE = "a checkpoint's prefix, folder, archive or any of its files; a frozen graph; a pickle"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{printable(message)}. See `{self.prog} --help`.")

    def _print_message(self, message: str, file: object = None) -> None:
        console.show(message.splitlines())  # Help and the version survive a closed pipe too.


def parse(words: Sequence[str]) -> argparse.Namespace:
    position = next((at for at, word in enumerate(words) if word not in ("--json", "--quiet")), 0)
    command = words[position] if words and words[position] in _COMMANDS else None
    if command:
        words = [*words[:position], *words[position + 1 :]]
        parser = _Parser(f"lightconv {command}", description=_COMMANDS[command], allow_abbrev=False)
    else:
        _refuse_misspelt_command(words[position] if words else "")
        others = "; ".join(f"{name}: {_COMMANDS[name]}" for name in list(_COMMANDS)[1:])
        epilog = f"Other commands, each with its own --help. {others}."
        parser = _Parser("lightconv", _USAGE, _DESCRIPTION, epilog, allow_abbrev=False)
    command = command or "convert"
    flags = _declare(parser, command)
    parsed, unknown = parser.parse_known_intermixed_args(words)
    if unknown:
        hint = (
            did_you_mean(unknown[0].partition("=")[0], flags) if unknown[0].startswith("-") else ""
        )
        raise UsageError(
            f"unexpected argument {quote(unknown[0])}.{hint} See `{parser.prog} --help`."
        )
    if command == "convert" and parsed.output is None and "dry_run" not in parsed:
        parser.error("the following arguments are required: OUTPUT")
    parsed.command = command
    return parsed


def _refuse_misspelt_command(word: str) -> None:
    if not word.isalpha() or _may_be_a_source(word):
        return
    if close := nearest(word, _COMMANDS):
        raise UsageError(
            f"there is no command or source {quote(word)}. Did you mean {quote(close)}?"
        )


def _may_be_a_source(word: str) -> bool:
    """Whether `word` names a file or folder here, or is the prefix of a checkpoint's files."""
    return os.path.lexists(word) or bool(glob.glob(f"{glob.escape(word)}[.-]*"))


def _declare(parser: _Parser, command: str) -> list[str]:
    """Add the command's arguments, and return the names of its flags."""
    flags = ["--help"]

    def flag(name: str, help: str, **settings: Any) -> None:
        # A flag that is not given is left out, so that the API's own default applies.
        parser.add_argument(name, help=help, default=argparse.SUPPRESS, **settings)
        flags.append(name)

    if command == "recipes":
        parser.add_argument("name", metavar="NAME", nargs="?", help="a built-in recipe, or a file")
    else:
        parser.add_argument("source", metavar="SOURCE", help=_SOURCE)
    if command == "convert":
        parser.add_argument(
            "output",
            metavar="OUTPUT",
            nargs="?",
            help="a .safetensors file, or a folder; a dry run needs none",
        )
    if command == "verify":
        parser.add_argument(
            "output", metavar="OUTPUT", nargs="?", help="flags override its metadata"
        )
    if command in ("convert", "verify"):
        switch = "store_true" if command == "convert" else argparse.BooleanOptionalAction
        flag("--recipe", "a built-in recipe or a TOML file (default: auto)", metavar="NAME|FILE")
        flag(
            "--option", "an option of the recipe; repeatable", metavar="KEY=VALUE", action="append"
        )
        flag("--ema", "write the moving averages in place of their variables", action=switch)
        flag("--include", "only these source names; repeatable", metavar="GLOB", action="append")
        flag("--exclude", "not these source names; repeatable", metavar="GLOB", action="append")
        flag(
            "--unmatched",
            "for tensors that no rule covers (default: error)",
            metavar="error|keep|drop",
        )
        flag("--dtype", "cast floating-point tensors", metavar="float32|float16|bfloat16")
        flag("--max-memory", "tensor data held at once (default: 48MiB)", metavar="SIZE")
        flag(
            "--threads",
            "workers (default: the usable cores, as memory allows)",
            metavar="N",
            type=int,
        )
    if command == "convert":
        flag(
            "--like",
            "require the names and shapes of this safetensors file or folder",
            metavar="PATH",
        )
        flag("--max-shard-size", "for a folder (default: 5GB)", metavar="SIZE")
        flag("--dry-run", "print the plan, and move no tensor data", action="store_true")
        flag("--force", "replace an existing OUTPUT", action="store_true")
    flag("--json", "print one JSON object, and nothing else, on stdout", action="store_true")
    flag("--quiet", "print no progress, notices or summary", action="store_true")
    flag("--version", "print the version", action="version", version=f"lightconv {VERSION}")
    return flags


def options(pairs: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"--option takes KEY=VALUE, not {quote(pair)}.")
        if found.setdefault(key, value) != value:
            raise UsageError(f"--option {quote(key)} is given twice. Join its values with commas.")
    return found
