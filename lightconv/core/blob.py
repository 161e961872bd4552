"""Bytes that are read by position, wherever they lie, and the wording of what can go wrong."""

from __future__ import annotations

import io
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, BinaryIO, Protocol

from lightconv.core import limits
from lightconv.core.text import examples, printable
from lightconv.errors import DamagedError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

CHUNK = 1 << 18
HEAD_SIZE = 8192
"""Enough of a file's start to tell what it is."""
SHORT_RUN = 16 * limits.KiB
"""Copying fewer bytes than this out of the page cache costs less than the system call for it."""
_MOST_WASTE = 4
"""The unwanted bytes that may be copied with each wanted one, to spare system calls."""


class Blob(ABC):
    """A file on disk, a member of an archive, or a file on a server.

    It holds no descriptor or connection, so a model may have any number of shards.
    """

    seeks_cheaply = True
    """False if each read costs a request, so that a few long reads beat many short ones."""
    crc32: int | None = None
    """For a zip member that is read in place, the CRC-32 that all its bytes must have."""

    def __init__(self, label: object) -> None:
        self.label = printable(label)
        """What messages call it: the path as typed, or a member's place in its archive."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of bytes. Raises SourceError if that cannot be learnt."""

    @abstractmethod
    def open(self) -> AbstractContextManager[Handle]:
        """Open it for one thread. Raises SourceError if it is not as it was when first opened."""

    def head(self, length: int = HEAD_SIZE) -> bytes:
        """The first `length` bytes, or all if there are fewer."""
        with self.open() as handle:
            return handle.read(0, min(length, handle.size))

    def copy_to_scratch(self) -> None:  # noqa: B027
        """Copy it to scratch if it does not seek cheaply, and read from that copy from now on."""

    def read_all(self, limit: limits.Limit = limits.SIDE_FILE) -> bytes:
        """The content of a small file. Raises LimitError if it is larger than `limit`."""
        with self.open() as handle:
            limit.check(handle.size, self.label)
            content = handle.read(0, handle.size)
        if self.crc32 is not None and zlib.crc32(content) != self.crc32:
            raise self.failed_crc32()
        return content

    def check_crc32(self) -> None:
        """Raise DamagedError if it has a `crc32` that its bytes do not match."""
        if self.crc32 is None:
            return
        crc = 0
        with self.open() as handle:
            for chunk in chunks(handle, 0, handle.size):
                crc = zlib.crc32(chunk, crc)
        if crc != self.crc32:
            raise self.failed_crc32()

    def window(self, offset: int, length: int, label: object, *, crc32: int | None = None) -> Blob:
        """A range of these bytes as a blob of its own. Raises DamagedError if it lies outside."""
        if offset < 0 or length < 0:
            raise self.damaged("a part of it has a negative position or size")
        if offset + length > self.size:
            raise self.truncated(self.size, offset + length)
        return _Window(self, offset, length, label=label, crc32=crc32)

    @contextmanager
    def as_file(self) -> Iterator[BinaryIO]:
        """Open it as a seekable binary file, for libraries such as h5py and zipfile."""
        with self.open() as handle, io.BufferedReader(_RawFile(handle)) as file:
            yield file

    def damaged(self, why: str) -> DamagedError:
        return DamagedError(f"{self.label} is damaged: {why}. Download or copy it again.")

    def failed_crc32(self) -> DamagedError:
        return self.damaged("it fails the CRC-32 checksum that its archive records")

    def failed_block(self, offset: int, tensors: Sequence[str] = ()) -> DamagedError:
        """A block has one checksum for all its tensors, so any of them may be the damaged one."""
        if self.crc32 is not None and offset == 0 and not tensors:
            return self.failed_crc32()
        holding = f", which holds {examples(tensors, 10)}," if tensors else ""
        return self.damaged(f"the block at byte {offset:,}{holding} fails its checksum")

    def truncated(self, size: int, needed: int | None = None) -> DamagedError:
        lack = f"needs at least {needed:,}" if needed else "its end is missing"
        return DamagedError(
            f"{self.label} is truncated: it has {size:,} bytes and {lack}. "
            "Download or copy it again."
        )


class Readable(Protocol):
    """What parsers read from: an open blob, or a block of one that is already in memory."""

    file: Blob
    size: int

    def read(self, offset: int, length: int) -> bytes: ...


