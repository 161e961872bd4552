"""One stored tensor: its name, type and shape, and where its bytes lie."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from lightconv.core import limits
from lightconv.core.blob import CHUNK, Blob, Readable, chunks
from lightconv.core.checksum import CRC32C, Algorithm
from lightconv.core.dtypes import DType
from lightconv.core.layout import Shape, View
from lightconv.core.quantization import Quantization

if TYPE_CHECKING:
    from lightconv.core.role import Role


class Span(NamedTuple):
    """A range of a file, with its checksum as the format stores it, if it keeps one."""

    file: Blob
    offset: int
    length: int
    crc: int | None = None
    algorithm: Algorithm = CRC32C

    def is_sound(self, source: Readable) -> bool:
        """Whether its bytes, read from front to back, have its checksum."""
        return self.algorithm.of(chunks(source, self.offset, self.length)) == self.crc


Stream = Callable[[], Iterator[bytes]]
"""Data that can only be decoded from front to back. Yields exactly its box's bytes, or raises."""


class Box(NamedTuple):
    """A rectangular part of a tensor, in row-major order."""

    start: Shape
    shape: Shape
    payload: Span | Stream
    block: Span | None = None
    """A checksummed range around the payload, which other boxes may share."""

    @property
    def checksum(self) -> Span | None:
        if isinstance(self.payload, Span) and self.payload.crc is not None:
            return self.payload
        return self.block


class Tensor(NamedTuple):
    name: str
    dtype: DType
    shape: Shape
    boxes: tuple[Box, ...] = ()
    """They tile the stored shape. Those of strings and variants serve only to be checked."""
    big_endian: bool = False
    order: View | None = None
    """How to get from the stored elements to row-major order, if they are not in it."""
    is_operand: bool = False
    """A constant that a graph's operation needs, such as an axis, and not a weight."""
    state: str = ""
    """What kind of training state it is, if its file says that it is any."""
    average_of: str = ""
    """The stored name of the variable whose moving average it is, if its file tells."""
    model_name: str = ""
    """Its name within the model, if a training checkpoint has wrapped that in other keys."""
    role: Role | None = None
    aliases: tuple[str, ...] = ()
    """Its other names, such as `stem/kernel`. These and `role` wait for `Catalog.describe`."""
    quantization: Quantization | None = None

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.stored_bits // 8

    @property
    def stored_shape(self) -> Shape:
        return self.order.base if self.order else self.shape


@lru_cache(maxsize=1024)
def _interned(shape: Shape) -> Shape:
    """A large model has few distinct shapes, and keeps one copy of each."""
    return shape


def checked_shape(sizes: Sequence[int], file: Blob) -> Shape:
    limits.RANK.check(len(sizes), file.label)
    if sizes and min(sizes) < 0:
        raise file.damaged("a tensor has an axis of negative or unknown size")
    limits.ELEMENTS.check(prod(filter(None, sizes)), file.label)
    return _interned(tuple(sizes))


def whole(shape: Shape, payload: Span | Stream, block: Span | None = None) -> tuple[Box]:
    """The boxes of a tensor that is stored in one piece."""
    return (Box(_ORIGINS[len(shape)], shape, payload, block),)


def stored_bytes(tensor: Tensor, most: int | None = None) -> Iterator[bytes]:
    """A tensor's first box as it is stored and unchecked, or at least its first `most` bytes."""
    payload = tensor.boxes[0].payload
    if not isinstance(payload, Span):
        yield from payload()
        return
    with payload.file.open() as handle:
        yield from chunks(handle, payload.offset, min(most or payload.length, payload.length))


def holds_zeros(tensor: Tensor) -> bool:
    """Whether it is stored in one piece, as nothing but zero bytes."""
    return len(tensor.boxes) == 1 and not any(map(any, stored_bytes(tensor)))


def repeated(element: bytes, times: int) -> Iterator[bytes]:
    per_chunk = CHUNK // len(element)
    for done in range(0, times, per_chunk):
        yield element * min(per_chunk, times - done)


_ORIGINS = [(0,) * rank for rank in range(limits.RANK.most + 1)]
