"""What a remote store needs of a server, whatever its protocol, and how often it asks again."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

from lightconv.errors import SourceError

PAUSES = (0.25, 0.5, 1.0, 2.0)
"""The seconds to wait before each further attempt."""

Result = TypeVar("Result")


@dataclass(frozen=True)
class Version:
    """What tells a remote file from another that took its place."""

    size: int | None
    tag: str | None
    """An ETag, or else the time of the last change."""

    def contradicts(self, other: Version) -> bool:
        """Whether the two differ in something that both know."""
        sizes_differ = None not in (self.size, other.size) and self.size != other.size
        tags_differ = None not in (self.tag, other.tag) and self.tag != other.tag
        return sizes_differ or tags_differ


@dataclass(frozen=True)
class Absent:
    """There is no file at an address."""

    why: str = ""
    """A sentence for the user, if the server said more than that."""
    is_web_page: bool = False


@dataclass(frozen=True)
class Reply:
    """The answer to a request for a range of a file."""

    version: Version
    is_whole_file: bool
    """True if the server ignored the range."""
    chunks: Iterator[bytes]
    close: Callable[[], object] = lambda: None


class Refused(Exception):
    """The server will not give what was asked for. The message holds no secret."""


class Dropped(Refused):
    """A failure that may pass, such as a lost connection or a busy server."""


class Server(Protocol):
    """Each method, and each step through a reply's chunks, may raise Refused or Dropped."""

    def look(self, address: str) -> Version | Absent:
        """What is at `address`, learnt without fetching it."""

    def entries(self, address: str) -> dict[str, bool]:
        """The names in a folder, each with whether it is a folder; empty if it is not listed."""

    def get(self, address: str, start: int, end: int) -> Reply:
        """Ask for the bytes from `start` up to `end`."""


def with_retries(
    attempt: Callable[[], Result], label: object, progress: Callable[[], int] = lambda: 0
) -> Result:
    """Call `attempt` until it is not dropped. Raises SourceError, naming `label`, if it fails.

    The attempts are counted anew whenever `progress()` has grown.
    """
    failures = 0
    while True:
        before = progress()
        try:
            return attempt()
        except Dropped as failure:
            if progress() > before:
                failures = 0
                continue
            if failures == len(PAUSES):
                raise SourceError(
                    f"cannot read {label}: {failure}, in {failures + 1} attempts. "
                    "Check the URL and the connection, and try again."
                ) from None
            time.sleep(PAUSES[failures])
            failures += 1
        except Refused as failure:
            raise SourceError(f"cannot read {label}: {failure}") from None
