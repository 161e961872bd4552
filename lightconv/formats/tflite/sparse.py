"""Making a sparse tensor dense, as a stream and in bounded memory.

The stored values are the leaves of a tree, which has a level for each axis and then one for each
axis of a block. A node of a dense level has all its children. A compressed level lists them:
those of node `n` are `indices[segments[n]:segments[n + 1]]`. So the matrix

    [[7, 0, 8],
     [0, 0, 9]]

has a dense level of size 2, then segments [0, 2, 3] with indices [0, 2, 2], and values [7, 8, 9].

Walking the tree gives the dense array whose axes are the levels. `Tensor.order` then puts the
axes back, and joins those of the blocks to theirs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from math import prod

import numpy as np
from numpy.typing import NDArray

from lightconv.core import limits
from lightconv.core.blob import Handle
from lightconv.core.layout import Shape, View
from lightconv.core.tensor import Span, Tensor, checked_shape, repeated, whole
from lightconv.core.text import quote
from lightconv.errors import DamagedError
from lightconv.formats.tflite import schema
from lightconv.formats.tflite.flatbuffer import Table, Vector
from lightconv.formats.tflite.schema import DimensionField, SparsityField

Positions = NDArray[np.int64]
"""Of nodes of one level, in the row-major array of the levels so far. They ascend."""

_BATCH = 1 << 15
"""The most nodes of a level that are held at once."""
_WINDOW = 1 << 16
"""The most dense elements that are held at once."""


class _Unsound(Exception):
    """The description of the tree contradicts itself or the tensor."""


@dataclass(frozen=True)
class _DenseLevel:
    size: int

    def count(self, parents: int) -> int:
        return parents * self.size

    def nodes(self, handle: Handle, above: Iterator[Positions]) -> Iterator[Positions]:
        for parents in above:
            for numbers in _batches(0, len(parents) * self.size):
                owners, indexes = np.divmod(numbers, self.size)
                yield parents[owners] * self.size + indexes


@dataclass(frozen=True)
class _CompressedLevel:
    size: int
    segments: Vector
    indices: Vector

    def count(self, parents: int) -> int:
        if self.segments.length <= parents:
            raise _Unsound
        return self.indices.length

    def nodes(self, handle: Handle, above: Iterator[Positions]) -> Iterator[Positions]:
        parents_done, nodes_done, last = 0, 0, -1
        for parents in above:
            bounds = _integers(handle, self.segments, parents_done, len(parents) + 1)
            if bounds[0] != nodes_done or (np.diff(bounds) < 0).any():
                raise _Unsound
            for numbers in _batches(nodes_done, int(bounds[-1])):
                owners = np.searchsorted(bounds, numbers, side="right") - 1
                indexes = _integers(handle, self.indices, int(numbers[0]), len(numbers))
                positions = parents[owners] * self.size + indexes
                ascends = (np.diff(positions, prepend=last) > 0).all()
                if not ascends or indexes.min() < 0 or indexes.max() >= self.size:
                    raise _Unsound
                yield positions
                last = int(positions[-1])
            parents_done += len(parents)
            nodes_done = int(bounds[-1])
        if nodes_done != self.indices.length:
            raise _Unsound


_Level = _DenseLevel | _CompressedLevel


def densified(tensor: Tensor, sparsity: Table, values: Span) -> Tensor:
    """`tensor`, with a stream of its dense elements.

    Raises DamagedError if the sizes do not add up. The stream raises it for a wrong index.
    """
    try:
        levels, axes = _tree(sparsity, tensor.shape)
        leaves = 1
        for level in levels:
            leaves = level.count(leaves)
        if values.length != leaves * tensor.dtype.size or tensor.dtype.bits:
            raise _Unsound
    except _Unsound:
        raise _damaged(tensor, values) from None

    def stream() -> Iterator[bytes]:
        try:
            with values.file.open() as handle:
                yield from _elements(handle, levels, values, tensor.dtype.size)
        except _Unsound:
            raise _damaged(tensor, values) from None

    sizes = checked_shape([level.size for level in levels], values.file)
    view = View.whole(sizes).permuted(axes)
    if view.reorders:
        return tensor._replace(boxes=whole(sizes, stream), order=view)
    return tensor._replace(boxes=whole(tensor.shape, stream))


def _damaged(tensor: Tensor, values: Span) -> DamagedError:
    return values.file.damaged(f"the indexes of the sparse tensor {quote(tensor.name)} are wrong")


def _tree(sparsity: Table, shape: Shape) -> tuple[list[_Level], Shape]:
    """The levels, and the order of them that gives the tensor's own row-major order."""
    rank = len(shape)
    traversal = sparsity.integers(SparsityField.TRAVERSAL_ORDER, limits.RANK)
    blocked_axes = sparsity.integers(SparsityField.BLOCK_MAP, limits.RANK)
    records = list(islice(sparsity.tables(SparsityField.DIM_METADATA), len(traversal) + 1))
    is_permutation = sorted(traversal) == list(range(rank + len(blocked_axes)))
    are_blocks_distinct = len(set(blocked_axes) & set(range(rank))) == len(blocked_axes)
    if not is_permutation or not are_blocks_distinct or len(records) != len(traversal):
        raise _Unsound

    # The traversal numbers the tensor's axes first, and then the axes of a block.
    sizes = list(shape)
    for number, axis in enumerate(blocked_axes, start=rank):
        block_size = records[traversal.index(number)].integer(DimensionField.DENSE_SIZE, "i")
        if block_size < 1 or shape[axis] % block_size:
            raise _Unsound
        sizes[axis] //= block_size
        sizes.append(block_size)

    levels = [_level(record, sizes[axis]) for record, axis in zip(records, traversal, strict=True)]
    owners = [*range(rank), *blocked_axes]
    row_major = sorted(traversal, key=lambda number: (owners[number], number))
    return levels, tuple(map(traversal.index, row_major))


