"""Reading by position, with every failure turned into a message that names the file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Protocol

from lightconv.core.text import examples, printable
from lightconv.errors import DamagedError, SourceError
from lightconv.storage import system

CHUNK = 1 << 18


@dataclass(frozen=True)
class _Version:
    """What tells a file from another that took its place, and from itself after a write."""

    size: int
    modified: int
    inode: int
    status_changed: int
    """`cp -p` and rsync keep the size and `modified`, and inodes are reused. This cannot be set."""

    @staticmethod
    def of(raw: FileIO) -> _Version:
        status = os.fstat(raw.fileno())
        return _Version(
            size=status.st_size,
            modified=status.st_mtime_ns,
            inode=status.st_ino,
            status_changed=status.st_ctime_ns,
        )


class Blob:
    """A source file. It holds no descriptor, so a checkpoint may have any number of shards."""

    def __init__(self, path: Path, label: object = None) -> None:
        self.path = path.absolute()
        """Absolute, since the working directory may change before the file is read."""
        self.label = printable(label or path)
        """What messages call it: the path as typed, or a member's place in its archive."""
        self._first_seen: _Version | None = None

    @contextmanager
    def open(self) -> Iterator[Handle]:
        """Open it for one thread. Raises SourceError if it is not as it was when first opened."""
        try:
            raw = FileIO(self.path)
        except OSError as error:
            raise self.unreadable(error) from error
        with raw:
            version = self._require_unchanged(raw)
            yield Handle(self, raw, version.size)
            self._require_unchanged(raw)

    def _require_unchanged(self, raw: FileIO) -> _Version:
        version = _Version.of(raw)
        if self._first_seen is None:
            self._first_seen = version
        if version != self._first_seen:
            raise self.changed(version.size)
        return version

    def changed(self, size: int) -> SourceError:
        has_shrunk = self._first_seen is not None and size < self._first_seen.size
        change = f"was truncated to {size:,} bytes" if has_shrunk else "changed"
        return SourceError(
            f"{self.label} {change} while it was being read. "
            "Wait until nothing writes to it, then try again."
        )

    def unreadable(self, error: OSError) -> SourceError:
        remedy = system.remedy(error, otherwise="Check the file, its permissions and its disk.")
        return SourceError(f"cannot read {self.label}: {error.strerror or error}. {remedy}")

    def damaged(self, why: str) -> DamagedError:
        return DamagedError(f"{self.label} is damaged: {why}. Download or copy it again.")

    def failed_block(self, offset: int, tensors: Sequence[str] = ()) -> DamagedError:
        """A block has one checksum for all its tensors, so any of them may be the damaged one."""
        holding = f", which holds {examples(tensors, 10)}," if tensors else ""
        return self.damaged(f"the block at byte {offset:,}{holding} fails its checksum")

    def truncated(self, size: int, needed: int | None = None) -> DamagedError:
        lack = f"needs at least {needed:,}" if needed else "its end is missing"
        return DamagedError(
            f"{self.label} is truncated: it has {size:,} bytes and {lack}. "
            "Download or copy it again."
        )


class Readable(Protocol):
    """What parsers read from: an open file, or a block of one that is already in memory."""

    file: Blob
    size: int

    def read(self, offset: int, length: int) -> bytes: ...


class Handle:
    """An open `Blob`, for one thread."""

    def __init__(self, file: Blob, raw: FileIO, size: int) -> None:
        self.file, self.raw, self.size = file, raw, size

    def read(self, offset: int, length: int) -> bytes:
        if offset + length > self.size:
            raise self.file.truncated(self.size, offset + length)
        buffer = bytearray(length)
        self.read_runs([offset], length, memoryview(buffer))
        return bytes(buffer)

    def read_runs(self, offsets: Iterable[int], length: int, buffer: memoryview) -> None:
        """Fill `buffer` with `length` bytes from each offset in turn."""
        raw, read_at, filled = self.raw, system.read_at, 0
        try:
            for offset in offsets:
                end = filled + length
                while filled < end:
                    received = read_at(raw, buffer[filled:end], offset)
                    if not received:
                        raise self.file.changed(os.fstat(raw.fileno()).st_size)
                    filled += received
                    offset += received
        except OSError as error:
            raise self.file.unreadable(error) from error


class Block:
    """Bytes of a `Blob` that are held in memory."""

    def __init__(self, file: Blob, data: bytes | bytearray) -> None:
        self.file, self.size, self._data = file, len(data), memoryview(data)

    def read(self, offset: int, length: int) -> bytes:
        if offset + length > self.size:
            raise self.file.damaged("a record runs past the end of its block")
        return bytes(self._data[offset : offset + length])


def chunks(source: Readable, offset: int, length: int, size: int = CHUNK) -> Iterator[bytes]:
    for start in range(offset, offset + length, size):
        yield source.read(start, min(size, offset + length - start))
