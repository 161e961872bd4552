"""A zip archive as a store. A stored member is read in place; others are unpacked on demand."""

from __future__ import annotations

import struct
import sys
import urllib.parse
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cached_property
from itertools import chain
from pathlib import PurePath
from typing import Protocol
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_LZMA, ZIP_STORED

from lightconv.core import limits
from lightconv.core.blob import CHUNK, HEAD_SIZE, Blob, Handle, chunks
from lightconv.core.text import quote
from lightconv.errors import SourceError
from lightconv.storage.archive import Archive, Member
from lightconv.storage.signatures import MOST_ZIP_PADDING

_LOCAL_HEADER = struct.Struct("<4s22xHH")
"""A signature, fields that the directory repeats, and the lengths of the name and the extras."""
_LOCAL_SIGNATURE = b"PK\x03\x04"
_END_RECORD = struct.Struct("<10xH10x")
"""Of its fields, only the number of members is used."""
_END_SIGNATURE = b"PK\x05\x06"
_LONGEST_COMMENT = _COUNT_IS_IN_ZIP64 = 0xFFFF
_ENCRYPTED = 0x1

_MOST_EXPANSION = {ZIP_STORED: 1, ZIP_DEFLATED: 1_032, ZIP_LZMA: 8_000, ZIP_BZIP2: 2_500_000}
"""The most bytes that one compressed byte can stand for, rounded up."""

_ZIP_ZSTANDARD = 93
_LZMA_HEADER = struct.Struct("<4xBI")
"""A version and a length, then three parameters in one byte, and the dictionary's size."""
_SMALLEST_DICTIONARY = 4096


class ZipArchive(Archive):
    """zipfile reads the directory. It does not read the members, since it offers no window and
    expands bzip2 and LZMA without bound.
    """

    def head(self, path: PurePath, length: int = HEAD_SIZE) -> bytes:
        head = b""
        with closing(self._content(self._member(path), HEAD_SIZE)) as content:
            for chunk in content:
                head += chunk
                if len(head) >= length:
                    break
        return head[:length]

    def is_in_place(self, path: PurePath) -> bool:
        return self._directory[self._member(path).number].compress_type == ZIP_STORED

    def check_names(self) -> None:
        """No checksum covers a name, so each is compared with the member's own header."""
        file = self._file
        if min((info.header_offset for info in self._directory), default=0) > MOST_ZIP_PADDING:
            raise file.damaged("its directory omits its first members, as when two zips are joined")
        filled = [info for info in self._directory if info.file_size]
        with self._reporting_damage(), file.open() as handle:
            for info in filled:
                _data_offset(info, handle)
        for info in filled:
            kept = self._members.get("/".join(self._parts(info.filename)))
            if kept and self._directory[kept.number].CRC != info.CRC:
                raise SourceError(
                    f"{file.label} has two members named {quote(info.filename)}, which collide. "
                    "Save it again with only the one that you want."
                )

    def _list_entries(self) -> Iterator[Member]:
        file = self._file
        with self._reporting_damage(zipfile.BadZipFile), file.as_file() as content:
            self._directory = zipfile.ZipFile(content).infolist()
        for info in self._directory:
            if "\\" in info.orig_filename:  # On Windows, zipfile makes each of these a slash.
                info.filename = info.orig_filename
        limits.ARCHIVE_MEMBERS.check(len(self._directory), file.label)
        if len(self._directory) < self._recorded_count():
            raise file.damaged("its directory lists fewer members than it counts")
        unpacked = sum(info.file_size for info in self._directory)
        limits.ARCHIVE_SIZE.check(unpacked, file.label)
        if sum(info.compress_size for info in self._directory) > file.size:
            raise file.damaged("its directory claims more bytes than the file has")
        for number, info in enumerate(self._directory):
            expansion = _MOST_EXPANSION.get(info.compress_type)
            if expansion and info.file_size > expansion * info.compress_size:
                raise file.damaged(
                    f"its directory claims {info.file_size:,} bytes for {quote(info.filename)}, "
                    f"more than its {info.compress_size:,} stored bytes can hold"
                )
            if not info.filename.endswith("/"):
                yield Member(name=info.filename, number=number, size=info.file_size)
        limits.ARCHIVE_RATIO.check_ratio(unpacked, file.size, file.label)

    def _recorded_count(self) -> int:
        """The number of members that the end record gives, or 0 if it gives none.

        zipfile ignores it, so one damaged length in the directory would hide all later members.
        """
        with self._file.open() as handle:
            length = min(handle.size, _END_RECORD.size + _LONGEST_COMMENT)
            tail = handle.read(handle.size - length, length)
        last_start = length - _END_RECORD.size
        start = tail.rfind(_END_SIGNATURE, 0, last_start + len(_END_SIGNATURE))
        if start < 0:
            return 0
        (count,) = _END_RECORD.unpack_from(tail, start)
        return 0 if count == _COUNT_IS_IN_ZIP64 else int(count)

    def _window(self, member: Member, label: PurePath) -> Blob:
        info = self._directory[member.number]
        with self._reporting_damage(), self._file.open() as handle:
            _refuse_encrypted(info)
            offset = _data_offset(info, handle)
        crc = None if self._omits_checksums else info.CRC
        return self._file.window(offset, member.size, label, crc32=crc)

    @cached_property
    def _omits_checksums(self) -> bool:
        """`torch.save` can be told to write 0 for every CRC. In any other zip that is damage."""
        is_pytorch = any(info.filename.endswith("/data.pkl") for info in self._directory)
        return is_pytorch and not any(info.CRC for info in self._directory)

    def _contents(self, members: list[Member]) -> Iterator[Iterator[bytes]]:
        return (self._content(member, CHUNK) for member in members)

    def _content(self, member: Member, chunk_size: int) -> Generator[bytes]:
        """Exactly the member's bytes. Its CRC is checked before the last chunk is given out."""
        info = self._directory[member.number]
        crc, left = 0, member.size
        with self._reporting_damage(), self._file.open() as handle:
            _refuse_encrypted(info)
            stored = chunks(handle, _data_offset(info, handle), info.compress_size, chunk_size)
            content = _decompressed(stored, info.compress_type, member.size, chunk_size)
            while left:
                chunk = next(content, b"")[:left]
                if not chunk:
                    raise self._file.damaged(f"{quote(member.name)} ends too early")
                crc = zlib.crc32(chunk, crc)
                left -= len(chunk)
                if not left and crc != info.CRC and not self._omits_checksums:
                    raise self._file.damaged(f"{quote(member.name)} fails its CRC-32 checksum")
                yield chunk


