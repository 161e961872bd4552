"""Folding rules that differ only in numbers, or in one word, into a rule with placeholders.

    block_1/conv/ → layers.0.conv.
    block_2/conv/ → layers.1.conv.      becomes      block_{n:int}/conv/ → layers.{n-1}.conv.

A folded rule matches exactly the sources that its parts matched, so the order of rules is free.
The exception is a rule that hands a whole scope to `torch`, which comes after any rule within it.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice, pairwise
from typing import Any

from lightconv.drafting.names import counted_stems
from lightconv.drafting.operations import Body
from lightconv.drafting.rules import Name, Rule
from lightconv.recipes.quoting import as_pattern, as_template

_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,18}(?![0-9])")
"""What `{n:int}` takes."""
_COUNTER = re.compile(r"[0-9_]+")
_LONGEST_PERIOD = 12
_WORD = re.compile(r"\{[^{}]*\}|([A-Za-z]+)")
_LETTERS = "nmkjihgfedcba"
_MOST_NUMBERS_TRIED_BOTH_WAYS = 5
"""Each further one would double the work."""
_LONG_NUMBER = re.compile(r"[0-9]{10}")
"""Neither a range nor a formula can hold one."""
_MOST_WORDS = 64
"""A rule with more keeps them all, since trying each costs a copy of the rule."""


@dataclass(frozen=True)
class Folded:
    """A rule as the recipe has it."""

    match: str
    body: Body
    note: str
    place: int
    """Where its first part stood among the rules."""
    depth: int
    """That of its scope if other rules lie within that scope, and otherwise 0."""


@dataclass(frozen=True)
class _Row:
    """A rule, with the numbers in its source's name and in the names of its body."""

    rule: Rule
    place: int
    depth: int
    inputs: list[str]
    outputs: list[str]
    unwritten: Collection[int]
    """Which inputs are a 0 that TensorFlow leaves out, as in `dense` before `dense_1`."""


def fold(rules: Sequence[Rule], source_names: Collection[str]) -> list[Folded]:
    """Fold what can be folded without matching any other of the source's names."""
    counters = _Counters(source_names)
    series: dict[str, list[_Row]] = defaultdict(list)
    for place, (rule, depth) in enumerate(zip(rules, _depths(rules), strict=True)):
        # An operand would inherit the placeholder's way of spelling 0.
        source, unwritten = (
            (rule.source, []) if _has_operands(rule) else counters.spell(rule.source)
        )
        outputs = [number for name in _names_in(rule.body) for number in _NUMBER.findall(name)]
        row = _Row(
            rule=replace(rule, source=source),
            place=place,
            depth=depth,
            inputs=_NUMBER.findall(source),
            outputs=outputs,
            unwritten=unwritten,
        )
        series[repr((_form(source), rule.leaves, depth, _map_names(rule.body, _form)))].append(row)

    index = _NameIndex({*source_names, *(counters.spell(name)[0] for name in source_names)})
    folded = [rule for rows in series.values() for rule in _fold_series(rows, index)]
    folded = _fold_words(sorted(folded, key=lambda rule: rule.place))
    return sorted(folded, key=lambda rule: (rule.depth > 0, -rule.depth))


def _depths(rules: Sequence[Rule]) -> Iterator[int]:
    """For each rule, what `Folded.depth` is. Numbers do not count, since they may be folded."""
    taken = sorted(
        _COUNTER.sub("", rule.source + leaf) + ("" if rule.takes_scope else "$")
        for rule in rules
        for leaf in rule.leaves
    )
    for rule in rules:
        scope = _COUNTER.sub("", rule.source)
        following = bisect_right(taken, scope)
        is_outer = any(name.startswith(scope) for name in taken[following : following + 1])
        yield rule.source.count("/") if rule.takes_scope and is_outer else 0


def _form(name: str) -> str:
    """The name without its numbers. Those padded with zeros keep their width."""
    return _NUMBER.sub(lambda found: "0" * (len(found[0]) if found[0][0] == "0" else 1), name)


def _fold_series(rows: list[_Row], index: _NameIndex) -> list[Folded]:
    """One rule for all rows if possible, and otherwise for the parts of the best division."""
    if whole := _fold_rows(rows, index):
        return [whole]
    varying = _varying(rows)
    if len(varying) > len(_LETTERS):
        divisions = [[[row] for row in rows]]
    elif len(varying) > _MOST_NUMBERS_TRIED_BOTH_WAYS:
        divisions = [_by_number(rows, varying[0])]
    elif len(varying) > 1:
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
    if any(_LONG_NUMBER.search(row.inputs[column]) for row in rows for column in varying):
        return None
    letters = dict(zip(varying, _LETTERS, strict=False))
    outputs = [_formula(rows, column, letters) for column in range(len(rows[0].outputs))]
    match = _pattern(rows, letters, index)
    if None in outputs or match is None:
        return None
    if len(rows) == 2 and len({text for text in outputs if text and "{" in text}) > len(letters):
        return None  # Two rows are too few to believe that one number drives several.

    first = min(rows, key=lambda row: row.place)
    formulas = iter(outputs)
    body = _map_names(
        first.rule.body, lambda name: _NUMBER.sub(lambda _: str(next(formulas)), as_template(name))
    )
    return Folded(match, body, first.rule.note, first.place, first.depth)


