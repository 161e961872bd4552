"""TensorFlow's protobuf messages: small ones are parsed, and large ones walked by position."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from google.protobuf.message import DecodeError, Message

from lightconv.core import limits
from lightconv.core.blob import Blob, Readable
from lightconv.core.dtypes import BY_TENSORFLOW_NUMBER, DType
from lightconv.core.layout import Shape
from lightconv.core.tensor import checked_shape
from lightconv.core.text import decode_name, quote
from lightconv.errors import SourceError
from lightconv.formats.decoding.protobuf import (
    DELIMITED,
    FIXED32,
    FIXED64,
    MAX_VARINT,
    VARINT,
    varint,
)
from lightconv.formats.tensorflow import checkpoint_pb2 as proto

_WINDOW = 4096
_OUR_VERSION = 1
AnyMessage = TypeVar("AnyMessage", bound=Message)


class Field(NamedTuple):
    number: int
    wire_type: int
    start: int
    end: int
    """`start` and `end` enclose the value, without its tag or length."""

    @property
    def length(self) -> int:
        return self.end - self.start


class Walker:
    """Reads through a small window, so that short fields do not each cost a system call."""

    def __init__(self, source: Readable) -> None:
        self.source, self.file = source, source.file
        self._window, self._window_start = b"", 0

    def read(self, offset: int, length: int) -> bytes:
        at = offset - self._window_start
        if at < 0 or at + length > len(self._window):
            ahead = min(_WINDOW, self.source.size - offset)
            self._window = self.source.read(offset, max(length, ahead))
            self._window_start, at = offset, 0
        return self._window[at : at + length]

    def varint(self, offset: int) -> tuple[int, int]:
        at = offset - self._window_start
        if 0 <= at < len(self._window) and self._window[at] < 0x80:  # Most take one byte.
            return self._window[at], offset + 1
        available = max(0, min(MAX_VARINT, self.source.size - offset))
        try:
            value, length = varint(self.read(offset, available), 0)
        except IndexError:
            if available < MAX_VARINT:
                self.source.read(offset, MAX_VARINT)  # Raises: the data ends here.
            raise self.file.damaged(f"a number at byte {offset:,} does not end") from None
        return value, offset + length

    def fields(self, message: Field) -> Iterator[Field]:
        if message.wire_type != DELIMITED:
            raise self.file.damaged(f"there is no record at byte {message.start:,}")
        at = message.start
        while at < message.end:
            tag, start = self.varint(at)
            wire_type = tag & 7
            if wire_type == DELIMITED:
                length, start = self.varint(start)
                end = start + length
            elif wire_type == VARINT:
                end = self.varint(start)[1]
            else:
                end = start + (8 if wire_type == FIXED64 else 4)
            if tag < 8 or wire_type not in (VARINT, FIXED64, DELIMITED, FIXED32):
                raise self.file.damaged(f"there is no record at byte {at:,}")
            if end > message.end:
                if message.start == 0:
                    self.source.read(end, 0)  # Raises: the outermost message is cut short.
                raise self.file.damaged(f"the record at byte {at:,} overruns its parent")
            yield Field(tag >> 3, wire_type, start, end)
            at = end

    def last(self, message: Field, number: int) -> Field | None:
        """As in protobuf, the last of several occurrences counts."""
        found = None
        for field in self.fields(message):
            if field.number == number:
                found = field
        return found

    def name(self, field: Field | None) -> bytes:
        if field is None:
            return b""
        limits.NAME.check(field.length, self.file.label)
        return self.read(field.start, field.length)

    def text(self, field: Field | None) -> str:
        return decode_name(self.name(field))

    def whole_file(self) -> Field:
        return message_at(0, self.source.size)

    def metadata(self, field: Field | None) -> bytes:
        if field is None:
            return b""
        limits.METADATA.check(field.length, self.file.label)
        return self.read(field.start, field.length)


def message_at(start: int, end: int) -> Field:
    return Field(0, DELIMITED, start, end)


def parse(kind: type[AnyMessage], data: bytes, file: Blob) -> AnyMessage:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise file.damaged(f"a {kind.__name__} record does not parse") from None


def shape_of(message: proto.Shape, file: Blob) -> Shape:
    if message.unknown_rank:
        raise file.damaged("a tensor has no known rank")
    return checked_shape([dim.size for dim in message.dim], file)


def dtype_of(number: int, name: str, file: Blob) -> DType:
    if number not in BY_TENSORFLOW_NUMBER:
        raise SourceError(
            f"{file.label}: {quote(name)} has the unknown dtype {number}. The file is damaged, "
            "or needs a newer lightconv."
        )
    return BY_TENSORFLOW_NUMBER[number]


def check_version(version: proto.Versions, file: Blob) -> None:
    refused = version.min_consumer > _OUR_VERSION or _OUR_VERSION in version.bad_consumers
    if refused or version.producer < 0:
        raise SourceError(
            f"{file.label} is in a later version of the checkpoint format "
            f"({version.min_consumer}), and needs a newer lightconv."
        )
