"""Folding rules that differ only in numbers, or in one word, into a rule with placeholders.

    block_1/conv/ → layers.0.conv.
    block_2/conv/ → layers.1.conv.      becomes      block_{n:int}/conv/ → layers.{n-1}.conv.

A folded rule matches exactly the sources that its parts matched, so the order of rules is free.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any

from lightconv.drafting.formulas import formula_for
from lightconv.drafting.rules import Body, Name, Rule, escape, escape_pattern

_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,9}(?![0-9])")
_WORD = re.compile(r"\{[^{}]*\}|([A-Za-z]+)")
_LETTERS = "nmkjihgfedcba"


@dataclass(frozen=True)
class Folded:
    """A rule as the recipe has it."""

    match: str
    body: Body
    note: str
    place: int
    """Where its first part stood among the rules."""


@dataclass(frozen=True)
class _Row:
    """A rule, with the numbers in its source's name and in the names of its body."""

    rule: Rule
    place: int
    inputs: list[str]
    outputs: list[str]


def fold(rules: Sequence[Rule], source_names: Iterable[str]) -> list[Folded]:
    """Fold what can be folded without matching any other of the source's names."""
    series: dict[str, list[_Row]] = defaultdict(list)
    for place, rule in enumerate(rules):
        outputs = [number for name in _names_in(rule.body) for number in _NUMBER.findall(name)]
        form = repr((_form(rule.source), rule.leaves, _map_names(rule.body, _form)))
        series[form].append(_Row(rule, place, _NUMBER.findall(rule.source), outputs))

    index = _NameIndex(source_names)
    folded = [rule for rows in series.values() for rule in _fold_series(rows, index)]
    return _fold_words(sorted(folded, key=lambda rule: rule.place))


def _form(name: str) -> str:
    """The name without its numbers. Those padded with zeros keep their width."""
    return _NUMBER.sub(lambda found: "\0" * (len(found[0]) if found[0][0] == "0" else 1), name)


class _NameIndex:
    """Counts the source's names that a pattern would match."""

    def __init__(self, names: Iterable[str]) -> None:
        self._numbers: dict[str, list[tuple[int, ...]]] = defaultdict(list)
        for name in names:
            self._numbers[_NUMBER.sub("\0", name)].append(tuple(map(int, _NUMBER.findall(name))))
        for numbers in self._numbers.values():
            numbers.sort()

    def is_exact(self, rows: Sequence[_Row], spans: Sequence[range]) -> bool:
        """Whether the rows' names are the only ones with numbers in these spans."""
        rule = rows[0].rule
        for leaf in rule.leaves:
            fixed = [range(int(digits), int(digits) + 1) for digits in _NUMBER.findall(leaf)]
            box = [*spans, *fixed]
            numbers = self._numbers[_NUMBER.sub("\0", rule.source + leaf)]
            start = bisect_left(numbers, tuple(span.start for span in box))
            stop = bisect_left(numbers, tuple(span.stop for span in box[:1]))
            inside = (
                numbers[at]
                for at in range(start, stop)
                if all(map(range.__contains__, box, numbers[at]))
            )
            if any(count > len(rows) for count, _ in enumerate(inside, start=1)):
                return False
        return True


def _fold_series(rows: list[_Row], index: _NameIndex) -> list[Folded]:
    """One rule for all rows if possible, and otherwise for the parts of the best division."""
    if whole := _fold_rows(rows, index):
        return [whole]
    varying = _varying(rows)
    if len(varying) > 1:
        divisions = [_by_number(rows, varying[0]), _by_number(rows, varying[-1])]
    else:
        runs = _runs(rows, varying[0]) if varying else [rows]
        divisions = [runs if len(runs) > 1 else [[row] for row in rows]]
        if len(stages := _by_first_output(rows)) > 1:
            divisions.insert(0, stages)
    outcomes = [
        [rule for part in parts for rule in _fold_series(part, index)] for parts in divisions
    ]
    return min(outcomes, key=len)


def _by_first_output(rows: list[_Row]) -> list[list[_Row]]:
    return [list(part) for _, part in groupby(rows, lambda row: row.outputs[:1])]


def _varying(rows: Sequence[_Row]) -> list[int]:
    columns = zip(*(row.inputs for row in rows), strict=True)
    return [column for column, values in enumerate(columns) if len(set(values)) > 1]


def _by_number(rows: list[_Row], column: int) -> list[list[_Row]]:
    parts = defaultdict(list)
    for row in rows:
        parts[row.inputs[column]].append(row)
    return list(parts.values())


