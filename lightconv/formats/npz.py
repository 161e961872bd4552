"""NumPy's `.npz`: a zip with a `.npy` member for each array. Objects are never unpickled."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import prod
from urllib.parse import unquote

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.checksum import CRC32
from lightconv.core.dtypes import BFLOAT16, BY_NAME, BY_NUMPY_CODE, STRING, DType
from lightconv.core.layout import Shape, View
from lightconv.core.tensor import Box, Span, Tensor, checked_shape, whole
from lightconv.core.text import quote
from lightconv.locate.folder import Folder
from lightconv.locate.format import Format, Rank, Sample, Source

_SUFFIX = ".npy"
_MAGIC = b"\x93NUMPY"
_LENGTH_START = len(_MAGIC) + 2
_LENGTH_SIZES = {b"\1\0": 2, b"\2\0": 4, b"\3\0": 4}
"""By the version that follows the magic, the size of the header's length."""
_TYPE = re.compile(r"[<>|=]?([A-Za-z][0-9]{1,19}(?:\[\w+\])?|O)")
_LONG_SUFFIX = re.compile(r"(?<=[0-9])L(?=[,)])")
"""Python 2 may write a size as `3L`."""
_RECORDS = re.compile(rb"\{\s*['\"]descr['\"]\s*:\s*\[")
"""The start of a header that lists fields, and may be of any length."""
_CHARACTER_SIZES = {"S": 1, "U": 4}
_BY_CODE = BY_NUMPY_CODE | {"V2": BFLOAT16, "f1": BY_NAME["float8_e5m2"]}
"""NumPy lacks these two of JAX's types, and no other is saved with their codes."""


@dataclass(frozen=True, kw_only=True)
class _Header:
    length: int
    shape: Shape
    is_fortran: bool
    is_big_endian: bool
    code: str
    """NumPy's for the elements, such as `f4`."""


def _sniff(sample: Sample) -> bool:
    return bool(sample.members) and all(name.endswith(_SUFFIX) for name in sample.members)


def _read(source: Source) -> Catalog:
    catalog = Catalog("npz", source.label, has_checksums=True)
    members = source.unzipped(as_keys=True)
    of_objects = []
    for member in members.names():
        name = unquote(member).removesuffix(_SUFFIX)
        header = _header(members, member, name, source.main)
        if header is None:
            catalog.unread[name] = Unread("an array of records, which is not read")
        elif dtype := _dtype(header.code):
            tensor = _tensor(name, member, dtype, header, members, source.main)
            catalog.add_nested(tensor, source.main)
        elif header.code.startswith("O"):
            of_objects.append((name, members.blob(member), header.length))
        elif header.code.startswith(("M8", "m8[")):  # Without a unit, `m8` is one bit from `i8`.
            catalog.skipped[name] = "an array of times, not of numbers"
        else:
            what = f"an array of the type {quote(header.code)}"
            catalog.unread[name] = Unread(f"{what}, which is not read")
    if of_objects:
        from lightconv.formats.pickle.reader import read_objects  # Seldom needed, and takes 4 ms.

        read_objects(of_objects, source, catalog)
    catalog.check_repeats(sum(map(members.size, members.names())))
    return catalog


FORMAT = Format(
    name="npz", description="a NumPy .npz file", rank=Rank.ARRAYS, sniff=_sniff, read=_read
)


def _header(members: Folder, member: str, name: str, file: Blob) -> _Header | None:
    """None for an array of records. NumPy's parser refuses some headers that NumPy writes."""
    head = members.head(member)
    length_size = _LENGTH_SIZES.get(head[len(_MAGIC) : _LENGTH_START])
    if not (head.startswith(_MAGIC) and length_size):
        raise file.damaged(f"{quote(name)} does not begin as an array does")
    start = _LENGTH_START + length_size
    end = start + int.from_bytes(head[_LENGTH_START:start], "little")
    if end > members.size(member):
        raise file.damaged(f"the header of {quote(name)} runs past its end")
    if _RECORDS.match(head, start):
        return None
    limits.NPY_HEADER.check(end - start, file.label)
    if end > len(head):
        head = members.head(member, end)

    match _literal(head[start:end].decode("latin-1")):
        case {"descr": str(kind), "fortran_order": bool(is_fortran), "shape": tuple(sizes)}:
            element = _TYPE.fullmatch(kind)
            if element and all(type(size) is int for size in sizes):
                return _Header(
                    length=end,
                    shape=checked_shape(sizes, file),
                    is_fortran=is_fortran,
                    is_big_endian=kind.startswith(">"),
                    code=element[1],
                )
    raise file.damaged(f"the header of {quote(name)} does not parse")


def _literal(text: str) -> object:
    """The value of a Python literal, or None if `text` is none. Nothing is run."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of unknown escapes.
            return ast.literal_eval(_LONG_SUFFIX.sub("", text.strip()))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def _dtype(code: str) -> DType | None:
    return STRING if code[0] in _CHARACTER_SIZES and code[1:].isdigit() else _BY_CODE.get(code)


def _tensor(
    name: str, member: str, dtype: DType, header: _Header, members: Folder, file: Blob
) -> Tensor:
    length = members.size(member) - header.length
    width = dtype.size or int(header.code[1:]) * _CHARACTER_SIZES[header.code[0]]
    if length != prod(header.shape) * width:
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
