"""Lookup tables that follow from a model's structure, for the `computed_tables` key."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence

from lightconv.recipes.pattern import Tables

Options = Mapping[str, Sequence[str]]

_EFFICIENTNET_STAGES = {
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
_RESNET_STAGES = [(3, 4, 6, 3), (3, 4, 23, 3), (3, 8, 36, 3)]


def _efficientnet(names: Collection[str], options: Options) -> Tables:
    """TensorFlow numbers the blocks straight through; mmpretrain deals them into five stages."""
    tops = {name.partition("/")[0] for name in names}
    variant = next((v for v in _EFFICIENTNET_STAGES if f"efficientnet-{v}" in tops), "b0")
    places = [
        (stage, block)
        for stage, size in enumerate(_EFFICIENTNET_STAGES[variant], 1)
        for block in range(size)
    ]
    tables: dict[str, dict[str, str]] = {"fused": {}, "unexpanded": {}, "full": {}}
    for number, (stage, block) in enumerate(places):
        if variant.startswith("edgetpu"):
            kind = "fused" if stage <= 3 else "full"
        else:
            kind = "unexpanded" if stage == 1 else "full"
        tables[kind][str(number)] = f"{stage}.{block}"
    return {**tables, "variant": {variant: variant}}


def _detectron(names: Collection[str], options: Options) -> Tables:
    """The depth is the least that has room for every block, so one that is absent is missed."""
    found = (re.match(r"(?:fpn_(?:inner_)?)?res4_(\d{1,2})_", name) for name in names)
    last = max((int(match[1]) for match in found if match), default=0)
    sizes = next((sizes for sizes in _RESNET_STAGES if last < sizes[2]), _RESNET_STAGES[-1])
    tables: dict[str, dict[str, str]] = {"rigid": {}, "deformable": {}, "level": {}, "lateral": {}}
    for layer, size in enumerate(sizes, 1):
        kind = "deformable" if str(layer) in options.get("dcn_stages", ()) else "rigid"
        tables[kind].update((f"{layer + 1}_{block}", f"{layer}.{block}") for block in range(size))
        output = f"{layer + 1}_{size - 1}_sum"
        tables["level"][output] = str(layer)
        tables["lateral"][output if layer == len(sizes) else f"{output}_lateral"] = str(layer)
    return {**tables, "block": tables["rigid"] | tables["deformable"]}


COMPUTED_TABLES: dict[str, Callable[[Collection[str], Options], Tables]] = {
    "efficientnet": _efficientnet,
    "detectron-caffe2": _detectron,
}
