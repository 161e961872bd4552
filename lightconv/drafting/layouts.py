"""The ways in which frameworks store a kernel, and which of them leads to a target's shape."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

from lightconv.core.layout import Shape
from lightconv.drafting.layers import Layer, Model, Slot, Weight

Operation = Mapping[str, Any]
"""As in a recipe, such as `{"permute": [1, 0]}`. An operand is a `Weight`."""

AS_STORED = "as stored"
TABLE = "rows to look up"
IN_OUT = "inputs, outputs"
DEPTHWISE = "window, channels, multiplier"
OUT_WINDOW_IN = "outputs, window, inputs"
CHANNELS_LAST = "outputs or 1, window, channels"
INTO_HEADS = "inputs, heads, head size"
FROM_HEADS = "heads, head size, outputs"

LAYOUTS: Mapping[str, Callable[[int], list[Operation] | None]] = {
    IN_OUT: lambda rank: [_permute(rank - 1, rank - 2, *range(rank - 2))] if rank > 1 else None,
    AS_STORED: lambda rank: [],
    TABLE: lambda rank: [],
    DEPTHWISE: lambda rank: (
        [{"flatten": [-2, -1]}, _permute(rank - 2, *range(rank - 2)), {"unsqueeze": 1}]
        if rank > 2
        else None
    ),
    OUT_WINDOW_IN: lambda rank: [_permute(0, rank - 1, *range(1, rank - 1))] if rank > 3 else None,
    CHANNELS_LAST: lambda rank: [_permute(rank - 1, *range(rank - 1))] if rank > 3 else None,
    INTO_HEADS: lambda rank: [{"flatten": [1, 2]}, _permute(1, 0)] if rank == 3 else None,
    FROM_HEADS: lambda rank: [{"flatten": [0, 1]}, _permute(1, 0)] if rank == 3 else None,
}
"""For each way to store a tensor, the operations that give PyTorch's layout at a rank."""


def _permute(*axes: int) -> Operation:
    return {"permute": list(axes)}


@dataclass(frozen=True)
class Reading:
    """One way to get from a source's shape to a target's."""

    operations: list[Operation]
    axis_order: Shape
    """Where the source's long axes end up. Readings that agree on it give the same values."""


def _read(shape: Shape, operations: list[Operation]) -> tuple[Shape, Shape]:
    """The shape after the operations, and the order in which it has the long axes."""
    axes = [[axis] for axis in range(len(shape))]
    for operation in operations:
        if "permute" in operation:
            axes = [axes[axis] for axis in operation["permute"]]
        elif "unsqueeze" in operation:
            axes.insert(operation["unsqueeze"], [])
        else:
            first = operation["flatten"][0] % len(axes)
            axes[first : first + 2] = [axes[first] + axes[first + 1]]
    result = tuple(prod(shape[axis] for axis in merged) for merged in axes)
    return result, tuple(axis for merged in axes for axis in merged if shape[axis] != 1)


def shape_after(shape: Shape, operations: list[Operation]) -> Shape:
    """The shape that the operations of one of `LAYOUTS` give."""
    return _read(shape, operations)[0]


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def reshaping(shape: Shape, wanted: Shape) -> list[Operation]:
    """Spelt without sizes where possible, so that layers of all widths can share it."""
    if shape == wanted:
        return []
    if len(wanted) == 1:
        return [{"reshape": [-1]}]
    if shape == (1, *wanted):
        return [{"squeeze": 0}]
    if wanted == (*shape, *[1] * (len(wanted) - len(shape))):
        return [{"unsqueeze": -1}] * (len(wanted) - len(shape))
    return [{"reshape": list(wanted)}]


def readings(shape: Shape, wanted: Shape) -> dict[str, Reading]:
    """The layouts under which a source has the wanted shape, if need be but for axes of size 1."""
    exact, loose = {}, {}
    for layout, operations_at in LAYOUTS.items():
        operations = operations_at(len(shape))
        if operations is None or (layout in (INTO_HEADS, FROM_HEADS) and 1 in shape):
            continue
        result, axis_order = _read(shape, operations)
        if result == wanted:
            exact[layout] = Reading(operations, axis_order)
        elif without_ones(result) == without_ones(wanted):
            loose[layout] = Reading(operations + reshaping(result, wanted), axis_order)
    return exact or loose or _regroupings(shape, wanted)


def _regroupings(shape: Shape, wanted: Shape) -> dict[str, Reading]:
    """Readings that merge or divide axes: a norm over heads, and a dense layer as a convolution."""
    if prod(shape) != prod(wanted):
        return {}
    if len(wanted) == 1:
        return {AS_STORED: Reading(reshaping(shape, wanted), ())}
    if len(shape) == 2 and len(wanted) == 4 and shape[1] == wanted[0]:
        outputs, inputs, *window = wanted
        unflatten = {"reshape": [*window, inputs, outputs]}
        return {IN_OUT: Reading([unflatten, _permute(3, 2, 0, 1)], ())}
    return {}


