"""Telling the author of a recipe file which of its rules probably do not do what was meant."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from lightconv.core.text import count, did_you_mean, examples, quote
from lightconv.recipes.mapper import Doubt, IdleRule, Options
from lightconv.recipes.matching import Match, Matcher
from lightconv.recipes.model import Recipe, Rule
from lightconv.recipes.pattern import Pattern, Wildcard

_MOST_HINTS = 20
_POSITION = re.compile(r"(?:layer(?:_with_weights)?-)?\d+")


def idle_rules(
    recipe: Recipe,
    options: Options,
    matcher: Matcher,
    used: Collection[Rule],
    keys: Mapping[str, str],
) -> list[IdleRule]:
    """The user's rules that apply and are not among `used`. `keys` is by the names rules see."""
    if recipe.is_builtin:
        return []

    def idle_in(layer: str | None) -> list[Rule]:
        rules = matcher.rules(layer)
        return [rule for rule in rules if recipe.owns(rule) and rule not in used and not rule.fill]

    top_level = idle_in(None)
    nested = [rule for layer in recipe.layers for rule in idle_in(layer)]
    suspects = [rule for rule in [*top_level, *nested] if _may_lack_slash(rule)]
    found = {}
    for rule in suspects[:_MOST_HINTS]:
        if names := _taken_with_slash(recipe, options, rule, keys):
            found[rule] = IdleRule(
                f"{rule.where}: {quote(rule.match.text)} matched nothing, because it lacks a final "
                f"slash. The layer {quote(rule.use)} gets the rest of the name, so write "
                f"{quote(rule.match.text + '/')}. That takes {count(len(names), 'tensor')}, such "
                f"as {quote(names[0])}.",
                stranded=[keys[name] for name in names],
            )
    for number, rule in enumerate(top_level):
        if rule not in found:
            hint = _hint(rule, matcher, keys) if number < _MOST_HINTS else ""
            found[rule] = IdleRule(f"{rule.where}: {quote(rule.match.text)} matched nothing.{hint}")
    return list(found.values())


def _hint(rule: Rule, matcher: Matcher, names: Collection[str]) -> str:
    if rule.match.any_in(names, matcher.tables):
        return (
            " Some names fit it, but earlier rules take them, or a filter or the rule's `rank`, "
            "`shape` or conditions leave them out."
        )
    return did_you_mean(rule.match.text, names)


def _may_lack_slash(rule: Rule) -> bool:
    return bool(rule.use and rule.match.text) and not rule.match.text.endswith("/")


def _taken_with_slash(
    recipe: Recipe, options: Options, suspect: Rule, names: Collection[str]
) -> list[str]:
    mended = replace(suspect, match=Pattern(suspect.match.text + "/", recipe.tables))

    def with_mended(rules: Sequence[Rule]) -> list[Rule]:
        return [mended if rule is suspect else rule for rule in rules]

    layers = {layer: with_mended(rules) for layer, rules in recipe.layers.items()}
    trial = replace(recipe, rules=with_mended(recipe.rules), layers=layers)
    matcher = Matcher(trial, names, options)
    return [
        name for name in names if any(step.rule is mended for step in matcher.steps_to(name, None))
    ]


def binds_position(match: Match, layer_name: str, target: str) -> bool:
    """Whether a wildcard put a position such as `layer_with_weights-0` in a target's name.

    A rule that names the position, as `layer_with_weights-{n:int}` does, means to.
    """
    named_parts = layer_name.split("/")
    for step in match.steps:
        for placeholder, text in zip(step.rule.match.placeholders, step.captures, strict=True):
            if not (isinstance(placeholder, Wildcard) and placeholder.name):
                continue
            for part in text.split("/"):
                is_position = _POSITION.fullmatch(part) and part not in named_parts
                if is_position and part in match.name.split("/") and part in target:
                    return True
    return False


def position_notices(recipe: Recipe, layer_names: Mapping[Match, str]) -> Iterator[str]:
    """One notice for each rule that named targets after positions, whose layers have names."""
    by_rule: dict[Rule, list[Match]] = {}
    for match in layer_names:
        by_rule.setdefault(match.steps[0].rule, []).append(match)
    remedy = "put `layer_names_first = true` at the top of the recipe"
    if recipe.layer_names_first:
        remedy = "write a `match` that fits them"
    for rule, matches in by_rule.items():
        yield (
            f"{rule.where}: a placeholder took a layer's position, not its name, in "
            f"{examples([match.name for match in matches], 1)}. `torch` knows that tensor as "
            f"{quote(layer_names[matches[0]])}. To match layer names, {remedy}."
        )


def doubts(recipe: Recipe, used: Collection[Rule]) -> list[Doubt]:
    """Those of the rules that took effect."""
    rules = chain(recipe.rules, *recipe.layers.values())
    return [Doubt(rule.where, rule.doubt) for rule in rules if rule.doubt and rule in used]
