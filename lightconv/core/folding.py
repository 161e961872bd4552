"""Showing many names to a person: in natural order, and with their numbers folded.

blocks_0/bias, blocks_1/bias, blocks_2/bias, blocks_7/bias    blocks_{0..2,7}/bias
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import zip_longest

LONGEST_UNFOLDED = 20

_NUMBER = re.compile(r"([0-9]{1,18})")
_MOST_NUMBERS = 24
"""A name with more numbers than this is shown as it is."""

Numbers = tuple[str, ...]
"""Runs of digits, as they are written."""


def natural_key(name: str) -> list[str | int]:
    """A sort key under which `block_2` comes before `block_10`."""
    pieces = _NUMBER.split(name)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def split_numbers(name: str) -> tuple[tuple[str, ...], Numbers]:
    """Return the text around a name's numbers, and the numbers: `a1_20` is (a, _, ) and (1, 20)."""
    pieces = _NUMBER.split(name, maxsplit=_MOST_NUMBERS)
    return tuple(pieces[::2]), tuple(pieces[1::2])


def fold(names: Iterable[str]) -> list[str]:
    """Return patterns that stand for exactly `names`, in natural order."""
    alike: dict[tuple[str, ...], list[Numbers]] = defaultdict(list)
    for name in sorted(set(names), key=natural_key):
        words, numbers = split_numbers(name)
        alike[words].append(numbers)
    return [
        join_numbers(words, columns) for words, rows in alike.items() for columns in _grids(rows)
    ]


def abridged(messages: Collection[object]) -> list[str]:
    """Return a few one-line messages as they are, and many folded and then cut short."""
    lines = list(map(str, messages))
    if len(lines) > LONGEST_UNFOLDED:
        lines = fold(lines)
    if len(lines) > LONGEST_UNFOLDED:
        lines[LONGEST_UNFOLDED:] = [f"and {len(lines) - LONGEST_UNFOLDED:,} more like these"]
    return lines


def join_numbers(words: Iterable[str], columns: Iterable[Collection[str]]) -> str:
    """Put the numbers that each place takes between the words of `split_numbers`."""
    places = zip_longest(words, map(_as_ranges, columns), fillvalue="")
    return "".join(word + numbers for word, numbers in places)


def _grids(rows: list[Numbers]) -> list[tuple[Numbers, ...]]:
    """Cover `rows` with grids, each of which holds every combination of its columns' values.

    The rows (0, 1), (0, 2), (1, 1), (1, 2), (2, 5) are the grids {0,1} x {1,2} and {2} x {5}.
    """
    if not rows[0]:
        return [()]
    rests: dict[str, list[Numbers]] = defaultdict(list)
    for row in rows:
        rests[row[0]].append(row[1:])
    firsts: dict[tuple[Numbers, ...], list[str]] = defaultdict(list)
    for first, rest in rests.items():
        for grid in _grids(rest):
            firsts[grid].append(first)
    return [(tuple(values), *grid) for grid, values in firsts.items()]


def _as_ranges(numbers: Collection[str]) -> str:
    """Write a set of numbers as a shell would expand it, such as `{0..2,7}`."""
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda digits: (int(digits), digits)):
        if runs and number == _successor(runs[-1][-1]):
            runs[-1].append(number)
        else:
            runs.append([number])
    text = ",".join(f"{run[0]}..{run[-1]}" if len(run) > 2 else ",".join(run) for run in runs)
    return "{" + text + "}" if len(numbers) > 1 else text


def _successor(number: str) -> str:
    """The next number, with the same leading zeros."""
    return str(int(number) + 1).zfill(len(number))
