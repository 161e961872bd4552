"""Moving runs of statements into classes of their own, first of all those of nested models."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from lightconv.graph.model import ModelCall, lineage
from lightconv.porting import names
from lightconv.torch.call import Trace
from lightconv.torch.code import (
    DEFAULTS,
    MEMBER,
    TOKEN,
    VARIABLE,
    Argument,
    Constructor,
    Member,
    Statement,
)

_MOST_PARAMETERS = 8
_DEFAULT_MODEL_NAMES = ("model", "functional", "sequential")
_PARAMETER_NAMES = {"num_features": "channels", "normalized_shape": "width", "p": "dropout"}


@dataclass(eq=False)
class Definition:
    """A class of the file. Its members are those that its statements name."""

    name: str
    description: str
    inputs: list[str]
    statements: list[Statement]
    outputs: list[str]
    parameters: list[str] = field(default_factory=list)
    """Those of its `__init__`."""

    def members(self) -> list[str]:
        code = [*(statement.expression for statement in self.statements), *self.outputs]
        return list(dict.fromkeys(MEMBER.findall(" ".join(code))))


class Place(NamedTuple):
    """Where a member has gone: into `owner`, under the name of the member `slot`."""

    owner: str
    slot: str


class Run(NamedTuple):
    """The statements from `start` up to `stop`, as a function."""

    start: int
    stop: int
    inputs: list[str]
    outputs: list[str]
    members: list[str]
    signature: Hashable
    """The same for runs that differ only in their members' sizes, settings and weights."""


class Module:
    """The classes of one file, and where each member of the trace is held."""

    def __init__(self, trace: Trace, model: Definition, classes: names.Names) -> None:
        self.trace, self.model, self._classes = trace, model, classes
        self.definitions: list[Definition] = []
        """All but the model's own."""
        self.places: dict[str, Place] = {}
        self.lists: dict[str, list[str]] = {}
        """The members of each `nn.ModuleList` or `nn.ModuleDict`."""
        self.comments: dict[str, str] = {}

    def add(self, name: str, made_by: Constructor) -> str:
        return self.trace.add(Member(name, made_by), object())

    def outline(
        self,
        outer: Definition,
        runs: Sequence[Run],
        *,
        name: str,
        description: str,
        labels: Sequence[str],
        leaves: Sequence[str],
    ) -> list[str] | None:
        """Make a class of runs that have one signature, and return a member of it for each.

        `labels` name those members, and `leaves` the class's own. The statements of `outer` stay as
        they are. None if the runs differ in too much.
        """
        constructors = [[self.trace.members[m].constructor for m in run.members] for run in runs]
        parameters = _parameters(constructors)
        if len(parameters) > _MOST_PARAMETERS:
            return None
        slots = [
            self.add(leaf, _with_parameters(alike, parameters))
            for leaf, alike in zip(leaves, zip(*constructors, strict=True), strict=True)
        ]
        first = runs[0]
        renamed = dict(zip(first.members, slots, strict=True))
        statements = [
            replace(one, expression=MEMBER.sub(lambda token: renamed[token[0]], one.expression))
            for one in outer.statements[first.start : first.stop]
        ]
        for member, slot in renamed.items():
            self.trace.members[slot].tensors = self.trace.members[member].tensors
        name = self._classes.give(name, "Part", joint="")
        listed = [parameter.name for parameter in parameters.values()]
        self.definitions.append(
            Definition(name, description, first.inputs, statements, first.outputs, listed)
        )

        instances = []
        for number, (run, label) in enumerate(zip(runs, labels, strict=True)):
            given = [replace(one, text=texts[number]) for texts, one in parameters.items()]
            instances.append(self.add(label, Constructor(name, tuple(given))))
            for member, slot in zip(run.members, slots, strict=True):
                self.places[member] = Place(instances[-1], slot)
        return instances


