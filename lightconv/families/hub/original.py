"""The config that a model was trained with. Each key is used, refused, or named as left out."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lightconv.core.blob import Blob
from lightconv.core.text import MOST_LISTED, examples, quote
from lightconv.errors import PlanError
from lightconv.families.hub.facts import SINGLE_FILE, Facts
from lightconv.families.hub.model import Config
from lightconv.families.hub.shipped import read_json_object


class OriginalConfig:
    """The settings in a shipped config file, or none if there is no such file.

    It remembers which keys were read and which defaults were assumed, for `report`.
    """

    def __init__(
        self,
        facts: Facts,
        *globs: str,
        unless: Sequence[str] = (),
        read: Callable[[Blob], Config] = read_json_object,
    ) -> None:
        """Read the file that matches `globs`, of which the first is its usual name."""
        self._facts = facts
        self._usual_name = globs[0]
        self._file = facts.file(*globs, unless=unless)
        self._values = read(self._file) if self._file else {}
        self._unread = set(self._values)
        self._ignored: set[str] = set()
        self._assumed: Config = {}

    @property
    def label(self) -> str:
        """What messages call the file."""
        return self._file.label if self._file else self._usual_name

    @property
    def is_shipped(self) -> bool:
        return self._file is not None

    def get(self, key: str) -> Any:
        """The value of `key`, or None. The key then counts as used."""
        self._unread.discard(key)
        return self._values.get(key)

    def leave_out(self, *keys: str) -> None:
        """Count these keys as unused again, so that the report names them."""
        self._unread.update(keys)

    def ignore(self, *keys: str) -> None:
        """Go on as if the file lacked these keys. The report names those that it has."""
        for key in keys:
            if self._values.pop(key, None) is not None:
                self._ignored.add(key)

    def require_sizes(self, sizes: Mapping[str, int]) -> None:
        """Raise PlanError if the file contradicts these sizes, which the tensors have."""
        wrong = [
            f"{key} is {quote(self.get(key))} there and {size} in the tensors"
            for key, size in sizes.items()
            if self.get(key) not in (size, None)
        ]
        if wrong:
            raise PlanError(
                f"{self.label} contradicts the checkpoint: {'; '.join(wrong)}. Put the "
                "right config beside it, or move this one away and use --option."
            )

    def require_supported(self, supported: Mapping[str, object]) -> None:
        """Raise PlanError if a key has any value but the only one that transformers computes."""
        for key, value in supported.items():
            if self.get(key) not in (value, None):
                raise self.unsupported(key)

    def unsupported(self, key: str) -> PlanError:
        """The error for a setting that would make transformers compute something else."""
        return PlanError(
            f"{self.label} sets {key} to {quote(self.get(key))}, which this model in transformers "
            "cannot do: the folder would load, and give wrong results. For a model class of your "
            f"own, {SINGLE_FILE}."
        )

    def require(self, *keys: str) -> list[str]:
        """The values of keys that no tensor can tell, each from an option or else from the file.

        Raises PlanError if neither has one, since a wrong guess would load without a warning.
        """
        values = {key: self.chosen(key, self.get(key)) for key in keys}
        unknown = [key for key, value in values.items() if value is None]
        if not unknown:
            return [str(value) for value in values.values()]
        if self._file:
            nor = f"nor does {self.label}"
        else:
            nor = f"and there is no {self._usual_name} beside the checkpoint"
        flags = " ".join(f"--option {key}=..." for key in unknown)
        raise PlanError(
            f"config.json needs {' and '.join(unknown)}, which the tensors do not tell, {nor}. "
            f"Pass {flags}."
        )

    def chosen(self, key: str, shipped: object) -> str | None:
        """The option `key` if it is given, or else the `shipped` value, if there is one."""
        option = self._facts.option(key)
        if shipped is None:
            return option
        if option and option != str(shipped):
            self._facts.notices.append(
                f"--option {key} overrides {quote(shipped)} in {self.label}."
            )
        return option or str(shipped)

    def chosen_or_usual(self, key: str, usual: str | int) -> str:
        """The option `key`, or else the file's value, or else `usual`, which is reported."""
        return self.chosen(key, self.get(key)) or str(self.assume(key, usual))

    def carry(self, defaults: Mapping[str, float | bool | str]) -> Config:
        """The file's values for these keys. An absent key gets its default, which is reported."""
        carried = {}
        for key, default in defaults.items():
            if self.get(key) is None:
                carried[key] = self.assume(key, default)
            else:
                carried[key] = self._typed(key, type(default))
        return carried

    def carry_if_set(self, types: Mapping[str, type]) -> Config:
        """The file's values for those of these keys that it has."""
        present = [key for key in types if self.get(key) is not None]
        return {key: self._typed(key, types[key]) for key in present}

    def assume(self, key: str, default: Any) -> Any:
        """Return `default`, and note for the report that nothing confirmed it."""
        self._assumed[key] = default
        return default

    def report(self) -> None:
        """Add notices of the keys that were left out and of the defaults that were assumed."""
        if left_out := self._unread | self._ignored:
            keys = examples(sorted(left_out), MOST_LISTED)
            self._facts.notices.append(f"Left out of config.json, from {self.label}: {keys}.")
        if self._assumed:
            settings = [f"{key}={json.dumps(value)}" for key, value in self._assumed.items()]
            self._facts.notices.append(
                f"Assumed the usual {', '.join(settings)}. If this model was trained otherwise, "
                "correct config.json."
            )

    def _typed(self, key: str, wanted: type) -> object:
        value = self.get(key)
        if wanted is float and type(value) in (int, float, str):
            # Configs that were written from YAML or from flags hold numbers as text.
            try:
                value = float(value)
            except (ValueError, OverflowError):
                value = math.nan
        is_not_finite = isinstance(value, float) and not math.isfinite(value)
        if type(value) is not wanted or is_not_finite:
            raise PlanError(
                f"{self.label} sets {key} to {quote(self.get(key))}, which is not a valid "
                f"{wanted.__name__}. Correct it."
            )
        return value
