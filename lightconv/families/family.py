"""A model family is one folder here. Listing the folders finds them all.

    family.toml   how its checkpoints are known
    recipe.toml   its recipe
    __init__.py   optional: the functions that `family.toml` lists under `code`

Only the small `family.toml` is read for every family. The rest is loaded when it is used.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import lightconv.families

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@dataclass(frozen=True, kw_only=True)
class Family:
    """One family. Each field but `folder` is a key of its `family.toml`."""

    folder: Path
    marks: Sequence[str]
    """Patterns that each match some name in every checkpoint of the family."""
    without: Sequence[str] = ()
    """Patterns that match no name in such a checkpoint, and so tell it from its look-alikes."""
    traits: Sequence[str] = ()
    """Looser marks, which also hold for relatives that the recipe does not convert."""
    file_globs: Sequence[str] = ("*",)
    """The path of its checkpoints matches one, for a family that is known by its file's name."""
    safetensors_formats: Sequence[str] = ()
    """Each `format` in the metadata of a safetensors file that counts whatever its name is."""
    object_based: bool = False
    """Whether its checkpoints are TF2's, whose keys follow Python attributes."""
    entry_points: Sequence[str] = ()
    """The files that its recipe, if it is named, prefers in a folder with several models."""
    shipped: Sequence[str] = ()
    """Globs for the files that its `files` may need from beside the checkpoint."""
    code: Sequence[str] = ()
    """Those of `fits`, `computed_tables`, `mapper` and `files` that its `__init__.py` has."""

    @property
    def name(self) -> str:
        """The recipe's name, which has hyphens where the folder has underscores."""
        return self.folder.name.replace("_", "-")

    def call(self, function: str, *arguments: object) -> Any:
        """Call a function of its `__init__.py`, which is imported only now."""
        module = import_module(f"lightconv.families.{self.folder.name}")
        return getattr(module, function)(*arguments)


def read_toml(file: Path) -> dict[str, Any]:
    return tomllib.loads(file.read_text("utf-8"))


@cache
def families() -> Mapping[str, Family]:
    """Every family by its name, in alphabetical order."""
    found = [
        Family(folder=file.parent, **read_toml(file))
        for root in lightconv.families.__path__
        for file in sorted(Path(root).glob("*/family.toml"))
    ]
    return {family.name: family for family in found}
