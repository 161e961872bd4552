"""The kinds of expression. Build them with the functions of `expression.py`, which check them."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Literal

from lightconv.core.dtypes import FLOAT32, DType
from lightconv.core.layout import Shape, View
from lightconv.core.quantization import Quantization
from lightconv.core.tensor import Tensor

Arithmetic = Literal["add", "subtract", "multiply"]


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
