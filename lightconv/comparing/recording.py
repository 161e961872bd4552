"""Running a network once, to get its tape. Nothing of the module is different afterwards."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from lightconv.comparing import functions, fused
from lightconv.comparing.tape import Arguments, Op, Slot, Storage, Tape, called, leaves, mapped

StandIns = Mapping[tuple[float, str], tuple[int, ...]]
"""By place and name, the ops that are to give zeros of a shape, so that the run can go on."""


class Recorder(TorchFunctionMode):
    """While it is entered, each function that gives or changes a tensor becomes an op."""

    def __init__(self, stand_ins: StandIns) -> None:
        super().__init__()
        self._stand_ins = stand_ins
        self.ops: list[Op] = []
        self.layer = ""
        """The source's layer that is running."""
        self._is_paused = False
        self._slots = WeakIdKeyDictionary()
        self._outer: dict[Storage, Slot] = {}
        """The tensors that no op gave."""
        self._changed: list[tuple[Tensor, Tensor]] = []
        """Those of them that were written to, each with its former values."""

    def name(self, tensor: Tensor, name: str, *, is_input: bool = False) -> None:
        slot = self.slot(tensor)
        slot.name, slot.varies = name, is_input

    def slot(self, tensor: Tensor) -> Slot:
        """The slot that a tensor is in now."""
        slot: Slot | None = self._slots.get(tensor)
        if slot is None:
            slot = self._slots[tensor] = Slot(tuple(tensor.shape), tensor=tensor)
            self._outer[slot.storage] = slot
        elif slot.is_overwritten and slot.storage.writer:
            # A view of it was written to, and what reads it depends on that.
            op = self._add("detach", _first, (slot, slot.storage.writer.results[0]), {})
            slot = self._result(op, tensor, slot.storage)
        return slot

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: Arguments | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if self._is_paused:
            return function(*args, **kwargs)
        if parts := fused.in_parts(function, args, kwargs):
            with self:
                return parts()
        args, kwargs = functions.by_keyword(function, args, kwargs)
        return self.record(functions.name_of(function), function, args, kwargs)

    def record(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Arguments
    ) -> Any:
        """Call the function, as one op."""
        changed = functions.changed_in_place(function, args, kwargs)
        for tensor in changed:
            self._keep_values(self.slot(tensor).storage)
        op = self._add(name, function, *mapped((args, kwargs), Tensor, self.slot))
        returned = self._called(op, args, kwargs)
        results = leaves(returned, Tensor)
        if changed and not results:
            op.function, results = partial(_giving_first, function), changed
        if not results:
            self.ops.pop()
            return returned
        storages = {_address(one): self.slot(one).storage for one in leaves((args, kwargs), Tensor)}
        for tensor in changed:
            storages[_address(tensor)].writer = op
        for tensor in results:
            self._result(op, tensor, storages.get(_address(tensor)) or Storage())
        return returned

    def _called(self, op: Op, args: tuple[Any, ...], kwargs: Arguments) -> Any:
        shape = self._stand_ins.get((op.place, op.name))
        if shape is not None:
            return leaves((args, kwargs), Tensor)[0].new_zeros(shape)
        try:
            return called(op, args, kwargs)
        except Exception:
            op.results = [Slot((), op, varies=True)]
            raise

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Meanwhile only `record` adds ops."""
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    def restore(self) -> None:
        """Undo what the run wrote to its inputs, weights and buffers."""
        for tensor, former in self._changed:
            tensor.copy_(former)

    def _keep_values(self, storage: Storage) -> None:
        outer = self._outer.pop(storage, None)
        if outer and outer.tensor is not None:
            self._changed.append((outer.tensor, outer.tensor.clone()))

    def _add(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Op:
        self.ops.append(Op(name, function, args, kwargs, len(self.ops), self.layer))
        return self.ops[-1]

    def _result(self, op: Op, tensor: Tensor, storage: Storage) -> Slot:
        reads = op.reads
        varies = any(slot.varies for slot in reads)
        name = "" if varies else next((slot.name for slot in reads if slot.name), "")
        slot = self._slots[tensor] = Slot(tuple(tensor.shape), op, None, name, varies, storage)
        op.results.append(slot)
        return slot


def _address(tensor: Tensor) -> int:
    if tensor.layout != torch.strided:
        return id(tensor)
    return int(tensor.untyped_storage().data_ptr())


def _first(tensor: Tensor, _: Tensor) -> Tensor:
    return tensor


def _giving_first(function: Callable[..., object], tensor: Tensor, *args: object) -> Tensor:
    function(tensor, *args)
    return tensor


def recorded(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    run: Callable[[Recorder], object],
    layer_of: Callable[[str], str],
    stand_ins: StandIns,
) -> Tape:
    """The tape of `run`, which calls the module or its parts with these inputs.

    `layer_of` tells what to call the layer that has the weight with a key.
    """
    recorder = Recorder(stand_ins)
    for key, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if tensor.is_floating_point():
            recorder.name(tensor, layer_of(key))
    for name, tensor in inputs.items():
        recorder.name(tensor, name, is_input=True)
    try:
        with _preserved(module):
            _take_loops_whole(module, recorder)
            with recorder:
                returned = run(recorder)
    except Exception as failure:
        tape = Tape(recorder.ops, {}, {}, failure.with_traceback(None))
    else:
        results = dict(_named_tensors(returned, ""))
        outputs = {key: recorder.slot(tensor) for key, tensor in results.items()}
        tape = Tape(recorder.ops, outputs, mapped(results, Tensor, Tensor.clone))
    finally:
        recorder.restore()
    return tape


def _named_tensors(returned: object, key: str) -> Iterator[tuple[str, Tensor]]:
    if dataclasses.is_dataclass(returned) and not isinstance(returned, Mapping):
        returned = vars(returned)
    if isinstance(returned, Tensor):
        yield key or "0", returned
    elif isinstance(returned, Mapping | tuple | list):
        items = returned.items() if isinstance(returned, Mapping) else enumerate(returned)
        for name, item in items:
            yield from _named_tensors(item, f"{key}.{name}" if key else str(name))


@contextmanager
def _preserved(module: nn.Module) -> Iterator[None]:
    """Undo what a run assigns to attributes and buffers, as a layer does that keeps a state."""
    tables = [table for part in module.modules() for table in (vars(part), part._buffers)]
    copies = [(table, dict(table)) for table in tables if isinstance(table, dict)]
    try:
        yield
    finally:
        for table, former in copies:
            table.clear()
            table.update(former)


def _take_loops_whole(module: nn.Module, recorder: Recorder) -> None:
    """Make one op of each call of a cell's subclass, since those of `port` loop over a sequence."""
    for part in module.modules():
        if isinstance(part, nn.RNNCellBase) and not type(part).__module__.startswith("torch."):
            part.forward = partial(_record_loop, recorder, copy.copy(part))


def _record_loop(recorder: Recorder, cell: nn.Module, *args: Any, **kwargs: Any) -> Any:
    settings = {name: getattr(cell, name) for name in functions.USUAL_CELL if hasattr(cell, name)}
    settings |= dict(cell.named_parameters(recurse=False))

    def loop(*args: Any, **kwargs: Any) -> Any:
        changed = copy.copy(cell)
        vars(changed).update({name: kwargs.pop(name) for name in settings})
        return changed.forward(*args, **kwargs)

    with recorder.paused():
        return recorder.record(functions.RECURRENT, loop, args, {**kwargs, **settings})
