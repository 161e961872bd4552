"""Putting what a Keras layout says of each weight into the catalog, for HDF5 and TensorFlow.js."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping

from lightconv.core.catalog import Annotator, Catalog, Unread
from lightconv.core.names import join
from lightconv.core.role import Layer, Role
from lightconv.core.tensor import Tensor
from lightconv.core.text import count
from lightconv.formats.keras import parts, positional, quantized, state
from lightconv.formats.keras.config import Config, describe
from lightconv.formats.keras.scopes import PROJECTIONS
from lightconv.graph.model import Graph

_SOME_WEIGHT = ("RNN", "GroupedQueryAttention")


class KerasAnnotator(Annotator):
    """The graph of a model's config. Its methods import what they need, which `raw` does not."""

    def __init__(self, catalog: Catalog, model: Config | None) -> None:
        self.catalog, self.model = catalog, model

    def graph(self) -> Graph | None:
        tensors = self.catalog.tensors.values()
        roles = [(tensor, tensor.role) for tensor in tensors if tensor.role]
        return graph_of(self.model, roles, self.catalog.label) if self.model else None

    def describe(self) -> None:
        from lightconv.formats.keras.layers import add_operations
        from lightconv.formats.roles import add_evidence

        roles = filter(None, (tensor.role for tensor in self.catalog.tensors.values()))
        add_operations({role.layer for role in roles if role.layer}, self.model)
        with self.catalog.reading_graph("model_config"):
            if graph := self.graph():
                add_evidence(self.catalog, graph)


def graph_of(model: Config, roles: Iterable[tuple[Tensor, Role]], label: str) -> Graph | None:
    """The model's graph, in which each layer has those of the tensors whose roles name it."""
    from lightconv.formats.keras.graph import translate

    names = {node.layer.name for node in model.descendants()}
    weights: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for tensor, role in roles:
        owner = owner_of(role, names)
        inner = role.layer.name.removeprefix(owner).lstrip("/") if role.layer else ""
        weights[owner][join(inner, role.part)] = tensor
    return translate(model, weights, label)


def owner_of(finding: Role | str, names: Container[str]) -> str:
    """The nearest of these layers or models that holds a weight, which may be a custom one."""
    name = finding.layer.name if isinstance(finding, Role) and finding.layer else ""
    while name and name not in names:
        name = name.rpartition("/")[0]
    return name


def record(catalog: Catalog, findings: Iterable[state.Finding], model: Config | None) -> None:
    """Set each role, state and quantization, and report the layers that lack their weights.

    The tensors are then listed in the order of the model's layers.
    """
    nodes = model.descendants() if model else ()
    places = {node.layer.name: place for place, node in enumerate(nodes)}
    ordered = sorted(findings, key=lambda pair: places.get(owner_of(pair[1], places), len(places)))
    roles = {name: finding for name, finding in ordered if isinstance(finding, Role)}
    kinds = {name: finding for name, finding in ordered if isinstance(finding, str)}
    kinds |= state.among_weights(roles, catalog.tensors)
    for name, _ in ordered:
        tensor = catalog.tensors.pop(name)
        if name in kinds:
            catalog.tensors[name] = tensor._replace(state=kinds[name])
            continue
        role = roles[name]
        alias = role.full_name
        catalog.tensors[name] = tensor._replace(
            role=role, aliases=() if alias == name else (alias,)
        )

    weights = {name: catalog.tensors[name] for name in roles}
    for name, scheme in quantized.schemes(weights):
        catalog.tensors[name] = weights[name]._replace(quantization=scheme)
    if model:
        catalog.unread |= missing_layers(model, [owner_of(role, places) for role in roles.values()])


def record_positional(
    catalog: Catalog, object_names: Mapping[str, str] | None, model: Config | None
) -> None:
    """As `record`, for weights that are stored by position. See `positional.findings`."""
    for name in positional.gaps([*catalog.tensors, *catalog.skipped, *catalog.unread]):
        catalog.unread[name] = Unread("absent, though a later weight of its layer is there")
    tensors = list(catalog.tensors.values())
    record(catalog, positional.findings(tensors, catalog.unread, object_names, model), model)
    if model:
        record_averages(catalog, state.averages_by_position(catalog.tensors, model))


def record_averages(catalog: Catalog, averages: Mapping[str, str]) -> None:
    for name, owner in averages.items():
        catalog.tensors[name] = catalog.tensors[name]._replace(
            state=state.AVERAGE, average_of=owner
        )


def missing_layers(model: Config, owners: Iterable[str]) -> dict[str, Unread]:
    """The layers of `model` that have too few weights, by name.

    `owners` has, for each weight in the files, the name of the nearest layer or model of the
    config that holds it.
    """
    held = Counter(owners)
    # A layer that two models share may be saved with only one of them.
    most: Counter[tuple[str, str]] = Counter()
    for node in model.descendants():
        most[node.identity] = max(most[node.identity], held[node.layer.name])

    def lacking_within(node: Config) -> dict[Config, int]:
        if not node.children:
            lacking = _fewest(node.layer) - most[node.identity]
            return {node: lacking} if lacking > 0 else {}
        within: dict[Config, int] = {}
        for child in node.children:
            within |= lacking_within(child)
        # Weights that a model holds under other names may be these, as after a renaming.
        return within if sum(within.values()) > held[node.layer.name] else {}

    return {
        node.layer.name: Unread(
            f"its config calls for {count(_fewest(node.layer), 'weight')}, and the files lack "
            f"{lacking}",
            prefix=f"{node.layer.name}/",
        )
        for node, lacking in lacking_within(model).items()
    }


def _fewest(layer: Layer) -> int:
    """How many weights a layer surely has. A custom one may have none."""
    settings = layer.settings
    if layer.kind == "Bidirectional":
        return 2 * _fewest(describe(settings.get("layer"), ""))
    if layer.kind == "MultiHeadAttention" and "key_dim" in settings:
        return len(PROJECTIONS) * (2 if settings.get("use_bias") is True else 1)
    if layer.kind == "Normalization" and settings.get("mean", ()) is not None:
        return 0  # It was given its statistics, or it is a custom class of this common name.
    return int(layer.kind in _SOME_WEIGHT) + len(parts.expected(layer, unless_stated=False))
