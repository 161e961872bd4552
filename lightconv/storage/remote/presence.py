"""Whether a server has a file. Not all say "not found", so each is asked for a made-up name too."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import PurePath
from typing import TypeVar

from lightconv.core.text import printable
from lightconv.errors import ServerFailure
from lightconv.storage.remote.server import Absent, Server, Version, with_retries
from lightconv.storage.url import Url
from lightconv.storage.waiting import interruptibly

Result = TypeVar("Result")

_MADE_UP_NAMES = ("lightconv-no-such-file", "lightconv-nor-one-of-this-name")
_SAMPLE = 256


class Presence:
    """What one server says of the paths below a URL's root. Each question is asked once.

    Every method raises ServerFailure if the server fails to answer.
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
