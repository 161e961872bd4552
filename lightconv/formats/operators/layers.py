"""Making a named layer of the weights that each operator reads."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.catalog import Catalog
from lightconv.core.layout import Shape
from lightconv.core.role import Layer, Role, Use
from lightconv.formats.operators import names

Key = TypeVar("Key", bound=Hashable)
"""Whatever a format knows a constant by."""

_DEFAULT_NAMES: dict[Use | None, str] = {
    Use.CONVOLUTION: "conv",
    Use.DEPTHWISE: "depthwise_conv",
    Use.TRANSPOSED_CONVOLUTION: "conv_transpose",
    Use.DENSE: "dense",
    Use.TABLE: "embedding",
}
_CONVOLUTIONS = (Use.CONVOLUTION, Use.DEPTHWISE, Use.TRANSPOSED_CONVOLUTION)
_BATCH_NORM = re.compile(r"batch_?norm|_bn_offset", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Reading(Generic[Key]):
    """The weights that one operator reads."""

    operator: str
    use: Use | None
    """That of its main weight, or None if it has several."""
    roles: Mapping[Key, Role]
    """The main weight comes first. They have no layer yet."""
    result_name: str
    settings: Mapping[str, object] = field(default_factory=dict)
    flattened: Shape | None = None
    bias_addition: str | None = None
    """The `result_name` of the operator that adds its bias, if another one does."""


def roles(
    readings: Iterable[Reading[Key]], stored_names: Mapping[Key, str], *, has_batch_norms: bool
) -> dict[Key, Role]:
    """The role of each weight, with the layer of the first operator that reads it.

    Where equal weights were merged, their other layers are in `Role.others`.
    `has_batch_norms` is whether the format could hold one that was not folded into a kernel.
    """
    named = _with_shifts_joined(_with_clues(_of_layers(list(readings)), stored_names))
    layer_names = names.distinct(names.without_model([_name(*pair) for pair in named]))

    places: dict[Key, list[Role]] = defaultdict(list)
    for (reading, clues), name in zip(named, layer_names, strict=True):
        settings = {**reading.settings, "operator": reading.operator}
        if _shows_folding(reading, clues):
            settings["folded_batch_norm"] = "yes"
        elif not has_batch_norms and _may_hide_folding(reading, clues):
            settings["folded_batch_norm"] = "perhaps"
        layer = Layer(name=name, settings=settings, flattened=reading.flattened)
        for key, first in reading.roles.items():
            for role in (first, *first.others):
                places[key].append(replace(role, layer=layer, settings=settings, others=()))
    return {key: replace(first, others=tuple(others)) for key, (first, *others) in places.items()}


def add_copies(catalog: Catalog, file: Blob) -> None:
    """List a merged weight again for each further place, so that every layer has its own."""
    copied_bytes = 0
    for tensor in list(catalog.tensors.values()):
        for role in tensor.role.others if tensor.role else ():
            copied_bytes += tensor.nbytes
            limits.FILL.check(copied_bytes, file.label)
            alias = full_name(role)
            copy = tensor._replace(name=f"{alias}#copy", role=role, aliases=(alias,))
            catalog.add(copy, file)
            catalog.order.append(copy.name)


def with_roles(known: Mapping[Key, Role], further: Mapping[Key, Role]) -> dict[Key, Role]:
    """The roles of both. A weight may have several in one layer, such as three biases of zeros."""
    joined = dict(known)
    for key, role in further.items():
        first = joined.get(key)
        joined[key] = replace(first, others=(*first.others, role)) if first else role
    return joined


def full_name(role: Role) -> str:
    """Such as `stem/kernel`."""
    return f"{role.layer.name}/{role.part}" if role.layer and role.layer.name else role.part


def _of_layers(readings: list[Reading[Key]]) -> list[Reading[Key]]:
    """One for each layer. An unrolled cell, say, reads the same weights at each step."""
    # A table may be tied to the output's kernel, and then stays a table.
    tables = {key for reading in readings if reading.use is Use.TABLE for key in reading.roles}
    additions = {
        (reading.bias_addition, key) for reading in readings for key in list(reading.roles)[1:]
    }
    scopes: dict[Key, set[str]] = defaultdict(set)
    kept = []
    for reading in readings:
        is_table = reading.use is Use.TABLE
        own = {key: role for key, role in reading.roles.items() if is_table or key not in tables}
        if reading.use is Use.BIAS and any((reading.result_name, key) in additions for key in own):
            continue
        scope = names.scope_of_call(reading.use, reading.result_name)
        if not all(names.is_called_again(scope, scopes[key]) for key in own):
            kept.append(replace(reading, roles=own))
            for key in own:
                scopes[key].add(scope)
    return kept


def _with_clues(
    readings: Iterable[Reading[Key]], stored_names: Mapping[Key, str]
) -> Iterator[tuple[Reading[Key], names.Clues]]:
    """A merged weight's name is a clue only to the first layer that has it."""
    seen: set[Key] = set()
    for reading in readings:
        weights = ["" if key in seen else stored_names[key] for key in reading.roles]
        seen.update(reading.roles)
        yield reading, names.Clues(use=reading.use, weights=weights, result=reading.result_name)


def _with_shifts_joined(
    readings: Iterable[tuple[Reading[Key], names.Clues]],
) -> list[tuple[Reading[Key], names.Clues]]:
    """A scale and the next vector that is added are one layer, if the file names them alike.

    A layer norm does other arithmetic between the two, so the graph does not show them as a pair.
    """
    joined: list[tuple[Reading[Key], names.Clues]] = []
    for reading, clues in readings:
        if joined and reading.use is Use.BIAS:
            last, last_clues = joined[-1]
            name = names.layer_name(last_clues)
            is_lone_scale = last.use is Use.SCALE and len(last.roles) == 1
            if is_lone_scale and name and name == names.layer_name(clues):
                joined[-1] = replace(last, roles=with_roles(last.roles, reading.roles)), last_clues
                continue
        joined.append((reading, clues))
    return joined


def _name(reading: Reading[Key], clues: names.Clues) -> str:
    return names.layer_name(clues) or _DEFAULT_NAMES.get(reading.use) or reading.operator.lower()


def _shows_folding(reading: Reading[Key], clues: names.Clues) -> bool:
    is_linear = reading.use is Use.DENSE or reading.use in _CONVOLUTIONS
    return is_linear and any(map(_BATCH_NORM.search, [*clues.weights, clues.result]))


def _may_hide_folding(reading: Reading[Key], clues: names.Clues) -> bool:
    """Names that list the fused operations would list a batch norm too."""
    return reading.use in _CONVOLUTIONS and not names.by_operation(clues)
