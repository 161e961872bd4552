"""One pass over a large tensor that can only be decoded from front to back."""

from __future__ import annotations

from collections.abc import Iterator

from lightconv.core.tensor import Span
from lightconv.engine.buffers import Buffers, bytes_of
from lightconv.engine.elements import cast, normalise
from lightconv.engine.job import Job


def move_stream(job: Job, block_elements: int, buffers: Buffers) -> Iterator[int]:
    tensor, offset = job.tensor, job.offset
    stream = tensor.boxes[0].payload
    assert not isinstance(stream, Span)
    block = buffers.array("block", (block_elements,), tensor.dtype.storage)
    for length in _fill_repeatedly(bytes_of(block), stream()):
        values = block[: length // block.itemsize]
        normalise(values, tensor)
        data = bytes_of(cast(values, tensor, job.dtype, buffers))
        job.sink.write([offset], data)
        offset += len(data)
        yield len(data)


def _fill_repeatedly(buffer: memoryview, chunks: Iterator[bytes]) -> Iterator[int]:
    """Chunks come in any size. Yields how much of `buffer` is filled, each time it is full."""
    filled = 0
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:
            taken = min(len(rest), len(buffer) - filled)
            buffer[filled : filled + taken] = rest[:taken]
            rest, filled = rest[taken:], filled + taken
            if filled == len(buffer):
                yield filled
                filled = 0
    if filled:
        yield filled
