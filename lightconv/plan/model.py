"""What planning gives."""

from __future__ import annotations

from dataclasses import dataclass

from lightconv.plan.settings import Settings
from lightconv.recipes.mapper import Options, Output
from lightconv.recipes.model import Recipe

__all__ = ["Output", "Plan"]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Every tensor to write. Each source is read by an output, or is among the `dropped`."""

    recipe: Recipe
    options: Options
    settings: Settings
    """As they took effect: with every option that has a value, and `dequantize` decided."""
    outputs: list[Output]
    dropped: dict[str, str]
    """Each source that is not written, with the reason."""
    notices: list[str]
