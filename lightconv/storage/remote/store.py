"""The files of one host or bucket, as a store."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from pathlib import PurePath

from lightconv.core.blob import HEAD_SIZE, Blob
from lightconv.core.text import printable, quote
from lightconv.errors import SourceError, UsageError
from lightconv.storage.remote.file import RemoteFile
from lightconv.storage.remote.server import Absent, Server, with_retries
from lightconv.storage.store import Scratch, Store
from lightconv.storage.url import Url

# fsspec knows more protocols, but some of them wrap others or follow references within a file.
_PACKAGES = {
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "s3": "s3fs",
    "hf": "huggingface_hub",
    "memory": "fsspec",
}
_NO_LISTING = "It does not list this folder, so the URL must name a file or prefix exactly."


class RemoteStore(Store):
    """Every address is made from the typed URL, so no file can lead to another host.

    The server is asked about each path once. A folder that it does not list seems to hold the
    files that were found in it by name.
    """

    def __init__(self, url: Url, scratch: Scratch) -> None:
        """Raises UsageError for a URL that is not read, and SourceError if a package is missing."""
        self._url = url
        self._server = _server_of(url)
        self._scratch = scratch
        self._files: dict[PurePath, RemoteFile | Absent] = {}
        self._listings: dict[PurePath, dict[str, bool]] = {}

    def is_file(self, path: PurePath) -> bool:
        if self._is_known_folder(path) or not path.is_relative_to(self._url.root):
            return False
        return isinstance(self._look(path), RemoteFile)

    def is_folder(self, path: PurePath) -> bool:
        if self._is_known_folder(path):
            return True
        return not self.is_file(path) and bool(self._listing(path))

    def children(self, folder: PurePath) -> list[PurePath]:
        if listing := self._listing(folder):
            return [folder / name for name in sorted(listing)]
        found = [path for path, file in self._files.items() if isinstance(file, RemoteFile)]
        return sorted(path for path in found if path.parent == folder)

    def files_in(self, folder: PurePath) -> list[PurePath]:
        """The listing is believed here, which spares a request for each file."""
        return [path for path in self.children(folder) if not self._is_known_folder(path)]

    def look_for(self, folder: PurePath, names: Iterable[str]) -> None:
        if not self._listing(folder):
            for name in names:
                self.is_file(folder / name)

    def size(self, path: PurePath) -> int:
        return self.blob(path).size

    def head(self, path: PurePath, length: int = HEAD_SIZE) -> bytes:
        return self.blob(path).head(length)

    def fetch(self, paths: Iterable[PurePath]) -> dict[PurePath, Blob]:
        files: dict[PurePath, Blob] = {}
        for path in paths:
            file = self._look(path)
            if isinstance(file, Absent):  # A listing can be out of date.
                raise SourceError(f"{printable(path)} is missing. {file.why}".strip())
            files[path] = file
        return files

    def why_absent(self, path: PurePath) -> str:
        file = self._look(path) if path.is_relative_to(self._url.root) else None
        if not isinstance(file, Absent):
            return ""
        if file.is_web_page:
            return file.why
        if self._listing(path):
            return ""
        if path == self._url.path and self._url.is_http and not self._listing(path.parent):
            return f"{file.why} {_NO_LISTING}".strip()
        return file.why

    def _look(self, path: PurePath) -> RemoteFile | Absent:
        if path not in self._files:
            address = self._url.address(path)
            seen = with_retries(partial(self._server.look, address), printable(path))
            if isinstance(seen, Absent):
                self._files[path] = seen
            else:
                self._files[path] = RemoteFile(
                    self._server, address, version=seen, label=path, scratch=self._scratch
                )
        return self._files[path]

    def _listing(self, folder: PurePath) -> dict[str, bool]:
        """The names in `folder`, each with whether it is a folder."""
        if not folder.is_relative_to(self._url.root):
            return {}
        if folder not in self._listings:
            address = self._url.address(folder, as_folder=True)
            entries = with_retries(partial(self._server.entries, address), printable(folder))
            self._listings[folder] = {
                name: is_folder
                for name, is_folder in entries.items()
                if name not in ("", ".", "..") and "/" not in name
            }
        return self._listings[folder]

    def _is_known_folder(self, path: PurePath) -> bool:
        """Whether the typed URL, or a listing that is at hand, shows that `path` is a folder."""
        if path == self._url.path and self._url.names_folder:
            return True
        if path == self._url.root and path != self._url.path:
            return True
        return self._listings.get(path.parent, {}).get(path.name, False)


def _server_of(url: Url) -> Server:
    if not url.is_http and url.scheme not in _PACKAGES:
        raise UsageError(
            f"a URL that begins with {quote(url.scheme + '://')} is not read. Pass a local path, "
            "or a URL that begins with https://, http://, gs://, s3:// or hf://."
        )
    if not url.is_http and "::" in str(url.path):
        raise UsageError(
            "a URL with '::' chains file systems, which is not done. Pass a plain one."
        )
    if not url.host and url.is_http:
        raise UsageError(f"the URL {quote(url.path)} names no host.")
    try:
        if url.is_http:
            from lightconv.storage.remote.http import HttpServer

            return HttpServer(url.host)
        from lightconv.storage.remote.bucket import Bucket

        return Bucket(url)
    except ImportError:
        package = f" {_PACKAGES[url.scheme]}" if url.scheme in _PACKAGES else ""
        raise SourceError(
            f"reading {printable(url.path)} needs the extra `remote`. "
            f"In lightconv's source folder, run: pip install '.[remote]'{package}"
        ) from None
