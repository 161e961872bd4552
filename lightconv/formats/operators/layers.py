"""Making a named layer of the weights that each operator reads."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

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


def roles(
    readings: Iterable[Reading[Key]], stored_names: Mapping[Key, str], *, has_batch_norms: bool
) -> dict[Key, Role]:
    """The role of each weight, with the layer of the first operator that reads it.

    `has_batch_norms` is whether the format could hold one that was not folded into a kernel.
    """
    kept = _with_shifts_joined(_with_own_weights(list(readings)), stored_names)
    clues = [_clues(reading, stored_names) for reading in kept]
    layer_names = names.distinct(names.without_model(list(map(_name, kept, clues))))

    result: dict[Key, Role] = {}
    for reading, its_clues, name in zip(kept, clues, layer_names, strict=True):
        settings = {**reading.settings, "operator": reading.operator}
        if shared := [full_name(result[key]) for key in reading.roles if key in result]:
            settings["shared"] = tuple(shared)
        if _shows_folding(reading, its_clues):
            settings["folded_batch_norm"] = "yes"
        elif not has_batch_norms and _may_hide_folding(reading, its_clues):
            settings["folded_batch_norm"] = "perhaps"
        layer = Layer(name=name, settings=settings, flattened=reading.flattened)
        for key, role in reading.roles.items():
            result.setdefault(key, replace(role, layer=layer, settings=settings))
    return result


def full_name(role: Role) -> str:
    """Such as `stem/kernel`."""
    return f"{role.layer.name}/{role.part}" if role.layer and role.layer.name else role.part


def _with_own_weights(readings: list[Reading[Key]]) -> list[Reading[Key]]:
    """Those that bring a new weight. An unrolled cell, say, reads the same ones at each step."""
    # A table may be tied to the output's kernel, and then stays a table.
    tables = {key for reading in readings if reading.use is Use.TABLE for key in reading.roles}
    claimed: set[Key] = set()
    kept = []
    for reading in readings:
        is_table = reading.use is Use.TABLE
        own = {key for key in reading.roles if is_table or key not in tables}
        if not claimed.issuperset(own):
            claimed |= own
            roles = {key: role for key, role in reading.roles.items() if key in own}
            kept.append(replace(reading, roles=roles))
    return kept


def _with_shifts_joined(
    readings: list[Reading[Key]], stored_names: Mapping[Key, str]
) -> list[Reading[Key]]:
    """A scale and the next vector that is added are one layer, if the file names them alike.

    A layer norm does other arithmetic between the two, so the graph does not show them as a pair.
    """
    joined: list[Reading[Key]] = []
    for reading in readings:
        last = joined[-1] if joined else None
        if last and last.use is Use.SCALE and len(last.roles) == 1 and reading.use is Use.BIAS:
            scale, shift = (_clues(part, stored_names) for part in (last, reading))
            name = names.layer_name(scale)
            if name and name == names.layer_name(shift):
                joined[-1] = replace(last, roles={**last.roles, **reading.roles})
                continue
        joined.append(reading)
    return joined


def _clues(reading: Reading[Key], stored_names: Mapping[Key, str]) -> names.Clues:
    weights = [stored_names[key] for key in reading.roles]
    return names.Clues(use=reading.use, weights=weights, result=reading.result_name)


def _name(reading: Reading[Key], clues: names.Clues) -> str:
    return names.layer_name(clues) or _DEFAULT_NAMES.get(reading.use) or reading.operator.lower()


def _shows_folding(reading: Reading[Key], clues: names.Clues) -> bool:
    is_linear = reading.use is Use.DENSE or reading.use in _CONVOLUTIONS
    return is_linear and any(map(_BATCH_NORM.search, [*clues.weights, clues.result]))


def _may_hide_folding(reading: Reading[Key], clues: names.Clues) -> bool:
    """Names that list the fused operations would list a batch norm too."""
    return reading.use in _CONVOLUTIONS and not names.by_operation(clues)
