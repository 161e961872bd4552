"""Showing a cause: the module is run again with one thing changed, and must then agree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor

from lightconv.comparing.differences import Allowance, Gap, worst
from lightconv.comparing.lockstep import Moment, Values
from lightconv.comparing.tape import Changes, Op, evaluate


@dataclass(frozen=True)
class Cause:
    sentence: str
    module: str = ""
    """The user's module to look at, if that is not the pair's own."""
    layer: str = ""
    """The same for the source."""
    ops: Sequence[Op] = ()
    """The steps that are to blame, if they lie between two pairs."""


@dataclass(frozen=True)
class Trial:
    """One pair, to be run from the values that are `given` on the module's side."""

    moment: Moment
    allowance: Allowance
    given: Values
    changes: Mapping[Op, Changes] = field(default_factory=dict)
    """Other arguments for ops of either side."""

    def changed(self, changes: Sequence[tuple[Op, Changes]]) -> Trial:
        merged = dict(self.changes)
        for op, arguments in changes:
            merged[op] = {**merged.get(op, {}), **arguments}
        return replace(self, changes=merged)

    def outputs(self) -> list[Tensor | None]:
        """The module's."""
        return evaluate(self.moment.module.layer.outputs, self.given, self.changes)

    def gap(self) -> Gap:
        """Between the outputs of the two layers."""
        source = self.moment.source
        expected = source.outputs
        if not self.changes.keys().isdisjoint(source.layer.ops):
            expected = evaluate(source.layer.outputs, source.given, self.changes)
        return worst(self.allowance.gaps(self.outputs(), expected))
