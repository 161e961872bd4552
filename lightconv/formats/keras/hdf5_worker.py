"""The program that runs h5py, in a process of its own; `hdf5_library.py` says why and starts it.

It imports nothing from lightconv and opens no file: it asks its parent for every byte. Both sides
send messages of one kind: a line of JSON, which gives the `length` of any bytes that follow it.
"""

from __future__ import annotations

import faulthandler
import io
import json
import os
import posixpath
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

_PROCESSOR_SECONDS = 5
_WALL_SECONDS = 60
_MEMORY = 2 << 30
_CACHE_SIZE = 1 << 20
_LARGEST_READ = 1 << 20
_READ_AHEAD = 16 << 10
_ATTRIBUTES = (
    "backend",
    "dtype",
    "keras_version",
    "layer_names",
    "model_config",
    "name",
    "weight_names",
)


def send(kind: str, data: bytes | memoryview = b"", **fields: object) -> None:
    header = json.dumps({"kind": kind, "length": len(data), **fields})
    answers.write(header.encode() + b"\n")
    answers.write(data)
    if kind != "entry":
        answers.flush()


def receive() -> tuple[dict[str, Any], bytes]:
    line = sys.stdin.buffer.readline()
    if not line:
        sys.exit()
    message = json.loads(line)
    return message, sys.stdin.buffer.read(message["length"])


