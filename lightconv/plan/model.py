"""What goes into a plan, and what comes out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from lightconv.core.dtypes import DType
from lightconv.core.layout import Layout, Shape
from lightconv.core.tensor import Tensor
from lightconv.recipes.mapper import Options
from lightconv.recipes.model import Recipe


class Settings(NamedTuple):
    """All that affects the tensors, beside the source and the recipe."""

    options: Mapping[str, str] = {}
    ema: bool = False
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    unmatched: str = "error"
    dtype: str | None = None


class Output(NamedTuple):
    name: str
    tensor: Tensor
    layout: Layout
    dtype: DType
    is_constant: bool = False

    @property
    def sources(self) -> tuple[str, ...]:
        """By their stored names."""
        return () if self.is_constant else (self.tensor.name,)

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def nbytes(self) -> int:
        return prod(self.layout.shape) * self.dtype.size


class Plan(NamedTuple):
    recipe: Recipe
    options: Options
    outputs: list[Output]
    dropped: dict[str, str]
    """Each source that is not written, with the reason."""
    notices: list[str]
