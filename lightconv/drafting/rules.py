"""From ports to rules: one for each layer, with what its tensors need in a shared definition."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lightconv.core.text import examples
from lightconv.drafting import layouts
from lightconv.drafting.layers import Weight
from lightconv.drafting.supply import Port, Supply
from lightconv.recipes.quoting import as_pattern, as_template

Body = dict[str, Any]
"""The keys of a rule other than `match`."""
Spelling = Callable[[str], str]
"""Gives a tensor's name as a rule has it, which in a layer is relative to its scope."""


class Name(str):
    """A tensor's name, or the start of one, in a rule's body. Folding may put placeholders in."""


@dataclass(frozen=True)
class Rule:
    """A rule for one layer or one tensor, before any folding."""

    source: str
    body: Body
    leaves: Sequence[str] = ("",)
    """What follows `source` in the names of the tensors that the rule takes."""
    note: str = ""


@dataclass
class RuleBook:
    """Collects rules in order, and names each distinct definition of a layer once."""

    rules: list[Rule] = field(default_factory=list)
    layers: dict[str, list[Body]] = field(default_factory=dict)
    _names: dict[str, str] = field(default_factory=dict)
    _kinds: Counter[str] = field(default_factory=Counter)

    def add_port(self, port: Port) -> None:
        """Add the rules that write a port's targets."""
        by_source: dict[Weight, list[Supply]] = defaultdict(list)
        for supply in port.supplies:
            if supply.source:
                by_source[supply.source].append(supply)
        constants = [supply for supply in port.supplies if not supply.source]

        shared = by_source
        if not _are_neighbours([weight for supply in port.supplies for weight in supply.sources]):
            # An operand from another scope would make the definition this one layer's alone.
            shared = {
                source: supplies
                for source, supplies in by_source.items()
                if not any(supply.operands for supply in supplies)
            }
        if shared and len(shared) + len(constants) > 1:
            self._add_layer(port, shared, constants)
            by_source = {key: value for key, value in by_source.items() if key not in shared}
            constants = []
        for source, supplies in by_source.items():
            body = _writing(supplies, Name, Name) | _doubt(port, supplies)
            self.rules.append(Rule(source.name, body, note=_note(port)))
        for constant in constants:
            body = _filling(constant, Name(constant.target.name)) | _doubt(port, [constant])
            self.rules.append(Rule("", body, leaves=()))

    def add_drop(self, weights: Sequence[Weight], reason: str) -> None:
        """Add a rule for each of these sources that leaves it out."""
        self.rules += [Rule(weight.name, {"drop": reason}) for weight in weights]

    def _add_layer(
        self, port: Port, shared: Mapping[Weight, list[Supply]], constants: list[Supply]
    ) -> None:
        written = [*(supply for group in shared.values() for supply in group), *constants]
        ours = _common_scope([weight.name for supply in written for weight in supply.sources])
        theirs = _common_scope([supply.target.name for supply in written])

        def spell(name: str) -> str:
            return as_template(name.removeprefix(theirs))

        def spell_source(name: str) -> str:
            return as_template(name.removeprefix(ours))

        leaves = {source: source.name.removeprefix(ours) for source in shared}
        leaf_by_shape = {source.shape: leaf for source, leaf in leaves.items()}
        definition = [
            {"match": as_pattern(leaves[source]), **_writing(supplies, spell, spell_source)}
            for source, supplies in shared.items()
        ]
        for constant in constants:
            sibling = leaf_by_shape.get(constant.target.shape)
            definition.append(_filling(constant, spell(constant.target.name), like=sibling))
        layer = self._name_layer(definition, _kind(written))
        body = {"to": Name(theirs), "use": layer} | _doubt(port, written)
        self.rules.append(Rule(ours, body, tuple(leaves.values()), _note(port)))

    def _name_layer(self, definition: list[Body], kind: str) -> str:
        text = repr(definition)
        if text not in self._names:
            self._kinds[kind] += 1
            number = self._kinds[kind]
            self._names[text] = kind if number == 1 else f"{kind}_{number}"
            self.layers[self._names[text]] = definition
        return self._names[text]


def _are_neighbours(weights: list[Weight]) -> bool:
    """Whether they share a scope, and so much of their names that no number is left."""
    scope = _common_scope([weight.name for weight in weights])
    leaves = [weight.name.removeprefix(scope) for weight in weights]
    return bool(scope) and not re.search("[0-9]", "".join(leaves))


def _common_scope(names: list[str]) -> str:
    """The longest start that the names share and that ends in a separator."""
    common = os.path.commonprefix(names)  # noqa: RUF071 (these are not paths)
    scope = re.match(r".*[/.]" if re.search("[/.]", common) else r".*_", common, re.DOTALL)
    return scope[0] if scope else ""


def _writing(supplies: list[Supply], spell: Spelling, spell_source: Spelling) -> Body:
    targets = []
    for supply in supplies:
        target: Body = {"to": spell(supply.target.name)}
        operations = _with_names(list(supply.operations), spell_source)
        if len(operations) == 1 and "permute" in operations[0]:
            target |= operations[0]
        elif operations:
            target["ops"] = operations
        targets.append(target)
    return targets[0] if len(targets) == 1 else {"targets": targets}


def _filling(constant: Supply, to: str, *, like: str | None = None) -> Body:
    fill: Body = {"value": constant.fill}
    fill |= {"like": like} if like else {"shape": list(constant.target.shape)}
    if constant.target.is_counter:
        fill["dtype"] = "int64"
    return {"to": to, "fill": fill}


def _doubt(port: Port, supplies: list[Supply]) -> Body:
    """The mark for a rule that writes these supplies. It is empty if they are all sure."""
    reasons = dict.fromkeys(filter(None, [port.doubt, *(supply.doubt for supply in supplies)]))
    return {"doubt": "; ".join(reasons)} if reasons else {}


def _with_names(value: Any, spell: Spelling) -> Any:
    if isinstance(value, Weight):
        return spell(value.name)
    if isinstance(value, Mapping):
        return {key: _with_names(item, spell) for key, item in value.items()}
    return [_with_names(item, spell) for item in value] if isinstance(value, list) else value


def _kind(supplies: list[Supply]) -> str:
    """A name for a layer's definition, from what it writes."""
    leaves = {supply.target.leaf for supply in supplies}
    shape = max((supply.target.shape for supply in supplies), key=len)
    if "running_mean" in leaves or "running_var" in leaves:
        return "batch_norm"
    if any(leaf.startswith("weight_hh") for leaf in leaves):
        return "recurrent"
    if any(supply.operands and len(supply.target.shape) > 1 for supply in supplies):
        return "fused"
    if len(shape) > 2:
        is_plain = shape[1] > 1 or supplies[0].operations == layouts.to_torch(layouts.IN_OUT, shape)
        return "conv" if is_plain else "depthwise"
    return "dense" if len(shape) == 2 else "norm"


def _note(port: Port) -> str:
    if not (port.doubt and port.rivals):
        return port.note
    target = _common_scope([supply.target.name for supply in port.supplies]).rstrip("._")
    return f"{target} could also come from {examples([rival.name for rival in port.rivals])}."
