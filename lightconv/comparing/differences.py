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
_PIECE = 1 << 19
"""Elements. A difference of no more stays in the cache."""
_MUCH_CLOSER = 0.8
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
    move: tuple[int, int] = _MOVES[0]
    """The one that laid it out so."""

    @property
    def agrees_unmoved(self) -> bool:
        return self.agrees and self.move == _MOVES[0]


NO_FIT = Gap(math.inf, False)


@dataclass(frozen=True)
class Allowance:
    """Two tensors agree if no elements differ by more than `atol + rtol * max(abs(source))`."""

    atol: float
    rtol: float

    def plain_gap(self, found: Tensor | None, expected: Tensor | None) -> Gap:
        """Element for element."""
        if found is None or expected is None or found.shape != expected.shape:
            return NO_FIT
        largest = 0.0 if found is expected else _largest_difference(found, expected)
        # Its first channel mostly shows that the source is large enough.
        parts = (expected[:, :1], expected) if expected.ndim > 2 else (expected,)
        agrees = largest <= self.atol or any(
            largest <= self.atol + self.rtol * _magnitude(part) for part in parts
        )
        return Gap(largest, agrees, expected)

    def gap(self, found: Tensor | None, expected: Tensor | None, like: Gap = NO_FIT) -> Gap:
        """In a layout in which they agree. Else in that of `like`, unless one is much closer."""
        if found is None or expected is None:
            return NO_FIT
        gaps = []
        for move in dict.fromkeys([like.move, *_MOVES]):
            if (candidate := _laid_out(expected, found.shape, move)) is not None:
                gaps.append(self.plain_gap(found, candidate)._replace(move=move))
                if gaps[-1].agrees:
                    return gaps[-1]
        if len(gaps) < 2:
            return gaps[0] if gaps else NO_FIT
        distances = [float(_difference(found, gap.expected).norm()) for gap in gaps]
        distances[0] *= _MUCH_CLOSER
        return gaps[distances.index(min(distances))]

    def gaps(
        self, found: Sequence[Tensor | None], expected: Sequence[Tensor | None], like: Gap = NO_FIT
    ) -> list[Gap]:
        """Of each with each, or of the first two alone if their numbers differ."""
        pairs = zip(found, expected if len(found) == len(expected) else expected[:1], strict=False)
        return [self.gap(one, other, like) for one, other in pairs]


def worst(gaps: Sequence[Gap]) -> Gap:
    return max(gaps, key=lambda gap: (not gap.agrees, gap.largest))


def layouts(value: Tensor, shape: Sequence[int]) -> Iterator[Tensor]:
    """`value` in this shape, by each usual move of an axis that gives it."""
    every = (_laid_out(value, shape, move) for move in _MOVES)
    return (layout for layout in every if layout is not None)


def _laid_out(value: Tensor, shape: Sequence[int], move: tuple[int, int]) -> Tensor | None:
    """The move is made where there are more axes. The other shape has some of them merged."""
    (start, end), rank = move, max(value.ndim, len(shape))
    if value.numel() != math.prod(shape):
        return None
    if start == end and value.shape == tuple(shape):
        return value
    if start == end:
        fine, coarse = (value.shape, shape) if value.ndim == rank else (shape, value.shape)
        return value.reshape(shape) if _merges_into(fine, coarse) else None
    if max(move) >= rank or start % rank == end % rank:
        return None
    if value.ndim == rank:
        moved = value.movedim(start, end)
        return moved.reshape(shape) if _merges_into(moved.shape, shape) else None
    unmoved = list(shape)
    unmoved.insert(start % rank, unmoved.pop(end))
    fits = _merges_into(unmoved, value.shape)
    return value.reshape(unmoved).movedim(start, end) if fits else None


def _merges_into(shape: Sequence[int], merged: Sequence[int]) -> bool:
    return {1, *accumulate(merged, mul)} <= {1, *accumulate(shape, mul)}


def _difference(found: Tensor, expected: Tensor) -> Tensor:
    if found.dtype == expected.dtype and found.is_floating_point():
        return found - expected.to(found.device)
    wide = torch.promote_types(torch.promote_types(found.dtype, expected.dtype), torch.float32)
    return (found.to(wide) - expected.to(found.device, wide)).abs()


def _largest_difference(found: Tensor, expected: Tensor) -> float:
    """A NaN equals a NaN, and is infinitely far from a number."""
    if found.numel() > _PIECE and found.ndim > 1:
        pieces = (one.chunk(2) if len(one) > 1 else one for one in (found, expected))
        return max(map(_largest_difference, *pieces))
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
    least, greatest = value.aminmax()
    return max(float(greatest), -float(least))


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
