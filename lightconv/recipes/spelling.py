"""The names by which rules know a checkpoint's tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from lightconv.core.names import VARIABLE_SUFFIX


class Spelling:
    """Translates between keys and the names that rules match.

    A name is the key without the chosen scope and TF2's suffix. Under `torch`, a tensor also goes
    by its layer's name, which stays the same when training moves its key.
    """

    def __init__(
        self,
        keys: Collection[str],
        *,
        strips_suffix: bool,
        scope: str,
        layer_names: Mapping[str, str],
    ) -> None:
        self.scope = scope
        self.layer_names = layer_names
        self._suffix = VARIABLE_SUFFIX if strips_suffix else ""
        self.usual_suffix = self._suffix if any(map(self.suffix, keys)) else ""
        inside = [key for key in keys if self.is_inside(key)]
        self.keys = {self.layer_name(key): key for key in inside if key in layer_names}
        """Each key inside the scope, by each of its names."""
        self.keys.update((self.name(key), key) for key in inside)
        self._outside = {self.name(key): key for key in keys if not self.is_inside(key)}

    def key_of(self, name: str) -> str | None:
        """The tensor of this name inside the scope, or else the one whose whole name it is."""
        return self.keys.get(name, self._outside.get(name))

    def is_inside(self, key: str) -> bool:
        return key.startswith(self.scope)

    def suffix(self, key: str) -> str:
        return self._suffix if key.endswith(self._suffix) else ""

    def name(self, key: str) -> str:
        return key.removeprefix(self.scope).removesuffix(self._suffix)

    def layer_name(self, key: str) -> str:
        """Its layer name, or its name if it has no other."""
        if key not in self.layer_names:
            return self.name(key)
        return self.layer_names[key].removeprefix(self.scope)
