"""From assignments to rules: `use = "torch"` where that gives the values, and else operations."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lightconv.core.dtypes import FLOAT32
from lightconv.core.expression import sources
from lightconv.drafting.fitting import Assignment
from lightconv.drafting.mapping import Transfer
from lightconv.drafting.modules import BIAS, MEAN, RECURRENT, VARIANCE
from lightconv.drafting.operations import Body, Namer, number_of, operations_of
from lightconv.drafting.source import Source
from lightconv.recipes.quoting import as_pattern, as_template
from lightconv.torch.model import Outcome, Parameter


class Name(str):
    """A tensor's name, or the start of one, in a rule's body. Folding may put placeholders in."""


@dataclass(frozen=True)
class Rule:
    """A rule for one layer or one tensor, before any folding."""

    source: str
    body: Body
    leaves: Sequence[str] = ("",)
    """What follows `source` in the names that the rule takes."""
    note: str = ""
    takes_scope: bool = False
    """Whether it hands everything below `source` to `torch`."""


@dataclass(frozen=True, eq=False)
class _Renaming:
    """A layer that `torch` writes as the model has it, but for the start of the names."""

    scope: str
    prefix: str
    assignments: Sequence[Assignment]


class RuleBook:
    """The rules that carry out the transfers, with the layers and options that they use."""

    def __init__(self, source: Source, transfers: Sequence[Transfer]) -> None:
        self.rules: list[Rule] = []
        self.layers: dict[str, list[Body]] = {}
        self.options: set[str] = set()
        """Those that `torch` would ask for, and that the recipe must give a default."""
        self._source = source
        self._layer_names: dict[str, str] = {}
        self._kinds: Counter[str] = Counter()
        self._by_target: dict[str, Assignment] = {}
        self._transfer_of: dict[str, Transfer] = {}
        self._readers: dict[str, list[Assignment]] = defaultdict(list)
        for transfer in transfers:
            for assignment in transfer.assignments:
                self._by_target[assignment.target] = assignment
                self._transfer_of[assignment.target] = transfer
                for key in assignment.keys:
                    self._readers[key].append(assignment)
        self.unused = [key for key in source.stored_names if key not in self._readers]

        scopes = Counter(f"{layer.name}/" for layer in source.layers if layer.name)
        scopes.update(set(_foreign_scopes(source.names, {scope.count("/") for scope in scopes})))
        self.names = {*scopes, *(source.names[key] for key in source.stored_names)}
        """All that a rule with placeholders might match."""
        renamings: dict[str, _Renaming] = {}
        for layer, outcomes in source.layers.items():
            scope = f"{layer.name}/"
            if scopes[scope] == 1 and layer.name and (found := self._renaming(scope, outcomes)):
                renamings |= {assignment.target: found for assignment in found.assignments}

        for transfer in transfers:
            rest = [found for found in transfer.assignments if found.target not in renamings]
            for assignment in transfer.assignments:
                renaming = renamings.get(assignment.target)
                if renaming and assignment is renaming.assignments[0]:
                    rest = self._add_renaming(renaming, rest)
            self._add_operations(rest)

    def doubts(self, assignment: Assignment) -> list[str]:
        """All that speaks against an assignment. It is sure if there is nothing."""
        own = assignment.doubt or ""
        by_torch = [self._source.doubts.get(key, "") for key in assignment.keys]
        others = [doubt for doubt in by_torch if not own.startswith(doubt)]
        return list(filter(None, [self._transfer_of[assignment.target].doubt, own, *others]))

    def _add(self, rule: Rule, assignments: Sequence[Assignment], *advice: str) -> None:
        reasons = dict.fromkeys(doubt for found in assignments for doubt in self.doubts(found))
        doubt = {"doubt": "; ".join([*reasons, *advice])} if reasons else {}
        note = self._transfer_of[assignments[0].target].note
        self.rules.append(replace(rule, body=rule.body | doubt, note=note))

    def _renaming(self, scope: str, outcomes: Sequence[Outcome]) -> _Renaming | None:
        """What `torch` can write of a layer, provided that nothing else needs the same weights."""
        parameters = [found for found in outcomes if isinstance(found, Parameter) and found.leaf]
        prefixes = [
            reader.target.removesuffix(parameter.leaf)
            for parameter in parameters
            for reader in self._readers[parameter.weights[0].key]
            if parameter.leaf != BIAS and self._gives(parameter, reader)
        ]
        if not prefixes:
            return None
        written: dict[str, Assignment] = {}
        keys, other_keys = set[str](), set[str]()
        for parameter in parameters:
            wanted = self._by_target.get(prefixes[0] + parameter.leaf)
            if wanted and self._gives(parameter, wanted):
                written[wanted.target] = wanted
                keys.update(weight.key for weight in parameter.weights)
            else:
                other_keys.update(weight.key for weight in parameter.weights)
        readers = {reader.target for key in keys for reader in self._readers[key]}
        is_below = all(self._source.names[key].startswith(scope) for key in keys)
        if is_below and keys.isdisjoint(other_keys) and readers <= written.keys():
            return _Renaming(scope, prefixes[0], list(written.values()))
        return None

    def _gives(self, parameter: Parameter, wanted: Assignment) -> bool:
        """A value that the user may have to correct keeps a rule of its own, to correct it in."""
        doubted = [key for key in wanted.keys if key in self._source.doubts]
        is_settled = not wanted.doubt and all(key in self._source.options for key in doubted)
        is_same = wanted.value == parameter.value and wanted.target.endswith(parameter.leaf)
        return is_same and is_settled

    def _add_renaming(self, renaming: _Renaming, rest: list[Assignment]) -> list[Assignment]:
        """Its rule also takes the module's constants from `rest`. Returns the others."""
        scope, prefix = renaming.scope, renaming.prefix
        constants = [found for found in rest if not found.keys and found.target.startswith(prefix)]
        written = [*renaming.assignments, *constants]
        use = "torch"
        if constants:
            fills = self._fills(constants, prefix, renaming.assignments, scope)
            use = self._name_layer([{"use": "torch"}, *fills], written)
        asked = self._source.options
        options = sorted({asked[key] for found in written for key in found.keys if key in asked})
        self.options.update(options)
        advice = [f"or else change the default of the option {option}" for option in options]
        rule = Rule(scope, {"to": Name(prefix), "use": use}, takes_scope=True)
        self._add(rule, written, *advice)
        return [assignment for assignment in rest if assignment not in constants]

    def _add_operations(self, assignments: Sequence[Assignment]) -> None:
        """Spell out one module's assignments, in a shared definition if there are several."""
        names = self._source.names
        constants = [assignment for assignment in assignments if not assignment.keys]
        by_key: dict[str, list[Assignment]] = defaultdict(list)
        for assignment in assignments:
            if assignment.keys:
                by_key[assignment.keys[0]].append(assignment)

        shared = dict(by_key)
        if not _are_neighbours([names[key] for found in assignments for key in found.keys]):
            # An operand from another scope would make the definition this one layer's alone.
            shared = {key: found for key, found in by_key.items() if found[0].keys == [key]}
        if len(shared) + len(constants) > 1 and _common_scope([names[key] for key in shared]):
            self._add_layer(shared, constants)
            by_key = {key: found for key, found in by_key.items() if key not in shared}
            constants = []
        for key, found in by_key.items():
            self._add(Rule(names[key], _writing(found, Name, lambda key: Name(names[key]))), found)
        for constant in constants:
            body = _filling(constant, Name(constant.target), like=None)
            self._add(Rule("", body, leaves=()), [constant])

    def _add_layer(
        self, shared: Mapping[str, list[Assignment]], constants: list[Assignment]
    ) -> None:
        names = self._source.names
        written = [*(assignment for found in shared.values() for assignment in found), *constants]
        scope = _common_scope([names[key] for found in written for key in found.keys])
        prefix = _common_scope([assignment.target for assignment in written])
        leaves = [names[key].removeprefix(scope) for key in shared]
        definition = [
            {"match": as_pattern(leaf)}
            | _writing(found, _within(prefix), lambda key: _within(scope)(names[key]))
            for leaf, found in zip(leaves, shared.values(), strict=True)
        ]
        definition += self._fills(constants, prefix, written, scope)
        body = {"to": Name(prefix), "use": self._name_layer(definition, written)}
        self._add(Rule(scope, body, leaves), written)

    def _fills(
        self, constants: list[Assignment], prefix: str, beside: Sequence[Assignment], scope: str
    ) -> list[Body]:
        """A layer's rules for constants. Each borrows the shape of a source if one has it."""
        tensors = [tensor for assignment in beside for tensor in sources(assignment.value)]
        leaves = {t.shape: self._source.names[t.name].removeprefix(scope) for t in tensors}
        return [
            _filling(constant, _within(prefix)(constant.target), leaves.get(constant.value.shape))
            for constant in constants
        ]

    def _name_layer(self, definition: list[Body], assignments: Sequence[Assignment]) -> str:
        text = repr(definition)
        if text not in self._layer_names:
            kind = _kind(assignments)
            self._kinds[kind] += 1
            name = kind if self._kinds[kind] == 1 else f"{kind}_{self._kinds[kind]}"
            self._layer_names[text], self.layers[name] = name, definition
        return self._layer_names[text]


