"""Naming what a checkpoint holds, through any nesting of dicts, lists and tuples."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from lightconv.core import limits
from lightconv.formats.pickle.machine import Machine
from lightconv.formats.pickle.objects import Array, Dict
from lightconv.formats.pickle.text import Text
from lightconv.formats.pytorch.records import Instance, Storage, Strided

_OPTIMIZER_KEYS = {"state", "param_groups"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Leaf:
    """A tensor, or a value that has no tensor that can be read below it."""

    name: str
    """Its keys and indexes, joined by slashes."""
    value: object
    is_in_optimizer: bool
    holds_tensors: bool


class Nesting:
    """Walks the records of one pickle."""

    def __init__(self, machine: Machine, label: str) -> None:
        self._machine = machine
        self._label = label
        self._holds_tensors: dict[int, bool] = {}
        self._open: set[int] = set()
        self._visits = 0

    def leaves(self, top: object) -> Iterator[Leaf]:
        """Yield the leaves in stored order. A lone tensor has no key, and is called `tensor`."""
        if isinstance(top, Dict | list | tuple):
            return self._below(top, prefix="", is_in_optimizer=False)
        return self._visit(top, name="tensor", is_in_optimizer=False)

    def _visit(self, value: object, name: str, is_in_optimizer: bool) -> Iterator[Leaf]:
        # One container can stand in many places, so a small pickle can spell very many names.
        self._visits += 1
        limits.TENSORS.check(self._visits, self._label)
        limits.NAME.check(len(name), self._label)
        holds_tensors = self._search(value, depth=0)
        if id(value) in self._open:
            return  # A container that holds itself has been named already.
        if holds_tensors and isinstance(value, Dict | list | tuple):
            yield from self._below(value, f"{name}/", is_in_optimizer)
        else:
            yield Leaf(
                name=name, value=value, is_in_optimizer=is_in_optimizer, holds_tensors=holds_tensors
            )

    def _below(
        self,
        container: Dict | list[object] | tuple[object, ...],
        prefix: str,
        is_in_optimizer: bool,
    ) -> Iterator[Leaf]:
        if isinstance(container, Dict):
            keys = [self._key(key, place) for place, key in enumerate(container.items[::2])]
            values = container.items[1::2]
        else:
            keys = [str(place) for place in range(len(container))]
            values = list(container)
        is_in_optimizer = is_in_optimizer or _OPTIMIZER_KEYS.issubset(keys)
        self._open.add(id(container))
        limits.OBJECT_DEPTH.check(len(self._open), self._label)
        for key, value in zip(keys, values, strict=True):
            yield from self._visit(value, prefix + key, is_in_optimizer)
        self._open.remove(id(container))

    def _key(self, key: object, place: int) -> str:
        if isinstance(key, Text):
            return self._machine.string(key)
        if isinstance(key, int) and key.bit_length() <= 64:
            return str(key)
        return f"#{place}"

    def _search(self, value: object, depth: int) -> bool:
        """Whether `value` is a tensor or has one below it. Each container is searched once."""
        if isinstance(value, Strided | Storage):
            return True
        if isinstance(value, Array):
            return value.shape != ()
        parts = value.items if isinstance(value, Dict | Instance) else value
        if not isinstance(parts, list | tuple):
            return False
        if id(value) not in self._holds_tensors:
            if depth > limits.OBJECT_DEPTH.most:
                return True  # Naming it will meet the limit, unless it is skipped as an object.
            self._holds_tensors[id(value)] = False
            self._holds_tensors[id(value)] = any(self._search(part, depth + 1) for part in parts)
        return self._holds_tensors[id(value)]
