"""What an HTTP server's responses mean. Each is checked against its request and against itself."""

from __future__ import annotations

import gzip
import html
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from urllib3 import BaseHTTPResponse

from lightconv.core.blob import CHUNK
from lightconv.core.limits import MiB
from lightconv.core.text import quote
from lightconv.storage.remote.server import (
    DENIED,
    Absent,
    Refused,
    Reply,
    Transient,
    Version,
    status_in_words,
)
from lightconv.storage.remote.session import Session, failures_in_words, release
from lightconv.storage.signatures import is_markup
from lightconv.storage.url import Url

_SAMPLE = 512
_LONGEST_LISTING = 8 * MiB
_SUCCESS = (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT)
_NOT_FOUND = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
_CONTENT_RANGE = re.compile(r"(?i)bytes[ =](\d{1,20})-(\d{1,20})/(?:(\d{1,20})|\*)")
_CONTENT_LENGTH = re.compile(r"\d{1,20}")
_NOT_TEXT = re.compile(rb"[\x00-\x08]")
_LINK = re.compile(r"""(?i)<a\s[^<>]*?href=["']([^"'<>]+)""")
_WEB_PAGE = (
    "answered with an HTML page, probably to ask for a login or to report an error. "
    "Use a direct link to the file, or download it first."
)
_CONTRADICTION = "the server's reply contradicts itself about its length. Download the file first."
_OTHER_BYTES = "the server sent other bytes than were asked for. Download the file first."


class HttpServer:
    """A file is read from where its first request was redirected to, since mirrors may differ."""

    def __init__(self, url: Url) -> None:
        self._session = Session(f"{url.scheme}://{url.host}", url.user)
        self._redirected: dict[str, str] = {}
        self._answers_head: bool | None = None

    def look(self, address: str) -> Version | Absent:
        if self._answers_head is not False and (seen := self._look_by_head(address)):
            return seen
        seen = self._look_by_get(address)
        if isinstance(seen, Version) and self._answers_head is None:
            self._answers_head = False
        return seen

    def entries(self, address: str) -> dict[str, bool]:
        """The links of a folder's page that lead to what is directly in that folder."""
        folder = urlsplit(address)
        with self._asking("GET", address) as (response, url):
            is_page = response.status == HTTPStatus.OK and _is_html(response)
            if not is_page or _path(url) != _path(address):
                return {}
            page = _start_of(response, _LONGEST_LISTING).decode("utf-8", "replace")
        entries = {}
        for link in _LINK.findall(page):
            try:
                target = urlsplit(urljoin(address, html.unescape(link)))
            except ValueError:
                continue
            path, home = unquote(target.path), unquote(folder.path)
            if target.netloc == folder.netloc and path.startswith(home):
                entries[path.removeprefix(home).removesuffix("/")] = path.endswith("/")
        return entries

    def get(self, address: str, span: range | None) -> Reply:
        response = self._get_again(address, span)
        if span and response.status in _SUCCESS and _encoding(response):
            release(response)  # A part of a compressed file is of no use.
            return self.get(address, None)
        try:
            return _reply(response, span)
        except Refused:
            release(response)
            raise

    def _look_by_head(self, address: str) -> Version | Absent | None:
        """What a HEAD shows beyond doubt. It spares a server without ranges sending the file."""
        with suppress(Transient), self._asking("HEAD", address) as (response, url):
            if response.status in _NOT_FOUND and self._answers_head:
                return _absent(response.status)
            if response.status != HTTPStatus.OK:
                return None
            self._answers_head = True
            version = _version(response)
            if version.size and not _is_html(response) and not _path(url).endswith("/"):
                self._redirected[address] = url
                return version
        return None

    def _look_by_get(self, address: str, span: range | None = range(_SAMPLE)) -> Version | Absent:
        with self._asking("GET", address, span) as (response, url):
            if span and _may_mistake_ranges(response):
                return self._look_by_get(address, None)
            is_folders_address = _path(url) == _path(address).removesuffix("/") + "/"
            if response.status not in _SUCCESS:
                return Absent() if is_folders_address else _absent(response.status)
            start = _start_of(response, _SAMPLE)
            if is_folders_address and not _NOT_TEXT.search(start):
                return Absent()  # A listing, in whatever notation, and no model.
            if _is_html(response) and is_markup(start):
                return Absent(f"The server {_WEB_PAGE}", is_web_page=True)
            self._redirected[address] = url
            return _version(response)

    def _get_again(self, address: str, span: range | None) -> BaseHTTPResponse:
        known_url = self._redirected.get(address, address)
        response, url = self._session.request("GET", known_url, span)
        if response.status not in _SUCCESS and known_url != address:  # Signed links expire.
            release(response)
            response, url = self._session.request("GET", address, span)
        self._redirected[address] = url
        return response

    @contextmanager
    def _asking(
        self, method: str, address: str, span: range | None = None
    ) -> Iterator[tuple[BaseHTTPResponse, str]]:
        response, url = self._session.request(method, address, span)
        try:
            yield response, url
        finally:
            release(response)


