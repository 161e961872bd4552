"""The plan of a port: the module's text, and each tensor that its `state_dict` has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from lightconv.core.catalog import Catalog
from lightconv.core.expression import Expr, Unfit
from lightconv.core.spelling import flag, graph_listing, verb
from lightconv.core.text import count, examples, listing, printable, quote
from lightconv.errors import PlanError, SourceError
from lightconv.graph import operations as ops
from lightconv.graph.model import Graph
from lightconv.plan.build import Plan, with_floats_as
from lightconv.plan.selection import Selection
from lightconv.plan.settings import Settings
from lightconv.porting import classes, names, network, repeats, rewrites, text, tracing
from lightconv.porting.recipe import MODULE_NAME, RECIPE
from lightconv.porting.stubs import Stubs
from lightconv.porting.tracing import Problem
from lightconv.recipes.mapper import Options, Output, Weights

ORIGINS = {"hdf5": "Keras", "keras": "Keras", "tflite": "TFLite"}
"""The formats that can be ported."""
_MAY_HAVE_NO_WEIGHTS = (ops.LayerNorm, ops.GroupNorm, ops.Attention)
"""So their twins would not notice that those were taken for another layer's."""


def plan_port(catalog: Catalog, settings: Settings) -> Plan:
    """Raises PlanError with every layer that has no twin, unless stubs are asked for."""
    options = RECIPE.resolve_options(settings.options)
    graph = _graph_of(catalog)
    selection = Selection(catalog, RECIPE, settings.overridden(dequantize=False))
    chosen = network.cut(
        graph,
        inputs=options.get("inputs", ()),
        outputs=options.get("outputs", ()),
        signature="".join(options.get("signature", ())),
    )
    is_moved = options["channels_first"] == ["true"]
    feature_maps = network.feature_maps(chosen) if is_moved else {}
    rewrites.rewrite(chosen)

    weights = Weights(catalog=catalog, tensors=selection.tensors, dequantizes=True)
    read = {weight.name for node in chosen.nodes for weight in node.weights.values()}
    is_double = any(selection.tensors[name].dtype.name == "float64" for name in read)
    class_names = names.classes()
    stubs = Stubs(class_names)
    traced = tracing.traced(
        chosen,
        partial(_real_values, weights),
        float_type="float64" if is_double else "float32",
        feature_maps=feature_maps,
        lacking=_lacking(catalog, graph),
        stubs=stubs,
    )
    if traced.problems and (options["unknown"] != ["stub"] or _concern_ends(traced.problems)):
        raise _refusal(catalog.label, traced.problems)

    module = _module(traced, class_names)
    written = text.written(module, traced, stubs.texts(), ORIGINS[catalog.format])
    outputs = [Output(key, tensor, RECIPE.name) for key, tensor in written.tensors.items()]
    outputs = with_floats_as(settings.dtype, outputs)
    used = dict.fromkeys(name for output in outputs for name in output.sources)
    return Plan(
        recipe=RECIPE,
        options=options,
        settings=settings.overridden(options=options),
        outputs=outputs,
        dropped=_dropped(selection, chosen, used),
        notices=[
            *catalog.notices,
            *selection.shadows.notices(used),
            *_notices(graph, traced, options),
        ],
        files={MODULE_NAME: written.code.encode("ascii")},
    )


def _graph_of(catalog: Catalog) -> Graph:
    draft = f"For a PyTorch model that you write yourself, {verb('draft')} works out its weights."
    if catalog.format not in ORIGINS:
        raise SourceError(
            f"{catalog.label} is of the format {catalog.format}, and only Keras and TFLite files "
            f"are ported. {draft}"
        )
    graph = catalog.graph()
    if graph is None:
        raise SourceError(
            f"{catalog.label} holds weights, and no network. Pass the whole model, or put the JSON "
            f"of its to_json() beside it. {draft}"
        )
    return graph


def _real_values(weights: Weights, key: str) -> Expr:
    try:
        return weights.value(key)
    except Unfit as problem:
        label = weights.catalog.label
        raise PlanError(
            f"{label}: {quote(key)} cannot be dequantized: {problem}. Port the model as it was "
            "before it was quantized.",
            {"quantized": [key]},
        ) from None


def _lacking(catalog: Catalog, graph: Graph) -> dict[str, str]:
    """Why each layer's weights are not all there. Raises PlanError if any other weights are not."""
    layers = {node.name for node in graph.nodes}
    if others := [name for name in catalog.unread if name not in layers]:
        lines = [f"{name}  ({catalog.unread[name].reason})" for name in others]
        raise PlanError(
            f"{catalog.label} has weights that are absent or unreadable:{listing(lines)}\n"
            "Get the whole model.",
            {"unread": others},
        )
    lacking = {name: unread.reason for name, unread in catalog.unread.items()}
    placed = {weight.name for node in graph.nodes for weight in node.weights.values()}
    if strays := [name for name, one in catalog.tensors.items() if one.role and name not in placed]:
        reason = f"it has no weights, and the file does not tell whose {examples(strays, 1)} is"
        lacking |= {
            node.name: reason
            for node in graph.nodes
            if isinstance(node.operation, _MAY_HAVE_NO_WEIGHTS) and not node.weights
        }
    return lacking


def _concern_ends(problems: Sequence[Problem]) -> bool:
    """No stub can stand for an input or an output."""
    return any(problem.kind in ("input", "output") for problem in problems)


def _refusal(label: str, problems: Sequence[Problem]) -> PlanError:
    causes = [problem for problem in problems if not problem.is_consequence] or problems
    layers = list(dict.fromkeys(problem.name for problem in causes))
    remedies = [
        f"{flag('inputs')} and {flag('outputs')} can cut them off.",
        f"{graph_listing()} lists the layers.",
    ]
    if not _concern_ends(causes):
        remedies.insert(0, f"Pass {flag('unknown', 'stub')} to get a class to finish for each.")
    return PlanError(
        f"{label} has {count(len(layers), 'layer')} that cannot be ported exactly:"
        f"{listing(list(_by_reason(causes)))}\n{' '.join(remedies)}",
        {"unported": layers},
    )


def _by_reason(problems: Sequence[Problem]) -> Iterator[str]:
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
    }
    inputs = (value for node in chosen.nodes for value in node.inputs)
    in_code = [value.constant.name for value in inputs if value.constant and value.constant.name]
    reasons |= dict.fromkeys(in_code, "written into the code") | selection.dropped
    return {name: reason for name, reason in reasons.items() if name not in used}


def _notices(graph: Graph, traced: tracing.Traced, options: Options) -> Iterator[str]:
    if traced.problems:
        lines = "".join(f"\n  {printable(line)}" for line in _by_reason(traced.problems))
        yield f"These are stubs in {MODULE_NAME}, which raise until you have written them:{lines}"
    for remark, layers in traced.trace.remarks.items():
        yield f"These layers {remark}: {examples(list(dict.fromkeys(layers)))}."
    ends = [*traced.inputs, *traced.outputs]
    if options["channels_first"] == ["true"] and not any(end.variable.axes for end in ends):
        yield "No input or output is a feature map with its channels last, so none was moved."
    if len(graph.signatures) > 1 and not options.get("signature"):
        keys = examples(list(graph.signatures), 20)
        yield f"Ported the model's first subgraph. {flag('signature')} chooses among {keys}."
