"""From a tensor's offset and strides to where its bytes lie."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import prod

from lightconv.core import limits
from lightconv.core.blob import CHUNK
from lightconv.core.layout import Shape, View
from lightconv.core.tensor import Span, Stream, Tensor, checked_shape, whole
from lightconv.core.text import quote
from lightconv.formats.pytorch.records import Strided

_ELEMENTS_AT_ONCE = 1 << 15


def place(name: str, strided: Strided, storage: Span, big_endian: bool) -> Tensor:
    """Return the tensor that `strided` picks from the bytes of its `storage`.

    Its axes are put in the storage's order, and `Tensor.order` leads back. Transposed and
    channels-last tensors are then one span. Only those with gaps or repeats must be gathered.
    """
    file, size = storage.file, strided.dtype.size
    shape = checked_shape(strided.shape, file)
    if not prod(shape):
        return Tensor(name, strided.dtype, shape, whole(shape, Span(file, storage.offset, 0)))
    last = strided.offset + sum(
        (n - 1) * step for n, step in zip(shape, strided.strides, strict=True)
    )
    if (last + 1) * size > storage.length:
        raise file.damaged(f"{quote(name)} reaches past the end of its storage")

    stored_axes = sorted(range(len(shape)), key=lambda axis: -strided.strides[axis])
    view = View.whole(tuple(shape[axis] for axis in stored_axes))
    view = view.permuted(tuple(stored_axes.index(axis) for axis in range(len(shape))))
    steps = [(shape[axis], strided.strides[axis]) for axis in stored_axes if shape[axis] > 1]

    start, length = storage.offset + strided.offset * size, prod(shape) * size
    payload: Span | Stream
    if not _is_dense(steps):
        limits.FILL.check(length - storage.length, file.label)
        payload = partial(_gather, Span(file, start, length), steps, size)
    elif length == storage.length:
        payload = storage
    else:
        payload = Span(file, start, length)
    block = storage if storage.crc is not None and payload is not storage else None
    order = view if view.reorders else None
    boxes = whole(view.base if order else shape, payload, block)
    return Tensor(name, strided.dtype, shape, boxes, big_endian, order)


def _is_dense(steps: list[tuple[int, int]]) -> bool:
    """Whether axes of these sizes and strides, slowest first, leave no gap and repeat nothing."""
    expected = 1
    for size, stride in reversed(steps):
        if stride != expected:
            return False
        expected *= size
    return True


def _gather(first: Span, steps: list[tuple[int, int]], element_size: int) -> Iterator[bytes]:
    """Yield the elements that `steps` reach from the start of `first`, a bounded part at a time."""
    import numpy as np  # Listing a file needs no NumPy.

    shape: Shape = tuple(size for size, _ in steps)
    with first.file.open() as handle:
        for done in range(0, prod(shape), _ELEMENTS_AT_ONCE):
            numbers = np.arange(done, min(done + _ELEMENTS_AT_ONCE, prod(shape)))
            places = np.zeros_like(numbers)
            for indexes, (_, stride) in zip(np.unravel_index(numbers, shape), steps, strict=True):
                places += indexes * stride
            # Each read serves a run of elements that lie in the same chunk of the storage.
            chunks = places // (CHUNK // element_size)
            for run in np.split(places, np.flatnonzero(np.diff(chunks)) + 1):
                lowest, highest = int(run.min()), int(run.max())
                offset = first.offset + lowest * element_size
                data = handle.read(offset, (highest - lowest + 1) * element_size)
                yield np.frombuffer(data, f"V{element_size}")[run - lowest].tobytes()
