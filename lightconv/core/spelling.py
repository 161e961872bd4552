"""How a message spells a setting: as a flag for the command line, and else as a keyword.

flag("force", True)         --force           force=True
flag("recipe", "bert")      --recipe bert     recipe="bert"
flag("max_memory")          --max-memory      `max_memory`
option(scope="q/")          --option scope=q/    options={"scope": "q/"}
"""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from lightconv.core.text import examples, printable, quote

_IN_RECIPE = re.compile(r"--option (\w+)=([\w-]+)|--exclude '([^']*)'|--ema\b")

# Not a context variable, which the engine's threads would not inherit.
_is_command_line = False


@contextmanager
def for_command_line() -> Iterator[None]:
    """Spell settings as flags meanwhile."""
    global _is_command_line
    before, _is_command_line = _is_command_line, True
    try:
        yield
    finally:
        _is_command_line = before


def flag(keyword: str, value: str | int | None = None) -> str:
    """A setting as the caller would type it. Without a value, only its name."""
    if not _is_command_line:
        return f"`{keyword}`" if value is None else f"{keyword}={_literal(value)}"
    name = "--" + keyword.replace("_", "-")
    return name if value is None or value is True else f"{name} {_word(str(value))}"


def option(**values: object) -> str:
    """Options of a recipe as the caller would type them. Without any, only the setting's name."""
    if not values:
        return flag("option" if _is_command_line else "options")
    if _is_command_line:
        return together(*(flag("option", f"{key}={value}") for key, value in values.items()))
    pairs = [f"{_literal(key)}: {_literal(str(value))}" for key, value in values.items()]
    return "options={" + ", ".join(pairs) + "}"


def globs(keyword: str, texts: Collection[str]) -> str:
    """A repeatable setting with these values, none of which holds a single quote."""
    if _is_command_line:
        return together(*(f"{flag(keyword)} {quote(text)}" for text in texts))
    return f"{keyword}=[{', '.join(map(_literal, texts))}]"


def full_lists() -> str:
    """Where the caller finds the names that an error's message leaves out."""
    return flag("json") if _is_command_line else "the error's `problems`"


def verb(name: str) -> str:
    """One of the commands, or the function that mirrors it."""
    return f"`lightconv {name}`" if _is_command_line else f"`lightconv.{name}`"


def graph_listing() -> str:
    """How the caller lists a source's graph."""
    return "`lightconv inspect SOURCE --graph`" if _is_command_line else "`open(source).graph()`"


def no_such_signature(key: str, known: Sequence[str]) -> str:
    hint = f"Its keys are {examples(known, 20)}." if known else f"Leave out {flag('signature')}."
    return f"the model has no signature {quote(key)}. {hint}"


def together(*settings: str) -> str:
    """Several spelt settings, to be typed in one call."""
    return (" " if _is_command_line else ", ").join(settings)


def from_recipe(text: str) -> str:
    """A recipe's reason or notes. Being data, these name an option, a glob or `ema` by its flag."""

    def spelt(found: re.Match[str]) -> str:
        key, value, glob = found.groups()
        if key:
            return option(**{key: value})
        return flag("ema", True) if glob is None else globs("exclude", [glob])

    return _IN_RECIPE.sub(spelt, text)


def _word(text: str) -> str:
    return printable(shlex.quote(text))


def _literal(value: str | int) -> str:
    return printable(json.dumps(value, ensure_ascii=False) if isinstance(value, str) else value)
