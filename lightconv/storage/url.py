"""A URL, split into what messages may show and what only the server may see."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import PurePath, PurePosixPath
from urllib.parse import quote, unquote

# fsspec's `::` chains one file system to another, as in `simplecache::s3://bucket/key`.
_START = re.compile(r"(?:\w+::)*[a-zA-Z][a-zA-Z0-9+]+://")
_PARTS = re.compile(
    r"(?P<scheme>.*?)://(?P<user>[^/?#]*@)?(?P<host>[^/?#]*)(?P<path>[^?]*)(?P<query>\?.*)?",
    re.DOTALL,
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
    """`name:password@`, or nothing."""
    query: str = field(repr=False)
    """With its question mark, or nothing."""

    @staticmethod
    def parse(text: str) -> Url:
        """Split a text for which `is_url` is true."""
        scheme = text.partition("://")[0].lower()
        if scheme in ("http", "https"):
            text = text.partition("#")[0]
        parts = _PARTS.fullmatch(text)
        assert parts
        return Url(
            scheme=scheme,
            host=parts["host"],
            segments=tuple(parts["path"].split("/")[1:]),
            user=parts["user"] or "",
            query=parts["query"] or "",
        )

    @property
    def is_http(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def names_folder(self) -> bool:
        return not self.segments or self.segments[-1] == ""

    @property
    def root(self) -> UrlPath:
        """The path of the host or bucket."""
        return UrlPath(f"{self.scheme}:", self.host)

    @property
    def path(self) -> UrlPath:
        return self.root.joinpath(*map(self._name, self.segments))

    def address(self, path: PurePath, *, as_folder: bool = False) -> str:
        """What to ask the server for, for a `path` at or below `root`.

        The host is always this URL's. As far as `path` follows this URL it is spelt as typed,
        since a signature covers the spelling. Over HTTP, every file gets the query.
        """
        names = list(path.relative_to(self.root).parts)
        segments = []
        for segment in self.segments[:-1] if self.names_folder else self.segments:
            typed_names = list(PurePosixPath(self._name(segment)).parts)
            if not names or names[: len(typed_names)] != typed_names:
                break
            segments.append(quote(segment, _SAFE_IN_PATH) if self.is_http else segment)
            del names[: len(typed_names)]
        segments += [quote(name, errors="replace") if self.is_http else name for name in names]
        if as_folder:
            segments.append("")
        query = self.query if self.is_http or path == self.path else ""
        if self.is_http:
            query = quote(query, _SAFE_IN_PATH + "?[]")
        return f"{self.scheme}://{self.user}{'/'.join([self.host, *segments])}{query}"

    def without_secrets(self, text: str) -> str:
        """`text`, such as a library's message, with no password or query left in it."""
        text = text.replace(self.user, "") if self.user else text
        return re.sub(r"\?\S+", "", text.replace(self.query, ""))

    def _name(self, segment: str) -> str:
        return unquote(segment).lstrip("/") if self.is_http else segment
