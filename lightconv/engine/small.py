"""Tensors that fit in one block are handled whole, and neighbours share one write."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from lightconv.core.tensor import Box, Span, Tensor
from lightconv.engine.buffers import Array, Buffers, bytes_of
from lightconv.engine.checksums import Checksums
from lightconv.engine.elements import cast, normalise
from lightconv.engine.job import Job
from lightconv.engine.tiling import Region


def move_batch(jobs: Sequence[Job], checksums: Checksums, buffers: Buffers) -> Iterator[int]:
    """The jobs lie back to back in one sink."""
    first = jobs[0].offset
    output = bytes_of(buffers.array("batch", (jobs[-1].offset + jobs[-1].nbytes - first,), "u1"))
    for job in jobs:
        tensor, at = job.tensor, job.offset - first
        target = output[at : at + job.nbytes]
        as_stored = job.dtype is tensor.dtype and not (job.layout.views or tensor.big_endian)
        if as_stored and len(tensor.boxes) == 1:
            _read_box(tensor, tensor.boxes[0], target, checksums, buffers)
            continue
        array = _assemble(tensor, checksums, buffers)
        for view in job.layout.views:
            array = array.reshape(view.base)[Region(view.start, view.size).slices]
            array = array.transpose(view.axes)
        array = cast(np.atleast_1d(array), tensor, job.dtype, buffers)
        np.ndarray(array.shape, array.dtype, target)[...] = array
    jobs[0].sink.write([first], output)
    yield len(output)


def _assemble(tensor: Tensor, checksums: Checksums, buffers: Buffers) -> Array:
    array = buffers.array("block", tensor.stored_shape, tensor.dtype.storage)
    for box in tensor.boxes:
        is_whole = box.shape == array.shape
        part = array if is_whole else buffers.array("spare", box.shape, tensor.dtype.storage)
        _read_box(tensor, box, bytes_of(part), checksums, buffers)
        if not is_whole:
            array[Region(box.start, box.shape).slices] = part
    normalise(array, tensor)
    return array


def _read_box(
    tensor: Tensor, box: Box, into: memoryview, checksums: Checksums, buffers: Buffers
) -> None:
    payload = box.payload
    if not into:
        return
    if not isinstance(payload, Span):
        into[:] = b"".join(payload())
        return
    buffers.read(payload.file, [payload.offset], payload.length, into)
    if payload.crc is not None:
        checksums.compare(payload, tensor.name, payload.algorithm.update(into, 0))
