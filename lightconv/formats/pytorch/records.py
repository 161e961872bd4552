"""Reading the pickle inside a PyTorch file into records. Nothing that it names is run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from lightconv.core.blob import Handle
from lightconv.core.dtypes import BY_NAME, DType
from lightconv.formats.pickle import objects
from lightconv.formats.pickle.machine import Machine
from lightconv.formats.pickle.objects import Array, Dict, ElementType, Global, Malformed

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
    # Quantized tensors are skipped, but the older layout must know how long their storages are.
    "QUInt8": "uint8",
    "QInt8": "int8",
    "QInt32": "int32",
    "QUInt4x2": "uint8",
    "QUInt2x4": "uint8",
}


@dataclass(frozen=True, slots=True)
class Unknown:
    """A class or function that lightconv does not know."""

    name: str


@dataclass(slots=True, eq=False)
class Instance:
    """What calling an `Unknown` would have made."""

    class_name: str
    items: list[object] = field(default_factory=list)
    """All that it was made from or given, only to tell whether it holds tensors."""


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


class TorchMachine(Machine):
    """Knows PyTorch's tensors, and steps over objects of any other class."""

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self.storages: dict[str, Storage] = {}

    def look_up(self, module: str, name: str) -> object:
        qualified = f"{module}.{name}"
        if qualified in _BUILDERS:
            return Global(_BUILDERS[qualified])
        return objects.look_up(module, name) or Unknown(qualified)

    def call(self, function: object, arguments: object) -> object:
        try:
            return objects.call(function, arguments)
        except Malformed:
            is_tensor = isinstance(function, Global) and function.build in _BUILDERS.values()
            if is_tensor:
                raise
        return Instance(_class_name(function, arguments), [arguments])

    def set_state(self, target: object, state: object) -> None:
        if isinstance(target, Instance):
            target.items.append(state)
        elif isinstance(target, Array | ElementType):
            objects.set_state(target, state)

    def items_of(self, target: object, kind: type) -> list[object]:
        return target.items if isinstance(target, Instance) else super().items_of(target, kind)

    def external(self, identifier: object) -> object:
        match identifier:
            case (kind, saved_class, *_) if self.string(kind) == "module":
                return saved_class  # With its source code, which the older layout kept.
            case (_, Unknown(name), key, _, int(elements), *view) if elements >= 0:
                storage = Storage(self.string(key), _storage_dtype(name), elements)
            case _:
                raise Malformed
        self.storages.setdefault(storage.key, storage)
        match view:
            case [(_, int(first), _)] if first >= 0:
                return Storage(storage.key, storage.dtype, storage.elements, first)
            case [] | [None]:
                return storage
        raise Malformed


def _class_name(function: object, arguments: object) -> str:
    """What to call the result. Before protocol 2, a helper is called with the class."""
    if not isinstance(function, Unknown):
        return "a class that is not known"
    match arguments:
        case (Unknown(name), *_) if function.name.endswith("._reconstructor"):
            return name
    return function.name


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
        return Instance("torch.Tensor with a pending conjugation or negation", [storage])
    (first,), sizes, steps = _counts((offset,)), _counts(shape), _counts(strides)
    if len(sizes) != len(steps):
        raise Malformed
    return Strided(storage, storage.dtype, storage.first + first, sizes, steps)


def _tensor_of_dtype(*arguments: object) -> Strided | Instance:
    """Newer dtypes have no storage class, so they follow as the seventh argument."""
    match arguments:
        case (storage, offset, shape, strides, _, _, Unknown(name), *flags):
            tensor = _tensor(storage, offset, shape, strides, None, None, *flags)
        case _:
            raise Malformed
    dtype = BY_NAME.get(name.removeprefix("torch."))
    if dtype is None or dtype.bits or not dtype.is_numeric:
        return Instance(f"torch.Tensor of {name}", [storage])
    if isinstance(tensor, Instance):
        return tensor
    return Strided(tensor.storage, dtype, tensor.offset, tensor.shape, tensor.strides)


def _unwrapped(tensor: object, *ignored: object) -> object:
    return tensor


def _tensor_of_class(build: object, kind: object, arguments: object, state: object) -> object:
    """A tensor with attributes, or of a subclass."""
    if isinstance(build, Global) and build.build in (_tensor, _tensor_of_dtype):
        return objects.call(build, arguments)
    return Instance(_class_name(kind, ()), [arguments, state])


def _counts(value: object) -> tuple[int, ...]:
    if type(value) is not tuple or not all(type(item) is int and item >= 0 for item in value):
        raise Malformed
    return value


_BUILDERS: dict[str, Callable[..., object]] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor_of_dtype,
    "torch._utils._rebuild_parameter": _unwrapped,
    "torch._utils._rebuild_parameter_with_state": _unwrapped,
    "torch.nn.parameter.Parameter": _unwrapped,
    "torch._tensor._rebuild_from_type": _tensor_of_class,
    "torch._tensor._rebuild_from_type_v2": _tensor_of_class,
}
