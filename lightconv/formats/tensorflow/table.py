"""The sorted table (LevelDB's SSTable) that holds a bundle's index or a whole V1 checkpoint.

    block, trailer, ..., index block, trailer, footer

A block is entries, restart offsets and their count. Its trailer is a compression type and a
checksum. The footer points to the index block, whose values point to the other blocks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lightconv.core import limits
from lightconv.core.blob import HEAD_SIZE, Blob, Block, Handle
from lightconv.core.tensor import Span
from lightconv.formats.decoding import snappy
from lightconv.formats.decoding.protobuf import MAX_VARINT, varint
from lightconv.formats.tensorflow.starts import TABLE_MAGIC, is_bundle
from lightconv.formats.tensorflow.wire import Field, Walker, message_at

_HANDLE_SIZE = 2 * MAX_VARINT
_FOOTER_SIZE = 2 * _HANDLE_SIZE + len(TABLE_MAGIC)
_TYPE_SIZE, _CRC_SIZE, _RESTART_SIZE = 1, 4, 4
_PLAIN, _SNAPPY = 0, 1
# A slice's key holds its escaped name, and two numbers per axis.
_KEY = replace(limits.NAME, most=2 * limits.NAME.most + 2 * MAX_VARINT * (limits.RANK.most + 1))


@dataclass(frozen=True, slots=True)
class StoredBlock:
    checksum: Span
    """The block's bytes and its compression type."""
    compressed: bool

    @property
    def extent(self) -> Field:
        start = self.checksum.offset
        return message_at(start, start + self.checksum.length - _TYPE_SIZE)


def data_blocks(handle: Handle) -> Iterator[StoredBlock]:
    if handle.size < _FOOTER_SIZE:
        raise handle.file.truncated(handle.size, _FOOTER_SIZE)
    footer = handle.read(handle.size - _FOOTER_SIZE, _FOOTER_SIZE)
    if not footer.endswith(TABLE_MAGIC):
        raise handle.file.truncated(handle.size)
    _, _, after_metaindex = _block_handle(handle, footer, 0)
    index = _stored_block(handle, footer, after_metaindex)
    free_from = 0
    for _, value in entries(handle, index):
        block = _stored_block(handle, value, 0)
        # Were blocks allowed to repeat, a small file could describe endless work.
        if block.extent.start < free_from:
            raise handle.file.damaged("its blocks overlap")
        free_from = block.extent.end
        yield block


def _block_handle(handle: Handle, data: bytes, at: int) -> tuple[int, int, int]:
    try:
        offset, at = varint(data, at)
        size, at = varint(data, at)
    except IndexError:
        raise handle.file.damaged("a block's position does not parse") from None
    return offset, size, at


def _stored_block(handle: Handle, data: bytes, at: int) -> StoredBlock:
    offset, size, _ = _block_handle(handle, data, at)
    if offset + size + _TYPE_SIZE + _CRC_SIZE > handle.size - _FOOTER_SIZE:
        raise handle.file.damaged("a block lies past the end of the file")
    trailer = handle.read(offset + size, _TYPE_SIZE + _CRC_SIZE)
    if trailer[0] not in (_PLAIN, _SNAPPY):
        raise handle.file.damaged(f"a block has the unknown compression type {trailer[0]}")
    crc = int.from_bytes(trailer[_TYPE_SIZE:], "little")
    return StoredBlock(Span(handle.file, offset, size + _TYPE_SIZE, crc), trailer[0] == _SNAPPY)


def verify(handle: Handle, block: StoredBlock, tensors: Sequence[str] = ()) -> None:
    if not block.checksum.is_sound(handle):
        raise handle.file.failed_block(block.extent.start, tensors)


def load(handle: Handle, block: StoredBlock, limit: limits.Limit) -> Block:
    """A whole block in memory, checked and decompressed."""
    limit.check(block.extent.length, handle.file.label)
    verify(handle, block)
    data = handle.read(block.extent.start, block.extent.length)
    return Block(
        handle.file, snappy.decompress(data, handle.file, limit) if block.compressed else data
    )


def walk(walker: Walker, block: Field) -> Iterator[tuple[bytes, Field]]:
    """Each key of a plain block, with where its value lies."""
    at, end, key = block.start, _end_of_entries(walker, block), b""
    while at < end:
        header = walker.read(at, min(3 * MAX_VARINT, end - at))
        shared, unshared, length, used = _entry(header, 0, end - at, key, walker.file)
        key = key[:shared] + walker.read(at + used, unshared)
        value = at + used + unshared
        at = value + length
        yield key, message_at(value, at)


def entries(handle: Handle, block: StoredBlock) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values of a block that holds only metadata."""
    content = load(handle, block, limits.METADATA)
    end = _end_of_entries(Walker(content), message_at(0, content.size))
    data, at, key = content.read(0, end), 0, b""
    while at < end:
        shared, unshared, length, at = _entry(data, at, end, key, handle.file)
        value = at + unshared
        key = key[:shared] + data[at:value]
        at = value + length
        yield key, data[value:at]


def _end_of_entries(walker: Walker, block: Field) -> int:
    end = block.end - _RESTART_SIZE
    if end >= block.start:
        end -= _RESTART_SIZE * int.from_bytes(walker.read(end, _RESTART_SIZE), "little")
    if end < block.start:
        raise walker.file.damaged("a block is too short for its restart points")
    return end


def _entry(data: bytes, at: int, end: int, key: bytes, file: Blob) -> tuple[int, int, int, int]:
    """The three lengths that begin an entry, and the position after them.

    They are those of what its key shares with the `key` before it, of the rest of its key, and
    of its value. The entry must stop by `end`.
    """
    try:
        shared, unshared, length = data[at], data[at + 1], data[at + 2]
        if shared | unshared | length < 0x80:  # As nearly always, each is one byte.
            at += 3
        else:
            shared, at = varint(data, at)
            unshared, at = varint(data, at)
            length, at = varint(data, at)
    except IndexError:
        raise file.damaged("an entry of a block does not parse") from None
    if shared > len(key) or at + unshared + length > end:
        raise file.damaged("an entry does not fit its block")
    if shared + unshared > _KEY.most:
        _KEY.check(shared + unshared, file.label)
    return shared, unshared, length, at


def opened(handle: Handle, block: StoredBlock) -> tuple[Walker, Field]:
    """A block that may hold tensor data. A plain one stays on disk and is not yet checked."""
    if block.compressed:
        content = load(handle, block, limits.COMPRESSED_BLOCK)
        return Walker(content), message_at(0, content.size)
    return Walker(handle), block.extent


def holds_v1(file: Blob) -> bool:
    """Both formats begin with a header under the empty key, and only a bundle's with a number."""
    with file.open() as handle:
        first = next(data_blocks(handle), None)
        if first is None:
            raise file.damaged("its table is empty")
        # Far more than the header, so that a compressed one does not end within an element.
        head = handle.read(first.extent.start, min(HEAD_SIZE, first.extent.length))
    return not is_bundle(head)
