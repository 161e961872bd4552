"""The checksums that formats keep, and how to add one up from pieces that come in any order."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

Bytes = bytes | bytearray | memoryview
Shift = Callable[[int], int]
Update = Callable[[Bytes, int], int]
"""Takes more data and the CRC so far, which begins as 0, and returns the new CRC."""

_MASK_DELTA = 0xA282EAD8
_ONE = 1 << 31  # Polynomials are bit-reflected: the top bit is x^0.


def mask(crc: int) -> int:
    """A CRC32C as TensorFlow stores it."""
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


@dataclass(frozen=True, eq=False)
class Algorithm:
    """A 32-bit CRC.

    Such a checksum is linear: that of `a + b` is `shift(crc(a), len(b)) ^ crc(b)`. So each piece
    of a range can be shifted by the bytes that follow it, and all of them XORed in any order.
    """

    name: str
    polynomial: int
    load_update: Callable[[], Update]
    """Called on first use, since TensorFlow's takes 35 ms to import."""
    is_masked: bool = False
    is_kept_in_an_index: bool = False
    """Whether it lies in another file than its data, so that a mismatch has a second cause."""

    @cached_property
    def update(self) -> Update:
        return self.load_update()

    def as_stored(self, crc: int) -> int:
        """What a file holds for data that has this CRC."""
        return mask(crc) if self.is_masked else crc

    def of(self, pieces: Iterable[Bytes]) -> int:
        """The checksum, as stored, of pieces that come from front to back."""
        crc = 0
        for piece in pieces:
            crc = self.update(piece, crc)
        return self.as_stored(crc)

    def shift(self, crc: int, length: int) -> int:
        """What a piece with this CRC adds to that of a range in which `length` bytes follow it."""
        while length:
            lowest_bit = length & -length
            crc = shifter(self, lowest_bit)(crc)
            length ^= lowest_bit
        return crc


def _load_crc32c() -> Update:
    from crc32c import crc32c

    return crc32c


CRC32C = Algorithm("CRC32C", 0x82F63B78, _load_crc32c, is_masked=True, is_kept_in_an_index=True)
"""TensorFlow's."""
CRC32 = Algorithm("CRC32", 0xEDB88320, lambda: zlib.crc32)
"""That of zip files."""


@lru_cache(maxsize=128)
def shifter(algorithm: Algorithm, length: int) -> Shift:
    """`algorithm.shift` for one length, as four look-ups: one for each byte of the CRC."""
    # A shift multiplies by x^(8 * length), modulo the polynomial.
    if length == 1:
        factor = _ONE >> 8
    else:
        half = length // 2
        factor = algorithm.shift(algorithm.shift(_ONE, half), length - half)

    products = []  # Those of x^0 to x^31 with the factor.
    for _ in range(32):
        products.append(factor)
        factor = (factor >> 1) ^ algorithm.polynomial if factor & 1 else factor >> 1
    by_bit = products[::-1]
    first, second, third, fourth = (_all_sums(by_bit[bit : bit + 8]) for bit in (0, 8, 16, 24))

    def shift(crc: int) -> int:
        return (
            first[crc & 255] ^ second[crc >> 8 & 255] ^ third[crc >> 16 & 255] ^ fourth[crc >> 24]
        )

    return shift


def _all_sums(terms: list[int]) -> list[int]:
    """At each index, the XOR of the terms whose bits are set in that index."""
    sums = [0]
    for term in terms:
        sums += [earlier ^ term for earlier in sums]
    return sums
