"""Finding the formula, as a recipe spells it, that gives one series of numbers from another."""

from __future__ import annotations

from collections.abc import Collection, Iterator

Points = Collection[tuple[int, int]]
"""Numbers of the source's names, each with the number that it must give."""

_LONGEST_PERIOD = 12


def formula_for(points: Points, letter: str) -> str | None:
    """The simplest formula in `letter` that passes through all points, such as `n*2+1`."""
    return next(_formulas(points, letter), None)


def _formulas(points: Points, letter: str) -> Iterator[str]:
    (low, at_low), (high, at_high) = min(points), max(points)
    factor = (at_high - at_low) // max(high - low, 1)
    # Any two points lie on some line, so a steep one needs a third to be believed.
    if factor == 1 or (factor > 1 and len(points) > 2):
        offsets = {value - number * factor for number, value in points}
        if len(offsets) == 1:
            yield _plus(f"{letter}*{factor}" if factor > 1 else letter, *offsets)

    # A counter that runs through several layers of each block gives the block and the place in it.
    for period in range(2, min(len(points) // 2, _LONGEST_PERIOD) + 1):
        for shift in range(period):
            shifted = f"({letter}+{shift})" if shift else letter
            blocks = {value - (number + shift) // period for number, value in points}
            if len(blocks) == 1:
                yield _plus(f"{shifted}//{period}", *blocks)
            places = {value - (number + shift) % period for number, value in points}
            if len(places) == 1:
                yield _plus(f"{shifted}%{period}", *places)


def _plus(term: str, offset: int) -> str:
    return f"{term}{offset:+}" if offset else term
