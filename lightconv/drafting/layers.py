"""Grouping a model's weights into layers, by the same steps for a source and for a target."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from math import prod

from lightconv.core.layout import Shape
from lightconv.drafting import names


@dataclass(frozen=True, eq=False)
class Weight:
    """All that drafting knows of a tensor."""

    name: str
    shape: Shape
    layout: str | None = None
    """One of `layouts.LAYOUTS`, if the file tells how the axes are stored."""
    likely_leaf: str = ""
    """What it probably is, if its name ends in a mere position."""

    @property
    def likely_name(self) -> str:
        scope, slash, _ = self.name.rpartition("/")
        return scope + slash + self.likely_leaf if self.likely_leaf else self.name

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def long_axes(self) -> Shape:
        return tuple(size for size in self.shape if size != 1)

    @property
    def leaf(self) -> str:
        return re.split("[/.]", self.likely_name)[-1]

    @property
    def is_counter(self) -> bool:
        """Whether it is the count that PyTorch's batch norms keep, which no source has."""
        return self.leaf == "num_batches_tracked"


class Slot(Enum):
    """What a weight does in its layer."""

    MAIN = "main"
    """A kernel, a norm's scale, or a weight that stands alone."""
    BIAS = "bias"
    MEAN = "mean"
    VARIANCE = "variance"
    RECURRENT = "recurrent"
    RECURRENT_BIAS = "recurrent bias"


_KERNELS = ("kernel", "weight", "weights", "w", "filter", "filters", "embedding", "embeddings")
_NORM_LEAVES = {
    **dict.fromkeys(("gamma", "scale", "g", "s"), Slot.MAIN),
    **dict.fromkeys(("beta", "offset"), Slot.BIAS),
    **dict.fromkeys(("moving_mean", "running_mean", "mean", "rm"), Slot.MEAN),
    **dict.fromkeys(("moving_variance", "running_var", "variance", "var", "riv"), Slot.VARIANCE),
}
_LEAVES = {
    **_NORM_LEAVES,
    **dict.fromkeys((*_KERNELS, "weight_ih", "alpha"), Slot.MAIN),
    **dict.fromkeys(("bias", "biases", "b", "bias_ih"), Slot.BIAS),
    **dict.fromkeys(("recurrent_kernel", "weight_hh"), Slot.RECURRENT),
    "bias_hh": Slot.RECURRENT_BIAS,
}
_NAME = re.compile(
    rf"(?:(?P<scope>.*?)(?<![/._])[/._]+)??(?P<leaf>{'|'.join(_LEAVES)})"
    r"(?P<counter>_?[0-9]+|_l[0-9]+(?:_reverse)?)?(?::0)?",
    re.IGNORECASE | re.DOTALL,
)
"""`conv/kernel`, `conv_w`, `W1` and `lstm.weight_ih_l0`. A counter belongs to the layer."""


@dataclass(frozen=True, eq=False)
class Layer:
    """Weights that work together, such as a kernel and its bias."""

    name: str
    path: names.Path
    weights: Mapping[Slot, Weight]
    """In the order of the slots."""
    parts: tuple[Layer, ...] = ()
    """The query, key and value, if this layer stands for the three of them fused."""

    @cached_property
    def main(self) -> Weight:
        return next(iter(self.weights.values()))

    @cached_property
    def words(self) -> frozenset[str]:
        return names.words_of(self.path)

    @cached_property
    def template(self) -> names.Path:
        return names.template_of(self.path)

    @cached_property
    def starts(self) -> list[names.Scope]:
        return names.starts_of(self.path)

    @cached_property
    def scopes(self) -> list[names.Scope]:
        """Those of its `starts` that may name a module."""
        return [self.starts[depth] for depth in names.scope_depths(self.path)]

    @cached_property
    def is_norm(self) -> bool:
        """Whether it only scales and shifts. A norm over several axes has a bias as large."""
        bias = self.weights.get(Slot.BIAS)
        if bias and bias.shape == self.main.shape:
            return True
        is_kernel = self.main.leaf.lower().endswith(_KERNELS) and len(self.main.shape) > 1
        return len(self.main.long_axes) <= 1 and not (is_kernel and bias)

    @cached_property
    def size(self) -> int:
        """The number of elements, biases aside. No change of layout alters it."""
        if self.parts:
            return sum(part.size for part in self.parts)
        recurrent = self.weights.get(Slot.RECURRENT)
        return self.main.size + (recurrent.size if recurrent else 0)


