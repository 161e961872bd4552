"""Running a recipe's mappers in turn: its rules, its family's code, `torch`'s layers, `keep`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from lightconv.core.names import without_suffix
from lightconv.plan.filters import Filter
from lightconv.plan.ledger import Ledger
from lightconv.recipes.mapper import LayerMapper, Output, Weights
from lightconv.recipes.model import Recipe

if TYPE_CHECKING:
    from lightconv.recipes.rules import Rules


class Keep:
    """The mapper that writes every tensor as it is, under its key."""

    def __init__(self, weights: Weights, *, strips_suffix: bool, origin: str) -> None:
        self._weights = weights
        self._strips_suffix = strips_suffix
        self._origin = origin

    def map(self, left: Sequence[str]) -> Iterator[Output]:
        for key in left:
            name = without_suffix(key) if self._strips_suffix else key
            yield Output(name, self._weights.value(key), self._origin)


def run(recipe: Recipe, weights: Weights, selection: Filter) -> Ledger:
    """Decide on the tensors that `selection` admits. The others still count as present."""
    selected = selection.admitted(weights.tensors)
    layers = _layer_mapper(weights) if recipe.knows_layers else None

    # Leaving out the tensor that marks a variant must not change how the rest is converted. But
    # if the rest only fits without it, it was part of another model.
    attempt = _Chain(recipe, weights, layers, selection, selected).run
    ledger = attempt(steering=weights.tensors)
    if recipe.rules and len(selected) < len(weights.tensors) and ledger.count_faults():
        return min(ledger, attempt(steering=selected), key=Ledger.count_faults)
    return ledger


def _layer_mapper(weights: Weights) -> LayerMapper:
    from lightconv.torch.mapper import TorchMapper  # Most conversions need none of it.

    return TorchMapper(weights)


class _Chain:
    def __init__(
        self,
        recipe: Recipe,
        weights: Weights,
        layers: LayerMapper | None,
        selection: Filter,
        selected: Sequence[str],
    ) -> None:
        self._recipe = recipe
        self._weights = weights
        self._layers = layers
        self._selection = selection
        self._selected = selected

    def run(self, steering: Collection[str]) -> Ledger:
        """The rules' conditions and computed tables look at the `steering` keys."""
        recipe, weights = self._recipe, self._weights
        ledger = Ledger(weights.tensors, self._selected)
        rules = None
        if recipe.rules or weights.scope:
            rules = self._match_rules(steering)
            ledger.record(rules.map(ledger.left))
        renames = rules.renames() if rules else {}

        if recipe.mapper:
            # What a rule hands to `torch` is not for the family's code.
            left = [key for key in ledger.left if key not in renames]
            ledger.record(recipe.mapper(weights).map(left))
            ledger.waive_missing(self._selection.admits)
        if self._layers:
            left = [key for key in ledger.left if recipe.extends_torch or key in renames]
            asked = {key: renames[key] for key in left if key in renames}
            ledger.record(self._layers.map(left, asked))
        if recipe.keeps_unmatched:
            origin = recipe.name if recipe.is_builtin else "keep_unmatched"
            keep = Keep(weights, strips_suffix=recipe.drops_training_state, origin=origin)
            ledger.record(keep.map(ledger.left))

        # Code offers a constant in case it is lacking, so it gives way to a rule's.
        offered, ledger.constants = ledger.constants, []
        if rules:
            self._review(rules, ledger)
        if offered:
            written = {output.name for output in [*ledger.outputs, *ledger.constants]}
            ledger.constants += [output for output in offered if output.name not in written]
        return ledger

    def _match_rules(self, steering: Collection[str]) -> Rules:
        from lightconv.recipes.rules import Rules  # The general recipes have no rules.

        return Rules(
            self._recipe,
            self._weights,
            selected=self._selected,
            steering=steering,
            layer_names=self._layers.names if self._layers else {},
        )

    def _review(self, rules: Rules, ledger: Ledger) -> None:
        review = rules.review(
            targets=(output.name for output in ledger.outputs),
            used=ledger.used,
            left=ledger.left,
            selection=self._selection,
        )
        ledger.record(review.decisions)
        ledger.waived += review.waived
        ledger.idle_rules = review.idle_rules