def _runs(rows: list[_Row], column: int) -> list[list[_Row]]:
    """Divide where the source's number skips, or the others do not keep pace with it."""
    rows = sorted(rows, key=lambda row: int(row.inputs[column]))
    runs, pace = [[rows[0]]], None
    for previous, row in pairwise(rows):
        steps = [
            int(new) - int(old) for old, new in zip(previous.outputs, row.outputs, strict=True)
        ]
        is_next = int(row.inputs[column]) == int(previous.inputs[column]) + 1
        if is_next and min(steps, default=0) >= 0 and pace in (None, steps):
            runs[-1].append(row)
            pace = steps
        else:
            runs.append([row])
            pace = None
    return runs


def _fold_rows(rows: list[_Row], index: _NameIndex) -> Folded | None:
    """The one rule that does the work of all rows, if there is one."""
    varying = _varying(rows)
    if len(varying) > len(_LETTERS) or (varying and _pads_operands(rows[0])):
        return None
    letters = dict(zip(varying, _LETTERS, strict=False))
    outputs = [_formula(rows, column, letters) for column in range(len(rows[0].outputs))]
    inputs = _placeholders(rows, letters, index)
    if None in outputs or inputs is None:
        return None

    first = min(rows, key=lambda row: row.place)
    formulas, placeholders = iter(outputs), iter(inputs)
    body = _map_names(
        first.rule.body, lambda name: _NUMBER.sub(lambda _: str(next(formulas)), escape(name))
    )
    match = _NUMBER.sub(lambda _: next(placeholders), escape_pattern(first.rule.source))
    return Folded(match, body, first.rule.note, first.place)


def _pads_operands(row: _Row) -> bool:
    """An operand's numbers would be padded with zeros as the source's are, rightly or not."""
    is_padded = any(text != str(int(text)) for text in row.inputs)
    return is_padded and any(_names_in(row.rule.body.get("ops")))


def _formula(rows: Sequence[_Row], column: int, letters: Mapping[int, str]) -> str | None:
    """A number of the body as a constant, or in terms of one of the source's, as `{n*2+1}`."""
    texts = [row.outputs[column] for row in rows]
    if len(set(texts)) == 1:
        return texts[0]
    if any(text != str(int(text)) for text in texts):
        return None
    for source_column, letter in letters.items():
        points = {(int(row.inputs[source_column]), int(row.outputs[column])) for row in rows}
        if formula := formula_for(points, letter):
            return f"{{{formula}}}"
    return None


def _placeholders(
    rows: Sequence[_Row], letters: Mapping[int, str], index: _NameIndex
) -> list[str] | None:
    """The source's numbers as `match` has them: open if that is safe, and otherwise bounded."""
    if not letters:
        return rows[0].inputs
    columns = zip(*(row.inputs for row in rows), strict=True)
    bounds = [(min(texts, key=int), max(texts, key=int)) for texts in columns]
    bounded = [range(int(low), int(high) + 1) for low, high in bounds]
    unbounded = [range(10**9) if at in letters else span for at, span in enumerate(bounded)]

    is_open = index.is_exact(rows, unbounded)
    if not (is_open or index.is_exact(rows, bounded)):
        return None
    return [
        f"{{{letters[at]}:{'int' if is_open else f'{low}..{high}'}}}" if at in letters else low
        for at, (low, high) in enumerate(bounds)
    ]


def _fold_words(rules: list[Folded]) -> list[Folded]:
    """Merge rules that differ in one word which the target repeats, as `{part:query|key}`."""
    variants: dict[str, list[tuple[str, Folded]]] = defaultdict(list)
    for rule in rules:
        if "{{" not in rule.match:
            for word in dict.fromkeys(filter(None, _WORD.findall(rule.match))):
                general = _with_part(rule, word, "")
                variants[repr((general.match, general.body, rule.note))].append((word, rule))

    merged: dict[int, Folded | None] = {}
    for group in sorted(variants.values(), key=len, reverse=True):
        group = [(word, rule) for word, rule in group if rule.place not in merged]
        if len(group) > 1 and _WORD.findall(group[0][1].match).count(group[0][0]) == 1:
            word, first = group[0]
            merged |= dict.fromkeys(rule.place for _, rule in group)
            merged[first.place] = _with_part(first, word, "|".join(word for word, _ in group))
    return [kept for rule in rules if (kept := merged.get(rule.place, rule))]


def _with_part(rule: Folded, word: str, choices: str) -> Folded:
    def put(placeholder: str, text: str) -> str:
        return _WORD.sub(lambda found: placeholder if found[1] == word else found[0], text)

    body = _map_names(rule.body, lambda name: put("{part}", name))
    return replace(rule, match=put(f"{{part:{choices}}}", rule.match), body=body)


def _names_in(value: Any) -> Iterator[str]:
    if isinstance(value, Name):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _names_in(item)


def _map_names(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Name):
        return Name(change(value))
    if isinstance(value, dict):
        return {key: _map_names(item, change) for key, item in value.items()}
    return [_map_names(item, change) for item in value] if isinstance(value, list) else value
