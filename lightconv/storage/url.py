"""A URL, split into what messages may show and what only the server may see."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import PurePath, PurePosixPath
from urllib.parse import quote, unquote

from lightconv.errors import UsageError

# fsspec's `::` chains one file system to another, as in `simplecache::s3://bucket/key`.
_START = re.compile(r"\s*(?:\w+::)*[a-zA-Z][a-zA-Z0-9+]+://")
_PARTS = re.compile(
    r"(?P<scheme>.*?)://(?:(?P<user>[^/?#]*)@)?(?P<host>[^/?#]*)(?P<path>[^?#]*)"
    r"(?P<query>\?[^#]*)?(?P<fragment>#.*)?",
    re.DOTALL,
)
_HOST = re.compile(r"(?:\[[^\]]+\]|[^:]+)(?P<port>:\d{0,5})?")
_HUB_REPOSITORY = re.compile(
    r"(?:(?:models|datasets|spaces|kernels|buckets)/)?[^/]+/[^/@]+"
    r"(?:@refs/(?:pr|convert)/[^/]+|@[^/]+)?"
)
_SAFE_IN_PATH = "/%:@!$&'()*+,;="


def is_url(text: str) -> bool:
    return _START.match(text) is not None


class UrlPath(PurePosixPath):
    """A URL without its password and query, which the search can treat as any other path."""

    def __str__(self) -> str:
        return super().__str__().replace(":/", "://", 1)  # A path keeps only one of the slashes.


@dataclass(frozen=True)
class Url:
    """A URL as the user typed it."""

    scheme: str
    host: str
    segments: tuple[str, ...]
    """The parts of its path between slashes, spelt as typed."""
    user: str = field(repr=False)
    """`name:password`, or nothing."""
    query: str = field(repr=False)
    """With its question mark, or nothing."""

    @staticmethod
    def parse(text: str) -> Url:
        """Split a text for which `is_url` is true. Raises UsageError if its host is in doubt."""
        parts = _PARTS.fullmatch(text.strip())
        assert parts
        scheme = parts["scheme"].lower()
        path, query = parts["path"], parts["query"] or ""
        if scheme not in ("http", "https"):  # `#` is a letter like any other in a bucket.
            path, mark, query = f"{path}{query}{parts['fragment'] or ''}".partition("?")
            query = mark + query
        _require_clear_host(parts)
        return Url(
            scheme=scheme,
            host=parts["host"],
            segments=tuple(path.split("/")[1:]),
            user=parts["user"] or "",
            query=query,
        )

    @property
    def is_http(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def names_folder(self) -> bool:
        return not self.segments or self.segments[-1] == ""

    @property
    def root(self) -> UrlPath:
        """The path of the host, bucket or repository. Nothing outside it is asked for."""
        if self.scheme != "hf":
            return self._host_path
        repository = _HUB_REPOSITORY.match("/".join([self.host, *self.segments]))
        return UrlPath("hf:", repository[0]) if repository else self.path

    @property
    def path(self) -> UrlPath:
        return self._host_path.joinpath(*map(self._name, self.segments))

    def address(self, path: PurePath, *, as_folder: bool = False) -> str:
        """What to ask the server for, for a `path` at or below `root`.

        The host is always this URL's. As far as `path` follows this URL it is spelt as typed,
        since a signature covers the very text. Over HTTP, every file gets the query. None gets
        the password.
        """
        names = list(path.relative_to(self._host_path).parts)
        segments = []
        for segment in self.segments[:-1] if self.names_folder else self.segments:
            typed_names = list(PurePosixPath(self._name(segment)).parts)
            if not names or names[: len(typed_names)] != typed_names:
                break
            segments.append(quote(segment, _SAFE_IN_PATH) if self.is_http else segment)
            del names[: len(typed_names)]
        segments += [quote(name, errors="replace") if self.is_http else name for name in names]
        if as_folder or (path == self.path and self.names_folder):
            segments.append("")
        query = self.query if self.is_http or path == self.path else ""
        if self.is_http:
            query = quote(query, _SAFE_IN_PATH + "?[]")
        return f"{self.scheme}://{'/'.join([self.host, *segments])}{query}"

    @property
    def _host_path(self) -> UrlPath:
        return UrlPath(f"{self.scheme}:", self.host)

    def _name(self, segment: str) -> str:
        return unquote(segment).lstrip("/") if self.is_http else segment


def _require_clear_host(parts: re.Match[str]) -> None:
    """Raise UsageError if what reads as the host may be a piece of a password.

    A `/`, `?` or `#` ends the host, so in a password it leaves the `@` further on.
    """
    host = _HOST.fullmatch(parts["host"])
    # An address in a query's value is common, and so is `package@1.0` in a path.
    beyond_path = (parts["query"] or "").partition("=")[0] + (parts["fragment"] or "")
    if host is None:
        is_in_doubt = "@" in parts.string[parts.end("host") :]
    elif parts["user"] is not None:
        is_in_doubt = "@" in parts["path"] + beyond_path
    else:
        is_in_doubt = bool(host["port"]) and "@" in beyond_path
    if is_in_doubt:
        raise UsageError(
            "it is not clear where the URL's password ends. In a password, write / ? # and @ as "
            "%2F %3F %23 and %40, and after the host write @ as %40."
        )
    if host is None and parts["scheme"].lower() in ("http", "https"):
        raise UsageError("the URL names no host, or its port is not a number.")
