"""A run of a network as the PyTorch functions that it called, which can be run again in part.

A tape holds weights and inputs, and no activation.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

_Leaf = TypeVar("_Leaf")
Arguments = Mapping[str, Any]
Changes = Mapping[Any, Any]
"""Other values for some of an op's `arguments`."""


@dataclass(eq=False, slots=True)
class Storage:
    """The memory that a tensor shares with its views."""

    writer: Op | None = None
    """The last one that changed it in place."""


@dataclass(eq=False, slots=True)
class Slot:
    """A tensor at one moment of a run. An op that changes it in place gives a new one."""

    shape: tuple[int, ...]
    op: Op | None = None
    tensor: Tensor | None = None
    """If no op gives it."""
    name: str = ""
    """That of the input which it is, or of the weight from which it is computed alone."""
    varies: bool = False
    """Whether it depends on the inputs."""
    storage: Storage = field(default_factory=Storage)

    @property
    def is_weight(self) -> bool:
        return bool(self.name) and not self.varies

    @property
    def is_overwritten(self) -> bool:
        writer = self.storage.writer
        return writer is not None and (self.op is None or writer.place > self.op.place)

    def protected(self, value: Tensor | None) -> Tensor | None:
        """A value of this slot, as a copy if a later op would write to it."""
        return value.clone() if value is not None and self.is_overwritten else value


