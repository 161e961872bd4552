"""Carrying out the rule that matched a tensor: its outputs, or why there can be none."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lightconv.core.expression import Expr, Unfit
from lightconv.recipes.mapper import LacksOperands, Misfit, Output, Weights
from lightconv.recipes.matching import Match
from lightconv.recipes.model import Target
from lightconv.recipes.operations import Operand, all_operands, apply_all
from lightconv.recipes.placeholders import Invalid, Tables


@dataclass(frozen=True, kw_only=True)
class Writer:
    """Turns matches into outputs, for the tensors of one source."""

    weights: Weights
    tables: Tables
    key_of: Callable[[str], str | None]
    """The key of the tensor that rules know by this name, if there is one."""

    def outputs(self, key: str, match: Match) -> Iterator[Output | Misfit | LacksOperands]:
        """One output for each of the rule's targets that can be made."""
        for target in match.rule.targets:
            try:
                yield from self._output(key, match, target)
            except Invalid as problem:
                yield Misfit((key,), f"{match.rule.where}: {problem}")

    def _output(
        self, key: str, match: Match, target: Target
    ) -> Iterator[Output | Misfit | LacksOperands]:
        where, last = match.rule.where, match.steps[-1]
        name = match.prefix(self.tables) + target.name.render(last.captures, self.tables)
        operand_keys: dict[Operand, str] = {}
        absent = []
        for operand in all_operands(target.operations):
            source = match.scope(last) + operand.name.render(last.captures, self.tables)
            operand_key = self.key_of(source)
            if operand_key is None:
                absent.append(source)
            else:
                operand_keys[operand] = operand_key
        involved = tuple(dict.fromkeys([key, *operand_keys.values()]))
        if absent:
            yield LacksOperands(involved, tuple(absent), where)
            return

        def lookup(operand: Operand) -> Expr:
            return self.weights.value(operand_keys[operand])

        try:
            value = apply_all(target.operations, self.weights.value(key), lookup)
        except Unfit as problem:
            yield Misfit(involved, f"{where}: {problem}")
        else:
            yield Output(name, value, where)
