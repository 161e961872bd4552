"""The two models of a draft, as far as their files describe them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from lightconv.core.catalog import Catalog, ObjectGraph
from lightconv.core.expression import stored
from lightconv.core.names import without_suffix
from lightconv.core.role import Role, Use
from lightconv.core.tensor import Tensor
from lightconv.drafting import layers, layouts
from lightconv.drafting.layers import Listing, Model, Weight
from lightconv.plan.selection import Selection
from lightconv.plan.target import Target
from lightconv.torch.names import Naming

_LISTINGS = {
    **dict.fromkeys(("graphdef", "hdf5", "keras", "tfjs", "tflite"), Listing.FLOW),
    "pytorch": Listing.DEFINITION,
}
"""What the order of a format's tensors means, unless a writer has sorted them."""
_BUFFERS = ("num_batches_tracked", "_ids", "_index")
"""How the names end of the integers that PyTorch's modules keep beside their weights."""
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


def read_source(catalog: Catalog, selection: Selection) -> list[SourceSide]:
    """Describe the weights that a conversion with this selection would hand to a recipe.

    A source with layer names can be read in two ways: by those, which comes first, and by its keys.
    """
    tensors = selection.weights
    keys, listing = _order(
        catalog, {key: tensors[key] for key in filter(selection.filter.admits, tensors)}
    )

    def side(names: Mapping[str, str], *, has_layer_names: bool) -> SourceSide:
        found = {
            Weight(names[key], tensors[key].shape, _layout(tensors[key].role)): tensors[key]
            for key in keys
        }
        learnt = [weight for weight, tensor in found.items() if _is_learnt(tensor)]
        return SourceSide(
            model=layers.group(learnt, listing),
            keys={weight: tensor.name for weight, tensor in found.items()},
            has_layer_names=has_layer_names,
        )

    plain = {key: without_suffix(key) for key in tensors}
    layer_names = Naming(tensors, lambda key: stored(tensors[key])).names
    sides = [side(plain, has_layer_names=False)]
    if layer_names != plain and len(set(layer_names.values())) == len(plain):
        sides.insert(0, side(layer_names, has_layer_names=True))
    return sides


def _is_learnt(tensor: Tensor) -> bool:
    return (tensor.dtype.is_float or bool(tensor.quantization)) and 0 not in tensor.shape


def _order(catalog: Catalog, tensors: Mapping[str, Tensor]) -> tuple[list[str], Listing]:
    """The keys in the best order that the file has, and what that order means."""
    if graph := catalog.object_graph():
        return _object_order(graph, tensors)
    listed = [key for key in catalog.order or catalog.tensors if key in tensors]
    listing = Listing.FLOW if catalog.order else _LISTINGS.get(catalog.format)
    if listing is None or len(listed) < len(tensors) or _is_sorted(listed):
        return list(tensors), Listing.ARBITRARY
    return listed, listing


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


def read_target(target: Target, *, format: str | None) -> TargetSide:
    """Describe a state dict, which was read from a file of this `format` or else from memory."""
    weights = {name: Weight(name, shape) for name, shape in target.shapes.items()}
    twins = {first: [weights[name] for name in others] for first, *others in target.tied}
    repeated = {twin for found in twins.values() for twin in found}
    distinct = [weight for weight in weights.values() if weight not in repeated]
    learnt = [weight for weight in distinct if weight.size and not weight.leaf.endswith(_BUFFERS)]

    if format == "safetensors":
        # It is sorted, and what loads such a file refuses the second name of a tied weight.
        model = layers.group(learnt, Listing.ARBITRARY)
        return TargetSide(model=model, weights=distinct, twins={})
    listing = Listing.ARBITRARY if _is_sorted(list(weights)) else Listing.DEFINITION
    model = layers.group(learnt, listing)
    return TargetSide(model=model, weights=list(weights.values()), twins=twins)
