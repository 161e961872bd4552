"""Running a recipe's mappers in turn: its rules, its family's code, `torch`'s layers, `keep`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from lightconv.core.names import without_suffix
from lightconv.core.tensor import Tensor
from lightconv.plan.filters import Filter
from lightconv.recipes import mapper
from lightconv.recipes.mapper import Decision, Output, Weights
from lightconv.recipes.model import Recipe

if TYPE_CHECKING:
    from lightconv.torch.mapper import TorchMapper

Kind = TypeVar("Kind", bound=Decision)


class Decisions:
    """What mappers decided on `tensors`, and which of the `selected` keys are still `left`."""

    def __init__(self, tensors: Mapping[str, Tensor], selected: Sequence[str]) -> None:
        self._tensors = tensors
        self.selected = selected
        self.left = selected
        self.outputs: list[Output] = []
        """Those that read a source."""
        self.used: dict[str, None] = {}
        """The stored names that they read."""
        self.constants: list[Output] = []
        self.dropped: dict[str, str] = {}
        """By key, with the reason. An output may read such a tensor all the same."""
        self.missing: dict[str, mapper.Missing] = {}
        self._others: dict[type, list[Any]] = defaultdict(list)
        self._faulty: set[str] = set()

    def of(self, kind: type[Kind]) -> list[Kind]:
        """Those of a kind that has no attribute of its own here, in the order made."""
        return self._others[kind]

    def record(self, decisions: Iterable[Decision]) -> None:
        """Note all that one mapper decides."""
        for decision in decisions:
            if isinstance(decision, Output):
                sources = decision.sources
                (self.outputs if sources else self.constants).append(decision)
                for name in sources:
                    self.used[name] = None
            elif isinstance(decision, mapper.Drop):
                self.dropped[decision.key] = decision.reason
            elif isinstance(decision, mapper.Missing):
                self.missing.setdefault(decision.name, decision)
            else:
                self._others[type(decision)].append(decision)
                if isinstance(decision, mapper.Refuse):
                    self._faulty.add(decision.key)
                elif isinstance(decision, mapper.Misfit | mapper.LacksOperands):
                    self._faulty.update(decision.keys)
        self.left = [key for key in self.left if not self._is_taken(key)]

    def waive_missing(self, is_wanted: Callable[[str], bool]) -> None:
        """Do without the missing tensors that the user has filtered out."""
        self._others[mapper.Waived] += [
            mapper.Waived(name) for name in self.missing if not is_wanted(name)
        ]
        self.missing = {name: lack for name, lack in self.missing.items() if is_wanted(name)}

    def unmatched(self) -> list[mapper.Unmatched]:
        """The tensors that are left, each with the first reason that a mapper gave."""
        remarks = {remark.key: remark for remark in reversed(self.of(mapper.Unmatched))}
        return [remarks.get(key) or mapper.Unmatched(key) for key in self.left]

    def count_faults(self) -> int:
        return len(self.left) + len(self._faulty) + len(self.missing)

    def has_matches(self) -> bool:
        """Whether any mapper had a use for any tensor."""
        return bool(self.outputs or self._faulty or self.of(mapper.Misfit))

    def _is_taken(self, key: str) -> bool:
        return self._tensors[key].name in self.used or key in self.dropped or key in self._faulty


def run(recipe: Recipe, weights: Weights, wanted: Filter) -> Decisions:
    """Decide on the tensors that are `wanted`. The others still count as present."""
    selected = wanted.admitted(weights.tensors)
    layers = None
    if recipe.knows_layers:
        from lightconv.torch.mapper import TorchMapper  # It would cost other recipes 10 ms.

        layers = TorchMapper(weights)

    # Leaving out the tensor that marks a variant must not change how the rest is converted. But
    # if the rest only fits without it, it was part of another model.
    attempt = partial(_attempt, recipe, weights, layers, wanted, selected)
    decisions = attempt(condition_keys=weights.tensors)
    if recipe.rules and len(selected) < len(weights.tensors) and decisions.count_faults():
        return min(decisions, attempt(condition_keys=selected), key=Decisions.count_faults)
    return decisions


def keep(weights: Weights, keys: Iterable[str], *, unwraps: bool, origin: str) -> Iterator[Output]:
    """Write each tensor as it is, under its key. `unwraps` removes what a checkpoint has added."""
    for key in keys:
        name = (weights.tensors[key].model_name or without_suffix(key)) if unwraps else key
        yield Output(name, weights.value(key), origin)


def _attempt(
    recipe: Recipe,
    weights: Weights,
    layers: TorchMapper | None,
    wanted: Filter,
    selected: Sequence[str],
    condition_keys: Collection[str],
) -> Decisions:
    """The rules' conditions and computed tables look at the `condition_keys`."""
    decisions = Decisions(weights.tensors, selected)
    rules = None
    if recipe.rules or weights.scope:
        from lightconv.recipes.rules import Rules  # It would cost the general recipes 3 ms.

        rules = Rules(
            recipe,
            weights,
            selected=selected,
            condition_keys=condition_keys,
            layer_names=layers.names if layers else {},
            is_filtered_out=wanted.is_filtered_out,
        )
        decisions.record(rules.map(decisions.left))
    renames = rules.renames() if rules else {}

    if recipe.mapper:
        # What a rule hands to `torch` is not for the family's code.
        left = [key for key in decisions.left if key not in renames]
        decisions.record(recipe.mapper(weights).map(left))
        decisions.waive_missing(wanted.admits)
    if layers:
        left = [key for key in decisions.left if recipe.extends_torch or key in renames]
        decisions.record(layers.map(left, {key: renames[key] for key in left if key in renames}))
    if recipe.keeps_unmatched:
        origin = recipe.name if recipe.is_builtin else "keep_unmatched"
        unwraps = recipe.drops_training_state
        decisions.record(keep(weights, decisions.left, unwraps=unwraps, origin=origin))

    # Code offers a constant in case it is lacking, so it gives way to a rule's.
    offered, decisions.constants = decisions.constants, []
    if rules:
        targets = {output.name for output in decisions.outputs}
        decisions.record(rules.review(targets=targets, used=decisions.used, left=decisions.left))
    if offered:
        written = {output.name for output in [*decisions.outputs, *decisions.constants]}
        decisions.constants += [output for output in offered if output.name not in written]
    return decisions
