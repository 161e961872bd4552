"""How far two tensors differ, in whichever of the usual orders each has its axes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from typing import NamedTuple

import torch
from torch import Tensor

_MOVES = ((0, 0), (1, -1), (-1, 1), (0, 1), (2, -1), (-1, 2))
"""An axis and its new place: channels first or last, steps first, and channels after steps."""
_JITTER = 2**-22
"""Two of float32's smallest steps, as a share of a value."""
_NOISE_FACTOR = 4


class Gap(NamedTuple):
    """Between a tensor of the module and one of the source."""

    largest: float
    """Infinite if their shapes do not fit, or one could not be computed."""
    agrees: bool
    expected: Tensor | None = None
    """The source's tensor, laid out as the module's."""


NO_FIT = Gap(math.inf, False)


@dataclass(frozen=True)
class Allowance:
    """Two tensors agree if no elements differ by more than `atol + rtol * max(abs(source))`."""

    atol: float
    rtol: float

    def gap(self, found: Tensor | None, expected: Tensor | None) -> Gap:
        """In a layout in which they agree. Failing that, in the first, unless one is far closer."""
        if found is None or expected is None:
            return NO_FIT
        best = NO_FIT
        for candidate in layouts(expected, found.shape):
            largest = _largest_difference(found, candidate)
            if largest <= self.atol or largest <= self.atol + self.rtol * _magnitude(expected):
                return Gap(largest, True, candidate)
            if best is NO_FIT or largest < best.largest / 2:
                best = Gap(largest, False, candidate)
        return best

    def gaps(self, found: Sequence[Tensor | None], expected: Sequence[Tensor | None]) -> list[Gap]:
        """Of each with each, or of the first two alone if their numbers differ."""
        pairs = zip(found, expected if len(found) == len(expected) else expected[:1], strict=False)
        return [self.gap(one, other) for one, other in pairs]


def worst(gaps: Sequence[Gap]) -> Gap:
    return max(gaps, key=lambda gap: (not gap.agrees, gap.largest))


def layouts(value: Tensor, shape: Sequence[int]) -> Iterator[Tensor]:
    """`value` in this shape, by each usual move of an axis, and by merging or dividing axes."""
    if value.numel() != math.prod(shape):
        return
    if value.numel() <= 1:
        yield value.reshape(shape)
        return
    rank = max(value.ndim, len(shape))
    for start, end in _MOVES:
        if max(start, end) >= rank or (start != end and start % rank == end % rank):
            continue
        if value.ndim == rank:
            moved = value.movedim(start, end)
            if _merges_into(moved.shape, shape):
                yield moved.reshape(shape)
        else:
            unmoved = list(shape)
            unmoved.insert(start % rank, unmoved.pop(end))
            if _merges_into(unmoved, value.shape):
                yield value.reshape(unmoved).movedim(start, end)


def _merges_into(shape: Sequence[int], merged: Sequence[int]) -> bool:
    return {1, *accumulate(merged, mul)} <= {1, *accumulate(shape, mul)}


def _difference(found: Tensor, expected: Tensor) -> Tensor:
    if found.dtype == expected.dtype and found.is_floating_point():
        return found - expected.to(found.device)
    wide = torch.promote_types(torch.promote_types(found.dtype, expected.dtype), torch.float32)
    return (found.to(wide) - expected.to(found.device, wide)).abs()


def _largest_difference(found: Tensor, expected: Tensor) -> float:
    """A NaN equals a NaN, and is infinitely far from a number."""
    difference = _difference(found, expected)
    largest = _extreme(difference)
    if math.isfinite(largest):
        return largest
    expected = expected.to(found.device)
    is_same = (found == expected) | (found.isnan() & expected.isnan())
    return _extreme(difference.nan_to_num(math.inf, math.inf, math.inf).masked_fill(is_same, 0))


def _magnitude(value: Tensor) -> float:
    """That of its largest finite element. Whole numbers get no allowance for theirs."""
    if value.is_complex():
        value = value.abs()
    if not value.is_floating_point():
        return 0
    largest = _extreme(value)
    return largest if math.isfinite(largest) else _extreme(value.nan_to_num(0, 0, 0))


def _extreme(value: Tensor) -> float:
    if not value.numel():
        return 0
    return float(torch.maximum(value.amax(), -value.amin()))


def is_constant(value: Tensor) -> bool:
    return not value.numel() or bool((value == value.flatten()[0]).all())


def jittered(value: Tensor) -> Tensor:
    """As another order of the same sums might have rounded it. Whole numbers may be indexes."""
    if not value.is_floating_point():
        return value
    return value.where(value == value.round(), value * (1 + _JITTER * torch.randn_like(value)))


def is_rounding(found: Tensor | None, gap: Gap, exact: Tensor, disturbed: Tensor | None) -> bool:
    """Whether a gap is no wider than that between the source and itself with jittered values."""
    if gap.expected is None or disturbed is None or disturbed.shape != exact.shape:
        return False
    noise = _difference(disturbed, exact).norm()
    return bool(_difference(found, gap.expected).norm() <= _NOISE_FACTOR * noise < math.inf)
