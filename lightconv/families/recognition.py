"""Recognising a model family by its names, without loading any recipe."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from lightconv.core.catalog import Catalog
from lightconv.core.names import SHADOW_SUFFIX, VARIABLE_SUFFIX, without_suffix
from lightconv.core.spelling import flag, option, together
from lightconv.errors import SourceError
from lightconv.families.family import Family, families
from lightconv.recipes.pattern import Pattern


@dataclass(frozen=True)
class Relative:
    """A family that a checkpoint resembles, with the scopes in which it does; "" is the top."""

    family: str
    scopes: Sequence[str]

    def flags(self, prefix: str) -> str:
        """The flags that convert it in one of these scopes."""
        recipe = flag("recipe", self.family)
        return together(recipe, option(scope=prefix)) if prefix else recipe


def recognise(catalog: Catalog) -> list[str]:
    """The families that fit the checkpoint. `auto` applies the family if there is just one."""
    return [
        family.name
        for family, names in _candidates(catalog)
        if names.fit(family) and _is_confirmed(family, catalog)
    ]


def under_scopes(catalog: Catalog) -> list[Relative]:
    """The families that have all their marks under some scope other than the top level."""
    return _found(
        (family, names.scopes_that_fit(family) - {""}) for family, names in _candidates(catalog)
    )


def relatives(catalog: Catalog) -> list[Relative]:
    """The families that have all their marks under some scope, or else all their traits."""
    candidates = _candidates(catalog)
    marked = _found((family, names.scopes_that_fit(family)) for family, names in candidates)
    return marked or _found(
        (family, names.scopes_with(family.traits)) for family, names in candidates
    )


def _found(scopes_by_family: Iterable[tuple[Family, set[str]]]) -> list[Relative]:
    return [Relative(family.name, sorted(scopes)) for family, scopes in scopes_by_family if scopes]


def _candidates(catalog: Catalog) -> list[tuple[Family, _Names]]:
    """The families that such a file can be of, each with the names that its marks see."""
    if catalog.format == "tflite":
        return []  # Its converter transposes and folds the weights, whatever names it keeps.
    keys = _Names(catalog.tensors)
    # A TF2 key such as `variables/5` says nothing, but its variable's own name does.
    variables = _variable_names(catalog) if keys.mention(VARIABLE_SUFFIX) else []
    both = _Names([*catalog.tensors, *variables]) if variables else keys
    return [
        (family, both if family.object_based else keys)
        for family in families().values()
        if _is_file_of(family, catalog)
    ]


def _is_file_of(family: Family, catalog: Catalog) -> bool:
    if family.safetensors_formats and catalog.format == "safetensors":
        return catalog.metadata.get("format") in family.safetensors_formats
    return any(fnmatchcase(catalog.label, glob) for glob in family.file_globs)


def _variable_names(catalog: Catalog) -> list[str]:
    with suppress(SourceError):  # A damaged graph does not keep `raw` from converting.
        if graph := catalog.object_graph():
            return list(graph.full_names.values())
    return []


def _is_confirmed(family: Family, catalog: Catalog) -> bool:
    """Whether the family's own code, if it has any for this, agrees with its marks."""
    try:
        return "fits" not in family.code or family.call("fits", catalog)
    except SourceError:
        return True  # The recipe then reports the damaged file, which `raw` would hide.


class _Names:
    """A checkpoint's names as marks see them: a shadow counts as its variable."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)
        # One search of this text rules out most patterns, however many names there are.
        self._text = "\n".join(self._names)

    def mention(self, text: str) -> bool:
        return text in self._text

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

    def _possible(self, pattern: Pattern) -> list[str]:
        """The names that the pattern might match, without the suffixes that marks do not see."""
        if not all(map(self.mention, pattern.literals)):
            return []
        literal = pattern.longest_literal
        possible = [name for name in self._names if literal in name]
        return [without_suffix(name).removesuffix(SHADOW_SUFFIX) for name in possible]

    def _has(self, text: str) -> bool:
        pattern = Pattern(text)
        return pattern.any_in(self._possible(pattern), {})

    def _scopes_of(self, text: str) -> set[str]:
        if text.startswith("**"):  # It matches at any depth, so the family needs no scope.
            return {""} if self._has(text) else set()
        pattern = Pattern(f"**/{text}")
        found = set()
        for name in self._possible(Pattern(text)):
            # With a slash in front, the top level is a scope like any other.
            if captures := pattern.match(f"/{name}", {}):
                found.add(f"{captures[0]}/"[1:])
        return found
