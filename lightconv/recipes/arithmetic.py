"""Whole-number arithmetic in a target, such as `(n-1)//2`. It is parsed here, and never run."""

from __future__ import annotations

import operator
import re
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from lightconv.recipes.placeholders import Invalid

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


@dataclass(frozen=True)
class Calculation:
    """One operator with its two sides."""

    symbol: str
    left: Formula
    right: Formula


Formula = int | str | Calculation
"""A number, the name of a placeholder, or a calculation."""


def parse(text: str) -> Formula:
    """Operators bind as in Python. Raises Invalid, with a clause, if `text` is no formula."""
    tokens = deque(_TOKEN.findall(text))
    if len(tokens) > _MOST_TOKENS:
        raise Invalid("it is too long")
    formula = _sum(tokens)
    if tokens:
        raise Invalid("the operators are +, -, *, // and %")
    return formula


def names(formula: Formula) -> list[str]:
    """The placeholders that it mentions, from left to right."""
    if isinstance(formula, Calculation):
        return [*names(formula.left), *names(formula.right)]
    return [formula] if isinstance(formula, str) else []


def value(formula: Formula, numbers: Mapping[str, int]) -> int:
    """The result, given the number that each placeholder took."""
    if isinstance(formula, Calculation):
        calculate = _OPERATORS[formula.symbol]
        return calculate(value(formula.left, numbers), value(formula.right, numbers))
    return numbers[formula] if isinstance(formula, str) else formula


def _sum(tokens: deque[str]) -> Formula:
    formula = _product(tokens)
    while tokens and tokens[0] in ("+", "-"):
        symbol = tokens.popleft()
        formula = Calculation(symbol, formula, _product(tokens))
    return formula


def _product(tokens: deque[str]) -> Formula:
    formula = _factor(tokens)
    while tokens and tokens[0] in ("*", "//", "%"):
        symbol = tokens.popleft()
        right = _factor(tokens)
        if symbol != "*" and (not isinstance(right, int) or right == 0):
            raise Invalid(f"{symbol} must be followed by a number above zero")
        formula = Calculation(symbol, formula, right)
    return formula


def _factor(tokens: deque[str]) -> Formula:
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
