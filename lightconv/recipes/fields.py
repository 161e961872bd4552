"""Typed access to one table of a recipe file, with errors that give the line."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, TypeVar, cast

from lightconv.core import limits
from lightconv.core.layout import Shape
from lightconv.core.text import did_you_mean, quote
from lightconv.errors import RecipeError
from lightconv.recipes.pattern import Invalid

Value = TypeVar("Value")

_KINDS = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}
_KINDS |= {list: "a list", dict: "a table"}

_BEFORE_KEY = re.compile(r"(?:[^#]*[\s\[{,.])?[\"']?")
_AFTER_KEY = re.compile(r"[\"']?\s*[=\].]")
_INLINE_TABLE = re.compile(r"[^#]*?(?:^|[\[,])\s*\{")


class Fields:
    """tomllib keeps no positions, so a line is found by looking for its key from `start` on."""

    def __init__(
        self, data: dict[str, Any], lines: Sequence[str], file: str, what: str = "", start: int = 0
    ) -> None:
        self._data = data
        self._lines = lines
        self._file = file
        self._what = what
        self._start = start

    def __contains__(self, key: str) -> bool:
        return key in self._data

    def __iter__(self) -> Iterator[str]:
        return iter(self._data)

    def where(self, key: str | None = None) -> str:
        line = self._line_of(key, self._start) if key else self._start
        return ", ".join(filter(None, [self._file, self._what, f"line {line + 1}"]))

    def error(self, problem: str, key: str | None = None) -> RecipeError:
        return RecipeError(f"{self.where(key)}: {problem}")

    def allow(self, *keys: str) -> Fields:
        for key in self._data:
            if key not in keys:
                hint = did_you_mean(key, keys) or f" The keys here are {', '.join(keys)}."
                raise self.error(f"unknown key {quote(key)}.{hint}", key)
        return self

    def get(self, key: str, kind: type[Value]) -> Value | None:
        value: Any = self._data.get(key)
        # The exact type, because to isinstance `true` is a whole number.
        if value is None or type(value) is kind or (kind is float and type(value) is int):
            return cast("Value | None", value)
        raise self.error(f"{quote(key)} must be {_KINDS[kind]}.", key)

    def raw(self, key: str) -> object:
        """The value of a key that takes several types."""
        return self._data[key]

    def inner(self, data: dict[str, Any]) -> Fields:
        """A table that lies within this one, and whose errors give this one's line."""
        return Fields(data, (), self._file, self._what, self._start)

    def need(self, key: str, kind: type[Value]) -> Value:
        value = self.get(key, kind)
        if value is None:
            raise self.error(f"the key {quote(key)} is missing.")
        return value

    def items(self, key: str, kind: type[Value]) -> list[Value]:
        values = self.get(key, list) or []
        if not all(type(value) is kind for value in values):
            raise self.error(f"each item of {quote(key)} must be {_KINDS[kind]}.", key)
        return values

    def sizes(self, key: str, least: int) -> Shape:
        sizes = tuple(self.items(key, int))
        limits.RANK.check(len(sizes), self.where(key))
        if any(size < least for size in sizes):
            raise self.error(f"{quote(key)} cannot hold a number below {least}.", key)
        limits.ELEMENTS.check(abs(prod(filter(None, sizes))), self.where(key))
        return sizes

    def parsed(self, key: str, parse: Callable[[str], Value]) -> Value:
        """An absent key is parsed as empty text."""
        try:
            return parse(self.get(key, str) or "")
        except Invalid as problem:
            raise self.error(str(problem), key) from None

    def table(self, key: str) -> Fields:
        start = self._line_of(key, self._start) if key in self else self._start
        return Fields(self.get(key, dict) or {}, self._lines, self._file, self._what, start)

    def tables(self, key: str, what: str | None = None) -> Iterator[Fields]:
        """Those of an array, in either of TOML's forms. With `what`, they are numbered."""
        members = self.items(key, dict)
        if not members:
            return
        opening = self._line_of(key, self._start)
        has_headers = bool(self._lines) and self._lines[opening].lstrip().startswith("[[")
        line = opening - 1
        for number, data in enumerate(members, 1):
            if has_headers:
                header = re.compile(rf"\s*\[\[.*{re.escape(key)}\W*\]\]")
                line = self._find(header.match, line + 1, line)
            else:
                line = self._find(_INLINE_TABLE.match, line + 1, line, within=50)
            label = f"{what} {number}" if what else self._what
            yield Fields(data, self._lines, self._file, label, max(line, opening))

    def _line_of(self, key: str, start: int) -> int:
        return self._find(partial(_has_key, key), start, start)

    def _find(
        self, fits: Callable[[str], object], start: int, otherwise: int, within: int | None = None
    ) -> int:
        end = len(self._lines) if within is None else min(len(self._lines), start + within)
        return next((at for at in range(start, end) if fits(self._lines[at])), otherwise)


def _has_key(key: str, line: str) -> bool:
    """Whether `key` stands in `line` as a key. A pattern for each key would be slow to compile."""
    start = line.find(key)
    while start >= 0:
        if _AFTER_KEY.match(line, start + len(key)) and _BEFORE_KEY.fullmatch(line, 0, start):
            return True
        start = line.find(key, start + 1)
    return False
