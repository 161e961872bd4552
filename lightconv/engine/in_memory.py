"""Reading expressions into arrays, through the same engine as a conversion."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lightconv.core.dtypes import FLOAT32
from lightconv.core.expression import Expr, cast
from lightconv.engine.buffers import Array, bytes_of
from lightconv.engine.floats import is_held_as_bits
from lightconv.engine.job import Job
from lightconv.engine.schedule import Engine


def read_arrays(
    engine: Engine, expressions: Sequence[Expr], *, keep_bits: bool = False
) -> list[Array]:
    """A new array for each expression, once every checksum has passed.

    Floats that NumPy lacks, such as bfloat16, come as float32, which holds them exactly. With
    `keep_bits` they come as unsigned integers of their own width instead.
    """
    arrays, jobs = [], []
    for expression in expressions:
        if is_held_as_bits(expression.dtype) and not keep_bits:
            expression = cast(expression, FLOAT32)
        arrays.append(np.empty(expression.shape, expression.dtype.storage))
        jobs.append(Job(expression, _ArraySink(arrays[-1])))
    engine.run(jobs)
    engine.finish()
    return arrays


class _ArraySink:
    def __init__(self, array: Array) -> None:
        self._array = array

    def write(self, offsets: Sequence[int], data: memoryview) -> None:
        memory, length = bytes_of(self._array), len(data) // len(offsets)
        for number, offset in enumerate(offsets):
            memory[offset : offset + length] = data[number * length : (number + 1) * length]
