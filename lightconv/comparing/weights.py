"""Whether two weights hold the same values, and if not quite, how they relate."""

from __future__ import annotations

from itertools import permutations
from typing import NamedTuple

import torch
from torch import Tensor

from lightconv.comparing.functions import OUTPUT_AXES
from lightconv.comparing.layers import TapedLayer
from lightconv.comparing.tape import value_of

TRANSPOSED = "Its square {} is transposed: inputs and outputs have changed places."

_CORNER = 64
"""So many of a kernel's outputs, and of the inputs of each, tell it from others."""
_PARALLEL = 0.999
"""The least cosine of rows that count as multiples. Quantizing to 8 bits keeps them above it."""


class Fingerprint(NamedTuple):
    """What no layout changes. Equal ones suggest a pair, which running it then proves."""

    size: int
    least: float
    greatest: float

    @property
    def is_telling(self) -> bool:
        """Any layer may have ones or zeros."""
        return self.least < self.greatest


def fingerprint(weight: Tensor) -> Fingerprint:
    if not weight.numel():
        return Fingerprint(0, 0, 0)
    return Fingerprint(weight.numel(), *map(float, weight.aminmax()))


def directions(layer: TapedLayer) -> Tensor:
    """The first rows of its kernel at length 1, which a folded norm does not change."""
    assert layer.kernel
    kernel = value_of(layer.kernel).movedim(OUTPUT_AXES[layer.ops[0].name], 0)
    rows = kernel[:_CORNER, :_CORNER].flatten(1).to("cpu", torch.float32)
    return rows / rows.norm(dim=1, keepdim=True)


def are_parallel(one: Tensor, other: Tensor) -> bool:
    """Of two layers' `directions`. The median passes over dead channels, which may be zero."""
    if one.shape != other.shape or one.shape[1] < 3:
        return False
    return bool((one * other).sum(1).abs().nanmedian() > _PARALLEL)


def relation(name: str, found: Tensor, wanted: Tensor) -> str:
    """A sentence on how the module's weight differs from the source's, which has its shape."""
    is_of_cell = name.startswith(("weight_", "bias_"))
    if is_of_cell and (order := _gate_order(found, wanted)):
        return f"Its gate order differs: its {name} has the right gates in the order {order}."
    if found.ndim == 2 and torch.equal(found.T, wanted):
        return TRANSPOSED.format(name)
    if found.ndim > 1 and torch.equal(found.sort(1).values, wanted.sort(1).values):
        example = "Flatten order" if found.ndim == 2 else "order of channels"
        return f"Its {name} is for inputs in another order, as with another {example}."
    if torch.equal(found.flatten().sort().values, wanted.flatten().sort().values):
        return f"Its {name} has the right values in another layout."
    if torch.equal(found.half().to(wanted), wanted):
        return f"The source has its {name} rounded to float16."
    largest = float((found - wanted).abs().max())
    return f"Its {name} differs from the source's by up to {largest:.2g}."


def _gate_order(found: Tensor, wanted: Tensor) -> tuple[int, ...] | None:
    """For each of the module's blocks of rows, which one it should be."""
    for count in (3, 4):
        gates = wanted.chunk(count)
        for order in permutations(range(count)) if len(wanted) % count == 0 else ():
            if torch.equal(found, torch.cat([gates[at] for at in order])):
                return order
    return None
