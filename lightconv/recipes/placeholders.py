"""The parts of a pattern, and how its text is split into them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from lightconv.core.text import did_you_mean, quote

Tables = Mapping[str, Mapping[str, str]]

_PIECE = re.compile(r"(\{\{|\}\}|\{[^{}]*\}|\*\*?|[{}])")
_ESCAPED = re.compile(r"\{[*\s]\}")
"""A star or a space that stands for itself."""
_DIGITS = re.compile(r"[0-9]{1,18}(?![0-9])")
_SUFFIX = re.compile(f"_{_DIGITS.pattern}")
_RANGE = re.compile(r"([0-9]{1,9})\.\.([0-9]{1,9})?")


class Invalid(Exception):
    """Something in a recipe makes no sense. Whoever catches it knows where."""


@dataclass(frozen=True)
class Literal:
    """Text that stands for itself."""

    text: str

    def ends(self, name: str, start: int, tables: Tables) -> Iterable[int]:
        """Where this part can end in `name`, if it begins at `start`."""
        return [start + len(self.text)] if name.startswith(self.text, start) else []


@dataclass(frozen=True)
class Wildcard:
    """`*`, `**`, `{x}` or `{x:**}`."""

    name: str
    crosses_slashes: bool
    shortest: int

    def ends(self, name: str, start: int, tables: Tables) -> Iterable[int]:
        slash = -1 if self.crosses_slashes else name.find("/", start)
        last = len(name) if slash < 0 else slash
        return range(start + self.shortest, last + 1)


@dataclass(frozen=True)
class Number:
    """`{n:int}`, which has no `first`, or a range such as `{n:1..13}` or `{n:000..}`."""

    name: str
    first: int | None = None
    last: int | None = None
    width: int = 1
    is_suffix: bool = False
    """`{n:_int}` or `{n:_0..}`, spelt as TensorFlow numbers its layers: nothing, `_1`, `_2`."""

    def ends(self, name: str, start: int, tables: Tables) -> Iterable[int]:
        found = (_SUFFIX if self.is_suffix else _DIGITS).match(name, start)
        if found:
            return [found.end()] if self._admits(found[0]) else []
        return [start] if self.is_suffix and self._admits("") else []

    def spell(self, value: int) -> str:
        digits = f"{value:0{self.width}}"
        if self.is_suffix:
            return f"_{digits}" if value else ""
        return digits

    @staticmethod
    def read(text: str) -> int:
        """The number in the text that such a placeholder took."""
        return int(text.removeprefix("_") or "0")

    def _admits(self, text: str) -> bool:
        if self.first is None:
            return True
        value = self.read(text)
        if value < self.first or (self.last is not None and value > self.last):
            return False
        return text == self.spell(value)


@dataclass(frozen=True)
class Choice:
    """`{x:a|b}`, which has `words`, or `{x:leaf}`, which takes the keys of a `table`."""

    name: str
    table: str | None = None
    words: Collection[str] = ()

    def options(self, tables: Tables) -> Collection[str]:
        return tables[self.table] if self.table else self.words

    def ends(self, name: str, start: int, tables: Tables) -> Iterable[int]:
        options = self.options(tables)
        if len(options) > len(name) - start:
            # There are more options than the name has places to stop, so look those up.
            return [end for end in range(start, len(name) + 1) if name[start:end] in options]
        return [start + len(word) for word in options if name.startswith(word, start)]


Placeholder = Wildcard | Number | Choice
Token = Literal | Placeholder


def split(text: str) -> Iterator[Literal | str]:
    """The literal runs of `text` and, as typed, what stands between them.

    `a{x}{{b` gives `Literal("a")`, `"{x}"` and `Literal("{b")`.
    """
    literal = ""
    for piece in _PIECE.split(text):
        if piece in ("{", "}"):
            raise Invalid(
                f"{quote(text)} has an unpaired brace. Double a brace to mean it literally."
            )
        if piece in ("{{", "}}"):
            literal += piece[0]
        elif _ESCAPED.fullmatch(piece):
            literal += piece[1]
        elif piece.startswith(("{", "*")):
            if literal:
                yield Literal(literal)
            literal = ""
            yield piece
        else:
            literal += piece
    if literal:
        yield Literal(literal)


def parse_placeholder(piece: str, table_names: Collection[str]) -> Placeholder:
    """What a star, two stars or a pair of braces means in `match`. Raises Invalid."""
    if piece in ("*", "**"):
        return Wildcard("", crosses_slashes=piece == "**", shortest=0)
    name, colon, kind = piece[1:-1].partition(":")
    if name and not name.isidentifier():
        raise Invalid(f"{quote(piece)} is not a placeholder, such as {{x}} or {{n:int}}.")
    if not colon or kind == "**":
        return Wildcard(name, crosses_slashes=kind == "**", shortest=1)
    # A table may have a name such as `_int`, which then means the table.
    is_suffix = kind.startswith("_") and kind not in table_names
    numbers = kind[1:] if is_suffix else kind
    if numbers == "int":
        return Number(name, is_suffix=is_suffix)
    if bounds := _RANGE.fullmatch(numbers):
        first, last = bounds.groups()
        end = int(last) if last else None
        return Number(name, first=int(first), last=end, width=len(first), is_suffix=is_suffix)
    if "|" in kind:
        return Choice(name, words=dict.fromkeys(kind.split("|")))
    if kind not in table_names:
        hint = did_you_mean(kind, ["int", *table_names])
        raise Invalid(f"{quote(piece)} names no table, and is not int, **, a range or a|b.{hint}")
    return Choice(name, table=kind)
