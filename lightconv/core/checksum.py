"""CRC32C as TensorFlow stores it, and for pieces that are read in any order."""

from __future__ import annotations

from functools import lru_cache

from crc32c import crc32c

from lightconv.core.blob import Readable, chunks
from lightconv.core.tensor import Span

__all__ = ["crc32c", "mask", "matches", "share"]

_MASK_DELTA = 0xA282EAD8
_POLYNOMIAL = 0x82F63B78
_ONE = 1 << 31  # Polynomials are bit-reflected: the top bit is x^0.


def mask(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def matches(source: Readable, span: Span) -> bool:
    """Whether the bytes of `span`, read from front to back, have its checksum."""
    crc = 0
    for chunk in chunks(source, span.offset, span.length):
        crc = crc32c(chunk, crc)
    return mask(crc) == span.crc


def share(crc: int, bytes_after: int) -> int:
    """What one piece adds to the CRC of a whole: XOR the shares of all pieces to get it."""
    while bytes_after:
        lowest_bit = bytes_after & -bytes_after
        crc = _multiply(crc, _shift_by(lowest_bit))
        bytes_after ^= lowest_bit
    return crc


@lru_cache(maxsize=64)
def _shift_by(length: int) -> int:
    """x^(8 * length) modulo the polynomial, for a power of two."""
    if length == 1:
        return _ONE >> 8
    half = _shift_by(length // 2)
    return _multiply(half, half)


def _multiply(left: int, right: int) -> int:
    product = 0
    while left:
        if left & _ONE:
            product ^= right
        left = (left << 1) & 0xFFFFFFFF
        right = (right >> 1) ^ _POLYNOMIAL if right & 1 else right >> 1
    return product
