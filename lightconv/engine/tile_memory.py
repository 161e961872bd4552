"""The memory that all workers share, in which tiles are filled and drained."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from lightconv.engine.buffers import CACHE_LINE, Array, Buffers, aligned_memory
from lightconv.engine.job import Budget
from lightconv.engine.permuting import Staging, copy_into, copy_staged
from lightconv.engine.tiling import Region

_SECONDS_BETWEEN_STEPS = 0.05


class _Countdown:
    """Lets tasks wait until each of some earlier ones has done its part."""

    def __init__(self, parts: int) -> None:
        self._parts_left = parts
        self._counting = threading.Lock()
        self._ended = threading.Event()

    @property
    def has_ended(self) -> bool:
        return not self._parts_left

    def count(self) -> None:
        with self._counting:
            self._parts_left -= 1
            if self.has_ended:
                self._ended.set()

    def wait(self) -> Iterator[int]:
        """Steps of a task, which end when no part is left. A failed run stops at one."""
        while not (self.has_ended or self._ended.wait(_SECONDS_BETWEEN_STEPS)):
            yield 0


@dataclass(frozen=True, kw_only=True)
class Tile:
    """A region of a result, which is held from the first of its fills to the last of its drains.

    Both are steps of a task, since they wait for their turn. Chunks are regions of the result too.
    """

    region: Region
    staging: Staging
    array: Array
    earlier: list[_Countdown]
    """The drains of the tiles that have its memory first."""
    filled: _Countdown
    drained: _Countdown

    def fill(self, chunk: Region, values: Array, buffers: Buffers) -> Iterator[int]:
        for drained in self.earlier:
            yield from drained.wait()
        order = self.staging.order
        copy_into(self._part(chunk).transpose(order), values.transpose(order), buffers)
        self.filled.count()

    def drain(self, chunk: Region, into: Array) -> Iterator[int]:
        """Copy a chunk into a row-major array."""
        yield from self.filled.wait()
        copy_staged(into, self._part(chunk), self.staging.run_axis)
        self.drained.count()

    def _part(self, chunk: Region) -> Array:
        return self.array[chunk.relative_to(self.region.start).index]


class TileMemory:
    """A share for each worker. A tile that is larger than one takes them all.

    One tile of twice the size needs far fewer short reads than two tiles do.
    """

    def __init__(self, budget: Budget) -> None:
        self.share = budget.tile - budget.tile % CACHE_LINE
        self.nbytes = self.share * budget.threads
        self._drains = [_Countdown(0)] * budget.threads
        """For each share, those of the last tile that was given it."""

    @cached_property
    def _memory(self) -> Array:
        return aligned_memory(self.nbytes)

    def next_tile(self, region: Region, staging: Staging, *, fills: int, drains: int) -> Tile:
        """A tile of at most the shape of `staging`. This never waits.

        Its fills must be begun before its drains, and those before the next tile's fills.
        Otherwise two tasks could wait for each other forever.
        """
        shares = list(range(len(self._drains)))
        if staging.nbytes <= self.share:
            shares = [max(shares, key=lambda number: self._drains[number].has_ended)]
        tile = Tile(
            region=region,
            staging=staging,
            array=staging.array(self._memory[shares[0] * self.share :]),
            earlier=[self._drains[number] for number in shares],
            filled=_Countdown(fills),
            drained=_Countdown(drains),
        )
        for number in shares:
            self._drains[number] = tile.drained
        return tile
