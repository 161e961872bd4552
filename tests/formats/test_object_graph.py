import tracemalloc

import numpy as np
from support.arrays import values
from support.formats import SUFFIX, field


def test_memory_does_not_multiply_with_depth(checkpoint, convert):
    depth, leaves = 250, 20_000

    def parent_of(children):
        return field(1, b"".join(field(1, field(1, child) + field(2, "a")) for child in children))

    chain = b"".join(parent_of([number + 1]) for number in range(depth))
    fan = parent_of(range(depth + 1, depth + 1 + leaves))
    graph = np.array(chain + fan + field(1, b"") * leaves, object)
    source = checkpoint({"bias" + SUFFIX: values(2), "_CHECKPOINTABLE_OBJECT_GRAPH": graph})
    tracemalloc.start()
    try:
        convert(source, recipe="torch")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < depth * leaves * 8  # One pointer for each step of each leaf's path.
