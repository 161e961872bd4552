"""Telling a graph's weights from its operands, such as an axis or the 2 in `x * 2`.

No flag separates them, so the nodes that read a constant decide. Whatever is not surely an
operand counts as a weight.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from lightconv.core.tensor import Tensor

# Freezing turns the node that read a variable into an Identity, and keeps its name.
_VARIABLE_READ = re.compile(r"(?:.*/)?(?:read|ReadVariableOp)(?:_\d+)?")
# TF2's freezing names a variable after the input that it fed, and folding after its reader.
_FROZEN_VARIABLE = re.compile(r".*/(?:resource|ReadVariableOp|read)(?:_\d+)?")
# What TensorFlow calls a literal that was given no name, or that one of its own functions made.
_LITERAL = re.compile(
    r"""(?:.*/)?(?:
        (?:Const|Shape)(?:_\d+)?
        | Tensordot(?:_\d+)?/(?:free|axes)
        | (?:random_uniform|random_normal|truncated_normal|dropout|LeakyRelu|zeros|ones|range)
          (?:_\d+)?/[^/]+
    )""",
    re.VERBOSE,
)
_ZEROS = re.compile(r"(?:.*/)?zeros(?:_like)?(?:_\d+)?")
"""The first state of a cell."""

_INDEX_DTYPES = ("int32", "int64")
# Every integer that these read is a shape, an axis or a bound.
_TAKES_ONLY_INDEXES = re.compile(
    r"Fill|Range|Pack|Concat(?:V2|Offset)?|Split|Prod|BroadcastGradientArgs|Random\w+"
    r"|TruncatedNormal|Conv[23]DBackprop\w+|Tensor(?:Array|List)\w+|QuantizedConcat"
)
# These take data first, and then shapes, axes or bounds.
_TAKES_INDEXES_AFTER_DATA = re.compile(
    r"(?:Quantized)?(?:Reshape|Resize\w+)|Transpose|ExpandDims|Tile|BroadcastTo|Slice|StridedSlice"
    r"|SplitV|Pad(?:V2)?|MirrorPad|Reverse(?:V2)?|Sum|Mean|Max|Min|All|Any|Arg(?:Max|Min)|Cumsum"
    r"|TopKV2|OneHot|SpaceToBatch(?:ND)?|BatchToSpace(?:ND)?|CropAndResize|NonMaxSuppression\w*"
)
_GATHER_TABLE, _GATHER_AXIS = 0, 2
QUANTIZED_OPS = ("Dequantize", "Quantized")
"""How the names begin of the operations that read quantized values, and their bounds."""


class Uses:
    """How the nodes of a graph use each other. Add every node, then ask about the constants."""

    def __init__(self) -> None:
        self._identities: dict[str, str] = {}
        self._origins: dict[str, str] = {}
        self._as_weight: set[str] = set()
        self._as_literal: set[str] = set()
        self._as_index: set[str] = set()
        self._as_value: set[str] = set()
        self._as_cast: set[str] = set()
        self._as_loop_start: set[str] = set()

    def add(self, reader: str, op: str, inputs: Iterable[str]) -> None:
        """Note that the node called `reader` applies `op` to the nodes called `inputs`."""
        for position, name in enumerate(inputs):
            if op == "Identity":
                self._identities[reader] = name
                if _VARIABLE_READ.fullmatch(reader):
                    self._as_weight.add(name)
            elif _is_index(op, position):
                self._as_index.add(name)
            elif op.startswith(QUANTIZED_OPS) or _is_table(op, position):
                self._as_weight.add(name)
            else:
                self._as_value.add(name)
            if op == "Cast":
                self._as_cast.add(name)
            if op in ("While", "StatelessWhile", "Enter"):
                self._as_loop_start.add(name)
            # TensorFlow names a literal argument after its operation: `mul/y` feeds `mul`.
            if name.rpartition("/")[0] == reader:
                self._as_literal.add(name)

    def origin(self, name: str) -> str:
        """The node from which this one has its value through Identity nodes, or else itself."""
        passed = set()
        while name in self._identities and name not in self._origins and name not in passed:
            passed.add(name)
            name = self._identities[name]
        origin = self._origins.get(name, name)
        self._origins.update(dict.fromkeys(passed, origin))  # Many may read one long chain.
        return origin

    def frozen_variables(self, constants: Iterable[str]) -> set[str]:
        """The constants that show by a name that they were variables."""
        read = {
            name for reader, name in self._identities.items() if _VARIABLE_READ.fullmatch(reader)
        }
        return {name for name in constants if name in read or _FROZEN_VARIABLE.fullmatch(name)}

    def operands(self, constants: Mapping[str, Tensor]) -> set[str]:
        """The constants that are surely no weights."""
        weights = self._through_identities(self._as_weight)
        indexes = self._through_identities(self._as_index)
        values = self._through_identities(self._as_value)
        cast = self._through_identities(self._as_cast)
        operands = set()
        for name, tensor in constants.items():
            if name in self._as_loop_start and _ZEROS.fullmatch(name):
                operands.add(name)
            if name in weights or _FROZEN_VARIABLE.fullmatch(name) or _is_array_of_data(tensor):
                continue
            if name in cast and len(tensor.shape) > 1:  # A mask, or a kernel of integers.
                continue
            is_literal = name in self._as_literal or _LITERAL.fullmatch(name)
            # A float cannot be an index, even if an operation that takes indexes reads it.
            is_value = name in values or (name in indexes and tensor.dtype.is_float)
            is_count = not tensor.shape and tensor.dtype.name in _INDEX_DTYPES
            if is_literal or is_count or not is_value:
                operands.add(name)
        return operands

    def _through_identities(self, names: Iterable[str]) -> set[str]:
        """These nodes, and all from which they get their value through Identity nodes."""
        reached: set[str] = set()
        for name in names:
            while name not in reached:
                reached.add(name)
                name = self._identities.get(name, name)
        return reached


def _is_table(op: str, position: int) -> bool:
    return op.startswith("Gather") and position == _GATHER_TABLE


def _is_index(op: str, position: int) -> bool:
    """Whether an integer at this input of `op` is a shape, an axis or a bound."""
    if op == "GatherV2":
        return position == _GATHER_AXIS
    if _TAKES_INDEXES_AFTER_DATA.fullmatch(op):
        return position > 0
    return bool(_TAKES_ONLY_INDEXES.fullmatch(op))


def _is_array_of_data(tensor: Tensor) -> bool:
    """Whether it is an array of a type that no operation takes as a shape or a mask."""
    return bool(tensor.shape) and tensor.dtype.name not in (*_INDEX_DTYPES, "bool")
