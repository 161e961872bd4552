"""How a frozen graph's `Dequantize` nodes turn its integer constants into floats."""

from __future__ import annotations

import re
import sys
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from lightconv.core import limits
from lightconv.core.dtypes import FLOAT32
from lightconv.core.quantization import Mode, Range, Unknown
from lightconv.core.tensor import Span, Tensor
from lightconv.core.text import printable
from lightconv.formats.tensorflow.graph_nodes import GraphFile, Node

_MODES = {"": Mode.MIN_COMBINED, **{mode.value: mode for mode in Mode}}
_TAKES_INDEXES = re.compile(r"Reshape|Resize|Concat")


def ranges(
    graph: GraphFile,
    nodes: Sequence[tuple[str, Node]],
    constants: Mapping[str, Tensor],
    origin: Callable[[str], str],
) -> Iterator[tuple[str, Range]]:
    """Each constant that one `Dequantize` node reads with constant bounds, and how it does.

    `nodes` read quantized values, and each comes after the scope of its function. `origin` gives
    the node from which another has its value through Identity nodes.
    """
    nodes = [(scope, node) for scope, node in nodes if node.op == "Dequantize"]
    times_read = Counter(origin(scope + node.source(0)) for scope, node in nodes)
    bound_bytes = 0
    for scope, node in nodes:
        names = [origin(scope + node.source(position)) for position in range(3)]
        attributes = graph.attributes(node)
        mode = _MODES.get(attributes.text("mode"))
        if mode is None or times_read[names[0]] > 1 or not all(n in constants for n in names):
            continue
        quantized, minimum, maximum = (constants[name] for name in names)
        if minimum.dtype != FLOAT32 or maximum.dtype != FLOAT32:
            continue
        # Bounds are held in memory, and may be filled from one value or shared by many nodes.
        bound_bytes += minimum.nbytes + maximum.nbytes
        limits.METADATA.check(bound_bytes, graph.walker.file.label)
        axis = attributes["axis"].integer if "axis" in attributes else -1
        yield (
            quantized.name,
            Range(
                mode=mode,
                minimums=_floats(graph, minimum),
                maximums=_floats(graph, maximum),
                axis=None if axis == -1 else axis,
                narrow_range=attributes["narrow_range"].flag,
                name=scope + node.name,
                inputs=(minimum.name, maximum.name),
            ),
        )


def others(
    nodes: Sequence[tuple[str, Node]], constants: Mapping[str, Tensor], origin: Callable[[str], str]
) -> Iterator[tuple[str, Unknown]]:
    """The integers that `nodes` read and that have no range yet. They must not pass for weights."""
    for scope, node in nodes:
        names = [origin(scope + node.source(position)) for position in range(len(node.inputs))]
        stored = [constants[name] for name in names if name in constants]
        arrays = {tensor.name for tensor in stored if tensor.shape}
        bounds = tuple(name for name in names if name not in arrays)
        for tensor in stored:
            is_an_index = tensor.dtype.name in ("int32", "int64") and _TAKES_INDEXES.search(node.op)
            if not (tensor.dtype.is_float or tensor.quantization or is_an_index):
                yield tensor.name, Unknown(scheme=printable(node.op), inputs=bounds)


def _floats(graph: GraphFile, bound: Tensor) -> Sequence[float]:
    payload = bound.boxes[0].payload
    if isinstance(payload, Span):
        data = graph.walker.read(payload.offset, payload.length)
    else:
        data = b"".join(payload())
    floats = array("f", data)
    if sys.byteorder == "big":
        floats.byteswap()
    return floats