def _has_operands(rule: Rule) -> bool:
    return any(_names_in(rule.body.get("ops")))


def _pads_operands(row: _Row) -> bool:
    """An operand's numbers would be padded with zeros as the source's are, rightly or not."""
    return _has_operands(row.rule) and any(text != str(int(text)) for text in row.inputs)


def _formula(rows: Sequence[_Row], column: int, letters: Mapping[int, str]) -> str | None:
    """A number of the body as a constant, or in terms of one of the source's, as `{n*2+1}`."""
    texts = [row.outputs[column] for row in rows]
    if len(set(texts)) == 1:
        return texts[0]
    if any(text != str(int(text)) for text in texts):
        return None
    for source_column, letter in letters.items():
        points = {(int(row.inputs[source_column]), int(row.outputs[column])) for row in rows}
        formula = next(_formulas(points, letter), None)
        if formula and not _LONG_NUMBER.search(formula):
            return f"{{{formula}}}"
    return None


def _pattern(rows: Sequence[_Row], letters: Mapping[int, str], index: _NameIndex) -> str | None:
    """The rule's `match`. Its placeholders are open if that is safe, and otherwise bounded."""
    rule = rows[0].rule
    columns = zip(*(row.inputs for row in rows), strict=True)
    bounds = [(min(texts, key=int), max(texts, key=int)) for texts in columns]
    bounded = [range(int(low), int(high) + 1) for low, high in bounds]
    unbounded = [range(10**18) if at in letters else span for at, span in enumerate(bounded)]

    def matches_others(spans: list[range]) -> bool:
        examples = (rule.source + leaf for leaf in rule.leaves)
        return any(index.has_more_than(len(rows), example, spans) for example in examples)

    is_open = not letters or not matches_others(unbounded)
    if not is_open and matches_others(bounded):
        return None

    unwritten = {column for row in rows for column in row.unwritten}
    pattern, *following = _NUMBER.split(as_pattern(rule.source))
    for column, (low, high) in enumerate(bounds):
        suffix = "_" if column in unwritten else ""
        pattern = pattern.removesuffix(suffix)
        if column in letters:
            pattern += f"{{{letters[column]}:{suffix}{'int' if is_open else f'{low}..{high}'}}}"
        elif not suffix:
            pattern += low
        pattern += following[column]
    return pattern


def _fold_words(rules: list[Folded]) -> list[Folded]:
    """Merge rules that differ in one word which the target repeats, as `{part:query|key}`."""
    variants: dict[str, list[tuple[str, Folded]]] = defaultdict(list)
    for rule in rules:
        words = dict.fromkeys(filter(None, _WORD.findall(rule.match)))
        if "{{" not in rule.match and len(words) <= _MOST_WORDS:
            for word in words:
                general = _with_part(rule, word, "")
                variants[repr((general.match, general.body, rule.note, rule.depth))].append(
                    (word, rule)
                )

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


def _formulas(points: Collection[tuple[int, int]], letter: str) -> Iterator[str]:
    """The formulas in `letter` that pass through all points, the simplest first, as `n*2+1`."""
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


class _Counters:
    """TensorFlow counts `dense`, `dense_1`, `dense_2`. This gives the first its number."""

    def __init__(self, names: Collection[str]) -> None:
        scopes = {scope for name in names for scope in name.split("/")[:-1]}
        self._stems = {stem for stem in counted_stems(scopes) if f"{stem}_0" not in scopes}

    def spell(self, name: str) -> tuple[str, list[int]]:
        """The name with `_0` written out, and which of its numbers those are."""
        *scopes, leaf = name.split("/")
        spelt, added, numbers = "", [], 0
        for scope in scopes:
            spelt += scope
            numbers += len(_NUMBER.findall(scope))
            if scope in self._stems:
                added.append(numbers)
                numbers += 1
                spelt += "_0"
            spelt += "/"
        return spelt + leaf, added


class _NameIndex:
    """Tells how many names a pattern with numeric placeholders would match."""

    def __init__(self, names: Iterable[str]) -> None:
        self._numbers: dict[str, list[tuple[int, ...]]] = defaultdict(list)
        for name in names:
            self._numbers[_NUMBER.sub("0", name)].append(tuple(map(int, _NUMBER.findall(name))))
        for numbers in self._numbers.values():
            numbers.sort()

    def has_more_than(self, most: int, example: str, spans: Sequence[range]) -> bool:
        """Count the names like `example` whose first numbers lie in `spans`, and others agree."""
        fixed = map(int, _NUMBER.findall(example)[len(spans) :])
        box = [*spans, *(range(number, number + 1) for number in fixed)]
        known = self._numbers[_NUMBER.sub("0", example)]
        start = bisect_left(known, tuple(span.start for span in box))
        stop = bisect_left(known, (box[0].stop,))
        candidates = (known[index] for index in range(start, stop))
        inside = (numbers for numbers in candidates if all(map(range.__contains__, box, numbers)))
        return any(islice(inside, most, None))
