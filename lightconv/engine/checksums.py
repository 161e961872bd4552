"""Verifying each checksummed range once, from pieces that workers read in any order."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from lightconv.core import checksum
from lightconv.core.limits import MiB
from lightconv.core.tensor import Span, Tensor
from lightconv.core.text import quote
from lightconv.engine.buffers import Buffers, bytes_of
from lightconv.engine.workers import Task
from lightconv.errors import DamagedError

_BYTES_PER_TASK = 32 * MiB
_SAMPLES = 6


class Checksums:
    def __init__(self, tensors: Iterable[Tensor], block_size: int) -> None:
        self._tensors, self._block_size = tensors, max(1, block_size)
        self._tallies: dict[Span, Tally] = {}

    def begin(self, span: Span | None, name: str | None) -> Tally | None:
        """A tally that the caller must complete, unless there is no need or someone else will."""
        if span is None or not span.length or span in self._tallies:
            return None
        self._tallies[span] = Tally(span, name, self)
        return self._tallies[span]

    def tasks(self, span: Span | None, name: str | None) -> Iterator[Task]:
        """Check a range in a pass of its own."""
        if tally := self.begin(span, name):
            yield from self.read_for(
                tally, tally.span.offset, tally.span.offset + tally.span.length
            )

    def read_for(self, tally: Tally, start: int, end: int) -> Iterator[Task]:
        for offset in range(start, end, _BYTES_PER_TASK):
            yield partial(self._read, tally, offset, min(end, offset + _BYTES_PER_TASK))

    def _read(self, tally: Tally, start: int, end: int, buffers: Buffers) -> Iterator[int]:
        running = 0
        for offset in range(start, end, self._block_size):
            data = bytes_of(buffers.array("block", (min(self._block_size, end - offset),), "u1"))
            buffers.read(tally.span.file, [offset], len(data), data)
            running = tally.span.algorithm.update(data, running)
            yield 0
        tally.add(start, end - start, running)

    def require_complete(self) -> None:
        if any(tally.left for tally in self._tallies.values()):
            raise AssertionError("a checksum was begun and never compared")

    def compare(self, span: Span, name: str | None, found: int) -> None:
        if span.algorithm.as_stored(found) == span.crc:
            return
        sharers = [t.name for t in self._tensors if any(box.block == span for box in t.boxes)]
        if sharers or name is None:
            raise span.file.failed_block(span.offset, sharers)
        what = quote(name)
        others = [_is_sound(other) for other in islice(self._small_ranges(but=span), _SAMPLES)]
        if others and not others[0] and 2 * sum(others) <= len(others):
            raise DamagedError(
                f"{what} fails its checksum in {span.file.label}, and so do other tensors. The "
                "index and the data probably come from different saves: get both from the same one."
            )
        alone = "" if others else ", or the index and the data come from different saves"
        raise span.file.damaged(f"{what} fails its checksum{alone}")

    def _small_ranges(self, but: Span) -> Iterator[Span]:
        for tensor in self._tensors:
            span = tensor.boxes[0].checksum if tensor.boxes else None
            if span and span != but and 0 < span.length <= _BYTES_PER_TASK:
                yield span


class Tally:
    def __init__(self, span: Span, name: str | None, checksums: Checksums) -> None:
        self.span, self.left = span, span.length
        self._name, self._checksums = name, checksums
        self._crc = 0
        self._lock = threading.Lock()

    def add(self, offset: int, length: int, piece_crc: int) -> None:
        share = self.span.algorithm.shift(
            piece_crc, self.span.offset + self.span.length - offset - length
        )
        with self._lock:
            self._crc ^= share
            self.left -= length
            complete = not self.left
        if complete:
            self._checksums.compare(self.span, self._name, self._crc)


def _is_sound(span: Span) -> bool:
    with span.file.open() as handle:
        return checksum.matches(handle, span)
