"""Walking a recipe's layers to find the tensors that should be there and are not."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, product
from math import prod
from typing import NamedTuple

from lightconv import limits
from lightconv.errors import RecipeError
from lightconv.recipes.matching import Matcher
from lightconv.recipes.model import Rule
from lightconv.recipes.pattern import Captures, Choice, Invalid, Number, Placeholder


class Absent(NamedTuple):
    name: str
    """The source's. For a rule that only fills, there is none, and this is its scope."""
    target: str
    rule: Rule
    scope: str


class Requirements:
    def __init__(self, matcher: Matcher, names: Collection[str]) -> None:
        self._matcher, self._names = matcher, names
        # The limit is for names that are only spelt out, not for those that are really there.
        self._visits = -2 * len(names)

    def absent(
        self, layer: str | None = None, scope: str = "", prefix: str = ""
    ) -> Iterator[Absent]:
        """A layer is walked wherever it is required, and wherever any of its tensors was seen."""
        for rule in self._matcher.rules(layer):
            if not (rule.required or rule.use or rule.fill):
                continue
            for captures in self._instances(rule, scope):
                name = scope + rule.match.spell(captures)
                try:
                    target = prefix + self._matcher.target(rule, captures)
                except Invalid as problem:
                    raise RecipeError(f"{rule.where}: {problem}") from None
                if rule.use:
                    yield from self.absent(rule.use, name, target)
                elif name not in self._names and not self._is_unwanted(name):
                    yield Absent(name, target, rule, scope)

    def _is_unwanted(self, name: str) -> bool:
        """An earlier rule that would drop a name lifts the requirement."""
        trail = self._matcher.trail(name, None)
        return trail is not None and not trail[-1].rule.targets

    def _instances(self, rule: Rule, scope: str) -> Collection[Captures]:
        seen = self._matcher.seen.get((rule.where, scope), {})
        if not (rule.required or rule.fill):
            return seen
        values = [
            self._values(placeholder, [captures[at] for captures in seen], rule)
            for at, placeholder in enumerate(rule.match.placeholders)
        ]
        # Open placeholders take only the combinations that were seen, and the others vary freely.
        open_places = [at for at, some in enumerate(values) if some is None]
        models = (
            {tuple(one[at] for at in open_places): one for one in seen} if open_places else {(): ()}
        )
        self._visits += len(models) * prod(len(some) for some in values if some is not None)
        limits.RECIPE_REQUIRED.check(self._visits, rule.where)
        expected = (
            product(*([model[at]] if some is None else some for at, some in enumerate(values)))
            for model in models.values()
        )
        return dict.fromkeys(chain(*expected, seen))

    def _values(
        self, placeholder: Placeholder, seen: list[str], rule: Rule
    ) -> Sequence[str] | None:
        """Every value that a placeholder should take, or None if it is open to any."""
        if isinstance(placeholder, Choice):
            return list(placeholder.options(self._matcher.tables))
        if not isinstance(placeholder, Number) or placeholder.first is None:
            return None
        first, last = placeholder.first, placeholder.last
        if last is None:
            last = max(map(int, seen), default=first)
        limits.RECIPE_REQUIRED.check(last - first, rule.where)
        return [f"{number:0{placeholder.width}}" for number in range(first, last + 1)]
