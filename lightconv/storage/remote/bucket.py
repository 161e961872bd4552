"""An object store, such as Google Cloud Storage or S3, through its fsspec file system."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import fsspec

from lightconv.core.text import printable
from lightconv.storage.remote.server import Absent, Dropped, Refused, Reply, Version
from lightconv.storage.url import Url

# Each file system has its own word for what changes with a file's content.
_TAG_KEYS = ("generation", "ETag", "etag", "blob_id", "mtime", "LastModified", "created")


class Bucket:
    """Addresses go to the file system as they are, so `*` and `[` in them are plain text."""

    def __init__(self, url: Url) -> None:
        """Raises ImportError if the package for the URL's scheme is not installed."""
        self._url = url
        self._files = fsspec.get_filesystem_class(url.scheme)()

    def look(self, address: str) -> Version | Absent:
        with self._reporting():
            try:
                self._files.invalidate_cache(address)
                details = self._files.info(address)
            except (FileNotFoundError, NotADirectoryError):
                return Absent()
            except PermissionError:
                return Absent("Access was denied. Check the URL and your credentials.")
        return _version(details) if details["type"] == "file" else Absent()

    def entries(self, address: str) -> dict[str, bool]:
        with self._reporting(), suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            folder = self._files._strip_protocol(address).strip("/")
            entries = {}
            for details in self._files.ls(address, detail=True):
                parent, _, name = details["name"].strip("/").rpartition("/")
                if parent == folder:
                    entries[name] = details["type"] == "directory"
            return entries
        return {}

    def get(self, address: str, start: int, end: int) -> Reply:
        with self._reporting():
            content = self._files.cat_file(address, start=start, end=end)
        # Asked afterwards, so that a change before or during the read shows.
        version = self.look(address)
        if isinstance(version, Absent):
            raise Refused("it was removed while it was being read.")
        return Reply(version=version, is_whole_file=False, chunks=iter([content]))

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each file system raises the classes of its own libraries.
            words = printable(self._url.without_secrets(f"{type(error).__name__}: {error}"))
            is_lasting = isinstance(error, FileNotFoundError | PermissionError)
            if isinstance(error, OSError) and not is_lasting:
                raise Dropped(words) from None
            raise Refused(f"{words}. Check the URL and your credentials.") from None


def _version(details: dict[str, Any]) -> Version:
    tag = next((str(details[key]) for key in _TAG_KEYS if details.get(key)), None)
    return Version(size=details["size"], tag=tag)