class Flow:
    """Who reads what, in one class."""

    def __init__(self, module: Module, definition: Definition) -> None:
        self._trace, self.statements = module.trace, definition.statements
        self.last_reads: dict[str, int] = {}
        self._uses = Counter(MEMBER.findall(" ".join(definition.outputs)))
        for at, statement in enumerate(self.statements):
            self.last_reads |= dict.fromkeys(statement.reads, at)
            self._uses.update(statement.members)
        outputs = VARIABLE.findall(" ".join(definition.outputs))
        self.last_reads |= dict.fromkeys(outputs, len(self.statements))

    def run(self, start: int, stop: int) -> Run:
        statements = self.statements[start:stop]
        written = dict.fromkeys(name for statement in statements for name in statement.writes)
        read = dict.fromkeys(name for statement in statements for name in statement.reads)
        outputs = [name for name in written if self.last_reads.get(name, 0) >= stop]
        members = list(dict.fromkeys(one for statement in statements for one in statement.members))

        numbers: dict[str, str] = {}
        lines = [f"{statement.targets} = {statement.expression}" for statement in statements]
        text = TOKEN.sub(
            lambda token: numbers.setdefault(token[0], f"${len(numbers)}"),
            "\n".join([*lines, *outputs]),
        )
        kinds = tuple(_kind(self._trace.members[member]) for member in members)
        # Masks and sizes come after the data.
        inputs = sorted((one for one in read if one not in written), key=self.is_auxiliary)
        signature = text, kinds, tuple(map(numbers.get, inputs))
        return Run(start, stop, inputs, outputs, members, signature)

    def is_auxiliary(self, variable: str) -> bool:
        return self._trace.hints.get(variable) in ("mask", "size", "device")

    def own_their_members(self, runs: Iterable[Run]) -> bool:
        """Whether nothing but these runs uses their members."""
        statements = (one for run in runs for one in self.statements[run.start : run.stop])
        uses = Counter(member for statement in statements for member in statement.members)
        return all(self._uses[member] == count for member, count in uses.items())


def call_of(member: str, run: Run, model: ModelCall | None = None) -> Statement:
    return Statement(", ".join(run.outputs), f"{member}({', '.join(run.inputs)})", model=model)


def replaced(
    statements: list[Statement], calls: Iterable[tuple[int, int, Statement]]
) -> list[Statement]:
    """The statements, with each call in place of those from its start up to its stop."""
    result: list[Statement] = []
    done = 0
    for start, stop, call in sorted(calls, key=lambda entry: entry[0]):
        result += [*statements[done:start], call]
        done = stop
    return [*result, *statements[done:]]


def outline_models(module: Module) -> None:
    """Make a class of each nested model, innermost first. One that shares layers stays inline."""
    outer = module.model
    for depth in range(max((_depth(one.model) for one in outer.statements), default=0), 0, -1):
        calls = []
        for alike in _alike_models(module, depth):
            of_one_class = _calls(module, alike)
            calls += of_one_class
            for uses in () if of_one_class else alike:  # They differ in too much.
                calls += _calls(module, [uses])
        outer.statements = [
            replace(one, model=one.model.outer) if one.model and _depth(one.model) == depth else one
            for one in replaced(outer.statements, calls)
        ]


def _depth(model: ModelCall | None) -> int:
    return len(lineage(model))


class _Use(NamedTuple):
    model: ModelCall
    run: Run


def _alike_models(module: Module, depth: int) -> list[list[list[_Use]]]:
    """For each class to make, its instances, and for each of those, its calls."""
    flow = Flow(module, module.model)
    instances: dict[Hashable, list[_Use]] = defaultdict(list)
    for model, group in groupby(enumerate(flow.statements), key=lambda pair: pair[1].model):
        listed = list(group)
        # A move of its input's axes is the caller's.
        own = [at for at, one in listed if one.node or one.members]
        if model and own and _depth(model) == depth:
            run = flow.run(own[0], listed[-1][0] + 1)
            if run.members:
                instances[run.signature, tuple(run.members)].append(_Use(model, run))
    classes: dict[Hashable, list[list[_Use]]] = defaultdict(list)
    for uses in instances.values():
        if flow.own_their_members(use.run for use in uses):
            classes[uses[0].run.signature, _stem(uses[0].model)].append(uses)
    return list(classes.values())


