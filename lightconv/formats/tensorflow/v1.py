"""The V1 checkpoint, TensorFlow's until 2016: tables that hold a listing and the slices too."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import prod

from lightconv.core import limits
from lightconv.core.blob import Blob, Block, Handle, Readable
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.tensor import Box, Span, Stream, Tensor
from lightconv.core.text import decode_name, quote
from lightconv.errors import SourceError
from lightconv.formats.tensorflow import checkpoint_pb2 as proto
from lightconv.formats.tensorflow import slices, table
from lightconv.formats.tensorflow.names import V1_SHARD
from lightconv.formats.tensorflow.values import Values
from lightconv.formats.tensorflow.variables import CheckpointAnnotator
from lightconv.formats.tensorflow.wire import (
    Field,
    Walker,
    check_version,
    dtype_of,
    message_at,
    parse,
    shape_of,
)
from lightconv.locate.format import Source
from lightconv.locate.shard_index import OTHER_SHARDS

_SAVED_SLICE, _SLICE_VALUES = 2, 3
_RENAMED_SHARD = re.compile(r"-\d{5}-of-(?!00001)\d{5}.")
_SMALL_BLOCK = 4 * limits.MiB


def read(source: Source) -> Catalog:
    catalog = Catalog("v1", source.label, has_checksums=True)
    if _RENAMED_SHARD.search(source.path.name):
        catalog.unread[OTHER_SHARDS] = Unread(
            f"{source.main.label} is named like one shard of several; to read them all, give "
            "them names that end like -00000-of-00002",
            prefix="",
        )
    reader = _Reader(catalog)
    for file in _shard_files(source):
        with file.open() as handle:
            reader.read_shard(handle)
    for tensor in list(catalog.tensors.values()):
        boxes = reader.boxes[tensor.name]
        slices.check_tiling(boxes, tensor.shape, tensor.name, source.main)
        catalog.tensors[tensor.name] = tensor._replace(boxes=tuple(boxes))
    catalog.annotator = CheckpointAnnotator(catalog, source)
    return catalog


def _shard_files(source: Source) -> list[Blob]:
    """Each shard lists only its own tensors, so one that is absent would go unnoticed."""
    numbered = V1_SHARD.search(source.path.name)
    if numbered is None or int(numbered[2]) <= 1:
        return [source.main]
    names = [f"{source.stem}-{n:05}-of-{numbered[2]}" for n in range(int(numbered[2]))]
    return list(source.folder.require(names).values())


class _Reader:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.boxes: dict[str, list[Box]] = {}
        self._slice_count = 0
        self._last_decoded: tuple[table.StoredBlock, Block] | None = None

    def read_shard(self, handle: Handle) -> None:
        awaited: dict[bytes, tuple[Tensor, proto.Slice]] | None = None
        for block in table.data_blocks(handle):
            holds_listing, names = awaited is None, []
            try:
                walker, extent = table.opened(handle, block)
                for key, value in table.walk(walker, extent):
                    if awaited is None:
                        awaited = self._read_listing(walker, key, value)
                    elif key in awaited:
                        names.append(awaited[key][0].name)
                        self._add_slice(*awaited.pop(key), walker, value, block)
                    else:
                        raise handle.file.damaged("it holds a slice that it does not list")
            except SourceError:
                table.verify(handle, block)  # A failed checksum is the better explanation.
                raise
            if holds_listing and block.extent.length <= _SMALL_BLOCK:
                table.verify(handle, block, names)
            elif holds_listing:
                self._catalog.unchecked.append(block.checksum)
        if awaited is None:
            raise handle.file.damaged("its table is empty")
        if awaited:
            tensor, _ = next(iter(awaited.values()))
            raise handle.file.damaged(f"a slice of {quote(tensor.name)} is missing")

    def _read_listing(
        self, walker: Walker, key: bytes, value: Field
    ) -> dict[bytes, tuple[Tensor, proto.Slice]]:
        file = walker.file
        header = parse(proto.V1Header, walker.metadata(value), file)
        if key or not header.HasField("listing"):
            raise SourceError(f"{file.label} is a sorted table, but not a TensorFlow checkpoint.")
        check_version(header.listing.version, file)
        awaited = {}
        for entry in header.listing.entries:
            name = decode_name(entry.name)
            tensor = Tensor(name, dtype_of(entry.dtype, name, file), shape_of(entry.shape, file))
            if name not in self.boxes:
                self._catalog.add(tensor, file)
                self.boxes[name] = []
            elif self._catalog.tensors[name] != tensor:
                raise file.damaged(f"the shards disagree about {quote(name)}")
            self._slice_count += len(entry.slices)
            limits.TENSORS.check(self._slice_count, file.label)
            for part in entry.slices:
                slices.bounds(part, tensor.shape, name, file)
                awaited[slices.key(entry.name, part)] = tensor, part
        return awaited

    def _add_slice(
        self,
        tensor: Tensor,
        part: proto.Slice,
        walker: Walker,
        value: Field,
        block: table.StoredBlock,
    ) -> None:
        file = walker.file
        start, shape = slices.bounds(part, tensor.shape, tensor.name, file)
        saved = walker.last(value, _SAVED_SLICE)
        message = (saved and walker.last(saved, _SLICE_VALUES)) or message_at(0, 0)
        values = Values(tensor.name, tensor.dtype, prod(shape), message)
        payload: Span | Stream
        if not tensor.dtype.is_numeric:
            payload = Span(file, message.start, 0)
        elif values.elements > values.most_stored:
            raise file.damaged(f"{quote(tensor.name)} has too few values")
        elif block.compressed:
            payload = partial(values.decode, partial(self._decompressed, block), fill=False)
        elif run := values.raw_run(walker):
            payload = Span(file, run.start, run.length)
        else:
            payload = partial(values.decode, file.open, fill=False)
        self.boxes[tensor.name].append(Box(start, shape, payload, block.checksum))

    @contextmanager
    def _decompressed(self, block: table.StoredBlock) -> Iterator[Readable]:
        """A snappy block has no offsets to seek by, so it is held whole."""
        last = self._last_decoded
        if last is None or last[0] != block:
            with block.checksum.file.open() as handle:
                last = block, table.load(handle, block, limits.COMPRESSED_BLOCK)
            # Small tensors share a block, and tend to be read one after another.
            self._last_decoded = last if last[1].size <= _SMALL_BLOCK else None
        yield last[1]
