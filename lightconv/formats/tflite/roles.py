"""The roles of a model's constants, and which of them are only operands."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

from lightconv.core.role import Layer, Role, Use
from lightconv.core.tensor import Tensor
from lightconv.formats.tflite import names
from lightconv.formats.tflite.graph import Graph, Operator
from lightconv.formats.tflite.operators import Reading, reading

Place = tuple[int, int]
"""The number of a subgraph, and the index of a tensor in it."""

_DEFAULT_NAMES = {
    Use.CONVOLUTION: "conv",
    Use.DEPTHWISE: "depthwise_conv",
    Use.TRANSPOSED_CONVOLUTION: "conv_transpose",
    Use.DENSE: "dense",
    Use.TABLE: "embedding",
    Use.SLOPE: "prelu",
}
_CONVOLUTIONS = (Use.CONVOLUTION, Use.DEPTHWISE, Use.TRANSPOSED_CONVOLUTION)
_BATCH_NORM = re.compile(r"batch_?norm", re.IGNORECASE)

_INDEX_DTYPES = ("int32", "int64", "bool")
_KEEPS_DATA = ("HASHTABLE_IMPORT", "ASSIGN_VARIABLE", "EMBEDDING_LOOKUP")
_TAKES_SETTINGS = ("PADV2", "FILL", "RANGE", "ONE_HOT")
_TAKES_SETTINGS += ("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
# What TensorFlow calls a number in the code, such as the 2 in `x * 2`.
_LITERAL = re.compile(r"(?:^|/)(?:x|y|Const|constant_values)(?:_?\d+)?$")


@dataclass(frozen=True, kw_only=True)
class Subgraph:
    number: int
    graph: Graph
    constants: Mapping[int, Tensor]
    """By index, under their stored names."""


def roles(subgraphs: Sequence[Subgraph]) -> dict[Place, Role]:
    """The role of each weight that an operator explains. One operator's weights share a layer."""
    readings = [(subgraph, found) for subgraph in subgraphs for found in _readings(subgraph)]
    stated = [_stated_name(subgraph, found) for subgraph, found in readings]
    layer_names = names.without_model(
        [
            name or _fallback_name(subgraph, found)
            for name, (subgraph, found) in zip(stated, readings, strict=True)
        ]
    )
    result: dict[Place, Role] = {}
    for (subgraph, found), name, is_stated in zip(
        readings, names.distinct(layer_names), map(bool, stated), strict=True
    ):
        own = {(subgraph.number, index): role for index, role in found.roles.items()}
        settings = {**found.settings, "operator": found.operator.kind}
        if shared := [full_name(result[place]) for place in own if place in result]:
            settings["shared"] = tuple(shared)
        if folded := _folded_batch_norm(subgraph, found, has_telling_names=is_stated):
            settings["folded_batch_norm"] = folded
        layer = Layer(name=name, settings=settings, flattened=found.flattened)
        for place, role in own.items():
            result.setdefault(place, replace(role, layer=layer, settings=settings))
    return result


def operands(subgraph: Subgraph) -> Iterator[int]:
    """The constants that are surely no weights, such as shapes, axes and paddings."""
    for index, tensor in subgraph.constants.items():
        readers = subgraph.graph.readers.get(index, [])
        if not readers or any(_keeps_as_data(reader, index) for reader in readers):
            continue
        if tensor.dtype.name in _INDEX_DTYPES and tensor.quantization is None:
            yield index
        elif prod(tensor.shape) == 1:
            is_setting = all(reader.kind in _TAKES_SETTINGS for reader in readers)
            if is_setting or any(map(_LITERAL.search, tensor.name.split(";"))):
                yield index


def _keeps_as_data(reader: Operator, index: int) -> bool:
    if reader.kind in ("GATHER", "GATHER_ND"):
        return reader.input(0) == index
    return reader.kind in _KEEPS_DATA


def _readings(subgraph: Subgraph) -> list[Reading]:
    """Those that bring a weight of their own. An unrolled cell reads the same ones at each step."""
    graph = subgraph.graph
    found = [reading(graph, operator, subgraph.constants) for operator in graph.operators]
    candidates = [candidate for candidate in found if candidate]
    # A table may be tied to the output's kernel, and is stored alike for both.
    tables = {index for table in candidates if table.use is Use.TABLE for index in table.roles}
    claimed: set[int] = set()
    kept = []
    for candidate in candidates:
        if candidate.use is not Use.TABLE:
            untied = {index: role for index, role in candidate.roles.items() if index not in tables}
            candidate = replace(candidate, roles=untied)
        if not claimed.issuperset(candidate.roles):
            claimed.update(candidate.roles)
            kept.append(candidate)
    return kept


def _tensor_names(subgraph: Subgraph, found: Reading) -> list[str]:
    """The names of its weights, and last that of its result."""
    weights = [subgraph.constants[index].name for index in found.roles]
    return [*weights, subgraph.graph.name(found.operator.output)]


def _stated_name(subgraph: Subgraph, found: Reading) -> str:
    weight, *_, result = _tensor_names(subgraph, found)
    return names.by_operation(found.use, weight, result)


def _fallback_name(subgraph: Subgraph, found: Reading) -> str:
    kind = found.operator.kind
    default = _DEFAULT_NAMES.get(found.use) if found.use and "LSTM" not in kind else None
    return names.by_scope(_tensor_names(subgraph, found)) or default or kind.lower()


def _folded_batch_norm(subgraph: Subgraph, found: Reading, *, has_telling_names: bool) -> str:
    """`yes`, `perhaps`, or an empty string if its weights are surely the layer's own."""
    if found.use not in (*_CONVOLUTIONS, Use.DENSE):
        return ""
    if any(map(_BATCH_NORM.search, _tensor_names(subgraph, found))):
        return "yes"
    return "perhaps" if found.use in _CONVOLUTIONS and not has_telling_names else ""


def full_name(role: Role) -> str:
    """Such as `stem/kernel`."""
    return f"{role.layer.name}/{role.part}" if role.layer else role.part
