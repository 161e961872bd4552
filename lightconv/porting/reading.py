"""From a catalog to the network that is to be ported, whichever way its files describe that."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from lightconv.core.catalog import Catalog
from lightconv.core.expression import Expr, Unfit, sources
from lightconv.core.spelling import flag, verb
from lightconv.core.text import examples, listing, quote
from lightconv.errors import LightconvError, PlanError, SourceError
from lightconv.graph import operations as ops
from lightconv.graph.excerpt import Excerpt, Request
from lightconv.graph.model import Graph
from lightconv.plan.selection import Selection
from lightconv.plan.settings import Settings
from lightconv.porting import ends, network
from lightconv.porting.lifting.naming import name_layers
from lightconv.porting.lifting.steps import Lifter
from lightconv.porting.network import Network
from lightconv.porting.recipe import RECIPE
from lightconv.recipes.mapper import Options, Weights, single

_MAY_HAVE_NO_WEIGHTS = (ops.LayerNorm, ops.GroupNorm, ops.Attention)
"""So their twins would not notice that those were taken for another layer's."""


class NoNetwork(SourceError):
    """The source holds only weights."""


@dataclass(frozen=True, kw_only=True)
class Reading:
    network: Network
    origin: str
    """The framework that it is from."""
    tensor: Callable[[str], Expr]
    """The real values of a weight or a constant, by its name. It raises PlanError without them."""
    lacking: Mapping[str, str]
    """By name, why a layer cannot have its weights."""
    notices: Sequence[str]

    @property
    def float_type(self) -> str:
        read = {weight.name for node in self.network.nodes for weight in node.weights.values()}
        is_double = False
        for name in read:
            with suppress(PlanError):  # Its layer may have no twin, which is worse.
                is_double |= self.tensor(name).dtype.name == "float64"
        return "float64" if is_double else "float32"


def selection_of(catalog: Catalog, settings: Settings) -> Selection:
    """The tensors for `readings`, which dequantizes each where a layer reads it."""
    return Selection(catalog, RECIPE, settings.overridden(dequantize=False))


def readings(catalog: Catalog, selection: Selection, options: Options) -> Iterator[Reading]:
    """At least one, and the most readable first. A SavedModel may have a config and operators.

    Raises NoNetwork if there is none, and PlanError if none has the ends that are named.
    """
    lifter = Lifter(partial(_stored, catalog, selection))
    tensor = partial(_real_values, lifter.constants.tensor, catalog.label)
    request = Request(
        inputs=options.get("inputs", ()),
        outputs=options.get("outputs", ()),
        signature=single(options, "signature"),
        follow=lifter.follow,
    )
    networks = catalog.networks(request)
    failures: list[LightconvError] = []
    has_one = False
    while True:
        try:
            source = next(networks, None)
            if source is None:
                break
            if isinstance(source, Graph):
                reading = _of_layers(catalog, source, request, tensor)
            else:
                reading = _of_operators(catalog, source, lifter, tensor)
        except PlanError as error:  # Another may have those ends.
            failures.append(error)
        else:
            has_one = True
            yield reading
    if not has_one:
        raise failures[0] if failures else _no_network(catalog)


def _of_layers(
    catalog: Catalog, graph: Graph, request: Request, tensor: Callable[[str], Expr]
) -> Reading:
    notices = []
    if len(graph.signatures) > 1 and not request.signature:
        keys = examples(list(graph.signatures), 20)
        notices = [f"Ported the model's first subgraph. {flag('signature')} chooses among {keys}."]
    return Reading(
        network=network.cut(graph, request.inputs, request.outputs, request.signature),
        origin="TFLite" if catalog.format == "tflite" else "Keras",
        tensor=tensor,
        lacking=_lacking(catalog, graph),
        notices=notices,
    )


def _of_operators(
    catalog: Catalog, excerpt: Excerpt, lifter: Lifter, tensor: Callable[[str], Expr]
) -> Reading:
    lifter.lift(excerpt)
    if not excerpt.are_outputs_stated:
        ends.settle(excerpt, catalog.label)
    chosen = network.of_excerpt(excerpt)
    name_layers(Graph(chosen.nodes, []), catalog.tensors)
    notices = []
    if excerpt.decided:
        notices.append(
            f"The branches on {examples(list(excerpt.decided))} take their side for inference. "
            "In training, only dropout and batch norms differ, as train() tells them."
        )
    if lifter.left_out:
        rates = examples(list(dict.fromkeys(lifter.left_out)))
        notices.append(f"Left out the dropout whose rate is {rates}, since that is no input.")
    return Reading(
        network=chosen,
        origin="TensorFlow",
        tensor=tensor,
        lacking=dict(_with_state(chosen, excerpt.assigned, tensor)),
        notices=notices,
    )


def _with_state(
    chosen: Network, assigned: Mapping[str, str], tensor: Callable[[str], Expr]
) -> Iterator[tuple[str, str]]:
    """The nodes that read a variable which each call changes, each with that reason."""
    for node in chosen.nodes if assigned else ():
        is_of_batch = isinstance(node.operation, ops.BatchNorm) and node.operation.training
        names = [weight.name for weight in node.weights.values() if not is_of_batch]
        names += [value.constant.name for value in node.inputs if value.constant]
        for source in (one for name in filter(None, names) for one in sources(tensor(name))):
            if source.name in assigned:
                yield node.name, f"it reads state, which {quote(assigned[source.name])} changes"


def _no_network(catalog: Catalog) -> NoNetwork:
    remedy = "Pass the whole model, or put the JSON of its to_json() beside it."
    if catalog.format in ("bundle", "v1"):
        remedy = "Pass a SavedModel, or put the checkpoint's .meta file beside it."
    elif catalog.format not in ("hdf5", "keras", "tfjs"):
        remedy = "Only the files of TensorFlow, Keras and TFLite are ported."
    return NoNetwork(
        f"{catalog.label} holds weights, and no network. {remedy} For a PyTorch model that you "
        f"write yourself, {verb('draft')} works out its weights."
    )


def _stored(catalog: Catalog, selection: Selection, key: str) -> Expr:
    """A graph may read a moving average under its own name, which a selection has given away."""
    tensors = selection.tensors if key in selection.tensors else catalog.tensors
    return Weights(catalog=catalog, tensors=tensors, dequantizes=True).value(key)


def _real_values(tensor: Callable[[str], Expr], label: str, key: str) -> Expr:
    try:
        return tensor(key)
    except Unfit as problem:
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