def expected_layout(layer: Layer) -> str | None:
    """How a source's kernel is stored, as far as its file or its name tells."""
    weight = layer.main
    leaf = weight.leaf.lower()
    if weight.layout:
        return weight.layout
    if leaf.endswith(("embedding", "embeddings")):
        return TABLE
    if weight.leaf in ("depthwise_kernel", "depthwise_weights"):
        return DEPTHWISE
    if weight.leaf not in ("kernel", "weights", "pointwise_kernel", "pointwise_weights"):
        return None
    if _has_heads(layer):
        return None
    is_depthwise = len(weight.shape) == 4 and weight.shape[-1] == 1 and weight.shape[0] > 1
    return DEPTHWISE if is_depthwise else IN_OUT


def _has_heads(layer: Layer) -> bool:
    """Whether it is an attention's projection, stored with an axis for the heads."""
    is_projection = "attention" in layer.words and layer.words & {"query", "key", "value", "output"}
    return bool(is_projection) and len(layer.main.long_axes) == len(layer.main.shape) == 3


def torch_shape(layer: Layer, *, is_source: bool) -> Shape | None:
    """A kernel's long axes in PyTorch's order, with a window in full. None if that is unknown."""
    if layer.is_norm or layer.parts or Slot.RECURRENT in layer.weights:
        return None
    shape, bias = layer.main.shape, layer.weights.get(Slot.BIAS)
    layout = expected_layout(layer) if is_source else AS_STORED
    has_window = len(shape) > 2 and (len(layer.main.long_axes) > 2 or layout is not None)
    if bias and (_has_heads(layer) or not has_window) and layer.main.size % bias.size == 0:
        # A bias is as long as the outputs, which settles a matrix on either side.
        return bias.size, layer.main.size // bias.size
    operations = LAYOUTS[layout](len(shape)) if layout else None
    if operations is None:
        return None
    result = shape_after(shape, operations)
    return result if prod(result[2:]) > 1 else result[:2]


def widths(model: Model, *, is_source: bool) -> dict[Layer, int]:
    """The number of outputs of each kernel for which that is known."""
    found = {}
    for layer in model.layers:
        if Slot.BIAS in layer.weights:
            found[layer] = layer.weights[Slot.BIAS].size
        elif shape := torch_shape(layer, is_source=is_source):
            found[layer] = shape[0]
    return found


class Conventions:
    """Which layouts a pair of models uses, as shown by the tensors whose shapes leave no choice.

    A square matrix fits both as stored and transposed. If every other `kernel` that becomes a
    `weight` can only be transposed, then so is this one.
    """

    def __init__(self, kernels: Iterable[tuple[Layer, Weight]]) -> None:
        self._fits: dict[Hashable, Counter[frozenset[str]]] = defaultdict(Counter)
        for layer, target in kernels:
            fitting = frozenset(readings(layer.main.shape, target.shape))
            self._fits[_kind(layer, target)][fitting] += 1
            self._fits[len(layer.main.shape), is_table(layer)][fitting] += 1

    def choose(self, layer: Layer, target: Weight) -> tuple[list[Operation], str | None]:
        """The operations for a kernel that has some reading, and a doubt if it has several."""
        options = readings(layer.main.shape, target.shape)
        peers = self._fits[_kind(layer, target)]
        others = self._fits[len(layer.main.shape), is_table(layer)]
        expected = expected_layout(layer) or (TABLE if is_table(layer) else None)

        def support(layout: str) -> tuple[int, bool, int]:
            return _count(peers, layout), layout == expected, _count(others, layout)

        best = max(options, key=support)
        chosen = options[best]
        rivals = [name for name, other in options.items() if other.axis_order != chosen.axis_order]
        is_known_table = best == TABLE == layer.main.layout
        if is_known_table or all(_rules_out(peers, best, rival) for rival in rivals):
            return chosen.operations, None
        if best in (AS_STORED, TABLE):
            return chosen.operations, "its shape would also fit transposed"
        return chosen.operations, "its shape would also fit with the axes in another order"


def is_table(layer: Layer) -> bool:
    """Whether a layer is an embedding, as far as its file or its name tells."""
    if layer.main.layout:
        return layer.main.layout == TABLE
    is_named_so = "embedding" in layer.words or layer.main.leaf.startswith("embedding")
    return is_named_so and len(layer.weights) == 1 and layer.main.leaf != "kernel"


def _kind(layer: Layer, target: Weight) -> Hashable:
    """Kernels of one kind are presumed to be stored alike."""
    weight = layer.main
    suffix = weight.leaf.rpartition("_")[2]
    ranks = len(weight.shape), len(target.shape)
    return suffix, ranks, weight.layout, is_table(layer), target.leaf.rpartition("_")[2]


def _count(fits: Counter[frozenset[str]], layout: str) -> int:
    return sum(count for fitting, count in fits.items() if layout in fitting)


def _rules_out(fits: Counter[frozenset[str]], layout: str, rival: str) -> bool:
    """Whether some kernel fits `layout` and not `rival`, and none the other way round."""
    verdicts = {layout in fitting for fitting in fits if (layout in fitting) != (rival in fitting)}
    return verdicts == {True}
