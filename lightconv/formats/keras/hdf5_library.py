"""h5py, kept in a child process.

Most HDF5 metadata has no checksum, and one wrong byte can make the C library crash or loop for
ever. In a child, that becomes an error like any other. The child reads through our blobs, so it
serves a zip member or a URL as it does a file.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lightconv.core import limits
from lightconv.core.blob import Blob, Readable
from lightconv.core.text import printable
from lightconv.errors import SourceError

Entry = dict[str, Any]

_WORKER = Path(__file__).with_name("hdf5_worker.py")
_SUPERBLOCK_SIZE = 96


class Library:
    """Answers questions about HDF5 files, for any number of threads.

    The child starts with the first question. It ends with `close`, or when this object is dropped.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: _Child | None = None

    def list_entries(self, blob: Blob, take: Callable[[Entry], None]) -> None:
        """Hand `take` a description of each group, dataset and link, as it is found."""
        self._ask(blob, "entries", {}, take)

    def list_chunks(self, blob: Blob, path: str) -> list[Entry]:
        """Where each written chunk of a dataset lies."""
        chunks: list[Entry] = []
        self._ask(blob, "chunks", {"path": path}, chunks.append)
        return chunks

    def read(self, blob: Blob, path: str, start: tuple[int, ...], shape: tuple[int, ...]) -> bytes:
        """A rectangular part of a dataset, in row-major order."""
        return self._ask(blob, "values", {"path": path, "start": start, "shape": shape})

    def close(self) -> None:
        if self._child:
            self._child.stop()
            self._child = None

    def _ask(
        self, blob: Blob, kind: str, arguments: Entry, take: Callable[[Entry], None] | None = None
    ) -> bytes:
        with self._lock, blob.open() as source:
            try:
                if self._child is None or not self._child.is_usable:
                    self._child = _Child(blob)
                if self._child.open_blob is not blob:
                    self._child.exchange({"kind": "open", "size": source.size}, blob, source, None)
                    self._child.open_blob = blob
                request = {"kind": kind, "arguments": arguments}
                return self._child.exchange(request, blob, source, take)
            except BaseException:
                self.close()  # It may be in the middle of an answer.
                raise


class _Child:
    def __init__(self, blob: Blob) -> None:
        """Start the worker. `blob` is named in the error if that fails."""
        if not _has_h5py():
            raise _needs_extra(blob)
        environment = {
            **os.environ,
            # The working directory stays off the path: it may be a downloaded model's folder.
            "PYTHONPATH": os.pathsep.join(filter(os.path.isabs, map(str, sys.path))),
            "HDF5_PLUGIN_PRELOAD": "::",  # A file may not have a filter's library loaded.
            "OPENBLAS_NUM_THREADS": "1",
        }
        try:
            process = subprocess.Popen(
                [sys.executable, _WORKER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,  # Ctrl-C is for us alone, and must not look like a crash.
            )
        except OSError as error:
            raise _cannot_start(blob, error.strerror) from error
        assert process.stdin and process.stdout
        self._requests, self._answers = process.stdin, process.stdout
        self._parent = os.getpid()
        self.stop = weakref.finalize(self, _stop, process, self._parent)
        self.open_blob: Blob | None = None
        greeting = self._receive(blob)[0]["kind"]
        if greeting != "done":
            self.stop()
            raise _needs_extra(blob) if greeting == "absent" else _cannot_start(blob, "it ended")

    @property
    def is_usable(self) -> bool:
        """After a fork, the pipes belong to the process that made them."""
        return self._parent == os.getpid()

    def exchange(
        self, request: Entry, blob: Blob, source: Readable, take: Callable[[Entry], None] | None
    ) -> bytes:
        """Send a request, serve the reads that it needs, and return the bytes of the answer."""
        self._send(request)
        values = b""
        while True:
            message, data = self._receive(blob)
            match message["kind"]:
                case "read":
                    self._send({"kind": "data"}, source.read(message["offset"], message["count"]))
                case "entry" if take:
                    take(message)
                case "values":
                    values = data
                case "done":
                    return values
                case "failed":
                    raise _failure(blob, source.size, message["reason"])
                case _:
                    raise blob.damaged("the HDF5 library crashed on it, or made no progress")

    def _send(self, message: Entry, data: bytes = b"") -> None:
        with suppress(OSError):  # The child has ended, which the next answer shows.
            self._requests.write(json.dumps({**message, "length": len(data)}).encode() + b"\n")
            self._requests.write(data)
            self._requests.flush()

    def _receive(self, blob: Blob) -> tuple[Entry, bytes]:
        line = self._answers.readline(limits.METADATA.most + 1)
        limits.METADATA.check(len(line), blob.label)
        if line.endswith(b"}\n"):
            message = json.loads(line)
            return message, self._answers.read(message["length"])
        return {"kind": "ended"}, b""


def _stop(process: subprocess.Popen[bytes], parent: int) -> None:
    if parent == os.getpid():
        with suppress(OSError), process:
            process.kill()


def _has_h5py() -> bool:
    try:
        return find_spec("h5py") is not None
    except ImportError:
        return False


def _failure(blob: Blob, size: int, reason: str) -> SourceError:
    if end := re.search(r"truncated file.*stored_eof = (\d+)", reason):
        return blob.truncated(size, int(end[1]))
    if size < _SUPERBLOCK_SIZE:
        return blob.truncated(size)
    return blob.damaged(f"it does not parse as HDF5 ({printable(reason[:200])})")


def _needs_extra(blob: Blob) -> SourceError:
    return SourceError(
        f"{blob.label} is an HDF5 file, and reading it needs h5py, from the extra 'keras'. "
        "In lightconv's source folder, run: pip install '.[keras]'"
    )


def _cannot_start(blob: Blob, why: str | None) -> SourceError:
    return SourceError(
        f"cannot read {blob.label}: h5py could not be started in {printable(sys.executable)} "
        f"({why}). Check that this Python can run `import h5py`."
    )
