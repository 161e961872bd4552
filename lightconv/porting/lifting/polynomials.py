"""Sums of products, in which two spellings of one formula come out the same."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping

Monomial = frozenset[tuple[Hashable, int]]
"""Unknowns, each with its exponent."""

_ONE: Monomial = frozenset()
_MOST_TERMS, _LARGEST = 16, 1e30
_TOLERANCE = 4e-7
"""As much as a few roundings to float32 make a coefficient differ."""


class Polynomial:
    """It takes part in arithmetic as a number does. A result that is too large is a new unknown."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Monomial, float]) -> None:
        kept = {monomial: factor for monomial, factor in terms.items() if factor}
        is_modest = len(kept) <= _MOST_TERMS and all(abs(one) < _LARGEST for one in kept.values())
        self.terms: Mapping[Monomial, float] = kept if is_modest else unknown().terms

    @property
    def number(self) -> float | None:
        """None if it has unknowns."""
        return self.terms.get(_ONE, 0) if self.terms.keys() <= {_ONE} else None

    @property
    def unknowns(self) -> set[Hashable]:
        return {name for monomial in self.terms for name, _ in monomial}

    def is_close(self, other: Polynomial | float) -> bool:
        terms = as_polynomial(other).terms
        return self.terms.keys() == terms.keys() and all(
            math.isclose(factor, terms[monomial], rel_tol=_TOLERANCE)
            for monomial, factor in self.terms.items()
        )

    def reciprocal(self) -> Polynomial | None:
        """None unless it is a single product."""
        if len(self.terms) != 1:
            return None
        ((monomial, factor),) = self.terms.items()
        return Polynomial({frozenset((name, -power) for name, power in monomial): 1 / factor})

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Polynomial | int | float) and self.terms == as_polynomial(other).terms
        )

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __add__(self, other: Polynomial | float) -> Polynomial:
        terms = dict(self.terms)
        for monomial, factor in as_polynomial(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Polynomial(terms)

    def __mul__(self, other: Polynomial | float) -> Polynomial:
        terms: dict[Monomial, float] = {}
        for monomial, factor in self.terms.items():
            for rival, further in as_polynomial(other).terms.items():
                product = _product(monomial, rival)
                terms[product] = terms.get(product, 0) + factor * further
        return Polynomial(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Polynomial:
        return self * -1

    def __sub__(self, other: Polynomial | float) -> Polynomial:
        return self + -other

    def __rsub__(self, other: float) -> Polynomial:
        return -self + other

    def __floordiv__(self, other: Polynomial | float) -> Polynomial:
        """For whole numbers. It is a new unknown unless it surely leaves no remainder."""
        divisor = as_polynomial(other)
        if (inverse := divisor.reciprocal()) is None:
            return unknown()
        terms = (self * inverse).terms
        quotient = Polynomial({monomial: round(factor) for monomial, factor in terms.items()})
        is_whole = all(power > 0 for monomial in terms for _, power in monomial)
        return quotient if is_whole and quotient * divisor == self else unknown()

    def __mod__(self, other: Polynomial | float) -> Polynomial:
        return unknown()

    __rfloordiv__ = __rmod__ = __mod__


def unknown(name: Hashable = None) -> Polynomial:
    """Without a name, it equals no other."""
    return Polynomial({frozenset([(object() if name is None else name, 1)]): 1})


def as_polynomial(number: Polynomial | float) -> Polynomial:
    return number if isinstance(number, Polynomial) else Polynomial({_ONE: number})


def _product(one: Monomial, other: Monomial) -> Monomial:
    if not (one and other):
        return one or other
    powers = Counter(dict(one))
    powers.update(dict(other))
    return frozenset((name, power) for name, power in powers.items() if power)
