"""The tables of a ResNet's blocks, which follow from its depth."""

from __future__ import annotations

import re
from collections.abc import Collection

from lightconv.recipes.mapper import Options
from lightconv.recipes.pattern import Tables

_STAGES = [(3, 4, 6, 3), (3, 4, 23, 3), (3, 8, 36, 3)]


def computed_tables(names: Collection[str], options: Options) -> Tables:
    """The depth is the least that has room for every block, so one that is absent is missed."""
    found = (re.match(r"(?:fpn_(?:inner_)?)?res4_(\d{1,2})_", name) for name in names)
    last = max((int(match[1]) for match in found if match), default=0)
    sizes = next((sizes for sizes in _STAGES if last < sizes[2]), _STAGES[-1])
    tables: dict[str, dict[str, str]] = {"rigid": {}, "deformable": {}, "level": {}, "lateral": {}}
    for layer, size in enumerate(sizes, 1):
        kind = "deformable" if str(layer) in options.get("dcn_stages", ()) else "rigid"
        tables[kind].update((f"{layer + 1}_{block}", f"{layer}.{block}") for block in range(size))
        output = f"{layer + 1}_{size - 1}_sum"
        tables["level"][output] = str(layer)
        tables["lateral"][output if layer == len(sizes) else f"{output}_lateral"] = str(layer)
    return {**tables, "block": tables["rigid"] | tables["deformable"]}
