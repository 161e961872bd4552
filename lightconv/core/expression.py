"""Expressions: what an output is computed from, and how.

The classes are the kinds of node. Build them with the functions below, each of which raises `Unfit`
if shapes or dtypes do not allow what it is asked. An axis may be negative, and then counts from
the end. Steps that move no element leave no node behind, and cuts and permutations in a row fold
into one view.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite, prod
from typing import Literal

from lightconv.core import limits
from lightconv.core.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    DType,
    element_of,
    has_arithmetic,
    is_integer,
)
from lightconv.core.layout import Shape, View
from lightconv.core.quantization import HalfPrecision, Mode, Quantization, Range, Unknown
from lightconv.core.tensor import Tensor

Arithmetic = Literal[
    "add", "subtract", "multiply", "divide", "floor_divide", "power", "minimum", "maximum"
]
"""As NumPy calls them. Recipes have the first three, and a port folds floats with the others."""


class Expr:
    """How to compute a tensor from stored ones. It holds no values."""

    __slots__ = ()

    @property
    def operands(self) -> tuple[Expr, ...]:
        """The expressions that this one is computed from."""
        return ()

    @property
    def shape(self) -> Shape:
        return self.operands[0].shape

    @property
    def dtype(self) -> DType:
        return self.operands[0].dtype

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.size


class Stored(Expr):
    """A tensor's elements in the order of its file, little-endian and at least a byte wide."""

    # There is one for every output, so it keeps at hand what the others work out.
    __slots__ = ("dtype", "shape", "tensor")
    __match_args__ = ("tensor",)
    shape: Shape
    dtype: DType

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.shape = tensor.order.base if tensor.order else tensor.shape
        self.dtype = tensor.dtype.widened if tensor.dtype.bits else tensor.dtype

    def __eq__(self, other: object) -> bool:
        # Comparing tensors by value would go through every slice of a partitioned one.
        return isinstance(other, Stored) and self.tensor is other.tensor

    def __hash__(self) -> int:
        return id(self.tensor)


@dataclass(frozen=True, slots=True)
class Fill(Expr):
    """A constant. `data` holds either all its elements, or one that stands at every position."""

    data: bytes
    element_type: DType
    sizes: Shape

    @property
    def shape(self) -> Shape:
        return self.sizes

    @property
    def dtype(self) -> DType:
        return self.element_type


@dataclass(frozen=True, slots=True)
class Derived(Expr):
    """What is computed from one expression, and by default has its shape and dtype."""

    source: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.source,)

    @property
    def shape(self) -> Shape:
        return self.source.shape

    @property
    def dtype(self) -> DType:
        return self.source.dtype


@dataclass(frozen=True, slots=True)
class Reshaped(Derived):
    """The same elements in the same order."""

    sizes: Shape

    @property
    def shape(self) -> Shape:
        return self.sizes


@dataclass(frozen=True, slots=True)
class Viewed(Derived):
    """Any number of cuts and permutations in one step. The view's base is the source's shape."""

    view: View

    @property
    def shape(self) -> Shape:
        return self.view.result


@dataclass(frozen=True, slots=True)
class Flipped(Derived):
    """One axis reversed."""

    axis: int


@dataclass(frozen=True, slots=True)
class Repeated(Derived):
    """Each position along an axis several times in a row, as `numpy.repeat` gives it."""

    axis: int
    times: int

    @property
    def shape(self) -> Shape:
        sizes = list(self.source.shape)
        sizes[self.axis] *= self.times
        return tuple(sizes)


@dataclass(frozen=True, slots=True)
class Reordered(Derived):
    """An axis cut into as many equal parts as `parts` lists, and put together in that order."""

    axis: int
    parts: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Dequantize(Derived):
    """The float32 values that quantized ones stand for."""

    quantization: Quantization

    @property
    def dtype(self) -> DType:
        return FLOAT32


@dataclass(frozen=True, slots=True)
class Cast(Derived):
    """Floats as another type of float."""

    target: DType

    @property
    def dtype(self) -> DType:
        return self.target


@dataclass(frozen=True, slots=True)
class Concat(Expr):
    """Expressions of one dtype, joined along an axis."""

    parts: tuple[Expr, ...]
    axis: int
    sizes: Shape

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.parts

    @property
    def shape(self) -> Shape:
        return self.sizes


@dataclass(frozen=True, slots=True)
class Combine(Expr):
    """Arithmetic on two expressions of one dtype and rank. An axis of size 1 is broadcast."""

    arithmetic: Arithmetic
    left: Expr
    right: Expr
    sizes: Shape

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.left, self.right

    @property
    def shape(self) -> Shape:
        return self.sizes


