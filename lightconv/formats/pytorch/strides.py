"""From a tensor's offset and strides to where its bytes lie."""

from __future__ import annotations

from functools import partial
from math import prod

from lightconv.core.layout import View
from lightconv.core.tensor import Span, Stream, Tensor, checked_shape, whole
from lightconv.core.text import quote
from lightconv.formats.pytorch.gathering import Axis, Gatherer
from lightconv.formats.pytorch.records import Strided


def place(name: str, strided: Strided, gatherer: Gatherer, big_endian: bool) -> Tensor:
    """Return the tensor that `strided` picks from the storage of `gatherer`.

    Its axes are put in the storage's order, and `Tensor.order` leads back. Transposed and
    channels-last tensors are then one span. Only those with gaps or repeats must be gathered.
    """
    storage = gatherer.storage
    file, size = storage.file, strided.dtype.size
    shape = checked_shape(strided.shape, file)
    if not prod(shape):
        return Tensor(name, strided.dtype, shape, whole(shape, Span(file, storage.offset, 0)))
    last = strided.offset + sum(
        (n - 1) * step for n, step in zip(shape, strided.strides, strict=True)
    )
    if (last + 1) * size > storage.length:
        raise file.damaged(f"{quote(name)} reaches past the end of its storage")

    stored_axes = _slowest_first(strided.strides)
    view = View.whole(tuple(shape[axis] for axis in stored_axes))
    view = view.permuted(tuple(stored_axes.index(axis) for axis in range(len(shape))))
    axes = _merged([Axis(shape[axis], strided.strides[axis]) for axis in stored_axes])

    start, length = storage.offset + strided.offset * size, prod(shape) * size
    payload: Span | Stream
    if any(axis.stride != 1 for axis in axes) or len(axes) > 1:
        payload = partial(gatherer.gather, strided.offset, axes, size)
    elif length == storage.length:
        payload = storage
    else:
        payload = Span(file, start, length)
    block = storage if storage.crc is not None and payload is not storage else None
    order = view if view.reorders else None
    boxes = whole(view.base if order else shape, payload, block)
    return Tensor(name, strided.dtype, shape, boxes, big_endian, order)


def _slowest_first(strides: tuple[int, ...]) -> list[int]:
    """The axes in the storage's order. One that only repeats has none, and keeps its place."""
    moving = [axis for axis, stride in enumerate(strides) if stride]
    in_order = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return [next(in_order) if stride else axis for axis, stride in enumerate(strides)]


def _merged(axes: list[Axis]) -> list[Axis]:
    """The fewest axes that reach the same elements in the same order."""
    merged: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        if merged and merged[-1].stride == axis.size * axis.stride:
            merged[-1] = Axis(merged[-1].size * axis.size, axis.stride)
        else:
            merged.append(axis)
    return merged
