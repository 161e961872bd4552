"""Convolutions, pools and resizings that TensorFlow surrounds with reshapes or computed sizes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from lightconv.graph import operations as ops
from lightconv.graph.model import Node
from lightconv.graph.shapes import cropping, spatial
from lightconv.porting.lifting.formulas import become
from lightconv.porting.lifting.sizes import Size, Sizes, number_in
from lightconv.porting.rewrites import dilated

_FOR_EACH_AXIS = ("kernel_size", "stride", "padding", "dilation", "output_padding")
_KEEP_PIXELS = ("nearest", "bilinear")
"""The modes in which a factor of 1 changes nothing."""


def lift_window(node: Node, sizes: Sizes) -> None:
    """Lift the window that ends in this node, if one does."""
    match node.operation:
        case ops.Squeeze():
            _lift_one_axis(node)
        case ops.Blocks("batch_to_space"):
            _lift_dilation(node, sizes)
        case ops.ConvTranspose() as window if len(node.inputs) == 2 and node.weights:
            _settle_size(node, window, sizes)
        case ops.Interpolate(align_corners=False) as resize if resize.mode in _KEEP_PIXELS:
            _lift_factors(node, resize, sizes)


def _lift_one_axis(last: Node) -> None:
    """A window over one axis runs as one over two, of which the other has the size 1."""
    inner = last.inputs[0].node
    widening = inner.inputs[0].node if inner and len(inner.inputs) == 1 else None
    if not (inner and widening and inner.output.rank == 4):
        return
    match widening.operation, inner.operation, last.operation:
        case ops.Unsqueeze(dim=int(dim)), ops.Window() as window, ops.Squeeze(dims=[lost]):
            axis = dim % 4 - 1 - window.channels_first
        case _:
            return
    if dim % 4 != lost % 4 or axis not in (0, 1) or isinstance(window, ops.Unfold):
        return
    is_unpadded = isinstance(window.padding, str) or window.padding[axis] == (0, 0)
    if window.reaches[axis] != 1 or not is_unpadded or inner.output.size(dim) != 1:
        return
    kept: dict[str, Any] = {
        name: (pair[1 - axis],)
        for name, pair in vars(window).items()
        if name in _FOR_EACH_AXIS and isinstance(pair, tuple)
    }
    become(last, replace(window, **kept), widening.inputs[0])
    last.name, last.weights = inner.name, inner.weights


def _lift_dilation(last: Node, sizes: Sizes) -> None:
    """For a free size, the margins that fill the blocks are computed, and cut off again."""
    conv = last.inputs[0].node
    first = conv.inputs[0].node if conv and len(conv.inputs) == 1 else None
    if conv and first:
        pairs = zip(_margins(first, sizes), _margins(last, sizes), strict=False)
        if window := dilated(first, conv, last, [number_in(added - cut) for added, cut in pairs]):
            become(last, window, first.inputs[0])
            last.name, last.weights = conv.name, conv.weights


def _margins(node: Node, sizes: Sizes) -> tuple[Size, ...]:
    if not isinstance(node.operation, ops.Blocks):
        return ()
    stated = tuple(size for margin in node.operation.padding or () for size in margin)
    return stated or sizes.elements(node.inputs[1]) or ()


def _settle_size(node: Node, window: ops.ConvTranspose, sizes: Sizes) -> None:
    """A transposed convolution is told its size, which mostly follows from its input's."""
    node.operation = replace(window, is_sized=True)
    given = spatial(sizes.shape(node.inputs[0]) or (), window.channels_first)
    wanted = spatial(sizes.elements(node.inputs[1]) or (), window.channels_first)
    surpluses = []
    for axis, (size, result) in enumerate(zip(given, wanted, strict=False)):
        reached = (size - 1) * window.stride[axis] + window.reaches[axis]
        if (surplus := number_in(reached - result)) is not None:
            surpluses.append(surplus)
    if len(surpluses) == len(window.stride):
        node.operation, node.inputs = cropping(window, surpluses), node.inputs[:1]


def _lift_factors(node: Node, resize: ops.Interpolate, sizes: Sizes) -> None:
    given, result = (
        spatial(sizes.shape(one) or (), False) for one in (node.inputs[0], node.output)
    )
    factors = tuple(number_in(new // old) or 0 for old, new in zip(given, result, strict=True))
    if factors and result == tuple(old * by for old, by in zip(given, factors, strict=True)):
        become(node, replace(resize, size=None, scale_factor=factors), node.inputs[0])
