"""Several blobs that are read as one."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate

from lightconv.core.blob import Blob, Handle
from lightconv.core.tensor import Span


class Joined(Blob):
    """Parts as one blob. They may be cut anywhere, even within a number."""

    def __init__(self, parts: Sequence[Blob], label: object) -> None:
        super().__init__(label)
        self.seeks_cheaply = all(part.seeks_cheaply for part in parts)
        self.parts = parts
        self._starts = list(accumulate((part.size for part in parts), initial=0))

    @property
    def size(self) -> int:
        return self._starts[-1]

    @contextmanager
    def open(self) -> Iterator[Handle]:
        with ExitStack() as opened:
            yield _JoinedHandle(self, opened)

    def span(self, offset: int, length: int) -> Span:
        """A range of these bytes. If one part holds it all, it is a range of that part."""
        if length:
            first = self.first_piece(offset, length)
            if first.length == length:
                return first
        return Span(self, offset, length)

    def first_piece(self, offset: int, length: int) -> Span:
        """As much of a range as lies in the part where it begins."""
        number = bisect_right(self._starts, offset) - 1
        start, end = self._starts[number : number + 2]
        return Span(self.parts[number], offset - start, min(length, end - offset))


class _JoinedHandle(Handle):
    """Keeps one part open at a time, since a model can have thousands."""

    def __init__(self, joined: Joined, opened: ExitStack) -> None:
        super().__init__(joined, joined.size)
        self._joined = joined
        self._opened = opened
        self._current: tuple[Blob, Handle] | None = None

    def read_runs(self, offsets: Sequence[int], length: int, buffer: memoryview) -> None:
        filled = 0
        for offset in offsets:
            self._require_within(offset, length)
            done = 0
            while done < length:
                piece = self._joined.first_piece(offset + done, length - done)
                room = buffer[filled : filled + piece.length]
                self._handle_of(piece.file).read_runs([piece.offset], piece.length, room)
                done += piece.length
                filled += piece.length

    def _handle_of(self, part: Blob) -> Handle:
        if self._current is None or self._current[0] is not part:
            self._current = None
            self._opened.close()
            self._current = part, self._opened.enter_context(part.open())
        return self._current[1]
