"""Finding the rule for a name. The first that matches wins, through any depth of layers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from lightconv.layout import Shape
from lightconv.recipes.computed import COMPUTED_TABLES, Options
from lightconv.recipes.model import Decision, Drop, Misfit, Recipe, Refuse, Rule, Unmatched, Write
from lightconv.recipes.pattern import Captures, Invalid, Pattern

_FEW_RULES = 32


class Step(NamedTuple):
    """A rule, how much of the name the outer rules left to it, and what it captured."""

    rule: Rule
    left: int
    captures: Captures


class _Index:
    """Rules by their literal start, so that a recipe with a rule per tensor stays linear."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self._by_head: dict[str, list[int]] = defaultdict(list)
        for position, rule in enumerate(rules):
            self._by_head[rule.match.head].append(position)
        self._lengths = {len(head) for head in self._by_head}

    def candidates(self, name: str) -> list[Rule]:
        if len(self.rules) <= _FEW_RULES:
            return [rule for rule in self.rules if name.startswith(rule.match.head)]
        heads = {name[:length] for length in self._lengths}
        positions = (at for head in heads for at in self._by_head.get(head, ()))
        return [self.rules[position] for position in sorted(positions)]


class Matcher:
    """A recipe's rules, bound to one checkpoint's names and the user's options."""

    def __init__(self, recipe: Recipe, names: Collection[str], options: Options) -> None:
        self.tables = dict(recipe.tables)
        if recipe.computed_tables:
            self.tables.update(COMPUTED_TABLES[recipe.computed_tables](names, options))

        @cache
        def is_present(text: str) -> bool:
            return Pattern(text, self.tables).any_in(names, self.tables)

        def applies(rule: Rule) -> bool:
            return (
                all(value in options.get(key, ()) for key, value in rule.if_option.items())
                and (rule.if_present is None or is_present(rule.if_present.text))
                and (rule.if_absent is None or not is_present(rule.if_absent.text))
            )

        self._layers = {
            layer: _Index([rule for rule in rules if applies(rule)])
            for layer, rules in [(None, recipe.rules), *recipe.layers.items()]
        }
        # Blocks repeat, so most ends of names were seen before. It also keeps nesting polynomial.
        self._descend = lru_cache(maxsize=1 << 16)(self._first_match)
        self.seen: dict[tuple[str, str], dict[Captures, None]] = defaultdict(dict)
        """For each rule and scope, what its placeholders took, in the order met."""

    def rules(self, layer: str | None) -> Sequence[Rule]:
        return self._layers[layer].rules

    def decide(self, name: str, shape: Shape) -> Decision:
        trail = self.trail(name, shape)
        is_misfit = trail is None
        trail = trail or self.trail(name, None)
        if trail is None:
            return Unmatched()
        for step in trail:
            self.seen[step.rule.where, name[: len(name) - step.left]][step.captures] = None
        if is_misfit:
            return _wrong_shape(next(s.rule for s in trail if not _admits(s.rule, shape)), shape)
        *outer, (rule, _, captures) = trail
        if rule.drop or rule.refuse:
            return Drop(rule.drop) if rule.drop else Refuse(rule.refuse or "")
        try:
            prefix = "".join(self.target(step.rule, step.captures) for step in outer)
            return [
                Write(prefix + template.render(captures, self.tables), operations, rule.where)
                for template, operations in rule.targets
            ]
        except Invalid as problem:
            return Misfit(f"{rule.where}: {problem}")

    def target(self, rule: Rule, captures: Captures) -> str:
        return rule.targets[0].name.render(captures, self.tables)

    def trail(self, name: str, shape: Shape | None) -> list[Step] | None:
        """The rules that lead to `name`. With no shape, any that would write it count."""
        return self._first_match(None, name, shape)

    def _first_match(self, layer: str | None, rest: str, shape: Shape | None) -> list[Step] | None:
        for rule in self._layers[layer].candidates(rest):
            if not (_admits(rule, shape) or (shape is None and rule.targets)):
                continue
            if rule.use is None:
                if (captures := rule.match.match(rest, self.tables)) is not None:
                    return [Step(rule, len(rest), captures)]
                continue
            for end, captures in rule.match.match_starts(rest, self.tables):
                if inner := self._descend(rule.use, rest[end:], shape):
                    return [Step(rule, len(rest), captures), *inner]
        return None


def _admits(rule: Rule, shape: Shape | None) -> bool:
    if rule.shape is None:
        return True
    return (
        shape is not None
        and len(shape) == len(rule.shape)
        and all(wanted in (-1, size) for wanted, size in zip(rule.shape, shape, strict=True))
    )


def _wrong_shape(rule: Rule, shape: Shape) -> Misfit:
    wanted = rule.shape or ()
    if len(wanted) != len(shape):
        return Misfit(f"{rule.where}: needs rank {len(wanted)}, not rank {len(shape)}")
    return Misfit(f"{rule.where}: needs shape {list(wanted)}")
