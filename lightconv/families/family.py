"""A model family is one folder here. Listing the folders finds them all.

    family.toml   how its checkpoints are known
    recipe.toml   its recipe
    fit.py        optional: `fits(catalog)`, for what marks cannot tell
    tables.py     optional: `compute(names, options)`, for the recipe's key `computed_tables`
    mapper.py     optional: `mapper(weights)`, code in place of rules, for the key `mapper`
    folder.py     optional: `files(facts)`, a model folder's other files, for the key `model_type`

Only the small `family.toml` is read for every family. The rest is loaded when it is used.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Literal

import lightconv.families

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Part = Literal["fit", "tables", "mapper", "folder"]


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
    file_glob: str = "*"
    """What the path of its checkpoints matches, for a family that is known by its file's name."""
    safetensors_format: str | None = None
    """The `format` in the metadata of a safetensors file that counts whatever its name is."""
    object_based: bool = False
    """Whether its checkpoints are TF2's, whose keys follow Python attributes."""
    entry_points: Sequence[str] = ()
    """The files that its recipe, if it is named, prefers in a folder with several models."""
    shipped: Sequence[str] = ()
    """Globs for the files that its `folder.py` may need from beside the checkpoint."""

    @property
    def name(self) -> str:
        """The recipe's name, which has hyphens where the folder has underscores."""
        return self.folder.name.replace("_", "-")

    @property
    def recipe_file(self) -> Path:
        return self.folder / "recipe.toml"

    @cached_property
    def _file_names(self) -> list[str]:
        return os.listdir(self.folder)

    def provides(self, part: Part) -> bool:
        """Whether the folder has this module, which is not imported to find out."""
        return f"{part}.py" in self._file_names

    def module(self, part: Part) -> ModuleType:
        """Import and return this module of the folder."""
        return import_module(f"lightconv.families.{self.folder.name}.{part}")


@cache
def families() -> Mapping[str, Family]:
    """Every family by its name, in alphabetical order."""
    found = [
        Family(folder=file.parent, **tomllib.loads(file.read_text("utf-8")))
        for root in lightconv.families.__path__
        for file in sorted(Path(root).glob("*/family.toml"))
    ]
    return {family.name: family for family in found}


def named(name: str) -> Family:
    """The family of this name, which must exist."""
    return families()[name]


def providing(part: Part) -> list[Family]:
    """The families that have this module."""
    return [family for family in families().values() if family.provides(part)]
