"""What the engine is asked to do, and the memory it may do it in."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, Protocol

from lightconv.core.dtypes import DType
from lightconv.core.layout import Layout
from lightconv.core.limits import MiB
from lightconv.core.tensor import Tensor
from lightconv.storage import system

_LEAST_SHARE = MiB // 2
_MOST_THREADS = 64


class Sink(Protocol):
    def write(self, offsets: Sequence[int], data: memoryview) -> None:
        """Split `data` into equal runs, and put one at each offset. Called from any thread."""


class Job(NamedTuple):
    """Put `tensor`, laid out and cast, into `sink` from `offset` on."""

    tensor: Tensor
    layout: Layout
    dtype: DType
    sink: Sink
    offset: int

    @property
    def nbytes(self) -> int:
        return prod(self.layout.shape) * self.dtype.size


class Budget(NamedTuple):
    threads: int
    block: int
    """Bytes that a worker reads, casts and permutes at a time; about what its cache holds."""
    tile: int
    """Bytes that a worker gathers before it writes, so that a transpose writes long runs."""

    @staticmethod
    def of(memory: int | None = None, threads: int | None = None) -> Budget:
        memory = memory or 48 * MiB
        # More workers mean smaller tiles, and below this share those cost more than they gain.
        threads = threads or min(system.usable_cores(), memory // (12 * MiB))
        threads = max(1, min(threads, memory // _LEAST_SHARE, _MOST_THREADS))
        share = memory // threads
        block = min(MiB, share // 16)
        # Beside its tile, a worker holds a block as read, cast and padded, and temporaries.
        return Budget(threads, block, share - 8 * block)

    def block_elements(self, job: Job) -> int:
        return max(1, self.block // max(job.tensor.dtype.size, job.dtype.size))
