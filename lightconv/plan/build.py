"""From a catalog and a recipe to a plan, in which every source is written or knowingly dropped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field

from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import BY_NAME
from lightconv.core.expression import cast
from lightconv.core.folding import natural_key
from lightconv.core.names import VARIABLE_SUFFIX, without_suffix
from lightconv.core.spelling import flag
from lightconv.core.text import count, examples, listing, quote
from lightconv.errors import PlanError, SourceError
from lightconv.families.recognition import recognise
from lightconv.plan import auto, chain
from lightconv.plan.chain import Decisions
from lightconv.plan.problems import Problems
from lightconv.plan.selection import Selection
from lightconv.plan.settings import Settings
from lightconv.recipes.mapper import Drop, IdleRule, Notice, Options, Output, Waived, Weights
from lightconv.recipes.model import Recipe

_MOST_IDLE_RULES = 20


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Every tensor to write. Each source is read by an output, or is among the `dropped`."""

    recipe: Recipe
    options: Options
    settings: Settings
    """As they took effect: with every option that has a value, and `dequantize` decided."""
    outputs: list[Output]
    dropped: dict[str, str]
    """Each source that is not written, with the reason."""
    notices: list[str]
    files: Mapping[str, bytes] = field(default_factory=dict)
    """What the tensors cannot be used without, by name: a port's module."""


def build(catalog: Catalog, recipe: Recipe | None, settings: Settings) -> Plan:
    """Plan every output. No recipe means that `auto` found no family.

    Raises PlanError, with every problem at once, if the tensors do not fit.
    """
    notices: list[str] = []
    if catalog.lacks_weights:
        if recipe is None or recipe.drops_training_state:
            raise SourceError(
                f"{catalog.lacks_weights} {flag('recipe', 'raw')} converts just its constants."
            )
        notices.append(catalog.lacks_weights)
    if recipe is None:
        recipe, advice = auto.without_family(catalog, settings)
        notices += advice

    chosen = recipe.resolve_options(settings.options)
    selection = Selection(catalog, recipe, settings)
    notices[:0] = catalog.notices  # Describing its tensors may have added one.
    weights = Weights(
        catalog=catalog,
        tensors=selection.weights,
        options=chosen,
        scope=recipe.scope(chosen, selection.weights),
        dequantizes=selection.dequantizes,
    )
    decisions = chain.run(recipe, weights, selection.filter)
    has_matches = decisions.has_matches()
    if settings.unmatched == "keep":
        origin = flag("unmatched", "keep")
        decisions.record(chain.keep(weights, decisions.left, unwraps=False, origin=origin))
    elif settings.unmatched == "drop":
        decisions.record(Drop(key, "unmatched") for key in decisions.left)

    outputs = with_floats_as(settings.dtype, [*decisions.outputs, *decisions.constants])
    outputs += selection.quantized.scales(outputs)  # After the cast, which would round them.
    plan = Plan(
        recipe=recipe,
        options=chosen,
        settings=settings.overridden(options=chosen, dequantize=selection.dequantizes),
        outputs=outputs,
        dropped=_dropped(selection, decisions),
        notices=notices,
    )
    problems = Problems(outputs, selection, decisions, allow_doubts=settings.allow_doubts)
    waived = [absent.name for absent in decisions.of(Waived)]
    prefixes = [unread.prefix for unread in catalog.unread.values() if unread.prefix]
    hints = [
        *selection.filter.notices(selection.tensors, [*waived, *catalog.unread, *prefixes]),
        *(notice.text for notice in decisions.of(Notice)),
    ]
    if decisions.outputs and not problems:
        notices += [*_notices(selection, decisions), *hints]
        return plan

    lacks_ema = selection.shadows.are_alone and not settings.ema
    if lacks_ema and (problems.missing or problems.unmatched):
        lines = [
            f"{catalog.label} holds only the EMA shadows of its weights. "
            f"Pass {flag('ema', True)} to convert them."
        ]
    else:
        lines = _explain(catalog, plan, decisions, problems, has_matches=has_matches)
    raise PlanError("\n".join([*lines, *hints]), problems.as_lists())


def with_floats_as(dtype: str | None, outputs: list[Output]) -> list[Output]:
    """The outputs with every float cast to `dtype`, if there is one."""
    if not dtype:
        return outputs
    return [
        Output(output.name, cast(output.expression, BY_NAME[dtype]), output.origin)
        if output.dtype.is_float
        else output
        for output in outputs
    ]


def _dropped(selection: Selection, decisions: Decisions) -> dict[str, str]:
    """By stored name. A tensor that some output reads is not dropped, whatever else was said."""
    by_rules = {selection.weights[key].name: reason for key, reason in decisions.dropped.items()}
    dropped = selection.dropped | by_rules
    return {name: reason for name, reason in dropped.items() if name not in decisions.used}


def _notices(selection: Selection, decisions: Decisions) -> Iterator[str]:
    if constants := [constant.name for constant in decisions.constants]:
        yield (
            f"Added {count(len(constants), 'constant')} that the target needs and the source "
            f"does not have: {examples(constants, 2)}."
        )
    yield from selection.notices
    yield from selection.shadows.notices(decisions.used)
    yield from selection.quantized.notices(decisions.used)
    read = [name for name in selection.dropped if name in decisions.used]
    if filtered := [name for name in read if name not in selection.quantized.ranges]:
        yield f"These are filtered out, but are read as operands: {examples(filtered)}."
    yield from (rule.message for rule in decisions.of(IdleRule))


def _explain(
    catalog: Catalog, plan: Plan, decisions: Decisions, problems: Problems, *, has_matches: bool
) -> list[str]:
    """The lines of the error for a plan that has `problems` or writes nothing, causes first.

    `has_matches` says that the recipe had a use for some tensor.
    """
    label, recipe, idle_rules = catalog.label, plan.recipe, decisions.of(IdleRule)
    causes = [rule.message for rule in idle_rules[:_MOST_IDLE_RULES]]
    if len(idle_rules) > len(causes):
        causes.append(f"{len(idle_rules) - len(causes):,} more rules matched nothing.")
    if problems.unread and not decisions.selected:
        return [f"{label} has no weights that can be read.", *problems.paragraphs({})]
    if not decisions.selected or not (problems or "unmatched" in plan.dropped.values()):
        return [_nothing_left(catalog, plan), *causes]

    heading = f"{label} does not fit the recipe {quote(recipe.name)}."
    fitting = recognise(catalog)
    is_listed = True
    if stranded := {key for rule in idle_rules for key in rule.stranded}:
        # What follows from a known slip would bury it, and its missing names are wrong.
        problems = copy(problems)
        problems.unmatched = [entry for entry in problems.unmatched if entry.key not in stranded]
        problems.missing = []
    elif not has_matches:
        heading = _nothing_matched(catalog, recipe, decisions.selected, has_family=bool(fitting))
        is_listed = not problems.missing  # A family's whole model need not be listed.
    advice = [
        f"{flag('recipe', name)} fits it." for name in fitting if name not in recipe.ancestors[:1]
    ]
    layer_names = _layer_names(catalog)
    is_tf2 = any(key.endswith(VARIABLE_SUFFIX) for key in layer_names)
    if idle_rules and not recipe.knows_layers and is_tf2:
        causes.append('Rules see keys alone. To match layer names too, write `extends = "torch"`.')
    return [heading, *advice, *causes, *(problems.paragraphs(layer_names) if is_listed else ())]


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
    elif not has_family and (near := auto.near_families(catalog)):
        sentences += near
    elif layout := auto.other_layout(catalog, recipe):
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
