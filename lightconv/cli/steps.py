"""A dry run's outputs as rows. In a long plan, those that differ only in their numbers share one.

layers.{0..11}.weight  float32  [8, 4]  <- layer_{1..12}/kernel [4, 8]  permute [1, 0]
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lightconv.core.folding import fold, natural_key, split_numbers

if TYPE_CHECKING:
    from lightconv import Report, Step, Written

_LONGEST_UNFOLDED = 100

Row = tuple[str, ...]


@dataclass(frozen=True)
class _Line:
    tensor: Written
    step: Step

    @property
    def names(self) -> list[str]:
        """The target, and then each source's stored name and its layer name, if it has one."""
        names = [self.tensor.target]
        for source in self.step.inputs:
            names += [source.name, *source.aliases[:1]]
        return names

    @property
    def kind(self) -> Hashable:
        """All that the line says, but for the numbers in its names."""
        return self.row(["0".join(split_numbers(name)[0]) for name in self.names])

    def row(self, names: Sequence[str]) -> Row:
        """The cells, with `names` in place of its own."""
        target, *rest = names
        sources = []
        for source in self.step.inputs:
            name = rest.pop(0)
            layer_name = f" ({rest.pop(0)})" if source.aliases else ""
            sources.append(f"{name}{layer_name} {list(source.shape)}")
        return (
            target,
            self.tensor.dtype,
            str(list(self.tensor.shape)),
            f"<- {', '.join(sources) or 'constant'}",
            ", ".join(self.step.operations) or "as stored",
            f"({self.step.rule})" if self.step.rule else "",
        )


def step_rows(report: Report) -> Iterator[Row]:
    """Yield each output with its sources, its operations and its rule, in natural order."""
    lines = [_Line(tensor, step) for tensor, step in zip(report.tensors, report.steps, strict=True)]
    lines.sort(key=lambda line: natural_key(line.tensor.target))
    if len(lines) <= _LONGEST_UNFOLDED:
        yield from (line.row(line.names) for line in lines)
        return
    by_kind = defaultdict(list)
    for line in lines:
        by_kind[line.kind].append(line)
    for alike in by_kind.values():
        if patterns := _patterns(alike):
            yield alike[0].row(patterns)
        else:
            yield from (line.row(line.names) for line in alike)


def _patterns(alike: Sequence[_Line]) -> list[str] | None:
    """One pattern for each of the lines' names, or None if that would hide which goes with which.

    Patterns pair up in the order in which they count, so every name must rise with the target.
    """
    patterns = []
    for names in zip(*(line.names for line in alike), strict=True):
        distinct = sorted(set(names), key=natural_key)
        folded = fold(distinct)
        if len(folded) > 1 or (len(distinct) > 1 and distinct != list(names)):
            return None
        patterns += folded
    return patterns