def _foreign_scopes(names: Mapping[str, str], depths: set[int]) -> Iterator[str]:
    """The scopes that hold a tensor's key and not its layer name. Rules are tried on both."""
    for key, name in names.items():
        if key != name:
            ends = [slash.end() for slash in re.finditer("/", key)]
            scopes = (key[:end] for depth, end in enumerate(ends, start=1) if depth in depths)
            yield from (scope for scope in scopes if not name.startswith(scope))


def _within(scope: str) -> Namer:
    return lambda name: as_template(name.removeprefix(scope))


def _are_neighbours(names: list[str]) -> bool:
    """Whether they share a scope, and so much of their names that no number is left."""
    scope = _common_scope(names)
    return bool(scope) and not any(re.search("[0-9]", name[len(scope) :]) for name in names)


def _common_scope(names: list[str]) -> str:
    """The longest start that the names share and that ends in a separator."""
    common = os.path.commonprefix(names)  # noqa: RUF071 (these are not paths)
    scope = re.match(r".*[/.]" if re.search("[/.]", common) else r".*_", common, re.DOTALL)
    return scope[0] if scope else ""


def _kind(assignments: Sequence[Assignment]) -> str:
    """A name for a layer's definition, from what it writes."""
    if any(assignment.target.endswith((MEAN, VARIANCE)) for assignment in assignments):
        return "batch_norm"
    if any(RECURRENT in assignment.target for assignment in assignments):
        return "recurrent"
    rank = max(len(assignment.value.shape) for assignment in assignments)
    return "norm" if rank < 2 else "dense" if rank == 2 else "conv"


def _writing(assignments: list[Assignment], target_name: Namer, source_name: Namer) -> Body:
    targets = []
    for assignment in assignments:
        target: Body = {"to": target_name(assignment.target)}
        operations = operations_of(assignment.value, source_name)
        if len(operations) == 1 and "permute" in operations[0]:
            target |= operations[0]
        elif operations:
            target["ops"] = operations
        targets.append(target)
    return targets[0] if len(targets) == 1 else {"targets": targets}


def _filling(constant: Assignment, to: str, like: str | None) -> Body:
    value = constant.value
    fill: Body = {"value": number_of(value)}
    fill |= {"like": like} if like else {"shape": list(value.shape)}
    fill |= {} if value.dtype == FLOAT32 else {"dtype": value.dtype.name}
    return {"to": to, "fill": fill}