class ProcessorWatchdog:
    """Ends this process if one step takes too long, even in the middle of C code."""

    def begin_step(self) -> None:
        signal.setitimer(signal.ITIMER_VIRTUAL, _PROCESSOR_SECONDS)

    def stop(self) -> None:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a wait on the parent, which may be on a slow disk or network."""
        yield


class ClockWatchdog(ProcessorWatchdog):
    """For Windows, which has no timer of processor time. Its last words reach the parent."""

    def begin_step(self) -> None:
        self._deadline = time.process_time() + _PROCESSOR_SECONDS
        self._wind()

    def stop(self) -> None:
        faulthandler.cancel_dump_traceback_later()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.stop()
        yield
        if time.process_time() > self._deadline:  # A loop that reads never lets the clock run out.
            os.abort()
        self._wind()

    def _wind(self) -> None:
        faulthandler.dump_traceback_later(_WALL_SECONDS, exit=True, file=answers.fileno())


class ParentFile(io.RawIOBase):
    """The file that the parent has open."""

    def __init__(self, size: int) -> None:
        self._size, self._position = size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        wanted = max(0, min(len(target), self._size - self._position))
        for start in range(0, wanted, _LARGEST_READ):
            count = min(_LARGEST_READ, wanted - start)
            with watchdog.paused():
                send("read", offset=self._position + start, count=count)
                target[start : start + count] = receive()[1]
        self._position += wanted
        return wanted


class OpenFile:
    def __init__(self, size: int) -> None:
        buffered = io.BufferedReader(ParentFile(size), _READ_AHEAD)
        self._file = h5py.File(buffered, "r", rdcc_nbytes=_CACHE_SIZE)
        # The metadata cache would otherwise grow with the number of chunks.
        cache = self._file.id.get_mdc_config()
        cache.set_initial_size = True
        cache.initial_size = cache.min_size = cache.max_size = _CACHE_SIZE
        self._file.id.set_mdc_config(cache)

    def close(self) -> None:
        self._file.close()

    def send_entries(self) -> None:
        """Describe every link. Only hard links are followed, and no group is entered twice."""
        first_paths: dict[tuple[int, int], str] = {}
        pending = [(self._file.id, b".", "")]
        while pending:
            watchdog.begin_step()
            parent, name, path = pending.pop()
            link = parent.links.get_info(name).type if path else h5py.h5l.TYPE_HARD
            if link == h5py.h5l.TYPE_SOFT:
                send("entry", path=path, type="link", target=_text(parent.links.get_val(name)))
                continue
            if link != h5py.h5l.TYPE_HARD:
                send("entry", path=path, type="outside", what="a link to another file")
                continue
            item = h5py.h5o.open(parent, name)
            first_path = first_paths.setdefault(h5py.h5g.get_objinfo(item).objno, path)
            if isinstance(item, h5py.h5d.DatasetID):
                send("entry", path=path, is_repeat=first_path != path, **_describe(item))
            elif first_path != path:
                send("entry", path=path, type="link", target=f"/{first_path}")
            elif isinstance(item, h5py.h5g.GroupID):
                attributes = _attributes(h5py.Group(item)) if h5py.h5a.get_num_attrs(item) else {}
                send("entry", path=path, type="group", attributes=attributes)
                members: list[bytes] = []
                item.links.iterate(members.append)
                for member in sorted(members, reverse=True):
                    pending.append((item, member, posixpath.join(path, _text(member))))

    def send_chunks(self, path: str) -> None:
        """Say where each chunk that was written lies."""
        dataset = self._dataset(path).id
        user_block = h5py.h5i.get_file_id(dataset).get_create_plist().get_userblock()
        base = user_block if user_block and _omits_user_block() else 0
        for index in range(dataset.get_num_chunks()):
            watchdog.begin_step()
            chunk = dataset.get_chunk_info(index)
            send(
                "entry",
                start=chunk.chunk_offset,
                offset=base + chunk.byte_offset,
                size=chunk.size,
                skipped_filters=chunk.filter_mask,
            )

    def send_values(self, path: str, start: list[int], shape: list[int]) -> None:
        dataset = self._dataset(path)
        values = numpy.zeros(shape, dataset.dtype)
        selected = dataset.id.get_space()
        if shape:
            selected.select_hyperslab(tuple(start), tuple(shape))
        memory = h5py.h5s.create_simple(tuple(shape))
        # An opaque type has a tag, and converts to no other.
        memory_type = dataset.id.get_type() if values.dtype.kind == "V" else None
        dataset.id.read(memory, selected, values, memory_type)
        send("values", values.reshape(-1).view("u1").data)

    def _dataset(self, path: str) -> Any:
        return h5py.Dataset(h5py.h5d.open(self._file.id, path.encode(errors="surrogateescape")))


def _describe(dataset: Any) -> dict[str, Any]:
    properties = dataset.get_create_plist()
    layout = properties.get_layout()
    if layout == h5py.h5d.VIRTUAL:
        return {"type": "outside", "what": "a virtual dataset"}
    if properties.get_external_count():
        return {"type": "outside", "what": "stored in another file"}
    shape, stored_type = dataset.shape, dataset.get_type()
    if shape is None:
        return {"type": "no numbers", "what": "a dataset without a shape"}
    if stored_type.get_class() == h5py.h5t.STRING:
        return {"type": "no numbers", "what": "text"}
    dtype = stored_type.dtype
    if dtype.kind not in "biufcV" or dtype.names or dtype.subdtype:
        return {"type": "other", "what": "a dataset of records, sequences or references"}

    is_opaque, is_chunked = dtype.kind == "V", layout == h5py.h5d.CHUNKED
    stored_size = dataset.get_storage_size()
    filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    return {
        "type": "dataset",
        "shape": shape,
        "numpy_type": dtype.str,
        "needs_conversion": not is_opaque
        and stored_type != h5py.h5t.py_create(dtype, logical=True),
        "declared_type": _attributes(h5py.Dataset(dataset)).get("dtype") if is_opaque else None,
        "offset": dataset.get_offset() if stored_size else None,
        "stored_size": stored_size,
        "chunk_shape": properties.get_chunk() if is_chunked else (),
        "chunks_written": dataset.get_num_chunks() if is_chunked else 0,
        "filters": filters,
        "absent_filters": [code for code in filters if not h5py.h5z.filter_avail(code)],
    }


def _omits_user_block() -> bool:
    """Whether this library counts a chunk's offset from the user block's end, as old ones do."""
    user_block = 1 << 16  # More than all the rest of this file.
    with h5py.File(io.BytesIO(), "w", userblock_size=user_block) as file:
        dataset = file.create_dataset("probe", data=[0], chunks=True)
        return bool(dataset.id.get_chunk_info(0).byte_offset < user_block)


def _attributes(item: Any) -> dict[str, str | list[str]]:
    """Those that Keras writes, as text. A long list is split into `NAME0`, `NAME1` and so on."""
    found: dict[str, str | list[str]] = {}
    for name in item.attrs:
        if isinstance(name, str) and name.rstrip("0123456789") in _ATTRIBUTES:
            value = item.attrs[name]
            is_list = isinstance(value, numpy.ndarray) and value.ndim == 1
            found[name] = [_text(text) for text in value] if is_list else _text(value)
    return found


def _text(value: object) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def _limit_resources() -> None:
    """A crash leaves no core file and opens no dialog, and a false size claims little memory."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.SetErrorMode(msvcrt.SEM_NOGPFAULTERRORBOX)
    else:
        import resource

        signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
        for limit, most in [(resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, _MEMORY)]:
            with suppress(ValueError, OSError):  # It is lower already, or this system lacks it.
                resource.setrlimit(limit, (most, most))


def _take_stdout() -> BinaryIO:
    """The pipe to the parent. Whatever is printed from now on goes to stderr."""
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    pipe.write(b"\n")  # Python's start-up may have printed half a line.
    return pipe


def serve() -> None:
    """Answer requests until the parent closes the pipe. The first one opens a file."""
    file = None
    while True:
        request, _ = receive()
        watchdog.begin_step()
        try:
            if request["kind"] == "open":
                if file:
                    file.close()
                file = OpenFile(request["size"])
            else:
                getattr(file, f"send_{request['kind']}")(**request["arguments"])
        except MemoryError:
            send("out of memory")
        except Exception as error:  # For damage, h5py raises nearly every built-in class.
            send("failed", reason=str(error.args[0] if error.args else type(error).__name__))
        else:
            send("done")
        watchdog.stop()


if __name__ == "__main__":
    answers = _take_stdout()
    watchdog = ClockWatchdog() if sys.platform == "win32" else ProcessorWatchdog()
    sys.path[:1] = receive()[0]["import_path"]  # In place of this file's folder.
    try:
        import h5py
        import numpy
    except Exception as error:
        send("started", failure=f"{type(error).__name__}: {error}")
    else:
        _limit_resources()
        send("started", failure=None)
        serve()
