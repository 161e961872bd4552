"""Saying why a plan fails, with the likeliest cause first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from lightconv.core.catalog import Catalog
from lightconv.core.folding import natural_key
from lightconv.core.names import VARIABLE_SUFFIX, without_suffix
from lightconv.core.spelling import flag
from lightconv.core.text import examples, listing, quote
from lightconv.errors import SourceError
from lightconv.families.recognition import recognise
from lightconv.plan import resemblance
from lightconv.plan.ledger import Ledger
from lightconv.plan.model import Plan
from lightconv.plan.paragraphs import paragraphs
from lightconv.plan.problems import Problems
from lightconv.recipes.model import Recipe

_MOST_IDLE_RULES = 20


def explain(
    catalog: Catalog,
    plan: Plan,
    ledger: Ledger,
    problems: Problems,
    *,
    has_matches: bool,
    lacks_ema: bool,
) -> str:
    """The message for a plan that has `problems`, or that writes nothing.

    `has_matches` says that the recipe had a use for some tensor, and `lacks_ema` that the source
    holds only shadows and --ema was not given.
    """
    label, recipe = catalog.label, plan.recipe
    if lacks_ema and (problems.missing or problems.unmatched):
        return (
            f"{label} holds only the EMA shadows of its weights. "
            f"Pass {flag('ema', True)} to convert them."
        )
    causes = [rule.message for rule in ledger.idle_rules[:_MOST_IDLE_RULES]]
    if len(ledger.idle_rules) > len(causes):
        causes.append(f"{len(ledger.idle_rules) - len(causes):,} more rules matched nothing.")
    if problems.unread and not ledger.selected:
        return "\n".join([f"{label} has no weights that can be read.", *paragraphs(problems, {})])
    if not ledger.selected or not (problems or "unmatched" in plan.dropped.values()):
        return "\n".join([_nothing_left(catalog, plan), *causes])

    heading = f"{label} does not fit the recipe {quote(recipe.name)}."
    fitting = recognise(catalog)
    if stranded := {key for rule in ledger.idle_rules for key in rule.stranded}:
        # What follows from a known slip would bury it, and its missing names are misspelt.
        others = [entry for entry in problems.unmatched if entry.key not in stranded]
        problems = replace(problems, unmatched=others, missing=())
    elif not has_matches:
        heading = _nothing_matched(catalog, recipe, ledger.selected, has_family=bool(fitting))
        if problems.missing:  # A family's whole model is missing, which need not be listed.
            problems = Problems()
    advice = [
        f"{flag('recipe', name)} fits it." for name in fitting if name not in recipe.ancestors[:1]
    ]
    layer_names = _layer_names(catalog)
    if ledger.idle_rules and not recipe.knows_layers and _is_tf2(layer_names):
        causes.append('Rules see keys alone. To match layer names too, write `extends = "torch"`.')
    return "\n".join([heading, *advice, *causes, *paragraphs(problems, layer_names)])


def _is_tf2(keys: Iterable[str]) -> bool:
    return any(key.endswith(VARIABLE_SUFFIX) for key in keys)


def _nothing_left(catalog: Catalog, plan: Plan) -> str:
    is_numeric = any(tensor.dtype.is_numeric for tensor in catalog.tensors.values())
    why = "no tensor is left to write" if is_numeric else "it holds no numeric tensor"
    reasons = Counter(plan.dropped.values())
    dropped = [f"{number:,} dropped: {reason}" for reason, number in reasons.items()]
    return f"{catalog.label}: {why}. Check the source and any filters.{listing(dropped)}"


def _nothing_matched(
    catalog: Catalog, recipe: Recipe, selected: Sequence[str], *, has_family: bool
) -> str:
    opening = (
        f"no tensor of {catalog.label} matched the recipe {quote(recipe.name)}. "
        f"Its names are like {examples(sorted(selected, key=natural_key))}"
    )
    sentences = [f"{opening}; `lightconv inspect` lists them."]
    if not (recipe.rules or recipe.mapper or recipe.extends_torch):
        sentences.append(
            'The recipe has no rules. Add some, or `keep_unmatched = true`, or extend "torch".'
        )
    elif not has_family and (near := resemblance.near_families(catalog)):
        sentences += near
    elif layout := resemblance.other_layout(catalog, recipe):
        sentences.append(layout)
    return "\n".join(sentences)


def _layer_names(catalog: Catalog) -> dict[str, str]:
    """By stored name, for the tensors whose layer name says more than that does."""
    with suppress(SourceError):  # A graph that cannot be read must not hide the plan's problems.
        catalog.describe()
    return {
        name: tensor.aliases[0]
        for name, tensor in catalog.tensors.items()
        if tensor.aliases and tensor.aliases[0] != without_suffix(name)
    }
