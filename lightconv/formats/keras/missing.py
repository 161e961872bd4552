"""Weights that a model's config calls for, and that its files do not hold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from lightconv.core.catalog import Unread
from lightconv.core.role import Layer
from lightconv.core.text import count
from lightconv.formats.keras import parts
from lightconv.formats.keras.config import Node, describe

_SOME_WEIGHT = ("RNN", "GroupedQueryAttention", "LocallyConnected1D", "LocallyConnected2D")
_PROJECTION_COUNT = 4


def layers(model: Node, owners: Iterable[str]) -> dict[str, Unread]:
    """The layers of `model` that have too few weights, by name.

    `owners` has, for each weight in the files, the name of the nearest layer or model of the
    config that holds it.
    """
    held = Counter(owners)
    # A layer that two models share may be saved with only one of them.
    most: Counter[tuple[str, str]] = Counter()
    for node in model.descendants():
        most[node.identity] = max(most[node.identity], held[node.layer.name])

    def shortfalls(node: Node) -> dict[Node, int]:
        if not node.children:
            lacking = _fewest(node.layer) - most[node.identity]
            return {node: lacking} if lacking > 0 else {}
        within: dict[Node, int] = {}
        for child in node.children:
            within |= shortfalls(child)
        # Weights that a model holds under other names may be these, as after a renaming.
        return within if sum(within.values()) > held[node.layer.name] else {}

    return {
        node.layer.name: Unread(
            f"its config calls for {count(_fewest(node.layer), 'weight')}, and the files lack "
            f"{lacking}",
            prefix=f"{node.layer.name}/",
        )
        for node, lacking in shortfalls(model).items()
    }


def _fewest(layer: Layer) -> int:
    """How many weights a layer surely has. A custom one may have none."""
    settings = layer.settings
    if layer.kind == "Bidirectional":
        return 2 * _fewest(describe(settings.get("layer"), ""))
    if layer.kind == "MultiHeadAttention" and "key_dim" in settings:
        return _PROJECTION_COUNT * (2 if settings.get("use_bias") is True else 1)
    if layer.kind == "Normalization" and settings.get("mean", ()) is not None:
        return 0  # It was given its statistics, or it is a custom class of this common name.
    return int(layer.kind in _SOME_WEIGHT) + len(parts.expected(layer, unless_stated=False))
