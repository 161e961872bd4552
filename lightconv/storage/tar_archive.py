"""A tar archive as a store. A plain one is read in place; a gzipped one only from front to back."""

from __future__ import annotations

import gzip
import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import IO, BinaryIO, cast

from lightconv.core import limits
from lightconv.core.blob import CHUNK, HEAD_SIZE, Blob
from lightconv.errors import SourceError
from lightconv.storage.archive import Archive, Member
from lightconv.storage.signatures import TAR_RECORD, is_gzip, is_tar


class TarArchive(Archive):
    """Listing takes a pass over the archive, so each file's head is kept on the way."""

    def head(self, path: PurePath, length: int = HEAD_SIZE) -> bytes:
        if length > HEAD_SIZE:
            return self.blob(path).head(length)
        return zlib.decompress(self._heads[self._member(path).number])[:length]

    def is_in_place(self, path: PurePath) -> bool:
        return not self._is_gzipped and not self._headers[self._member(path).number].issparse()

    def _list_entries(self) -> Iterator[Member]:
        self._is_gzipped = is_gzip(self._file.head())
        self._headers: list[tarfile.TarInfo] = []
        self._heads: list[bytes] = []
        """Compressed, since there may be many thousands."""
        total_size = 0
        with self._opened() as (archive, stream):
            for count, header in enumerate(archive, 1):
                total_size += header.size
                limits.ARCHIVE_MEMBERS.check(count, self._file.label)
                limits.ARCHIVE_SIZE.check(total_size, self._file.label)
                if header.isfile():
                    yield Member(name=header.name, number=len(self._headers), size=header.size)
                    self._headers.append(header)
                    self._heads.append(zlib.compress(_open(archive, header).read(HEAD_SIZE), 1))
                elif header.islnk():
                    yield Member(name=header.name, link_to=header.linkname)
                elif header.issym() and not posixpath.isabs(header.linkname):
                    target = posixpath.join(posixpath.dirname(header.name), header.linkname)
                    yield Member(name=header.name, link_to=posixpath.normpath(target))
            if stream.tell() < archive.offset + TAR_RECORD:
                raise EOFError
            self._check_end(stream)

    def _window(self, member: Member, label: PurePath) -> Blob:
        return self._file.window(self._headers[member.number].offset_data, member.size, label)

    def _contents(self, members: list[Member]) -> Iterator[Iterator[bytes]]:
        with self._opened() as (archive, _):
            for member in members:
                yield self._content(archive, self._headers[member.number])

    def _content(self, archive: tarfile.TarFile, header: tarfile.TarInfo) -> Iterator[bytes]:
        with self._reporting_damage(tarfile.TarError), _open(archive, header) as content:
            while chunk := content.read(CHUNK):
                yield chunk
            if content.tell() != header.size:
                raise EOFError

    @contextmanager
    def _opened(self) -> Iterator[tuple[tarfile.TarFile, _SmallReads]]:
        with self._reporting_damage(tarfile.TarError), self._file.as_file() as raw:
            stream = _SmallReads(
                gzip.GzipFile(fileobj=raw) if self._is_gzipped else raw, self._file
            )
            if not is_tar(stream.read(TAR_RECORD)):
                raise SourceError(
                    f"{self._file.label} holds no tar archive. It is compressed with gzip. "
                    "Decompress it first."
                )
            stream.seek(0)
            yield tarfile.TarFile(fileobj=cast(IO[bytes], stream)), stream

    def _check_end(self, stream: _SmallReads) -> None:
        """Require two records of zeros, and no member after them. Other bytes may follow.

        tarfile takes any damaged header for the end, and gzip checks its CRC only at its own end.
        """
        if any(stream.last_read) or any(stream.read(TAR_RECORD)):
            raise self._file.damaged("a member's header does not parse")
        try:
            while rest := stream.read(CHUNK):
                starts = range(0, len(rest), TAR_RECORD)
                if any(is_tar(rest[start : start + TAR_RECORD]) for start in starts):
                    raise self._file.damaged("it has members after its end mark")
        except gzip.BadGzipFile as error:
            if "Not a gzipped file" not in str(error):  # Said of bytes after a sound stream.
                raise


def _open(archive: tarfile.TarFile, header: tarfile.TarInfo) -> IO[bytes]:
    return cast(IO[bytes], archive.extractfile(header))


class _SmallReads:
    """tarfile reads an extended header whole, whatever size it claims."""

    def __init__(self, stream: BinaryIO | gzip.GzipFile, file: Blob) -> None:
        self._stream, self._file = stream, file
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable
        self.last_read = b""

    def read(self, size: int) -> bytes:
        limits.ARCHIVE_HEADER.check(abs(size), self._file.label)
        self.last_read = self._stream.read(size)
        return self.last_read
