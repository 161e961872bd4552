"""Arrays in Zarr 2 and 3. Each chunk becomes a box, so a missing one is known before any is read.

tensorstore checks the metadata and decodes chunks, which it is handed in memory. It holds a
chunk twice or more, and Orbax makes one chunk of a whole array. So large chunks are streamed.
"""

from __future__ import annotations

import gzip
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from math import prod
from operator import add, ge
from typing import Any, BinaryIO

import tensorstore

from lightconv.core import limits
from lightconv.core.blob import CHUNK, Blob
from lightconv.core.catalog import Unread
from lightconv.core.checksum import CRC32C
from lightconv.core.dtypes import BY_NAME
from lightconv.core.layout import Shape, View
from lightconv.core.tensor import Box, Span, Stream, Tensor, checked_shape, repeated, whole
from lightconv.core.text import quote
from lightconv.errors import DamagedError, needs_extra
from lightconv.formats.jax.keyvalue import KeyValueStore, in_memory

Json = Mapping[str, Any]

_DRIVERS = {".zarray": "zarr", "zarr.json": "zarr3"}
"""tensorstore's name for each version, by the key of an array's metadata."""
_LARGEST_HELD = 4 * limits.MiB
_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}
_AS_IN_MEMORY = (_LITTLE_ENDIAN, {"name": "bytes"})
_CHECKSUM = {"name": "crc32c"}
_INDEX_ENTRY = struct.Struct("<2Q")
_NOT_STORED = 2**64 - 1


def read(
    folders: Sequence[str], store: KeyValueStore, *, omits_fill: bool
) -> Iterator[Tensor | Unread]:
    """The array in each of these folders, without a name. Raises SourceError if one is damaged.

    `omits_fill` says that the writer left out the chunks that hold only the fill value.
    """
    files = store.find(f"{folder}/{key}" for folder in folders for key in _DRIVERS)
    arrays = [_array_in(folder, files) for folder in folders]
    readable = [array for array in arrays if isinstance(array, _Array)]
    if readable:
        limits.TENSORS.check(sum(array.count for array in readable), readable[0].file.label)
    values = store.find(key for array in readable for key in array.shards)
    fills = omits_fill and store.is_complete
    for array in arrays:
        yield array.tensor(values, fills=fills) if isinstance(array, _Array) else array


def _array_in(folder: str, files: Mapping[str, Blob]) -> _Array | Unread:
    key = next((key for key in _DRIVERS if f"{folder}/{key}" in files), None)
    if key is None:
        return Unread(f"{quote(folder)} is missing, or its hidden file .zarray was not copied")
    file = files[f"{folder}/{key}"]
    try:
        opened = _open(_DRIVERS[key], in_memory(key, file.read_all()))
    except ValueError:
        raise file.damaged(f"the metadata of {quote(folder)} does not parse") from None
    dtype = BY_NAME.get(opened.dtype.name)
    if dtype is None or not dtype.is_numeric:
        return Unread(f"an array of the type {quote(opened.dtype.name)}, which is not read")
    array = (_Zarr2 if key == ".zarray" else _Zarr3)(folder, file, opened)
    return array if array.is_readable else Unread("an array whose shards have an unusual layout")


def _open(driver: str, store: Any, metadata: Json | None = None) -> Any:
    spec = {"driver": driver} | ({"metadata": metadata} if metadata else {})
    known = metadata is not None
    return tensorstore.open(spec, kvstore=store, open=True, assume_metadata=known).result()


