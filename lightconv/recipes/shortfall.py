"""Settling each absent tensor: it is supplied otherwise, waived, filled in, or missing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from lightconv.core.tensor import Tensor
from lightconv.recipes.model import Constant, Decision, Recipe, Rule
from lightconv.recipes.required import Absent
from lightconv.recipes.spelling import Spelling


class Selection(Protocol):
    """The user's filters."""

    def admits(self, name: str) -> bool: ...

    def excludes(self, name: str) -> bool: ...


@dataclass(frozen=True)
class Missing:
    """A tensor that the conversion cannot do without."""

    name: str
    own_rule: str | None
    """Where the user's recipe file asks for it, or None if a built-in recipe does."""


class Shortfall:
    """Gathers what follows from absent tensors, given the `decisions` on those that are there."""

    def __init__(
        self,
        recipe: Recipe,
        tensors: Mapping[str, Tensor],
        keys: Mapping[str, str],
        decisions: Mapping[str, Decision],
        selection: Selection,
    ) -> None:
        self._recipe, self._tensors, self._keys = recipe, tensors, keys
        self._decisions, self._selection = decisions, selection
        written = [decision for decision in decisions.values() if isinstance(decision, list)]
        self.targets = {write.target for writes in written for write in writes}
        self.constants: list[Constant] = []
        self.missing: dict[str, Missing] = {}
        self.waived: list[str] = []
        self.filling_rules: set[Rule] = set()

    def add(self, absent: Absent, spelling: Spelling, suffix: str | None) -> None:
        """`suffix` is what follows the names of its siblings in their keys, if it has any."""
        if absent.target in self.targets:
            return  # Another rule supplies it.
        fill = absent.rule.fill
        if absent.rule.match.text and self._waive(absent.name, spelling, suffix):
            return
        self.targets.add(absent.target)
        if fill is None:
            self._miss(_shown(absent.name, spelling, suffix), absent)
            return
        shape = fill.shape
        if shape is None:
            sibling = f"{absent.scope}{fill.like}"
            if sibling not in self._keys:
                if not self._waive(sibling, spelling, suffix):
                    self._miss(_shown(sibling, spelling, suffix), absent)
                return
            if not isinstance(self._decisions.get(self._keys[sibling]), list):
                return
            shape = self._tensors[self._keys[sibling]].shape
        self.filling_rules.add(absent.rule)
        self.constants.append(Constant(absent.target, fill.element, fill.dtype, shape))

    def _waive(self, name: str, spelling: Spelling, suffix: str | None) -> bool:
        """Notes and says whether a filter does without `name`, as a key or as it is shown."""
        as_key = _shown(name, spelling, None)
        as_shown = _shown(name, spelling, suffix)
        if self._selection.admits(as_key) and not self._selection.excludes(as_shown):
            return False
        self.waived += {as_key, as_shown}
        return True

    def _miss(self, name: str, absent: Absent) -> None:
        rule = absent.demanded_by
        own_rule = rule.where if self._recipe.owns(rule) else None
        self.missing.setdefault(name, Missing(name, own_rule))


def _shown(name: str, spelling: Spelling, suffix: str | None) -> str:
    return spelling.scope + name + (spelling.usual_suffix if suffix is None else suffix)