class Unfit(Exception):
    """Shapes or dtypes do not allow an operation. The text is a clause, and names no tensor."""


def stored(tensor: Tensor) -> Expr:
    """A tensor's values, in the shape that it is listed with."""
    if tensor.order is None:
        return Stored(tensor)
    return reshape(_viewed(Stored(tensor), tensor.order), tensor.shape)


def fill(value: float, dtype: DType, shape: Sequence[int]) -> Expr:
    """A constant. `value` is rounded to a float type, and must be exact in an integer type."""
    if not has_arithmetic(dtype):
        raise Unfit(f"there are no constants of {dtype.name}")
    element = element_of(value, dtype)
    if element is None:
        raise Unfit(f"{dtype.name} cannot hold {value}")
    return Fill(element, dtype, _within_limits(shape))


def literal(data: bytes, dtype: DType, shape: Sequence[int]) -> Expr:
    """A small constant, given as its little-endian elements in row-major order."""
    if len(data) != prod(shape) * dtype.size:
        raise Unfit(f"{len(data):,} bytes are not {dtype.name} {list(shape)}")
    return Fill(data, dtype, _within_limits(shape))


def sources(expression: Expr) -> tuple[Tensor, ...]:
    """The stored tensors that an expression reads, each once, from left to right."""
    if isinstance(expression, Stored):
        return (expression.tensor,)
    operands = expression.operands
    if len(operands) == 1:
        return sources(operands[0])
    by_identity = {id(tensor): tensor for operand in operands for tensor in sources(operand)}
    return tuple(by_identity.values())


def reshape(source: Expr, shape: Sequence[int]) -> Expr:
    """The same elements in another shape. Every size is given; there is no -1."""
    if prod(shape) != source.size or min(shape, default=0) < 0:
        raise Unfit(f"the shape {list(shape)} does not hold {source.size:,} elements")
    if isinstance(source, Reshaped):
        source = source.source
    sizes = _within_limits(shape)
    return source if sizes == source.shape else Reshaped(source, sizes)


def permute(source: Expr, axes: Sequence[int]) -> Expr:
    """As `numpy.transpose`."""
    rank = len(source.shape)
    if len(axes) != rank:
        raise Unfit(f"permute = {list(axes)} needs rank {len(axes)}, not rank {rank}")
    order = tuple([resolve_axis(axis, rank) for axis in axes])
    if len(set(order)) != rank:
        raise Unfit(f"permute = {list(axes)} names an axis twice")
    source, view = _open_view(source)
    return _viewed(source, view.permuted(order))


def cut(source: Expr, axis: int, start: int, stop: int) -> Expr:
    """The positions from `start` up to `stop` along an axis. Neither may be negative."""
    axis = resolve_axis(axis, len(source.shape))
    size = source.shape[axis]
    if not 0 <= start <= stop <= size:
        raise Unfit(f"cut from {start} to {stop} does not fit an axis of size {size}")
    source, view = _open_view(source)
    return _viewed(source, view.cut(axis, start, stop))


def flip(source: Expr, axis: int) -> Expr:
    """As `numpy.flip`."""
    axis = resolve_axis(axis, len(source.shape))
    return Flipped(source, axis) if source.shape[axis] > 1 else source


def repeat(source: Expr, axis: int, times: int) -> Expr:
    """As `numpy.repeat`: [a, b] twice is [a, a, b, b]."""
    axis = resolve_axis(axis, len(source.shape))
    if times < 1:
        raise Unfit(f"nothing can be repeated {times} times")
    repeated = Repeated(source, axis, times)
    _within_limits(repeated.shape)
    return repeated if times > 1 else source


def reorder(source: Expr, axis: int, parts: Sequence[int]) -> Expr:
    """Cut an axis into `len(parts)` equal parts, and put them in the order that `parts` gives."""
    axis = resolve_axis(axis, len(source.shape))
    in_order = list(range(len(parts)))
    if not parts or sorted(parts) != in_order:
        raise Unfit(f"parts = {list(parts)} does not list each part once, counting from 0")
    if source.shape[axis] % len(parts):
        raise Unfit(f"an axis of size {source.shape[axis]} has no {len(parts)} equal parts")
    return source if list(parts) == in_order else Reordered(source, axis, tuple(parts))


def concat(parts: Sequence[Expr], axis: int) -> Expr:
    """As `numpy.concatenate`, for parts of one dtype."""
    _require_one_dtype(parts)
    first = parts[0].shape
    axis = resolve_axis(axis, len(first))
    before, after = first[:axis], first[axis + 1 :]
    for part in parts:
        shape = part.shape
        if len(shape) != len(first) or shape[:axis] != before or shape[axis + 1 :] != after:
            raise Unfit(f"{list(first)} and {list(shape)} cannot be joined along axis {axis}")
    if len(parts) == 1:
        return parts[0]
    length = sum(part.shape[axis] for part in parts)
    return Concat(tuple(parts), axis, _within_limits((*before, length, *after)))


