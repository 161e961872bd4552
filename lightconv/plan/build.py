"""From a catalog and a recipe to a plan, in which every source is written or knowingly dropped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import BY_NAME, DType
from lightconv.core.expression import cast
from lightconv.core.spelling import flag
from lightconv.core.text import count, examples
from lightconv.errors import PlanError, SourceError
from lightconv.plan import auto, chain
from lightconv.plan.ledger import Ledger
from lightconv.plan.model import Plan
from lightconv.plan.problems import find_problems
from lightconv.plan.selection import Selection
from lightconv.plan.settings import Settings
from lightconv.recipes import options, scope
from lightconv.recipes.mapper import Drop, Output, Weights
from lightconv.recipes.model import Recipe


def build(catalog: Catalog, recipe: Recipe | None, settings: Settings) -> Plan:
    """Plan every output. No recipe means that `auto` found no family, and takes `raw`.

    Raises PlanError, with every problem at once, if the tensors do not fit.
    """
    notices = list(catalog.notices)
    if catalog.lacks_weights:
        if recipe is None or recipe.drops_training_state:
            raise SourceError(
                f"{catalog.lacks_weights} {flag('recipe', 'raw')} converts just its constants."
            )
        notices.append(catalog.lacks_weights)
    if recipe is None:
        recipe, advice = auto.without_family(catalog)
        notices += advice

    chosen = options.resolve(recipe, settings.options)
    selection = Selection(catalog, recipe, settings)
    weights = Weights(
        catalog=catalog,
        tensors=selection.weights,
        options=chosen,
        scope=scope.chosen(recipe, chosen, selection.weights),
        dequantizes=selection.dequantizes,
    )
    ledger = chain.run(recipe, weights, selection.filter)
    has_matches = ledger.has_matches()
    _settle_unmatched(ledger, weights, settings.unmatched)

    outputs = [*ledger.outputs, *ledger.constants]
    if settings.dtype:
        outputs = [_with_floats_as(BY_NAME[settings.dtype], output) for output in outputs]
    outputs += selection.quantized.scales(outputs)  # After the cast, which would round them.
    plan = Plan(
        recipe=recipe,
        options=chosen,
        settings=settings.overridden(options=chosen, dequantize=selection.dequantizes),
        outputs=outputs,
        dropped=_dropped(selection, ledger),
        notices=notices,
    )
    problems = find_problems(plan, selection, ledger)
    prefixes = [unread.prefix for unread in catalog.unread.values() if unread.prefix]
    absent = [*ledger.waived, *catalog.unread, *prefixes]
    hints = [*selection.filter.notices(selection.tensors, absent), *ledger.notices]
    if problems or not ledger.outputs:
        from lightconv.plan.explanation import explain  # A plan that fits needs none of it.

        lacks_ema = selection.shadows.are_alone and not settings.ema
        message = explain(
            catalog, plan, ledger, problems, has_matches=has_matches, lacks_ema=lacks_ema
        )
        raise PlanError("\n".join([message, *hints]), problems.as_lists())
    notices += [*_notices(selection, ledger), *hints]
    return plan


def _settle_unmatched(ledger: Ledger, weights: Weights, unmatched: str) -> None:
    """Do with what is left as --unmatched says. What is still left then is an error."""
    if unmatched == "keep":
        keep = chain.Keep(weights, strips_suffix=False, origin=flag("unmatched", "keep"))
        ledger.record(keep.map(ledger.left))
    elif unmatched == "drop":
        ledger.record(Drop(key, "unmatched") for key in ledger.left)


def _with_floats_as(dtype: DType, output: Output) -> Output:
    if not output.dtype.is_float:
        return output
    return Output(output.name, cast(output.expression, dtype), output.origin)


def _dropped(selection: Selection, ledger: Ledger) -> dict[str, str]:
    """By stored name. A tensor that some output reads is not dropped, whatever else was said."""
    by_rules = {selection.weights[key].name: reason for key, reason in ledger.dropped.items()}
    dropped = selection.dropped | by_rules
    return {name: reason for name, reason in dropped.items() if name not in ledger.used}


def _notices(selection: Selection, ledger: Ledger) -> Iterator[str]:
    if ledger.constants:
        yield _constants_notice(ledger.constants)
    yield from selection.shadows.notices(ledger.used)
    yield from selection.quantized.notices(ledger.used)
    read = [name for name in selection.dropped if name in ledger.used]
    if filtered := [name for name in read if name not in selection.quantized.ranges]:
        yield f"These are filtered out, but are read as operands: {examples(filtered)}."
    yield from (rule.message for rule in ledger.idle_rules)


def _constants_notice(constants: Sequence[Output]) -> str:
    return (
        f"Added {count(len(constants), 'constant')} that the target needs and the source "
        f"does not have: {examples([constant.name for constant in constants], 2)}."
    )
