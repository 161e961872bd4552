"""The two models of a draft, as far as their files describe them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from lightconv.core.catalog import Catalog, ObjectGraph
from lightconv.core.names import without_suffix
from lightconv.core.role import Role, Use
from lightconv.core.tensor import Tensor
from lightconv.drafting import layers, layouts
from lightconv.drafting.layers import Listing, Model, Weight
from lightconv.plan.selection import Selection
from lightconv.plan.target import Target
from lightconv.recipes.mapper import Question, Unmatched, Weights
from lightconv.torch.mapper import TorchMapper
from lightconv.torch.model import custom_twin_remedy

_LISTINGS = {
    **dict.fromkeys(("graphdef", "hdf5", "keras", "tfjs", "tflite"), Listing.FLOW),
    "pytorch": Listing.DEFINITION,
}
"""What the order of a format's tensors means, unless a writer has sorted them."""
_ANSWERS = {
    "flatten": "if this follows a Flatten, the model must flatten with channels last",
    "forget_bias": "this is a TF1 LSTM cell, and the file does not hold its forget_bias",
}
"""The doubt for each option that `torch` may ask for."""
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
    needs_torch: bool
    """Whether only a recipe that extends `torch` sees these names, or dequantizes the weights."""
    doubts: Mapping[Weight, str]
    """What `torch` would ask before it wrote a weight. A draft answers, and says so."""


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

    torch = TorchMapper(Weights(catalog=catalog, tensors=tensors, dequantizes=True))
    doubts = dict(_doubts(torch, keys, tensors))
    is_quantized = any(tensors[key].quantization for key in keys)

    def side(names: Mapping[str, str], *, has_layer_names: bool) -> SourceSide:
        found = {_weight(names[key], tensors[key]): key for key in keys}
        learnt = [weight for weight, key in found.items() if _is_learnt(tensors[key])]
        return SourceSide(
            model=layers.group(learnt, listing),
            keys={weight: tensors[key].name for weight, key in found.items()},
            needs_torch=has_layer_names or is_quantized,
            doubts={weight: doubts[key] for weight, key in found.items() if key in doubts},
        )

    plain = {key: without_suffix(key) for key in tensors}
    sides = [side(plain, has_layer_names=False)]
    if torch.names != plain and len(set(torch.names.values())) == len(plain):
        sides.insert(0, side(torch.names, has_layer_names=True))
    return sides


def _weight(name: str, tensor: Tensor) -> Weight:
    likely_leaf = tensor.role.likely_part if tensor.role else ""
    return Weight(name, tensor.shape, _layout(tensor.role), likely_leaf)


def _doubts(
    torch: TorchMapper, keys: Sequence[str], tensors: Mapping[str, Tensor]
) -> Iterator[tuple[str, str]]:
    """The keys whose outputs could load and still be wrong, each with the reason."""
    for decision in torch.map(keys, {}):
        if isinstance(decision, Question):
            yield from ((key, _ANSWERS[decision.option]) for key in decision.keys)
        elif isinstance(decision, Unmatched):
            role = tensors[decision.key].role
            if decision.remedy == custom_twin_remedy():
                yield decision.key, decision.reason
            elif role and role.has_only_a_position:
                yield decision.key, "the file tells only the order of this layer's weights"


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
    if role.use is Use.TABLE or "embeddings" in (role.part, role.likely_part):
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
