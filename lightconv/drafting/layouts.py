"""The ways in which frameworks store a kernel, and which of them leads to a target's shape."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from lightconv.core.layout import Shape
from lightconv.drafting.layers import Layer, Model, Slot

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

LAYOUTS = (
    IN_OUT,
    AS_STORED,
    TABLE,
    DEPTHWISE,
    OUT_WINDOW_IN,
    CHANNELS_LAST,
    INTO_HEADS,
    FROM_HEADS,
)
"""The ways to store a kernel, the most common first."""


def to_torch(layout: str, shape: Shape) -> list[Operation] | None:
    """The operations that give PyTorch's layout, or None if no tensor so stored has this shape."""
    rank = len(shape)
    last, window = rank - 1, range(rank - 2)
    if layout in (AS_STORED, TABLE):
        return []
    if layout == IN_OUT and rank > 1:
        return [_permute(last, last - 1, *window)]
    if layout == DEPTHWISE and rank > 2 and shape[last] == 1:
        return [_permute(last - 1, last, *window)]
    if layout == DEPTHWISE and rank > 2:
        return [{"flatten": [-2, -1]}, _permute(last - 1, *window), {"unsqueeze": 1}]
    if layout == OUT_WINDOW_IN and rank > 3:
        return [_permute(0, last, *range(1, last))]
    if layout == CHANNELS_LAST and rank > 3:
        return [_permute(last, *range(last))]
    if layout in (INTO_HEADS, FROM_HEADS) and rank == 3 and 1 not in shape:
        return [{"flatten": [1, 2] if layout == INTO_HEADS else [0, 1]}, _permute(1, 0)]
    return None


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
    """The shape that the operations of `to_torch` give."""
    return _read(shape, operations)[0]


def leading_axis(shape: Shape, operations: Sequence[Operation]) -> int | None:
    """The source's axis that the operations put outermost, if they only move and merge axes."""
    if list(operations) == [{"reshape": [-1]}]:
        return 0
    if 1 in shape or not all(operation.keys() & {"permute", "flatten"} for operation in operations):
        return None
    return _read(shape, list(operations))[1][0]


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
    if wanted and shape == (*wanted, *[1] * (len(shape) - len(wanted))):
        return [{"flatten": [len(wanted) - 1, -1]}]
    if wanted == (*shape, *[1] * (len(wanted) - len(shape))):
        return [{"unsqueeze": -1}] * (len(wanted) - len(shape))
    return [{"reshape": list(wanted)}]


def readings(shape: Shape, wanted: Shape) -> dict[str, Reading]:
    """The layouts under which a source has the wanted shape, if need be but for axes of size 1."""
    exact, loose = {}, {}
    for layout in LAYOUTS:
        operations = to_torch(layout, shape)
        if operations is None:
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
    return DEPTHWISE if _seems_depthwise(layer) else IN_OUT


def _seems_depthwise(layer: Layer) -> bool:
    """Keras 3 calls a depthwise kernel `kernel`. Its last axis is a small multiplier."""
    shape = layer.main.shape
    if prod(shape[:-2]) == 1:
        return False
    return shape[-1] == 1 or ("depthwise" in layer.words and shape[-1] < shape[-2])


def _has_heads(layer: Layer) -> bool:
    """Whether it is an attention's projection, stored with an axis for the heads."""
    if not len(layer.main.long_axes) == len(layer.main.shape) == 3:
        return False
    is_input = not layer.words.isdisjoint(("query", "key", "value"))
    return is_input or layer.words >= {"attention", "output"}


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
    operations = to_torch(layout, shape) if layout else None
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


def is_table(layer: Layer) -> bool:
    """Whether a layer is an embedding, as far as its file or its name tells."""
    if layer.main.layout:
        return layer.main.layout == TABLE
    is_named_so = "embedding" in layer.words or layer.main.leaf.startswith("embedding")
    return is_named_so and len(layer.weights) == 1 and layer.main.leaf != "kernel"
