"""What the public functions return."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Written:
    target: str
    sources: tuple[str, ...]
    """Empty for a constant."""
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Dropped:
    source: str
    reason: str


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
    name: str
    description: str
    options: Mapping[str, str]
    """Each option's help."""
    notes: str
    """How to load the result."""
    text: str
