"""From the protobuf messages that TensorFlow's formats share to checked values."""

from __future__ import annotations

from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from lightconv.core.blob import Blob
from lightconv.core.dtypes import BY_TENSORFLOW_NUMBER, DType
from lightconv.core.layout import Shape
from lightconv.core.tensor import checked_shape
from lightconv.core.text import quote
from lightconv.errors import SourceError
from lightconv.formats.tensorflow import checkpoint_pb2 as proto

_OUR_VERSION = 1
AnyMessage = TypeVar("AnyMessage", bound=Message)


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
