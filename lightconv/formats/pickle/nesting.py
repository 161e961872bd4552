"""Naming what a pickle holds, through any nesting, and finding where its arrays' bytes lie."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Literal

from lightconv.core import limits
from lightconv.core.catalog import LONGEST_DIGEST, Catalog, Unread
from lightconv.core.dtypes import BY_NAME, BY_NUMPY_CODE, STRING, DType
from lightconv.core.layout import Shape, View
from lightconv.core.tensor import Span, Stream, Tensor, checked_shape, whole
from lightconv.core.text import quote, valid_name
from lightconv.formats.pickle import objects
from lightconv.formats.pickle.machine import Machine
from lightconv.formats.pickle.objects import (
    Array,
    Codec,
    Dict,
    ElementType,
    Global,
    Instance,
    Malformed,
    Text,
)

OPTIMIZER_KEYS = {"state", "param_groups"}
_RANDOM_GENERATORS = ("numpy.random.", "torch._C.Generator")
_OTHER_ARRAYS = ("array.", "numpy.ma.", "numpy.ndarray", "torch._utils._rebuild_", "torch.storage.")
"""What these build is an array, even if it has few bytes or none."""

Entries = list[tuple[str, object]]

# A character takes four bytes, and protocol 0 spells a zero byte with six.
_SCALAR_KEY = replace(limits.NAME, most=24 * limits.NAME.most)
_BY_CODE = BY_NUMPY_CODE | {  # With JAX's.
    f"ml_dtypes.{name}": dtype
    for name, dtype in BY_NAME.items()
    if name.startswith(("bfloat", "float8"))
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Leaf:
    """An array, or a value that is not opened."""

    name: str
    """Its keys and indexes, joined by slashes."""
    value: object
    is_in_optimizer: bool
    may_hold_weights: bool


class Nesting:
    """Walks the records of one pickle, and opens each container that may hold weights.

    What it cannot open is unread if there is an array anywhere below it, and is skipped otherwise.
    """

    def __init__(self, machine: Machine, catalog: Catalog) -> None:
        self.machine = machine
        self._catalog = catalog
        self._label = machine.file.label
        self._verdicts: dict[int, bool] = {}
        self._open: set[int] = set()
        self._leaves: list[Leaf] = []
        self._spare_names = machine.opcodes_run
        self._name_bytes = 0

    def add(self, value: object, name: str) -> None:
        """Enter each leaf of `value`, which is called `name`, as a tensor, unread or skipped."""
        self._visit(value, name, parent=None, is_in_optimizer=False)
        self._enter_leaves()

    def add_top(self, top: object) -> None:
        """Likewise for a container that has no name, and is opened whatever it holds."""
        self._below(top, prefix="", is_in_optimizer=False)
        self._enter_leaves()

    def is_container(self, value: object) -> bool:
        return isinstance(value, Dict) or objects.elements(value) is not None

    def entries(self, container: object) -> Entries:
        """The keys and values of a container."""
        if isinstance(container, Dict):
            keys = [self.key(key, place) for place, key in enumerate(container.items[::2])]
            return list(zip(keys, container.items[1::2], strict=True))
        items = objects.elements(container) or ()
        limits.TENSORS.check(len(items), self._label)
        return [(str(place), item) for place, item in enumerate(items)]

    def key(self, key: object, place: int) -> str:
        """A key as a name. One that is neither text nor an integer is named by its `place`."""
        if isinstance(key, Text):
            return sys.intern(self.machine.string(key))  # Many dicts may share a long key.
        if isinstance(key, int) and key.bit_length() <= 64:
            return str(key)
        name = _scalar_name(key, self.machine) if isinstance(key, Array) else None
        return f"#{place}" if name is None else name

    def may_hold_weights(self, value: object, depth: int = 0) -> bool:
        """Whether `value` is an array or may have one below it. Each record is searched once."""
        verdict = self._verdict(value)
        if verdict is not None:
            return verdict
        parts = value.items if isinstance(value, Dict | Instance) else objects.elements(value)
        if not parts:
            return False
        if id(value) not in self._verdicts:
            if len(self._open) + depth > limits.OBJECT_DEPTH.most:
                return True  # Naming it will meet the limit, unless it is left unread.
            self._verdicts[id(value)] = False
            self._verdicts[id(value)] = any(
                self.may_hold_weights(part, depth + 1) for part in parts
            )
        return self._verdicts[id(value)]

    def _tensor(self, leaf: Leaf) -> Tensor | None:
        if not isinstance(leaf.value, Array):
            return None
        return _array_tensor(leaf.name, leaf.value, self.machine)

    def _unread(self, leaf: Leaf) -> Unread:
        reason = f"{self._describe(leaf.value)}, which is not read"
        is_one_array = isinstance(leaf.value, Array) or _is_other_array(leaf.value)
        return Unread(reason, prefix=None if is_one_array else f"{leaf.name}/")

    def _describe(self, value: object) -> str:
        if isinstance(value, Array):
            return f"a NumPy value of type {quote(_type_code(value, self.machine))}"
        return objects.describe(value)

    def _verdict(self, value: object) -> bool | None:
        """Whether a record counts as weights whatever its parts, or None if they decide."""
        if isinstance(value, Text):
            return value.is_bytes and value.length > LONGEST_DIGEST
        if isinstance(value, Array):
            return self._array_verdict(value)
        if isinstance(value, Instance) and value.class_name.startswith(_RANDOM_GENERATORS):
            return False
        if isinstance(value, Instance) and is_optax_state(value.class_name):
            return False
        return True if _is_other_array(value) else None

    def _array_verdict(self, array: Array) -> bool | None:
        if objects.elements(array) is not None:
            return None
        return not array.is_scalar and may_be_numeric(array, self.machine)

    def _separator(self, parent: object, value: object) -> str:
        """What joins the name of the container `value` to the keys in it."""
        return "/"

    def _enter_leaves(self) -> None:
        """This waits for the walk, so that no tensor is built for a pickle that is past a limit."""
        catalog, leaves, self._leaves = self._catalog, self._leaves, []
        for leaf in leaves:
            if tensor := self._tensor(leaf):
                state = "optimizer state" if leaf.is_in_optimizer else ""
                catalog.add_nested(tensor._replace(state=state), self.machine.file)
            elif leaf.may_hold_weights and not leaf.is_in_optimizer:
                catalog.unread[leaf.name] = self._unread(leaf)
            else:
                catalog.skipped[leaf.name] = f"{self._describe(leaf.value)}, which holds no weights"

    def _count(self, names: Sequence[str]) -> None:
        """One container can stand in many places, so a small pickle can spell very many names."""
        self._name_bytes += sum(map(len, names))
        limits.ALL_NAMES.check(self._name_bytes, self._label)
        self._catalog.repeated_names += max(0, len(names) - self._spare_names)
        self._spare_names = max(0, self._spare_names - len(names))
        limits.PICKLE_REPEATS.check(self._catalog.repeated_names, self._label)

    def _visit(self, value: object, name: str, parent: object, is_in_optimizer: bool) -> None:
        limits.NAME.check(len(name), self._label)
        self._count([name])
        value = objects.unboxed(value)
        if id(value) in self._open:
            return  # A container that holds itself has been named already.
        may_hold_weights = self.may_hold_weights(value)
        if may_hold_weights and self.is_container(value):
            self._below(value, name + self._separator(parent, value), is_in_optimizer)
            return
        leaf = Leaf(
            name=name,
            value=value,
            is_in_optimizer=is_in_optimizer,
            may_hold_weights=may_hold_weights or _is_listed_kernel(value),
        )
        self._leaves.append(leaf)
        limits.TENSORS.check(len(self._leaves), self._label)

    def _below(self, container: object, prefix: str, is_in_optimizer: bool) -> None:
        entries = self.entries(container)
        is_in_optimizer = is_in_optimizer or OPTIMIZER_KEYS.issubset(key for key, _ in entries)
        self._open.add(id(container))
        limits.OBJECT_DEPTH.check(len(self._open), self._label)
        for key, value in entries:
            self._visit(value, prefix + key, container, is_in_optimizer)
        self._open.remove(id(container))


def is_optax_state(class_name: str) -> bool:
    """Whether it is one of the named tuples in which an optimizer of JAX keeps its moments."""
    return class_name.startswith("optax.") and class_name.endswith("State")


def _is_other_array(value: object) -> bool:
    return isinstance(value, Instance) and value.class_name.startswith(_OTHER_ARRAYS)


def _is_listed_kernel(value: object) -> bool:
    """Whether it is what `tolist()` makes of floats with several axes. A history has one axis."""
    rank = 0
    while isinstance(value, list) and value and rank < limits.RANK.most:
        value, rank = value[0], rank + 1
    return rank > 1 and isinstance(value, float)


def _type_code(array: Array, machine: Machine) -> str:
    """NumPy's code for its elements, such as `f4`, or the name of their class."""
    match array.dtype:
        case ElementType(code=Text() as code):
            return machine.string(code)
        case ElementType(code=Global(name)) | Instance(name):
            return name
    return ""


