"""Finding a variable's own name in the path of its dataset.

Keras stores a variable below the top-level layer that holds it, under a name that begins with the
model's scope:

    bert/tf_bert_model_3/bert/pooler/dense/kernel:0      is      bert/pooler/dense/kernel

A shard leaves out the layer and, as a rule, the scope.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

# Keras makes the scope from the class: TFT5Model has tft5_model, and then tft5_model_1.
_SCOPE = re.compile(r"tf[a-z0-9_]+")


@dataclass(frozen=True)
class Variable:
    """One dataset of a `tf_model.h5`."""

    path: str
    name: str
    """What follows the model's scope, without the closing `:0`."""
    scope: str | None
    """The model's scope, if it was named after the class."""
    holder: str | None
    """The top-level layer under which the dataset is stored. Shards do not tell."""

    @property
    def is_at_home(self) -> bool:
        """False for the copy that Keras stores under each further layer that uses a variable."""
        return self.holder is None or self.name.startswith(f"{self.holder}/")


def variables_of(paths: Collection[str], *, sharded: bool) -> list[Variable]:
    """Returns a variable for each of all the paths in a file, or in a set of shards."""
    levels = {path: path.removesuffix(":0").split("/") for path in paths}
    outer_levels = 0 if sharded else _outer_levels(levels.values())
    variables = []
    for path, parts in levels.items():
        scopes = [place for place, part in enumerate(parts[:-1]) if _SCOPE.fullmatch(part)]
        start = scopes[-1] + 1 if scopes else min(outer_levels, len(parts) - 1)
        variables.append(
            Variable(
                path=path,
                name="/".join(parts[start:]),
                scope=parts[scopes[-1]] if scopes else None,
                holder=None if sharded else parts[0],
            )
        )
    return variables


def is_scope_of(scope: str, class_name: str) -> bool:
    """Whether Keras gives this scope to the TensorFlow twin of a class, such as `BertModel`."""
    letters = re.sub(r"_\d+$", "", scope).replace("_", "")
    return letters == f"tf{class_name.lower()}"


def _outer_levels(levels: Collection[list[str]]) -> int:
    """The layer and the scope are two levels, but a model that `build()` built has no scope."""
    unscoped = sum(parts[1:2] == parts[:1] != parts[2:3] for parts in levels)
    return 1 if 2 * unscoped > len(levels) else 2
