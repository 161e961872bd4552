"""Putting what a Keras layout says of each weight into the catalog, for HDF5 and TensorFlow.js."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from lightconv.core.catalog import Catalog, Unread
from lightconv.core.role import Role
from lightconv.formats.keras import missing, positional, quantized, state
from lightconv.formats.keras.config import Node
from lightconv.formats.keras.entries import joined


def record(catalog: Catalog, findings: Iterable[state.Finding], model: Node | None) -> None:
    """Set each role, state and quantization, and report the layers that lack their weights.

    The tensors are then listed in the order of the model's layers.
    """
    nodes = model.descendants() if model else ()
    places = {node.layer.name: place for place, node in enumerate(nodes)}

    def owner_of(finding: Role | str) -> str:
        name = finding.layer.name if isinstance(finding, Role) and finding.layer else ""
        while name and name not in places:  # A layer within a custom one goes where that is.
            name = name.rpartition("/")[0]
        return name

    ordered = sorted(findings, key=lambda pair: places.get(owner_of(pair[1]), len(places)))
    roles = {name: finding for name, finding in ordered if isinstance(finding, Role)}
    kinds = {name: finding for name, finding in ordered if isinstance(finding, str)}
    kinds |= state.among_weights(roles, catalog.tensors)
    for name, _ in ordered:
        tensor = catalog.tensors.pop(name)
        if name in kinds:
            catalog.tensors[name] = tensor._replace(state=kinds[name])
            continue
        role = roles[name]
        alias = joined(role.layer.name if role.layer else "", role.part)
        catalog.tensors[name] = tensor._replace(
            role=role, aliases=() if alias == name else (alias,)
        )

    weights = {name: catalog.tensors[name] for name in roles}
    for name, scheme in quantized.schemes(weights):
        catalog.tensors[name] = weights[name]._replace(quantization=scheme)
    if model:
        catalog.unread |= missing.layers(model, map(owner_of, roles.values()))


def record_positional(
    catalog: Catalog, object_names: Mapping[str, str] | None, model: Node | None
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


def record_unreadable(catalog: Catalog, name: str, reason: str) -> None:
    """Stop those recipes that need the layers, which only the damaged `name` would have told."""
    catalog.annotate = lambda: catalog.unread.update({name: Unread(reason)})
