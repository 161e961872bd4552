"""The files of one host or bucket, as a store."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import PurePath

from lightconv.core.blob import HEAD_SIZE, Blob
from lightconv.core.text import printable, quote
from lightconv.errors import SourceError, UsageError
from lightconv.storage.remote.file import RemoteFile
from lightconv.storage.remote.presence import Presence
from lightconv.storage.remote.server import Absent, Server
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
_NO_LISTING = "The server does not list this folder, so the URL must name a file or prefix exactly."


class RemoteStore(Store):
    """Every address is made from the typed URL, so no file can lead to another host.

    A folder holds what the server lists in it, and the files that were found in it by name.
    """

    def __init__(self, url: Url, scratch: Scratch) -> None:
        """Raises UsageError for a URL that is not read, and SourceError if a package is missing."""
        self._url = url
        self._server = _server_of(url)
        self._presence = Presence(self._server, url)
        self._scratch = scratch
        self._files: dict[PurePath, RemoteFile | Absent] = {}
        self._found_in: dict[PurePath, list[PurePath]] = {}
        self._listings: dict[PurePath, dict[str, bool]] = {}

    def is_file(self, path: PurePath) -> bool:
        return isinstance(self._look(path), RemoteFile)

    def is_folder(self, path: PurePath) -> bool:
        if self._is_known_folder(path):
            return True
        if self.is_file(path):
            return False
        is_typed_as_one = path == self._url.path and self._url.names_folder
        return is_typed_as_one or bool(self._listing(path))

    def children(self, folder: PurePath) -> list[PurePath]:
        listed = [folder / name for name in self._listing(folder)]
        return sorted({*listed, *self._found_in.get(folder, [])})

    def files_in(self, folder: PurePath) -> list[PurePath]:
        """Those that are known by now. This asks for nothing."""
        listing = self._listings.get(folder, {})
        listed = [folder / name for name, is_folder in listing.items() if not is_folder]
        return sorted({*listed, *self._found_in.get(folder, [])})

    def known_children(self, folder: PurePath, names: Iterable[str]) -> list[PurePath]:
        for name in names:
            self._look(folder / name)
        return self.files_in(folder)

    def look_for(self, folder: PurePath, names: Iterable[str]) -> None:
        is_listed = bool(self._listing(folder))
        # A bucket's listing is whole, but a page of links may be someone's index.html.
        if (is_listed and not self._url.is_http) or not folder.is_relative_to(self._url.root):
            return
        for name in names:
            if not self.is_file(folder / name):
                self._presence.require_no_page(folder / name)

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
        file = self._look(path)
        if not isinstance(file, Absent) or not path.is_relative_to(self._url.root):
            return ""
        if self.is_folder(path):
            return self._why_empty(path)
        may_be_folder = path == self._url.path and self._url.is_http and not file.is_web_page
        if may_be_folder and not self._listing(path.parent):
            return f"{file.why} {_NO_LISTING}".strip()
        return file.why

    def _why_empty(self, folder: PurePath) -> str:
        """Why no model shows in `folder`, if the server may be the reason."""
        any_name = self._presence.of_made_up_name(folder)
        if isinstance(any_name, Absent) and (any_name.refusal or any_name.is_web_page):
            return any_name.why
        if self._listing(folder):
            return ""
        return _NO_LISTING if self._url.is_http else "Check the URL and your credentials."

    def _look(self, path: PurePath) -> RemoteFile | Absent:
        if self._is_known_folder(path) or not path.is_relative_to(self._url.root):
            return Absent()
        if path not in self._files:
            is_listed = path.name in self._listings.get(path.parent, {})
            seen = self._presence.of(path, is_listed=is_listed)
            if isinstance(seen, Absent):
                self._files[path] = seen
            else:
                address = self._url.address(path)
                self._files[path] = RemoteFile(
                    self._server, address, version=seen, label=path, scratch=self._scratch
                )
                self._found_in.setdefault(path.parent, []).append(path)
        return self._files[path]

    def _listing(self, folder: PurePath) -> dict[str, bool]:
        """The names in `folder`, each with whether it is a folder."""
        if not folder.is_relative_to(self._url.root):
            return {}
        if folder not in self._listings:
            self._listings[folder] = self._presence.entries(folder)
        return self._listings[folder]

    def _is_known_folder(self, path: PurePath) -> bool:
        """Whether the typed URL, or a listing that is at hand, shows that `path` is a folder."""
        if path == self._url.path and self._url.is_http:
            return False  # A server may give a file at any address, even one that ends with `/`.
        if path == self._url.root or (path == self._url.path and self._url.names_folder):
            return True
        return self._listings.get(path.parent, {}).get(path.name, False)


def _server_of(url: Url) -> Server:
    if url.is_http:
        from lightconv.storage.remote.http import HttpServer

        return HttpServer(url)
    if url.scheme not in _PACKAGES:
        raise UsageError(
            f"a URL that begins with {quote(url.scheme + '://')} is not read. Pass a local path, "
            "or a URL that begins with https://, http://, gs://, s3:// or hf://."
        )
    if "::" in str(url.path):
        raise UsageError(
            "a URL with '::' chains file systems, which is not done. Pass a plain one."
        )
    if url.user:
        raise UsageError(
            f"a URL that begins with {url.scheme}:// takes no name or password. "
            f"Give your credentials to {_PACKAGES[url.scheme]} in its own way."
        )
    try:
        from lightconv.storage.remote.bucket import Bucket

        return Bucket(url)
    except ImportError:
        raise SourceError(
            f"reading {printable(url.path)} needs the extra `remote`. "
            f"In lightconv's source folder, run: pip install '.[remote]' {_PACKAGES[url.scheme]}"
        ) from None
