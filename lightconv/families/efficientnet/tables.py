"""The tables of EfficientNet's blocks, which follow from the variant that the names give."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from lightconv.recipes.pattern import Tables

_STAGES = {
    "b0": (1, 2, 2, 6, 5),
    "b1": (2, 3, 3, 8, 7),
    "b2": (2, 3, 3, 8, 7),
    "b3": (2, 3, 3, 10, 8),
    "b4": (2, 4, 4, 12, 10),
    "b5": (3, 5, 5, 14, 12),
    "b6": (3, 6, 6, 16, 14),
    "b7": (4, 7, 7, 20, 17),
    "b8": (4, 8, 8, 22, 19),
    "l2": (6, 11, 11, 32, 28),
    "edgetpu-S": (1, 2, 4, 9, 2),
    "edgetpu-M": (2, 3, 5, 11, 3),
    "edgetpu-L": (2, 3, 6, 13, 3),
}


def compute(names: Collection[str], options: Mapping[str, Sequence[str]]) -> Tables:
    """TensorFlow numbers the blocks straight through; mmpretrain deals them into five stages."""
    tops = {name.partition("/")[0] for name in names}
    variant = next((v for v in _STAGES if f"efficientnet-{v}" in tops), "b0")
    places = [
        (stage, block) for stage, size in enumerate(_STAGES[variant], 1) for block in range(size)
    ]
    tables: dict[str, dict[str, str]] = {"fused": {}, "unexpanded": {}, "full": {}}
    for number, (stage, block) in enumerate(places):
        if variant.startswith("edgetpu"):
            kind = "fused" if stage <= 3 else "full"
        else:
            kind = "unexpanded" if stage == 1 else "full"
        tables[kind][str(number)] = f"{stage}.{block}"
    return {**tables, "variant": {variant: variant}}
