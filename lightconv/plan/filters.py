"""`--include` and `--exclude`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from lightconv.recipes.globs import Glob
from lightconv.text import did_you_mean, quote


class Filter:
    def __init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        self._include, self._exclude = list(map(Glob, include)), list(map(Glob, exclude))

    def rejection(self, name: str) -> str | None:
        for glob in self._exclude:
            if glob.matches(name):
                return "filtered out by --exclude"
        if self._include and not any(glob.matches(name) for glob in self._include):
            return "filtered out by --include"
        return None

    def admits(self, name: str) -> bool:
        return self.rejection(name) is None

    def notices(self, names: Collection[str]) -> Iterator[str]:
        for flag, globs in (("--include", self._include), ("--exclude", self._exclude)):
            for glob in globs:
                if not any(map(glob.matches, names)):
                    hint = did_you_mean(glob.text, names) or " A glob must match the whole name."
                    yield f"{flag} {quote(glob.text)} matches nothing.{hint}"
