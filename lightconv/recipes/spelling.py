"""The names by which rules know a checkpoint's tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from lightconv.core.names import VARIABLE_SUFFIX


class Spelling:
    """Translates between stored keys and the names that rules match.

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
        self._suffix = VARIABLE_SUFFIX if strips_suffix else ""
        self._layer_names = layer_names
        self.usual_suffix = self._suffix if any(map(self.suffix, keys)) else ""
        self.keys = {name: key for key, name in layer_names.items()}
        """Each key inside the scope, by each of its names."""
        self.keys.update((self.name(key), key) for key in keys if self.is_inside(key))

    def is_inside(self, key: str) -> bool:
        return key.startswith(self.scope)

    def suffix(self, key: str) -> str:
        return self._suffix if key.endswith(self._suffix) else ""

    def name(self, key: str) -> str:
        return key.removeprefix(self.scope).removesuffix(self._suffix)

    def names(self, key: str) -> list[str]:
        """Its name, and then its layer name if that is another."""
        name = self.name(key)
        layer_name = self._layer_names.get(key, name)
        return [name] if layer_name == name else [name, layer_name]
