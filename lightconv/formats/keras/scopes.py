"""Which scopes of Keras's variables are only parts of a layer: cells, directions, projections."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

Place = tuple[str, str]
"""A layer's name, and a part of that layer or what goes before one."""
Leaves = Mapping[str, Collection[str]]
"""By scope, the last steps of the names in it."""

PROJECTIONS = ("query", "key", "value", "output")

_CELL = re.compile(r"(?:\w*_)?cell(?:_\d+)*")
_DIRECTION = re.compile(r"(forward|backward)(?:_.+)?")
_PROJECTION = re.compile(r"_?(?:attention_)?(query|key|value|output|out)(?:_dense)?")


def inner_scopes(
    leaves: Leaves, *, with_heads: Iterable[str], backward: Collection[str] = ()
) -> dict[str, Place]:
    """The place of each scope that lies within a layer.

    `bi/forward_lstm/lstm_cell` is `forward/` of the layer `bi`, and `attend/query` is `query/` of
    `attend`. `with_heads` are the scopes whose kernels may have an axis for an attention's heads.
    Those in `backward` are known to be a Bidirectional's backward direction, whatever their names.
    """
    return _cells(leaves, backward) | _projections(with_heads)


def _cells(leaves: Leaves, backward: Collection[str]) -> dict[str, Place]:
    """The scope of each Keras cell, with the layer around it and what goes before its parts."""
    cells = [scope for scope, held in leaves.items() if "recurrent_kernel" in held]
    holders = {scope: _without_cell(scope) for scope in cells}
    cells_held = Counter(holders.values())
    places = {}
    for scope, holder in holders.items():
        # Stacked cells stay layers of their own, and so does a cell beside other weights.
        is_only_content = cells_held[holder] == 1 and holder not in leaves
        places[scope] = (holder if is_only_content else scope, "")

    directions: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for scope, (layer, _) in places.items():
        outer, _, name = layer.rpartition("/")
        direction = _DIRECTION.fullmatch("backward" if scope in backward else name)
        if outer and outer not in leaves and direction:
            directions[outer].append((direction[1], scope))
    for outer, members in directions.items():
        if sorted(direction for direction, _ in members) == ["backward", "forward"]:
            places.update({scope: (outer, f"{direction}/") for direction, scope in members})
    return places


def _without_cell(scope: str) -> str:
    outer, _, name = scope.rpartition("/")
    return outer if outer and _CELL.fullmatch(name) else scope


def _projections(scopes: Iterable[str]) -> dict[str, Place]:
    """The four scopes of each attention layer."""
    by_layer: dict[str, dict[str, str]] = defaultdict(dict)
    for scope in scopes:
        layer, _, name = scope.rpartition("/")
        if projection := _PROJECTION.fullmatch(name):
            by_layer[layer][scope] = "output" if projection[1] == "out" else projection[1]
    places = {}
    for layer, members in by_layer.items():
        if sorted(members.values()) == sorted(PROJECTIONS):
            places.update({scope: (layer, f"{name}/") for scope, name in members.items()})
    return places
