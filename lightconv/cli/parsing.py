"""From the words that the user typed to a command and its arguments."""

from __future__ import annotations

import argparse
import glob
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from lightconv.cli import console
from lightconv.cli.command import Arguments, Command, Flags
from lightconv.cli.commands import COMMANDS, CONVERT
from lightconv.cli.console import table
from lightconv.core.text import did_you_mean, nearest, printable, quote
from lightconv.errors import UsageError
from lightconv.version import VERSION

_DESCRIPTION = "Convert TensorFlow, JAX and PyTorch weights to safetensors, without any framework."
_USAGE = "lightconv SOURCE OUTPUT [flags]\n       lightconv COMMAND ..."
_BEFORE_THE_COMMAND = ("--json", "--quiet")


class Request(NamedTuple):
    """One command line, parsed."""

    command: Command
    arguments: Arguments
    as_json: bool
    quiet: bool


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(**settings, allow_abbrev=False, formatter_class=formatter)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{printable(message)}. See `{self.prog} --help`.")

    def _print_message(self, message: str, file: object = None) -> None:
        console.show(message.splitlines())  # Help and the version survive a closed pipe too.


def parse(words: Sequence[str]) -> Request:
    """Raises UsageError for words that make no command. `--help` and the like print and exit."""
    others = [word for word in words if word not in _BEFORE_THE_COMMAND]
    first = others[0] if others else ""
    if first not in COMMANDS:
        _refuse_misspelt_command(first)
        return _parse_short_form(words)
    command = COMMANDS[first]
    rest = list(words)
    rest.remove(first)
    parser = _Parser(
        prog=f"lightconv {command.name}", description=command.summary, epilog=_examples(command)
    )
    return _parse_with(parser, command, rest)


def _parse_short_form(words: Sequence[str]) -> Request:
    commands = table((f"  {name}", command.summary) for name, command in COMMANDS.items())
    epilog = "\n".join([_examples(CONVERT), "", "commands, each with its own --help:", *commands])
    parser = _Parser(prog="lightconv", usage=_USAGE, description=_DESCRIPTION, epilog=epilog)
    return _parse_with(parser, CONVERT, words)


def _parse_with(parser: _Parser, command: Command, words: Sequence[str]) -> Request:
    flags = _declare(parser, command)
    parsed, unknown = parser.parse_known_intermixed_args(words)
    if unknown:
        is_flag = unknown[0].startswith("-")
        hint = did_you_mean(unknown[0].partition("=")[0], flags.names) if is_flag else ""
        surplus = quote(unknown[0])
        raise UsageError(f"unexpected argument {surplus}.{hint} See `{parser.prog} --help`.")
    arguments = vars(parsed)
    as_json = arguments.pop("json", False)
    quiet = arguments.pop("quiet", False)
    return Request(command=command, arguments=arguments, as_json=as_json, quiet=quiet)


def _declare(parser: argparse.ArgumentParser, command: Command) -> Flags:
    flags = Flags(parser)
    command.declare(flags)
    flags.switch("--json", "print one JSON object, and nothing else, on stdout")
    flags.switch("--quiet", "print no progress, notices or summary")
    flags.add(
        "--version", help="print the version", action="version", version=f"lightconv {VERSION}"
    )
    if parser.prog == "lightconv":
        flags.add(
            "--completion",
            help="print the script that completes commands in this shell",
            choices=("bash", "zsh", "tcsh"),
            action=_PrintCompletion,
        )
    return flags


def _examples(command: Command) -> str:
    lines = ["examples:"]
    for words, purpose in command.examples:
        lines += [f"  lightconv {words}", f"      {purpose}"]
    return "\n".join(lines)


def _refuse_misspelt_command(word: str) -> None:
    if not word.isalpha() or _may_be_a_source(word):
        return
    if close := nearest(word, COMMANDS):
        raise UsageError(
            f"there is no command or source {quote(word)}. Did you mean {quote(close)}?"
        )


def _may_be_a_source(word: str) -> bool:
    """Whether `word` names a file or folder, or is the prefix of a checkpoint's files."""
    files_of_prefix = (f"{glob.escape(word)}{end}" for end in (".index", "-?????-of-?????"))
    return os.path.lexists(word) or any(map(glob.glob, files_of_prefix))


class _PrintCompletion(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, parsed: object, shell: Any, flag: str | None = None
    ) -> None:
        console.show(_completion_script(shell).expandtabs().splitlines())
        parser.exit()


def _completion_script(shell: str) -> str:
    """shtab wants the commands as subparsers, which the short form rules out for parsing."""
    import shtab  # It takes 40 ms, and nothing else needs it.

    parser = argparse.ArgumentParser(prog="lightconv")
    verbs = parser.add_subparsers()
    paths = _declare(parser, CONVERT).paths
    for name, command in COMMANDS.items():
        paths += _declare(verbs.add_parser(name, help=command.summary), command).paths
    for action in paths:
        vars(action)["complete"] = shtab.FILE
    script = shtab.complete(parser, shell)
    if shell == "bash":  # Where nothing else fits, as in the short form, offer files.
        script += "\ncompopt -o default lightconv"
    return script