def _level(record: Table, size: int) -> _Level:
    kind = record.integer(DimensionField.FORMAT, "b")
    if kind == schema.COMPRESSED_DIMENSION:
        segments = _vector(
            record, DimensionField.ARRAY_SEGMENTS_TYPE, DimensionField.ARRAY_SEGMENTS
        )
        indices = _vector(record, DimensionField.ARRAY_INDICES_TYPE, DimensionField.ARRAY_INDICES)
        return _CompressedLevel(size, segments, indices)
    if kind != schema.DENSE_DIMENSION or record.integer(DimensionField.DENSE_SIZE, "i") != size:
        raise _Unsound
    return _DenseLevel(size)


def _vector(record: Table, type_field: int, field: int) -> Vector:
    code = schema.INDEX_VECTOR_CODES.get(record.integer(type_field, "B"))
    holder = record.table(field)
    if code is None or holder is None:
        raise _Unsound
    return holder.vector(schema.INDEX_VECTOR_VALUES, code)


def _elements(handle: Handle, levels: Sequence[_Level], values: Span, size: int) -> Iterator[bytes]:
    """The dense array whose axes are the levels, for elements of `size` bytes."""
    leaves: Iterator[Positions] = iter([np.zeros(1, np.int64)])
    for level in levels:
        leaves = level.nodes(handle, leaves)

    zero = bytes(size)
    offset, written = values.offset, 0
    for positions in leaves:
        window_starts = np.flatnonzero(np.diff(positions // _WINDOW)) + 1
        for places in np.split(positions, window_starts):
            first, end = int(places[0]), int(places[-1]) + 1
            stored = handle.read(offset, len(places) * size)
            window = np.zeros(end - first, f"V{size}")
            window[places - first] = np.frombuffer(stored, window.dtype)
            yield from repeated(zero, first - written)
            yield window.tobytes()
            offset, written = offset + len(stored), end
    yield from repeated(zero, prod(level.size for level in levels) - written)


def _batches(start: int, stop: int) -> Iterator[NDArray[np.int64]]:
    for first in range(start, stop, _BATCH):
        yield np.arange(first, min(first + _BATCH, stop), dtype=np.int64)


def _integers(handle: Handle, vector: Vector, first: int, count: int) -> NDArray[np.int64]:
    if first + count > vector.length:
        raise _Unsound
    dtype = np.dtype(f"<{vector.code}")
    stored = handle.read(vector.start + first * dtype.itemsize, count * dtype.itemsize)
    return np.frombuffer(stored, dtype).astype(np.int64)