class _Array:
    """One array. A subclass knows the keys and the codecs of its version."""

    is_readable = True

    def __init__(self, folder: str, file: Blob, opened: Any) -> None:
        self.folder = folder
        self.file = file
        self.metadata: Json = opened.spec().to_json()["metadata"]
        self.dtype = BY_NAME[opened.dtype.name]
        self.shape = checked_shape(opened.shape, file)
        self.shard_shape: Shape = opened.chunk_layout.write_chunk.shape or ()
        """What one key holds. In Zarr 3 that may be several chunks."""
        self.chunk_shape: Shape = opened.chunk_layout.read_chunk.shape or ()
        self.fill = None if opened.fill_value is None else opened.fill_value.tobytes()

    @property
    def count(self) -> int:
        """The number of its chunks, or more."""
        shards = prod(map(len, _steps(self.shape, self.shard_shape)))
        return shards * prod(map(len, _steps(self.shard_shape, self.chunk_shape)))

    @cached_property
    def shards(self) -> dict[str, Shape]:
        """The key of each shard, with where that starts."""
        keys = {}
        for start in product(*_steps(self.shape, self.shard_shape)):
            index = [str(at // size) for at, size in zip(start, self.shard_shape, strict=True)]
            keys[f"{self.folder}/{self.key(index)}"] = start
        return keys

    def tensor(self, values: Mapping[str, Blob], *, fills: bool) -> Tensor | Unread:
        """With `fills`, an absent chunk has the fill value, if the array has one."""
        offsets = list(product(*_steps(self.shard_shape, self.chunk_shape)))
        boxes = []
        for key, corner in self.shards.items():
            chunks = self.chunks_in(values[key], len(offsets)) if key in values else {}
            for number, offset in enumerate(offsets):
                start = tuple(map(add, corner, offset))
                if any(map(ge, start, self.shape)):
                    continue
                payload: Span | Stream
                if number in chunks:
                    payload = _Chunk(self, chunks[number]).payload()
                elif fills and self.fill:
                    payload = partial(repeated, self.fill, prod(self.chunk_shape))
                else:
                    return Unread(f"its chunk {quote(key)} is missing")
                boxes.append(Box(start, self.chunk_shape, payload))
        if not boxes:
            return Tensor("", self.dtype, self.shape, whole(self.shape, Span(self.file, 0, 0)))

        # The last chunks are stored whole, also where they overhang the array.
        stored = tuple(map(add, boxes[-1].start, self.chunk_shape))
        order = View.whole(stored)._replace(size=self.shape) if stored != self.shape else None
        return Tensor("", self.dtype, self.shape, tuple(boxes), order=order)

    def key(self, index: Sequence[str]) -> str:
        raise NotImplementedError

    def chunks_in(self, shard: Blob, count: int) -> Mapping[int, Blob]:
        """By their numbers, those of a shard's `count` chunks that it holds."""
        return {0: shard}

    def compressors(self) -> list[str] | None:
        """What was applied to a chunk's little-endian, row-major bytes. None if it has others."""
        raise NotImplementedError

    def open_chunk(self, data: bytes) -> Any:
        """An array of tensorstore's that consists of this one chunk."""
        raise NotImplementedError


class _Zarr2(_Array):
    def key(self, index: Sequence[str]) -> str:
        return str(self.metadata["dimension_separator"]).join(index) or "0"

    def compressors(self) -> list[str] | None:
        if self.metadata["order"] != "C" or str(self.metadata["dtype"]).startswith(">"):
            return None
        compressor = self.metadata["compressor"]
        return [compressor["id"]] if compressor else []

    def open_chunk(self, data: bytes) -> Any:
        store = in_memory(self.key(["0"] * len(self.shape)), data)
        return _open("zarr", store, {**self.metadata, "shape": self.chunk_shape})


class _Zarr3(_Array):
    def __init__(self, folder: str, file: Blob, opened: Any) -> None:
        super().__init__(folder, file, opened)
        self._codecs = self.metadata["codecs"]
        self._sharding: Json = {}
        if [codec["name"] for codec in self._codecs] == ["sharding_indexed"]:
            self._sharding = self._codecs[0]["configuration"]
            self._codecs = self._sharding["codecs"]
        index = self._sharding.get("index_codecs")
        has_usual_index = index in (None, [_LITTLE_ENDIAN], [_LITTLE_ENDIAN, _CHECKSUM])
        is_nested = any(codec["name"] == "sharding_indexed" for codec in self._codecs)
        self.is_readable = has_usual_index and not is_nested

    def key(self, index: Sequence[str]) -> str:
        encoding = self.metadata["chunk_key_encoding"]
        is_default = encoding["name"] == "default"
        separator: str = encoding.get("configuration", {}).get(
            "separator", "/" if is_default else "."
        )
        return separator.join(["c", *index] if is_default else index) or "0"

    def chunks_in(self, shard: Blob, count: int) -> Mapping[int, Blob]:
        if not self._sharding:
            return {0: shard}
        length = count * _INDEX_ENTRY.size
        stored = length + (4 if _CHECKSUM in self._sharding["index_codecs"] else 0)
        is_first = self._sharding.get("index_location") == "start"
        start = 0 if is_first else max(0, shard.size - stored)
        index = shard.window(start, stored, shard.label).read_all(limits.METADATA)
        index, checksum = index[:length], index[length:]
        if checksum and CRC32C.update(index, 0) != int.from_bytes(checksum, "little"):
            raise shard.damaged(f"the index of a shard of {quote(self.folder)} fails its checksum")
        return {
            number: shard.window(offset, size, shard.label)
            for number, (offset, size) in enumerate(_INDEX_ENTRY.iter_unpack(index))
            if offset != _NOT_STORED
        }

    def compressors(self) -> list[str] | None:
        first, *others = self._codecs
        return [codec["name"] for codec in others] if first in _AS_IN_MEMORY else None

    def open_chunk(self, data: bytes) -> Any:
        grid = {"name": "regular", "configuration": {"chunk_shape": self.chunk_shape}}
        changes = {"shape": self.chunk_shape, "chunk_grid": grid, "codecs": self._codecs}
        store = in_memory(self.key(["0"] * len(self.shape)), data)
        return _open("zarr3", store, {**self.metadata, **changes})


def _steps(shape: Shape, step: Shape) -> list[range]:
    return [range(0, size, length) for size, length in zip(shape, step, strict=True)]


@dataclass(frozen=True, slots=True)
class _Chunk:
    array: _Array
    data: Blob

    @property
    def nbytes(self) -> int:
        """When it is decoded."""
        return prod(self.array.chunk_shape) * self.array.dtype.size

    def payload(self) -> Span | Stream:
        match self.array.compressors():
            case [] if self.data.size == self.nbytes:
                return Span(self.data, 0, self.nbytes)
            case []:
                raise self._damaged()
            case ["gzip"]:  # T5X's. tensorstore stops short of its checksum.
                return partial(self._streamed, _gunzip)
            case ["zstd"] if self.nbytes > _LARGEST_HELD:  # Orbax's.
                return partial(self._streamed, _unzstd)
        limits.COMPRESSED_BLOCK.check(max(self.nbytes, self.data.size), self.data.label)
        return self._decoded

    def _decoded(self) -> Iterator[bytes]:
        stored = self.data.read_all(limits.COMPRESSED_BLOCK)
        try:
            values = self.array.open_chunk(stored).read().result()
        except ValueError:
            raise self._damaged() from None
        yield values.tobytes()

    def _streamed(self, decompress: Callable[[BinaryIO], Iterator[bytes]]) -> Iterator[bytes]:
        left = self.nbytes
        with self.data.as_file() as file:
            try:
                for piece in decompress(file):
                    left -= len(piece)
                    if left < 0:
                        break
                    yield piece
            except ImportError:
                raise needs_extra(self.data.label, "an Orbax chunk", "zstandard", "jax") from None
            except _Undecodable:
                raise self._damaged() from None
        if left:
            raise self._damaged()

    def _damaged(self) -> DamagedError:
        return self.data.damaged(f"a chunk of {quote(self.array.folder)} does not decode")


class _Undecodable(Exception):
    """A compressed stream is damaged."""


def _unzstd(file: BinaryIO) -> Iterator[bytes]:
    import zstandard

    reader = zstandard.ZstdDecompressor().stream_reader(file, CHUNK, read_across_frames=True)
    try:
        yield from iter(partial(reader.read, CHUNK), b"")
    except zstandard.ZstdError:
        raise _Undecodable from None


def _gunzip(file: BinaryIO) -> Iterator[bytes]:
    reader = gzip.GzipFile(fileobj=file)
    try:
        yield from iter(partial(reader.read, CHUNK), b"")
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise _Undecodable from None
