"""The names that a rule makes from what its pattern took: its targets, and its operands."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from lightconv.core.text import did_you_mean, quote
from lightconv.recipes import arithmetic
from lightconv.recipes.pattern import Captures, Pattern
from lightconv.recipes.placeholders import Choice, Invalid, Literal, Number, Tables, split

_EXAMPLES = (
    "Write {x}, {x:dots}, {n-1}, {n*2+1}, {n//2} or {n%2}; to reuse what ** matched, name it: "
    "{rest:**}."
)
_NUMBER_STYLES = {"int": Number(""), "_int": Number("", is_suffix=True)}
_STYLES = ("", "dots", "value", *_NUMBER_STYLES)


class Template:
    """A parsed `to` or operand. Raises Invalid if `text` is not one.

    An operand `names_source`, so it spells what was taken as the source does: `{n}` keeps its
    leading zeros, and `{x}` is a table's key. In a target they are a plain number and the value.
    """

    def __init__(self, text: str, pattern: Pattern, *, names_source: bool = False) -> None:
        if text != text.strip() and not names_source:
            raise Invalid(f"{quote(text)} begins or ends with a space. If it should, write {{ }}.")
        self._parts = [
            piece if isinstance(piece, Literal) else _parse_field(piece, pattern, names_source)
            for piece in split(text)
        ]

    def render(self, captures: Captures, tables: Tables) -> str:
        """The name. Raises Invalid if an index comes out negative."""
        name = ""
        for part in self._parts:
            name += part.text if isinstance(part, Literal) else part.render(captures, tables)
        return name


@dataclass(frozen=True, kw_only=True)
class _Text:
    """Braces that stand for what one placeholder took, or for its value in a `table`."""

    position: int
    table: str | None = None
    dots: bool = False

    def render(self, captures: Captures, tables: Tables) -> str:
        text = captures[self.position]
        if self.table:
            text = tables[self.table][text]
        return text.replace("/", ".") if self.dots else text


@dataclass(frozen=True, kw_only=True)
class _Index:
    """Braces that stand for a number which is worked out from placeholders."""

    formula: arithmetic.Formula
    positions: Mapping[str, int]
    """Where in the pattern each of the formula's placeholders is."""
    style: Number
    keeps_zeros: bool

    def render(self, captures: Captures, tables: Tables) -> str:
        taken = {name: captures[position] for name, position in self.positions.items()}
        numbers = {name: Number.read(text) for name, text in taken.items()}
        index = arithmetic.value(self.formula, numbers)
        if index < 0:
            given = " and ".join(f"{{{name}}} is {number}" for name, number in numbers.items())
            raise Invalid(f"{given}, which gives the index {index}.")
        first = next(iter(taken.values()))
        if self.keeps_zeros and first.startswith("0"):
            return replace(self.style, width=len(first)).spell(index)
        return self.style.spell(index)


def _parse_field(piece: str, pattern: Pattern, names_source: bool) -> _Text | _Index:
    text, _, style = piece[1:-1].replace(" ", "").partition(":")
    try:
        formula = arithmetic.parse(text)
    except Invalid as problem:
        raise Invalid(f"{quote(piece)} cannot stand in a target: {problem}. {_EXAMPLES}") from None
    positions = {name: _position(name, pattern) for name in arithmetic.names(formula)}
    if not positions or style not in _STYLES:
        raise Invalid(f"{quote(piece)} cannot stand in a target. {_EXAMPLES}")

    if isinstance(formula, str) and style not in _NUMBER_STYLES:
        position = positions[formula]
        placeholder = pattern.placeholders[position]
        table = placeholder.table if isinstance(placeholder, Choice) else None
        if style == "value" and table is None:
            raise Invalid(f"{quote(piece)} needs a table: write {{{formula}:TABLE}} in `match`.")
        if names_source and style != "value":
            return _Text(position=position, dots=style == "dots")
        if not isinstance(placeholder, Number):
            return _Text(position=position, table=table, dots=style == "dots")

    numbers = [_number(pattern, position, piece) for position in positions.values()]
    follows_source = names_source and style not in _NUMBER_STYLES
    return _Index(
        formula=formula,
        positions=positions,
        style=numbers[0] if follows_source else _NUMBER_STYLES.get(style, Number("")),
        keeps_zeros=follows_source,
    )


def _position(name: str, pattern: Pattern) -> int:
    names = [placeholder.name for placeholder in pattern.placeholders]
    if name not in names:
        raise Invalid(f"`match` has no placeholder {quote(name)}.{did_you_mean(name, names)}")
    return names.index(name)


def _number(pattern: Pattern, position: int, piece: str) -> Number:
    placeholder = pattern.placeholders[position]
    if not isinstance(placeholder, Number):
        name = placeholder.name
        raise Invalid(f"{quote(piece)} needs a number: write {{{name}:int}} in `match`.")
    return placeholder
