"""Recognising a model family by its names, without loading any recipe."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from lightconv.core.catalog import Catalog
from lightconv.core.names import SHADOW_SUFFIX, VARIABLE_SUFFIX, without_suffix
from lightconv.errors import SourceError
from lightconv.families.family import Family, families
from lightconv.recipes.pattern import Pattern


@dataclass(frozen=True)
class Relative:
    """A family that a checkpoint resembles, with the scopes in which it does; "" is the top."""

    family: str
    scopes: Sequence[str]


def recognise(names: Iterable[str]) -> list[str]:
    """The families that fit these names, and that `auto` applies."""
    stored = _Names(names)
    return [name for name, family in families().items() if family.auto and stored.fit(family)]


def suggest(catalog: Catalog) -> list[str]:
    """The families that fit the checkpoint, and that only `--recipe` applies."""
    stored = _Names(_keys_and_variable_names(catalog))
    later = [family for family in _possible_for(catalog) if not family.auto]
    return [family.name for family in later if stored.fit(family)]


def relatives(catalog: Catalog) -> list[Relative]:
    """The families that have all their marks under some scope, or else all their traits."""
    stored = _Names(_keys_and_variable_names(catalog))
    possible = _possible_for(catalog)
    marked = {family.name: stored.scopes_that_fit(family) for family in possible}
    if not any(marked.values()):
        marked = {family.name: stored.scopes_with(family.traits) for family in possible}
    return [Relative(name, sorted(scopes)) for name, scopes in marked.items() if scopes]


def _possible_for(catalog: Catalog) -> list[Family]:
    return [known for known in families().values() if fnmatchcase(catalog.label, known.file_glob)]


def _keys_and_variable_names(catalog: Catalog) -> list[str]:
    """A TF2 key such as `variables/5` says nothing, but its variable's own name does."""
    keys = list(catalog.tensors)
    if VARIABLE_SUFFIX not in "\n".join(keys):
        return keys
    with suppress(SourceError):  # A suggestion is no reason to refuse a damaged graph.
        if graph := catalog.object_graph():
            return [*keys, *graph.full_names.values()]
    return keys


class _Names:
    """A checkpoint's names as marks see them: a shadow counts as its variable."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)
        # One search of this text rules out most patterns, however many names there are.
        self._text = "\n".join(self._names)

    def fit(self, family: Family) -> bool:
        """Whether the family fits at the top level."""
        return all(map(self._has, family.marks)) and not any(map(self._has, family.without))

    def scopes_that_fit(self, family: Family) -> set[str]:
        """The scopes below which the family fits."""
        scopes = self.scopes_with(family.marks) if family.marks else {""}
        for text in family.without if scopes else ():
            scopes -= self._scopes_of(text)
        return scopes

    def scopes_with(self, patterns: Sequence[str]) -> set[str]:
        """The scopes below which each of the patterns matches a name. None, without patterns."""
        shared = self._scopes_of(patterns[0]) if patterns else set()
        for text in patterns[1:]:
            shared = shared and shared & self._scopes_of(text)
        return shared

    def _candidates(self, pattern: Pattern) -> list[str]:
        """The names that the pattern might match, without the suffixes that marks do not see."""
        if not all(literal in self._text for literal in pattern.literals):
            return []
        literal = pattern.longest_literal
        possible = [name for name in self._names if literal in name]
        return [without_suffix(name).removesuffix(SHADOW_SUFFIX) for name in possible]

    def _has(self, text: str) -> bool:
        pattern = Pattern(text)
        return pattern.any_in(self._candidates(pattern), {})

    def _scopes_of(self, text: str) -> set[str]:
        if text.startswith("**"):  # It matches at any depth, so the family needs no scope.
            return {""} if self._has(text) else set()
        pattern = Pattern(f"**/{text}")
        found = set()
        for name in self._candidates(Pattern(text)):
            # With a slash in front, the top level is a scope like any other.
            if captures := pattern.match(f"/{name}", {}):
                found.add(f"{captures[0]}/"[1:])
        return found
