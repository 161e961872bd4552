"""An HTTP server, asked through fsspec's session.

fsspec's own methods are not used. They hide the status and the headers, which alone tell a range
from a whole file, from a sign-in page, and from a file that has changed.
"""

from __future__ import annotations

import asyncio
import html
import os
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.client import responses
from typing import Any, TypeVar
from urllib.parse import unquote, urljoin, urlsplit

import aiohttp
import fsspec
from fsspec.asyn import sync

from lightconv.core.limits import MiB
from lightconv.storage.remote.server import Absent, Dropped, Refused, Reply, Version

Result = TypeVar("Result")

_SECONDS_OF_SILENCE = 30
_LONGEST_LISTING = 8 * MiB
_BUSY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS, 500, 502, 503, 504)
_NOT_ALLOWED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_SUCCESS = (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT)
_LOOPBACK = re.compile(r"(?:localhost|127\.[\d.]+|\[::1\])(?::\d+)?")
_CONTENT_RANGE = re.compile(r"bytes (?P<start>\d{1,20})-\d+/(?:(?P<size>\d{1,20})|\*)")
_MARKUP = re.compile(rb"(?:\xef\xbb\xbf)?\s*<[!?a-zA-Z]")
_LINK = re.compile(r"""(?i)<a\s[^<>]*?href=["']([^"'<>]+)""")
_WEB_PAGE = (
    "The server answered with an HTML page, probably to ask for a login or to report an error. "
    "Use a direct link to the file, or download it first."
)


