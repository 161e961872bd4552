"""An object store or the Hugging Face Hub, through its fsspec file system."""

from __future__ import annotations

import errno
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import fsspec

from lightconv.core.text import printable
from lightconv.storage.remote.server import BUSY, DENIED, Absent, Refused, Reply, Transient, Version
from lightconv.storage.url import Url

# Each file system has its own word for what changes with a file's content.
_TAG_KEYS = ("generation", "ETag", "etag", "blob_id", "xet_hash", "mtime", "created")
_ADVICE = "Check the URL and your credentials."

# It logs each refusal with a traceback, which Python prints if the logger has no handler.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())


class Bucket:
    """Addresses go to the file system as they are, so `*` and `[` in them are plain text."""

    def __init__(self, url: Url) -> None:
        """Raises ImportError if the package for the URL's scheme is not installed."""
        self._url = url
        file_system = fsspec.get_filesystem_class(url.scheme)
        # An instance that fsspec has kept would answer from the listings of its day.
        self._files = file_system(skip_instance_cache=True)
        is_hub = url.scheme == "hf"
        # The Hub reads through a buffered file, which would fetch 5 MiB more than is asked for.
        self._read_options = {"cache_type": "none"} if is_hub else {}
        # A bucket denies absent names to those who may not list it. The Hub denies repositories.
        self._may_mean_absent = () if is_hub else DENIED

    def look(self, address: str) -> Version | Absent:
        details = self._details(self._files.info, address)
        if isinstance(details, Absent):
            return details
        if details["type"] != "file":
            return Absent()
        tag = next((str(details[key]) for key in _TAG_KEYS if details.get(key)), None)
        return Version(size=details["size"], tag=tag)

    def entries(self, address: str) -> dict[str, bool]:
        listing = self._details(self._files.ls, address, detail=True)
        if isinstance(listing, Absent):
            return {}
        folder = self._files._strip_protocol(address).strip("/")
        entries = {}
        for details in listing:
            parent, _, name = details["name"].strip("/").rpartition("/")
            if parent == folder:
                entries[name] = details["type"] == "directory"
        return entries

    def get(self, address: str, span: range | None) -> Reply:
        assert span, "a bucket tells the size of each file"
        with self._failures_in_words():
            content = self._files.cat_file(
                address, start=span.start, end=span.stop, **self._read_options
            )
            self._files.invalidate_cache(address)
        # Asked afterwards, so that a change before or during the read shows.
        version = self.look(address)
        if isinstance(version, Absent):
            raise Refused("it was removed while it was being read.")
        if len(content) != len(span) and span.stop <= (version.size or 0):
            raise Refused(
                "the store sent other bytes than were asked for, as it does for a file that it "
                "keeps compressed. Download it first."
            )
        return Reply(version=version, is_whole_file=False, chunks=iter([content]))

    def _details(self, ask: Callable[..., Any], address: str, **options: object) -> Any:
        """What `ask` returns for `address`, or Absent."""
        with self._failures_in_words():
            try:
                return ask(address, **options)
            except Exception as error:
                status = _status_of(error)
                if status == HTTPStatus.NOT_FOUND:
                    return Absent()
                if status in self._may_mean_absent:
                    return Absent(f"Access was denied. {_ADVICE}", refusal=status)
                raise

    @contextmanager
    def _failures_in_words(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each file system raises the classes of its own libraries.
            message = " ".join(str(error).replace(self._url.query, "").split())
            words = printable(f"{type(error).__name__}: {message}").removesuffix(".")
            status = _status_of(error)
            if status in BUSY or (status is None and isinstance(error, OSError)):
                raise Transient(words) from None
            raise Refused(f"{words}. {_ADVICE}") from None


def _status_of(error: Exception) -> int | None:
    """The HTTP status that a file system's error stands for, if it stands for one."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return HTTPStatus.NOT_FOUND
    if isinstance(error, PermissionError):  # s3fs
        return HTTPStatus.FORBIDDEN
    if isinstance(error, OSError) and error.errno == errno.EINVAL:  # s3fs
        return HTTPStatus.BAD_REQUEST
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):  # gcsfs
        return HTTPStatus.FORBIDDEN
    response = getattr(error, "response", None)  # huggingface_hub
    status = getattr(response, "status_code", None) or getattr(error, "code", None)  # gcsfs
    return status if isinstance(status, int) else None
