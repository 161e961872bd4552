"""Verifying each checksummed range once, from the pieces that workers read for their jobs."""

from __future__ import annotations

import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.core.checksum import shifter
from lightconv.core.limits import MiB
from lightconv.core.tensor import Box, Span, Tensor
from lightconv.core.text import quote
from lightconv.engine.buffers import Buffers, bytes_of
from lightconv.engine.job import Budget, Task
from lightconv.errors import DamagedError

_BYTES_PER_TASK = 32 * MiB
_SAMPLES = 6


class Tally:
    """The checksum of one range, added up from pieces that come in any order.

    Whoever will read a part of the range claims it first, and then adds each byte of it once.
    """

    def __init__(self, span: Span, name: str | None, checksums: Checksums) -> None:
        self.span = span
        self.bytes_left = span.length
        self._name, self._checksums = name, checksums
        self._claims: list[tuple[int, int]] = []
        """Starts and ends, in order."""
        self._crc = 0
        self._lock = threading.Lock()

    def claim(self, part: Span) -> bool:
        """Whether the caller is the one to add `part`, which it is unless any of it is claimed."""
        if not _lies_within(part, self.span):
            return False
        start, end = part.offset, part.offset + part.length
        with self._lock:
            place = bisect_left(self._claims, (start, start))
            overlaps_earlier = place > 0 and self._claims[place - 1][1] > start
            overlaps_later = place < len(self._claims) and self._claims[place][0] < end
            if overlaps_earlier or overlaps_later:
                return False
            self._claims.insert(place, (start, end))
            return True

    def claim_rest(self) -> list[tuple[int, int]]:
        """Claim all that is unclaimed, and return the start and the end of each such gap."""
        first, last = self.span.offset, self.span.offset + self.span.length
        with self._lock:
            claims, self._claims = self._claims, [(first, last)]
        starts = [first, *(end for _, end in claims)]
        ends = [*(start for start, _ in claims), last]
        return [(start, end) for start, end in zip(starts, ends, strict=True) if start < end]

    def add_runs(self, offsets: Sequence[int], data: memoryview) -> None:
        """Add equal runs, which lie at rising `offsets` in the file and back to back in `data`."""
        algorithm, length = self.span.algorithm, len(data) // len(offsets)
        crc, previous, step = algorithm.update(data[:length], 0), offsets[0], 0
        for number in range(1, len(offsets)):
            if offsets[number] - previous != step:
                step = offsets[number] - previous
                shift = shifter(algorithm, step)
            previous += step
            crc = shift(crc) ^ algorithm.update(data[number * length : (number + 1) * length], 0)
        self.add(crc, end=previous + length, nbytes=len(data))

    def add(self, crc: int, *, end: int, nbytes: int) -> None:
        """Add the CRC of bytes that stop at `end`. The last addition compares the total."""
        share = self.span.algorithm.shift(crc, self.span.offset + self.span.length - end)
        with self._lock:
            self._crc ^= share
            self.bytes_left -= nbytes
            is_complete = not self.bytes_left
        if is_complete:
            self._checksums.compare(self.span, self._name, self._crc)


