"""The patterns that rules match names with, and the templates that they write names from.

Matching carries the set of reachable positions from token to token, so it takes time in
proportion to the name's length times the pattern's. No pattern can make it backtrack for ever.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lightconv.text import did_you_mean, quote

Tables = Mapping[str, Mapping[str, str]]
Captures = tuple[str, ...]
"""The text that each placeholder of a pattern took, in order."""

_PIECE = re.compile(r"(\{\{|\}\}|\{[^{}]*\}|\*\*?|[{}])")
_DIGITS = re.compile(r"[0-9]{1,18}(?![0-9])")
_RANGE = re.compile(r"([0-9]{1,9})\.\.([0-9]{1,9})?")
_FIELD = re.compile(r"(\w+)(?:(:dots)|(?:\*([0-9]{1,9}))?([+-][0-9]{1,9})?)")


class Invalid(Exception):
    """Something in a recipe makes no sense. Whoever catches it knows where."""


class Wildcard(NamedTuple):
    name: str
    crosses_slashes: bool
    shortest: int


class Number(NamedTuple):
    name: str
    first: int | None = None
    """None for `int`, which takes any digits."""
    last: int | None = None
    width: int = 1

    def admits(self, digits: str) -> bool:
        if self.first is None:
            return True
        value = int(digits)
        in_range = self.first <= value and (self.last is None or value <= self.last)
        return in_range and digits == f"{value:0{self.width}}"


class Choice(NamedTuple):
    name: str
    table: str | None
    words: Sequence[str] = ()

    def options(self, tables: Tables) -> Iterable[str]:
        return tables[self.table] if self.table else self.words


Placeholder = Wildcard | Number | Choice


class Pattern:
    def __init__(self, text: str, table_names: Iterable[str] = ()) -> None:
        self.text = text
        self.tokens = [
            piece if is_literal else _placeholder(piece, table_names)
            for piece, is_literal in _pieces(text)
        ]
        self.placeholders = [token for token in self.tokens if not isinstance(token, str)]
        names = [token.name for token in self.placeholders if token.name]
        if len(set(names)) < len(names):
            raise Invalid(f"{quote(text)} uses a placeholder's name twice.")
        self.head = self.tokens[0] if self.tokens and isinstance(self.tokens[0], str) else ""
        self._tail = self.tokens[-1] if self.tokens and isinstance(self.tokens[-1], str) else ""
        literals = (token for token in self.tokens if isinstance(token, str))
        self._longest = max(literals, key=len, default="")

    def match(self, name: str, tables: Tables) -> Captures | None:
        if not self.placeholders:
            return () if name == self.head else None
        if not (self._longest in name and name.endswith(self._tail)):
            return None
        steps = self._walk(name, tables)
        return self._captures(name, steps, len(name)) if len(name) in steps[-1] else None

    def match_starts(self, name: str, tables: Tables) -> Iterable[tuple[int, Captures]]:
        """Each way to match the start of `name`, longest first, with where it ends."""
        if not self.placeholders:
            return [(len(self.head), ())] if name.startswith(self.head) else []
        steps = self._walk(name, tables) if self._longest in name else [{}]
        return ((end, self._captures(name, steps, end)) for end in sorted(steps[-1], reverse=True))

    def any_in(self, names: Iterable[str], tables: Tables) -> bool:
        longest = self._longest
        return any(self.match(name, tables) is not None for name in names if longest in name)

    def spell(self, captures: Captures) -> str:
        taken = iter(captures)
        return "".join(token if isinstance(token, str) else next(taken) for token in self.tokens)

    def _walk(self, name: str, tables: Tables) -> list[dict[int, int]]:
        """For each token, the positions it can end at, each with where it then began."""
        steps = [{0: 0}]
        for token in self.tokens:
            ends: dict[int, int] = {}
            # Later starts claim an end first, so earlier placeholders take all that they can.
            for start in sorted(steps[-1], reverse=True):
                for end in _ends(token, name, start, tables):
                    if end in ends and isinstance(token, Wildcard):
                        break
                    ends.setdefault(end, start)
            steps.append(ends)
            if not ends:
                break
        return steps

    def _captures(self, name: str, steps: list[dict[int, int]], end: int) -> Captures:
        found = []
        for token, step in zip(reversed(self.tokens), reversed(steps), strict=False):
            start = step[end]
            if not isinstance(token, str):
                found.append(name[start:end])
            end = start
        return tuple(reversed(found))


def _ends(token: str | Placeholder, name: str, start: int, tables: Tables) -> Iterable[int]:
    if isinstance(token, str):
        return [start + len(token)] if name.startswith(token, start) else []
    if isinstance(token, Wildcard):
        slash = -1 if token.crosses_slashes else name.find("/", start)
        return range(start + token.shortest, (len(name) if slash < 0 else slash) + 1)
    if isinstance(token, Number):
        digits = _DIGITS.match(name, start)
        return [digits.end()] if digits and token.admits(digits[0]) else []
    return [start + len(word) for word in token.options(tables) if name.startswith(word, start)]


def _pieces(text: str) -> Iterator[tuple[str, bool]]:
    """Literal runs and placeholders in turn, each with whether it is literal."""
    literal = ""
    for piece in _PIECE.split(text):
        if piece in ("{", "}"):
            raise Invalid(
                f"{quote(text)} has an unpaired brace. Double a brace to mean it literally."
            )
        if piece in ("{{", "}}"):
            literal += piece[0]
        elif piece.startswith(("{", "*")):
            if literal:
                yield literal, True
            literal = ""
            yield piece, False
        else:
            literal += piece
    if literal:
        yield literal, True


def _placeholder(piece: str, table_names: Iterable[str]) -> Placeholder:
    if piece in ("*", "**"):
        return Wildcard("", piece == "**", shortest=0)
    name, colon, kind = piece[1:-1].partition(":")
    if name and not name.isidentifier():
        raise Invalid(f"{quote(piece)} is not a placeholder, such as {{x}} or {{n:int}}.")
    if not colon or kind == "**":
        return Wildcard(name, kind == "**", shortest=1)
    if kind == "int":
        return Number(name)
    if bounds := _RANGE.fullmatch(kind):
        return Number(name, int(bounds[1]), int(bounds[2]) if bounds[2] else None, len(bounds[1]))
    if "|" in kind:
        return Choice(name, None, kind.split("|"))
    if kind not in table_names:
        hint = did_you_mean(kind, ["int", *table_names])
        raise Invalid(f"{quote(piece)} names no table, and is not int, **, a range or a|b.{hint}")
    return Choice(name, kind)


class _Field(NamedTuple):
    position: int
    placeholder: Placeholder
    dots: bool
    factor: int
    addend: int

    def render(self, captures: Captures, tables: Tables) -> str:
        text, source = captures[self.position], self.placeholder
        if isinstance(source, Number):
            value = int(text) * self.factor + self.addend
            if value < 0:
                raise Invalid(f"{{{source.name}}} is {text}, which gives the index {value}.")
            return str(value)
        if isinstance(source, Choice) and source.table:
            text = tables[source.table][text]
        return text.replace("/", ".") if self.dots else text


class Template:
    """A target's name. `{n*2+1}` is parsed as two integers; nothing is evaluated."""

    def __init__(self, text: str, pattern: Pattern) -> None:
        if text != text.strip():
            raise Invalid(f"{quote(text)} begins or ends with a space.")
        self._parts = [
            piece if is_literal else _field(piece, pattern) for piece, is_literal in _pieces(text)
        ]

    def render(self, captures: Captures, tables: Tables) -> str:
        return "".join(
            part if isinstance(part, str) else part.render(captures, tables) for part in self._parts
        )


def _field(piece: str, pattern: Pattern) -> _Field:
    parsed = _FIELD.fullmatch(piece[1:-1].replace(" ", ""))
    if not parsed:
        raise Invalid(
            f"{quote(piece)} cannot stand in a target. Write {{x}}, {{x:dots}}, {{n-1}} or "
            "{n*2+1}; to reuse what ** matched, name it: {rest:**}."
        )
    name, dots, factor, addend = parsed.groups()
    names = [placeholder.name for placeholder in pattern.placeholders]
    if name not in names:
        raise Invalid(f"`match` has no placeholder {quote(name)}.{did_you_mean(name, names)}")
    position = names.index(name)
    placeholder = pattern.placeholders[position]
    if (factor or addend) and not isinstance(placeholder, Number):
        raise Invalid(f"{quote(piece)} needs a number: write {{{name}:int}} in `match`.")
    return _Field(position, placeholder, bool(dots), int(factor or 1), int(addend or 0))
