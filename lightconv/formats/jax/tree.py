"""The tree in one of Flax's msgpack files. Its arrays stay in the file.

An array is an extension value that holds `[shape, type, bytes]`. One of more than 1 GiB is a map
of flat chunks instead. The library would load such a value to get past it, so the values that
have a length are stepped over here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import msgpack

from lightconv.core import limits
from lightconv.core.blob import Blob, Handle
from lightconv.core.catalog import LONGEST_DIGEST, Unread
from lightconv.core.dtypes import BY_NAME
from lightconv.core.joined import Joined
from lightconv.core.tensor import Span, Tensor, checked_shape, whole
from lightconv.core.text import decode_name, quote

Keys = tuple[str, ...]

_MAPS = {*range(0x80, 0x90), 0xDE, 0xDF}
_LISTS = {*range(0x90, 0xA0), 0xDC, 0xDD}
_TEXT, _BYTES, _EXTENSION = "text", "bytes", "extension"
_SIZED = {
    **{0xA0 + length: (_TEXT, 0, length) for length in range(32)},
    **{0xD9 + power: (_TEXT, 1 << power, 0) for power in range(3)},
    **{0xC4 + power: (_BYTES, 1 << power, 0) for power in range(3)},
    **{0xC7 + power: (_EXTENSION, 1 << power, 0) for power in range(3)},
    **{0xD4 + power: (_EXTENSION, 0, 1 << power) for power in range(5)},
}
"""By its first byte: a value's kind, the size of the length that follows, or else the length."""
_LONGEST_HEADER = 9
_WINDOW = 4096

_ARRAY, _COMPLEX, _NUMPY_NUMBER, _TUPLE = 1, 2, 3, 4
"""The extension types. The last is Orbax's."""
_CHUNKED = "__msgpack_chunked_array__"
_PLACEHOLDER = "PLACEHOLDER://"
_ELSEWHERE = ("//GDAPlaceholder:", "AGGREGATED://")
"""How the texts begin that stand for an array in a layout that is not read."""


@dataclass(frozen=True)
class Reference:
    """An array that is stored apart from the tree, in Zarr."""

    folder: str


@dataclass(frozen=True)
class Plain:
    """A value that holds no weights."""

    what: str


Leaf = Tensor | Reference | Plain | Unread


def leaves(file: Blob) -> Iterator[tuple[Keys, Leaf]]:
    """Each leaf of the file's tree, in order. A tensor has no name yet. Raises SourceError."""
    with file.open() as handle:
        parser = _Parser(handle)
        top = parser.value(depth=0)
        if parser.position < handle.size:
            raise file.damaged(f"its tree ends at byte {parser.position:,}, and more follows")
    if not isinstance(top, dict):
        raise file.damaged("it does not begin with a map")
    for key, value in top.items():
        yield from _leaves(value, (key,), file)


def _leaves(value: object, keys: Keys, file: Blob) -> Iterator[tuple[Keys, Leaf]]:
    limits.NAME.check(sum(map(len, keys)), file.label)
    if leaf := _as_leaf(value, file):
        yield keys, leaf
        return
    assert isinstance(value, dict | list)
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(item, (*keys, str(key)), file)


def _as_leaf(value: object, file: Blob) -> Leaf | None:
    """What a value is, or None for a container that has to be opened."""
    match value:
        case Tensor() | Plain() | Unread():
            return value
        case Span(length=length) if length > LONGEST_DIGEST:
            return Unread("bytes, which may be arrays in another encoding")
        case str() if value.startswith(_PLACEHOLDER):
            return Reference(value.removeprefix(_PLACEHOLDER))
        case str() if value.startswith(_ELSEWHERE):
            return Unread("an array that was saved apart, in a layout that is not read")
        case dict() if _CHUNKED in value:
            return _joined(value, file)
        case {"kvstore": dict(store), **others}:
            # T5X's specification for tensorstore. Its driver and bucket are never used.
            paths = [str(path) for path in (store.get("path"), others.get("path")) if path]
            return Reference("/".join(path.removesuffix("/") for path in paths))
        case {"driver": "zarr"}:
            return Unread("an array of tensorstore's whose place is not given")
        case [[float(), *_], *_]:
            return Unread("lists of floats, which are not read")
        case list() if all(isinstance(item, int | float) for item in value):
            return Plain("a list")
        case dict() | list():
            return None
    kinds = {str: "text", Span: "bytes", type(None): "None"}
    return Plain(kinds.get(type(value), "a number"))


def _joined(entry: dict[str, Any], file: Blob) -> Tensor | Unread:
    """The array that Flax has flattened and cut into chunks."""
    sizes, chunks = _listed(entry.get("shape")), _listed(entry.get("chunks"))
    if unread := next((chunk for chunk in chunks if isinstance(chunk, Unread)), None):
        return unread
    are_arrays = bool(chunks) and all(isinstance(chunk, Tensor) for chunk in chunks)
    if not (are_arrays and all(type(size) is int for size in sizes)):
        raise file.damaged("an array in chunks does not parse")
    shape, dtype = checked_shape(sizes, file), chunks[0].dtype
    spans = [chunk.boxes[0].payload for chunk in chunks]
    data = Joined([file.window(span.offset, span.length, file.label) for span in spans], file.label)
    if data.size != prod(shape) * dtype.size or any(chunk.dtype != dtype for chunk in chunks):
        raise file.damaged("the chunks of an array do not match its shape")
    return Tensor("", dtype, shape, whole(shape, data.span(0, data.size)))


