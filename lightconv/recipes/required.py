"""Walking a recipe's layers to find the tensors that should be there and are not."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod

from lightconv.core import limits
from lightconv.core.names import with_slash
from lightconv.errors import RecipeError
from lightconv.recipes.matching import Match, Matcher
from lightconv.recipes.model import Rule
from lightconv.recipes.pattern import Captures, Choice, Invalid, Number, Placeholder


@dataclass(frozen=True, kw_only=True)
class AbsentSource:
    """A source that a rule expects, and that the checkpoint does not hold."""

    name: str
    """A rule that only fills has no source, and this is then its scope."""
    target: str
    rule: Rule
    scope: str
    demanded_by: Rule
    """`rule`, or the outer rule that asks for its layer if the whole layer is absent."""


class Requirements:
    """What a recipe expects of a checkpoint with these names, given the rules' `matches`."""

    def __init__(self, matcher: Matcher, names: Collection[str], matches: Iterable[Match]) -> None:
        self._matcher = matcher
        self._names = names
        self._seen: dict[tuple[Rule, str], dict[Captures, None]] = defaultdict(dict)
        """For each rule and each scope in which it matched, what its placeholders took."""
        for match in matches:
            for step in match.steps:
                self._seen[step.rule, match.scope(step)][step.captures] = None
        # The limit is for names that are only implied, not for those that are really there.
        self._implied = -2 * len(names)

    def absent(self) -> Iterator[AbsentSource]:
        """A layer is walked wherever it is required, and wherever any of its tensors was seen."""
        return self._walk(layer=None, scope="", prefix="", demanded_by=None)

    def _walk(
        self, *, layer: str | None, scope: str, prefix: str, demanded_by: Rule | None
    ) -> Iterator[AbsentSource]:
        for rule in self._matcher.rules(layer):
            if not (rule.required or rule.use or rule.fill):
                continue
            seen = self._seen.get((rule, scope), {})
            instances = self._expected(rule, seen) if rule.required or rule.fill else seen
            for captures in instances:
                name = scope + rule.match.name_for(captures)
                target = prefix + self._target(rule, captures)
                if rule.use:
                    cause = None if captures in seen else demanded_by or rule
                    yield from self._walk(
                        layer=rule.use, scope=name, prefix=target, demanded_by=cause
                    )
                elif self._is_lacking(rule, name):
                    cause = demanded_by or rule
                    yield AbsentSource(
                        name=name, target=target, rule=rule, scope=scope, demanded_by=cause
                    )

    def _is_lacking(self, rule: Rule, name: str) -> bool:
        return rule.only_fills or not (self._is_present(rule, name) or self._is_unwanted(name))

    def _is_present(self, rule: Rule, name: str) -> bool:
        if not rule.uses_torch:
            return name in self._names
        # `torch` knows what belongs to a layer, so any name below this start will do.
        start = with_slash(name)
        following = bisect_left(self._sorted_names, start)
        return following < len(self._names) and self._sorted_names[following].startswith(start)

    @cached_property
    def _sorted_names(self) -> list[str]:
        return sorted(self._names)

    def _target(self, rule: Rule, captures: Captures) -> str:
        try:
            return rule.targets[0].name.render(captures, self._matcher.tables)
        except Invalid as problem:
            raise RecipeError(f"{rule.where}: {problem}") from None

    def _is_unwanted(self, name: str) -> bool:
        """An earlier rule that would drop a name lifts the requirement."""
        steps = self._matcher.steps_to(name, None)
        return bool(steps) and not steps[-1].rule.targets

    def _expected(self, rule: Rule, seen: Collection[Captures]) -> Collection[Captures]:
        """Every set of captures that a required rule should have matched.

        A closed placeholder lists its values, and needs them all. An open one needs only those
        that were seen. If `{tower}/{part:q|k}` saw `a/q` and `b/k`, the towers are `a` and `b`,
        and it expects `a/q`, `a/k`, `b/q` and `b/k`.
        """
        if not rule.match.placeholders:
            self._count(1, rule)
            return [()]

        closed: dict[int, Sequence[str]] = {}
        open_places = []
        for place, placeholder in enumerate(rule.match.placeholders):
            taken = [captures[place] for captures in seen]
            values = self._listed_values(placeholder, taken, rule)
            if values is None:
                open_places.append(place)
            else:
                closed[place] = values

        groups: dict[Captures, None] = {} if open_places else {(): None}
        for captures in seen:
            groups[tuple(captures[place] for place in open_places)] = None
        self._count(len(groups) * prod(map(len, closed.values())), rule)

        expected: list[Captures] = []
        for group in groups:
            fixed = {place: [value] for place, value in zip(open_places, group, strict=True)}
            choices = {**closed, **fixed}
            expected += product(*(choices[place] for place in sorted(choices)))
        return dict.fromkeys([*expected, *seen])

    def _count(self, names: int, rule: Rule) -> None:
        """Note that `rule` implies this many more names, which the limit may refuse."""
        self._implied += names
        limits.RECIPE_REQUIRED.check(self._implied, rule.where)

    def _listed_values(
        self, placeholder: Placeholder, taken: list[str], rule: Rule
    ) -> Sequence[str] | None:
        """Every value that a closed placeholder should take, or None for an open one."""
        if isinstance(placeholder, Choice):
            return list(placeholder.options(self._matcher.tables))
        if not isinstance(placeholder, Number) or placeholder.first is None:
            return None
        first, last = placeholder.first, placeholder.last
        if last is None:
            last = max(map(Number.read, taken), default=first)
        limits.RECIPE_REQUIRED.check(last - first, rule.where)
        return [placeholder.write(number) for number in range(first, last + 1)]
