"""h5py, kept in a child process.

Most HDF5 metadata has no checksum, and one wrong byte can make the C library crash or loop for
ever. In a child, that becomes an error like any other. The child reads through our blobs, so it
serves a zip member or a URL as it does a file.
"""

from __future__ import annotations

import json
import os
import re
import signal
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
from lightconv.errors import SourceError, needs_extra

Entry = dict[str, Any]

_WORKER = Path(__file__).with_name("hdf5_worker.py")
_INSTALLATION = Path(__file__).parents[3]
_GREETING = b'{"kind": "started"'
_NO_H5PY = "ModuleNotFoundError: No module named 'h5py'"
_SUPERBLOCK_SIZE = 96
_FAULT_SIGNALS = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGTRAP", "SIGVTALRM")
"""Those that a process brings on itself. The last is the worker's time limit."""
_WINDOWS_ABORT = 3
_WINDOWS_EXCEPTIONS = range(0xC000_0000, 0xD000_0000)


class Library:
    """Answers questions about HDF5 files, for any number of threads.

    The child starts with the first question. It ends with `close`, or when this object is dropped.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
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
        """End the child, once it has given any answer that it is working on."""
        with self._lock:
            if self._child:
                self._child.stop()
                self._child = None

    def _ask(
        self, blob: Blob, kind: str, arguments: Entry, take: Callable[[Entry], None] | None = None
    ) -> bytes:
        with self._lock, blob.open() as source:
            try:
                if self._child is None or not self._child.is_usable:
                    self.close()
                    self._child = _Child(blob)
                    self._child.import_h5py(blob)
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
        try:
            process = self._process = _start_worker()
        except OSError as error:
            raise _cannot_start(blob, error.strerror) from error
        assert process.stdin and process.stdout
        self._requests, self._answers = process.stdin, process.stdout
        self._parent = os.getpid()
        self.stop = weakref.finalize(self, _stop, process, self._parent)
        self.open_blob: Blob | None = None

    @property
    def is_usable(self) -> bool:
        """After a fork, the pipes belong to the process that made them."""
        return self._parent == os.getpid() and self._process.poll() is None

    def import_h5py(self, blob: Blob) -> None:
        """The first request. `blob` is named in the error if it fails."""
        self._send({"import_path": _import_path()})
        # A `sitecustomize` or a `.pth` file may print before the worker runs.
        greeting = next((line for line in self._answers if line.startswith(_GREETING)), None)
        if greeting is None:
            raise _cannot_start(blob, f"it {_ending(self._process.wait())}")
        if failure := json.loads(greeting)["failure"]:
            raise _needs_extra(blob) if failure == _NO_H5PY else _cannot_start(blob, failure)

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
                case "out of memory":
                    raise _out_of_memory(blob)
                case "ended" if not _is_fault(self._process.wait()):
                    raise _stopped(blob, self._process.returncode)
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
        # A whole line that is no message comes from the watchdog.
        return {"kind": "stalled" if line.endswith(b"\n") else "ended"}, b""


def _start_worker() -> subprocess.Popen[bytes]:
    environment = {
        **os.environ,
        "PYTHONPATH": "",  # It is told `_import_path` instead.
        "HDF5_PLUGIN_PRELOAD": "::",  # A file may not have a filter's library loaded.
        "OPENBLAS_NUM_THREADS": "1",
    }
    return subprocess.Popen(
        [sys.executable, "-W", "ignore", _WORKER],  # PYTHONWARNINGS could make a warning an error.
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=_WORKER.parent,
        env=environment,
        # Ctrl-C is for us alone, so it gets a session of its own, or on Windows a hidden console.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _import_path() -> list[str]:
    """Our `sys.path` without the working folder, which may be a downloaded model's."""
    return [
        folder
        for folder in map(str, sys.path)
        if os.path.isabs(folder) and not _is_working_folder(folder)
    ]


def _is_working_folder(folder: str) -> bool:
    """One that lightconv itself is installed in, as by `pip install --target`, does not count."""
    try:
        return os.path.samefile(folder, os.curdir) and not _INSTALLATION.samefile(folder)
    except OSError:
        return False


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


def _is_fault(status: int) -> bool:
    """Whether a process with this exit status crashed, and was not stopped by another."""
    if sys.platform == "win32":
        return status == _WINDOWS_ABORT or status in _WINDOWS_EXCEPTIONS
    return -status in [signal.Signals[name] for name in _FAULT_SIGNALS]


def _ending(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"


def _stopped(blob: Blob, status: int) -> SourceError:
    return SourceError(
        f"cannot read {blob.label}: the process that runs h5py {_ending(status)}. Another program "
        "stopped it, or the system did for lack of memory. Try again."
    )


def _out_of_memory(blob: Blob) -> SourceError:
    return SourceError(
        f"cannot read {blob.label}: h5py ran out of memory. Allow it more. If there is plenty, "
        "a size in the file is wrong: download or copy it again."
    )


def _needs_extra(blob: Blob) -> SourceError:
    return needs_extra(blob.label, "an HDF5 file", "h5py", "keras")


def _cannot_start(blob: Blob, why: str | None) -> SourceError:
    return SourceError(
        f"cannot read {blob.label}: h5py could not be started in {printable(sys.executable)} "
        f"({printable(why)}). Check that this Python can run `import h5py`."
    )
