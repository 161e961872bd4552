"""What the pickle of a PyTorch file holds beyond plain data: tensors, modules and optimizers.

They are read into records. Nothing that the pickle names is run.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

from lightconv.core import limits
from lightconv.core.blob import Handle
from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import BY_NAME, DType
from lightconv.core.tensor import Tensor
from lightconv.core.text import quote
from lightconv.formats.pickle import objects
from lightconv.formats.pickle.machine import Allowance, Machine
from lightconv.formats.pickle.nesting import OPTIMIZER_KEYS, Entries, Leaf, Nesting
from lightconv.formats.pickle.objects import Array, Dict, ElementType, Global, Instance, Malformed

_STORAGE_CLASSES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "Untyped": "uint8",
    # Quantized tensors are not read, but the older layout must know how long their storages are.
    "QUInt8": "uint8",
    "QInt8": "int8",
    "QInt32": "int32",
    "QUInt4x2": "uint8",
    "QUInt2x4": "uint8",
}
_UNREAD_TENSORS = {
    "torch._utils._rebuild_qtensor": "a quantized tensor",
    "torch._utils._rebuild_sparse_tensor": "a sparse tensor",
    "torch._utils._rebuild_nested_tensor": "a nested tensor",
    "torch._utils._rebuild_meta_tensor_no_storage": "a tensor without values, on the meta device",
}

_REGISTERS = ("_parameters", "_buffers", "_modules")
"""The attributes of a module from which `state_dict` is made, in its order."""
_REFERENCES = ("_hooks", "_flat_weights")
"""The ends of the names of attributes that only refer to what a module has registered."""
_ORIGINALS = ("_orig", "_v")
"""Pruning and the weight and spectral norms compute `weight` from `weight` plus one of these."""


@dataclass(frozen=True, slots=True)
class Storage:
    """A run of elements that the file keeps outside its pickle, and that tensors may share."""

    key: str
    dtype: DType
    elements: int
    first: int = 0
    """Where it begins, for a view of a storage as PyTorch wrote them before 0.4."""


@dataclass(frozen=True, slots=True, eq=False)
class Strided:
    """A tensor: element `index` is at `offset + sum(index * strides)` of its storage."""

    storage: Storage
    dtype: DType
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    attributes: object = None
    """What was set on it, such as the scale that a subclass keeps."""


class TorchMachine(Machine):
    """Knows PyTorch's tensors too."""

    def __init__(self, handle: Handle, allowance: Allowance) -> None:
        super().__init__(handle, allowance)
        self.storages: dict[str, Storage] = {}

    def look_up(self, name: str) -> Global:
        return Global(name, _BUILDERS[name]) if name in _BUILDERS else super().look_up(name)

    def call(self, function: object, arguments: object) -> object:
        result = super().call(function, arguments)
        if isinstance(result, Instance):
            result.description = _UNREAD_TENSORS.get(result.class_name, "")
        return result

    def set_state(self, target: object, state: object) -> None:
        if isinstance(target, Instance | Array | ElementType):
            super().set_state(target, state)

    def external(self, identifier: object) -> object:
        match identifier:
            case (kind, saved_class, *_) if self.string(kind) == "module":
                return saved_class  # With its source code, which the older layout kept.
            case (_, Global(name), key, _, int(elements), *view) if elements >= 0:
                storage = Storage(sys.intern(self.string(key)), _storage_dtype(name), elements)
            case _:
                raise Malformed
        self.storages.setdefault(storage.key, storage)
        match view:
            case [(_, int(first), _)] if first >= 0:
                return Storage(storage.key, storage.dtype, storage.elements, first)
            case [] | [None]:
                return storage
        raise Malformed


def _storage_dtype(class_name: str) -> DType:
    kind = class_name.rpartition(".")[2].removesuffix("Storage").lstrip("_")
    return BY_NAME[_STORAGE_CLASSES[kind]]


def _tensor(
    storage: object,
    offset: object,
    shape: object,
    strides: object,
    requires_grad: object = None,
    hooks: object = None,
    flags: object = None,
) -> Strided | Instance:
    if not isinstance(storage, Storage):
        raise Malformed
    if isinstance(flags, Dict) and flags.items:
        return _unread_tensor("a tensor with a pending conjugation or negation")
    (first,), sizes, steps = _counts((offset,)), _counts(shape), _counts(strides)
    if len(sizes) != len(steps):
        raise Malformed
    return Strided(storage, storage.dtype, storage.first + first, sizes, steps)


def _tensor_of_dtype(*arguments: object) -> Strided | Instance:
    """Newer dtypes have no storage class, so they follow as the seventh argument."""
    match arguments:
        case (storage, offset, shape, strides, _, _, Global(name), *flags):
            tensor = _tensor(storage, offset, shape, strides, None, None, *flags)
        case _:
            raise Malformed
    dtype = BY_NAME.get(name.removeprefix("torch."))
    if dtype is None or dtype.bits or not dtype.is_numeric:
        return _unread_tensor(f"a tensor of {quote(name)}")
    if isinstance(tensor, Instance):
        return tensor
    return replace(tensor, dtype=dtype)


def _unwrapped(tensor: object, *ignored: object) -> object:
    return tensor


def _with_attributes(tensor: object, trained: object, hooks: object, state: object) -> object:
    # A state that is a tensor needs a name of its own, which it gets as an item.
    attributes = (state,) if isinstance(state, Strided | Array) else state
    return replace(tensor, attributes=attributes) if isinstance(tensor, Strided) else tensor


def _tensor_of_class(build: object, kind: object, arguments: object, state: object) -> object:
    """A tensor with attributes, or of a subclass. One that only wraps others has no storage."""
    if isinstance(build, Global) and build.build in (_tensor, _tensor_of_dtype):
        return _with_attributes(objects.call(build, arguments), None, None, state)
    class_name = kind.name if isinstance(kind, Global) else ""
    return _unread_tensor(f"a tensor of the class {quote(class_name)} that has no plain storage")


def _unread_tensor(description: str) -> Instance:
    return Instance("torch._utils._rebuild_tensor", description=description)


def _counts(value: object) -> tuple[int, ...]:
    if type(value) is not tuple:
        raise Malformed
    counts = value[: limits.RANK.most + 1]  # Enough to meet the limit. Many may share a long one.
    if not all(type(item) is int and item >= 0 for item in counts):
        raise Malformed
    return counts


_BUILDERS: dict[str, Callable[..., object]] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor_of_dtype,
    "torch._utils._rebuild_parameter": _unwrapped,
    "torch._utils._rebuild_parameter_with_state": _with_attributes,
    # A device without storages, such as XLA, saves a copy on the CPU.
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _unwrapped,
    "torch._utils._rebuild_device_tensor_from_numpy": _unwrapped,
    "torch._utils._rebuild_xla_tensor": _unwrapped,
    "torch.nn.parameter.Parameter": _unwrapped,
    "torch._tensor._rebuild_from_type": _tensor_of_class,
    "torch._tensor._rebuild_from_type_v2": _tensor_of_class,
}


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
