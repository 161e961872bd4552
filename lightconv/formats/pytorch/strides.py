"""From a tensor's offset and strides to its bytes.

A view that leaves gaps or repeats elements is gathered in bounded memory, as rows: runs of the
storage at equal distances. A narrow view of a matrix has short rows that lie far apart, and can
cost as much as the whole matrix. Once a few have, the matrix is transposed into a scratch file,
where any column is one run.

Positions, strides and widths count elements.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from lightconv.core.blob import CHUNK, Handle
from lightconv.core.layout import View
from lightconv.core.limits import KiB, MiB
from lightconv.core.tensor import Span, Stream, Tensor, checked_shape, whole
from lightconv.core.text import quote
from lightconv.formats.pytorch.records import Strided
from lightconv.storage.disk import DiskFile
from lightconv.storage.local import LocalFile
from lightconv.storage.store import Scratch, new_path_in

if TYPE_CHECKING:
    from numpy.typing import NDArray

_READ_COST = 4 * KiB
"""A read takes about as long as copying this many bytes, so a shorter gap is read through."""
_LOOP_COST = 64 * KiB
"""Likewise, one turn of the loop around the rows."""
_NARROW, _MANY_ROWS = KiB, 64
"""A transposed copy pays for many rows of at most this many bytes."""
_SMALL = MiB
"""Views that cost less than this together are not worth a scratch file."""
_LONGEST_ROW = 4 * MiB
_TILE, _TILE_ROWS = 4 * MiB, 1500
"""Sides that are powers of two would make transposing a tile several times slower."""
_CARRIERS = {1: "u1", 2: "u2", 4: "u4", 8: "u8", 16: "V16"}
"""By its size, the type in which NumPy moves an element fastest."""

_copying = threading.Lock()
"""One copy is written at a time, which bounds the memory for tiles."""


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


class Axis(NamedTuple):
    size: int
    stride: int


class Gatherer:
    """Reads the views of one storage, from any thread."""

    def __init__(self, storage: Span, scratch: Scratch) -> None:
        self.storage = storage
        self._scratch = scratch
        self._spent = 0
        """What narrow views have cost so far, in bytes."""
        self._transposed: _Transposed | None = None

    def gather(self, first: int, axes: Sequence[Axis], element_size: int) -> Iterator[bytes]:
        """Yield the elements that `axes`, slowest first, reach from `first`, a chunk at a time."""
        outer, rows, inner = _around_rows(axes, element_size)
        width = _extent(inner)
        rows_at_once = max(1, CHUNK // element_size // max(width, _count(inner)))
        with ExitStack() as files:
            handle = files.enter_context(self.storage.file.open())
            stored = _Elements(handle, self.storage.offset, element_size)
            read = stored.rows
            is_narrow = width * element_size <= _NARROW and rows.stride > 2 * width
            may_gain = is_narrow and rows.size >= _MANY_ROWS
            if may_gain and (copy := self._copy_for(stored, rows, times=_count(outer))):
                copied = _Elements(files.enter_context(copy.file.open()), 0, element_size)
                read = partial(copy.rows_from, copied, stored)

            for start in _positions(first, outer):
                done = 0
                while done < rows.size:
                    wanted = Axis(min(rows.size - done, rows_at_once), rows.stride)
                    block = read(start + done * rows.stride, wanted, width)
                    yield _picked(block, inner)
                    done += len(block)

    def _copy_for(self, stored: _Elements, rows: Axis, *, times: int) -> _Transposed | None:
        """The copy that has these rows, if there is one or it is time to write it."""
        with _copying:
            self._spent += times * rows.size * min(rows.stride * stored.size, _READ_COST)
            is_due = self._spent > max(_SMALL, self.storage.length)
            if is_due and self._transposed is None:
                self._transposed = _Transposed(
                    file=LocalFile(new_path_in(self._scratch(), "columns")),
                    height=self.storage.length // stored.size // rows.stride,
                    width=rows.stride,
                    element_size=stored.size,
                ).filled(stored)
        copy = self._transposed
        fits = copy and (copy.width, copy.element_size) == (rows.stride, stored.size)
        return copy if fits else None


@dataclass(frozen=True)
class _Elements:
    """Those of `size` bytes in an open file, from the byte `offset` on."""

    handle: Handle
    offset: int
    size: int

    def rows(self, first: int, rows: Axis, width: int) -> NDArray[Any]:
        """A matrix of the first of these rows, as many as one pass over a chunk gives."""
        import numpy as np  # It takes over 100 ms, and listing a file does without.

        if (rows.stride - width) * self.size >= _READ_COST:
            return self.runs(first, rows, width)
        count = min(rows.size, CHUNK // self.size // rows.stride + 1) if rows.stride else rows.size
        (run,) = self.runs(first, Axis(1, 1), (count - 1) * rows.stride + width)
        return np.ndarray((count, width), run.dtype, run, 0, (rows.stride * self.size, self.size))

    def runs(self, first: int, rows: Axis, width: int) -> NDArray[Any]:
        """A matrix of all these rows, without reading their gaps."""
        import numpy as np

        start, step = self.offset + first * self.size, rows.stride * self.size
        buffer = np.empty((rows.size, width * self.size), np.uint8)
        memory = buffer.reshape(-1).data
        if rows.stride == width:
            self.handle.read_runs([start], len(memory), memory)
        else:
            offsets = range(start, start + rows.size * step, step)
            self.handle.read_runs(offsets, width * self.size, memory)
        return buffer.view(_CARRIERS[self.size])


@dataclass(frozen=True, kw_only=True)
class _Transposed:
    """A storage, taken for a matrix of `height` whole rows, and written column by column."""

    file: LocalFile
    height: int
    width: int
    element_size: int

    def filled(self, stored: _Elements) -> _Transposed:
        """Write the file, a tile at a time."""
        size, height, width = self.element_size, self.height, self.width
        tile_height = min(height, max(_TILE_ROWS, _TILE // size // width))
        tile_width = min(width, _TILE // size // tile_height)
        with DiskFile(self.file.path, height * width * size, "a scratch file") as sink:
            for left, top in product(range(0, width, tile_width), range(0, height, tile_height)):
                rows = Axis(min(tile_height, height - top), width)
                columns = range(left, min(left + tile_width, width))
                tile = stored.runs(top * width + left, rows, len(columns))
                offsets = [(column * height + top) * size for column in columns]
                sink.write(offsets, tile.T.copy().view("u1").reshape(-1).data)
        return self

    def rows_from(
        self, copied: _Elements, stored: _Elements, first: int, rows: Axis, width: int
    ) -> NDArray[Any]:
        """As `stored.rows`. Rows that are not within the matrix come from there."""
        top, left = divmod(first, self.width)
        if top >= self.height or left + width > self.width:
            return stored.rows(first, rows, width)
        count = min(rows.size, self.height - top)
        return copied.runs(left * self.height + top, Axis(width, self.height), count).T


def _around_rows(
    axes: Sequence[Axis], element_size: int
) -> tuple[Sequence[Axis], Axis, Sequence[Axis]]:
    """The axes that are looped over, the one that counts rows, and those within a row.

    A row is read whole, with its gaps. This is the cheapest division whose rows fit in memory.
    """

    def fits(inner: Sequence[Axis]) -> bool:
        is_short = _extent(inner) * element_size <= _LONGEST_ROW
        return is_short and _count(inner) * element_size <= CHUNK

    def cost(division: int) -> int:
        rows, width = axes[division], _extent(axes[division + 1 :]) * element_size
        per_row = min(rows.stride * element_size, width + _READ_COST)
        return _count(axes[:division]) * (_LOOP_COST + width + (rows.size - 1) * per_row)

    division = min(
        (division for division in range(len(axes)) if fits(axes[division + 1 :])), key=cost
    )
    return axes[:division], axes[division], axes[division + 1 :]


def _positions(first: int, axes: Sequence[Axis]) -> Iterator[int]:
    if not axes:
        yield first
        return
    for index in range(axes[0].size):
        yield from _positions(first + index * axes[0].stride, axes[1:])


def _picked(rows: NDArray[Any], axes: Sequence[Axis]) -> bytes:
    """The elements that `axes` reach in each row."""
    from numpy.lib.stride_tricks import as_strided

    between, within = rows.strides
    shape = (len(rows), *(axis.size for axis in axes))
    strides = (between, *(axis.stride * within for axis in axes))
    return as_strided(rows, shape, strides).copy().tobytes()


def _count(axes: Sequence[Axis]) -> int:
    return prod(axis.size for axis in axes)


def _extent(axes: Sequence[Axis]) -> int:
    """From the first element that they reach to past the last."""
    return 1 + sum((axis.size - 1) * axis.stride for axis in axes)
