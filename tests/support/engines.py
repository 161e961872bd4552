"""Tensors that lie in every way that a format can put them, and an engine to run on them."""

import zlib
from contextlib import contextmanager
from itertools import count

import numpy as np

from lightconv.core.blob import Blob, Handle
from lightconv.core.catalog import Catalog
from lightconv.core.checksum import CRC32, CRC32C
from lightconv.core.dtypes import BY_NAME
from lightconv.core.layout import View
from lightconv.core.tensor import Box, Span, Tensor
from lightconv.engine.job import Budget
from lightconv.engine.schedule import Engine

AMPLE = Budget.of()
TINY = Budget(threads=2, chunk=64, tile=512)


class MemoryBlob(Blob):
    """Bytes in memory. `reads` lists the offset and the length of each run that was read."""

    def __init__(self, *, seeks_cheaply=True):
        super().__init__("memory")
        self.seeks_cheaply = seeks_cheaply
        self.content = bytearray()
        self.reads = []

    @property
    def size(self):
        return len(self.content)

    @property
    def bytes_read(self):
        return sum(length for _, length in self.reads)

    @contextmanager
    def open(self):
        yield _MemoryHandle(self, self.size)


class _MemoryHandle(Handle):
    def stream(self, offset, length):
        yield self.read(offset, length)

    def read_runs(self, offsets, length, buffer):
        for number, offset in enumerate(offsets):
            self.file.reads.append((offset, length))
            run = self.file.content[offset : offset + length]
            buffer[number * length : (number + 1) * length] = run


class Model:
    """A catalog whose tensors lie in one `MemoryBlob`."""

    def __init__(self, scratch, *, seeks_cheaply=True):
        self.blob = MemoryBlob(seeks_cheaply=seeks_cheaply)
        self.catalog = Catalog("test", "test")
        self._scratch = scratch
        self._numbers = count()

    def add(
        self,
        array,
        *,
        dtype=None,
        slices=None,
        streamed=False,
        has_checksum=True,
        big_endian=False,
        column_major=False,
    ):
        """Store an array. `slices` is a list of boxes, each a (start, size) for every axis."""
        shape, order = array.shape, None
        if column_major:
            array = array.T
            order = View.whole(array.shape).permuted(tuple(reversed(range(array.ndim))))
        boxes = []
        for extents in slices or [[(0, size) for size in array.shape]]:
            part = array[(*(slice(start, start + size) for start, size in extents), ...)]
            data = (part.byteswap() if big_endian else part).tobytes()
            payload = _stream(data) if streamed else self._append(data, has_checksum)
            boxes.append(Box(tuple(start for start, _ in extents), part.shape, payload))
        tensor = Tensor(
            name=f"t{next(self._numbers)}",
            dtype=BY_NAME[dtype or array.dtype.name],
            shape=shape,
            boxes=tuple(boxes),
            big_endian=big_endian,
            order=order,
        )
        self.catalog.add(tensor, self.blob)
        return tensor

    def seal(self):
        """Put one checksum over the whole blob, as a zip does over a stored member."""
        crc = zlib.crc32(self.blob.content)
        self.catalog.unchecked.append(Span(self.blob, 0, self.blob.size, crc, CRC32))

    def engine(self, budget=AMPLE, **keywords):
        return Engine([self.catalog], budget, lambda: self._scratch, **keywords)

    def _append(self, data, has_checksum):
        offset = self.blob.size
        self.blob.content += data
        return Span(self.blob, offset, len(data), CRC32C.of([data]) if has_checksum else None)


def _stream(data):
    return lambda: (data[start : start + 37] for start in range(0, len(data), 37))


def assert_same_bits(found, expected):
    expected = np.asarray(expected)
    assert found.dtype == expected.dtype
    assert found.shape == expected.shape
    assert found.tobytes() == expected.tobytes()
