"""Going through a zip or tar archive, with every failure turned into a message."""

from __future__ import annotations

import errno
import gzip
import io
import posixpath
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, cast

from lightconv.core import limits
from lightconv.core.blob import CHUNK, Blob
from lightconv.core.text import quote
from lightconv.errors import SourceError
from lightconv.locate.kinds import Kind, is_tar

_DECODING_ERRORS: tuple[type[Exception], ...] = (
    zlib.error,
    struct.error,
    ValueError,
    IndexError,
    OverflowError,
)
with suppress(ImportError):  # Python can be built without it.
    import lzma

    _DECODING_ERRORS += (lzma.LZMAError,)

# The most bytes that one compressed byte can stand for, rounded up.
_MOST_EXPANSION = {
    zipfile.ZIP_STORED: 1,
    zipfile.ZIP_DEFLATED: 1_032,
    zipfile.ZIP_LZMA: 8_000,
    zipfile.ZIP_BZIP2: 2_500_000,
}


@dataclass(frozen=True)
class Entry:
    name: str
    size: int = 0
    open: Callable[[], IO[bytes]] = io.BytesIO
    link_to: str | None = None
    """For a link, the name of the member that it stands for."""


@contextmanager
def entries(file: Blob, kind: Kind) -> Iterator[Iterator[Entry]]:
    """The files and links of an archive, in the order stored.

    Damage that shows while they are listed or read raises SourceError.
    """
    with file.open() as handle:
        raw = io.BufferedReader(handle.raw)
        try:
            if kind is Kind.ZIP:
                yield _zip_entries(raw, file, handle.size)
            else:
                inner = gzip.GzipFile(fileobj=raw) if kind is Kind.GZIP else raw
                yield _tar_entries(_SmallReads(inner, file), file)
        except (EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
            cut_short = ("end of data", "end-of-stream", "not a zip file", "truncated", "empty")
            if not str(error) or any(words in str(error) for words in cut_short):
                raise file.truncated(handle.size) from error
            raise file.damaged(quote(error)) from error
        except _DECODING_ERRORS as error:
            raise file.damaged(quote(error)) from error
        except RecursionError:
            raise file.damaged("its extended headers never end") from None
        except RuntimeError as error:  # An encrypted member, or an unknown compression.
            raise SourceError(
                f"cannot unpack {file.label}: {quote(error)}. Unpack it yourself."
            ) from error
        except OSError as error:
            # gzip and bz2 complain without an errno, and a bad offset makes a seek invalid.
            if error.errno in (None, errno.EINVAL):
                raise file.damaged(quote(error)) from error
            raise file.unreadable(error) from error
        finally:
            raw.detach()


def _zip_entries(raw: IO[bytes], file: Blob, size: int) -> Iterator[Entry]:
    archive = zipfile.ZipFile(raw)
    members = archive.infolist()
    limits.ARCHIVE_MEMBERS.check(len(members), file.label)
    limits.ARCHIVE_SIZE.check(sum(member.file_size for member in members), file.label)
    if sum(member.compress_size for member in members) > size:
        raise file.damaged("its directory claims more bytes than the file has")
    for member in members:
        expansion = _MOST_EXPANSION.get(member.compress_type)
        if expansion and member.file_size > expansion * member.compress_size:
            raise file.damaged(
                f"its directory claims {member.file_size:,} bytes for {quote(member.filename)}, "
                f"more than its {member.compress_size:,} stored bytes can hold"
            )
        if not member.filename.endswith("/"):
            yield Entry(member.filename, member.file_size, partial(archive.open, member))


def _tar_entries(stream: _SmallReads, file: Blob) -> Iterator[Entry]:
    if not is_tar(stream.read(tarfile.BLOCKSIZE)):
        raise SourceError(f"{file.label} holds no tar archive. It {Kind.GZIP.value}")
    stream.seek(0)
    archive = tarfile.TarFile(fileobj=cast(IO[bytes], stream))
    total_size = 0
    for count, member in enumerate(archive, 1):
        total_size += member.size
        limits.ARCHIVE_MEMBERS.check(count, file.label)
        limits.ARCHIVE_SIZE.check(total_size, file.label)
        if member.isfile():
            content = cast(Callable[[], IO[bytes]], partial(archive.extractfile, member))
            yield Entry(member.name, member.size, content)
        elif member.islnk():
            yield Entry(member.name, link_to=member.linkname)
        elif member.issym() and not posixpath.isabs(member.linkname):
            target = posixpath.join(posixpath.dirname(member.name), member.linkname)
            yield Entry(member.name, link_to=posixpath.normpath(target))
    if stream.tell() < archive.offset + tarfile.BLOCKSIZE:
        raise EOFError
    _check_tar_end(stream, file)


def _check_tar_end(stream: _SmallReads, file: Blob) -> None:
    """Require two records of zeros, and no member after them. Other bytes may follow.

    tarfile takes any damaged header for the end, and gzip checks its CRC only at its own end.
    """
    if any(stream.last_read) or any(stream.read(tarfile.BLOCKSIZE)):
        raise file.damaged("a member's header does not parse")
    try:
        while rest := stream.read(CHUNK):
            starts = range(0, len(rest), tarfile.BLOCKSIZE)
            if any(is_tar(rest[start : start + tarfile.BLOCKSIZE]) for start in starts):
                raise file.damaged("it has members after its end mark")
    except gzip.BadGzipFile as error:
        if "Not a gzipped file" not in str(error):  # Which is said of bytes after a sound stream.
            raise


class _SmallReads:
    """tarfile reads an extended header whole, whatever size it claims."""

    def __init__(self, stream: io.BufferedIOBase, file: Blob) -> None:
        self._stream, self._file = stream, file
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable
        self.last_read = b""

    def read(self, size: int) -> bytes:
        limits.ARCHIVE_HEADER.check(abs(size), self._file.label)
        self.last_read = self._stream.read(size)
        return self.last_read
