"""Finding a recipe: a built-in one by its name, or a user's file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from lightconv.families.family import families
from lightconv.recipes import files
from lightconv.recipes.mapper import Decision, Weights
from lightconv.recipes.model import Library, Recipe
from lightconv.torch.layouts import NORM_LEAVES, depthwise_axes, kernel_axes

GENERAL = ("raw", "weights", "torch")
_SHARED = ("common",)
_GENERAL_FOLDER = Path(__file__).with_name("general")
_AXES = {
    "dense_axes": kernel_axes(2),
    "conv1d_axes": kernel_axes(3),
    "conv2d_axes": kernel_axes(4),
    "depthwise1d_axes": depthwise_axes(3),
    "depthwise2d_axes": depthwise_axes(4),
}
_LEAVES = {
    "norm_leaves": list(NORM_LEAVES),
    "norm_parameters": [leaf for leaf in NORM_LEAVES if not leaf.startswith("moving_")],
    "norm_statistics": [leaf for leaf in NORM_LEAVES if leaf.startswith("moving_")],
}


def names() -> list[str]:
    """The names of the built-in recipes."""
    return [*GENERAL, *families()]


@cache
def builtin(name: str) -> Recipe:
    """The built-in recipe `name`. Its `text`, saved as a file, converts as it does."""
    family = families().get(name)
    file = family.folder / "recipe.toml" if family else _GENERAL_FOLDER / f"{name}.toml"
    recipe = files.builtin(_with_layouts(file.read_text("utf-8")), name, _library())
    if name not in GENERAL:
        return recipe
    # These three are code, not rules, so a file gets their behaviour only by extending them.
    keeps_unmatched = name != "torch"
    text = f'format = 1\nextends = "{name}"\n'
    if keeps_unmatched:
        text += "keep_unmatched = true  # Without this, a tensor that no rule covers is an error.\n"
    return replace(recipe, text=text, keeps_unmatched=keeps_unmatched)


def _with_layouts(text: str) -> str:
    """A built-in recipe's text, with PyTorch's layouts in place of such as `"$conv2d_axes"`."""
    for name, axes in _AXES.items():
        text = text.replace(f'"${name}"', str(list(axes)))
    for name, leaves in _LEAVES.items():
        pairs = ", ".join(f'{leaf} = "{NORM_LEAVES[leaf]}"' for leaf in leaves)
        text = text.replace(f'"${name}"', f"{{ {pairs} }}")
    return text


def from_text(text: str, name: str, parent_texts: tuple[str, ...] = ()) -> Recipe:
    """A recipe from its text, and from those of the files that it extends, nearest first."""
    return files.from_texts([text, *parent_texts], name, _library())


def load(given: str | os.PathLike[str]) -> Recipe:
    """A recipe by its name or path. The shared layers load too, so that they can be printed."""
    if isinstance(given, str) and given in _SHARED and not os.path.isfile(given):
        return builtin(given)
    return files.load(given, _library())


def entry_points(recipe: Recipe | None) -> Sequence[str]:
    """The files that the recipe's family prefers in a folder with several models."""
    if recipe and recipe.model_type:
        return families()[recipe.model_type].entry_points
    return ()


def _library() -> Library:
    return Library(
        names=names(),
        shared=[*_SHARED, *families()],
        recipe=builtin,
        computed_tables=_code("computed_tables"),
        mappers={name: partial(_Mapper, function) for name, function in _code("mapper").items()},
        model_types=list(_code("files")),
    )


@dataclass(frozen=True)
class _Mapper:
    """A family's function `mapper`, as a link of the chain."""

    function: Callable[[Weights, Sequence[str]], Iterable[Decision]]
    weights: Weights

    def map(self, left: Sequence[str]) -> Iterable[Decision]:
        return self.function(self.weights, left)


def _code(function: str) -> dict[str, Callable[..., Any]]:
    """This function of each family that has it, by the family's name."""
    having = (family for family in families().values() if function in family.code)
    return {family.name: partial(family.call, function) for family in having}
