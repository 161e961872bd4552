"""Applying a recipe to the tensors that are left once training state is gone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from lightconv.core.catalog import ObjectGraph
from lightconv.core.names import without_suffix
from lightconv.core.tensor import Tensor
from lightconv.core.text import count, examples, quote
from lightconv.recipes import advice, scope
from lightconv.recipes.matching import Match, Matcher
from lightconv.recipes.model import Constant, Decision, Drop, Options, Recipe, Unmatched, Write
from lightconv.recipes.required import Requirements, Sightings
from lightconv.recipes.shortfall import Missing, Selection, Shortfall
from lightconv.recipes.spelling import Spelling
from lightconv.torch.rules import TorchRules


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What a recipe makes of a checkpoint."""

    decisions: Iterable[tuple[str, Decision]]
    constants: Sequence[Constant] = ()
    missing: Sequence[Missing] = ()
    waived: Sequence[str] = ()
    """Absent tensors that would be missing, or filled in, but for a filter."""
    idle_rules: Sequence[advice.IdleRule] = ()
    notices: Sequence[str] = ()


def apply(
    recipe: Recipe,
    options: Options,
    tensors: Mapping[str, Tensor],
    selection: Selection,
    object_graph: Callable[[], ObjectGraph | None],
) -> Verdict:
    """Decide on the selected tensors. The others still count as present."""
    selected = filter(selection.admits, tensors)
    uses_torch = "torch" in recipe.ancestors
    if recipe.keeps_unmatched and not (recipe.rules or uses_torch):
        return Verdict(decisions=((key, _kept(recipe, key)) for key in selected))

    torch = None
    if uses_torch:
        has_objects = any(without_suffix(key) != key for key in tensors)
        torch = TorchRules(tensors, object_graph() if has_objects else None, options)
    spelling = Spelling(
        tensors,
        strips_suffix=recipe.drops_training_state,
        scope=scope.chosen(recipe, options, tensors),
        layer_names=torch.names if torch else {},
    )
    keys = list(selected)

    def attempt(steering: Collection[str]) -> Verdict:
        names = [spelling.name(key) for key in steering if spelling.is_inside(key)]
        matcher = Matcher(recipe, names, options)
        return _Pass(recipe, matcher, tensors, spelling, torch).verdict(keys, selection, options)

    # Leaving out the tensor that marks a variant must not change how the rest is converted. But
    # if the rest only fits without it, it was part of another model.
    verdict = attempt(steering=tensors)
    if len(keys) < len(tensors) and _faults(verdict):
        return min(verdict, attempt(steering=keys), key=_faults)
    return verdict


def _kept(recipe: Recipe, key: str) -> list[Write]:
    return [Write(without_suffix(key) if recipe.drops_training_state else key)]


def _faults(verdict: Verdict) -> int:
    unsettled = sum(not isinstance(decision, list | Drop) for _, decision in verdict.decisions)
    return unsettled + len(verdict.missing)