def may_be_numeric(array: Array, machine: Machine) -> bool:
    """Whether its elements may be other than text and dates."""
    return not _type_code(array, machine).startswith(("S", "U", "M"))


def _array_tensor(name: str, array: Array, machine: Machine) -> Tensor | None:
    """The array as a tensor, or None if its type is not read. Raises DamagedError."""
    code = _type_code(array, machine)
    dtype = STRING if code.startswith(("S", "U")) else _BY_CODE.get(code)
    try:
        return _placed(name, array, dtype, machine) if dtype else None
    except Malformed:
        raise machine.file.damaged(f"the array {quote(name)} does not parse") from None


def _scalar_name(key: Array, machine: Machine) -> str | None:
    """A key that is a NumPy string or integer, as iterating over an array yields them."""
    letter = _type_code(key, machine)[:1]
    if key.shape != () or letter not in ("U", "S", "i", "u"):
        return None
    try:
        is_big_endian = _is_big_endian(key, machine)
        # However bytes are spelt in a pickle, they come out as Latin-1 text.
        text = machine.string(key.data, _SCALAR_KEY)
        data = text.encode("latin-1")
        if letter == "U":
            text = data.decode("utf-32-be" if is_big_endian else "utf-32-le", "surrogatepass")
        elif letter != "S":
            order: Literal["big", "little"] = "big" if is_big_endian else "little"
            text = str(int.from_bytes(data, order, signed=letter == "i"))
    except (Malformed, ValueError):
        raise machine.file.damaged("a key does not parse") from None
    return valid_name(text.rstrip("\0"))


