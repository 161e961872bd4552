"""One file on a server: read by ranges, or from a copy in scratch if ranges will not do."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from lightconv.core.blob import CHUNK, HEAD_SIZE, Blob, Handle, chunks
from lightconv.core.limits import KiB, MiB
from lightconv.errors import SourceError
from lightconv.storage.disk import DiskFile, require_space
from lightconv.storage.local import LocalFile
from lightconv.storage.remote.server import Dropped, Reply, Server, Version, with_retries
from lightconv.storage.store import Scratch

_DOWNLOAD_RANGE = 16 * MiB
_SHORTEST_STEP = 32 * KiB
_RECENT_READS = 4
_SMALL_FILE = 4 * MiB
_MANY_READS = 32


class RemoteFile(Blob):
    """Every reply must be of the `version` that was seen first."""

    seeks_cheaply = False

    def __init__(
        self, server: Server, address: str, *, version: Version, label: object, scratch: Scratch
    ) -> None:
        super().__init__(label)
        self._server = server
        self._address = address
        self._version = version
        self._scratch = scratch
        self._head: bytes | None = None
        self._copy: LocalFile | None = None
        self._copying = threading.RLock()
        self._has_shown_ranges = False

    @property
    def size(self) -> int:
        if self._version.size is None:
            self._download_stream()
            assert self._copy
            return self._copy.size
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

    def make_seeks_cheap(self) -> None:
        size = self.size
        if self._copy:
            return
        buffer = memoryview(bytearray(min(size, _DOWNLOAD_RANGE)))

        def ranges() -> Iterator[memoryview]:
            if self._head:
                yield memoryview(self._head)
            for start in range(len(self._head or b""), size, _DOWNLOAD_RANGE):
                piece = buffer[: size - start]
                self.read_into(start, piece)
                yield piece

        self._keep(ranges())

    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill `buffer` from `offset` on. After a lost connection it goes on where it stopped."""
        filled = 0
        step = len(buffer)

        def read_step() -> None:
            nonlocal filled, step
            start = offset + filled
            end = min(start + step, offset + len(buffer))
            try:
                for chunk in self._chunks(start, end):
                    buffer[filled : filled + len(chunk)] = chunk
                    filled += len(chunk)
            except Dropped:
                # What arrived just before the drop may be lost with it, so ask for less at a time.
                step = max(step // 8, _SHORTEST_STEP)
                raise

        while filled < len(buffer):
            with_retries(read_step, self.label, progress=lambda: filled)

    def _chunks(self, start: int, end: int) -> Iterator[bytes | memoryview]:
        """Exactly these bytes, from one request or from the copy. Raises Dropped if some lack."""
        reply = self._ranged_reply(start, end)
        if reply is None:
            with self.open() as copy:
                yield from chunks(copy, start, end - start)
            return
        lacking = end - start
        with closing(reply):
            for chunk in reply.chunks:
                wanted = memoryview(chunk)[:lacking]
                lacking -= len(wanted)
                yield wanted
                if not lacking:
                    return
        raise Dropped("the server sent fewer bytes than were asked for")

    def _ranged_reply(self, start: int, end: int) -> Reply | None:
        """The server's reply, or None if the bytes are to be read from the copy.

        A server that ignores the range sends the whole file, which then becomes the copy. One
        thread asks at a time until that is known, so the file is not sent to each.
        """
        if self._has_shown_ranges and not self._copy:
            return self._ask(start, end)
        with self._copying:
            return None if self._copy else self._ask(start, end)

    def _ask(self, start: int, end: int) -> Reply | None:
        reply = self._server.get(self._address, start, end)
        if reply.version.contradicts(self._version):
            reply.close()
            raise self._changed()
        if not reply.is_whole_file:
            self._has_shown_ranges = True
            return reply
        with closing(reply), self._copying:
            if not self._copy:
                self._keep(map(memoryview, reply.chunks))
        return None

    def _download_stream(self) -> None:
        """Copy a file whose size the server does not tell."""

        def download() -> None:
            if reply := self._ranged_reply(0, 1 << 62):
                with closing(reply):
                    self._keep(map(memoryview, reply.chunks))

        with_retries(download, self.label)

    def _keep(self, content: Iterator[memoryview]) -> None:
        """Write `content`, which is the whole file, to scratch, and read from there from now on."""
        folder = self._scratch()
        expected = self._version.size
        require_space(folder, expected or 0, f"downloading {self.label}")
        path = folder / f"download-{os.urandom(8).hex()}"
        received = 0
        try:
            with DiskFile(path, expected or 0, "the downloaded file") as file:
                for piece in content:
                    if expected is not None and received + len(piece) > expected:
                        raise self._changed()
                    file.write([received], piece)
                    received += len(piece)
            if expected is not None and received < expected:
                raise Dropped("the server sent fewer bytes than the file has")
        except Dropped:
            path.unlink()
            raise
        self._copy = LocalFile(path, self.label)
        self.seeks_cheaply = True

    def _changed(self) -> SourceError:
        return SourceError(
            f"{self.label} changed while it was being read, or the server now sends something "
            "else, such as a login page. Try again."
        )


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
            self.file.make_seeks_cheap()
        content = super().read(offset, length)
        if length <= CHUNK:
            self._recent.append((offset, content))
        return content

    def prefetch(self, offset: int, length: int) -> None:
        """Nothing would keep the bytes, so they would cross the network twice."""

    def read_runs(self, offsets: Sequence[int], length: int, buffer: memoryview) -> None:
        for number, offset in enumerate(offsets):
            self._require_within(offset, length)
            self.file.read_into(offset, buffer[number * length : (number + 1) * length])
