"""Sending HTTP requests through urllib3: by which proxy, with which headers, and how often.

No message of urllib3's is passed on, since they quote URLs with their queries.
"""

from __future__ import annotations

import json
import os
import re
import string
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote, urljoin

import urllib3
from urllib3 import BaseHTTPResponse, exceptions
from urllib3.util import Url, make_headers, parse_url

from lightconv.core.text import quote
from lightconv.errors import UsageError
from lightconv.storage.remote import server
from lightconv.storage.remote.server import BUSY, Refused, Transient, status_in_words
from lightconv.version import VERSION

_HEADERS_VARIABLE = "LIGHTCONV_HTTP_HEADERS"
_SECONDS_OF_SILENCE = 30
_LONGEST_RETRY_AFTER = 300
_MOST_REDIRECTS = 10
_POOL_SETTINGS: dict[str, Any] = {"maxsize": 64, "timeout": _SECONDS_OF_SILENCE}
_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|\[::1\]")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")


class Session:
    """Requests on behalf of one typed URL, whose host alone is sent the user's headers."""

    def __init__(self, home: str, user: str) -> None:
        """`user` is `name:password` as a URL spells it, or empty.

        Raises UsageError if the headers in the environment are not usable.
        """
        self._home = home
        self._private_headers = urllib3.HTTPHeaderDict(_users_headers())
        if user:
            self._private_headers.update(make_headers(basic_auth=_credentials(user)))
        self._proxies = urllib.request.getproxies()
        self._managers: dict[str | None, urllib3.PoolManager] = {}

    def request(
        self, method: str, url: str, span: range | None = None
    ) -> tuple[BaseHTTPResponse, str]:
        """The response, with its body unread, and the URL to which redirects led.

        A busy server is asked again. Raises Refused or Transient if no response comes.
        """
        # urllib3 would keep the first URL's proxy throughout, so each step is a request.
        for _ in range(_MOST_REDIRECTS + 1):
            with failures_in_words():
                response = self._send(method, url, span)
                location = response.get_redirect_location()
                if not location:
                    return response, url
                release(response)
                # A header is read as Latin-1, whatever bytes the server has left unescaped.
                url = urljoin(url, urllib.parse.quote(location, string.punctuation, "latin-1"))
        raise Refused("the server redirects without end, as some do to ask for a login.")

    def _send(self, method: str, url: str, span: range | None) -> BaseHTTPResponse:
        target = parse_url(url)
        headers = urllib3.HTTPHeaderDict({"User-Agent": f"lightconv/{VERSION}"})
        if _is_same_host(parse_url(self._home), target):
            headers.update(self._private_headers)
        # Positions count in the file as it is stored, so it must not be compressed on the way.
        headers["Accept-Encoding"] = "identity"
        headers.discard("Range")
        if span:
            headers["Range"] = f"bytes={span.start}-{span.stop - 1}"
        retries = _Retry(
            total=server.RETRIES,
            backoff_factor=server.FIRST_PAUSE,
            # Many a server fails every HEAD, and a GET follows then.
            status_forcelist=BUSY if method == "GET" else (),
            raise_on_status=False,
            # Lost connections are left to `with_retries`: urllib3 would log the query.
            connect=0,
            read=0,
            other=0,
        )
        response = self._manager_for(target).urlopen(
            method,
            url,
            headers=headers,
            retries=retries,
            redirect=False,
            preload_content=False,
            decode_content=False,
        )
        if method == "GET" and response.status in BUSY:
            release(response)
            raise Refused(
                f"the server answered {status_in_words(response.status)}, in "
                f"{server.RETRIES + 1} attempts. Try again later."
            )
        return response

    def _manager_for(self, target: Url) -> urllib3.PoolManager:
        proxy = self._proxies.get(target.scheme or "")
        if _LOOPBACK.fullmatch(target.host or ""):
            proxy = None
        if proxy and urllib.request.proxy_bypass(target.netloc or ""):
            proxy = None
        if proxy not in self._managers:
            self._managers[proxy] = _manager(proxy)
        return self._managers[proxy]


