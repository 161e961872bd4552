"""A recipe's TOML rules, as the first link of the chain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from lightconv.core import expression
from lightconv.core.layout import Shape
from lightconv.core.names import VARIABLE_SUFFIX, with_slash
from lightconv.core.spelling import from_recipe
from lightconv.core.text import count, examples, quote
from lightconv.errors import RecipeError
from lightconv.recipes import advice, mapper
from lightconv.recipes.mapper import Decision, Misfit, Output, Rename, Weights
from lightconv.recipes.matching import Match, Matcher
from lightconv.recipes.model import Recipe, RuleTarget
from lightconv.recipes.operations import all_operands, apply_all
from lightconv.recipes.pattern import Invalid
from lightconv.recipes.required import AbsentSource, Requirements


class Rules:
    """The rules, matched against the `selected` keys.

    Conditions and computed tables look at the `condition_keys`. `is_filtered_out` tells of an
    absent tensor, given its key and the name that it is shown by. `map` gives what the rules write
    and drop, `renames` what they ask of `torch`, and `review` what they miss.
    """

    def __init__(
        self,
        recipe: Recipe,
        weights: Weights,
        *,
        selected: Iterable[str],
        condition_keys: Iterable[str],
        layer_names: Mapping[str, str],
        is_filtered_out: Callable[[str, str], bool],
    ) -> None:
        self._recipe = recipe
        self._weights = weights
        self._is_filtered_out = is_filtered_out
        self._names = names = _RuleNames(
            weights.tensors,
            strips_suffix=recipe.drops_training_state,
            scope=weights.scope,
            layer_names=layer_names,
        )
        present = dict.fromkeys(names.name(key) for key in condition_keys if names.is_inside(key))
        self._matcher = Matcher(recipe, present, weights.options)
        self._places = {rule: place for place, rule in enumerate(recipe.rules)}

        self._matches: dict[str, Match] = {}
        self._passed_over: dict[str, Match] = {}
        """The rules whose rank or shape sends a tensor on down the chain."""
        self._outside: list[str] = []
        for key in selected:
            match = self._match_inside(key) if names.is_inside(key) else self._match_outside(key)
            if match is not None:
                (self._matches if match.fits else self._passed_over)[key] = match
            elif not names.is_inside(key):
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
            yield mapper.Drop(key, "outside the scope")

    def renames(self) -> dict[str, Rename]:
        """By key, what the rules with `use = "torch"` ask for, in terms of layer names."""
        layer_names = self._names.layer_names
        matches = {key: match for key, match in self._matches.items() if match.rule.uses_torch}
        starts = {key: with_slash(match.start()) for key, match in matches.items()}
        below: dict[str, list[str]] = defaultdict(list)
        for key, start in starts.items():
            below[start].append(layer_names[key])
        # `layer_with_weights-0/` stands for the scope that the layer names below it have in common.
        shared_scopes = {start: _shared_scope(names) for start, names in below.items()}

        renames = {}
        for key, match in matches.items():
            start = self._names.scope + starts[key]
            if model_name := self._weights.tensors[key].model_name:
                start = start.removeprefix(key.removesuffix(model_name))  # Such as `params/`.
            if not layer_names[key].startswith(start):
                start = shared_scopes[starts[key]]
            try:
                prefix = match.prefix(self._matcher.tables)
            except Invalid as problem:
                raise RecipeError(f"{match.rule.where}: {problem}") from None
            renames[key] = Rename(start=start, to=prefix, origin=match.rule.where)
        return renames

    def review(
        self, *, targets: set[str], used: Collection[str], left: Iterable[str]
    ) -> Iterator[Decision]:
        """Judge a chain that wrote `targets`, `used` these stored names and `left` these keys.

        Each absent tensor is supplied by another rule, waived, filled in, or missing.
        """
        misfits = {key: self._passed_over[key] for key in left if key in self._passed_over}
        yield from map(self._misfit, misfits)
        followed = self._matches | misfits
        in_effect = {step.rule for match in followed.values() for step in match.steps}

        passed_over = {
            match.name: key for key, match in self._passed_over.items() if key not in misfits
        }
        present = {*self._names.keys, *(match.name for match in followed.values())}
        requirements = Requirements(self._matcher, present - passed_over.keys(), followed.values())
        absentees = list(requirements.absent())
        suffixes = self._suffixes(followed) if absentees else {}
        for absent in absentees:
            suffix = suffixes.get(absent.scope, self._names.usual_suffix)
            if absent.target in targets:
                continue
            if absent.name in passed_over:
                # A rule that needs this very tensor cannot leave it to the parent.
                yield self._misfit(passed_over[absent.name])
            elif absent.rule.match.text and (waived := self._waived(absent.name, suffix)):
                yield from waived
            else:
                targets.add(absent.target)
                for decision in self._fill_or_miss(absent, suffix, used):
                    if isinstance(decision, Output):
                        in_effect.add(absent.rule)
                    yield decision

        recipe, options = self._recipe, self._weights.options
        yield from advice.doubts(recipe, in_effect)
        yield from map(mapper.Notice, advice.position_notices(recipe, self._positional()))
        if outside := [key for key in self._outside if not self._is_in(key, used)]:
            yield mapper.Notice(
                f"Dropped {count(len(outside), 'tensor')} outside the scope "
                f"{quote(self._names.scope)}: {examples(outside)}."
            )
        yield from advice.idle_rules(recipe, options, self._matcher, in_effect, self._names.keys)

    def _match_inside(self, key: str) -> Match | None:
        """By its name or its layer name. A match that fits wins over one for another shape."""
        name, layer_name = self._names.name(key), self._names.layer_name(key)
        by_key = self._matcher.find(name, self._shape(key))
        if layer_name == name:
            return by_key
        by_layer = self._matcher.find(layer_name, self._shape(key))
        if by_key is None or by_layer is None:
            return by_key or by_layer
        if by_key.fits != by_layer.fits:
            return by_key if by_key.fits else by_layer
        if by_key.rule.uses_torch or by_layer.rule.uses_torch:
            # The earlier rule wins. One that fits both names takes the layer's, and no position.
            return min(by_layer, by_key, key=lambda match: self._places[match.steps[0].rule])
        return by_layer if self._recipe.layer_names_first else by_key

    def _match_outside(self, key: str) -> Match | None:
        """Only the rules that a user adds to a family reach beyond the scope, as for a head."""
        name, recipe = self._names.name(key), self._recipe
        extends_family = recipe.mapper or not recipe.owns(recipe.rules[-1])
        if not extends_family or name in self._names.keys:
            return None
        match = self._matcher.find(name, self._shape(key))
        return match if match and recipe.owns(match.steps[0].rule) else None

    def _follow(self, key: str, match: Match) -> Iterator[Decision]:
        rule = match.rule
        if rule.drop:
            yield mapper.Drop(key, from_recipe(rule.drop))
        elif rule.refuse:
            yield mapper.Refuse(key, from_recipe(rule.refuse))
        elif not rule.uses_torch:
            for target in rule.targets:
                try:
                    yield self._output(key, match, target)
                except Invalid as problem:
                    yield Misfit((key,), f"{rule.where}: {problem}")

    def _output(self, key: str, match: Match, target: RuleTarget) -> Decision:
        """The output for one target, or why there can be none. Raises Invalid."""
        where, last, tables = match.rule.where, match.steps[-1], self._matcher.tables
        name = match.prefix(tables) + target.name.render(last.captures, tables)
        operand_keys, absent = {}, []
        for operand in all_operands(target.operations):
            source = match.scope(last) + operand.name.render(last.captures, tables)
            operand_key = self._names.key_of(source)
            if operand_key is None:
                absent.append(source)
            else:
                operand_keys[operand] = operand_key
        involved = tuple(dict.fromkeys([key, *operand_keys.values()]))
        if absent:
            return mapper.LacksOperands(involved, tuple(absent), where)
        value = self._weights.value
        try:
            operands = {operand: value(source) for operand, source in operand_keys.items()}
            return Output(name, apply_all(target.operations, value(key), operands), where)
        except expression.Unfit as problem:
            return Misfit(involved, f"{where}: {problem}")

    def _fill_or_miss(
        self, absent: AbsentSource, suffix: str, used: Collection[str]
    ) -> Iterator[Decision]:
        """`suffix` is what follows the names of its siblings in their keys."""
        scope, fill = self._names.scope, absent.rule.fill
        own_rule = absent.demanded_by.where if self._recipe.owns(absent.demanded_by) else None
        if fill is None:
            end = "" if absent.rule.uses_torch else suffix
            yield mapper.Missing(scope + absent.name + end, own_rule)
            return
        shape = fill.shape
        if shape is None:
            sibling = f"{absent.scope}{fill.like}"
            sibling_key = self._names.key_of(sibling)
            if sibling_key is None:
                missing = mapper.Missing(scope + sibling + suffix, own_rule)
                yield from self._waived(sibling, suffix) or [missing]
            elif self._is_in(sibling_key, used):
                shape = self._shape(sibling_key)
        if shape is not None:
            constant = expression.fill(fill.value, fill.dtype, shape)
            yield Output(absent.target, constant, absent.rule.where)

    def _waived(self, name: str, suffix: str) -> list[Decision]:
        """Nothing, unless a filter does without this absent tensor."""
        as_key = self._names.scope + name + self._names.usual_suffix
        as_shown = self._names.scope + name + suffix
        if not self._is_filtered_out(as_key, as_shown):
            return []
        return [mapper.Waived(as_key), mapper.Waived(as_shown)]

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
            is_by_key = match.name == self._names.name(key)
            suffix = self._names.suffix(key) if is_by_key else ""
            for step in match.steps:
                suffixes.setdefault(match.scope(step), suffix)
        return suffixes

    def _positional(self) -> dict[Match, str]:
        """The matches that put a layer's position in a target, each with the layer name."""
        found = {}
        for key, match in self._matches.items():
            layer_name = self._names.layer_name(key)
            if not self._names.layer_names or match.name == layer_name:
                continue
            for decision in self._follow(key, match):
                if isinstance(decision, Output) and advice.binds_position(
                    match, layer_name, decision.name
                ):
                    found[match] = layer_name
        return found


