"""A recipe's TOML rules, as the first link of the chain."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from lightconv.core.layout import Shape
from lightconv.core.text import count, examples, quote
from lightconv.recipes import advice, scope
from lightconv.recipes.choosing import Chooser
from lightconv.recipes.mapper import (
    Decision,
    Drop,
    Misfit,
    Notice,
    Output,
    Refuse,
    Rename,
    Weights,
)
from lightconv.recipes.matching import Match, Matcher
from lightconv.recipes.model import Recipe
from lightconv.recipes.outputs import Writer
from lightconv.recipes.renames import renames
from lightconv.recipes.required import Requirements, Sightings
from lightconv.recipes.shortfall import Selection, Shortfall
from lightconv.recipes.spelling import Spelling


@dataclass(frozen=True, kw_only=True)
class Review:
    """What the rules have to say once the rest of the chain has decided."""

    decisions: Sequence[Decision] = ()
    """Constants, missing tensors, misfits, doubts and notices."""
    waived: Sequence[str] = ()
    """Absent tensors that would be missing, or filled in, but for a filter."""
    idle_rules: Sequence[advice.IdleRule] = field(default_factory=list)


class Rules:
    """The rules, matched against the `selected` keys.

    Conditions and computed tables look at the `steering` keys. `map` gives what the rules write
    and drop, `renames` what they ask of `torch`, and `review` what they miss.
    """

    def __init__(
        self,
        recipe: Recipe,
        weights: Weights,
        *,
        selected: Iterable[str],
        steering: Iterable[str],
        layer_names: Mapping[str, str],
    ) -> None:
        self._recipe = recipe
        self._weights = weights
        self._spelling = spelling = Spelling(
            weights.tensors,
            strips_suffix=recipe.drops_training_state,
            scope=weights.scope,
            layer_names=layer_names,
        )
        names = dict.fromkeys(spelling.name(key) for key in steering if spelling.is_inside(key))
        self._matcher = Matcher(recipe, names, weights.options)
        self._writer = Writer(weights=weights, tables=self._matcher.tables, key_of=spelling.key_of)

        self._matches: dict[str, Match] = {}
        self._passed_over: dict[str, Match] = {}
        """The rules whose rank or shape sends a tensor on down the chain."""
        self._outside: list[str] = []
        chooser = Chooser(recipe, self._matcher, spelling)
        for key in selected:
            match = chooser.match(key, self._shape(key))
            if match is not None:
                (self._matches if match.fits else self._passed_over)[key] = match
            elif not spelling.is_inside(key):
                self._outside.append(key)

    def map(self, left: Sequence[str]) -> Iterator[Decision]:
        """A file's rules come before its parent's, which leave alone what they used as operands."""
        files = dict.fromkeys(rule.recipe_name for rule in self._recipe.rules)
        by_file: dict[str, list[str]] = {file: [] for file in files}
        for key in left:
            if key in self._matches:
                by_file[self._matches[key].steps[0].rule.recipe_name].append(key)
        used: set[str] = set()
        for keys in by_file.values():
            for key in [key for key in keys if self._weights.tensors[key].name not in used]:
                for decision in self._follow(key, self._matches[key]):
                    if isinstance(decision, Output):
                        used.update(decision.sources)
                    yield decision
        for key in self._outside:
            yield Drop(key, scope.OUTSIDE)

    def renames(self) -> dict[str, Rename]:
        """By key, what the rules with `use = "torch"` ask for."""
        handed_on = {key: match for key, match in self._matches.items() if match.rule.uses_torch}
        return renames(handed_on, self._spelling, self._matcher.tables)

    def review(
        self,
        *,
        targets: Iterable[str],
        used: Collection[str],
        left: Iterable[str],
        selection: Selection,
    ) -> Review:
        """Judge a chain that wrote `targets`, `used` these stored names and `left` these keys."""
        misfits = {key: self._passed_over[key] for key in left if key in self._passed_over}
        decisions: list[Decision] = [self._misfit(key) for key in misfits]
        followed = self._matches | misfits
        sightings = Sightings(followed.values())
        shortfall = Shortfall(
            recipe=self._recipe,
            spelling=self._spelling,
            selection=selection,
            targets=targets,
            written_shape=lambda key: self._shape(key) if self._is_in(key, used) else None,
        )

        passed_over = {
            match.name: key for key, match in self._passed_over.items() if key not in misfits
        }
        present = {*self._spelling.keys, *(match.name for match in followed.values())}
        requirements = Requirements(self._matcher, present - passed_over.keys(), sightings)
        absentees = list(requirements.absent())
        suffixes = self._suffixes(followed) if absentees else {}
        for absent in absentees:
            if absent.name not in passed_over:
                decisions += shortfall.settle(absent, suffixes.get(absent.scope))
            elif absent.target not in shortfall.targets:
                # A rule that needs this very tensor cannot leave it to the parent.
                decisions.append(self._misfit(passed_over[absent.name]))

        rules = sightings.rules()
        notices = [
            *advice.position_notices(self._recipe, self._positional()),
            *self._scope_notices(used),
        ]
        decisions += advice.doubts(self._recipe, rules | shortfall.filling_rules)
        idle_rules = advice.idle_rules(
            self._recipe, self._weights.options, self._matcher, rules, self._spelling.keys
        )
        return Review(
            decisions=[*decisions, *map(Notice, notices)],
            waived=shortfall.waived,
            idle_rules=idle_rules,
        )

    def _follow(self, key: str, match: Match) -> Iterable[Decision]:
        rule = match.rule
        if rule.drop:
            return [Drop(key, rule.drop)]
        if rule.refuse:
            return [Refuse(key, rule.refuse)]
        return [] if rule.uses_torch else self._writer.outputs(key, match)

    def _shape(self, key: str) -> Shape:
        return self._weights.tensors[key].shape

    def _is_in(self, key: str, stored_names: Collection[str]) -> bool:
        return self._weights.tensors[key].name in stored_names

    def _misfit(self, key: str) -> Misfit:
        return Misfit((key,), self._passed_over[key].wrong_shape(self._shape(key)))

    def _suffixes(self, matches: Mapping[str, Match]) -> dict[str, str]:
        """For each scope that rules entered, what follows its names in their keys."""
        suffixes: dict[str, str] = {}
        for key, match in matches.items():
            is_by_key = match.name == self._spelling.name(key)
            suffix = self._spelling.suffix(key) if is_by_key else ""
            for step in match.steps:
                suffixes.setdefault(match.scope(step), suffix)
        return suffixes

    def _positional(self) -> dict[Match, str]:
        """The matches that put a layer's position in a target, each with the layer name."""
        found = {}
        for key, match in self._matches.items():
            layer_name = self._spelling.layer_name(key)
            if not self._spelling.layer_names or match.name == layer_name:
                continue
            for decision in self._follow(key, match):
                if isinstance(decision, Output) and advice.binds_position(
                    match, layer_name, decision.name
                ):
                    found[match] = layer_name
        return found

    def _scope_notices(self, used: Collection[str]) -> Iterator[str]:
        if outside := [key for key in self._outside if not self._is_in(key, used)]:
            yield (
                f"Dropped {count(len(outside), 'tensor')} outside the scope "
                f"{quote(self._spelling.scope)}: {examples(outside)}."
            )
