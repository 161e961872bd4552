"""Finding the rule for a name. The first that matches wins, through any depth of layers.

With a rule `block_{n:int}/` that uses the layer `dense`, the name `block_3/kernel` takes two
steps: that rule, which captures `3`, and then the layer's rule `kernel`. The target is the `to`
of each step, joined.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache

from lightconv.core.layout import Shape
from lightconv.recipes.mapper import Options
from lightconv.recipes.model import Recipe, Rule
from lightconv.recipes.pattern import Captures, Pattern, Scan, Tables

_MOST_REMEMBERED = 1 << 16
_LONGEST_REMEMBERED = 128

_FEW_RULES = 32


@dataclass(frozen=True, slots=True)
class RuleStep:
    """One rule on the way to a tensor, and what its placeholders took."""

    rule: Rule
    captures: Captures
    left: int
    """How many characters of the name the outer rules left to this one."""


Steps = tuple[RuleStep, ...]


@dataclass(frozen=True, slots=True)
class Match:
    """The rules that lead to a name, outermost first."""

    name: str
    steps: Steps
    fits: bool
    """False if they are meant for this name, but one of them asks for another shape."""

    @property
    def rule(self) -> Rule:
        """The innermost, which says what is done."""
        return self.steps[-1].rule

    def prefix(self, tables: Tables) -> str:
        """The `to` of every rule that handed the name on, joined. Raises Invalid."""
        prefix = ""
        for step in self.steps:
            if step.rule.matches_start:
                prefix += step.rule.targets[0].name.render(step.captures, tables)
        return prefix

    def start(self) -> str:
        """The start of the name that the rules took."""
        last = self.steps[-1]
        return self.scope(last) + last.rule.match.name_for(last.captures)

    def wrong_shape(self, shape: Shape) -> str:
        """For a match that does not fit, what its rule asks of the shape."""
        rule = next(step.rule for step in self.steps if not _admits(step.rule, shape))
        wanted = rule.shape or ()
        if len(wanted) != len(shape):
            return f"{rule.where}: needs rank {len(wanted)}, not rank {len(shape)}"
        return f"{rule.where}: needs shape {list(wanted)}"

    def scope(self, step: RuleStep) -> str:
        """The start of the name, which the rules before `step` took."""
        return self.name[: len(self.name) - step.left]


class Matcher:
    """A recipe's rules, less those whose conditions fail for these names and options."""

    def __init__(self, recipe: Recipe, names: Collection[str], options: Options) -> None:
        self.tables = dict(recipe.tables)
        if recipe.computed_tables:
            self.tables.update(recipe.computed_tables(names, options))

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
            layer: _RuleIndex([rule for rule in rules if applies(rule)])
            for layer, rules in [(None, recipe.rules), *recipe.layers.items()]
        }
        self._remembered: dict[tuple[str, str, Shape | None], Steps] = {}

    def rules(self, layer: str | None) -> Sequence[Rule]:
        """Those of a layer, or with None those of the top level."""
        return self._layers[layer].rules

    def find(self, name: str, shape: Shape) -> Match | None:
        """The first rules that take this tensor, or else the first that would but for its shape."""
        if steps := self.steps_to(name, shape):
            return Match(name, steps, fits=True)
        if steps := self.steps_to(name, None):
            return Match(name, steps, fits=False)
        return None

    def steps_to(self, name: str, shape: Shape | None) -> Steps:
        """Empty if no rules lead to `name`. With no shape, any rule that would write it counts."""
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered.clear()
        return _NameSearch(self, name, shape).first_match(None, 0)


