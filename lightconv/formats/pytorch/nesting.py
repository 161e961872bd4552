"""What a PyTorch file nests beyond a plain pickle: tensors, modules and optimizers."""

from __future__ import annotations

from collections.abc import Callable

from lightconv.core.catalog import Catalog
from lightconv.core.tensor import Tensor
from lightconv.formats.pickle import objects
from lightconv.formats.pickle.machine import Machine
from lightconv.formats.pickle.nesting import OPTIMIZER_KEYS, Entries, Leaf, Nesting
from lightconv.formats.pickle.objects import Array, Dict, Instance
from lightconv.formats.pytorch.records import Storage, Strided

_REGISTERS = ("_parameters", "_buffers", "_modules")
"""The attributes of a module from which `state_dict` is made, in its order."""
_REFERENCES = ("_hooks", "_flat_weights")
"""The ends of the names of attributes that only refer to what a module has registered."""
_ORIGINALS = ("_orig", "_v")
"""Pruning and the weight and spectral norms compute `weight` from `weight` plus one of these."""


class TorchNesting(Nesting):
    """Opens a pickled module as its state dict. `place` finds the bytes of a named tensor."""

    def __init__(
        self, machine: Machine, catalog: Catalog, place: Callable[[str, Strided], Tensor]
    ) -> None:
        super().__init__(machine, catalog)
        self._place = place
        self._attributes: dict[int, dict[str, object]] = {}
        self._state_dicts: dict[int, Entries] = {}

    def is_container(self, value: object) -> bool:
        return self._is_module(value) or super().is_container(value)

    def entries(self, container: object) -> Entries:
        if not self._is_module(container):
            return super().entries(container)
        if id(container) not in self._state_dicts:
            self._state_dicts[id(container)] = self._module_entries(container)
        return self._state_dicts[id(container)]

    def _tensor(self, leaf: Leaf) -> Tensor | None:
        if isinstance(leaf.value, Strided):
            return self._place(leaf.name, leaf.value)
        is_number = isinstance(leaf.value, Array) and leaf.value.is_scalar
        return None if is_number else super()._tensor(leaf)

    def _describe(self, value: object) -> str:
        return "a bare storage" if isinstance(value, Storage) else super()._describe(value)

    def _verdict(self, value: object) -> bool | None:
        if isinstance(value, Strided | Storage):
            return True
        if self._attributes_of(value).keys() >= OPTIMIZER_KEYS:
            return False
        return super()._verdict(value)

    def _separator(self, parent: object, value: object) -> str:
        return "." if self._is_module(parent) and self._is_module(value) else "/"

    def _visit(self, value: object, name: str, parent: object, is_in_optimizer: bool) -> None:
        super()._visit(value, name, parent, is_in_optimizer)
        if isinstance(value, Strided) and self.may_hold_weights(value.attributes):
            super()._visit(value.attributes, name, value, is_in_optimizer)

    def _attributes_of(self, value: object) -> dict[str, object]:
        if not (isinstance(value, Instance) and isinstance(value.state, Dict)):
            return {}
        if id(value.state) not in self._attributes:
            self._attributes[id(value.state)] = dict(super().entries(value.state))
        return self._attributes[id(value.state)]

    def _is_module(self, value: object) -> bool:
        """A quantized module does not count, since its own code adds to its state dict."""
        if not isinstance(value, Instance) or ".quantized." in value.class_name:
            return False
        return isinstance(self._attributes_of(value).get("_parameters"), Dict)

    def _module_entries(self, module: object) -> Entries:
        """What it has registered, and a record for each tensor that its state dict would lack."""
        attributes = dict(self._attributes_of(module))
        registered: Entries = []
        for register in _REGISTERS:
            registered += super().entries(attributes.pop(register, None))
        listed = objects.elements(attributes.get("_non_persistent_buffers_set")) or ()
        transient_names = [self.key(name, place) for place, name in enumerate(listed)]
        self._count([*attributes, *transient_names, *(name for name, _ in registered)])

        transient = set(transient_names)
        entries: Entries = []
        for name, value in registered:
            if name in transient:
                entries.append((name, Instance("", description="a buffer that is not persistent")))
            elif self.may_hold_weights(value):
                entries.append((name, value))

        computed = {name.removesuffix(end) for name, _ in registered for end in _ORIGINALS}
        for name, value in attributes.items():
            is_accounted_for = name in computed or name.endswith(_REFERENCES)
            if not is_accounted_for and self.may_hold_weights(value):
                what = "a module's attribute that is no parameter or buffer"
                entries.append((name, Instance("", [value], description=what)))
        return entries
