"""The tables of EfficientNet's blocks, which follow from the variant that the names give."""

from __future__ import annotations

import math
from collections.abc import Collection

from lightconv.recipes.mapper import Options
from lightconv.recipes.pattern import Tables

# How many times deeper each variant is than the smallest of its kind.
_DEPTHS = {
    "b0": 1.0,
    "b1": 1.1,
    "b2": 1.2,
    "b3": 1.4,
    "b4": 1.8,
    "b5": 2.2,
    "b6": 2.6,
    "b7": 3.1,
    "b8": 3.6,
    "l2": 5.3,
    "edgetpu-S": 1.0,
    "edgetpu-M": 1.1,
    "edgetpu-L": 1.4,
    "lite0": 1.0,
    "lite1": 1.1,
    "lite2": 1.2,
    "lite3": 1.4,
    "lite4": 1.8,
}
_STAGE_SIZES = (1, 2, 2, 3, 3, 4, 1)
_EDGETPU_STAGE_SIZES = (1, 2, 4, 5, 4, 2)

# The target's number for each of the original stages. mmpretrain joins those of one resolution.
_MMPRETRAIN_STAGES = (1, 2, 3, 4, 4, 5, 5)
_TIMM_STAGES = (0, 1, 2, 3, 4, 5, 6)

_TABLES = ("variant", "timm_variant", "fused", "unexpanded", "full")


def computed_tables(names: Collection[str], options: Options) -> Tables:
    """Give each block, which TensorFlow numbers straight through, its "stage.position".

    The variant's name goes into `variant` if the target is mmpretrain, and into `timm_variant` if
    it is timm. The other table stays empty, so that its rule neither takes nor needs a tensor.
    """
    tops = {name.partition("/")[0] for name in names}
    variant = next((known for known in _DEPTHS if f"efficientnet-{known}" in tops), "b0")
    is_for_timm = _is_for_timm(variant, options)
    tables: dict[str, dict[str, str]] = {name: {} for name in _TABLES}
    if variant.startswith("lite") and not is_for_timm:
        return tables  # The recipe refuses this.

    tables["timm_variant" if is_for_timm else "variant"][variant] = variant
    target_stages = _TIMM_STAGES if is_for_timm else _MMPRETRAIN_STAGES
    placed: list[int] = []
    for stage, size in enumerate(_stage_sizes(variant)):
        blocks = tables[_kind_of_block(variant, stage)]
        target_stage = target_stages[stage]
        for _ in range(size):
            blocks[str(len(placed))] = f"{target_stage}.{placed.count(target_stage)}"
            placed.append(target_stage)
    return tables


def _is_for_timm(variant: str, options: Options) -> bool:
    """Without the option, Lite goes to timm, because mmpretrain has no such network."""
    if chosen := options.get("target"):
        return "timm" in chosen
    return variant.startswith("lite")


def _stage_sizes(variant: str) -> list[int]:
    smallest = _EDGETPU_STAGE_SIZES if variant.startswith("edgetpu") else _STAGE_SIZES
    sizes = [math.ceil(size * _DEPTHS[variant]) for size in smallest]
    if variant.startswith("lite"):
        sizes[0] = sizes[-1] = 1
    return sizes


def _kind_of_block(variant: str, stage: int) -> str:
    if variant.startswith("edgetpu"):
        return "fused" if stage < 3 else "full"
    return "unexpanded" if stage == 0 else "full"