class HttpServer:
    """No message of aiohttp's is passed on, since they quote URLs with their queries."""

    def __init__(self, host: str) -> None:
        self._files = fsspec.filesystem(
            "http",
            encoded=True,
            client_kwargs={
                "trust_env": not _LOOPBACK.fullmatch(host),  # For HTTPS_PROXY and the like.
                "auto_decompress": False,
                "requote_redirect_url": False,
            },
        )

    def look(self, address: str) -> Version | Absent:
        with self._asking("HEAD", address) as response:
            if response.status == HTTPStatus.NOT_FOUND:
                return _absent(response)
            is_plain = response.status == HTTPStatus.OK and response.content_type != "text/html"
            if is_plain and response.content_length:
                return _version(response)
            # A signature may be good for GET alone, and a page is known only by its content.
            length = 512 if response.content_type == "text/html" else 1
        with self._asking("GET", address, f"bytes=0-{length - 1}") as response:
            if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return Version(size=0, tag=None)
            if response.status not in _SUCCESS:
                return _absent(response)
            if response.url.path == unquote(urlsplit(address).path) + "/":
                return Absent()  # A folder.
            if response.content_type == "text/html" and _MARKUP.match(self._start_of(response)):
                return Absent(_WEB_PAGE, is_web_page=True)
            return _version(response)

    def entries(self, address: str) -> dict[str, bool]:
        """The links of a folder's page that lead to what is directly in that folder."""
        folder = urlsplit(address)
        with self._asking("GET", address) as response:
            is_page = response.status == HTTPStatus.OK and response.content_type == "text/html"
            if not is_page or response.url.path != unquote(folder.path):
                return {}
            page = self._start_of(response, _LONGEST_LISTING).decode("utf-8", "replace")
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

    def get(self, address: str, start: int, end: int) -> Reply:
        response = self._request("GET", address, f"bytes={start}-{end - 1}")
        try:
            _require_file(response, start)
        except Refused:
            self._close(response)
            raise
        return Reply(
            version=_version(response),
            is_whole_file=response.status == HTTPStatus.OK,
            chunks=self._chunks(response),
            close=lambda: self._close(response),
        )

    @contextmanager
    def _asking(
        self, method: str, address: str, bytes_range: str = ""
    ) -> Iterator[aiohttp.ClientResponse]:
        response = self._request(method, address, bytes_range)
        try:
            yield response
        finally:
            self._close(response)

    def _request(self, method: str, address: str, bytes_range: str) -> aiohttp.ClientResponse:
        """The response, with its body unread. Raises Dropped if the server is busy."""
        # Positions count in the file as it is stored, so it must not be compressed on the way.
        headers = {**self._files.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
        if bytes_range:
            headers["Range"] = bytes_range
        timeout = aiohttp.ClientTimeout(
            sock_connect=_SECONDS_OF_SILENCE, sock_read=_SECONDS_OF_SILENCE
        )

        async def request() -> Any:
            session = await self._files.set_session()
            url = self._files.encode_url(address)
            return await session.request(
                method, url, headers=headers, timeout=timeout, read_bufsize=MiB // 2
            )

        response: aiohttp.ClientResponse = self._run(request)
        if response.status in _BUSY:
            self._close(response)
            raise Dropped(f"the server answered {_status(response)}")
        return response

    def _chunks(self, response: aiohttp.ClientResponse) -> Iterator[bytes]:
        while chunk := self._run(response.content.readany):
            yield chunk

    def _start_of(self, response: aiohttp.ClientResponse, length: int = 64) -> bytes:
        """At least `length` bytes of the body, if it has as many."""
        content = bytearray()
        for chunk in self._chunks(response):
            content += chunk
            if len(content) >= length:
                break
        return bytes(content)

    def _close(self, response: aiohttp.ClientResponse) -> None:
        """The connection is kept for the next request if the body was read to its end."""
        self._files.loop.call_soon_threadsafe(response.release)

    def _run(self, step: Callable[[], Awaitable[Result]]) -> Result:
        """Run `step` on fsspec's thread, and put any failure into words of our own."""

        async def guarded() -> Result:
            try:
                return await step()
            except (aiohttp.ClientError, asyncio.TimeoutError, OSError, ValueError) as error:
                raise _in_words(error) from None

        result: Result = sync(self._files.loop, guarded)
        return result


def _require_file(response: aiohttp.ClientResponse, start: int) -> None:
    """Raise Refused unless the body is the whole file, or its bytes from `start` on."""
    if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        raise Refused("it changed while it was being read. Try again.")
    if response.status not in _SUCCESS:
        raise Refused(_absent(response).why.replace("The server", "the server"))
    if response.status == HTTPStatus.PARTIAL_CONTENT:
        sent = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        if sent is None or int(sent["start"]) != start:
            raise Refused("the server sent other bytes than were asked for. Download it first.")


def _version(response: aiohttp.ClientResponse) -> Version:
    size = response.content_length
    if response.status == HTTPStatus.PARTIAL_CONTENT:
        sent = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        size = int(sent["size"]) if sent and sent["size"] else None
    etag = response.headers.get("ETag", "").removeprefix("W/")
    return Version(size=size, tag=etag or response.headers.get("Last-Modified"))


def _absent(response: aiohttp.ClientResponse) -> Absent:
    advice = "Check the URL."
    if response.status in _NOT_ALLOWED:
        advice = "Check the URL, and whether it needs a login or its signature has expired."
    return Absent(f"The server answered {_status(response)}. {advice}")


def _status(response: aiohttp.ClientResponse) -> str:
    """With the standard phrase, since the server's own might echo the query."""
    return f"{response.status} {responses.get(response.status, '')}".strip()


def _in_words(error: Exception) -> Refused:
    if isinstance(error, aiohttp.ClientSSLError):
        return Refused("the server's TLS certificate or handshake was not accepted.")
    if isinstance(error, aiohttp.TooManyRedirects):
        return Refused("the server redirects without end, as some do to ask for a login.")
    if isinstance(error, ValueError | aiohttp.RedirectClientError):
        return Refused("its URL, or one that the server redirects to, is no valid HTTP URL.")
    if isinstance(error, asyncio.TimeoutError):
        return Dropped(f"the server was silent for {_SECONDS_OF_SILENCE} seconds")
    if isinstance(error, aiohttp.ClientConnectorError):
        # The numbers of failed name lookups are negative.
        is_system_error = error.errno is not None and error.errno > 0
        reason = os.strerror(error.errno or 0) if is_system_error else "host not found"
        return Dropped(f"no connection could be made ({reason})")
    return Dropped("the connection was lost")
