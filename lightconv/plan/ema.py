"""Choosing between a checkpoint's variables and their exponential moving averages."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from lightconv.core.catalog import ObjectGraph
from lightconv.core.spelling import flag
from lightconv.core.tensor import Tensor
from lightconv.core.text import count, examples, quote
from lightconv.errors import PlanError
from lightconv.plan import averages

_STATISTICS = ("moving_mean", "moving_variance")


class Shadows:
    """A source's averages, which take their variables' names if they are `wanted`.

    Raises PlanError if they are wanted and there are none, or they do not pair off with the
    variables.
    """

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        label: str,
        wanted: bool,
        object_graph: Callable[[], ObjectGraph | None] = lambda: None,
    ) -> None:
        self._wanted = wanted
        self._tf1 = averages.tf1_shadows(tensors)
        self._keras = averages.keras_averages(tensors, object_graph)
        self._owners = {**self._tf1, **self._keras}
        self.are_alone = bool(self._tf1) and tensors.keys().isdisjoint(self._owners.values())
        self.tensors = tensors
        """By the names that filters and recipes see. Each keeps its stored name inside it."""
        self.replaced: list[str] = []
        """The variables that gave way to their shadows."""
        if wanted:
            self.tensors = self._with_shadows_in_place(tensors, label)
            self.replaced = [owner for owner in self._owners.values() if owner and owner in tensors]

    def _with_shadows_in_place(
        self, tensors: Mapping[str, Tensor], label: str
    ) -> dict[str, Tensor]:
        if not self._owners:
            raise PlanError(
                f"{label} has no ExponentialMovingAverage shadows, and shows no averages of a "
                f"Keras optimizer with use_ema=True. Leave out {flag('ema', True)}."
            )
        renamed = {name: tensor for name, tensor in tensors.items() if name not in self._owners}
        for shadow, owner in self._owners.items():
            if owner is None:
                raise PlanError(
                    f"{label} does not tell which variable {quote(shadow)} is the average of. "
                    f"Leave out {flag('ema', True)}, or call the optimizer's "
                    "finalize_variable_values() in Keras and save again."
                )
            if owner in renamed and renamed[owner].name != owner:
                raise PlanError(
                    f"{quote(owner)} has two shadows, {quote(renamed[owner].name)} and "
                    f"{quote(shadow)}. Leave out {flag('ema', True)}, and choose with a "
                    "recipe of your own."
                )
            renamed[owner] = _standing_in(tensors[shadow], tensors.get(owner))
        return renamed

    def unaveraged_weights(self, written: Iterable[str], state: Collection[str]) -> list[str]:
        """The written weights that lack a shadow, and so would mix two sets in one model."""
        if not self._wanted or self._keras:
            return []  # Keras averages all that its optimizer trains. The rest does not change.
        return [
            name
            for name in self._plain(written)
            if self.tensors[name].dtype.is_float
            and name not in state
            and not name.endswith(_STATISTICS)
        ]

    def notices(self, written: Collection[str]) -> Iterator[str]:
        """Say which of the two sets was written, if the source has shadows."""
        if not self._owners:
            return
        kind = "use_ema (EMA) shadow" if self._keras else "ExponentialMovingAverage (EMA) shadow"
        shadows = count(len(self._owners), kind)
        if self._wanted:
            yield f"Wrote the {shadows} in place of the plain variables."
            if plain := self._plain(written):
                yield f"These have no EMA shadow and keep their own values: {examples(plain)}."
        elif self.are_alone:
            yield (
                f"The source has only {shadows}. Pass {flag('ema', True)} to give them their "
                "variables' names."
            )
        else:
            why = "Published accuracies are usually the shadows'"
            if self._keras:
                why = "The two differ unless the model was saved after fit() had ended"
            yield (
                f"The source has {shadows}; wrote {self._which_set(written)}. {why}: "
                f"pass {flag('ema', True)} to write the shadows under their variables' names."
            )

    def _plain(self, written: Iterable[str]) -> list[str]:
        return [name for name in written if name not in self._owners]

    def _which_set(self, written: Collection[str]) -> str:
        if not any(shadow in written for shadow in self._owners):
            return "the plain variables, not the shadows"
        if any(owner in written for owner in self._owners.values()):
            return "both them and the plain variables"
        return "the shadows"


def _standing_in(shadow: Tensor, owner: Tensor | None) -> Tensor:
    """The shadow as a weight, with its variable's role and layer names."""
    if owner is None:
        return shadow
    return shadow._replace(role=owner.role, aliases=owner.aliases, state="")
