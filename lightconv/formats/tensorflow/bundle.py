"""The tensor bundle, TensorFlow's checkpoint since 2016: an index table and raw data shards."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from math import prod

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.dtypes import DType
from lightconv.core.layout import Shape
from lightconv.core.names import VARIABLE_SUFFIX
from lightconv.core.tensor import Box, Span, Stream, Tensor, whole
from lightconv.core.text import decode_name, quote
from lightconv.errors import SourceError
from lightconv.formats.tensorflow import checkpoint_pb2 as proto
from lightconv.formats.tensorflow import slices, strings, table
from lightconv.formats.tensorflow.variables import CheckpointAnnotator
from lightconv.formats.tensorflow.wire import check_version, dtype_of, parse, shape_of
from lightconv.locate.format import Source

_BIG_ENDIAN = 1
_OPAQUE = {
    "string": re.compile(r".*(?:/\.ATTRIBUTES/py_state|(?:boosted_trees|ensemble).*_serialized)"),
    "variant": re.compile(rf".*{re.escape(VARIABLE_SUFFIX)}"),
}
"""By dtype, the keys of what may hold weights. Other text is a config, and other variants are the
positions of input pipelines."""
_OTHER_NORM = re.compile(r"(?:layer|group|instance|rms)_?norm|(?<![a-z])ln(?![a-z])", re.IGNORECASE)
_LOST = (
    "Keras 3 leaves layers in a list or dict out of a tf.train.Checkpoint, so a batch norm there "
    "has no statistics; save with model.export() or model.save_weights()"
)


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
    catalog.annotator = CheckpointAnnotator(catalog, source)
    catalog.unread.update(_absent_weights(catalog))
    has_weights = catalog.unread or any(one.dtype.is_numeric for one in catalog.tensors.values())
    return catalog if has_weights else _constants_beside(source) or catalog


def _constants_beside(source: Source) -> Catalog | None:
    """The constants of a SavedModel whose graph reads no variable or table, and has weights."""
    from lightconv.formats.tensorflow import constants, saved_model

    file = saved_model.describing_files(source).get("saved_model")
    if file is None:
        return None
    catalog = constants.read(source, file)
    weights = [
        one for one in catalog.tensors.values() if one.dtype.is_numeric and not one.is_operand
    ]
    return catalog if weights and not catalog.lacks_weights else None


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


def _absent_weights(catalog: Catalog) -> Iterator[tuple[str, Unread]]:
    """The weights that are not among its numbers, by key or by the name that they would have."""
    for key, tensor in catalog.tensors.items():
        opaque = _OPAQUE.get(tensor.dtype.name)
        if opaque and opaque.fullmatch(key):
            yield key, Unread(f"a serialized object in a {tensor.dtype.name}, which is not read")
    if any("/_trainable_variables/" in key for key in catalog.tensors):
        with suppress(SourceError):  # Whatever needs the graph reports its damage.
            yield from _lost_statistics(catalog)


def _lost_statistics(catalog: Catalog) -> Iterator[tuple[str, Unread]]:
    """An optimizer holds only what it trains, which is all that is left of such a layer."""
    graph = catalog.object_graph()
    if not graph:
        return
    in_model = graph.paths(catalog.tensors, avoiding="_trainable_variables")
    names = set(graph.full_names.values())
    for key, name in graph.full_names.items():
        layer, _, leaf = name.rpartition("/")
        is_stranded = key not in in_model and leaf in ("gamma", "beta")
        if is_stranded and not _OTHER_NORM.search(layer.rpartition("/")[2]):
            for statistic in (f"{layer}/moving_mean", f"{layer}/moving_variance"):
                if statistic not in names:
                    yield statistic, Unread(_LOST)
