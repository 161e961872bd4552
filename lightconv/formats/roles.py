"""Giving a catalog's tensors the roles that its graph shows, whichever format that came from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lightconv.core.catalog import Catalog
from lightconv.core.role import Role
from lightconv.graph import cells
from lightconv.graph.model import Graph, Use
from lightconv.graph.readings import Reading, cut_biases, products, readings


def role_of(reading: Reading) -> Role:
    """What one node makes of a weight. It has no layer."""
    return Role(
        use=reading.weight.use,
        outputs_first=reading.weight.outputs_first,
        operation=reading.operation,
        flattened=reading.flattened,
        producer=reading.producer,
    )


def add_evidence(catalog: Catalog, graph: Graph) -> None:
    """Add to each role what all the nodes that read its tensor agree on, and set the order.

    A source may have two graphs. What the first has told of the order and the edges stays.
    """
    by_name: dict[str, list[Reading]] = defaultdict(list)
    for reading in readings(graph):
        by_name[reading.weight.name].append(reading)
    for name, found in by_name.items():
        if (tensor := catalog.tensors.get(name)) and (role := _agreed(found)):
            catalog.tensors[name] = tensor._replace(role=_merged(tensor.role or Role(), role))
    for name in cut_biases(graph):
        if (tensor := catalog.tensors.get(name)) and tensor.role is None:
            catalog.tensors[name] = tensor._replace(role=Role(use=Use.BIAS))
    _add_keras_cells(catalog, graph)
    if by_name and not catalog.order:
        catalog.order = _order(catalog, graph)


def _order(catalog: Catalog, graph: Graph) -> list[str]:
    """Every tensor, as the nodes read them. Those that none reads come last."""

    def as_read() -> Iterator[str]:
        for node in graph.nodes:
            yield from (weight.name for weight in node.weights.values())
            yield from (value.stored.name for value in node.inputs if value.stored)

    names = dict.fromkeys([*as_read(), *catalog.tensors])
    return [name for name in names if name in catalog.tensors]


def _agreed(found: Sequence[Reading]) -> Role | None:
    """The one role that the readings of a tensor agree on, or None if their layouts differ."""
    found = [reading for reading in found if reading.weight.use] or found
    for winner in (Use.TABLE, Use.LSTM):  # A table may be tied to the output's kernel.
        found = [reading for reading in found if reading.weight.use is winner] or found
    if len(set(map(_layout, found))) > 1:
        return None
    # What feeds a layer's own function is unknown, but its model's may show it.
    maps = {reading.flattened for reading in found} - {None}
    producers = {reading.producer for reading in found}
    return replace(
        role_of(found[0]),
        flattened=maps.pop() if len(maps) == 1 else None,
        producer=producers.pop() if len(producers) == 1 else "",
    )


def _layout(reading: Reading) -> tuple[object, ...]:
    """What two readings must share to agree. A convolution may be tied to its transpose."""
    weight = reading.weight
    use = Use.CONVOLUTION if weight.use is Use.TRANSPOSED_CONVOLUTION else weight.use
    return use, weight.outputs_first, getattr(reading.operation, "equation", None)


def _merged(known: Role, told: Role) -> Role:
    if known.use:
        return known
    return replace(
        known,
        use=told.use,
        outputs_first=told.outputs_first,
        operation=told.operation,
        flattened=told.flattened if known.flattened is None else known.flattened,
        producer=told.producer if known.producer is None else known.producer,
    )


def _add_keras_cells(catalog: Catalog, graph: Graph) -> None:
    """Tell the activations of each `kernel` that has a `recurrent_kernel` beside it."""
    tensors = {(*tensor.aliases, key)[0]: tensor for key, tensor in catalog.tensors.items()}
    scopes = [name.removesuffix("recurrent_kernel") for name in tensors if "recurrent_" in name]
    multiplied = products(graph) if scopes else {}
    for scope in scopes:
        kernel, recurrent = (tensors.get(scope + leaf) for leaf in ("kernel", "recurrent_kernel"))
        if kernel is None or recurrent is None:
            continue
        has_gates = kernel.shape[-1:] != recurrent.shape[:1]
        if cell := cells.keras_cell(multiplied.get(kernel.name, []), has_gates=has_gates):
            role = replace(kernel.role or Role(), operation=cell)
            catalog.tensors[kernel.name] = kernel._replace(role=role)