class Handle(ABC):
    """An open `Blob`, for one thread."""

    def __init__(self, file: Blob, size: int) -> None:
        self.file = file
        self.size = size

    def read(self, offset: int, length: int) -> bytes:
        """Exactly `length` bytes. Raises DamagedError if the blob ends before them."""
        self._require_within(offset, length)
        buffer = bytearray(length)
        self.read_runs([offset], length, memoryview(buffer))
        return bytes(buffer)

    @abstractmethod
    def read_runs(self, offsets: Sequence[int], length: int, buffer: memoryview) -> None:
        """Fill `buffer` with `length` bytes from each offset in turn."""

    def stream(self, offset: int, length: int) -> Iterator[bytes]:
        """A range in pieces of any size. Unlike `chunks`, it asks a server for many at once."""
        return chunks(self, offset, length)

    def expect_scattered_reads(self) -> None:  # noqa: B027
        """Say that the bytes between the coming reads are not wanted, if that can help."""

    def prefetch(self, offset: int, length: int) -> None:
        """Bring a range into the system's cache in long reads, since short ones will follow."""
        for _ in chunks(self, offset, length):
            pass

    def _require_within(self, offset: int, length: int) -> None:
        if offset < 0 or length < 0:
            raise self.file.damaged("a part of it has a negative position or size")
        if offset + length > self.size:
            raise self.file.truncated(self.size, offset + length)


class Block:
    """Bytes of a `Blob` that are held in memory."""

    def __init__(self, file: Blob, data: bytes | bytearray) -> None:
        self.file = file
        self.size = len(data)
        self._data = memoryview(data)

    def read(self, offset: int, length: int) -> bytes:
        if offset + length > self.size:
            raise self.file.damaged("a record runs past the end of its block")
        return bytes(self._data[offset : offset + length])


def chunks(source: Readable, offset: int, length: int, size: int = CHUNK) -> Iterator[bytes]:
    """A range of `source`, in pieces of at most `size` bytes."""
    for start in range(offset, offset + length, size):
        yield source.read(start, min(size, offset + length - start))


def shifted(offsets: Sequence[int], distance: int) -> Sequence[int]:
    """Each offset plus `distance`. A range stays a range, so that `are_close` still knows it."""
    if isinstance(offsets, range):
        return range(offsets.start + distance, offsets.stop + distance, offsets.step)
    return [offset + distance for offset in offsets]


def are_close(offsets: Sequence[int], length: int) -> bool:
    """Whether runs and their gaps are so short that it pays to read through the gaps."""
    if not isinstance(offsets, range) or len(offsets) < 2:
        return False
    gap = offsets.step - length
    return length < SHORT_RUN and 0 <= gap < min(SHORT_RUN, _MOST_WASTE * length)


class InMemory(Blob):
    """A few bytes that had to be decoded to be found."""

    def __init__(self, data: bytes, label: object) -> None:
        super().__init__(label)
        self.data = data

    @property
    def size(self) -> int:
        return len(self.data)

    @contextmanager
    def open(self) -> Iterator[Handle]:
        yield _MemoryHandle(self)


class _MemoryHandle(Handle):
    def __init__(self, blob: InMemory) -> None:
        super().__init__(blob, blob.size)
        self._data = blob.data

    def read_runs(self, offsets: Sequence[int], length: int, buffer: memoryview) -> None:
        runs = b"".join(self._data[offset : offset + length] for offset in offsets)
        buffer[: len(offsets) * length] = runs


class _Window(Blob):
    def __init__(
        self, outer: Blob, offset: int, length: int, *, label: object, crc32: int | None
    ) -> None:
        super().__init__(label)
        self.seeks_cheaply = outer.seeks_cheaply
        self.crc32 = crc32
        self._outer = outer
        self._offset = offset
        self._length = length

    @property
    def size(self) -> int:
        return self._length

    @contextmanager
    def open(self) -> Iterator[Handle]:
        with self._outer.open() as outer:
            yield _WindowHandle(self, outer, self._offset)


class _WindowHandle(Handle):
    def __init__(self, window: Blob, outer: Handle, start: int) -> None:
        super().__init__(window, window.size)
        self._outer = outer
        self._start = start

    def read(self, offset: int, length: int) -> bytes:
        self._require_within(offset, length)
        return self._outer.read(self._start + offset, length)

    def read_runs(self, offsets: Sequence[int], length: int, buffer: memoryview) -> None:
        if offsets and length:  # Past the window's end lie another member's bytes.
            self._require_within(max(offsets), length)
        self._outer.read_runs(shifted(offsets, self._start), length, buffer)

    def stream(self, offset: int, length: int) -> Iterator[bytes]:
        self._require_within(offset, length)
        return self._outer.stream(self._start + offset, length)

    def expect_scattered_reads(self) -> None:
        self._outer.expect_scattered_reads()

    def prefetch(self, offset: int, length: int) -> None:
        self._outer.prefetch(self._start + offset, length)


class _RawFile(io.RawIOBase):
    """A `Handle` with a position."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._handle.size}
        position = origins[whence] + offset
        if position < 0:
            raise OSError("a position lies before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: WriteableBuffer) -> int:
        target = memoryview(buffer).cast("B")
        length = min(len(target), self._handle.size - self._position)
        if length <= 0:
            return 0
        target[:length] = self._handle.read(self._position, length)
        self._position += length
        return length
