"""The patterns that rules match names with, their placeholders, and the simpler globs."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from lightconv.core.text import did_you_mean, quote

Tables = Mapping[str, Mapping[str, str]]

_PIECE = re.compile(r"(\{\{|\}\}|\{[^{}]*\}|\*\*?|[{}])")
_ESCAPED = re.compile(r"\{[*\s]\}")
"""A star or a space that stands for itself."""
_DIGITS = re.compile(r"[0-9]{1,18}(?![0-9])")
_SUFFIX = re.compile(f"_{_DIGITS.pattern}")
_RANGE = re.compile(r"([0-9]{1,9})\.\.([0-9]{1,9})?")


Captures = tuple[str, ...]
"""The text that each placeholder of a pattern took, in order."""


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
    """`{n:_int}` or `{n:_0..}`, as TensorFlow numbers its layers: nothing, `_1`, `_2`."""

    def ends(self, name: str, start: int, tables: Tables) -> Iterable[int]:
        found = (_SUFFIX if self.is_suffix else _DIGITS).match(name, start)
        if found:
            return [found.end()] if self._admits(found[0]) else []
        return [start] if self.is_suffix and self._admits("") else []

    def write(self, value: int) -> str:
        """The text that it takes for this number."""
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
        return text == self.write(value)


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

    @cached_property
    def initials(self) -> tuple[str, ...]:
        """The texts of which one begins every match."""
        return ("",) if self.table else tuple({word[:1] for word in self.words})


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


def _parse_placeholder(piece: str, table_names: Collection[str]) -> Placeholder:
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


class Pattern:
    """A parsed `match`. Raises Invalid if `text` is not one."""

    def __init__(self, text: str, table_names: Collection[str] = ()) -> None:
        self.text = text
        self.tokens: list[Token] = [
            piece if isinstance(piece, Literal) else _parse_placeholder(piece, table_names)
            for piece in split(text)
        ]
        self.placeholders = [token for token in self.tokens if not isinstance(token, Literal)]
        self.literals = [token.text for token in self.tokens if isinstance(token, Literal)]
        names = [placeholder.name for placeholder in self.placeholders if placeholder.name]
        if len(set(names)) < len(names):
            raise Invalid(f"{quote(text)} uses a placeholder's name twice.")
        # These rule out most names without a scan.
        self.head = self._literal_at(0)
        self.tail = self._literal_at(-1)
        last = self.tokens[-1] if self.tokens else None
        self.endings = tuple(last.words) if isinstance(last, Choice) and last.words else self.tail
        self.longest_literal = max(self.literals, key=len, default="")

    def _literal_at(self, index: int) -> str:
        token = self.tokens[index] if self.tokens else None
        return token.text if isinstance(token, Literal) else ""

    def match(self, name: str, tables: Tables) -> Captures | None:
        """What the placeholders take if the pattern covers all of `name`, or else None."""
        if not self.placeholders:
            return () if name == self.head else None
        if not (name.startswith(self.head) and name.endswith(self.endings)):
            return None
        scan = Scan(self, name, tables)
        return scan.captures(len(name)) if len(name) in scan.new_ends(0) else None

    def any_in(self, names: Collection[str], tables: Tables) -> bool:
        if not self.placeholders:
            return self.head in names
        literal = self.longest_literal
        return any(self.match(name, tables) is not None for name in names if literal in name)

    def name_for(self, captures: Captures) -> str:
        """The name that gives these captures."""
        if not self.placeholders:
            return self.head
        taken = iter(captures)
        return "".join(
            token.text if isinstance(token, Literal) else next(taken) for token in self.tokens
        )


class Scan:
    """One pattern moving over one name, from any number of starting positions.

    Each token notes every position at which it can end, with the position at which it then began.
    For `{a}_{b}` on `x_y_z`:

        {a}   1 from 0, 2 from 0, ... 5 from 0
        _     4 from 3, 2 from 1
        {b}   5 from 4, 3 from 2, 4 from 2

    Reading back from 5, `b` is `z` and `a` is `x_y`. No token visits a position twice, so all the
    work is in proportion to the name's length times the pattern's.
    """

    def __init__(self, pattern: Pattern, name: str, tables: Tables) -> None:
        self._name = name
        self._tables = tables
        self._trail: list[tuple[Token, dict[int, int]]] = [(token, {}) for token in pattern.tokens]

    def new_ends(self, start: int) -> list[int]:
        """Where a match from `start` can end, last first, without those returned before."""
        positions = [start]
        for token, began_at in self._trail:
            positions = self._advance(token, positions, began_at)
            if not positions:
                break
        return positions

    def _advance(self, token: Token, starts: list[int], began_at: dict[int, int]) -> list[int]:
        if isinstance(token, Choice):  # After a wildcard, every position of the name is a start.
            starts = [start for start in starts if self._name.startswith(token.initials, start)]
        reached = []
        # Later starts claim an end first, so earlier placeholders take all that they can.
        for start in starts:
            for end in token.ends(self._name, start, self._tables):
                if end not in began_at:
                    began_at[end] = start
                    reached.append(end)
                elif isinstance(token, Wildcard):
                    break  # The start that claimed this end claimed all those after it too.
        return sorted(reached, reverse=True)

    def captures(self, end: int) -> Captures:
        """What the placeholders took in the match that stops at `end`."""
        taken = []
        for token, began_at in reversed(self._trail):
            start = began_at[end]
            if not isinstance(token, Literal):
                taken.append(self._name[start:end])
            end = start
        return tuple(reversed(taken))


class Glob:
    """As the command line takes one: only `*` and `?` are special."""

    def __init__(self, text: str) -> None:
        self.text = text
        # Brackets are literal, as Detectron's `_[mask]_fcn1_w` needs.
        self._match = re.compile(fnmatch.translate(text.replace("[", "[[]"))).match

    def matches(self, name: str) -> bool:
        return self._match(name) is not None