class ZipOfKeys(ZipArchive):
    """A zip whose members' names are keys and not paths, so that `a/b` is not `./a//b`.

    A name that a path would change is percent-encoded, and `urllib.parse.unquote` restores any.
    """

    def _parts(self, name: str) -> list[str]:
        parts = super()._parts(name)
        is_plain = "/".join(parts) == name and ".." not in parts and "%" not in name
        is_shallow = len(parts) <= limits.ARCHIVE_DEPTH.most
        return parts if is_plain and is_shallow else [urllib.parse.quote(name, safe="")]


def _refuse_encrypted(info: zipfile.ZipInfo) -> None:
    if info.flag_bits & _ENCRYPTED:
        raise RuntimeError(f"{info.filename} is encrypted")


def _data_offset(info: zipfile.ZipInfo, handle: Handle) -> int:
    """Where a member's bytes begin. Raises DamagedError if its own header has another name."""
    header = handle.read(info.header_offset, _LOCAL_HEADER.size)
    signature, name_length, extras_length = _LOCAL_HEADER.unpack(header)
    name_offset = info.header_offset + _LOCAL_HEADER.size
    name = handle.read(name_offset, name_length) if signature == _LOCAL_SIGNATURE else b""
    if info.orig_filename not in (name.decode("utf-8", "replace"), name.decode("cp437")):
        raise handle.file.damaged(
            f"the header of {quote(info.filename)} disagrees with the directory"
        )
    return int(name_offset + name_length + extras_length)


class _Decompressor(Protocol):
    """What the standard library's decompressors for bzip2, LZMA and Zstandard have in common."""

    @property
    def eof(self) -> bool: ...

    def decompress(self, data: bytes, max_length: int) -> bytes: ...


def _decompressed(stored: Iterator[bytes], method: int, size: int, most: int) -> Iterator[bytes]:
    """The content of a member of `size` bytes, in chunks of 1 to `most` bytes.

    Raises RuntimeError for a method that is not read, and ValueError, OSError, struct.error or
    zlib.error for a damaged stream.
    """
    try:
        if method == ZIP_STORED:
            yield from stored
        elif method == ZIP_DEFLATED:
            yield from _inflated(stored, most)
        elif method == ZIP_LZMA:
            yield from _from_lzma(stored, size, most)
        elif method == ZIP_BZIP2:
            import bz2

            yield from _drained(bz2.BZ2Decompressor(), stored, most)
        elif sys.version_info >= (3, 14) and method == _ZIP_ZSTANDARD:
            from compression import zstd

            yield from _drained(zstd.ZstdDecompressor(), stored, most)
        else:
            raise RuntimeError(f"compression method {method} is not supported")
    except ImportError as error:  # Python can be built without some of them.
        raise RuntimeError(f"this Python lacks the module {error.name}") from error


def _inflated(stored: Iterator[bytes], most: int) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    for data in stored:
        while not inflater.eof and (chunk := inflater.decompress(data, most)):
            yield chunk
            data = inflater.unconsumed_tail


def _drained(decompressor: _Decompressor, stored: Iterator[bytes], most: int) -> Iterator[bytes]:
    for data in stored:
        while not decompressor.eof and (chunk := decompressor.decompress(data, most)):
            yield chunk
            data = b""  # The decompressor keeps what it has not used.


def _from_lzma(stored: Iterator[bytes], size: int, most: int) -> Iterator[bytes]:
    import lzma

    first = next(stored, b"")
    parameters, dictionary = _LZMA_HEADER.unpack_from(first)
    # No match reaches further back than the content's start.
    dictionary = max(min(dictionary, size), _SMALLEST_DICTIONARY)
    options = {
        "id": lzma.FILTER_LZMA1,
        "dict_size": dictionary,
        "lc": parameters % 9,
        "lp": parameters // 9 % 5,
        "pb": parameters // 45,
    }
    try:
        decompressor = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[options])
        yield from _drained(decompressor, chain([first[_LZMA_HEADER.size :]], stored), most)
    except lzma.LZMAError as error:
        raise ValueError(error) from error
