"""Messages are written with flags, and a Python caller reads them with keywords.

Pass --force.                    Pass force=True.
--recipe bert --option a=1       recipe="bert", options={"a": "1"}
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import ParamSpec, TypeVar

from lightconv.errors import LightconvError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_reader_types_flags = ContextVar("reader_types_flags", default=False)

_SWITCHES = ("ema", "force", "dry-run", "dequantize", "allow-doubts")
_WITH_A_VALUE = ("recipe", "unmatched", "dtype", "include", "exclude", "like", "option", "threads")
_AMOUNTS = ("max-memory", "max-shard-size", "atol", "rtol")
_CHOICES = ("error", "keep", "drop", "float32", "float16", "bfloat16")

_NAMES = "|".join((*_SWITCHES, *_WITH_A_VALUE, *_AMOUNTS))
_PAIR = r"[\w.-]+=(?:\.\.\.|[^\s;)]*[^\s.,;:)])"
_QUOTED = r"(?<!\w)'[^'\n]*'|`[^`\n]*`"


@cache
def _flag_pattern() -> str:
    """A flag's name and its value. After a flag, other words are prose, as in "--exclude them"."""
    from lightconv.families import library  # It is slow to import, and `inspect` does without.

    known_values = "|".join((*library.names(), *_CHOICES))
    value = rf"'[^'\n]*'|{_PAIR}|(?:\d+|{known_values})(?![\w-])"
    return rf"--({_NAMES})(?![\w-])(?: ({value}))?"


@contextmanager
def keeping_flags() -> Iterator[None]:
    """Leave messages as they are written, for the command line."""
    token = _reader_types_flags.set(True)
    try:
        yield
    finally:
        _reader_types_flags.reset(token)


def respell(message: str) -> str:
    """Return `message` as the present caller should read it."""
    if _reader_types_flags.get() or "--" not in message:
        return message
    flag = _flag_pattern()
    # Quoted text is matched too, so that a file's name or a command in backticks is left alone.
    return re.sub(rf"{_QUOTED}|(?<![^\s(]){flag}(?: {flag})*", _as_keywords, message)


def respelling_errors(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wrap a public function so that the errors which it raises are respelt."""

    @wraps(function)
    def wrapper(*positional: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return function(*positional, **keywords)
        except LightconvError as error:
            error.args = (respell(str(error)),)
            raise

    return wrapper


def _as_keywords(found: re.Match[str]) -> str:
    if not found[0].startswith("--"):
        return found[0]
    keywords = []
    options = {}
    for flag, value in re.findall(_flag_pattern(), found[0]):
        if flag == "option" and "=" in value:
            key, _, setting = value.strip("'").partition("=")
            options[key] = setting
        else:
            keywords.append(_keyword(flag, value))
    if options:
        keywords.append(f"options={json.dumps(options, ensure_ascii=False)}")
    return ", ".join(keywords)


def _keyword(flag: str, value: str) -> str:
    name = "options" if flag == "option" else flag.replace("-", "_")
    if flag in _SWITCHES:
        return f"{name}=True {value}".rstrip()
    if not value:
        return f"`{name}`"
    if value.isdigit() or value.startswith("'"):
        return f"{name}={value}"
    return f'{name}="{value}"'
