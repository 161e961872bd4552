"""safetensors as a source: one file, or the shards that an index lists."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from math import prod
from pathlib import PurePath

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.dtypes import BY_CODE, PACKED_BY_CODE, DType
from lightconv.core.spelling import flag
from lightconv.core.tensor import Span, Tensor, checked_shape, whole
from lightconv.core.text import quote, valid_name
from lightconv.errors import SourceError
from lightconv.locate import shard_index
from lightconv.locate.format import Format, Found, Rank, Sample, Search, Source

_LENGTH_SIZE = 8
_SUFFIX = ".safetensors"
_USUAL_INDEX = "model.safetensors.index.json"
_HEADER_START = re.compile(rb'\{\s*["}]')


def _sniff(sample: Sample) -> bool:
    """A length that is not absurd, and then a JSON object."""
    length = int.from_bytes(sample.head[:_LENGTH_SIZE], "little")
    return length < limits.TiB and _HEADER_START.match(sample.head, _LENGTH_SIZE) is not None


class _Finder(shard_index.ShardFinder):
    def resolve(self, search: Search, path: PurePath) -> Found | None:
        """A file that is damaged at its start is still known by its name."""
        is_named_so = path.suffix == _SUFFIX and search.store.is_file(path)
        return Found(FORMAT, path) if is_named_so else None


def _read_single(source: Source) -> Catalog:
    catalog = Catalog("safetensors", source.label)
    read_file(source.main, catalog)
    return catalog


def _read_sharded(source: Source) -> Catalog:
    catalog = Catalog("safetensors", source.label)
    shard_index.read_shards(source, catalog, partial(read_file, catalog=catalog))
    return catalog


INDEX = Format(
    name="safetensors",
    description="the index of a sharded safetensors model",
    rank=Rank.SHARD_INDEX,
    sniff=lambda sample: shard_index.is_index(sample.head, _SUFFIX),
    find=shard_index.IndexFinder(_SUFFIX),
    read=_read_sharded,
    usual_names=(_USUAL_INDEX,),
)
FORMAT = Format(
    name="safetensors",
    description="a safetensors file",
    rank=Rank.SINGLE_FILE,
    sniff=_sniff,
    find=_Finder(INDEX, suffix=_SUFFIX, usual_index=_USUAL_INDEX),
    read=_read_single,
    usual_names=("model.safetensors",),
)


def read_file(file: Blob, catalog: Catalog) -> None:
    with file.open() as handle:
        length = int.from_bytes(handle.read(0, _LENGTH_SIZE), "little")
        limits.HEADER.check(length, file.label)
        header = shard_index.json_object(handle.read(_LENGTH_SIZE, length), file)
    metadata = header.pop("__metadata__", None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise file.damaged("its metadata is not text")
    catalog.metadata = {**catalog.metadata, **metadata}

    end = data_start = _LENGTH_SIZE + length
    spans = []
    for key, entry in header.items():
        name = valid_name(key)
        span = _add_entry(name, entry, file, data_start, catalog)
        spans.append((span.offset, span.length))
    for offset, size in sorted(spans):
        if offset != end:
            raise file.damaged("its tensors overlap or leave a gap")
        end += size
    if end > handle.size:
        catalog.faults.append(file.truncated(handle.size, end))
    elif end < handle.size:
        raise file.damaged("it goes on after its last tensor")


def _add_entry(name: str, entry: object, file: Blob, data_start: int, catalog: Catalog) -> Span:
    """Add one tensor to `catalog`, and return where its bytes lie."""
    match entry:
        case {"dtype": str(code), "shape": list(sizes), "data_offsets": [int(begin), int(end)]} if (
            all(type(size) is int for size in sizes)
        ):
            shape = checked_shape(sizes, file)
        case _:
            raise file.damaged(f"the entry of {quote(name)} does not parse")
    span = Span(file, data_start + begin, end - begin)
    dtype = BY_CODE.get(code) or PACKED_BY_CODE.get(code)
    if dtype is None:
        catalog.unread[name] = Unread(f"its dtype, {quote(code)}, is not read")
        return span
    if 8 * span.length != prod(shape) * dtype.stored_bits:
        raise file.damaged(f"the size of {quote(name)} does not match its shape")
    payload = partial(_refuse, name, dtype, file) if dtype.packed_bits else span
    catalog.add(Tensor(name, dtype, shape, whole(shape, payload)), file)
    return span


def _refuse(name: str, dtype: DType, file: Blob) -> Iterator[bytes]:
    """Stands for the data of a tensor that can be listed but not read."""
    raise SourceError(
        f"{file.label}: {quote(name)} is {dtype.name}, whose elements share bytes and are not "
        f"read. Leave it out with {flag('exclude')}."
    )
