"""The tensor bundle, TensorFlow's checkpoint since 2016: an index table and raw data shards."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from math import prod

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog, ObjectGraph
from lightconv.core.dtypes import STRING, DType
from lightconv.core.layout import Shape
from lightconv.core.tensor import Box, Span, Stream, Tensor, whole
from lightconv.core.text import decode_name, quote
from lightconv.errors import SourceError
from lightconv.formats.tensorflow import absent, slices, strings, table
from lightconv.formats.tensorflow import checkpoint_pb2 as proto
from lightconv.formats.tensorflow.lazy_roles import describe_lazily
from lightconv.formats.tensorflow.messages import check_version, dtype_of, parse, shape_of
from lightconv.locate.source import Source

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_BIG_ENDIAN = 1


def read(source: Source) -> Catalog:
    catalog = Catalog("bundle", source.label, has_checksums=True)
    index = source.main
    entries = _entries(index)
    _, header = next(entries, (b"", b""))
    reader = _Reader(source, parse(proto.BundleHeader, header, index))
    # Keys are sorted, so all slices come before the tensors that they belong to.
    parts: dict[bytes, bytes] = {}
    for key, value in entries:
        if key.startswith(slices.MARKER) and b"\x00\x01" in key:
            parts[key] = value
        else:
            catalog.add(reader.tensor(key, value, parts), index)
    reader.check_repeats()
    catalog.faults = reader.faults()
    describe_lazily(catalog, source)
    if _OBJECT_GRAPH in catalog.tensors:
        catalog.object_graph = cache(partial(_object_graph, catalog))
    catalog.unread.update(absent.find(catalog))
    return catalog


def _entries(index: Blob) -> Iterator[tuple[bytes, bytes]]:
    count = key_bytes = 0
    with index.open() as handle:
        for block in table.data_blocks(handle):
            for key, value in table.entries(handle, block):
                # Keys share their prefixes, so a small file can spell out very many bytes.
                key_bytes += len(key)
                if key_bytes > limits.ALL_NAMES.most or count > limits.TENSORS.most:
                    limits.ALL_NAMES.check(key_bytes, index.label)
                    limits.TENSORS.check(count, index.label)
                count += 1
                yield key, value


class _Reader:
    def __init__(self, source: Source, header: proto.BundleHeader) -> None:
        self._source, self._index = source, source.main
        check_version(header.version, self._index)
        if header.endianness not in (0, _BIG_ENDIAN):
            raise self._index.damaged("its header names no known byte order")
        self._big_endian = header.endianness == _BIG_ENDIAN
        self._shard_count = header.num_shards
        self._shards: dict[int, Blob] = {}
        self._shard_ends: dict[int, int] = {}
        self._claimed = 0
        self._described: dict[tuple[int, bytes], tuple[DType, Shape, int]] = {}

    def tensor(self, key: bytes, value: bytes, parts: dict[bytes, bytes]) -> Tensor:
        index, name = self._index, decode_name(key)
        entry = parse(proto.BundleEntry, value, index)
        dtype, shape, nbytes = self._describe(entry, name)
        if not entry.slices:
            boxes: tuple[Box, ...] = whole(shape, self._payload(entry, name, dtype, shape, nbytes))
            return Tensor(name, dtype, shape, boxes, self._big_endian)
        found = []
        for part in entry.slices:
            start, sizes = slices.bounds(part, shape, name, index)
            stored = parts.get(slices.key(key, part))
            if stored is None:
                raise index.damaged(f"a slice of {quote(name)} is missing")
            piece = parse(proto.BundleEntry, stored, index)
            if piece.dtype != entry.dtype or shape_of(piece.shape, index) != sizes:
                raise index.damaged(f"a slice of {quote(name)} has the wrong type or shape")
            payload = self._payload(piece, name, dtype, sizes, prod(sizes) * dtype.size)
            found.append(Box(start, sizes, payload))
        slices.check_tiling(found, shape, name, index)
        return Tensor(name, dtype, shape, tuple(found), self._big_endian)

    def _describe(self, entry: proto.BundleEntry, name: str) -> tuple[DType, Shape, int]:
        """The dtype, the shape and the bytes that they take. A large model has few of these."""
        key = entry.dtype, entry.shape.SerializeToString()
        if key not in self._described:
            dtype = dtype_of(entry.dtype, name, self._index)
            shape = shape_of(entry.shape, self._index)
            self._described[key] = dtype, shape, prod(shape) * dtype.size
        return self._described[key]

    def _payload(
        self, entry: proto.BundleEntry, name: str, dtype: DType, shape: Shape, nbytes: int
    ) -> Span | Stream:
        shard, offset, size = entry.shard_id, entry.offset, entry.size
        if not 0 <= shard < self._shard_count or offset < 0 or size < 0:
            raise self._index.damaged(f"{quote(name)} lies outside the data shards")
        if shard not in self._shards:
            self._shards[shard] = self._source.folder.deferred(self._shard_name(shard))
        if size and offset + size > self._shard_ends.get(shard, 0):
            self._shard_ends[shard] = offset + size
        self._claimed += size
        if not dtype.is_numeric:
            span = Span(self._shards[shard], offset, size, entry.crc32c)
            decode = strings.variants if dtype.name == "variant" else strings.joined
            return partial(decode, span, name, prod(shape), self._big_endian)
        if size != nbytes:
            raise self._index.damaged(f"the size of {quote(name)} does not match its shape")
        return Span(self._shards[shard], offset, nbytes, entry.crc32c)

    def _shard_name(self, shard: int) -> str:
        return f"{self._source.stem}.data-{shard:05}-of-{self._shard_count:05}"

    def check_repeats(self) -> None:
        """Raise LimitError if the entries point at the same bytes over and over."""
        stored = sum(self._shard_ends.values())
        limits.REPEATS.check_ratio(self._claimed, stored, self._index.label)

    def faults(self) -> list[SourceError]:
        ends = sorted(self._shard_ends.items())
        return self._source.folder.faults({self._shard_name(shard): end for shard, end in ends})


def _object_graph(catalog: Catalog) -> ObjectGraph | None:
    from lightconv.formats.tensorflow import object_graph

    tensor = catalog.tensors[_OBJECT_GRAPH]
    if tensor.dtype != STRING or tensor.shape or catalog.faults:
        return None
    payload, content = tensor.boxes[0].payload, bytearray()
    assert not isinstance(payload, Span)
    for chunk in payload():
        content += chunk
        limits.METADATA.check(len(content), catalog.label)
    return object_graph.parse(bytes(content), catalog.label)
