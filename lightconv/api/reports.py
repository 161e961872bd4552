"""What the public functions return."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from lightconv.core.text import byte_size, count


@dataclass(frozen=True, slots=True)
class Written:
    """One tensor of an output."""

    target: str
    sources: tuple[str, ...]
    """Empty for a constant."""
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Dropped:
    """A source that is knowingly left out."""

    source: str
    reason: str


@dataclass(frozen=True, slots=True)
class Input:
    """A source, as a step reads it."""

    name: str
    shape: tuple[int, ...]
    aliases: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """How one tensor of an output comes about."""

    target: str
    inputs: list[Input]
    rule: str
    """The rule or layer that asks for it, or empty if it is kept as it is."""
    operations: tuple[str, ...]
    """In words, such as `permute [1, 0]`."""


@dataclass(frozen=True)
class Report:
    """What a conversion wrote, or for a dry run, would write."""

    source: str
    """The checkpoint that was chosen."""
    format: str
    recipe: str
    output: str
    """Empty for a dry run that was given none."""
    files: list[str]
    nbytes: int
    """Of tensor data."""
    dry_run: bool
    tensors: list[Written]
    dropped: list[Dropped]
    notices: list[str]
    steps: list[Step] = field(default_factory=list)
    """One for each of `tensors`, in a dry run only."""

    def __repr__(self) -> str:
        contents = f"{count(len(self.tensors), 'tensor')}, {byte_size(self.nbytes)}"
        return (
            f"<Report {self.source!r} -> {'dry run' if self.dry_run else repr(self.output)}: "
            f"recipe {self.recipe!r}, {contents}, {len(self.dropped):,} dropped, "
            f"{count(len(self.notices), 'notice')}>"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Changed:
    """A tensor that two sources both have, and that is not the same in them."""

    name: str
    reason: str
    largest: float | None
    """The largest absolute difference. It is None if the shapes differ."""
    aliases: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class NotCompared:
    """A value of either source that could not be compared."""

    name: str
    reason: str
    is_weight: bool
    """False for text and settings, which leave no doubt about the weights."""


@dataclass(frozen=True, kw_only=True)
class Diff:
    """How two sources differ. Names are as stored, in natural order."""

    first: str
    second: str
    only_in_first: list[str]
    only_in_second: list[str]
    different: list[Changed]
    not_compared: list[NotCompared]
    same: int
    notices: list[str]

    @property
    def differs(self) -> bool:
        """False only if every weight was compared, and nothing was found to differ."""
        is_in_doubt = any(value.is_weight for value in self.not_compared)
        return bool(self.only_in_first or self.only_in_second or self.different or is_in_doubt)

    def __repr__(self) -> str:
        return (
            f"<Diff {self.first!r} and {self.second!r}: {self.same:,} same, "
            f"{len(self.different):,} different, {len(self.only_in_first):,} only in the first, "
            f"{len(self.only_in_second):,} only in the second, "
            f"{len(self.not_compared):,} not compared>"
        )


@dataclass(frozen=True)
class Verification:
    """What was checked and found right. Anything wrong is raised instead."""

    source: str
    format: str
    has_checksums: bool
    checked: int
    """How many tensors of the source were read."""
    output: str | None
    recipe: str | None
    compared: int
    """How many tensors of the output were compared."""
    notices: list[str]


@dataclass(frozen=True)
class RecipeInfo:
    """A recipe, as `lightconv recipes` shows it."""

    name: str
    description: str
    options: Mapping[str, str]
    """Each option's help."""
    notes: str
    """How to load the result."""
    text: str

    def __repr__(self) -> str:
        return f"<RecipeInfo {self.name!r}: {self.description}>"