class Listing(Enum):
    """What the order of a file's tensors means."""

    ARBITRARY = "sorted, or in no order at all"
    DEFINITION = "as the model's code defines them"
    FLOW = "as data flows through them"


@dataclass(frozen=True)
class Model:
    """One side of a draft."""

    layers: Sequence[Layer]
    listing: Listing

    @property
    def is_ordered(self) -> bool:
        return self.listing is not Listing.ARBITRARY

    @property
    def words(self) -> set[str]:
        return {word for layer in self.layers for word in layer.words}


def group(weights: Sequence[Weight], listing: Listing) -> Model:
    """Put each weight in exactly one layer."""
    scopes: dict[str, list[tuple[str, Weight]]] = defaultdict(list)
    for weight in weights:
        parsed = _NAME.fullmatch(weight.likely_name)
        if parsed:
            scope = "/".join(filter(None, (parsed["scope"], parsed["counter"])))
            scopes[scope].append((parsed["leaf"].lower(), weight))
        else:
            scopes[weight.name].append(("", weight))
    _hand_over_biases(scopes)

    found = [layer for scope, members in scopes.items() for layer in _layers_in(scope, members)]
    counted = names.counted_stems(name for name, _ in found)
    layers = [Layer(name, names.path_of(name, counted), slots) for name, slots in found]
    if listing is Listing.ARBITRARY:
        layers.sort(key=lambda layer: names.sort_key(layer.path))
    return Model(layers, listing)


def singly(weights: Sequence[Weight], listing: Listing) -> Model:
    """Make each weight a layer of its own, for names that do not show what belongs together."""
    counted = names.counted_stems(weight.name for weight in weights)
    layers = [
        Layer(weight.name, names.path_of(weight.name, counted), {Slot.MAIN: weight})
        for weight in weights
    ]
    return Model(layers, listing)


def _hand_over_biases(scopes: dict[str, list[tuple[str, Weight]]]) -> None:
    """`depthwise_kernel` and `pointwise_kernel` are a layer each. The `bias` is the last one's."""
    for scope, members in list(scopes.items()):
        kernel = scopes.get(f"{scope}/pointwise") or scopes.get(f"{scope}/depthwise")
        if kernel and len(kernel) == 1 and not any(leaf in _KERNELS for leaf, _ in members):
            biases = [member for member in members if member[0] in ("bias", "biases")]
            kernel.extend(biases)
            scopes[scope] = [member for member in members if member not in biases]


def _layers_in(
    scope: str, members: list[tuple[str, Weight]]
) -> Iterator[tuple[str, dict[Slot, Weight]]]:
    """Most scopes hold one layer, but some hold a kernel and its norm side by side."""
    has_kernel = any(leaf in _KERNELS for leaf, _ in members)
    layers: dict[str, dict[Slot, Weight]] = defaultdict(dict)
    for leaf, weight in members:
        slot = _LEAVES.get(leaf, Slot.MAIN)
        name = scope
        if has_kernel and leaf in ("gamma", "beta", "moving_mean", "moving_variance"):
            name = f"{scope}/norm"
        if slot in layers[name] or (len(members) == 1 and leaf not in _KERNELS):
            # A weight that stands alone may be told apart only by its leaf.
            name = weight.name
            slot = slot if slot is Slot.BIAS and len(weight.long_axes) <= 1 else Slot.MAIN
        layers[name][slot] = weight
    for name, slots in layers.items():
        if slots:
            yield name, {slot: slots[slot] for slot in Slot if slot in slots}