class Checksums:
    """The checksums of some catalogs. Whatever is begun is compared by the end of `finish`."""

    def __init__(self, catalogs: Sequence[Catalog], budget: Budget, passed: set[Span]) -> None:
        """Ranges in `passed` are not checked again, and those that pass are added to it."""
        self._passed = passed
        self._catalogs, self._budget = catalogs, budget
        self._tallies: dict[Span, Tally] = {}
        self._unfinished: list[Tally] = []
        self._last_prefetched: Span | None = None
        self._lock = threading.Lock()
        self._unchecked: dict[Blob, list[Span]] = defaultdict(list)
        for catalog in catalogs:
            for span in catalog.unchecked:
                self._unchecked[span.file].append(span)

    def covering(self, box: Box) -> Span | None:
        """The checksummed range that holds a box, if there is one."""
        if span := box.checksum:
            return span
        payload = box.payload
        if isinstance(payload, Span):
            for span in self._unchecked.get(payload.file, ()):
                if _lies_within(payload, span):
                    return span
        return None

    def begin(self, span: Span | None, name: str | None) -> Tally | None:
        """The tally of a range, or None if there is nothing to check. Called from any thread."""
        if span is None or not span.length or span in self._passed:
            return None
        with self._lock:
            if span not in self._tallies:
                self._tallies[span] = Tally(span, name, self)
                self._unfinished.append(self._tallies[span])
            return self._tallies[span]

    def claim(self, box: Box, name: str) -> Tally | None:
        """The tally to which the caller must add every byte of a box, if there is one."""
        tally = self.begin(self.covering(box), name)
        payload = box.payload
        if tally and isinstance(payload, Span) and payload.length and tally.claim(payload):
            return tally
        return None

    def add_box(self, box: Box, name: str, data: memoryview) -> None:
        """Check a box that has been read whole, or add it to the checksum that it shares."""
        payload = box.payload
        if isinstance(payload, Span) and payload.crc is not None and data:
            # Its own checksum needs no tally, which would cost as much as all the rest.
            self.compare(payload, name, payload.algorithm.update(data, 0))
        elif tally := self.claim(box, name):
            assert isinstance(payload, Span)
            tally.add_runs([payload.offset], data)

    def check_apart(self, tensor: Tensor) -> Iterator[Task]:
        """Check a tensor that no job reads exactly once, by reading it for that purpose.

        A range that it shares is left to `finish`, since other jobs may yet read most of it.
        """
        for box in tensor.boxes:
            tally = self.begin(self.covering(box), tensor.name)
            if tally and tally.span == box.payload:
                yield from self._read_rest(tally)

    def read_ahead(self, box: Box, name: str) -> Iterator[Task]:
        """Go through a box in long reads before it is read in short ones, and check it meanwhile.

        A cold disk is then read once and in order. Adding up the checksums of many short runs
        would also take longer than this second copy out of the page cache does.
        """
        payload = box.payload
        assert isinstance(payload, Span)
        end = payload.offset + payload.length
        if tally := self.claim(box, name):
            yield from self._read_range(tally, payload.offset, end)
        elif self.covering(box) is None and payload != self._last_prefetched:
            self._last_prefetched = payload  # Each layer of a stack is a view of the same box.
            for start in range(payload.offset, end, _BYTES_PER_TASK):
                yield partial(_prefetch, payload.file, start, min(_BYTES_PER_TASK, end - start))

    def begin_unchecked(self) -> None:
        """Have `finish` also check what the catalogs list as unchecked."""
        for spans in self._unchecked.values():
            for span in spans:
                self.begin(span, None)

    def finish(self) -> Iterator[Task]:
        """Read all that no job has read of the ranges begun. No job may be running."""
        for tally in self._unfinished:
            yield from self._read_rest(tally)

    def require_finished(self) -> None:
        """Call this after the tasks of `finish`."""
        for tally in self._unfinished:
            if tally.bytes_left:
                raise AssertionError("a checksum was begun and never compared")
            self._passed.add(tally.span)
            del self._tallies[tally.span]
        self._unfinished.clear()

    def compare(self, span: Span, name: str | None, crc: int) -> None:
        """Raise DamagedError unless `crc` is right for a range that holds the tensor `name`."""
        if span.algorithm.as_stored(crc) != span.crc:
            raise self._failure(span, name)

    def require_sound(self, tensors: Iterable[Tensor]) -> None:
        """Check these at once, on this thread, whatever has been begun."""
        for tensor in tensors:
            for span in dict.fromkeys(map(self.covering, tensor.boxes)):
                if span and not _is_sound(span):
                    raise self._failure(span, tensor.name)

    def _read_rest(self, tally: Tally) -> Iterator[Task]:
        for start, end in tally.claim_rest():
            yield from self._read_range(tally, start, end)

    def _read_range(self, tally: Tally, start: int, end: int) -> Iterator[Task]:
        for offset in range(start, end, _BYTES_PER_TASK):
            yield partial(self._read, tally, offset, min(end, offset + _BYTES_PER_TASK))

    def _read(self, tally: Tally, start: int, end: int, buffers: Buffers) -> Iterator[int]:
        crc = 0
        is_local = buffers.is_local(tally.span.file, start)
        step = self._budget.chunk if is_local else self._budget.request
        for offset in range(start, end, step):
            length = min(step, end - offset)
            data = bytes_of(buffers.array("chunk", (length,), "u1"))
            buffers.read(tally.span.file, [offset], length, data)
            crc = tally.span.algorithm.update(data, crc)
            yield 0
        tally.add(crc, end=end, nbytes=end - start)

    def _failure(self, span: Span, name: str | None) -> DamagedError:
        """Say which tensors may be damaged, or that the index belongs to other data."""
        tensors = [tensor for catalog in self._catalogs for tensor in catalog.tensors.values()]
        sharers = [tensor.name for tensor in tensors if self._shares(tensor, span)]
        if sharers or name is None:
            return span.file.failed_block(span.offset, sharers)

        failure = f"{quote(name)} fails its checksum"
        if not span.algorithm.is_kept_in_an_index:
            return span.file.damaged(failure)
        samples = islice(_small_ranges(tensors, other_than=span), _SAMPLES)
        are_sound = [_is_sound(sample) for sample in samples]
        if not are_sound:
            return span.file.damaged(
                f"{failure}, or the index and the data come from different saves"
            )
        if not are_sound[0] and 2 * sum(are_sound) <= len(are_sound):
            return DamagedError(
                f"{failure} in {span.file.label}, and so do other tensors. The index and the "
                "data probably come from different saves: get both from the same one."
            )
        return span.file.damaged(failure)

    def _shares(self, tensor: Tensor, span: Span) -> bool:
        return any(box.payload != span and self.covering(box) == span for box in tensor.boxes)


def _lies_within(part: Span, span: Span) -> bool:
    return part.file is span.file and 0 <= part.offset - span.offset <= span.length - part.length


def _prefetch(blob: Blob, offset: int, length: int, buffers: Buffers) -> Iterator[int]:
    if blob.seeks_cheaply:  # Otherwise its local copy has just been written.
        with blob.open() as handle:
            handle.prefetch(offset, length)
    yield 0


def _small_ranges(tensors: Iterable[Tensor], other_than: Span) -> Iterator[Span]:
    for tensor in tensors:
        span = tensor.boxes[0].checksum if tensor.boxes else None
        if span and span != other_than and 0 < span.length <= _BYTES_PER_TASK:
            yield span


def _is_sound(span: Span) -> bool:
    with span.file.open() as handle:
        return span.is_sound(handle)
