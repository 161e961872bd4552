"""Reading blobs that do not seek cheaply: each needed byte once, in long ranges.

The ranges that some jobs need are copied to scratch files, those jobs are done, and each copy
is removed after its last use. So the disk holds about one large tensor at a time.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from lightconv.core.blob import Blob
from lightconv.core.expression import Expr, sources
from lightconv.core.limits import MiB
from lightconv.core.tensor import Box, Span
from lightconv.engine.buffers import Buffers
from lightconv.engine.job import Job, Task, Workers
from lightconv.engine.lowering import new_scratch_file
from lightconv.storage.disk import DiskFile
from lightconv.storage.local import LocalFile
from lightconv.storage.store import Scratch

_MOST_MERGED = 8 * MiB
_BYTES_PER_ROUND = 64 * MiB
_RANGES_PER_ROUND = 32
"""Each is an open file while it is fetched."""
_WASTE = 0.04
"""The share of unneeded bytes that may be fetched to make one request of two."""

Covering = Callable[[Box], Span | None]


@dataclass(eq=False)
class _Download:
    """A range of a remote blob that is fetched as a whole."""

    blob: Blob
    start: int
    end: int
    needed: int
    """Its bytes, without the gaps that were bridged."""
    users: int = 0
    copy: LocalFile | None = None


def is_remote(expression: Expr) -> bool:
    """Whether an expression reads any range of a blob that does not seek cheaply."""
    for tensor in sources(expression):
        for box in tensor.boxes:
            if isinstance(box.payload, Span) and not box.payload.file.seeks_cheaply:
                return True
    return False


def downloaded_bytes(expression: Expr) -> int:
    """About how much scratch space the copies take while a remote expression is evaluated."""
    return sum(span.length for span in _remote_spans(expression, lambda box: box.checksum))


class Downloads:
    """The local copies of remote ranges."""

    def __init__(self, scratch: Scratch, covering: Covering, request: int) -> None:
        """`covering` gives the checksummed range around a box, all of which is needed."""
        self._scratch, self._covering = scratch, covering
        self._request = request
        self._ranges: dict[Blob, list[_Download]] = {}

    def local_copy(self, blob: Blob, offset: int) -> tuple[Blob, int] | None:
        """The file that holds a byte of a remote blob, and the offset at which that file starts."""
        found = self._range_at(blob, offset) if self._ranges else None
        return (found.copy, found.start) if found and found.copy else None

    def rounds(self, jobs: Sequence[Job], workers: Workers) -> Iterator[list[Job]]:
        """The jobs in groups. All that a group needs is local until the next one is asked for."""
        needs = self._plan(jobs)
        group: list[Job] = []
        used: list[_Download] = []
        to_fetch: dict[_Download, int] = {}
        for number, (job, ranges) in enumerate(needs, 1):
            group.append(job)
            used += ranges
            to_fetch |= {part: part.end - part.start for part in ranges if not part.copy}
            has_room = sum(to_fetch.values()) < _BYTES_PER_ROUND
            if has_room and len(to_fetch) < _RANGES_PER_ROUND and number < len(needs):
                continue
            self._fetch(list(to_fetch), workers)
            yield group
            _release(used)
            group, used, to_fetch = [], [], {}
        self._ranges = {}

    def _plan(self, jobs: Sequence[Job]) -> list[tuple[Job, list[_Download]]]:
        """Each job with the ranges that it needs, in the order of the remote files."""
        spans_by_job = [_remote_spans(job.expression, self._covering) for job in jobs]
        by_blob: dict[Blob, list[Span]] = defaultdict(list)
        for spans in spans_by_job:
            for span in spans:
                by_blob[span.file].append(span)
        self._ranges = {blob: _merged(spans) for blob, spans in by_blob.items()}
        in_order = [part for ranges in self._ranges.values() for part in ranges]
        places = {part: place for place, part in enumerate(in_order)}

        needs = []
        for job, spans in zip(jobs, spans_by_job, strict=True):
            found = (self._range_at(span.file, span.offset) for span in spans)
            ranges = [part for part in dict.fromkeys(found) if part]
            for part in ranges:
                part.users += 1
            needs.append((job, ranges))
        return sorted(needs, key=lambda need: places[need[1][0]] if need[1] else -1)

    def _range_at(self, blob: Blob, offset: int) -> _Download | None:
        ranges = self._ranges.get(blob, [])
        place = bisect_right(ranges, offset, key=lambda part: part.start) - 1
        return ranges[place] if place >= 0 and offset < ranges[place].end else None

    def _fetch(self, ranges: list[_Download], workers: Workers) -> None:
        for first in range(0, len(ranges), _RANGES_PER_ROUND):
            some = ranges[first : first + _RANGES_PER_ROUND]
            copies = {part: new_scratch_file(self._scratch) for part in some}
            with ExitStack() as files:
                tasks: list[Task] = []
                for part, copy in copies.items():
                    size = part.end - part.start
                    sink = files.enter_context(DiskFile(copy.path, size, "a scratch file"))
                    starts = range(part.start, part.end, self._request)
                    tasks += [partial(self._fetch_piece, part, start, sink) for start in starts]
                    workers.add_to_total(size)
                workers.run(iter(tasks))
            for part, copy in copies.items():
                part.copy = copy

    def _fetch_piece(
        self, part: _Download, start: int, sink: DiskFile, buffers: Buffers
    ) -> Iterator[int]:
        length = min(self._request, part.end - start)
        position = start - part.start
        with part.blob.open() as handle:
            for chunk in handle.stream(start, length):
                sink.write([position], memoryview(chunk))
                position += len(chunk)
                yield len(chunk)


def _remote_spans(expression: Expr, covering: Covering) -> list[Span]:
    spans: dict[Span, None] = {}
    for tensor in sources(expression):
        for box in tensor.boxes:
            if isinstance(box.payload, Span) and not box.payload.file.seeks_cheaply:
                spans[covering(box) or box.payload] = None
    return [span for span in spans if span.length]


def _merged(spans: list[Span]) -> list[_Download]:
    """Ranges that cover spans of one blob, in order. Small neighbours share a range."""
    ranges: list[_Download] = []
    for span in sorted(spans, key=lambda span: span.offset):
        start, end = span.offset, span.offset + span.length
        if ranges and _may_extend(ranges[-1], start, end):
            last = ranges[-1]
            last.needed += max(0, end - max(start, last.end))
            last.end = max(last.end, end)
        else:
            ranges.append(_Download(blob=span.file, start=start, end=end, needed=span.length))
    return ranges


def _may_extend(last: _Download, start: int, end: int) -> bool:
    if start < last.end:
        return True
    needed = last.needed + end - start
    return end - last.start <= min(_MOST_MERGED, needed * (1 + _WASTE))


def _release(ranges: list[_Download]) -> None:
    for part in ranges:
        part.users -= 1
        if not part.users and part.copy:
            part.copy.path.unlink()
            part.copy = None