class _RuleNames:
    """Translates between keys and the names that rules match.

    A name is the key without the chosen scope and TF2's suffix. Under `torch`, a tensor also goes
    by its layer's name, which stays the same when training moves its key.
    """

    def __init__(
        self,
        keys: Collection[str],
        *,
        strips_suffix: bool,
        scope: str,
        layer_names: Mapping[str, str],
    ) -> None:
        self.scope = scope
        self.layer_names = layer_names
        self._suffix = VARIABLE_SUFFIX if strips_suffix else ""
        self.usual_suffix = self._suffix if any(map(self.suffix, keys)) else ""
        inside = [key for key in keys if self.is_inside(key)]
        self.keys = {self.layer_name(key): key for key in inside if key in layer_names}
        """Each key inside the scope, by each of its names."""
        self.keys.update((self.name(key), key) for key in inside)
        self._outside = {self.name(key): key for key in keys if not self.is_inside(key)}

    def key_of(self, name: str) -> str | None:
        """The tensor of this name inside the scope, or else the one whose whole name it is."""
        return self.keys.get(name, self._outside.get(name))

    def is_inside(self, key: str) -> bool:
        return key.startswith(self.scope)

    def suffix(self, key: str) -> str:
        return self._suffix if key.endswith(self._suffix) else ""

    def name(self, key: str) -> str:
        return key.removeprefix(self.scope).removesuffix(self._suffix)

    def layer_name(self, key: str) -> str:
        """Its layer name, or its name if it has no other."""
        if key not in self.layer_names:
            return self.name(key)
        return self.layer_names[key].removeprefix(self.scope)


def _shared_scope(names: Collection[str]) -> str:
    """`a/` for `a/b/kernel` and `a/c/kernel`."""
    shared = ""
    for parts in zip(*(name.split("/")[:-1] for name in names), strict=False):
        if len(set(parts)) > 1:
            break
        shared += f"{parts[0]}/"
    return shared