class _Retry(urllib3.Retry):
    def get_retry_after(self, response: BaseHTTPResponse) -> float | None:
        """The pause that the server asks for. Raises Refused if it would look like a hang."""
        with suppress(exceptions.InvalidHeader):
            seconds = super().get_retry_after(response)
            if seconds and seconds > _LONGEST_RETRY_AFTER:
                raise Refused(
                    f"the server answered {status_in_words(response.status)}, and asks for a "
                    f"pause of over {_LONGEST_RETRY_AFTER // 60} minutes. Try again later."
                )
            return seconds
        return None


def release(response: BaseHTTPResponse) -> None:
    """Be done with a response. Its connection is kept if at most a short body is left of it."""
    is_short = response.length_remaining is not None and response.length_remaining <= 4096
    # Some versions of urllib3 cannot drain what they have begun to decode.
    if is_short and "Content-Encoding" not in response.headers:
        response.drain_conn()
    else:
        response.close()
    response.release_conn()


@contextmanager
def failures_in_words() -> Iterator[None]:
    """Raise what urllib3 raises in the block as Refused or Transient."""
    try:
        yield
    except exceptions.MaxRetryError as error:
        raise _in_words(error.reason) from None
    except (exceptions.HTTPError, ValueError) as error:
        raise _in_words(error) from None


def _in_words(error: Exception | None) -> Refused:
    if isinstance(error, exceptions.ProxyError):
        return Transient("the proxy in HTTPS_PROXY or HTTP_PROXY did not pass the request on")
    if isinstance(error, exceptions.SSLError) and "CERTIFICATE" in str(error).upper():
        return Refused(
            "the server's TLS certificate was not accepted. If it comes from an authority of your "
            "own, name that one's file in SSL_CERT_FILE."
        )
    if isinstance(error, exceptions.SSLError):
        return Transient("the TLS connection failed")
    if isinstance(error, exceptions.InvalidHeader):
        return Refused("the server's reply gives several lengths. Download the file first.")
    if isinstance(error, ValueError):
        return Refused("its URL, a proxy's, or one that it redirects to is no valid HTTP URL.")
    if isinstance(error, exceptions.NameResolutionError):
        return Transient("no connection could be made (host not found)")
    if isinstance(error, exceptions.NewConnectionError):
        return Transient(
            f"no connection could be made ({getattr(error.__cause__, 'strerror', '')})"
        )
    if isinstance(error, exceptions.TimeoutError):
        return Transient(f"the server was silent for {_SECONDS_OF_SILENCE} seconds")
    return Transient("the connection was lost")


def _is_same_host(home: Url, target: Url) -> bool:
    """Another port is another server, but for the usual step from HTTP up to HTTPS."""
    if home.host != target.host:
        return False
    start, end = _scheme_and_port(home), _scheme_and_port(target)
    return start == end or (start, end) == (("http", 80), ("https", 443))


def _scheme_and_port(url: Url) -> tuple[str | None, int]:
    return url.scheme, url.port or (443 if url.scheme == "https" else 80)


def _manager(proxy: str | None) -> urllib3.PoolManager:
    if proxy is None:
        return urllib3.PoolManager(**_POOL_SETTINGS)
    url = parse_url(proxy if "://" in proxy else f"http://{proxy}")
    headers = make_headers(proxy_basic_auth=_credentials(url.auth)) if url.auth else None
    return urllib3.ProxyManager(url.url, proxy_headers=headers, **_POOL_SETTINGS)


def _credentials(user: str) -> str:
    """`name:password` as `make_headers` wants it, which encodes each character as one byte."""
    name, _, password = user.partition(":")
    return unquote(f"{name}:{password}".encode(), "latin-1")


def _users_headers() -> dict[str, str]:
    """Those in the environment. No message shows a value."""
    try:
        headers = json.loads(os.environ.get(_HEADERS_VARIABLE) or "{}")
    except ValueError:
        headers = None
    if not isinstance(headers, dict) or not all(map(_HEADER_NAME.fullmatch, headers)):
        raise UsageError(
            f"{_HEADERS_VARIABLE} must be a JSON object of headers, such as "
            '{"Authorization": "Bearer TOKEN"}.'
        )
    for name, value in headers.items():
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
            raise UsageError(
                f"in {_HEADERS_VARIABLE}, the value of {quote(name)} must be a line of ASCII text."
            )
    return headers
