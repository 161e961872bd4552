"""Making an expression fit to be evaluated region by region.

Two things stand in the way. A stream cannot be read out of turn, and a region of a reshaped
tensor is in general no region of what was reshaped. A tensor that lies in a file in one piece
has neither trouble, since it can be read in any shape. So what has one is computed into a
scratch file first, and is then such a tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from lightconv.core.expression import (
    Cast,
    Combine,
    Concat,
    Dequantize,
    Derived,
    Expr,
    Fill,
    Repeated,
    Reshaped,
    Stored,
    Viewed,
    sources,
)
from lightconv.core.layout import Shape
from lightconv.core.tensor import Box, Span, Tensor, whole
from lightconv.engine.job import Job, Watched
from lightconv.engine.readers import SpanReader, StreamReader, TensorReader
from lightconv.storage.disk import DiskFile
from lightconv.storage.local import LocalFile
from lightconv.storage.store import Scratch, new_path_in


class Lowered:
    """An expression whose leaves are readers, and whose reshapes only move axes of size 1.

    It can be evaluated only if `missing` is empty. Its shape may differ from that of the original,
    but its elements come in the same order.
    """

    def __init__(
        self, expression: Expr, spooled: Callable[[Expr], Stored | None] = lambda _: None
    ) -> None:
        """`spooled` gives the scratch file that holds an expression, if there is one."""
        self.readers: list[TensorReader] = []
        self.missing: list[Expr] = []
        """What must be computed into scratch files first."""
        self.unread: list[Tensor] = []
        """Sources that give no element, but are still to be checked."""
        self._spooled = spooled
        self._is_in_order = _is_in_order(expression)
        self.expression = self._lower(expression, _easiest_shape(expression), is_read_once=True)

    @property
    def has_streams(self) -> bool:
        """If so, regions must be evaluated by one thread, in row-major order."""
        return any(isinstance(reader, StreamReader) for reader in self.readers)

    def _lower(self, node: Expr, shape: Shape, *, is_read_once: bool) -> Expr:
        """`node`, seen in `shape`."""
        if node.size == 0:
            self.unread += sources(node)
            return _placeholder(node, shape)
        if isinstance(node, Stored):
            return self._lower_stored(node, shape, is_read_once=is_read_once)
        if isinstance(node, Fill):
            return replace(node, sizes=shape)
        if isinstance(node, Reshaped):
            return self._lower(node.source, shape, is_read_once=is_read_once)
        if _ignores_shape(node):
            assert isinstance(node, Derived)
            return replace(node, source=self._lower(node.source, shape, is_read_once=is_read_once))
        if shape != node.shape:
            return self._lower_reshape(node, shape, is_read_once=is_read_once)
        return self._lower_operands(node, is_read_once=is_read_once)

    def _lower_operands(self, node: Expr, *, is_read_once: bool) -> Expr:
        def lower(operand: Expr, *, uses_each_once: bool = True) -> Expr:
            return self._lower(operand, operand.shape, is_read_once=is_read_once and uses_each_once)

        match node:
            case Viewed() | Repeated():
                is_rearrangement = node.size == node.source.size
                return replace(node, source=lower(node.source, uses_each_once=is_rearrangement))
            case Derived():
                return replace(node, source=lower(node.source))
            case Concat():
                return replace(node, parts=tuple(map(lower, node.parts)))
            case Watched():
                return replace(node, watched=tuple(map(lower, node.watched)))
            case Combine():
                left = lower(node.left, uses_each_once=node.left.shape == node.shape)
                right = lower(node.right, uses_each_once=node.right.shape == node.shape)
                return replace(node, left=left, right=right)
        raise AssertionError(f"cannot lower {type(node).__name__}")

    def _lower_stored(self, node: Stored, shape: Shape, *, is_read_once: bool) -> Expr:
        tensor, is_in_one_piece = node.tensor, len(node.tensor.boxes) == 1
        reader: TensorReader
        if has_streams(tensor):
            if not (is_in_one_piece and is_read_once and self._is_in_order):
                return self._lower_through_scratch(node, shape, is_read_once=is_read_once)
            reader = StreamReader(tensor, shape)
        elif is_in_one_piece or shape == node.shape:
            reader = SpanReader(tensor, shape, is_read_once=is_read_once)
        else:
            return self._lower_reshape(node, shape, is_read_once=is_read_once)
        self.readers.append(reader)
        return reader

    def _lower_reshape(self, node: Expr, shape: Shape, *, is_read_once: bool) -> Expr:
        long_sizes = [size for size in shape if size != 1]
        if long_sizes == [size for size in node.shape if size != 1]:
            return Reshaped(self._lower(node, node.shape, is_read_once=is_read_once), shape)
        return self._lower_through_scratch(node, shape, is_read_once=is_read_once)

    def _lower_through_scratch(self, node: Expr, shape: Shape, *, is_read_once: bool) -> Expr:
        if copy := self._spooled(node):
            return self._lower(copy, shape, is_read_once=is_read_once)
        self.missing.append(node)
        return _placeholder(node, shape)


def has_streams(tensor: Tensor) -> bool:
    return not all(isinstance(box.payload, Span) for box in tensor.boxes)


def _placeholder(node: Expr, shape: Shape) -> Expr:
    return Fill(bytes(node.dtype.size), node.dtype, shape)


def _ignores_shape(node: Expr) -> bool:
    """Whether it does the same to each element of its source, wherever that lies."""
    if isinstance(node, Dequantize):
        return node.quantization.axis is None
    return isinstance(node, Cast)


def _easiest_shape(node: Expr) -> Shape:
    """A sink takes only bytes, so the last reshapes of an expression need not be done."""
    while isinstance(node, Reshaped) or _ignores_shape(node):
        (node,) = node.operands
    return node.shape


def _is_in_order(node: Expr) -> bool:
    """Whether going through the result in row-major order goes through each source likewise."""
    keeps_order = isinstance(node, Stored | Fill | Reshaped | Cast | Dequantize | Combine | Watched)
    return keeps_order and all(map(_is_in_order, node.operands))


def new_scratch_file(scratch: Scratch) -> LocalFile:
    return LocalFile(new_path_in(scratch(), "pass"))


class Spools:
    """Keeps a scratch file for as long as one job after another uses it."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._held: dict[Hashable, tuple[Stored, Path]] = {}
        self._used: set[Hashable] = set()

    def find(self, node: Expr) -> Stored | None:
        """A tensor with the values of `node`, if one has been written."""
        key = _values_of(node)
        if key not in self._held:
            return None
        self._used.add(key)
        copy, _ = self._held[key]
        return copy

    def write(self, node: Expr, run: Callable[[Sequence[Job]], None]) -> None:
        """Compute `node` into a scratch file, by way of jobs that `run` carries out."""
        file = new_scratch_file(self._scratch)
        with DiskFile(file.path, node.nbytes, "a scratch file") as sink:
            jobs, boxes, offset = [], [], 0
            for start, piece in _pieces(node):
                jobs.append(Job(piece, sink, offset))
                boxes.append(Box(start, piece.shape, Span(file, offset, piece.nbytes)))
                offset += piece.nbytes
            run(jobs)
        name = " and ".join(tensor.name for tensor in sources(node))
        copy = Stored(Tensor(name=name, dtype=node.dtype, shape=node.shape, boxes=tuple(boxes)))
        self._held[_values_of(node)] = (copy, file.path)

    def remove_unused(self) -> None:
        """Remove the files that have not been found since the last call."""
        for key in self._held.keys() - self._used:
            _, path = self._held.pop(key)
            path.unlink()
        self._used.clear()


def _values_of(node: Expr) -> Hashable:
    """What is equal for equal values. The layers of a stack are views of the same streams."""
    if isinstance(node, Stored) and has_streams(node.tensor):
        return id(node.tensor.boxes)
    return node


def spooled_bytes(expression: Expr) -> int:
    """An upper bound on the size of the scratch files that a large expression takes."""
    total = 0
    for node in dict.fromkeys(Lowered(expression).missing):
        if isinstance(node, Stored):
            # Slices that are streams are written as slices, and a reshape then joins them.
            is_written_twice = has_streams(node.tensor) and len(node.tensor.boxes) > 1
            total += node.nbytes * (2 if is_written_twice else 1)
        else:
            total += node.nbytes + spooled_bytes(node)
    return total


def _pieces(node: Expr) -> Iterable[tuple[tuple[int, ...], Expr]]:
    """What to write, and where each piece starts. Streams are written one by one, as they are."""
    if not (isinstance(node, Stored) and has_streams(node.tensor)):
        yield (0,) * len(node.shape), node
        return
    for box in node.tensor.boxes:
        boxes = whole(box.shape, box.payload, box.block)
        yield box.start, Stored(node.tensor._replace(shape=box.shape, boxes=boxes, order=None))
