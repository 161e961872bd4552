"""A tar or zip archive as a tree, from which only the chosen files are unpacked."""

from __future__ import annotations

import gzip
import io
import os
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, cast

from lightconv import limits
from lightconv.disk import DiskFile, require_space
from lightconv.errors import SourceError
from lightconv.files import CHUNK, File
from lightconv.locate.kinds import HEAD_SIZE, Kind, identify
from lightconv.text import quote

_ZIPPED_FORMATS = {"data.pkl": Kind.PYTORCH, "model.weights.h5": Kind.KERAS}


class _Member(NamedTuple):
    number: int
    size: int
    kind: Kind
    head: bytes
    """Kept for state files only."""


class _Entry(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes]]


class Archive:
    """Members are known by paths below the archive's own, such as `model.zip/bert/vocab.txt`."""

    def __init__(self, path: Path, kind: Kind, scratch: Callable[[], Path]) -> None:
        self._file, self._kind, self._scratch = File(path), kind, scratch
        self._members: dict[Path, _Member] = {}
        self._folders: dict[Path, set[Path]] = {path: set()}
        with self._entries(to_the_end=True) as entries:
            for number, entry in enumerate(entries):
                self._list(number, entry)
        if kind is Kind.ZIP:
            self._refuse_zipped_formats()

    def is_file(self, path: Path) -> bool:
        return path in self._members

    def is_folder(self, path: Path) -> bool:
        return path in self._folders

    def children(self, folder: Path) -> list[Path]:
        return sorted(self._folders.get(folder, ()))

    def kind(self, path: Path) -> Kind:
        return self._members[path].kind

    def state_text(self, path: Path) -> bytes:
        # The newest checkpoint is on the first line, so the head's whole lines are enough.
        member = self._members[path]
        return member.head if member.size <= HEAD_SIZE else member.head.rpartition(b"\n")[0]

    def fetch(self, paths: Iterable[Path]) -> dict[Path, File]:
        wanted = {self._members[path].number: path for path in paths}
        folder = self._scratch()
        stem = f"member-{os.urandom(4).hex()}"
        needed = sum(self._members[path].size for path in wanted.values())
        require_space(folder, needed, f"unpacking {self._file.label}")
        files = {}
        with self._entries() as entries:
            for number, entry in enumerate(entries):
                if path := wanted.pop(number, None):
                    # A member's name never reaches the file system, so it cannot lead anywhere.
                    files[path] = File(folder / f"{stem}-{number}", label=path)
                    _unpack(entry, files[path].path)
                if not wanted:
                    break
        return files

    def _list(self, number: int, entry: _Entry) -> None:
        parts = [part for part in re.split(r"[/\\]", entry.name) if part not in ("", ".")]
        if ".." in parts:
            raise SourceError(
                f"{self._file.label} has a member, {quote(entry.name)}, whose name leads outside "
                "the archive. If you trust it, unpack it yourself and pass the folder."
            )
        limits.NAME.check(len(entry.name), self._file.label)
        limits.ARCHIVE_DEPTH.check(len(parts), self._file.label)
        with entry.open() as content:
            head = content.read(HEAD_SIZE)
        kind = identify(head)
        path = self._file.path
        for part in parts:
            path /= part
            self._folders.setdefault(path.parent, set()).add(path)
        self._members[path] = _Member(number, entry.size, kind, head if kind is Kind.STATE else b"")

    def _refuse_zipped_formats(self) -> None:
        paths = self._members
        kinds = [_ZIPPED_FORMATS[path.name] for path in paths if path.name in _ZIPPED_FORMATS]
        if paths and all(member.kind is Kind.NUMPY for member in paths.values()):
            kinds.append(Kind.NUMPY)
        # These formats always have such a companion; a zipped download has none.
        marked = any(path.name in ("version", "metadata.json") for path in paths)
        if kinds and (marked or kinds[0] is Kind.NUMPY):
            raise SourceError(f"{self._file.label} {kinds[0].value}")

    @contextmanager
    def _entries(self, to_the_end: bool = False) -> Iterator[Iterator[_Entry]]:
        """The regular files, in the order stored. Links and devices are never followed."""
        with self._file.open() as handle:
            raw = io.BufferedReader(handle.raw)
            try:
                if self._kind is Kind.ZIP:
                    yield self._zip_entries(raw)
                else:
                    inner = gzip.GzipFile(fileobj=raw) if self._kind is Kind.GZIP else raw
                    yield self._tar_entries(_SmallReads(inner, self._file), to_the_end)
            except (EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
                cut_short = ("end of data", "end-of-stream", "not a zip file", "truncated", "empty")
                if not str(error) or any(words in str(error) for words in cut_short):
                    raise self._file.truncated(handle.size) from error
                raise self._file.damaged(quote(error)) from error
            except (
                gzip.BadGzipFile,
                zlib.error,
                struct.error,
                ValueError,
                IndexError,
                OverflowError,
            ) as error:
                raise self._file.damaged(quote(error)) from error
            except RecursionError:
                raise self._file.damaged("its extended headers never end") from None
            except RuntimeError as error:  # An encrypted member, or an unknown compression.
                raise SourceError(
                    f"cannot unpack {self._file.label}: {quote(error)}. Unpack it yourself."
                ) from error
            except OSError as error:
                raise self._file.unreadable(error) from error
            finally:
                raw.detach()

    def _zip_entries(self, raw: IO[bytes]) -> Iterator[_Entry]:
        archive = zipfile.ZipFile(raw)
        members = archive.infolist()
        self._check_totals(len(members), sum(member.file_size for member in members))
        for member in members:
            if not member.filename.endswith("/"):
                yield _Entry(member.filename, member.file_size, partial(archive.open, member))

    def _tar_entries(self, stream: _SmallReads, to_the_end: bool) -> Iterator[_Entry]:
        if identify(stream.read(HEAD_SIZE)) is not Kind.TAR:
            raise SourceError(f"{self._file.label} holds no tar archive. It {Kind.GZIP.value}")
        stream.seek(0)
        archive, total = tarfile.TarFile(fileobj=cast(IO[bytes], stream)), 0
        for number, member in enumerate(archive, 1):
            total += member.size
            self._check_totals(number, total)
            if member.isfile():
                content = cast(Callable[[], IO[bytes]], partial(archive.extractfile, member))
                yield _Entry(member.name, member.size, content)
        # tarfile takes a damaged header for the end, and gzip checks its CRC only at the end.
        if to_the_end:
            if stream.tell() < archive.offset + tarfile.BLOCKSIZE:
                raise EOFError
            while padding := stream.read(CHUNK):
                if any(padding):
                    raise self._file.damaged("a member's header does not parse")

    def _check_totals(self, members: int, size: int) -> None:
        limits.ARCHIVE_MEMBERS.check(members, self._file.label)
        limits.ARCHIVE_SIZE.check(size, self._file.label)


class _SmallReads:
    """tarfile reads an extended header whole, whatever size it claims."""

    def __init__(self, stream: io.BufferedIOBase, file: File) -> None:
        self._stream, self._file = stream, file
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable

    def read(self, size: int) -> bytes:
        limits.ARCHIVE_HEADER.check(abs(size), self._file.label)
        return self._stream.read(size)


def _unpack(entry: _Entry, target: Path) -> None:
    with entry.open() as content, DiskFile(target, entry.size, "the unpacked archive") as file:
        offset = 0
        while data := content.read(CHUNK):
            file.write([offset], memoryview(data))
            offset += len(data)
        if offset != entry.size:
            raise EOFError