class _Part(NamedTuple):
    """What a Content-Range says."""

    span: range
    total: int | None


def _reply(response: BaseHTTPResponse, span: range | None) -> Reply:
    """Raises Refused unless the body is the whole file, or its bytes from the start of `span`."""
    if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        raise Refused("it changed while it was being read. Try again.")
    if response.status not in _SUCCESS:
        raise Refused(f"the server {_answered(response.status)}")
    part = _part(response)
    if part and span and part.span.start != span.start:
        raise Refused(_OTHER_BYTES)
    if part and not span and part.span != range(part.total or 0):
        raise Refused(_OTHER_BYTES)
    return Reply(
        version=_version(response),
        is_whole_file=not (part and span),
        chunks=_checked_chunks(response, part),
        close=partial(release, response),
    )


def _part(response: BaseHTTPResponse) -> _Part | None:
    """The part of the file that the body holds, or None for all of it."""
    content_range = response.headers.get("Content-Range")
    if content_range is None and response.status == HTTPStatus.OK:
        return None
    numbers = _CONTENT_RANGE.fullmatch((content_range or "").strip())
    if numbers is None:
        raise Refused(_OTHER_BYTES)
    first, last = int(numbers[1]), int(numbers[2])
    total = int(numbers[3]) if numbers[3] else None
    is_within_file = first <= last and (total is None or last < total)
    if not is_within_file or _content_length(response) not in (None, last + 1 - first):
        raise Refused(_CONTRADICTION)
    return _Part(range(first, last + 1), total)


def _checked_chunks(response: BaseHTTPResponse, part: _Part | None) -> Iterator[bytes]:
    """The body, which must be as long as announced, and no page in the file's place."""
    announced = _content_length(response)
    if part:
        announced = part.span.stop - part.span.start
    if _encoding(response):
        announced = None  # It counts the compressed bytes, and gzip has its own check.
    is_file_start = part is None or part.span.start == 0
    received = 0
    for chunk in _body(response):
        if is_file_start and not received and _is_html(response) and is_markup(chunk):
            raise Refused(f"the server {_WEB_PAGE}")
        received += len(chunk)
        if announced is not None and received > announced:
            raise Refused(_CONTRADICTION)
        yield chunk
    if announced is not None and received < announced:
        has_marked_end = "chunked" in response.headers.get("Transfer-Encoding", "")
        raise Refused(_CONTRADICTION) if has_marked_end else Transient("the connection was lost")


def _body(response: BaseHTTPResponse) -> Iterator[bytes]:
    """The body as its author wrote it. An object store may keep a file compressed."""
    encoding = _encoding(response)
    if encoding not in ("", "gzip", "x-gzip"):
        raise Refused(f"the server sends it encoded as {quote(encoding)}. Download it first.")
    # urllib3 would not notice that a gzip stream is cut short.
    file = gzip.GzipFile(fileobj=response) if encoding else response
    try:
        with failures_in_words():
            yield from iter(partial(file.read, CHUNK), b"")
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise Refused("the server sends it as gzip, which is damaged. Download it first.") from None


def _start_of(response: BaseHTTPResponse, length: int) -> bytes:
    """The first bytes of the body, to tell what it is."""
    with failures_in_words():
        return response.read(length, decode_content=True)


def _may_mistake_ranges(response: BaseHTTPResponse) -> bool:
    """Whether the answer to a request for a sample leaves the file's size in doubt."""
    if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        return True
    return response.status == HTTPStatus.OK and _content_length(response) == _SAMPLE


def _version(response: BaseHTTPResponse) -> Version:
    part = _part(response)
    size = part.total if part else _content_length(response)
    return Version(
        size=None if _encoding(response) else size,
        tag=response.headers.get("ETag", "").removeprefix("W/") or None,
        modified=response.headers.get("Last-Modified"),
    )


def _absent(status: int) -> Absent:
    """Raises Refused if the status speaks of the server, and not of the address."""
    if status // 100 != 4:
        raise Refused(f"the server {_answered(status)}")
    refusal = None if status in _NOT_FOUND else status
    return Absent(f"The server {_answered(status)}", refusal=refusal)


def _answered(status: int) -> str:
    advice = "Check the URL."
    if status in DENIED:
        advice = "Check the URL, and whether it needs a login or its signature has expired."
    return f"answered {status_in_words(status)}. {advice}"


def _content_length(response: BaseHTTPResponse) -> int | None:
    digits = _CONTENT_LENGTH.match(response.headers.get("Content-Length", ""))
    return int(digits[0]) if digits else None


def _encoding(response: BaseHTTPResponse) -> str:
    encoding = response.headers.get("Content-Encoding", "").strip().lower()
    return "" if encoding == "identity" else encoding


def _is_html(response: BaseHTTPResponse) -> bool:
    return response.headers.get("Content-Type", "").lower().startswith("text/html")


def _path(url: str) -> str:
    return unquote(urlsplit(url).path) or "/"
