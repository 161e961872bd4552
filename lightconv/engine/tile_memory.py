"""The memory that all workers share, in which tiles are filled and drained."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from lightconv.engine.buffers import Array, Buffers, aligned_memory
from lightconv.engine.job import Budget
from lightconv.engine.permuting import Staging, copy_staged
from lightconv.engine.tiling import Region

_SECONDS_BETWEEN_STEPS = 0.05
_CHUNKS_PER_SLOT = 8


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

    def fill(self, chunk: Region, compute: Callable[[Array], None]) -> Iterator[int]:
        """Give the memory of a chunk to `compute`."""
        for drained in self.earlier:
            yield from drained.wait()
        compute(self._part(chunk))
        self.filled.count()

    def drain(
        self, chunk: Region, write: Callable[[Array], None], buffers: Buffers
    ) -> Iterator[int]:
        """Give a chunk to `write`, as a row-major array."""
        yield from self.filled.wait()
        part = self._part(chunk)
        if part.flags.c_contiguous:
            write(part)
            self.drained.count()
        else:
            in_order = buffers.array("chunk", chunk.size, part.dtype.str)
            copy_staged(in_order, part, self.staging.run_axis)
            self.drained.count()  # Now, so that the next tile is filled during the write.
            write(in_order)

    def _part(self, chunk: Region) -> Array:
        return self.array[chunk.relative_to(self.region.start).index]


class TileMemory:
    """Holds a small tile for each worker, each in a slot, or else one large tile.

    One tile of twice the size needs far fewer short reads than two tiles do.
    """

    def __init__(self, budget: Budget) -> None:
        self.nbytes = budget.threads * budget.tile
        self.slot = min(budget.tile, _CHUNKS_PER_SLOT * budget.chunk)
        """The most bytes of a small tile."""
        self._drains = [_Countdown(0)] * budget.threads
        """For each slot, those of the last tile that was given it."""

    def is_small(self, staging: Staging) -> bool:
        return staging.nbytes <= self.slot

    @cached_property
    def _memory(self) -> Array:
        return aligned_memory(self.nbytes)

    def next_tile(self, region: Region, staging: Staging, *, fills: int, drains: int) -> Tile:
        """A tile of at most the shape of `staging`. This never waits.

        Its fills must be begun before its drains, and those before the next tile's fills.
        Otherwise two tasks could wait for each other forever.
        """
        slots = list(range(len(self._drains)))
        if self.is_small(staging):
            free = [slot for slot in slots if self._drains[slot].has_ended]
            slots = (free or slots)[:1]
        tile = Tile(
            region=region,
            staging=staging,
            array=staging.array(self._memory[slots[0] * self.slot :]),
            earlier=[self._drains[slot] for slot in slots],
            filled=_Countdown(fills),
            drained=_Countdown(drains),
        )
        for slot in slots:
            self._drains[slot] = tile.drained
        return tile