def _placed(name: str, array: Array, dtype: DType, machine: Machine) -> Tensor:
    """Raises Malformed if the record makes no sense."""
    file = machine.file
    stored, axes = _storage_order(checked_shape(_integers(array.shape), file), array, machine)
    view = View.whole(stored).permuted(axes)
    data, size = array.data, prod(stored) * (dtype.size or _width_of_text(array))
    if not isinstance(data, Text):
        raise Malformed
    if not data.can_hold(size):
        raise file.damaged(f"the size of {quote(name)} does not match its shape")
    payload: Span | Stream = Span(file, data.offset, size)
    if data.codec is not Codec.RAW:
        payload = partial(data.decode, file, name, size)
    order = view if view.reorders else None
    boxes = whole(stored if order else view.result, payload)
    return Tensor(name, dtype, view.result, boxes, _is_big_endian(array, machine), order)


def _width_of_text(array: Array) -> int:
    match array.dtype:
        case ElementType(state=(_, _, _, _, _, int(width), *_)):
            return width
    raise Malformed


def _is_big_endian(array: Array, machine: Machine) -> bool:
    match array.dtype:
        case ElementType(state=(_, byte_order, *_)):
            return machine.string(byte_order) == ">"
    raise Malformed


def _storage_order(shape: Shape, array: Array, machine: Machine) -> tuple[Shape, Shape]:
    """The row-major shape of the stored bytes, and how to transpose that into the array."""
    in_order = tuple(range(len(shape)))
    order = array.fortran
    letter = machine.string(order) if isinstance(order, Text) else "F" if order else "C"
    if letter == "F":
        return shape[::-1], in_order[::-1]
    axes = _integers(array.axes) if letter == "K" and array.axes is not None else in_order
    if letter not in ("C", "K") or len(axes) != len(shape) or tuple(sorted(axes)) != in_order:
        raise Malformed
    return shape, axes


def _integers(value: object) -> Shape:
    if type(value) is not tuple or not all(type(item) is int for item in value):
        raise Malformed
    return value
