"""The two models of a draft, as far as their files describe them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from lightconv.core.catalog import Catalog, ObjectGraph
from lightconv.core.role import Role, Use
from lightconv.drafting import layers, layouts
from lightconv.drafting.layers import Listing, Model, Weight
from lightconv.plan.model import Plan

_LISTINGS = {
    **dict.fromkeys(("graphdef", "hdf5", "keras", "tfjs", "tflite"), Listing.FLOW),
    "pytorch": Listing.DEFINITION,
}
"""What the order of a format's tensors means, unless a writer has sorted them."""
_NUMBERED = re.compile(r"(?:layer_with_weights-|layer-)?([0-9]{1,9})")
_IN_NUMBERED_LAYER = re.compile(r"(?:layer_with_weights-|_operations/)[0-9]+/[^/]+$")


@dataclass(frozen=True)
class SourceSide:
    """A source's weights, under the names that the draft's rules will match."""

    model: Model
    keys: Mapping[Weight, str]
    """The stored name of each weight."""
    has_layer_names: bool
    """Whether any name is a layer's and not a key, which only `torch` can match."""


@dataclass(frozen=True)
class TargetSide:
    """The tensors that a draft should write."""

    model: Model
    weights: Sequence[Weight]
    """All of them, with those that are in no layer: counters, integer buffers and twins."""
    twins: Mapping[str, Sequence[Weight]]
    """For a tied weight, its further names."""


def read_source(catalog: Catalog, kept: Plan) -> list[SourceSide]:
    """Describe the tensors that `kept`, a plan with the recipe `weights`, would write.

    A source with layer names can be read in two ways: by those, which comes first, and by its keys.
    """
    catalog.describe()
    names = {output.sources[0]: output.name for output in kept.outputs}
    keys, listing = _order(catalog, names)
    tensors = [catalog.tensors[key] for key in keys]

    def side(spelling: Mapping[str, str]) -> SourceSide:
        found = {
            Weight(spelling[tensor.name], tensor.shape, _layout(tensor.role)): tensor.name
            for tensor in tensors
        }
        model = layers.group(list(found), listing)
        return SourceSide(model=model, keys=found, has_layer_names=spelling is not names)

    layer_names = {tensor.name: (*tensor.aliases, names[tensor.name])[0] for tensor in tensors}
    if layer_names != names and len(set(layer_names.values())) == len(names):
        return [side(layer_names), side(names)]
    return [side(names)]


def _order(catalog: Catalog, keys: Collection[str]) -> tuple[list[str], Listing]:
    """The keys in the best order that the file has, and what that order means."""
    if graph := catalog.object_graph():
        return _object_order(graph, keys)
    listed = [key for key in catalog.tensors if key in keys]
    listing = _LISTINGS.get(catalog.format, Listing.ARBITRARY)
    return listed, Listing.ARBITRARY if _is_sorted(listed) else listing


def _object_order(graph: ObjectGraph, keys: Collection[str]) -> tuple[list[str], Listing]:
    """Keras numbers a model's layers along the flow. Attributes come as they were assigned."""
    paths = graph.paths(keys, avoiding="_trainable_variables")
    first_seen: dict[tuple[str, ...], int] = {}
    places = {}
    for key in graph.full_names:
        steps = tuple(paths.get(key, key).split("/"))
        places[key] = [
            int(numbered[1])
            if (numbered := _NUMBERED.fullmatch(step))
            else first_seen.setdefault(steps[: depth + 1], len(first_seen))
            for depth, step in enumerate(steps)
        ]
    is_flat = all(_IN_NUMBERED_LAYER.search(paths.get(key, key)) for key in keys)
    ordered = sorted(keys, key=lambda key: places.get(key, []))
    return ordered, Listing.FLOW if is_flat else Listing.DEFINITION


def _is_sorted(names: Sequence[str]) -> bool:
    return list(names) == sorted(names)


def _layout(role: Role | None) -> str | None:
    if role is None:
        return None
    if role.use is Use.TABLE or role.part == "embeddings":
        return layouts.TABLE
    if role.use is Use.DEPTHWISE or role.part == "depthwise_kernel":
        return layouts.CHANNELS_LAST if role.outputs_first else layouts.DEPTHWISE
    if role.use is Use.DENSE:
        return layouts.AS_STORED if role.outputs_first else layouts.IN_OUT
    if role.use is Use.CONVOLUTION:
        return layouts.OUT_WINDOW_IN if role.outputs_first else layouts.IN_OUT
    if role.use is Use.TRANSPOSED_CONVOLUTION:
        return layouts.CHANNELS_LAST if role.outputs_first else layouts.IN_OUT
    return None


def read_target(catalog: Catalog) -> TargetSide:
    """Describe a model's state dict. Its metadata gives the twin of each tied name."""
    weights = {name: Weight(name, tensor.shape) for name, tensor in catalog.tensors.items()}
    twins: dict[str, list[Weight]] = {}
    for name, kept in catalog.metadata.items():
        if name in weights and kept in weights and name != kept:
            twins.setdefault(kept, []).append(weights[name])

    repeated = {twin for found in twins.values() for twin in found}
    learnt = [
        weight
        for name, weight in weights.items()
        if catalog.tensors[name].dtype.is_float and weight not in repeated
    ]
    _, listing = _order(catalog, weights)
    model = layers.group(learnt, listing)
    return TargetSide(model=model, weights=list(weights.values()), twins=twins)
