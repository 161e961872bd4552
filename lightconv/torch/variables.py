"""Naming a TF2 variable the same before and after training, from the object graph.

Its key cannot serve: training a Keras 3 model moves every weight's key under the optimizer.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from lightconv.core.catalog import ObjectGraph
from lightconv.core.names import VARIABLE_SUFFIX, without_suffix

_POSITIONAL = re.compile(
    r"(?:^|/)(?:layer(?:_with_weights)?-|_operations/|\w*variables/)\d+(?:/|$)"
)


class Variable(NamedTuple):
    path: str
    """By attribute names, with the leaf as it is spelt there. A TF1 name is its own path."""
    full_name: str = ""
    only_under_optimizer: bool = False

    @property
    def by_path(self) -> str:
        scope, slash, leaf = self.path.rpartition("/")
        if leaf.isdigit() and self.full_name:
            return f"{self.path}/{self.full_name.rpartition('/')[2]}"
        return scope + slash + (leaf.removeprefix("_") or leaf)

    @property
    def preferred(self) -> str:
        """A position in a list of layers says less than the layer's own name."""
        is_positional = self.only_under_optimizer or _POSITIONAL.search(self.path)
        return self.full_name if is_positional and self.full_name else self.by_path


def describe(keys: Collection[str], graph: ObjectGraph | None) -> dict[str, Variable]:
    """What the graph, or else the key itself, says of each variable."""
    paths = graph.paths(keys, avoiding="_trainable_variables") if graph else {}
    full_names = graph.full_names if graph else {}
    variables = {}
    for key in keys:
        path = paths[key] if key in paths else _path_in(key)
        is_stranded = key in full_names and key not in paths
        variables[key] = Variable(path, full_names.get(key, ""), is_stranded)
    return variables


def _path_in(key: str) -> str:
    if not key.endswith(VARIABLE_SUFFIX):
        return key
    return re.sub(r"\.[.S]", lambda escape: "/" if escape[0] == ".S" else ".", without_suffix(key))
