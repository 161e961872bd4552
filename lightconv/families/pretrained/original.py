"""The config that a model was trained with. Each key is used, refused, or named as left out."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lightconv.core.blob import Blob
from lightconv.core.spelling import option
from lightconv.core.text import MOST_LISTED, examples, quote
from lightconv.errors import PlanError
from lightconv.families.pretrained.facts import SINGLE_FILE, Facts
from lightconv.families.pretrained.model import Config
from lightconv.families.pretrained.shipped import read_json_object


class OriginalConfig:
    """The settings in a shipped config file, or none if there is no such file.

    It remembers which keys were read, for `report`.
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
        """Go on as if the file lacked these keys, which have no bearing on this model."""
        for key in keys:
            self._values.pop(key, None)
            self._unread.discard(key)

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
                f"right config beside it, or move this one away and use {option()}."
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

    def require(self, **usual: str | int | None) -> list[str]:
        """The values of keys that no tensor can tell, each from an option or else from the file.

        Raises PlanError if neither has one, since a wrong guess would load without a warning.
        The message offers the `usual` value of each key, where there is one.
        """
        values = {key: self.chosen(key, self.get(key)) for key in usual}
        unknown = [key for key, value in values.items() if value is None]
        if not unknown:
            return [str(value) for value in values.values()]
        if self._file:
            nor = f"nor does {self.label}"
        else:
            nor = f"and there is no {self._usual_name} beside the checkpoint"
        flags = option(**{key: usual[key] or "N" for key in unknown})
        advice = "if the model was trained as usual, or else its own values"
        if not all(usual[key] for key in unknown):
            advice = f"{advice}. No number is usual for N at this size"
        raise PlanError(
            f"config.json needs {', '.join(unknown)}, which the tensors do not tell, {nor}. "
            f"Pass {flags} {advice}.",
            {"options": unknown},
        )

    def chosen(self, key: str, shipped: object) -> str | None:
        """The option `key` if it is given, or else the `shipped` value, if there is one."""
        return self._facts.option(key) or (None if shipped is None else str(shipped))

    def chosen_or(self, key: str, released: str | int) -> str:
        """The option `key`, or else the file's value, or else the one that every release has."""
        return self.chosen(key, self.get(key)) or str(released)

    def carry(self, fixed: Mapping[str, float | bool | str]) -> Config:
        """The file's values for these keys. An absent one gets the original code's `fixed` one."""
        return {**fixed, **self.carry_if_set({key: type(value) for key, value in fixed.items()})}

    def carry_if_set(self, types: Mapping[str, type]) -> Config:
        """The file's values for those of these keys that it has."""
        present = [key for key in types if self.get(key) is not None]
        return {key: self._typed(key, types[key]) for key in present}

    def report(self) -> None:
        """Add a notice of the keys that were left out."""
        if self._unread:
            keys = examples(sorted(self._unread), MOST_LISTED)
            self._facts.notices.append(f"Left out of config.json, from {self.label}: {keys}.")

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
