"""`--include` and `--exclude`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from lightconv.core.text import did_you_mean, quote
from lightconv.recipes.globs import Glob

_MOST_HINTS = 20


class _Globs:
    """The values of one flag. Plain names are looked up, so a long list of them stays cheap."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts
        self._globs = {text: Glob(text) for text in texts if "*" in text or "?" in text}
        self._names = set(texts) - self._globs.keys()

    def match(self, name: str) -> bool:
        return name in self._names or any(glob.matches(name) for glob in self._globs.values())

    def idle(self, names: Collection[str]) -> Iterator[str]:
        """Those that match none of `names`."""
        for text in self.texts:
            glob = self._globs.get(text)
            if not (any(map(glob.matches, names)) if glob else text in names):
                yield text


class Filter:
    """Says which tensors the user wants, by their keys."""

    def __init__(self, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> None:
        self._include = _Globs(include)
        self._exclude = _Globs(exclude)

    def rejection(self, name: str) -> str | None:
        """Why `name` is left out, or None if it is not."""
        if self._exclude.texts and self._exclude.match(name):
            return "filtered out by --exclude"
        if self._include.texts and not self._include.match(name):
            return "filtered out by --include"
        return None

    def admits(self, name: str) -> bool:
        return self.rejection(name) is None

    def excludes(self, name: str) -> bool:
        return self._exclude.match(name)

    def notices(self, names: Collection[str], waived: Collection[str] = ()) -> Iterator[str]:
        """One for each glob that did nothing. Excluding a required, absent tensor is something."""
        excludable = {*names, *waived} if waived else names
        idle = [("--include", text) for text in self._include.idle(names)]
        idle += [("--exclude", text) for text in self._exclude.idle(excludable)]
        for number, (flag, text) in enumerate(idle):
            hint = did_you_mean(text, names) if number < _MOST_HINTS else ""
            hint = hint or " A glob must match the whole name."
            yield f"{flag} {quote(text)} matches nothing.{hint}"