class _Pass:
    """One pass over the selected tensors: the recipe's rules, and then its parent's code."""

    def __init__(
        self,
        recipe: Recipe,
        matcher: Matcher,
        tensors: Mapping[str, Tensor],
        spelling: Spelling,
        torch: TorchRules | None,
    ) -> None:
        self._recipe, self._matcher, self._torch = recipe, matcher, torch
        self._tensors, self._spelling = tensors, spelling
        self._keys = dict(spelling.keys)
        self._sightings = Sightings()
        self._suffixes: dict[str, str] = {}
        """For each scope that rules entered, what follows its names in their keys."""
        self._left_to_torch: dict[str, None] = {}
        self._passed_over: dict[str, Match] = {}
        """By key, the rules whose rank or shape sent a tensor on to the parent."""
        self._positional: dict[Match, str] = {}

    def verdict(self, keys: Sequence[str], selection: Selection, options: Options) -> Verdict:
        decisions = {key: self._decide(key) for key in keys}
        shortfall = Shortfall(self._recipe, self._tensors, self._keys, decisions, selection)
        passed_over = {match.name: key for key, match in self._passed_over.items()}
        present = self._keys.keys() - passed_over.keys()
        for absent in Requirements(self._matcher, present, self._sightings).absent():
            if absent.name not in passed_over:
                shortfall.add(absent, self._spelling, self._suffixes.get(absent.scope))
            elif absent.target not in shortfall.targets:
                # A rule that needs this very tensor cannot leave it to the parent.
                key = passed_over[absent.name]
                shape = self._tensors[key].shape
                decisions[key] = self._matcher.decide(self._passed_over[key], shape)

        constants = shortfall.constants
        notices = [*advice.position_notices(self._recipe, self._positional)]
        notices += self._scope_notices(decisions)
        if self._torch:
            offered = self._torch.constants(self._left_to_torch)
            constants += [fill for fill in offered if fill.target not in shortfall.targets]
            notices += self._torch.notices(self._left_to_torch)
        used = self._sightings.rules()
        notices += advice.doubt_notices(self._recipe, used | shortfall.filling_rules)
        return Verdict(
            decisions=decisions.items(),
            constants=constants,
            missing=list(shortfall.missing.values()),
            waived=shortfall.waived,
            idle_rules=advice.idle_rules(self._recipe, options, self._matcher, used, self._keys),
            notices=notices,
        )

    def _decide(self, key: str) -> Decision:
        if not self._spelling.is_inside(key):
            return self._decide_outside(key)
        match = self._best_match(key)
        if match and match.fits:
            return self._follow(key, match)
        decision = self._torch.decide(key) if self._torch else Unmatched()
        if isinstance(decision, Unmatched) and self._recipe.keeps_unmatched:
            decision = _kept(self._recipe, key)
        elif self._torch and isinstance(decision, list):
            self._left_to_torch[key] = None
        if match and isinstance(decision, Unmatched):
            return self._follow(key, match)
        if match:
            self._passed_over[key] = match
        return decision

    def _best_match(self, key: str) -> Match | None:
        if not self._recipe.rules:
            return None
        names = self._spelling.names(key)
        misfit = None
        for name in reversed(names) if self._recipe.layer_names_first else names:
            match = self._matcher.find(name, self._tensors[key].shape)
            if match and match.fits:
                return match
            misfit = misfit or match
        return misfit

    def _decide_outside(self, key: str) -> Decision:
        """Only the rules that a user adds to a family reach beyond the scope, as for a head."""
        name = self._spelling.name(key)
        extends_family = not self._recipe.owns(self._recipe.rules[-1])
        if extends_family and name not in self._keys:
            match = self._matcher.find(name, self._tensors[key].shape)
            if match and self._recipe.owns(match.steps[0].rule):
                self._keys[name] = key
                return self._follow(key, match)
        return Drop(scope.OUTSIDE)

    def _follow(self, key: str, match: Match) -> Decision:
        self._sightings.add(match)
        is_by_key = match.name == self._spelling.name(key)
        suffix = self._spelling.suffix(key) if is_by_key else ""
        for step in match.steps:
            self._suffixes.setdefault(match.scope(step), suffix)
        decision = self._matcher.decide(match, self._tensors[key].shape)
        if self._torch and isinstance(decision, list):
            layer_name = self._torch.names[key]
            if match.name != layer_name and advice.binds_position(match, layer_name, decision):
                self._positional[match] = layer_name
        return decision

    def _scope_notices(self, decisions: Mapping[str, Decision]) -> Iterator[str]:
        if not self._spelling.scope:
            return
        outside = [key for key, decision in decisions.items() if decision == Drop(scope.OUTSIDE)]
        if outside:
            yield (
                f"Dropped {count(len(outside), 'tensor')} outside the scope "
                f"{quote(self._spelling.scope)}: {examples(outside)}."
            )
