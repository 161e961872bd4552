"""One file on a server: read by ranges, or from a copy in scratch if ranges will not do."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain

from lightconv.core.blob import CHUNK, HEAD_SIZE, Blob, Handle, chunks
from lightconv.core.limits import KiB, MiB
from lightconv.errors import ServerFailure
from lightconv.storage.disk import DiskFile, require_space
from lightconv.storage.local import LocalFile
from lightconv.storage.remote.server import (
    Attempts,
    Reply,
    Server,
    Transient,
    Version,
    with_retries,
)
from lightconv.storage.store import Scratch, new_path_in
from lightconv.storage.waiting import in_background, interruptibly

_LONGEST_STEP = 8 * MiB
"""A bucket holds this much in memory for one request."""
_SHORTEST_STEP = 32 * KiB
_RECENT_READS = 4
_SMALL_FILE = 4 * MiB
_MANY_READS = 32


class RemoteFile(Blob):
    """No reply may contradict `version`, or an earlier reply."""

    seeks_cheaply = False

    def __init__(
        self, server: Server, address: str, *, version: Version, label: object, scratch: Scratch
    ) -> None:
        super().__init__(label)
        self._server = server
        self._address = address
        self._version = version
        self._comparing = threading.Lock()
        self._scratch = scratch
        self._head: bytes | None = None
        self._copy: LocalFile | None = None
        self._copying = threading.RLock()
        self._has_shown_ranges = False

    @property
    def size(self) -> int:
        if self._version.size is None:  # Only its end can tell.
            with_retries(partial(self._reply, None), self.label)
        assert self._version.size is not None
        return self._version.size

    def head(self, length: int = HEAD_SIZE) -> bytes:
        """The search asks for it many times, so it is kept."""
        if length > HEAD_SIZE:
            return super().head(length)
        if self._head is None:
            self._head = super().head(HEAD_SIZE)
        return self._head[:length]

    @contextmanager
    def open(self) -> Iterator[Handle]:
        if self._copy:
            with self._copy.open() as handle:
                yield handle
        else:
            yield _RemoteHandle(self, self._head or b"")

    def copy_to_scratch(self) -> None:
        size = self.size
        if not self._copy:
            head = self._head or b""
            self._keep(chain([head], self.stream(range(len(head), size))))

    def stream(self, span: range) -> Iterator[bytes]:
        """These bytes, as they arrive. After a short reply it goes on where that stopped."""
        position = span.start
        step = _LONGEST_STEP
        attempts = Attempts(self.label)
        while position < span.stop:
            asked = range(position, min(position + step, span.stop))
            with attempts.another():
                try:
                    for chunk in self._chunks(asked):
                        yield chunk
                        position += len(chunk)
                        attempts.note_progress()
                except Transient:
                    # What arrived just before a drop may be lost with it, so ask for less.
                    step = max(len(asked) // 8, _SHORTEST_STEP)
                    raise
                step = min(2 * step, _LONGEST_STEP)

    def _chunks(self, span: range) -> Iterator[bytes]:
        """These bytes, or the first of them, from one request or from the copy."""
        reply = self._reply(span)
        if reply is None:
            with self.open() as copy:
                yield from chunks(copy, span.start, len(span))
            return
        lacking = len(span)
        with closing(_received(reply)) as received:
            for chunk in received:
                yield chunk[:lacking]
                lacking -= len(chunk)
                if lacking < 0:  # The rest is of no use.
                    return

    def _reply(self, span: range | None) -> Reply | None:
        """The server's reply, or None if the bytes are to be read from the copy.

        A reply that is the whole file becomes the copy. One thread asks at a time until the
        server is known to heed ranges, so the file is not sent to each.
        """
        if self._has_shown_ranges and not self._copy:
            return self._ask(span)
        with self._copying:
            return None if self._copy else self._ask(span)

    def _ask(self, span: range | None) -> Reply | None:
        reply = interruptibly(partial(self._server.get, self._address, span))
        if not self._agrees_with(reply.version):
            in_background(reply.close)
            raise self._changed()
        if not reply.is_whole_file:
            self._has_shown_ranges = True
            return reply
        with self._copying:
            if self._copy:
                in_background(reply.close)
            else:
                self._keep(_received(reply))
        return None

    def _agrees_with(self, version: Version) -> bool:
        """If it does, what `version` adds binds all later replies."""
        with self._comparing:
            if version.contradicts(self._version):
                return False
            self._version = self._version.completed_by(version)
            return True

    def _keep(self, content: Iterator[bytes]) -> None:
        """Write `content`, which is the whole file, to scratch, and read from there from now on."""
        folder = self._scratch()
        expected = self._version.size
        require_space(folder, expected or 0, f"downloading {self.label}")
        path = new_path_in(folder, "download")
        received = 0
        try:
            with DiskFile(path, expected or 0, "the downloaded file") as file:
                for piece in content:
                    if expected is not None and received + len(piece) > expected:
                        raise self._changed()
                    file.write([received], memoryview(piece))
                    received += len(piece)
            if not self._agrees_with(Version(size=received)):
                raise Transient("the server sent fewer bytes than the file has")
        except Transient:
            path.unlink()
            raise
        self._copy = LocalFile(path, self.label)
        self.seeks_cheaply = True

    def _changed(self) -> ServerFailure:
        return ServerFailure(
            f"{self.label} changed while it was being read, or the server now sends something "
            "else, such as a login page. Try again."
        )


def _received(reply: Reply) -> Generator[bytes]:
    """A reply's chunks. The reply is closed afterwards."""
    try:
        while chunk := interruptibly(partial(next, reply.chunks, b"")):
            yield chunk
    finally:
        in_background(reply.close)  # It would wait for a read that was left behind.


class _RemoteHandle(Handle):
    """It spares parsers some requests.

    They often read a block twice, to check it and to decode it, so the last few are kept. And a
    small file in which they keep hopping about is quicker to fetch whole.
    """

    file: RemoteFile

    def __init__(self, file: RemoteFile, head: bytes) -> None:
        super().__init__(file, file.size)
        self._head = head
        self._recent: deque[tuple[int, bytes]] = deque(maxlen=_RECENT_READS)
        self._requests = 0

    def read(self, offset: int, length: int) -> bytes:
        self._require_within(offset, length)
        for start, content in [(0, self._head), *self._recent]:
            if start <= offset and offset + length <= start + len(content):
                return content[offset - start : offset - start + length]
        self._requests += 1
        if self._requests == _MANY_READS and self.size <= _SMALL_FILE:
            self.file.copy_to_scratch()
        content = super().read(offset, length)
        if length <= CHUNK:
            self._recent.append((offset, content))
        return content

    def prefetch(self, offset: int, length: int) -> None:
        """Nothing would keep the bytes, so they would cross the network twice."""

    def stream(self, offset: int, length: int) -> Iterator[bytes]:
        self._require_within(offset, length)
        return self.file.stream(range(offset, offset + length))

    def read_runs(self, offsets: Sequence[int], length: int, buffer: memoryview) -> None:
        filled = 0
        for offset in offsets:
            for chunk in self.stream(offset, length):
                buffer[filled : filled + len(chunk)] = chunk
                filled += len(chunk)