def _calls(module: Module, instances: list[list[_Use]]) -> list[tuple[int, int, Statement]]:
    """Make one class of these models, and return what replaces their statements."""
    firsts = [uses[0] for uses in instances]
    leaves = [
        [module.trace.members[member].name.removeprefix(f"{model.name}/") for member in run.members]
        for model, run in firsts
    ]
    if any(own != leaves[0] for own in leaves):
        leaves[0] = names.renumbered(leaves[0])
    members = module.outline(
        module.model,
        [use.run for use in firsts],
        name=names.camel_case(_stem(firsts[0].model)),
        description="A model within the source.",
        labels=[use.model.name for use in firsts],
        leaves=leaves[0],
    )
    return [
        (run.start, run.stop, call_of(member, run, model.outer))
        for member, uses in zip(members or (), instances, strict=False)
        for model, run in uses
    ]


def _stem(model: ModelCall) -> str:
    stem = names.unnumbered(model.own_name)
    return "submodel" if stem in _DEFAULT_MODEL_NAMES else stem


def _kind(member: Member) -> Hashable:
    made_by = member.constructor
    arguments = tuple(one.name for one in made_by.arguments if one.text != "None")
    return made_by.callee, made_by.wrapper, made_by.variant, arguments, tuple(member.tensors)


def _columns(alike: Sequence[Constructor]) -> Iterable[tuple[tuple[str, ...], Argument]]:
    """Each argument of the first, with the text that it has in each."""
    for arguments in zip(*(made_by.arguments for made_by in alike), strict=True):
        yield tuple(argument.text for argument in arguments), arguments[0]


def _is_size(argument: Argument) -> bool:
    return not argument.is_keyword and argument.name not in ("kernel_size", "p")


def _key(texts: tuple[str, ...], argument: Argument) -> tuple[str, ...]:
    """Sizes that vary alike are one parameter. Other settings must have one name too."""
    is_size = _is_size(argument) or argument.name == "groups"
    return (*texts, "" if is_size else argument.name)


def _parameters(constructors: Sequence[Sequence[Constructor]]) -> dict[tuple[str, ...], Argument]:
    """What differs between instances, each by its text in every instance. Sizes come first."""
    found: dict[tuple[str, ...], Argument] = {}
    last_size = None
    for alike in zip(*constructors, strict=True):
        for texts, argument in _columns(alike):
            if len(set(texts)) > 1:
                found.setdefault(_key(texts, argument), argument)
            if argument.name.startswith("out_"):
                last_size = _key(texts, argument)
    giver = names.variables()
    parameters: dict[tuple[str, ...], Argument] = {}
    in_order = sorted(found, key=lambda key: (not _is_size(found[key]), key == last_size))
    for key in in_order:
        argument = found[key]
        name = _PARAMETER_NAMES.get(argument.name, names.unnumbered(argument.name))
        if key != last_size:
            name = name.replace("out_", "mid_")
        parameters[key] = Argument(giver.give(name, "size"), "", not _is_size(argument))
    return dict(sorted(parameters.items(), key=lambda item: item[1].name in DEFAULTS))


def _with_parameters(
    alike: Sequence[Constructor], parameters: dict[tuple[str, ...], Argument]
) -> Constructor:
    arguments = []
    for texts, argument in _columns(alike):
        parameter = parameters.get(_key(texts, argument))
        arguments.append(replace(argument, text=parameter.name) if parameter else argument)
    return replace(alike[0], arguments=tuple(arguments))
