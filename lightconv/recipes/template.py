"""The names that a rule makes from what its pattern took: its targets, and its operands."""

from __future__ import annotations

import operator
import re
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from lightconv.core.text import did_you_mean, quote
from lightconv.recipes.pattern import (
    Captures,
    Choice,
    Invalid,
    Literal,
    Number,
    Pattern,
    Tables,
    split,
)

_EXAMPLES = (
    "Write {x}, {x:dots}, {n-1}, {n*2+1}, {n//2} or {n%2}; to reuse what ** matched, name it: "
    "{rest:**}."
)
_NUMBER_STYLES = {"int": Number(""), "_int": Number("", is_suffix=True)}
_STYLES = ("", "dots", "value", *_NUMBER_STYLES)

_TOKEN = re.compile(r"\w+|//|\S")
_NUMBER = re.compile(r"[0-9]{1,9}")
_MOST_TOKENS = 64
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}


class Template:
    """A parsed `to` or operand. Raises Invalid if `text` is not one.

    An operand `names_source`, so it writes what was taken as the source does: `{n}` keeps its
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
class _TextField:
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
class _IndexField:
    """Braces that stand for a number which is worked out from placeholders."""

    formula: _Formula
    positions: Mapping[str, int]
    """Where in the pattern each of the formula's placeholders is."""
    style: Number
    keeps_zeros: bool

    def render(self, captures: Captures, tables: Tables) -> str:
        taken = {name: captures[position] for name, position in self.positions.items()}
        numbers = {name: Number.read(text) for name, text in taken.items()}
        index = _value_of(self.formula, numbers)
        if index < 0:
            given = " and ".join(f"{{{name}}} is {number}" for name, number in numbers.items())
            raise Invalid(f"{given}, which gives the index {index}.")
        first = next(iter(taken.values()))
        if self.keeps_zeros and first.startswith("0"):
            return replace(self.style, width=len(first)).write(index)
        return self.style.write(index)


def _parse_field(piece: str, pattern: Pattern, names_source: bool) -> _TextField | _IndexField:
    text, _, style = piece[1:-1].replace(" ", "").partition(":")
    try:
        formula = _parse_formula(text)
    except Invalid as problem:
        raise Invalid(f"{quote(piece)} cannot stand in a target: {problem}. {_EXAMPLES}") from None
    positions = {name: _position(name, pattern) for name in _names_in(formula)}
    if not positions or style not in _STYLES:
        raise Invalid(f"{quote(piece)} cannot stand in a target. {_EXAMPLES}")

    if isinstance(formula, str) and style not in _NUMBER_STYLES:
        position = positions[formula]
        placeholder = pattern.placeholders[position]
        table = placeholder.table if isinstance(placeholder, Choice) else None
        if style == "value" and table is None:
            raise Invalid(f"{quote(piece)} needs a table: write {{{formula}:TABLE}} in `match`.")
        if names_source and style != "value":
            return _TextField(position=position, dots=style == "dots")
        if not isinstance(placeholder, Number):
            return _TextField(position=position, table=table, dots=style == "dots")

    numbers = [_number(pattern, position, piece) for position in positions.values()]
    follows_source = names_source and style not in _NUMBER_STYLES
    return _IndexField(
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


@dataclass(frozen=True)
class _Calculation:
    """One operator with its two sides."""

    symbol: str
    left: _Formula
    right: _Formula


_Formula = int | str | _Calculation
"""A number, the name of a placeholder, or a calculation."""


def _parse_formula(text: str) -> _Formula:
    """Whole-number arithmetic such as `(n-1)//2`, in which operators bind as in Python.

    It is never run as code. Raises Invalid, with a clause, if `text` is no formula.
    """
    tokens = deque(_TOKEN.findall(text))
    if len(tokens) > _MOST_TOKENS:
        raise Invalid("it is too long")
    formula = _sum(tokens)
    if tokens:
        raise Invalid("the operators are +, -, *, // and %")
    return formula


def _names_in(formula: _Formula) -> list[str]:
    """The placeholders that it mentions, from left to right."""
    if isinstance(formula, _Calculation):
        return [*_names_in(formula.left), *_names_in(formula.right)]
    return [formula] if isinstance(formula, str) else []


def _value_of(formula: _Formula, numbers: Mapping[str, int]) -> int:
    """The result, given the number that each placeholder took."""
    if isinstance(formula, _Calculation):
        calculate = _OPERATORS[formula.symbol]
        return calculate(_value_of(formula.left, numbers), _value_of(formula.right, numbers))
    return numbers[formula] if isinstance(formula, str) else formula


def _sum(tokens: deque[str]) -> _Formula:
    formula = _product(tokens)
    while tokens and tokens[0] in ("+", "-"):
        symbol = tokens.popleft()
        formula = _Calculation(symbol, formula, _product(tokens))
    return formula


def _product(tokens: deque[str]) -> _Formula:
    formula = _factor(tokens)
    while tokens and tokens[0] in ("*", "//", "%"):
        symbol = tokens.popleft()
        right = _factor(tokens)
        if symbol != "*" and (not isinstance(right, int) or right == 0):
            raise Invalid(f"{symbol} must be followed by a number above zero")
        formula = _Calculation(symbol, formula, right)
    return formula


def _factor(tokens: deque[str]) -> _Formula:
    token = tokens.popleft() if tokens else ""
    if _NUMBER.fullmatch(token):
        return int(token)
    if token.isidentifier():
        return token
    if token != "(":
        raise Invalid("a placeholder's name or a number is missing")
    formula = _sum(tokens)
    if not tokens or tokens.popleft() != ")":
        raise Invalid("a parenthesis is not closed")
    return formula
