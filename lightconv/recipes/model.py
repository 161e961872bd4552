"""What a recipe is, and what it decides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lightconv.dtypes import DType
from lightconv.layout import Shape
from lightconv.recipes.operations import Operation
from lightconv.recipes.pattern import Pattern, Tables, Template


class Target(NamedTuple):
    name: Template
    operations: Sequence[Operation]


class Fill(NamedTuple):
    """A constant that stands in when no source matches. The sibling `like` lends its shape."""

    element: bytes
    dtype: DType
    shape: Shape | None
    like: str | None


class Rule(NamedTuple):
    where: str
    """The file, rule and line, for messages. No two rules share it."""
    match: Pattern
    targets: Sequence[Target]
    use: str | None
    """A layer whose rules match the rest of the name. The one target is then a prefix."""
    drop: str | None
    refuse: str | None
    fill: Fill | None
    shape: Shape | None
    """The rule applies only to this shape, in which -1 is any size."""
    required: bool
    if_present: Pattern | None
    if_absent: Pattern | None
    if_option: Mapping[str, str]


class Option(NamedTuple):
    help: str
    default: str | None = None
    choices: Sequence[str] = ()
    many: bool = False
    """Takes several values, separated by commas."""


class Recipe(NamedTuple):
    name: str
    text: str
    ancestors: tuple[str, ...] = ()
    """The built-in recipes whose behaviour this one has, itself included if it is one."""
    description: str = ""
    notes: str = ""
    options: Mapping[str, Option] = {}
    tables: Tables = {}
    layers: Mapping[str, Sequence[Rule]] = {}
    rules: Sequence[Rule] = ()
    """Its own, then its parent's."""
    own_rules: int = 0
    computed_tables: str | None = None
    model_type: str | None = None

    @property
    def is_builtin(self) -> bool:
        return self.name in self.ancestors

    @property
    def drops_training_state(self) -> bool:
        return "weights" in self.ancestors

    @property
    def keeps_unmatched(self) -> bool:
        """Not inherited, so that a mistyped rule cannot leave a tensor in the wrong layout."""
        return self.is_builtin and self.name in ("raw", "weights")


class Write(NamedTuple):
    target: str
    operations: Sequence[Operation] = ()
    where: str = ""


class Drop(NamedTuple):
    reason: str


class Refuse(NamedTuple):
    reason: str


class Misfit(NamedTuple):
    """A rule is meant for this tensor, and cannot be applied to it."""

    problem: str


class Unmatched(NamedTuple):
    reason: str = ""
    suggestion: str = ""
    """A rule to start from."""


Decision = list[Write] | Drop | Refuse | Misfit | Unmatched


class Constant(NamedTuple):
    target: str
    element: bytes
    dtype: DType
    shape: Shape
