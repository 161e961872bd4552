"""Telling a model's weights from its operands. Whatever is not surely an operand is a weight."""

from __future__ import annotations

import re
from math import prod

from lightconv.core.tensor import Tensor
from lightconv.formats.tflite.graph import Graph, Operator

_INDEX_DTYPES = ("int32", "int64", "bool")
_KEEPS_DATA = ("HASHTABLE_IMPORT", "ASSIGN_VARIABLE", "EMBEDDING_LOOKUP")
_TAKES_SETTINGS = {"PADV2", "FILL", "RANGE", "ONE_HOT"}
_TAKES_SETTINGS |= {"NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"}
# What TensorFlow calls a number in the code, such as the 2 in `x * 2`.
_LITERAL = re.compile(r"(?:^|/)(?:x|y|Const|constant_values)(?:_?\d+)?$")
_VARIABLE = re.compile(r"/(?:ReadVariableOp|resource|read)(?:_?\d+)?(?:;|$)")
"""What is left in its name of a variable that was frozen."""
_STATE = re.compile(r"(?:^|/)(?:states|rnn_state)(?:_?\d+)?(?:;|$)")


def is_operand(tensor: Tensor, index: int, graph: Graph) -> bool:
    """Whether the constant with this index is only a shape, an axis, a padding or a literal."""
    readers = graph.readers.get(index, [])
    if not readers or any(_keeps_as_data(reader, index) for reader in readers):
        return False
    if _VARIABLE.search(tensor.name):
        return False
    if index in graph.carried and len(tensor.shape) > 1:  # It is cast to numbers to compute with.
        return False
    if tensor.dtype.name in _INDEX_DTYPES and tensor.quantization is None:
        return True
    is_setting = all(reader.kind in _TAKES_SETTINGS for reader in readers)
    is_literal = any(map(_LITERAL.search, tensor.name.split(";")))
    is_epsilon = all(_adds_before_a_root(reader, graph) for reader in readers)
    return prod(tensor.shape) == 1 and (is_setting or is_literal or is_epsilon)


def is_initial_state(index: int, graph: Graph) -> bool:
    """Whether the constant only fills the variables that a stateful layer keeps between calls."""
    readers = graph.readers.get(index, [])
    return bool(readers) and all(
        reader.kind == "ASSIGN_VARIABLE" and _STATE.search(graph.name(reader.input(0)))
        for reader in readers
    )


def _adds_before_a_root(operator: Operator, graph: Graph) -> bool:
    """Whether it is the addition in a normalisation's `rsqrt(variance + epsilon)`."""
    followers = graph.readers.get(operator.output, [])
    return operator.kind == "ADD" and [follower.kind for follower in followers] == ["RSQRT"]


def _keeps_as_data(reader: Operator, index: int) -> bool:
    if reader.kind in ("GATHER", "GATHER_ND"):
        return reader.input(0) == index
    return reader.kind in _KEEPS_DATA
