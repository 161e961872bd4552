"""Files on this machine, with every failure turned into a message that names the file."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import FileIO
from pathlib import PurePath

from lightconv.core.blob import HEAD_SIZE, Blob, Handle, are_close
from lightconv.core.text import printable
from lightconv.errors import SourceError
from lightconv.storage import system
from lightconv.storage.store import Store, folded


class LocalStore(Store):
    """This machine's disks."""

    def is_file(self, path: PurePath) -> bool:
        return os.path.isfile(system.at_any_length(path))

    def is_folder(self, path: PurePath) -> bool:
        return os.path.isdir(system.at_any_length(path))

    def children(self, folder: PurePath) -> list[PurePath]:
        if not self.is_folder(folder):
            return []
        with _reading(folder):
            names = os.listdir(system.at_any_length(folder))
        return [folder / name for name in sorted(names)]

    def size(self, path: PurePath) -> int:
        return LocalFile(path).size

    def head(self, path: PurePath, length: int = HEAD_SIZE) -> bytes:
        # Not through LocalFile, which objects to a file that grows, as a training run's log does.
        with _reading(path), open(system.at_any_length(path), "rb") as file:
            return file.read(length)

    def tail(self, path: PurePath, length: int) -> bytes:
        with _reading(path), open(system.at_any_length(path), "rb") as file:
            file.seek(max(0, self.size(path) - length))
            return file.read(length)

    def fetch(self, paths: Iterable[PurePath]) -> dict[PurePath, Blob]:
        return {path: LocalFile(path) for path in paths}

    def as_listed(self, path: PurePath) -> PurePath:
        """NTFS and APFS accept a name in any case."""
        if not self.is_file(path):
            return path
        names = [child.name for child in self.children(path.parent)]
        if path.name in names:
            return path
        wanted = folded(path.name)
        return next((path.with_name(name) for name in names if folded(name) == wanted), path)


class LocalFile(Blob):
    """A file on this machine, which must not change between its first reading and its last."""

    def __init__(self, path: PurePath, label: object = None) -> None:
        super().__init__(label or path)
        self.path = system.at_any_length(path)
        """Absolute, since the working directory may change before the file is read."""
        self._first_seen: _Version | None = None

    @property
    def size(self) -> int:
        if self._first_seen:
            return self._first_seen.size
        with _reading(self.label):
            return os.path.getsize(self.path)

    @contextmanager
    def open(self) -> Iterator[Handle]:
        with _reading(self.label):
            raw = FileIO(self.path)
        with raw:
            version = self._require_unchanged(raw)
            yield _LocalHandle(self, raw, version.size)
            self._require_unchanged(raw)

    def changed(self, size: int) -> SourceError:
        has_shrunk = self._first_seen is not None and size < self._first_seen.size
        change = f"was truncated to {size:,} bytes" if has_shrunk else "changed"
        return SourceError(
            f"{self.label} {change} while it was being read. "
            "Wait until nothing writes to it, then try again."
        )

    def _require_unchanged(self, raw: FileIO) -> _Version:
        version = _Version.of(raw)
        if self._first_seen is None:
            self._first_seen = version
        if version == self._first_seen:
            return version
        if replace(version, status_changed=self._first_seen.status_changed) == self._first_seen:
            raise SourceError(
                f"{self.label}, or only its permissions or links, changed while it was being "
                "read. Try again."
            )
        raise self.changed(version.size)


class _LocalHandle(Handle):
    file: LocalFile

    def __init__(self, file: LocalFile, raw: FileIO, size: int) -> None:
        super().__init__(file, size)
        self._raw = raw

    def read_runs(self, offsets: Sequence[int], length: int, buffer: memoryview) -> None:
        try:
            if are_close(offsets, length):
                gap = offsets[1] - offsets[0] - length
                room = buffer[: len(offsets) * length]
                if system.read_through_gaps(self._raw, room, offsets[0], length, gap):
                    return
            self._read_one_by_one(offsets, length, buffer)
        except OSError as error:
            raise unreadable(self.file.label, error) from error

    def _read_one_by_one(self, offsets: Sequence[int], length: int, buffer: memoryview) -> None:
        raw, read_at, filled = self._raw, system.read_at, 0
        for offset in offsets:
            end = filled + length
            while filled < end:
                received = read_at(raw, buffer[filled:end], offset)
                if not received:
                    raise self.file.changed(os.fstat(raw.fileno()).st_size)
                filled += received
                offset += received

    def expect_scattered_reads(self) -> None:
        system.expect_scattered_reads(self._raw)

    def prefetch(self, offset: int, length: int) -> None:
        if not system.start_reading(self._raw, offset, length):
            super().prefetch(offset, length)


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
            status_changed=system.last_touched(status),
        )


def unreadable(label: object, error: OSError) -> SourceError:
    """The error to raise when the system refuses to read what the user knows as `label`."""
    remedy = system.remedy(error, otherwise="Check the file, its permissions and its disk.")
    if sys.platform == "win32" and isinstance(error, PermissionError):
        remedy = "Close any program that has it open, or check its permissions."
    return SourceError(f"cannot read {printable(label)}: {error.strerror or error}. {remedy}")


@contextmanager
def _reading(label: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unreadable(label, error) from error
