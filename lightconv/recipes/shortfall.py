"""Settling each absent tensor: it is supplied otherwise, waived, filled in, or missing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from lightconv.core import expression
from lightconv.core.layout import Shape
from lightconv.recipes.mapper import Missing, Output
from lightconv.recipes.model import Recipe, Rule
from lightconv.recipes.required import Absent
from lightconv.recipes.spelling import Spelling


class Selection(Protocol):
    """The user's filters."""

    def admits(self, name: str) -> bool: ...

    def excludes(self, name: str) -> bool: ...


class Shortfall:
    """Works out what follows from absent tensors, once the whole chain has written its `targets`.

    `written_shape` gives the shape of the source with a given key, or None if it is not written.
    """

    def __init__(
        self,
        *,
        recipe: Recipe,
        spelling: Spelling,
        selection: Selection,
        targets: Iterable[str],
        written_shape: Callable[[str], Shape | None],
    ) -> None:
        self._recipe = recipe
        self._spelling = spelling
        self._selection = selection
        self._written_shape = written_shape
        self.targets = set(targets)
        self.waived: list[str] = []
        """Absent tensors that would be missing, or filled in, but for a filter."""
        self.filling_rules: set[Rule] = set()

    def settle(self, absent: Absent, suffix: str | None) -> Iterator[Output | Missing]:
        """`suffix` is what follows the names of its siblings in their keys, if it has any."""
        if absent.target in self.targets:
            return  # Another rule supplies it.
        if absent.rule.match.text and self._waive(absent.name, suffix):
            return
        self.targets.add(absent.target)
        fill = absent.rule.fill
        if fill is None:
            yield self._missing(absent.name, "" if absent.rule.uses_torch else suffix, absent)
            return
        shape = fill.shape
        if shape is None:
            sibling = f"{absent.scope}{fill.like}"
            sibling_key = self._spelling.key_of(sibling)
            if sibling_key is not None:
                shape = self._written_shape(sibling_key)
            elif not self._waive(sibling, suffix):
                yield self._missing(sibling, suffix, absent)
        if shape is not None:
            self.filling_rules.add(absent.rule)
            constant = expression.fill(fill.value, fill.dtype, shape)
            yield Output(absent.target, constant, absent.rule.where)

    def _waive(self, name: str, suffix: str | None) -> bool:
        """Notes and says whether a filter does without `name`, as a key or as it is shown."""
        as_key = self._shown(name, None)
        as_shown = self._shown(name, suffix)
        if self._selection.admits(as_key) and not self._selection.excludes(as_shown):
            return False
        self.waived += {as_key, as_shown}
        return True

    def _missing(self, name: str, suffix: str | None, absent: Absent) -> Missing:
        rule = absent.demanded_by
        return Missing(self._shown(name, suffix), rule.where if self._recipe.owns(rule) else None)

    def _shown(self, name: str, suffix: str | None) -> str:
        spelling = self._spelling
        return spelling.scope + name + (spelling.usual_suffix if suffix is None else suffix)