class _NameSearch:
    """The search for one name's rules.

    It stops at the first success, so whatever it meets a second time has failed. Skipping that
    keeps the work linear in the name's length, however the layers nest.
    """

    def __init__(self, matcher: Matcher, name: str, shape: Shape | None) -> None:
        self._matcher = matcher
        self._name = name
        self._shape = shape
        self._entered: set[tuple[str, int]] = set()
        self._scans: dict[Pattern, Scan] = {}

    def first_match(self, layer: str | None, start: int) -> Steps:
        """The steps by which `layer` takes the name from `start` to its end, if it does."""
        left = len(self._name) - start
        for rule in self._matcher._layers[layer].candidates(self._name, start):
            if rule.only_fills or not _admits(rule, self._shape):
                continue
            for end in self._ends(rule, start):
                inner = () if rule.use is None else self._enter(rule.use, end)
                if inner or rule.use is None:
                    return (RuleStep(rule, self._captures(rule, end), left), *inner)
        return ()

    def _ends(self, rule: Rule, start: int) -> list[int]:
        """Where the rule's pattern may stop: anywhere if a layer goes on, or else at the end."""
        pattern, name = rule.match, self._name
        may_end = rule.matches_start or name.endswith(pattern.endings)
        if not pattern.placeholders:
            ends = [start + len(pattern.head)]
        elif pattern in self._scans:
            ends = self._scans[pattern].new_ends(start)
        elif pattern.longest_literal in name and may_end:
            self._scans[pattern] = Scan(pattern, name, self._matcher.tables)
            ends = self._scans[pattern].new_ends(start)
        else:
            ends = []
        if rule.uses_torch:
            return [end for end in ends if end == start or _ends_scope(name, end)]
        if rule.use is not None:
            return ends
        return [len(name)] if len(name) in ends else []

    def _captures(self, rule: Rule, end: int) -> Captures:
        return self._scans[rule.match].captures(end) if rule.match.placeholders else ()

    def _enter(self, layer: str, start: int) -> Steps:
        if (layer, start) in self._entered:
            return ()
        self._entered.add((layer, start))
        if len(self._name) - start > _LONGEST_REMEMBERED:
            return self.first_match(layer, start)
        # Blocks repeat, so most ends of names were met before, in other names.
        question = (layer, self._name[start:], self._shape)
        if question not in self._matcher._remembered:
            self._matcher._remembered[question] = self.first_match(layer, start)
        return self._matcher._remembered[question]


def _ends_scope(name: str, end: int) -> bool:
    """Whether `end` is beside a slash, so that `conv` does not take `conv_transpose/kernel`."""
    return end < len(name) and "/" in (name[end - 1], name[end])


def _admits(rule: Rule, shape: Shape | None) -> bool:
    if rule.shape is None:
        return True
    if shape is None:
        return bool(rule.targets)
    if len(shape) != len(rule.shape):
        return False
    return all(wanted in (-1, size) for wanted, size in zip(rule.shape, shape, strict=True))


class _Anchor(Enum):
    START = "start"
    END = "end"
    ANYWHERE = "anywhere"


_Clue = tuple[_Anchor, str]
"""Literal text that every name which a rule matches has in that place."""


class _RuleIndex:
    """Narrows a long list of rules to the few that could match a name.

    Each is filed under its rarest clue, so that a rule for each tensor stays linear. Among
    `{a}/dense_1/{b}/kernel`, `{a}/dense_2/{b}/kernel` and so on, all end in `/kernel`, so the
    first is filed under `/dense_1/`.
    """

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        sharers = Counter(clue for rule in rules for clue in _clues(rule))
        self._positions: dict[_Clue, list[int]] = defaultdict(list)
        for position, rule in enumerate(rules):
            rarest = min(_clues(rule), key=sharers.__getitem__, default=(_Anchor.START, ""))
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
            if place is _Anchor.START:
                yield place, name[:length]
            elif place is _Anchor.END:
                yield place, name[-length:]
            else:
                for start in range(len(name) - length + 1):
                    yield place, name[start : start + length]


def _clues(rule: Rule) -> Iterator[_Clue]:
    """Those that are cheapest to look for come first, and so win a tie."""
    literals = list(rule.match.literals)
    if rule.match.head:
        yield _Anchor.START, literals.pop(0)
    if literals and rule.match.tail and not rule.matches_start:
        yield _Anchor.END, literals.pop()
    for literal in literals:
        yield _Anchor.ANYWHERE, literal
