"""Seeing to it that each zip member that is read in place has its CRC-32 checked, once."""

from __future__ import annotations

from lightconv.core.catalog import Catalog
from lightconv.core.checksum import CRC32
from lightconv.core.limits import MiB
from lightconv.core.tensor import Span
from lightconv.locate.source import Source

_CHECKED_AT_ONCE = 16 * MiB
"""A larger member waits until tensors are read, so that listing stays quick."""


def check_all(source: Source) -> None:
    """Raise DamagedError if a member that was fetched for `source` fails its CRC-32."""
    for blob in reversed(source.blobs):  # The innermost is the most exact.
        blob.check_crc32()


def check_or_defer(source: Source, catalog: Catalog) -> None:
    """Check the small members, and leave the large ones to the engine.

    A member whose CRC-32 is already a tensor's checksum is checked when that tensor is read.
    """
    members = [blob for blob in source.blobs if blob.crc32 is not None]
    if not members:
        return
    checksums = [box.checksum for tensor in catalog.tensors.values() for box in tensor.boxes]
    spans = filter(None, [*checksums, *catalog.unchecked])
    covered = {span.file for span in spans if span.algorithm == CRC32 and span.offset == 0}
    for blob in members:
        if blob in covered:
            continue
        if blob.size <= _CHECKED_AT_ONCE:
            blob.check_crc32()
        else:
            catalog.unchecked.append(Span(blob, 0, blob.size, blob.crc32, CRC32))
