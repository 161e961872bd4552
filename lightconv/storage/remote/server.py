"""What a remote store needs of a server, whatever its protocol, and how often it asks again."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import responses
from typing import Protocol, TypeVar

from lightconv.errors import ServerFailure
from lightconv.storage.waiting import interruptibly

RETRIES = 4
FIRST_PAUSE = 0.25
"""The seconds to wait before asking again. Each further pause is twice as long."""
BUSY = frozenset({408, 429, *range(500, 600)} - {501, 505})
"""The statuses of a failure that may pass."""
DENIED = (401, 403)

Result = TypeVar("Result")


@dataclass(frozen=True)
class Version:
    """What tells a remote file from another that took its place. Any part may be unknown."""

    size: int | None = None
    tag: str | None = None
    """An ETag, or whatever else changes with the content."""
    modified: str | None = None

    def contradicts(self, other: Version) -> bool:
        """Whether the two differ in something that both know."""
        if _differ(self.size, other.size):
            return True
        if self.tag and other.tag:  # The caches of a network may each have their own date.
            return self.tag != other.tag
        return _differ(self.modified, other.modified)

    def completed_by(self, other: Version) -> Version:
        return Version(
            size=other.size if self.size is None else self.size,
            tag=self.tag or other.tag,
            modified=self.modified or other.modified,
        )


def _differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other


@dataclass(frozen=True)
class Absent:
    """The server gives no file at an address."""

    why: str = ""
    """A sentence for the user, if the server said more than that."""
    refusal: int | None = None
    """The status, such as 403, of an answer that leaves open whether there is a file."""
    is_web_page: bool = False


@dataclass(frozen=True)
class Reply:
    """The answer to a request for a file's bytes. It may hold fewer or more than were asked for."""

    version: Version
    is_whole_file: bool
    """Otherwise it begins where it was asked to."""
    chunks: Iterator[bytes]
    """None is empty. They end quietly only if all that the reply announced has come."""
    close: Callable[[], object] = lambda: None


class Refused(Exception):
    """The server will not give what was asked for. The message is a clause without secrets."""


class Transient(Refused):
    """A failure that may pass, such as a lost connection."""


class Server(Protocol):
    """Each method, and each step through a reply's chunks, may raise Refused or Transient."""

    def look(self, address: str) -> Version | Absent:
        """What is at `address`, learnt without fetching it."""

    def entries(self, address: str) -> dict[str, bool]:
        """The names in a folder, each with whether it is a folder; empty if it is not listed."""

    def get(self, address: str, span: range | None) -> Reply:
        """Ask for these bytes of a file. With None, the reply is the whole file."""


def status_in_words(status: int) -> str:
    """With the standard phrase, since the server's own might echo the query."""
    return f"{status} {responses.get(status, '')}".strip()


class Attempts:
    """Counts the failures in a row of reading what `label` names."""

    def __init__(self, label: object) -> None:
        self._label = label
        self._failures = 0
        self._has_progressed = False

    def note_progress(self) -> None:
        self._failures = 0
        self._has_progressed = True

    @contextmanager
    def another(self) -> Iterator[None]:
        """On Transient, pause and end the block quietly. Raises ServerFailure to give up."""
        self._has_progressed = False
        try:
            yield
        except Transient as failure:
            if self._has_progressed:
                return
            if self._failures == RETRIES:
                raise ServerFailure(
                    f"cannot read {self._label}: {failure}, in {RETRIES + 1} attempts. "
                    "Check the URL and the connection, and try again."
                ) from None
            interruptibly(partial(time.sleep, FIRST_PAUSE * 2**self._failures))
            self._failures += 1
        except Refused as failure:
            raise ServerFailure(f"cannot read {self._label}: {failure}") from None


def with_retries(attempt: Callable[[], Result], label: object) -> Result:
    """Call `attempt` again while it raises Transient. Raises ServerFailure, naming `label`."""
    attempts = Attempts(label)
    while True:
        with attempts.another():
            return attempt()
