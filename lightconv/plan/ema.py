"""Choosing between a checkpoint's variables and their exponential moving averages."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from lightconv.catalog import Tensor
from lightconv.errors import PlanError
from lightconv.recipes import training_state
from lightconv.text import count, examples, quote

_STATISTICS = ("moving_mean", "moving_variance")


class Shadows:
    def __init__(self, tensors: Mapping[str, Tensor], label: str, wanted: bool) -> None:
        self._owners = training_state.shadowed(tensors)
        self._wanted = wanted
        self.are_alone = bool(self._owners) and tensors.keys().isdisjoint(self._owners.values())
        self.tensors = tensors
        """By the names that filters and recipes see. Each keeps its stored name inside it."""
        self.replaced: list[str] = []
        if not wanted:
            return
        if not self._owners:
            raise PlanError(f"{label} has no ExponentialMovingAverage shadows. Leave out --ema.")
        renamed = {name: tensor for name, tensor in tensors.items() if name not in self._owners}
        for shadow, owner in self._owners.items():
            if owner in renamed and renamed[owner].name != owner:
                raise PlanError(
                    f"{quote(owner)} has two shadows, {quote(renamed[owner].name)} and "
                    f"{quote(shadow)}. Leave out --ema, and choose with a recipe of your own."
                )
            self.replaced += [owner] if owner in renamed else []
            renamed[owner] = tensors[shadow]
        self.tensors = renamed

    def unaveraged_weights(self, written: Iterable[str], state: Collection[str]) -> list[str]:
        """Those that would mix two sets of weights in one model."""
        return [
            name
            for name in self._plain(written)
            if self.tensors[name].dtype.is_float
            and name not in state
            and not name.endswith(_STATISTICS)
        ]

    def _plain(self, written: Iterable[str]) -> list[str]:
        return [name for name in written if name not in self._owners] if self._wanted else []

    def notices(self, written: Collection[str]) -> Iterator[str]:
        if not self._owners:
            return
        shadows = count(len(self._owners), "ExponentialMovingAverage (EMA) shadow")
        if self._wanted:
            yield f"Wrote the {shadows} in place of the plain variables."
            if plain := self._plain(written):
                yield f"These have no EMA shadow and keep their own values: {examples(plain)}."
        elif self.are_alone:
            yield f"The source has only {shadows}. Pass --ema to give them their variables' names."
        else:
            which = "the plain variables, not the shadows"
            if any(name in self._owners for name in written):
                both = any(owner in written for owner in self._owners.values())
                which = "both them and the plain variables" if both else "the shadows"
            yield (
                f"The source has {shadows}; wrote {which}. Published accuracies are usually "
                "the shadows': pass --ema to write them under their variables' names."
            )
