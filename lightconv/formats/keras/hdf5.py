"""Any HDF5 file as tensors. h5py finds each dataset; contiguous data is then moved without it."""

from __future__ import annotations

import posixpath
from itertools import pairwise
from math import prod

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog, Unread
from lightconv.core.dtypes import BFLOAT16, BY_NAME, DType
from lightconv.core.tensor import Box, Span, Tensor, checked_shape, whole
from lightconv.core.text import decode_name, quote
from lightconv.formats.keras.chunks import Dataset
from lightconv.formats.keras.hdf5_library import Entry, Library

Attributes = dict[str, str | list[str]]
Groups = dict[str, Attributes]
"""By path, the root's being empty. Only the attributes that Keras writes are there."""

_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}
_OPAQUE_PAIR = "|V2"
_MOST_LINKS_IN_A_ROW = 16  # As in the HDF5 library.


def read_into(catalog: Catalog, blob: Blob, library: Library) -> Groups:
    """Add the datasets of `blob` to `catalog`, under their paths, and return its groups.

    One that was not written in full is among both the tensors and the unread.
    """
    listing = _Listing(catalog, blob, library)
    library.list_entries(blob, listing.take)
    listing.finish()
    return listing.groups


class _Listing:
    def __init__(self, catalog: Catalog, blob: Blob, library: Library) -> None:
        self._catalog, self._blob, self._library = catalog, blob, library
        self.groups: Groups = {}
        self._entries = 0
        self._path_bytes = 0
        self._attribute_bytes = 0
        self._bytes_not_stored = 0
        self._ranges: list[tuple[int, int, str]] = []
        self._links: dict[str, str] = {}
        self._is_keras = False

    def take(self, entry: Entry) -> None:
        name = _readable(entry["path"])
        self._check_limits(name)
        match entry["type"]:
            case "group":
                self._take_group(name, entry["attributes"])
            case "dataset":
                self._take_dataset(name, entry)
            case "link":
                target = posixpath.join("/", posixpath.dirname(name), _readable(entry["target"]))
                self._links[name] = posixpath.normpath(target).lstrip("/")
            case "no numbers":
                self._catalog.skipped[name] = entry["what"]
            case "other":
                self._catalog.unread[name] = Unread(f"{entry['what']}, which is not read")
            case _:
                reason = f"{entry['what']}, and other files are not followed"
                self._catalog.unread[name] = Unread(reason, prefix=name)

    def finish(self) -> None:
        for (_, end, first), (start, _, second) in pairwise(sorted(self._ranges)):
            if start < end:
                raise self._blob.damaged(f"{quote(first)} and {quote(second)} overlap")
        for name in self._links:
            self._follow(name)

    def _follow(self, name: str) -> None:
        """A link to a dataset is one more name for it."""
        catalog, target = self._catalog, name
        for _ in range(_MOST_LINKS_IN_A_ROW):
            target = self._links.get(target, target)
        link = f"a link to {quote('/' + target)}"
        if target in catalog.unread:
            catalog.unread[name] = catalog.unread[target]._replace(prefix=name)
        elif tensor := catalog.tensors.get(target):
            self._claim(tensor.nbytes)
            catalog.add(tensor._replace(name=name), self._blob)
        elif target in catalog.skipped or f"/{name}".startswith(posixpath.join("/", target, "")):
            catalog.skipped[name] = link
        elif target in self.groups:
            reason = f"{link}, whose datasets are read only under that name"
            catalog.unread[name] = Unread(reason, prefix=f"{name}/")
        else:
            catalog.unread[name] = Unread(f"{link}, where no dataset lies", prefix=name)

    def _check_limits(self, name: str) -> None:
        label = self._blob.label
        self._entries += 1
        self._path_bytes += len(name)
        limits.TENSORS.check(self._entries, label)
        limits.NAME.check(len(name), label)
        limits.ALL_NAMES.check(self._path_bytes, label)
        limits.OBJECT_DEPTH.check(name.count("/") + name.count("\\"), label)

    def _take_group(self, name: str, attributes: Attributes) -> None:
        self._attribute_bytes += len(str(attributes))
        limits.METADATA.check(self._attribute_bytes, self._blob.label)
        self.groups[name] = {
            key: _readable(value) if isinstance(value, str) else [*map(_readable, value)]
            for key, value in attributes.items()
        }
        # A group comes before its datasets, so this is settled in time for them.
        lists_layers = any(key.startswith("layer_names") for key in attributes)
        self._is_keras |= lists_layers or name.rpartition("/")[2] == "vars"

    def _take_dataset(self, name: str, entry: Entry) -> None:
        dtype = self._dtype(entry)
        if dtype is None:
            reason = f"a dataset of NumPy's type {entry['numpy_type']}, which is not read"
            self._catalog.unread[name] = Unread(reason)
            return
        if self._is_keras and entry["needs_conversion"]:
            raise self._blob.damaged(f"{quote(name)} has a type that Keras does not write")
        shape = checked_shape(entry["shape"], self._blob)
        tensor = Tensor(
            name=name,
            dtype=dtype,
            shape=shape,
            boxes=self._boxes(name, entry, shape, dtype),
            big_endian=entry["numpy_type"].startswith(">"),
        )
        self._catalog.add(tensor, self._blob)

    def _dtype(self, entry: Entry) -> DType | None:
        code = entry["numpy_type"]
        if code == _OPAQUE_PAIR:
            # HDF5 had no such type. Only Keras 3's newer files say what their opaque bytes are.
            return BFLOAT16 if self._is_keras or entry["declared_type"] == "bfloat16" else None
        kind, size = code[1], int(code[2:])
        return BY_NAME.get("bool" if kind == "b" else f"{_KINDS.get(kind)}{8 * size}")

    def _boxes(
        self, name: str, entry: Entry, shape: tuple[int, ...], dtype: DType
    ) -> tuple[Box, ...]:
        blob, size = self._blob, prod(shape) * dtype.size
        if not size:
            return whole(shape, Span(blob, 0, 0))
        if entry["is_repeat"]:
            self._claim(size)
        if entry["offset"] is not None and not entry["needs_conversion"]:
            return whole(shape, self._span(name, entry, size))

        chunk_shape = tuple(entry["chunk_shape"])
        if chunk_shape and (len(chunk_shape) != len(shape) or not all(chunk_shape)):
            raise blob.damaged(f"the chunks of {quote(name)} do not match its shape")
        dataset = Dataset(
            library=self._library,
            blob=blob,
            path=entry["path"],
            shape=shape,
            element_size=dtype.size,
            chunk_shape=chunk_shape,
            filters=tuple(entry["filters"]),
            absent_filters=tuple(entry["absent_filters"]),
            needs_conversion=entry["needs_conversion"],
        )
        if entry["stored_size"] > blob.size:
            raise blob.damaged(f"{quote(name)} claims more bytes than the file has")
        if not entry["stored_size"]:
            self._catalog.unread[name] = Unread("its values were never written")
        elif chunk_shape and entry["chunks_written"] < dataset.chunk_count:
            self._catalog.unread[name] = Unread("only some of its values were written")
        return () if name in self._catalog.unread else dataset.boxes()

    def _span(self, name: str, entry: Entry, size: int) -> Span:
        offset = entry["offset"]
        if entry["stored_size"] != size:
            raise self._blob.damaged(f"the size of {quote(name)} does not match its shape")
        if offset + size > self._blob.size:
            raise self._blob.damaged(f"{quote(name)} lies past its end")
        if not entry["is_repeat"]:
            self._ranges.append((offset, offset + size, name))
        return Span(self._blob, offset, size)

    def _claim(self, size: int) -> None:
        """Count bytes of output that the file does not pay for with bytes of its own."""
        self._bytes_not_stored += size
        limits.FILL.check(self._bytes_not_stored, self._blob.label)


def _readable(text: str) -> str:
    return decode_name(text.encode(errors="surrogateescape"))
