"""The plan of a port: the module's text, and each tensor that its `state_dict` has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lightconv.core.catalog import Catalog
from lightconv.core.spelling import flag, graph_listing
from lightconv.core.text import count, examples, listing, printable
from lightconv.errors import PlanError
from lightconv.plan.build import Plan, with_floats_as
from lightconv.plan.selection import Selection
from lightconv.plan.settings import Settings
from lightconv.porting import classes, ends, names, network, repeats, rewrites, text, tracing
from lightconv.porting.reading import Reading, readings, selection_of
from lightconv.porting.recipe import MODULE_NAME, RECIPE
from lightconv.porting.stubs import Stubs
from lightconv.porting.tracing import Problem
from lightconv.recipes.mapper import Options, Output


@dataclass
class Attempt:
    """What the twins made of one reading of the network."""

    reading: Reading
    traced: tracing.Traced
    stubs: Stubs
    class_names: names.Names


def plan_port(catalog: Catalog, settings: Settings) -> Plan:
    """Raises PlanError with every layer that has no twin, unless stubs are asked for."""
    options = RECIPE.resolve_options(settings.options)
    selection = selection_of(catalog, settings)
    attempt = best_attempt(catalog, selection, options)
    reading, traced = attempt.reading, attempt.traced
    module = _module(traced, attempt.class_names)
    written = text.written(module, traced, attempt.stubs.texts(), reading.origin)
    outputs = [Output(key, tensor, RECIPE.name) for key, tensor in written.tensors.items()]
    outputs = with_floats_as(settings.dtype, outputs)
    used = dict.fromkeys(name for output in outputs for name in output.sources)
    return Plan(
        recipe=RECIPE,
        options=options,
        settings=settings.overridden(options=options),
        outputs=outputs,
        dropped=_dropped(selection, reading.network, used),
        notices=[
            *catalog.notices,
            *selection.shadows.notices(used),
            *_notices(traced, options),
            *reading.notices,
        ],
        files={MODULE_NAME: written.code.encode("ascii")},
    )


def best_attempt(catalog: Catalog, selection: Selection, options: Options) -> Attempt:
    """The first that has a twin for every layer, or else the last. Raises as `plan_port` does."""
    for reading in readings(catalog, selection, options):
        attempt = _attempt(reading, options)
        if not attempt.traced.problems:
            break
    problems = attempt.traced.problems
    if problems and (options["unknown"] != ["stub"] or _concern_ends(problems)):
        raise _refusal(catalog.label, reading.network, problems)
    return attempt


def _attempt(reading: Reading, options: Options) -> Attempt:
    chosen = reading.network
    is_moved = options["channels_first"] == ["true"]
    feature_maps = network.feature_maps(chosen) if is_moved else {}
    rewrites.rewrite(chosen)
    class_names = names.classes()
    stubs = Stubs(class_names)
    traced = tracing.traced(
        chosen,
        reading.tensor,
        float_type=reading.float_type,
        feature_maps=feature_maps,
        lacking=reading.lacking,
        stubs=stubs,
    )
    return Attempt(reading, traced, stubs, class_names)


def _concern_ends(problems: Sequence[Problem]) -> bool:
    """No stub can stand for an input or an output."""
    return any(problem.kind in ("input", "output") for problem in problems)


def _refusal(label: str, chosen: network.Network, problems: Sequence[Problem]) -> PlanError:
    causes = tracing.causes_among(problems)
    layers = list(dict.fromkeys(problem.name for problem in causes))
    unported = {problem.node for problem in causes if problem.node}
    cut = ends.cutting_off(chosen, unported)
    remedies = [
        f"{graph_listing()} lists the layers.",
        f"This cuts them off:\n  {cut}"
        if cut
        else f"{flag('inputs')} and {flag('outputs')} can cut them off.",
    ]
    if not _concern_ends(causes):
        remedies.insert(0, f"Pass {flag('unknown', 'stub')} to get a class to finish for each.")
    return PlanError(
        f"{label} has {count(len(layers), 'layer')} that cannot be ported exactly:"
        f"{listing(list(by_reason(causes)))}\n{' '.join(remedies)}",
        {"unported": layers},
    )


def by_reason(problems: Sequence[Problem]) -> Iterator[str]:
    grouped: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for problem in problems:
        grouped[problem.kind, problem.reason][problem.name] = None
    for (kind, reason), layers in grouped.items():
        yield f"{examples(list(layers))} ({kind}): {reason}"


def _module(traced: tracing.Traced, class_names: names.Names) -> classes.Module:
    inputs = [end.variable.name for end in traced.inputs]
    outputs = [end.variable.name for end in traced.outputs]
    model = classes.Definition("Model", "", inputs, traced.trace.statements, outputs)
    module = classes.Module(traced.trace, model, class_names)
    classes.outline_models(module)
    nested, module.definitions = module.definitions, []
    for definition in nested:
        repeats.fold_repeats(module, definition)
        module.definitions.append(definition)
    repeats.fold_repeats(module, model)
    return module


def _dropped(
    selection: Selection, chosen: network.Network, used: Mapping[str, None]
) -> dict[str, str]:
    """By stored name, why a tensor is in no output."""
    reasons = {
        tensor.name: "no layer on the way to the outputs needs it"
        for tensor in selection.tensors.values()
        if not tensor.is_operand
    }
    inputs = (value for node in chosen.nodes for value in node.inputs)
    in_code = [value.constant.name for value in inputs if value.constant and value.constant.name]
    reasons |= dict.fromkeys(in_code, "written into the code") | selection.dropped
    return {name: reason for name, reason in reasons.items() if name not in used}


def _notices(traced: tracing.Traced, options: Options) -> Iterator[str]:
    if traced.problems:
        lines = "".join(f"\n  {printable(line)}" for line in by_reason(traced.problems))
        yield f"These are stubs in {MODULE_NAME}, which raise until you have written them:{lines}"
    for remark, layers in traced.trace.remarks.items():
        yield f"These layers {remark}: {examples(list(dict.fromkeys(layers)))}."
    ends = [*traced.inputs, *traced.outputs]
    if options["channels_first"] == ["true"] and not any(end.variable.axes for end in ends):
        yield "No input or output is a feature map with its channels last, so none was moved."
