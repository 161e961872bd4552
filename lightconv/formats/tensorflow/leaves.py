"""The values of a GraphDef that no operator computes: its constants, variables and inputs."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from lightconv.core.quantization import ScaleAndMinimum
from lightconv.core.tensor import Tensor
from lightconv.formats.tensorflow.calls import PARTITION, shapes_in
from lightconv.formats.tensorflow.graphdef import GraphDef, NodeDef, few_numbers
from lightconv.graph import operations as ops
from lightconv.graph.builder import Builder, constant
from lightconv.graph.model import Constant, Dims, Value

Constants = Callable[[str, NodeDef], Tensor | None]
"""The tensor of a `Const` node, given its stored name."""
CONSTANT_SUFFIX = ":0"
"""It keeps the constants of a checkpoint's graph apart from its variables."""

_LITERAL = re.compile(r".*/[xy]")
"""What TensorFlow calls a number or an array that the code handed to an operator."""
_FIRST_WITH_SCALARS = 22
"""Before this version of the format, an input's empty shape stood for any."""
_TYPE_LISTS = ("output_types", "component_types", "Tout", "Tdense")
_TYPES = ("DstT", "out_type", "output_type", "Tout", "dtype", "element_dtype", "Tparams", "T")
"""The attributes that may tell the type of a result. The first that a node has does."""
_RESULT_TYPES = {
    re.compile(r"(?:Not)?Equal|(?:Less|Greater)(?:Equal)?|Logical\w+|All|Any"): "bool",
    re.compile(r"Decode(?:Jpeg|Png|Gif|Bmp)"): "uint8",
    re.compile(r"Resize(?:Bilinear|Bicubic|Area)|CropAndResize"): "float32",
    re.compile(r"StringToHashBucket\w*|Where"): "int64",
}


class Leaves:
    """`variables` are the source's tensors by their stored names."""

    def __init__(self, graph: GraphDef, variables: Mapping[str, Tensor], read: Constants) -> None:
        self._graph, self._variables, self._read = graph, variables, read
        self._ends_of_parts: dict[str, list[int]] = {}

    def constant(self, key: str, node: NodeDef) -> Value | None:
        """None unless it holds numbers."""
        tensor = self._read(key, node)
        if tensor is None or not tensor.dtype.is_numeric:
            return None
        dtype = "float32" if tensor.quantization else tensor.dtype.name
        numbers = few_numbers(tensor)
        is_rounded = isinstance(tensor.quantization, ScaleAndMinimum)
        if is_rounded and "int" in str(self._graph.attributes(node).get("dtype")):
            if numbers is None:
                return None
            dtype, numbers = "int32", tuple(round(number or 0) for number in numbers)
        is_array = bool(tensor.shape) and "float" in dtype
        value = constant(tensor.shape, numbers, tensor.name if is_array else "")
        is_fixed = tensor.is_operand or bool(_LITERAL.fullmatch(key))
        name = "" if is_rounded and dtype == "int32" else tensor.name
        value.constant = Constant(dtype, name, is_fixed)
        return value

    def variable(self, key: str) -> Value | None:
        tensor = self._variables.get(key)
        if tensor is None or not tensor.dtype.is_numeric:
            return None
        value = constant(tensor.shape, None, key)
        value.constant = Constant(tensor.dtype.name, key)
        return value

    def variable_of(
        self, builder: Builder, node: NodeDef, nodes: Mapping[str, NodeDef]
    ) -> Value | None:
        """That of a node, which may be one part of a stored tensor. None if none has its shape."""
        key, (shape,) = node.name, shapes_in([self._graph.attributes(node).get("shape") or None])
        if value := self.variable(key):
            fits = shape is None or None in shape or shape == value.shape
            return value if fits else None
        part, whole = PARTITION.search(key), self.variable(PARTITION.sub("", key))
        if not (part and whole and shape and len(shape) == whole.rank):
            return None
        dim = next((dim for dim, size in enumerate(shape) if size != whole.size(dim)), 0)
        number = int(part[1])
        ends = self._ends_of_parts.setdefault(PARTITION.sub("", key), [0])
        while len(ends) <= number + 1:
            sibling = nodes.get(PARTITION.sub(f"/part_{len(ends) - 1}", key))
            sizes = sibling and self._graph.attributes(sibling).get("shape")
            if not (sizes and len(sizes) == len(shape) and sizes[dim]):
                return None
            ends.append(ends[-1] + sizes[dim])
        index = (*[slice(None)] * dim, slice(ends[number], ends[number + 1]))
        return builder.add(key, ops.Slice(index=index), [whole]).output

    def stated(self, node: NodeDef, index: int) -> tuple[Dims | None, str]:
        """The shape and the type that a node's attributes give to one of its results."""
        attributes = self._graph.attributes(node) if node.record and node.op != "Const" else {}
        return self._shape(attributes, index), _dtype(node.op, attributes, index)

    def _shape(self, attributes: Mapping[str, Any], index: int) -> Dims | None:
        for key in ("output_shapes", "shapes", "_output_shapes"):
            listed = shapes_in(attributes.get(key))
            if index < len(listed) and listed[index] is not None:
                return listed[index]
        (shape,) = shapes_in([attributes.get("shape")])
        return shape if shape or self._graph.producer >= _FIRST_WITH_SCALARS else None


def _dtype(op: str, attributes: Mapping[str, Any], index: int) -> str:
    for pattern, dtype in _RESULT_TYPES.items():
        if pattern.fullmatch(op):
            return dtype
    lists = [attributes.get(key) for key in _TYPE_LISTS]
    stated = [types[index] for types in lists if isinstance(types, list) and index < len(types)]
    stated += map(attributes.get, _TYPES)
    return next((dtype for dtype in stated if isinstance(dtype, str)), "float32")
