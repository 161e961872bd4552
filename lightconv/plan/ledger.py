"""The decisions of a chain of mappers, sorted by kind."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from lightconv.core.tensor import Tensor
from lightconv.recipes.mapper import (
    Decision,
    Doubt,
    Drop,
    LacksOperands,
    Misfit,
    Missing,
    Notice,
    Output,
    Question,
    Refuse,
    Unmatched,
)

if TYPE_CHECKING:
    from lightconv.recipes.advice import IdleRule


class Ledger:
    """Records decisions on `tensors`, and knows which of the `selected` keys are still `left`."""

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
        self.refused: list[Refuse] = []
        self.misfits: list[Misfit] = []
        self.missing: dict[str, Missing] = {}
        self.lacking_operands: list[LacksOperands] = []
        self.questions: list[Question] = []
        self.doubts: list[Doubt] = []
        self.notices: list[str] = []
        self.waived: list[str] = []
        """Absent tensors that would be missing, or filled in, but for a filter."""
        self.idle_rules: Sequence[IdleRule] = ()
        self._remarks: dict[str, Unmatched] = {}
        self._faulty: set[str] = set()

    def record(self, decisions: Iterable[Decision]) -> None:
        """Note all that one mapper decides."""
        for decision in decisions:
            if isinstance(decision, Output):
                self._record_output(decision)
            else:
                self._record_other(decision)
        self.left = [key for key in self.left if not self._is_taken(key)]

    def waive_missing(self, is_wanted: Callable[[str], bool]) -> None:
        """Do without the missing tensors that the user has filtered out."""
        self.waived += [name for name in self.missing if not is_wanted(name)]
        self.missing = {name: lack for name, lack in self.missing.items() if is_wanted(name)}

    def unmatched(self) -> list[Unmatched]:
        """The tensors that are left, with any reason that a mapper gave."""
        return [self._remarks.get(key) or Unmatched(key) for key in self.left]

    def count_faults(self) -> int:
        return len(self.left) + len(self._faulty) + len(self.missing)

    def has_matches(self) -> bool:
        """Whether any mapper had a use for any tensor."""
        return bool(self.outputs or self._faulty or self.misfits)

    def _record_output(self, output: Output) -> None:
        sources = output.sources
        (self.outputs if sources else self.constants).append(output)
        for name in sources:
            self.used[name] = None

    def _record_other(self, decision: Decision) -> None:
        match decision:
            case Drop(key, reason):
                self.dropped[key] = reason
            case Refuse(key, _):
                self.refused.append(decision)
                self._faulty.add(key)
            case Misfit(keys, _):
                self.misfits.append(decision)
                self._faulty.update(keys)
            case LacksOperands(keys, _, _):
                self.lacking_operands.append(decision)
                self._faulty.update(keys)
            case Missing(name, _):
                self.missing.setdefault(name, decision)
            case Unmatched(key):
                self._remarks.setdefault(key, decision)
            case Question():
                self.questions.append(decision)
            case Doubt():
                self.doubts.append(decision)
            case Notice(text):
                self.notices.append(text)

    def _is_taken(self, key: str) -> bool:
        return self._tensors[key].name in self.used or key in self.dropped or key in self._faulty
