"""The two models of a draft, as far as their files describe them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lightconv.core.catalog import Catalog
from lightconv.core.role import Role, Use
from lightconv.core.tensor import Tensor
from lightconv.drafting import layers, layouts
from lightconv.drafting.layers import Model, Weight
from lightconv.plan.model import Plan

_ORDERED_FORMATS = ("graphdef", "hdf5", "keras", "pytorch", "tfjs", "tflite")
"""These list their tensors as the network or its code does. A pickled dict may have any order."""


@dataclass(frozen=True)
class SourceSide:
    """A source's weights, under the names that the draft's rules will match."""

    model: Model
    weights: Sequence[Weight]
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


def read_source(catalog: Catalog, kept: Plan) -> SourceSide:
    """Describe the tensors that `kept`, a plan with the recipe `weights`, would write."""
    catalog.describe()
    names = {output.sources[0]: output.name for output in kept.outputs}
    tensors, is_ordered = _in_order(catalog, [catalog.tensors[key] for key in names])

    layer_names = {tensor.name: (*tensor.aliases, names[tensor.name])[0] for tensor in tensors}
    has_layer_names = layer_names != names and len(set(layer_names.values())) == len(names)
    chosen = layer_names if has_layer_names else names
    keys = {
        Weight(chosen[tensor.name], tensor.shape, _layout(tensor.role)): tensor.name
        for tensor in tensors
    }
    model = layers.group(list(keys), is_ordered=is_ordered)
    return SourceSide(model=model, weights=list(keys), keys=keys, has_layer_names=has_layer_names)


def _in_order(catalog: Catalog, tensors: list[Tensor]) -> tuple[list[Tensor], bool]:
    """The tensors in the best order that the file has, and whether that means anything."""
    graph = catalog.object_graph()
    listed = list(graph.full_names if graph else catalog.tensors)
    place = {key: number for number, key in enumerate(listed)}
    ordered = sorted(tensors, key=lambda tensor: place.get(tensor.name, len(place)))
    if graph:
        return ordered, True
    return ordered, catalog.format in _ORDERED_FORMATS and not _is_sorted(listed)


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
    is_ordered = catalog.format == "pytorch" and not _is_sorted(list(weights))
    model = layers.group(learnt, is_ordered=is_ordered)
    return TargetSide(model=model, weights=list(weights.values()), twins=twins)
