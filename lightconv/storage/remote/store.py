"""The files of one host or bucket, as a store."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import PurePath
from typing import TypeVar

from lightconv.core.blob import HEAD_SIZE, Blob
from lightconv.core.text import printable, quote
from lightconv.errors import ServerFailure, SourceError, UsageError
from lightconv.storage.remote.file import RemoteFile
from lightconv.storage.remote.server import Absent, Server, Version, with_retries
from lightconv.storage.store import Scratch, Store
from lightconv.storage.url import Url
from lightconv.storage.waiting import interruptibly

# fsspec knows more protocols, but some of them wrap others or follow references within a file.
_PACKAGES = {
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "s3": "s3fs",
    "hf": "huggingface_hub",
    "memory": "fsspec",
}
_NO_LISTING = "The server does not list this folder, so the URL must name a file or prefix exactly."

Result = TypeVar("Result")

_MADE_UP_NAMES = ("lightconv-no-such-file", "lightconv-nor-one-of-this-name")
_SAMPLE = 256


class RemoteStore(Store):
    """Every address is made from the typed URL, so no file can lead to another host.

    A folder holds what the server lists in it, and the files that were found in it by name.
    """

    def __init__(self, url: Url, scratch: Scratch) -> None:
        """Raises UsageError for a URL that is not read, and SourceError if a package is missing."""
        self._url = url
        self._server = _server_of(url)
        self._presence = _Presence(self._server, url)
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
        from lightconv.storage.remote.http import HttpServer  # urllib3 takes 30 ms.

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
        from lightconv.storage.remote.bucket import Bucket  # fsspec is an extra.

        return Bucket(url)
    except ImportError:
        raise SourceError(
            f"reading {printable(url.path)} needs the extra `remote`. "
            f"In lightconv's source folder, run: pip install '.[remote]' {_PACKAGES[url.scheme]}"
        ) from None


class _Presence:
    """What one server says of the paths below a URL's root. Each question is asked once.

    Not all servers say "not found", so each is asked for a made-up name too. Every method raises
    ServerFailure if the server fails to answer.
    """

    def __init__(self, server: Server, url: Url) -> None:
        self._server = server
        self._url = url
        self._answers: dict[PurePath, Version | Absent] = {}
        self._samples: dict[PurePath, bytes] = {}

    def of(self, path: PurePath, *, is_listed: bool = False) -> Version | Absent:
        """What is at `path`. Raises ServerFailure if a file may be there that is withheld."""
        answer = self._answer(path)
        if self._url.path.is_relative_to(path):  # The user learns it if this is no file.
            return answer
        if isinstance(answer, Version):
            is_guessed = self._url.is_http and not is_listed
            return Absent() if is_guessed and self._is_stand_in(path) else answer
        if answer.refusal and (is_listed or answer != self.of_made_up_name(path.parent)):
            raise _withheld(path, answer)
        return answer

    def require_no_page(self, file: PurePath) -> None:
        """Raise ServerFailure if a page comes in place of this file, but not of absent ones."""
        answer = self._answer(file)
        if not isinstance(answer, Absent) or not answer.is_web_page:
            return
        if answer != self.of_made_up_name(file.parent):
            raise _withheld(file, answer)

    def of_made_up_name(self, folder: PurePath) -> Version | Absent:
        return self._answer(folder / _MADE_UP_NAMES[0])

    def entries(self, folder: PurePath) -> dict[str, bool]:
        """The names that the server lists in `folder`, each with whether it is a folder."""
        entries = self._entries(folder)
        # The relative links of a page that is sent for any name would lead down without end.
        if entries and self._url.is_http and entries == self._entries(folder / _MADE_UP_NAMES[0]):
            return {}
        return entries

    def _entries(self, folder: PurePath) -> dict[str, bool]:
        address = self._url.address(folder, as_folder=True)
        entries = _ask(partial(self._server.entries, address), folder)
        return {
            name: is_folder
            for name, is_folder in entries.items()
            if name not in ("", ".", "..") and "/" not in name
        }

    def _answer(self, path: PurePath) -> Version | Absent:
        if path not in self._answers:
            self._answers[path] = _ask(partial(self._server.look, self._url.address(path)), path)
        return self._answers[path]

    def _is_stand_in(self, path: PurePath) -> bool:
        """Whether `path` gives just what any name gives, as where the query picks the file."""
        if isinstance(self.of_made_up_name(path.parent), Absent):
            return False
        stand_ins = {self._sample(path.parent / name) for name in _MADE_UP_NAMES}
        if len(stand_ins) > 1:
            raise ServerFailure(
                f"cannot tell whether {printable(path)} exists, since the server sends something "
                "for any name. Download the model first."
            )
        return self._sample(path) in stand_ins

    def _sample(self, path: PurePath) -> bytes:
        """A file's first bytes, without its name, which an error's text may repeat."""
        name = path.name.encode(errors="replace")

        def start() -> bytes:
            span = range(_SAMPLE + 4 * len(name))
            with closing(self._server.get(self._url.address(path), span)) as reply:
                return next(reply.chunks, b"")

        if path not in self._samples:
            answer = self._answer(path)
            is_empty = isinstance(answer, Absent) or answer.size == 0
            content = b"" if is_empty else _ask(start, path)
            self._samples[path] = content.replace(name, b"")[:_SAMPLE]
        return self._samples[path]


def _ask(question: Callable[[], Result], path: PurePath) -> Result:
    return with_retries(partial(interruptibly, question), printable(path))


def _withheld(path: PurePath, answer: Absent) -> ServerFailure:
    return ServerFailure(f"cannot read {printable(path)}, which may be the model's. {answer.why}")
