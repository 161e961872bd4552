"""Evaluating one region of a lowered expression, by asking its operands for the regions it needs.

A result is often a view, whose axes lie in memory as those of the file do. It is valid until
the same buffers are used for the next evaluation.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from operator import add

import numpy as np

from lightconv.core.expression import (
    Cast,
    Combine,
    Concat,
    Dequantize,
    Expr,
    Fill,
    Flipped,
    Reordered,
    Repeated,
    Reshaped,
    Viewed,
)
from lightconv.core.layout import Shape, View
from lightconv.engine import elements
from lightconv.engine.buffers import Array, Buffers, inverse, memory_order
from lightconv.engine.job import Watched
from lightconv.engine.permuting import copy_into
from lightconv.engine.readers import TensorReader
from lightconv.engine.tiling import Access, Region


def evaluate(node: Expr, region: Region, buffers: Buffers) -> Array:
    """The values of a region that is not empty."""
    match node:
        case TensorReader():
            return node.read(region, buffers)
        case Viewed(source=source, view=view):
            return evaluate(source, _before(view, region), buffers).transpose(view.axes)
        case Cast(source=source):
            return elements.cast(node, evaluate(source, region, buffers), buffers)
        case Dequantize(source=source):
            return elements.dequantize(
                node, evaluate(source, region, buffers), region.start, buffers
            )
        case Fill():
            return elements.filled(node)[region.index]
        case Reshaped(source=source):
            start = _moved(region.start, node.shape, source.shape, otherwise=0)
            size = _moved(region.size, node.shape, source.shape, otherwise=1)
            return evaluate(source, Region(start, size), buffers).reshape(region.size)
        case Flipped(source=source, axis=axis):
            mirrored = region.along(axis, node.shape[axis] - region.end[axis], region.size[axis])
            return np.flip(evaluate(source, mirrored, buffers), axis)
        case Repeated():
            return _repeat(node, region, buffers)
        case Concat(axis=axis):
            return _join(node, axis, list(_concat_pieces(node, region)), region, buffers)
        case Reordered(axis=axis):
            return _join(node, axis, list(_reordered_pieces(node, region)), region, buffers)
        case Combine():
            left = evaluate(node.left, _broadcast_from(node.left, region), buffers)
            right = evaluate(node.right, _broadcast_from(node.right, region), buffers.nested)
            return elements.combine(node, left, right, buffers)
        case Watched():
            return node.show(lambda operand, free: evaluate(operand, region, free), buffers)
    raise AssertionError(f"cannot evaluate {type(node).__name__}")


def evaluate_into(node: Expr, region: Region, buffers: Buffers, target: Array) -> None:
    """Put the values of a region into `target`, with no copy if it lies as their file does."""
    if isinstance(node, Viewed):
        in_source = target.transpose(inverse(node.view.axes))
        evaluate_into(node.source, _before(node.view, region), buffers, in_source)
    elif isinstance(node, TensorReader) and target.flags.c_contiguous:
        node.read_into(target, region, buffers)
    else:
        order = memory_order(target)
        values = evaluate(node, region, buffers)
        copy_into(target.transpose(order), values.transpose(order), buffers)


def accesses(node: Expr) -> list[Access]:
    """How the elements of a lowered expression lie in the files that it reads."""
    if isinstance(node, TensorReader):
        return [node.access]
    found = []
    for operand in node.operands:
        is_broadcast = isinstance(node, Combine) and operand.shape != node.shape
        if operand.size and not is_broadcast:
            found += [_seen_from(node, operand, access) for access in accesses(operand)]
    return list(dict.fromkeys(found))


def source_order(node: Expr) -> Shape:
    """Every axis of a lowered expression, from the slowest in its first file to the fastest."""
    reads = accesses(node)
    known = reads[0].axes if reads else ()
    return (*(axis for axis in range(len(node.shape)) if axis not in known), *known)


def _seen_from(node: Expr, operand: Expr, access: Access) -> Access:
    """An operand's access, on the axes of the node."""
    if isinstance(node, Viewed):
        axes = _picked(inverse(node.view.axes), access.axes)
        return replace(access, axes=axes, extent=_picked(access.extent, node.view.axes))
    if isinstance(node, Reshaped):
        new_axis = dict(zip(_long_axes(operand.shape), _long_axes(node.shape), strict=True))
        axes = tuple(new_axis[axis] for axis in access.axes if axis in new_axis)
        extent = _moved(access.extent, operand.shape, node.shape, otherwise=1)
        return replace(access, axes=axes, extent=extent)
    return access


def _before(view: View, region: Region) -> Region:
    """Where a region of a view lies in what is viewed."""
    back = inverse(view.axes)
    start = tuple(map(add, view.start, _picked(region.start, back)))
    return Region(start, _picked(region.size, back))


def _picked(values: Shape, places: Shape) -> Shape:
    return tuple([values[place] for place in places])


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def _moved(values: Shape, old: Shape, new: Shape, *, otherwise: int) -> Shape:
    """A value for each axis of `old`, carried to `new`, which differs only in axes of size 1."""
    kept = (values[axis] for axis in _long_axes(old))
    return tuple([otherwise if size == 1 else next(kept) for size in new])


def _broadcast_from(operand: Expr, region: Region) -> Region:
    for axis, size in enumerate(operand.shape):
        if size == 1:
            region = region.along(axis, 0, 1)
    return region


def _repeat(node: Repeated, region: Region, buffers: Buffers) -> Array:
    axis, times = node.axis, node.times
    start, end = region.start[axis], region.end[axis]
    first, last = start // times, (end - 1) // times
    values = evaluate(node.source, region.along(axis, first, last - first + 1), buffers)
    # The region may begin or end in the middle of the copies of a position.
    counts = np.full(last - first + 1, times)
    counts[0] -= start - first * times
    counts[-1] -= (last + 1) * times - end
    return np.repeat(values, counts, axis)


def _concat_pieces(node: Concat, region: Region) -> Iterator[tuple[Expr, Region]]:
    axis, part_start = node.axis, 0
    start, end = region.start[axis], region.end[axis]
    for part in node.parts:
        part_end = part_start + part.shape[axis]
        first, last = max(start, part_start), min(end, part_end)
        if first < last:
            yield part, region.along(axis, first - part_start, last - first)
        part_start = part_end


def _reordered_pieces(node: Reordered, region: Region) -> Iterator[tuple[Expr, Region]]:
    axis = node.axis
    part_size = node.shape[axis] // len(node.parts)
    position, end = region.start[axis], region.end[axis]
    while position < end:
        place, within = divmod(position, part_size)
        size = min(part_size - within, end - position)
        yield node.source, region.along(axis, node.parts[place] * part_size + within, size)
        position += size


def _join(
    node: Expr, axis: int, pieces: list[tuple[Expr, Region]], region: Region, buffers: Buffers
) -> Array:
    """Regions of operands, one after the other along an axis."""
    if len(pieces) == 1:
        return evaluate(*pieces[0], buffers)
    # They are joined as the first lies in its file, so that they are permuted only once, later.
    order = source_order(pieces[0][0])
    in_order = buffers.array("joined", _picked(region.size, order), node.dtype.storage)
    joined = in_order.transpose(inverse(order))
    position = 0
    for operand, piece in pieces:
        place = Region.whole(region.size).along(axis, position, piece.size[axis])
        evaluate_into(operand, piece, buffers.nested, joined[place.index])
        position += piece.size[axis]
    return joined
