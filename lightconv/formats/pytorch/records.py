"""Reading the pickle inside a PyTorch file into records. Nothing that it names is run."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

from lightconv.core import limits
from lightconv.core.blob import Handle
from lightconv.core.dtypes import BY_NAME, DType
from lightconv.core.text import quote
from lightconv.formats.pickle import objects
from lightconv.formats.pickle.machine import Allowance, Machine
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