def stack(parts: Sequence[Expr], axis: int) -> Expr:
    """As `numpy.stack`, for parts of one dtype."""
    shape = parts[0].shape
    for part in parts:
        if part.shape != shape:
            raise Unfit(f"{list(shape)} and {list(part.shape)} cannot be stacked")
    axis = resolve_axis(axis, len(shape) + 1)
    with_new_axis = (*shape[:axis], 1, *shape[axis:])
    return concat([reshape(part, with_new_axis) for part in parts], axis)


def combine(arithmetic: Arithmetic, left: Expr, right: Expr | float) -> Expr:
    """Compute in the dtype of `left`, and broadcast as NumPy does.

    A number, or floats of another type, are first rounded to that dtype.
    The engine refuses to overflow.
    """
    dtype = left.dtype
    if not has_arithmetic(dtype):
        raise Unfit(f"{arithmetic} does not work on {dtype.name}")
    if not isinstance(right, Expr):
        right = fill(right, dtype, ())
    elif dtype.is_float and right.dtype.is_float:
        right = cast(right, dtype)
    _require_one_dtype([left, right])

    rank = max(len(left.shape), len(right.shape))
    left_shape = (1,) * (rank - len(left.shape)) + left.shape
    right_shape = (1,) * (rank - len(right.shape)) + right.shape
    sizes = []
    for left_size, right_size in zip(left_shape, right_shape, strict=True):
        if left_size != right_size and 1 not in (left_size, right_size):
            raise Unfit(f"{list(left.shape)} and {list(right.shape)} do not broadcast")
        sizes.append(right_size if left_size == 1 else left_size)
    shape = _within_limits(sizes)
    return Combine(arithmetic, reshape(left, left_shape), reshape(right, right_shape), shape)


def dequantize(source: Expr, quantization: Quantization) -> Expr:
    """The float32 values that `source`, in its stored layout, stands for."""
    if isinstance(quantization, Unknown):
        raise Unfit(f"there is no formula for its {quantization.scheme} quantization")
    if isinstance(quantization, HalfPrecision):
        return cast(source, FLOAT32)
    if not is_integer(source.dtype):
        raise Unfit(f"it is marked as quantized, but holds {source.dtype.name}")

    channels = 1
    if quantization.axis is not None:
        channels = source.shape[resolve_axis(quantization.axis, len(source.shape))]
        if isinstance(quantization, Range) and quantization.mode is Mode.MIN_FIRST:
            raise Unfit("TensorFlow does not define the mode MIN_FIRST along an axis")
    for numbers in quantization.parameters:
        if len(numbers) not in (1, channels):
            raise Unfit(f"its quantization is for {len(numbers):,} channels, not {channels:,}")
        if not all(map(isfinite, numbers)):
            raise Unfit("the numbers that describe its quantization are not all finite")
    return Dequantize(source, quantization)


def cast(source: Expr, dtype: DType) -> Expr:
    """Floats as another type, rounded as PyTorch does. The engine refuses to overflow."""
    if source.dtype == dtype:
        return source
    is_target = dtype in (FLOAT32, FLOAT16, BFLOAT16) or dtype.name == "float64"
    if not source.dtype.is_float or not is_target:
        raise Unfit(f"{source.dtype.name} cannot be cast to {dtype.name}")
    return Cast(source, dtype)


def resolve_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise Unfit(f"there is no axis {axis} at rank {rank}")
    return axis % rank


def _open_view(expression: Expr) -> tuple[Expr, View]:
    """A source and a view of it that equal `expression`, and that can take a further step."""
    if isinstance(expression, Viewed):
        return expression.source, expression.view
    return expression, View.whole(expression.shape)


def _viewed(source: Expr, view: View) -> Expr:
    if view.size == view.base and not view.reorders:
        return reshape(source, view.result)
    return Viewed(source, view)


def _require_one_dtype(expressions: Sequence[Expr]) -> None:
    first = expressions[0].dtype
    for expression in expressions:
        if expression.dtype != first:
            raise Unfit(f"{first.name} and {expression.dtype.name} are different dtypes")


def _within_limits(shape: Sequence[int]) -> Shape:
    if len(shape) > limits.RANK.most:
        raise Unfit(f"rank {len(shape)} is past the limit of {limits.RANK.most}")
    if prod(filter(None, shape)) > limits.ELEMENTS.most:
        raise Unfit(f"{list(shape)} is past the limit of {limits.ELEMENTS.most:,} elements")
    return tuple(shape)
