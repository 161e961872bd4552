"""Applying a recipe to the tensors that are left once training state is gone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from lightconv.catalog import ObjectGraph, Tensor
from lightconv.recipes.computed import Options
from lightconv.recipes.matching import Matcher
from lightconv.recipes.model import Constant, Decision, Recipe, Unmatched, Write
from lightconv.recipes.names import VARIABLE_SUFFIX, without_suffix
from lightconv.recipes.required import Requirements
from lightconv.recipes.torch_rules import TorchRules
from lightconv.text import did_you_mean, quote

_MOST_HINTS = 20


class Verdict(NamedTuple):
    decisions: Iterable[tuple[str, Decision]]
    constants: list[Constant]
    missing: list[str]
    notices: list[str]


def apply(
    recipe: Recipe,
    options: Options,
    tensors: Mapping[str, Tensor],
    is_selected: Callable[[str], bool],
    object_graph: Callable[[], ObjectGraph | None],
) -> Verdict:
    """Decide on the selected tensors. The others still count as present."""
    visible = without_suffix if recipe.drops_training_state else str
    selected = filter(is_selected, tensors)
    if recipe.keeps_unmatched:
        return Verdict(((key, [Write(visible(key))]) for key in selected), [], [], [])

    keys = {visible(key): key for key in tensors}
    matcher = Matcher(recipe, keys, options)
    has_objects = any(name != key for name, key in keys.items())
    torch = None
    if "torch" in recipe.ancestors:
        torch = TorchRules(tensors, object_graph() if has_objects else None, options)
        keys = {name: key for key, name in torch.names.items()} | keys

    decisions: dict[str, Decision] = {}
    left_to_torch: dict[str, None] = {}
    for key in selected:
        decision = matcher.decide(visible(key), tensors[key].shape)
        if torch and isinstance(decision, Unmatched):
            # A key can change with training, so rules may use the variable's steady name too.
            decision = matcher.decide(torch.names[key], tensors[key].shape)
            if isinstance(decision, Unmatched):
                decision = torch.decide(key)
                if isinstance(decision, list):
                    left_to_torch[key] = None
        decisions[key] = decision

    targets = {w.target for d in decisions.values() if isinstance(d, list) for w in d}
    suffix = VARIABLE_SUFFIX if has_objects else ""
    constants, missing = [], []
    for name, target, rule, scope in Requirements(matcher, keys).absent():
        # Another rule may supply the target from elsewhere, and a filter may do without it.
        if target in targets or (rule.match.text and not is_selected(name + suffix)):
            continue
        targets.add(target)
        if rule.fill is None:
            missing.append(name + suffix)
        elif rule.fill.shape is not None:
            constants.append(Constant(target, rule.fill.element, rule.fill.dtype, rule.fill.shape))
        elif (sibling := f"{scope}{rule.fill.like}") not in keys:
            missing += [sibling + suffix] if is_selected(sibling + suffix) else []
        elif isinstance(decisions.get(keys[sibling]), list):
            shape = tensors[keys[sibling]].shape
            constants.append(Constant(target, rule.fill.element, rule.fill.dtype, shape))

    notices = list(_unused_rules(recipe, matcher, keys))
    if torch:
        constants += [one for one in torch.constants(left_to_torch) if one.target not in targets]
        notices += torch.notices(left_to_torch)
    return Verdict(decisions.items(), constants, list(dict.fromkeys(missing)), notices)


def _unused_rules(recipe: Recipe, matcher: Matcher, names: Collection[str]) -> Iterator[str]:
    if recipe.is_builtin:
        return
    live = {rule.where for rule in matcher.rules(None)} - {where for where, _ in matcher.seen}
    unused = [r for r in recipe.rules[: recipe.own_rules] if r.where in live and not r.fill]
    for number, rule in enumerate(unused):
        hint = did_you_mean(rule.match.text, names) if number < _MOST_HINTS else ""
        yield f"{rule.where}: {quote(rule.match.text)} matched nothing.{hint}"
