"""What every reader returns: each tensor's name, type and shape, and where its bytes lie."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple, Protocol

from lightconv import limits
from lightconv.dtypes import DType
from lightconv.errors import SourceError
from lightconv.files import CHUNK, File
from lightconv.layout import Layout, Shape, View
from lightconv.text import quote


class Span(NamedTuple):
    """A range of a file, with its masked CRC32C if the format keeps one."""

    file: File
    offset: int
    length: int
    crc: int | None = None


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

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.stored_bits // 8

    @property
    def stored_shape(self) -> Shape:
        return self.order.base if self.order else self.shape

    @property
    def layout(self) -> Layout:
        return Layout(self.shape, (self.order,)) if self.order else _row_major(self.shape)


class ObjectGraph(Protocol):
    """What a TF2 checkpoint says of its variables, by their keys."""

    full_names: dict[str, str]

    def paths(self, keys: Collection[str], avoiding: str) -> dict[str, str]:
        """Each variable's shortest chain of attribute names that does not include `avoiding`.

        The names are joined by slashes. A variable that has no such chain is left out.
        """

    def has_attribute(self, attribute: str) -> bool:
        """Whether any object has an attribute of this name."""

    def variables_beside(self, attribute: str) -> set[str]:
        """The variables that are held directly by an object that has this attribute."""

    def paired_lists(self, attribute: str, partner: str) -> dict[str, str | None]:
        """Each variable in a list called `attribute`, with its partner or None.

        The partner has the same position in the same object's list called `partner`.
        """


class Catalog:
    def __init__(self, format: str, label: str, *, has_checksums: bool = False) -> None:
        self.format, self.label, self.has_checksums = format, label, has_checksums
        self.tensors: dict[str, Tensor] = {}
        self.skipped: dict[str, str] = {}
        """Named values that are not tensors, with what they are."""
        self.notices: list[str] = []
        self.metadata: Mapping[str, str] = {}
        self.faults: list[SourceError] = []
        """Trouble with the data that does not prevent listing it, such as a missing shard."""
        self.unchecked: list[Span] = []
        """Metadata whose checksum also covers much tensor data, so it is checked with that."""
        self.lacks_weights: str | None = None
        """Why these tensors are not the model's weights, if they are not."""
        self.object_graph: Callable[[], ObjectGraph | None] = lambda: None
        self._name_bytes = 0

    def add(self, tensor: Tensor, file: File) -> None:
        name = tensor.name
        if name in self.tensors:
            raise file.damaged(f"it holds two tensors named {quote(name)}")
        self._name_bytes += len(name)
        limits.NAME.check(len(name), file.label)
        limits.ALL_NAMES.check(self._name_bytes, file.label)
        limits.TENSORS.check(len(self.tensors) + 1, file.label)
        self.tensors[name] = tensor

    def require_data(self) -> None:
        """Raise every fault at once."""
        if self.faults:
            raise type(self.faults[0])("\n".join(map(str, self.faults)))


@lru_cache(maxsize=1024)
def _row_major(shape: Shape) -> Layout:
    """A large model has few distinct shapes, and keeps one copy of each."""
    return Layout(shape)


def checked_shape(sizes: Sequence[int], file: File) -> Shape:
    limits.RANK.check(len(sizes), file.label)
    if sizes and min(sizes) < 0:
        raise file.damaged("a tensor has an axis of negative or unknown size")
    limits.ELEMENTS.check(prod(filter(None, sizes)), file.label)
    return _row_major(tuple(sizes)).shape


def whole(shape: Shape, payload: Span | Stream, block: Span | None = None) -> tuple[Box]:
    """The boxes of a tensor that is stored in one piece."""
    return (Box(_ORIGINS[len(shape)], shape, payload, block),)


def repeated(element: bytes, times: int) -> Iterator[bytes]:
    per_chunk = CHUNK // len(element)
    for done in range(0, times, per_chunk):
        yield element * min(per_chunk, times - done)


_ORIGINS = [(0,) * rank for rank in range(limits.RANK.most + 1)]
