"""The settings `include` and `exclude`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from lightconv.core.catalog import Unread
from lightconv.core.spelling import flag
from lightconv.core.tensor import Tensor
from lightconv.core.text import did_you_mean, quote
from lightconv.recipes.pattern import Glob

_MOST_HINTS = 20


class _Globs:
    """The values of one flag. Plain names are looked up, so a long list of them stays cheap."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts
        self._globs = {text: Glob(text) for text in texts if "*" in text or "?" in text}
        self._names = set(texts) - self._globs.keys()

    def match(self, name: str) -> bool:
        return name in self._names or any(glob.matches(name) for glob in self._globs.values())

    def may_match_below(self, prefix: str) -> bool:
        """Whether any of them could match a name that starts with `prefix`."""
        if any(name.startswith(prefix) for name in self._names):
            return True
        starts = [re.split(r"[*?]", text)[0] for text in self._globs]
        return any(start.startswith(prefix) or prefix.startswith(start) for start in starts)

    def idle(self, names: Collection[str]) -> list[str]:
        """Those that match none of `names`."""
        return [text for text in self.texts if not self._matches_any(text, names)]

    def add_layer_names(self, tensors: Mapping[str, Tensor]) -> None:
        """Let each glob that matches no key take the tensors whose other names it matches."""
        spare = _Globs(self.idle(tensors))
        if spare.texts:
            for key, tensor in tensors.items():
                if any(map(spare.match, _other_names(key, tensor))):
                    self._names.add(key)

    def _matches_any(self, text: str, names: Collection[str]) -> bool:
        glob = self._globs.get(text)
        return any(map(glob.matches, names)) if glob else text in names


class Filter:
    """Says which tensors the user wants, by their keys.

    A glob that matches any key selects by keys alone. Once `see_layer_names` has been called,
    one that matches none selects by layer names.
    """

    def __init__(self, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> None:
        self._include = _Globs(include)
        self._exclude = _Globs(exclude)
        # One text serves every tensor that is left out.
        self._not_included = f"filtered out by {flag('include')}"
        self._excluded = f"filtered out by {flag('exclude')}"
        self.has_globs = bool(include or exclude)
        self.other_names: list[str] = []
        """The layer names that `see_layer_names` found."""

    def needs_layer_names(self, keys: Collection[str]) -> bool:
        """Whether some glob matches no key. Only then is it worth calling `Catalog.describe`."""
        return bool(self._include.idle(keys) or self._exclude.idle(keys))

    def see_layer_names(self, tensors: Mapping[str, Tensor]) -> None:
        self._include.add_layer_names(tensors)
        self._exclude.add_layer_names(tensors)
        self.other_names = [name for item in tensors.items() for name in _other_names(*item)]

    def rejection(self, name: str) -> str | None:
        """Why `name` is left out, or None if it is not."""
        if self._exclude.texts and self._exclude.match(name):
            return self._excluded
        if self._include.texts and not self._include.match(name):
            return self._not_included
        return None

    def admits(self, name: str) -> bool:
        return self.rejection(name) is None

    def admitted(self, names: Iterable[str]) -> list[str]:
        return list(filter(self.admits, names) if self.has_globs else names)

    def wants(self, name: str, unread: Unread) -> bool:
        """Whether the user may be asking for any of these weights, whose names are unknown."""
        if unread.prefix is None:
            return self.admits(name)
        if self.excludes(name) or (unread.prefix and self.excludes(unread.prefix)):
            return False
        return self.admits(name) or self._include.may_match_below(unread.prefix)

    def excludes(self, name: str) -> bool:
        return self._exclude.match(name)

    def is_filtered_out(self, key: str, shown_as: str) -> bool:
        """For an absent tensor, which the user may exclude by the name that an error shows."""
        return not self.admits(key) or self.excludes(shown_as)

    def notices(self, names: Collection[str], waived: Collection[str] = ()) -> Iterator[str]:
        """One for each glob that did nothing. Excluding a required, absent tensor is something."""
        if self.other_names:
            names = dict.fromkeys([*names, *self.other_names])
        excludable = {*names, *waived} if waived else names
        idle = [("include", text) for text in self._include.idle(names)]
        idle += [("exclude", text) for text in self._exclude.idle(excludable)]
        for number, (keyword, text) in enumerate(idle):
            hint = did_you_mean(text, names) if number < _MOST_HINTS else ""
            hint = hint or " A glob must match the whole name."
            yield f"{flag(keyword)} {quote(text)} matches nothing.{hint}"


def _other_names(key: str, tensor: Tensor) -> tuple[str, ...]:
    """Its layer names, its name in the model, and its stored name if dequantizing gave another."""
    is_renamed = tensor.quantization is not None and tensor.quantization.name == key
    names = (*tensor.aliases, tensor.model_name, tensor.name if is_renamed else "")
    return tuple(filter(None, names))
