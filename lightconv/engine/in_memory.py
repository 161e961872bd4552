"""Reading one tensor into an array, through the same engine as a conversion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import FLOAT32
from lightconv.core.tensor import Tensor
from lightconv.engine.buffers import Array, bytes_of
from lightconv.engine.job import Budget, Job
from lightconv.engine.schedule import Engine


class _ArraySink:
    def __init__(self, array: Array) -> None:
        self._memory = bytes_of(array)

    def write(self, offsets: Sequence[int], data: memoryview) -> None:
        length = len(data) // len(offsets)
        for number, offset in enumerate(offsets if length else ()):
            self._memory[offset : offset + length] = data[number * length : (number + 1) * length]


def read_array(catalog: Catalog, tensor: Tensor, scratch: Callable[[], Path]) -> Array:
    dtype = tensor.dtype.widened
    if dtype.is_float and np.dtype(dtype.storage).kind != "f":
        dtype = FLOAT32
    array = np.empty(tensor.shape, dtype.storage)
    engine = Engine(catalog.tensors.values(), Budget.of(threads=1), scratch)
    engine.run([Job(tensor, tensor.layout, dtype, _ArraySink(array), 0)])
    engine.check(spans=catalog.unchecked)
    catalog.unchecked = []
    return array
