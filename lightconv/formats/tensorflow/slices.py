"""The parts of a partitioned tensor: their keys, their boxes, and whether they tile it."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Sequence
from math import prod

from lightconv.core.blob import Blob
from lightconv.core.layout import Shape
from lightconv.core.tensor import Box
from lightconv.core.text import quote
from lightconv.formats.tensorflow import checkpoint_pb2 as proto

MARKER = b"\x00"
_WHOLE_AXIS = -1


def key(name: bytes, part: proto.Slice) -> bytes:
    """The table key of a slice, in TensorFlow's order-preserving code."""
    escaped = b"\x00\xff".join(run.replace(b"\xff", b"\xff\x00") for run in name.split(b"\x00"))
    rank = len(part.extent)
    pieces = [MARKER, escaped, b"\x00\x01", bytes([1, rank] if rank else [0])]
    for extent in part.extent:
        length = extent.length if extent.HasField("length") else _WHOLE_AXIS
        pieces += [_signed(extent.start), _signed(length)]
    return b"".join(pieces)


def _signed(number: int) -> bytes:
    """Two's complement in n bytes, with the top n bits flipped to give the length."""
    width = max(number, ~number).bit_length() // 7 + 1
    length_bits = ((1 << width) - 1) << 7 * width
    return ((number % (1 << 8 * width)) ^ length_bits).to_bytes(width, "big")


def bounds(part: proto.Slice, shape: Shape, name: str, file: Blob) -> tuple[Shape, Shape]:
    """A slice's start and shape."""
    if len(part.extent) == len(shape):
        start = tuple(extent.start for extent in part.extent)
        sizes = tuple(
            extent.length if extent.HasField("length") and extent.length != _WHOLE_AXIS else size
            for extent, size in zip(part.extent, shape, strict=True)
        )
        if all(0 <= at <= at + n <= size for at, n, size in zip(start, sizes, shape, strict=True)):
            return start, sizes
    raise file.damaged(f"a slice of {quote(name)} lies outside it")


def check_tiling(boxes: Sequence[Box], shape: Shape, name: str, file: Blob) -> None:
    """Require that every element is in exactly one box, whether or not the boxes form a grid.

    Comparing all pairs would be quadratic. Instead each axis is stretched at random: an exact
    tiling still has the volume of the whole, and any other does with a chance below 2^-58.
    """
    covered = sum(prod(box.shape) for box in boxes)
    if covered < prod(shape):
        raise file.damaged(f"the slices of {quote(name)} do not cover it")
    if len(boxes) == 1:
        return
    generator = random.Random(0)
    moved: dict[tuple[int, int], int] = defaultdict(lambda: generator.getrandbits(64))

    def volume(start: Shape, sizes: Shape) -> int:
        edges = enumerate(zip(start, sizes, strict=True))
        return prod(moved[axis, at + size] - moved[axis, at] for axis, (at, size) in edges)

    if sum(volume(box.start, box.shape) for box in boxes) != volume((0,) * len(shape), shape):
        raise file.damaged(f"the slices of {quote(name)} overlap")