def _listed(value: object) -> list[Any]:
    """The items of a list that Flax wrote as a map by index. A gap is None."""
    return [value.get(str(at)) for at in range(len(value))] if isinstance(value, dict) else [None]


class _Parser:
    """Gives Python's values. Bytes are a Span, and an array is a Tensor."""

    def __init__(self, handle: Handle) -> None:
        self.position = 0
        self._handle = handle
        self._file = handle.file
        self._window, self._window_start = b"", 0
        self._values = 0

    def value(self, depth: int) -> object:
        limits.OBJECT_DEPTH.check(depth, self._file.label)
        first = self._peek(1)[0]
        if first in _SIZED:
            return self._sized(depth)
        if first in _LISTS:
            length = self._count(self._unpack(msgpack.Unpacker.read_array_header))
            return [self.value(depth + 1) for _ in range(length)]
        if first in _MAPS:
            return self._map(depth)
        return self._unpack(msgpack.Unpacker.unpack)

    def _map(self, depth: int) -> dict[str, object]:
        entries: dict[str, object] = {}
        for _ in range(self._count(self._unpack(msgpack.Unpacker.read_map_header))):
            start = self.position
            key = self.value(depth + 1)
            if isinstance(key, Span) and key.length <= limits.NAME.most:
                key = decode_name(self._handle.read(key.offset, key.length))
            if not isinstance(key, str | int) or str(key) in entries:
                raise self._file.damaged(f"the key at byte {start:,} is no name, or is repeated")
            entries[str(key)] = self.value(depth + 1)
        return entries

    def _sized(self, depth: int) -> object:
        kind, length_size, length = _SIZED[self._take(1)[0]]
        length = length or int.from_bytes(self._take(length_size), "big")
        if kind == _EXTENSION:
            return self._extension(self._take(1)[0], length, depth)
        if kind == _TEXT and length <= limits.NAME.most:
            return decode_name(self._take(length))
        span = Span(self._file, self.position, length)
        self._skip(length)
        return span if kind == _BYTES else Plain("text")

    def _extension(self, code: int, length: int, depth: int) -> object:
        start = self.position
        if code not in (_ARRAY, _NUMPY_NUMBER, _TUPLE):
            self._skip(length)
            unknown = Unread(f"a value of the extension type {code}, which is not read")
            return Plain("a number") if code == _COMPLEX and length < LONGEST_DIGEST else unknown
        content = self.value(depth + 1)
        if self.position == start + length:
            match content:
                case list() if code == _TUPLE:
                    return content
                case [list(sizes), str(name), Span() as data] if {*map(type, sizes)} <= {int}:
                    return self._array(sizes, name, data)
        raise self._file.damaged(f"the array at byte {start:,} does not parse")

    def _array(self, sizes: list[int], type_name: str, data: Span) -> Tensor | Plain | Unread:
        if type_name.startswith(("str", "bytes", "datetime")):
            return Plain("an array of text or dates")
        dtype = BY_NAME.get(type_name)
        if dtype is None or not dtype.is_numeric:
            return Unread(f"an array of the type {quote(type_name)}, which is not read")
        shape = checked_shape(sizes, self._file)
        if data.length != prod(shape) * dtype.size:
            raise self._file.damaged(f"the data at byte {data.offset:,} does not match its shape")
        return Tensor("", dtype, shape, whole(shape, data))

    def _unpack(self, read: Callable[[msgpack.Unpacker], Any]) -> Any:
        """What a method of the library reads at this position: a number, or a header."""
        unpacker = msgpack.Unpacker(read_size=_LONGEST_HEADER, max_buffer_size=0)
        unpacker.feed(self._peek(min(_LONGEST_HEADER, self._handle.size - self.position)))
        try:
            value = read(unpacker)
        except msgpack.OutOfData:
            raise self._file.truncated(self._handle.size) from None
        except ValueError:
            raise self._file.damaged(f"byte {self.position:,} begins no value") from None
        self.position += unpacker.tell()
        return value

    def _count(self, values: int) -> int:
        if self.position + values > self._handle.size:
            raise self._file.truncated(self._handle.size, self.position + values)
        self._values += values
        limits.TREE_VALUES.check(self._values, self._file.label)
        return values

    def _peek(self, length: int) -> bytes:
        if self.position + length > self._window_start + len(self._window):
            ahead = min(_WINDOW, self._handle.size - self.position)
            self._window = self._handle.read(self.position, max(length, ahead))
            self._window_start = self.position
        start = self.position - self._window_start
        return self._window[start : start + length]

    def _take(self, length: int) -> bytes:
        data = self._peek(length)
        self.position += length
        return data

    def _skip(self, length: int) -> None:
        self.position += length
        if self.position > self._handle.size:
            raise self._file.truncated(self._handle.size, self.position)
