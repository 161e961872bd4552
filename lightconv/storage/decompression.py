"""The compression methods of zip members, each expanded a bounded chunk at a time."""

from __future__ import annotations

import struct
import sys
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import Protocol
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_LZMA, ZIP_STORED

MOST_EXPANSION = {ZIP_STORED: 1, ZIP_DEFLATED: 1_032, ZIP_LZMA: 8_000, ZIP_BZIP2: 2_500_000}
"""The most bytes that one compressed byte can stand for, rounded up."""

_ZIP_ZSTANDARD = 93
_LZMA_HEADER = struct.Struct("<4xBI")
"""A version and a length, then three parameters in one byte, and the dictionary's size."""
_SMALLEST_DICTIONARY = 4096


class _Decompressor(Protocol):
    """What the standard library's decompressors for bzip2, LZMA and Zstandard have in common."""

    @property
    def eof(self) -> bool: ...

    def decompress(self, data: bytes, max_length: int) -> bytes: ...


def decompressed(stored: Iterator[bytes], method: int, size: int, most: int) -> Iterator[bytes]:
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
