"""The weights that a model has, and that are not among its constants."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from lightconv.core.limits import KiB
from lightconv.formats.tflite.graph import ABSENT, Graph, Operator
from lightconv.formats.tflite.operators import weight_inputs
from lightconv.formats.tflite.schema import OperatorField, TensorField

_COMPILED = ("edgetpu-custom-op", "ethos-u", "DISPATCH_OP")
"""Each of these stands for a whole network that was compiled for an accelerator."""
_LARGEST_SETTINGS = 4 * KiB


def absent_weights(graph: Graph, constants: Collection[int]) -> Iterator[tuple[int, str]]:
    """The index of each tensor that stands for such weights, with the reason."""
    for operator in graph.operators:
        if operator.output != ABSENT and _may_hold_weights(operator):
            yield operator.output, "the result of a custom operator, whose own data is not read"
        for index in weight_inputs(operator):
            if index not in constants and _needs_stored_values(graph, index):
                yield index, "a weight whose values are not in the file"
    for index, record in enumerate(graph.tensors):
        if record.integer(TensorField.EXTERNAL_BUFFER, "I"):
            yield index, "kept in an external file, which is not read"


def _needs_stored_values(graph: Graph, index: int) -> bool:
    """Old converters give an optional input that is left out a tensor of no elements."""
    is_variable = graph.tensors[index].integer(TensorField.IS_VARIABLE, "B")
    is_computed = index in graph.producers or index in graph.inputs or is_variable
    return not is_computed and 0 not in graph.shape(index)


def _may_hold_weights(operator: Operator) -> bool:
    inside = operator.record.vector(OperatorField.CUSTOM_OPTIONS, "B").count
    outside = operator.record.integer(OperatorField.LARGE_CUSTOM_OPTIONS_SIZE, "Q")
    return operator.kind in _COMPILED or inside + outside > _LARGEST_SETTINGS
