"""Giving each variable of one model its PyTorch name and layout."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from lightconv.families.transformers import convention
from lightconv.families.transformers.convention import Arrangement, Shape
from lightconv.families.transformers.exceptions import Exceptions
from lightconv.families.transformers.variables import Variable

Value = TypeVar("Value")


@dataclass(frozen=True)
class Target:
    """Where a tensor of the output comes from."""

    path: str
    arrangement: Arrangement
    factor: float | None = None


@dataclass
class Translation:
    """What becomes of the datasets. Each is the path of a target, dropped, or unmatched."""

    targets: dict[str, Target] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)
    """Paths, with the reason."""
    unmatched: dict[str, str] = field(default_factory=dict)
    """Paths, with the reason."""
    missing: list[str] = field(default_factory=list)
    """Names that the PyTorch class needs."""
    problems: list[str] = field(default_factory=list)
    config_problems: list[str] = field(default_factory=list)
    """Those that concern only a folder, since the tensors are right."""
    notices: list[str] = field(default_factory=list)
    is_refused: bool = False
    """Whether the model, or a part of it, is unknown or not proven."""

    def include(self, part: Translation, module: str) -> None:
        """Adds a model that is a module of this one."""
        self.targets |= {f"{module}.{name}": target for name, target in part.targets.items()}
        self.dropped |= part.dropped
        self.unmatched |= part.unmatched
        self.missing += [f"{module}.{name}" for name in part.missing]
        self.problems += part.problems
        self.config_problems += part.config_problems
        self.notices += part.notices
        self.is_refused |= part.is_refused


def translate(
    variables: Iterable[Variable], shapes: Mapping[str, Shape], exceptions: Exceptions
) -> Translation:
    """Applies the convention and a model type's exceptions. `shapes` is keyed by path."""
    result = Translation()
    originals: dict[str, Variable] = {}
    for variable in sorted(variables, key=lambda found: (not found.is_at_home, found.path)):
        if reason := _first_match(exceptions.drops, convention.pytorch_name(variable.name)):
            result.dropped[variable.path] = reason
            continue
        name = _name_of(variable, exceptions)
        shape = shapes[variable.path]
        rule = _first_match(exceptions.layouts, name) or convention.usual_rule(variable.name)
        original = originals.setdefault(name, variable)

        if original is not variable:
            if _is_copy(variable, original) and shape == shapes[original.path]:
                result.dropped[variable.path] = "a second copy of a shared weight"
            else:
                result.problems.append(f"{original.path} and {variable.path} would both be {name}.")
        elif arrangement := rule(shape):
            result.targets[name] = Target(path=variable.path, arrangement=arrangement)
        else:
            result.unmatched[variable.path] = f"no layout is known for {name} of this shape"
    return result


def _name_of(variable: Variable, exceptions: Exceptions) -> str:
    own_name = exceptions.own_copies.get(variable.holder or "")
    if own_name and not variable.is_at_home:
        return own_name
    name = convention.pytorch_name(variable.name)
    for pattern, replacement in exceptions.renames.items():
        name = re.sub(pattern, replacement, name)
    return name


def _is_copy(variable: Variable, original: Variable) -> bool:
    # Resizing a table puts slashes in its layer's name, which then seem to be the variable's.
    shorter, longer = sorted([variable.name, original.name], key=len)
    return f"/{longer}".endswith(f"/{shorter}") and variable.holder != original.holder


def _first_match(table: Mapping[str, Value], name: str) -> Value | None:
    return next((value for pattern, value in table.items() if re.search(pattern, name)), None)
