"""The numbers in a source's names, as a recipe's placeholders see them."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from lightconv.drafting.names import counted_stems

NUMBER = re.compile(r"(?<![0-9])[0-9]{1,18}(?![0-9])")
"""What `{n:int}` takes."""


class Counters:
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
            numbers += len(NUMBER.findall(scope))
            if scope in self._stems:
                added.append(numbers)
                numbers += 1
                spelt += "_0"
            spelt += "/"
        return spelt + leaf, added


class NameIndex:
    """Tells how many names a pattern with numeric placeholders would match."""

    def __init__(self, names: Iterable[str]) -> None:
        self._numbers: dict[str, list[tuple[int, ...]]] = defaultdict(list)
        for name in names:
            self._numbers[NUMBER.sub("0", name)].append(tuple(map(int, NUMBER.findall(name))))
        for numbers in self._numbers.values():
            numbers.sort()

    def has_more_than(self, most: int, example: str, spans: Sequence[range]) -> bool:
        """Count the names like `example` whose first numbers lie in `spans`, and others agree."""
        fixed = map(int, NUMBER.findall(example)[len(spans) :])
        box = [*spans, *(range(number, number + 1) for number in fixed)]
        known = self._numbers[NUMBER.sub("0", example)]
        start = bisect_left(known, tuple(span.start for span in box))
        stop = bisect_left(known, (box[0].stop,))
        candidates = (known[index] for index in range(start, stop))
        inside = (numbers for numbers in candidates if all(map(range.__contains__, box, numbers)))
        return any(islice(inside, most, None))
