"""Narrowing a long list of rules to the few that could match a name."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum

from lightconv.recipes.model import Rule

_FEW_RULES = 32


class _Place(Enum):
    START = "start"
    END = "end"
    ANYWHERE = "anywhere"


_Clue = tuple[_Place, str]
"""Literal text that every name which a rule matches has in that place."""


class RuleIndex:
    """Files each rule under its rarest clue, so that a rule for each tensor stays linear.

    Among `{a}/dense_1/{b}/kernel`, `{a}/dense_2/{b}/kernel` and so on, all end in `/kernel`, so
    the first is filed under `/dense_1/`.
    """

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        sharers = Counter(clue for rule in rules for clue in _clues(rule))
        self._positions: dict[_Clue, list[int]] = defaultdict(list)
        for position, rule in enumerate(rules):
            rarest = min(_clues(rule), key=sharers.__getitem__, default=(_Place.START, ""))
            self._positions[rarest].append(position)
        self._forms = {(place, len(text)) for place, text in self._positions}

    def candidates(self, name: str, start: int) -> list[Rule]:
        """In their order, rules among which are all that match `name` from `start`."""
        rules = self.rules
        if len(rules) > _FEW_RULES:
            clues = self._positions.keys() & set(self._clues_in(name[start:]))
            positions = [position for clue in clues for position in self._positions[clue]]
            rules = [rules[position] for position in sorted(positions)]
        return [rule for rule in rules if name.startswith(rule.match.head, start)]

    def _clues_in(self, name: str) -> Iterator[_Clue]:
        for place, length in self._forms:
            if place is _Place.START:
                yield place, name[:length]
            elif place is _Place.END:
                yield place, name[-length:]
            else:
                for start in range(len(name) - length + 1):
                    yield place, name[start : start + length]


def _clues(rule: Rule) -> Iterator[_Clue]:
    """Those that are cheapest to look for come first, and so win a tie."""
    literals = list(rule.match.literals)
    if rule.match.head:
        yield _Place.START, literals.pop(0)
    if literals and rule.match.tail and not rule.matches_start:
        yield _Place.END, literals.pop()
    for literal in literals:
        yield _Place.ANYWHERE, literal