@dataclass(eq=False, slots=True)
class Op:
    """One call of a function. Among its arguments, a `Slot` stands for each tensor."""

    name: str
    function: Callable[..., Any] | None
    """None for a layer of the source that has no twin."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    place: float
    """Its turn in the run."""
    layer: str = ""
    """The source's layer that it is part of."""
    results: list[Slot] = field(default_factory=list)
    reads: list[Slot] = field(init=False)
    operands: list[Slot] = field(init=False)
    """What it reads of the flow, as against weights and constants."""
    weights: list[Slot] = field(init=False)

    def __post_init__(self) -> None:
        self.rewire(self.args, self.kwargs)

    def rewire(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Give it arguments that have other slots."""
        self.args, self.kwargs = args, kwargs
        self.reads = leaves((args, kwargs), Slot)
        self.operands = [slot for slot in self.reads if slot.varies]
        self.weights = [slot for slot in self.reads if slot.is_weight]

    @property
    def arguments(self) -> dict[str | int, Any]:
        """By their positions or keywords."""
        return dict([*enumerate(self.args), *self.kwargs.items()])


@dataclass
class Tape:
    ops: list[Op]
    outputs: dict[str, Slot]
    """By their places in what was returned, or by their keys."""
    results: dict[str, Tensor]
    """The values of those."""
    failure: Exception | None = None
    """What ended the run early. The op that raised it is the last."""

    def known_results(self) -> dict[str, Tensor]:
        """Those that depend on no op without a function."""
        unknown: set[Slot] = set()
        for op in self.ops:
            if not op.function or (unknown and not unknown.isdisjoint(op.reads)):
                unknown.update(op.results)
        return {key: self.results[key] for key, slot in self.outputs.items() if slot not in unknown}


def leaves(tree: object, kind: type[_Leaf]) -> list[_Leaf]:
    """The things of one kind within nested tuples, lists and dicts."""
    found, pending = [], [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, kind):
            found.append(item)
        elif isinstance(item, (tuple, list)):
            pending += item
        elif isinstance(item, dict):
            pending += item.values()
    return found[::-1]


def mapped(tree: Any, kind: type[_Leaf], function: Callable[[_Leaf], object]) -> Any:
    """The same tree, with what `function` gives for each thing of one kind."""
    if isinstance(tree, kind):
        return function(tree)
    if type(tree) in (tuple, list):
        return type(tree)([mapped(item, kind, function) for item in tree])
    if type(tree) is dict:
        return {key: mapped(item, kind, function) for key, item in tree.items()}
    return tree


def ancestors(slots: Iterable[Slot], given: Container[Slot] = ()) -> list[Op]:
    """The ops that compute these slots from those that are `given`, in running order."""
    found: set[Op] = set()
    pending = list(slots)
    while pending:
        slot = pending.pop()
        if slot.op and slot.op not in found and slot not in given:
            found.add(slot.op)
            pending += slot.op.reads
    return sorted(found, key=lambda op: op.place)


def called(op: Op, args: Sequence[Any], kwargs: Arguments) -> Any:
    """What an op gives for these arguments. Dropout always drops the same values."""
    assert op.function
    if "dropout" in op.name:
        torch.default_generator.manual_seed(0)
    return op.function(*args, **kwargs)


class Replay:
    """Runs ops in their order as far as it is asked to, and holds only what is still to be read.

    A value is None if its op fails or has no function, or if one that it depends on is None.
    """

    def __init__(
        self,
        ops: Sequence[Op],
        wanted: Iterable[Slot],
        given: Mapping[Slot, Tensor | None] = {},
        changes: Mapping[Op, Changes] = {},
        disturb: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """Each of `wanted` may be taken once. `changes` has other arguments for some ops.

        `disturb` is applied to all that an op reads of the flow.
        """
        self._pending = iter(ops)
        self._given, self._changes, self._disturb = given, changes, disturb
        self._values: dict[Slot, Tensor | None] = {}
        self._spared: dict[Op, Sequence[Tensor | None]] = {}
        self._readers = Counter([*wanted, *(slot for op in ops for slot in op.reads)])

    def take(self, slot: Slot) -> Tensor | None:
        while slot.op and slot not in self._values and slot not in self._given:
            self._run(next(self._pending))
        value = self._value(slot)
        self._release(slot)
        return value

    def put(self, slot: Slot, value: Tensor) -> Tensor:
        """Let the ops that are still to run read this for a slot. Returns what they read."""
        if not self._readers[slot]:
            return value
        held = self._value(slot)
        if held is None or held.shape != value.shape:
            self._values[slot] = value.clone()
        elif slot.op and slot.storage.writer:
            held.copy_(value)  # Its views must see it too.
        elif _form(held) == _form(value) and not slot.is_overwritten:
            self._values[slot] = value
        else:
            self._values[slot] = torch.empty_like(held).copy_(value)
        return self._values[slot]

    def spare(self, op: Op, results: Sequence[Tensor | None]) -> None:
        """Take these for the results of an op that is still to run."""
        self._spared[op] = results

    def _value(self, slot: Slot) -> Tensor | None:
        if slot not in self._values:
            self._values[slot] = slot.protected(self._given.get(slot, slot.tensor))
        return self._values[slot]

    def _release(self, slot: Slot) -> None:
        self._readers[slot] -= 1
        if not self._readers[slot]:
            self._values.pop(slot, None)

    def _run(self, op: Op) -> None:
        reads = op.reads
        results = self._spared.pop(op, ())
        if not results and op.function and all(self._value(slot) is not None for slot in reads):
            args, kwargs = mapped((op.args, op.kwargs), Slot, self._argument)
            if changes := self._changes.get(op):
                args = [changes.get(at, value) for at, value in enumerate(args)]
                kwargs = {key: changes.get(key, value) for key, value in kwargs.items()}
            try:
                results = leaves(called(op, args, kwargs), Tensor)
            except (RuntimeError, ValueError, IndexError):
                results = ()  # Sizes that were right in the recorded run need not be now.
        for slot in reads:
            self._release(slot)
        for at, slot in enumerate(op.results):
            if self._readers[slot] and slot not in self._given:
                self._values[slot] = results[at] if at < len(results) else None

    def _argument(self, slot: Slot) -> Tensor | None:
        value = self._values[slot]
        return self._disturb(value) if self._disturb and slot.varies else value


def _form(tensor: Tensor) -> tuple[object, ...]:
    """What the ops that read it may rely on."""
    return tensor.stride(), tensor.dtype, tensor.device


def evaluate(
    slots: Sequence[Slot],
    given: Mapping[Slot, Tensor | None] = {},
    changes: Mapping[Op, Changes] = {},
    disturb: Callable[[Tensor], Tensor] | None = None,
) -> list[Tensor | None]:
    """The values of these slots, as `Replay` gives them."""
    replay = Replay(ancestors(slots, given), slots, given, changes, disturb)
    values = {}
    for slot in sorted(slots, key=lambda slot: slot.op.place if slot.op else -1):
        values[slot] = slot.protected(replay.take(slot))
    return [values[slot] for slot in slots]


def value_of(weight: Slot) -> Tensor:
    """The values of a slot that does not vary."""
    return evaluate([weight])[0]
