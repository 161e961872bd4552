"""NumPy's `.npz`: a zip with a `.npy` member for each array. Objects are never unpickled."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import prod
from tokenize import TokenError
from urllib.parse import unquote

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.checksum import CRC32
from lightconv.core.dtypes import BFLOAT16, BY_NAME, STRING, DType
from lightconv.core.layout import Shape, View
from lightconv.core.tensor import Box, Span, Tensor, checked_shape, whole
from lightconv.core.text import quote
from lightconv.locate.folder import Folder
from lightconv.locate.format import Format, Rank, Sample
from lightconv.locate.source import Source

_SUFFIX = ".npy"
_UNNAMED_PAIR = "void16"
"""NumPy has no bfloat16, so JAX's is saved as two bytes of no type. No other is."""
_TIMES = ("datetime", "timedelta")


@dataclass(frozen=True, kw_only=True)
class _Header:
    length: int
    shape: Shape
    is_fortran: bool
    is_big_endian: bool
    type_name: str


def _sniff(sample: Sample) -> bool:
    return bool(sample.members) and all(name.endswith(_SUFFIX) for name in sample.members)


def _read(source: Source) -> Catalog:
    catalog = Catalog("npz", source.label, has_checksums=True)
    members = source.unzipped(as_keys=True)
    for member in members.names():
        name = unquote(member).removesuffix(_SUFFIX)
        header = _header(members.head(member), name, source.main)
        what = f"an array of {header.type_name}"
        if dtype := _dtype(header.type_name):
            catalog.add(_tensor(name, member, dtype, header, members, source.main), source.main)
        elif header.type_name == "object":
            from lightconv.formats.pickle.reader import read_objects  # Seldom needed.

            read_objects(name, members.blob(member), header.length, catalog)
        elif header.type_name.startswith(_TIMES):
            catalog.skipped[name] = f"{what}, not of numbers"
        else:
            catalog.unread[name] = Unread(f"{what}, which is not read")
    return catalog


FORMAT = Format(
    name="npz", description="a NumPy .npz file", rank=Rank.ARRAYS, sniff=_sniff, read=_read
)


def _header(head: bytes, name: str, file: Blob) -> _Header:
    """NumPy parses a header as a literal, and runs nothing."""
    from numpy.lib import format as npy  # Slow to load.

    stream = io.BytesIO(head)
    try:
        major, _ = npy.read_magic(stream)
        parse = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Such as that Python 2 wrote it.
            shape, is_fortran, dtype = parse(stream)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError):
        raise file.damaged(f"the header of {quote(name)} does not parse") from None
    return _Header(
        length=stream.tell(),
        shape=checked_shape(shape, file),
        is_fortran=is_fortran,
        is_big_endian=dtype.str.startswith(">"),
        type_name="records" if dtype.names else dtype.name,
    )


def _dtype(type_name: str) -> DType | None:
    if type_name.startswith(("str", "bytes")):
        return STRING
    return BFLOAT16 if type_name == _UNNAMED_PAIR else BY_NAME.get(type_name)


def _tensor(
    name: str, member: str, dtype: DType, header: _Header, members: Folder, file: Blob
) -> Tensor:
    length = members.size(member) - header.length
    if dtype.is_numeric and length != prod(header.shape) * dtype.size:
        raise file.damaged(f"the size of {quote(name)} does not match its shape")
    # Fortran order is the row-major order of the transpose.
    axes = tuple(reversed(range(len(header.shape))))
    transpose = View.whole(header.shape[::-1]).permuted(axes)
    order = transpose if header.is_fortran and transpose.reorders else None
    stored_shape = order.base if order else header.shape

    boxes: tuple[Box]
    if members.is_in_place(member):
        blob = members.blob(member)
        checked = Span(blob, 0, blob.size, blob.crc32, CRC32)
        boxes = whole(stored_shape, Span(blob, header.length, length), checked)
    else:
        boxes = whole(stored_shape, partial(_inflate, members, member, header.length))
    return Tensor(name, dtype, header.shape, boxes, header.is_big_endian, order)


def _inflate(members: Folder, member: str, header_length: int) -> Iterator[bytes]:
    to_skip = header_length
    for chunk in members.stream(member):
        yield chunk[to_skip:]
        to_skip = max(0, to_skip - len(chunk))
